#pragma once

#include <utility>

#include "pullback/core/call_site.h"
#include "pullback/core/internal/pool.h"
#include "pullback/core/module_label.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Who called the library on this thread. The outermost library call fills it in, and inner ones leave it alone.
struct Caller {
  CallSite site;
  const ModuleLabel* module = nullptr;
};
extern PULLBACK_THREAD_LOCAL Caller caller;

/// Notes the user's line for a public function that is not an op itself, but calls ops.
class EntryScope {
 public:
  explicit EntryScope(const void* address) : outermost_(!caller.site.address) {
    if (outermost_) caller.site.address = address;
  }
  EntryScope(const EntryScope&) = delete;
  ~EntryScope() {
    if (outermost_) caller.site.address = nullptr;
  }

 private:
  bool outermost_;
};

/// Replaces the call site for a while: with a node's during its backward, or with none while the library runs the
/// user's code, whose own calls must then be noted.
class SiteScope {
 public:
  explicit SiteScope(CallSite site = {}) : outer_(std::exchange(caller.site, site)) {}
  SiteScope(const SiteScope&) = delete;
  ~SiteScope() { caller.site = outer_; }

 private:
  CallSite outer_;
};

/// Says which module is running.
class ModuleScope {
 public:
  explicit ModuleScope(const ModuleLabel* module) : outer_(std::exchange(caller.module, module)) {}
  ModuleScope(const ModuleScope&) = delete;
  ~ModuleScope() { caller.module = outer_; }

 private:
  const ModuleLabel* outer_;
};

}  // namespace pullback
#pragma GCC visibility pop

#define PULLBACK_ENTRY() const ::pullback::EntryScope entry_scope(__builtin_return_address(0))

/// The body of a method or overload that only forwards.
#define PULLBACK_FORWARD(...) \
  PULLBACK_ENTRY();           \
  return __VA_ARGS__
