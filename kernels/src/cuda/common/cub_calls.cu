#include "cuda/common/cub_calls.h"

#include <algorithm>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <utility>

namespace pullback::kernels::gpu {
namespace {

/// Runs `cub_call(void* storage, size_t& bytes, cudaStream_t)` twice, as CUB wants: for the size, then for the work.
template <class Call>
void run_cub(Device device, const char* name, Call cub_call) {
  const Stream stream = current_stream(device);
  size_t bytes = 0;
  cuda::check(cub_call(nullptr, bytes, cuda::activate(stream)), name);
  const DeviceMemory storage(device, bytes + 1);
  cuda::check(cub_call(storage.as(), bytes, cuda::activate(stream)), name);
  cuda::launched(stream);
}

}  // namespace

void sum_inclusively(Device device, int64_t* out, const int64_t* in, int64_t count) {
  run_cub(device, "cub::DeviceScan::InclusiveSum", [&](void* storage, size_t& bytes, cudaStream_t stream) {
    return cub::DeviceScan::InclusiveSum(storage, bytes, reinterpret_cast<const uint64_t*>(in),
                                         reinterpret_cast<uint64_t*>(out), count, stream);
  });
}

KeySorter::KeySorter(Device device, int64_t count)
    : device_(device),
      memory_(device, 4 * count * sizeof(int64_t)),
      items_{memory_.as<uint64_t>(), memory_.as<int64_t>() + count, count},
      spare_{items_.keys + 2 * count, items_.owners + 2 * count, count} {}

void KeySorter::sort(int bits) {
  run_cub(device_, "cub::DeviceRadixSort::SortPairs", [&](void* storage, size_t& bytes, cudaStream_t stream) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, items_.keys, spare_.keys, items_.owners, spare_.owners,
                                           items_.count, 0, std::max(bits, 1), stream);
  });
  std::swap(items_, spare_);
}

}  // namespace pullback::kernels::gpu
