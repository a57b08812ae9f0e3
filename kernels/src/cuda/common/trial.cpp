#include "cuda/common/trial.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <string>

#include "pullback/core/internal/check.h"

namespace pullback::kernels::gpu {
namespace {

unsigned listed_trials() {
  constexpr const char* kNames[] = {"attention", "convolution", "batch_norm", "bias", "graphs"};
  const char* setting = std::getenv("PULLBACK_CUDA_TRIAL");
  std::istringstream list(setting ? setting : "");
  unsigned listed = 0;
  for (std::string name; std::getline(list, name, ',');) {
    const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
    PULLBACK_CHECK(
        found != std::end(kNames) || name == "all", ValueError,
        "PULLBACK_CUDA_TRIAL holds \"{}\". List attention, convolution, batch_norm, bias, graphs or all, with commas "
        "between them.",
        name);
    listed |= name == "all" ? ~0u : 1u << (found - kNames);
  }
  return listed;
}

}  // namespace

bool is_on_trial(Trial path) {
  static const unsigned listed = listed_trials();
  return listed >> static_cast<int>(path) & 1;
}

}  // namespace pullback::kernels::gpu
