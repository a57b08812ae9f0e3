// The harness itself, through small kernels.

#include "harness.h"

#include <numeric>
#include <vector>

#include "cuda/common/grid.h"
#include "pullback/allocator/gpu.h"
#include "support/testing.h"

namespace {

using namespace pullback;
using namespace kernels::gpu;

const Device kGpu(kCUDA, 0);

__global__ void sum_each_block(int* sums, const int* values) {
  __shared__ int partial[kBlock / kWarp];
  int sum = values[grid_index()];
  for (int step = kWarp / 2; step > 0; step /= 2) sum += __shfl_down_sync(kAllLanes, sum, step);
  if (threadIdx.x % kWarp == 0) partial[threadIdx.x / kWarp] = sum;
  __syncthreads();
  if (threadIdx.x == 0) sums[blockIdx.x] = std::accumulate(partial, partial + kBlock / kWarp, 0);
}

template <bool kHasBarrier>
__global__ void reverse(int* out) {
  int* shared = dynamic_shared<int>();
  shared[threadIdx.x] = static_cast<int>(threadIdx.x);
  if (kHasBarrier) __syncthreads();
  out[threadIdx.x] = shared[blockDim.x - 1 - threadIdx.x];
}

__global__ void vote_after_exits(unsigned* out) {
  if (threadIdx.x % 2 == 1) return;
  const unsigned ballot = __ballot_sync(kAllLanes, threadIdx.x < 8);
  const int count = __syncthreads_count(threadIdx.x >= 60);
  if (threadIdx.x == 0) out[0] = ballot, out[1] = count;
}

template <class T>
std::vector<T> contents(const DeviceMemory& memory, size_t count) {
  std::vector<T> values(count);
  download(kGpu, values.data(), memory.as(), count * sizeof(T));
  return values;
}

}  // namespace

TEST_CASE("a block's threads share memory, barriers and shuffles") {
  REQUIRE(cuda::device_count() == harness::kDevices);
  std::vector<int> values(3 * kBlock);
  std::iota(values.begin(), values.end(), 0);
  const DeviceMemory in = upload(kGpu, values.data(), values.size() * sizeof(int)), out(kGpu, 3 * sizeof(int));
  launch_grid(kGpu, sum_each_block, {3}, out.as<int>(), in.as<int>());
  CHECK(contents<int>(out, 3) == std::vector<int>{32640, 98176, 163712});

  launch_grid(kGpu, vote_after_exits, {1, 64}, out.as<unsigned>());
  CHECK(contents<unsigned>(out, 2) == std::vector<unsigned>{0b01010101, 2});
}

TEST_CASE("a missing barrier gives a wrong answer") {
  const DeviceMemory out(kGpu, 64 * sizeof(int));
  std::vector<int> reversed(64);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  launch_grid(kGpu, reverse<true>, {1, 64, 64 * sizeof(int)}, out.as<int>());
  CHECK(contents<int>(out, 64) == reversed);
  launch_grid(kGpu, reverse<false>, {1, 64, 64 * sizeof(int)}, out.as<int>());
  CHECK(contents<int>(out, 64) != reversed);
}

TEST_CASE("a launch beyond the hardware's limits is refused") {
  CHECK_REFUSED(launch_grid(kGpu, reverse<true>, {1, 2048}, nullptr), DeviceError, "cudaErrorInvalidConfiguration");
  CHECK_REFUSED(launch_grid(kGpu, reverse<true>, {{1, 65536}}, nullptr), DeviceError, "cudaErrorInvalidConfiguration");
  CHECK_REFUSED(launch_grid(kGpu, reverse<true>, {1, 32, 49 << 10}, nullptr), DeviceError, "cudaErrorInvalidValue");
}
