#pragma once

#include <array>
#include <memory>

#include "collective.h"

/// NCCL is in libpullback_nccl, which is opened for the first CUDA tensor: a job on CPUs does not load it.
namespace pullback::distributed {

/// One channel's way between the ranks' GPUs. Its collectives run in the order of their launches.
class GpuLink {
 public:
  virtual ~GpuLink() = default;
  /// Queues the collective behind its `ready`, and records its `end`. The link and the buffers must outlive that.
  virtual void launch(Collective& collective) = 0;
  /// Throws if the network has failed.
  virtual void check_network() = 0;
};

struct GpuLibrary {
  /// Rank 0 makes it, and the others need it to connect.
  using Invitation = std::array<char, 128>;

  Invitation (*invite)();
  /// Blocks until every rank has called it.
  std::unique_ptr<GpuLink> (*connect)(const Invitation& invitation, int rank, int size, Device device);
};

/// Whether tensors on this CUDA device go by NCCL. Those that do not go through the host: with `PULLBACK_NCCL=0`,
/// without the library, and on any but the first device that this process uses.
bool goes_by_nccl(Device device);
/// For use once `goes_by_nccl` has said yes.
const GpuLibrary& gpu_library();

}  // namespace pullback::distributed

/// What libpullback_nccl exports.
extern "C" const pullback::distributed::GpuLibrary* pullback_gpu_library();
