#pragma once

#include <atomic>

#include "pullback/engine/internal/op.h"

namespace pullback::debug {

extern std::atomic<bool> has_fault_handler;

/// Shows an op or a node to the fault handler while it lives.
class Announcement {
 public:
  Announcement(const char* prefix, CallSite site, ArrayRef<Operands> operands) {
    if (has_fault_handler.load(std::memory_order_relaxed)) post(prefix, site, operands);
  }
  Announcement(const Announcement&) = delete;
  ~Announcement() {
    if (slot_ >= 0) withdraw();
  }

 private:
  void post(const char* prefix, CallSite site, ArrayRef<Operands> operands);
  void withdraw();

  int slot_ = -1;
};

}  // namespace pullback::debug
