#include "pullback/kernels/internal/tensor_lists.h"

#include "entries/define_kernel.h"
#include "pullback/kernels/internal/functors.h"

namespace pullback::kernels {
namespace {

void reduce_each_on_cpu(ReduceOp fold, const View& out, const std::vector<View>& views) {
  for (size_t i = 0; i < views.size(); ++i)
    reduce.cpu(fold, out.restrided({}, {}, static_cast<int64_t>(i)), views[i], ~DimMask{0}, {});
}

void scale_each_on_cpu(const std::vector<View>& views, double factor) {
  for (const View& view : views) {
    const Input inputs[] = {{&view, {}}, {nullptr, factor}};
    map.cpu(functors::kMul, view.dtype(), view, ArrayRef<Input>(inputs));
  }
}

}  // namespace

PULLBACK_KERNEL(reduce_each, reduce_each_on_cpu);
PULLBACK_KERNEL(scale_each, scale_each_on_cpu);

}  // namespace pullback::kernels
