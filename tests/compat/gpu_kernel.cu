// A kernel as an extension of libtorch would have it. It exits with 77 where there is no GPU.

#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/extension.h>

template <class T>
__global__ void sum_rows(const torch::PackedTensorAccessor32<T, 2, torch::RestrictPtrTraits> rows,
                         torch::PackedTensorAccessor32<T, 1> sums) {
  const int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= rows.size(0)) return;
  at::acc_type<T, true> sum = 0;
  for (int i = 0; i < rows.size(1); ++i) sum += rows[row][i];
  sums[row] += sum;
}

torch::Tensor row_sums(const torch::Tensor& rows) {
  const c10::cuda::CUDAGuard guard(rows.device());
  const torch::Tensor sums = rows.new_zeros({rows.size(0)});
  const int threads = at::cuda::warp_size(), blocks = at::ceil_div(static_cast<int>(rows.size(0)), threads);
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(rows.scalar_type(), "row_sums", [&] {
    sum_rows<scalar_t><<<blocks, threads, 0, at::cuda::getCurrentCUDAStream()>>>(
        rows.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(), sums.packed_accessor32<scalar_t, 1>());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  });
  return sums;
}

int main() {
  if (!torch::cuda::is_available()) return 77;
  const c10::cuda::CUDAStreamGuard side(at::cuda::getStreamFromPool());
  for (const auto dtype : {torch::kHalf, torch::kFloat, torch::kDouble}) {
    const torch::Tensor rows = torch::randint(9, {50, 100}).to(torch::kCUDA, dtype).t();
    TORCH_CHECK(row_sums(rows).equal(rows.sum(1)), "the sums differ in ", dtype);
  }
}
