#include "pullback/core/internal/allocation_faults.h"

#include <atomic>

namespace pullback::allocation_faults {
namespace {

constinit std::atomic<Chooser> current{nullptr};

}  // namespace

void choose_with(Chooser chooser) { current = chooser; }

bool strikes() noexcept {
  const Chooser chooser = current;
  return chooser && chooser();
}

}  // namespace pullback::allocation_faults
