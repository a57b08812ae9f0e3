#include "pullback/engine/internal/complex_views.h"

#include "pullback/engine/internal/op_notes.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/views.h"
#include "pullback/kernels/internal/complex_views.h"
#include "tensor/tensor_impl.h"

namespace pullback {
namespace {

StridedView complex_view_of(const Tensor& pairs) {
  const IntArrayRef sizes = pairs.sizes().slice(0, pairs.dim() - 1);
  Dims strides(pairs.strides().slice(0, sizes.size()));
  for (int64_t& stride : strides) stride /= 2;
  return raw(pairs).through(Geometry::strided(sizes, strides, toComplexType(pairs.scalar_type()), pairs.device()));
}

Tensor record_joining(const Tensor& pairs, Tensor result) {
  return record("ViewAsComplexBackward0", std::move(result),
                wrt(pairs, [](const Tensor& grad) { return as_pairs(grad); }));
}

}  // namespace

Tensor as_pairs(const Tensor& tensor) {
  if (!tensor.is_complex()) return tensor;
  return record("ViewAsRealBackward0", make_view(tensor, kernels::pairs_of(raw(tensor))),
                wrt(tensor, [](const Tensor& grad) { return complex_from(grad); }));
}

Tensor real_part(const Tensor& tensor) {
  return record("RealBackward0", make_view(tensor, kernels::part_of(raw(tensor), kernels::ComplexPart::Real)),
                wrt(tensor, [](const Tensor& grad) { return grad; }));
}

bool lies_like_complex(const Tensor& pairs) {
  if (pairs.numel() == 0) return true;
  for (int64_t dim = 0; dim + 1 < pairs.dim(); ++dim)
    if (pairs.size(dim) > 1 && pairs.stride(dim) % 2 != 0) return false;
  return pairs.stride(-1) == 1 && pairs.storage_offset() % 2 == 0;
}

Tensor as_complex(const Tensor& pairs) { return record_joining(pairs, make_view(pairs, complex_view_of(pairs))); }

Tensor complex_from(const Tensor& pairs) {
  if (!lies_like_complex(pairs)) return complex_from(pairs.clone(MemoryFormat::Contiguous));
  Tensor result = alias_of(pairs);
  impl_of(result).view = complex_view_of(pairs);
  return record_joining(pairs, std::move(result));
}

PULLBACK_OP_NOTES(("backward", "grad", "requires_grad", "set_requires_grad", "retain_grad", "detach", "data",
                   "make_variable", "register_hook", "register_post_accumulate_grad_hook", "remove_hook", "item",
                   "record_stream", "out", "copy", "fill", "zero", "resize", "resize_as", "set_data", "set", "clone",
                   "contiguous", "to", "pin_memory", "sum_to_size", "explain_nan", "explain_grad", "graph_to_dot",
                   "save_graph"),
                  .traits = kTakesComplex);

}  // namespace pullback
