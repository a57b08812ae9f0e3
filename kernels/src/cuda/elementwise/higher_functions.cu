#include "cuda/common/layout.h"
#include "functors/higher_functions.h"

namespace pullback::kernels::gpu {
namespace {

__global__ void __launch_bounds__(kBlock)
    evaluate_each(double* out, const double* x, const double* y, int64_t count, HigherFunction function) {
  for_each_index(count, [&](int64_t i) { out[i] = special::evaluate(function, x[i], y ? y[i] : 0); });
}

}  // namespace

void map_higher(const View& out, const View& x, const View& y, HigherFunction function) {
  launch_grid(out.device(), evaluate_each, grid_for(out.device(), out.numel()), out.as<double>(), x.as<double>(),
              y.as<double>(), out.numel(), function);
}
PULLBACK_CUDA_KERNEL(map_higher);

}  // namespace pullback::kernels::gpu
