// Entries that are the same on every device.
#include "pullback/kernels/internal/basic.h"

#include "entries/define_kernel.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/kernels/internal/complex_views.h"
#include "pullback/kernels/internal/functors.h"
#include "pullback/kernels/internal/reduce.h"

namespace pullback::kernels {
namespace {

void copy_bytes(const View& to, const View& from, bool non_blocking) {
  const size_t bytes = to.numel() * elementSize(to.dtype());
  copy_between_devices({to.data, to.device()}, {from.data, from.device()}, bytes, non_blocking);
}

void run_verifier(const View& values, const Verifier& verifier) { verifier(values); }

void run_writer(const View&, FunctionRef<void()> write) { write(); }

}  // namespace

PULLBACK_KERNEL(copy_across, copy_bytes, nullptr, /*serves_all_devices=*/true);
PULLBACK_KERNEL(verify, run_verifier, nullptr, /*serves_all_devices=*/true);
PULLBACK_KERNEL(write_constants, run_writer);

void add_gradients(const View& out, const View& a, const View& b) {
  if (isComplexType(out.dtype())) return add_gradients(pairs_of(out), pairs_of(a), pairs_of(b));
  const Input inputs[] = {{&a, {}}, {&b, {}}};
  const auto is_like_out = [&](const View& view) {
    return view.geometry == out.geometry || (view.dtype() == out.dtype() && view.geometry->same_strides(*out.geometry));
  };
  if (out.geometry->is_dense() && !isReducedFloatingType(out.dtype()) && is_like_out(a) && is_like_out(b))
    return map_dense(functors::kAdd, out, inputs);
  map(functors::kAdd, out.dtype(), out, inputs);
}

void sum_to(const View& out, const View& in) {
  if (isComplexType(out.dtype())) return sum_to(pairs_of(out), pairs_of(in));
  DimMask dims = 0;
  for (int64_t dim = 0, own = out.dim() - in.dim(); dim < in.dim(); ++dim, ++own)
    if (own < 0 || out.size(own) == 1) dims |= DimMask{1} << dim;
  reduce(ReduceOp::Sum, out, in, dims, {});
}

}  // namespace pullback::kernels
