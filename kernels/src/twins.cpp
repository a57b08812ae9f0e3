#include <map>
#include <string_view>

#include "pullback/core/internal/check.h"
#include "pullback/kernels/internal/launch.h"

namespace pullback::kernels {
namespace {

// It is filled before any tensor is on a GPU and only read afterwards, so it needs no lock.
std::map<std::string_view, Twin>& twins() {
  static auto& all = *new std::map<std::string_view, Twin>;
  return all;
}

}  // namespace

bool register_cuda_twin(const char* entry, Twin twin) { return twins().emplace(entry, twin).second; }

Twin cuda_twin(const char* entry) {
  const auto found = twins().find(entry);
  PULLBACK_CHECK(found != twins().end(), DeviceError, "the kernel {} has no CUDA form. Compute this op on the CPU.",
                 entry);
  return found->second;
}

}  // namespace pullback::kernels
