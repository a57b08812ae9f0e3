#include "functors/higher_functions.h"

#include "entries/define_kernel.h"
#include "pullback/kernels/internal/parallel.h"

namespace pullback::kernels {
namespace {

void cpu_map_higher(const View& out, const View& x, const View& y, HigherFunction function) {
  constexpr int64_t kGrain = 512;
  parallel_for(0, out.numel(), kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      out.as<double>()[i] = special::evaluate(function, x.as<double>()[i], y ? y.as<double>()[i] : 0);
  });
}

}  // namespace

PULLBACK_KERNEL(map_higher, cpu_map_higher);

}  // namespace pullback::kernels
