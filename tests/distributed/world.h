#pragma once

#include <cstdlib>

#include "pullback/distributed/distributed.h"
#include "pullback/ops/ops.h"
#include "support/testing.h"

/// Every rank runs every test case, in the same order.
namespace testing {

inline pullback::distributed::ProcessGroup world() { return pullback::distributed::init(std::chrono::minutes(5)); }

/// The devices to try. With `PULLBACK_TEST_DEVICE=cuda`, each rank takes a GPU instead.
inline std::vector<pullback::Device> devices() {
  using pullback::Device;
  const char* wanted = std::getenv("PULLBACK_TEST_DEVICE");
  const pullback::DeviceType type = wanted ? Device(wanted).type() : pullback::kSim;
  const Device own(type, world().local_rank() % std::max(1, pullback::device_count(type)));
  return wanted ? std::vector{own} : std::vector<Device>{pullback::kCPU, own};
}

inline bool same_on_every_rank(const Tensor& tensor) {
  const Tensor own = tensor.detach().cpu();
  return same_bits(world().broadcast(own.clone()), own);
}

}  // namespace testing
