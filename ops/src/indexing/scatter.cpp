// Ops that write by position. Each plans a `Write`, which goes into a copy of the tensor or into the tensor itself.

#include <cmath>
#include <limits>
#include <utility>

#include "autocast.h"
#include "indexing/choice.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/sorting.h"

namespace pullback {
namespace {

using lookup::Choice;
using lookup::Combine;
using lookup::Write;

Write write_of(const char* node, const Choice& choice, Tensor values, Combine combine = Combine::Assign) {
  return {node, choice.positions, choice.axes, std::move(values), combine};
}

Write plan_slices(const char* node, const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source) {
  lookup::check_same_dtype(self, source);
  const Choice choice = lookup::slices_at(self, dim, index);
  const Dims sizes = lookup::selected_sizes(self, choice.positions, choice.axes);
  const bool one_element = self.dim() + source.dim() <= 1 && index.numel() == 1 && source.numel() == 1;
  PULLBACK_CHECK(one_element || sizes == source.sizes(), ShapeError,
                 "the source {} must have the shape {}: that of {}, with one slice for each index.", source, sizes,
                 self);
  return write_of(node, choice, one_element ? source.view(sizes) : source);
}

Write plan_index_add(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha) {
  Write write = plan_slices("IndexAddBackward0", self, dim, index, source);
  write.combine = Combine::Add;
  if (!alpha.equal(1)) write.values = write.values.mul(self.new_full({}, alpha));
  return write;
}

Write plan_index_fill(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& value) {
  PULLBACK_CHECK(value.dim() == 0, ShapeError, "the value must have no dimensions, but is {}. Use index_copy.", value);
  // Unlike other writes of slices, this one may name the element of a tensor without dimensions any number of times.
  const bool is_lone = self.dim() == 0 && index.dim() == 1 && wrap_dim(dim, 0) == 0;
  Choice choice =
      is_lone ? lookup::flat_at(self, index) : lookup::slices_at(self, dim, index, lookup::Negative::FromTheEnd);
  // A repeated index would otherwise give the value its slice's gradient more than once.
  if (value.requires_grad() && choice.positions.numel() > 1) choice.positions = std::get<0>(_unique(choice.positions));
  Write write = write_of("IndexFillBackward0", choice, value.to(self.options()));
  write.format = MemoryFormat::Preserve;
  return write;
}

Write plan_elements(const char* node, const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                    Combine combine = Combine::Assign) {
  lookup::check_same_dtype(self, source);
  const Choice choice = lookup::elements_at(self, dim, index);
  if (index.numel() == 0) return write_of(node, choice, source.flatten().narrow(0, 0, 0).view(index.sizes()), combine);
  const auto as_vector = [](const Tensor& tensor) { return tensor.dim() == 0 ? tensor.view(1) : tensor; };
  const Tensor wanted = as_vector(index);
  Tensor values = as_vector(source);
  for (int64_t axis = 0; axis < wanted.dim(); ++axis) {
    PULLBACK_CHECK(values.dim() == wanted.dim() && values.size(axis) >= wanted.size(axis), ShapeError,
                   "the source {} must have the dimensions of the index {}, and be no smaller in any.", source, index);
    if (values.size(axis) > wanted.size(axis)) values = values.narrow(axis, 0, wanted.size(axis));
  }
  return write_of(node, choice, index.dim() == 0 ? values.squeeze() : values, combine);
}

Write plan_elements(const char* node, const Tensor& self, int64_t dim, const Tensor& index, const Scalar& value,
                    Combine combine = Combine::Assign) {
  return write_of(node, lookup::elements_at(self, dim, index), self.new_full({}, value), combine);
}

Combine add_or_multiply(std::string_view reduce) {
  PULLBACK_CHECK(reduce == "add" || reduce == "multiply", ValueError,
                 R"(reduce must be "add" or "multiply", not "{}". scatter_reduce has others.)", reduce);
  return reduce == "add" ? Combine::Add : Combine::Multiply;
}

Write plan_put(const Tensor& self, const Tensor& index, const Tensor& source, bool accumulate) {
  lookup::check_same_dtype(self, source);
  PULLBACK_CHECK(source.numel() == index.numel(), ShapeError,
                 "the source {} and the index {} must have equally many elements.", source, index);
  return write_of("PutBackward0", lookup::flat_at(self, index), source.reshape(index.sizes()),
                  accumulate ? Combine::Add : Combine::Assign);
}

Write plan_masked(const Tensor& self, const Tensor& mask, const Tensor& source) {
  lookup::check_same_dtype(self, source);
  const Choice choice = lookup::masked_by(self, mask);
  const int64_t count = choice.positions.numel();
  PULLBACK_CHECK(source.numel() >= count, ShapeError, "the mask chooses {} elements, but the source is only {}.", count,
                 source);
  return write_of("MaskedScatterBackward0", choice, source.flatten().narrow(0, 0, count));
}

// The value that leaves any other as it is.
Scalar identity_of(Combine combine, ScalarType dtype) {
  if (combine == Combine::Add || combine == Combine::Multiply) return int{combine == Combine::Multiply};
  if (isFloatingType(dtype)) return combine == Combine::Max ? -INFINITY : INFINITY;
  return visit_among<int64_t, int32_t, int16_t, int8_t, uint16_t, uint8_t, bool>(dtype, [&]<class T>() -> Scalar {
    return combine == Combine::Max ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max();
  });
}

Tensor reduced(const Tensor& self, Write write, std::string_view reduce, bool include_self) {
  const bool sums = reduce == "sum" || reduce == "mean", largest = reduce == "amax" || reduce == "max";
  PULLBACK_CHECK(sums || largest || reduce == "prod" || reduce == "amin" || reduce == "min", ValueError,
                 R"(reduce must be "sum", "prod", "mean", "amax" or "amin", not "{}".)", reduce);
  write.combine = sums ? Combine::Add : largest ? Combine::Max : reduce == "prod" ? Combine::Multiply : Combine::Min;
  write.target_competes = include_self;
  const Write clearing{write.node, write.positions, write.axes,
                       self.new_full({}, identity_of(write.combine, self.scalar_type()))};
  Tensor result = write.into_copy_of(include_self ? self : clearing.into_copy_of(self));
  if (reduce != "mean") return result;
  const Tensor arrivals = lookup::spread(write.positions.new_ones({}), write.positions, write.axes, self.sizes());
  const Tensor counts = include_self ? arrivals.add_(1) : arrivals.clamp_min_(1);
  return self.is_floating_point() ? result.div(counts) : result.div(counts, "floor").to(self.scalar_type());
}

Tensor& reduce_into(const Tensor& self, const Write& plan, std::string_view reduce, bool include_self) {
  return plan.into(
      self, [&](const Tensor& target, const Write& write) { return reduced(target, write, reduce, include_self); });
}

}  // namespace

// Defines the function, the method and the in-place method. `plan` sees the parameters and `self`.
#define PULLBACK_UNPACK(...) __VA_ARGS__
#define PULLBACK_WRITING_OP(name, parameters, arguments, operands, plan) \
  Tensor name(const Tensor& self, PULLBACK_UNPACK parameters) {          \
    PULLBACK_OP(#name, self, PULLBACK_UNPACK operands);                  \
    PULLBACK_AUTOCAST(Promote, name, self, PULLBACK_UNPACK arguments);   \
    return (plan).into_copy_of(self);                                    \
  }                                                                      \
  Tensor& Tensor::name##_ parameters const {                             \
    const Tensor& self = *this;                                          \
    PULLBACK_OP(#name "_", self, PULLBACK_UNPACK operands);              \
    return (plan).into(self);                                            \
  }                                                                      \
  Tensor Tensor::name parameters const { PULLBACK_FORWARD(pullback::name(*this, PULLBACK_UNPACK arguments)); }

PULLBACK_WRITING_OP(index_add, (int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha),
                    (dim, index, source, alpha), (or_cpu(index), source),
                    plan_index_add(self, dim, index, source, alpha))
PULLBACK_WRITING_OP(index_copy, (int64_t dim, const Tensor& index, const Tensor& source), (dim, index, source),
                    (or_cpu(index), source), plan_slices("IndexCopyBackward0", self, dim, index, source))
PULLBACK_WRITING_OP(index_fill, (int64_t dim, const Tensor& index, const Scalar& value), (dim, index, value),
                    (or_cpu(index)), plan_index_fill(self, dim, index, self.new_full({}, value)))
PULLBACK_WRITING_OP(index_fill, (int64_t dim, const Tensor& index, const Tensor& value), (dim, index, value),
                    (or_cpu(index), or_cpu_scalar(value)), plan_index_fill(self, dim, index, value))
PULLBACK_WRITING_OP(scatter, (int64_t dim, const Tensor& index, const Tensor& source), (dim, index, source),
                    (or_cpu(index), source), plan_elements("ScatterBackward0", self, dim, index, source))
PULLBACK_WRITING_OP(scatter, (int64_t dim, const Tensor& index, const Scalar& value), (dim, index, value),
                    (or_cpu(index)), plan_elements("ScatterBackward1", self, dim, index, value))
PULLBACK_WRITING_OP(scatter, (int64_t dim, const Tensor& index, const Tensor& source, std::string_view reduce),
                    (dim, index, source, reduce), (or_cpu(index), source),
                    plan_elements("ScatterReduceBackward0", self, dim, index, source, add_or_multiply(reduce)))
PULLBACK_WRITING_OP(scatter, (int64_t dim, const Tensor& index, const Scalar& value, std::string_view reduce),
                    (dim, index, value, reduce), (or_cpu(index)),
                    plan_elements("ScatterReduceBackward0", self, dim, index, value, add_or_multiply(reduce)))
PULLBACK_WRITING_OP(scatter_add, (int64_t dim, const Tensor& index, const Tensor& source), (dim, index, source),
                    (or_cpu(index), source),
                    plan_elements("ScatterAddBackward0", self, dim, index, source, Combine::Add))
PULLBACK_WRITING_OP(put, (const Tensor& index, const Tensor& source, bool accumulate), (index, source, accumulate),
                    (or_cpu(index), source), plan_put(self, index, source, accumulate))

#undef PULLBACK_WRITING_OP
#undef PULLBACK_UNPACK

Tensor masked_scatter(const Tensor& self, const Tensor& mask, const Tensor& source) {
  PULLBACK_OP("masked_scatter", self, or_cpu(mask), source);
  PULLBACK_AUTOCAST(Promote, masked_scatter, self, mask, source);
  const Tensor whole = lookup::broadcast_with(self, mask);
  return plan_masked(whole, mask, source).into_copy_of(whole);
}

Tensor& Tensor::masked_scatter_(const Tensor& mask, const Tensor& source) const {
  PULLBACK_OP("masked_scatter_", *this, or_cpu(mask), source);
  return plan_masked(*this, mask, source).into(*this);
}

Tensor scatter_reduce(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                      std::string_view reduce, bool include_self) {
  PULLBACK_OP("scatter_reduce", self, or_cpu(index), source);
  PULLBACK_AUTOCAST(Promote, scatter_reduce, self, dim, index, source, reduce, include_self);
  return reduced(self, plan_elements("ScatterReduceBackward0", self, dim, index, source), reduce, include_self);
}

Tensor& Tensor::scatter_reduce_(int64_t dim, const Tensor& index, const Tensor& source, std::string_view reduce,
                                bool include_self) const {
  PULLBACK_OP("scatter_reduce_", *this, or_cpu(index), source);
  return reduce_into(*this, plan_elements("ScatterReduceBackward0", *this, dim, index, source), reduce, include_self);
}

Tensor index_reduce(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source, std::string_view reduce,
                    bool include_self) {
  PULLBACK_OP("index_reduce", self, or_cpu(index), source);
  PULLBACK_AUTOCAST(Promote, index_reduce, self, dim, index, source, reduce, include_self);
  return reduced(self, plan_slices("IndexReduceBackward0", self, dim, index, source), reduce, include_self);
}

Tensor& Tensor::index_reduce_(int64_t dim, const Tensor& index, const Tensor& source, std::string_view reduce,
                              bool include_self) const {
  PULLBACK_OP("index_reduce_", *this, or_cpu(index), source);
  return reduce_into(*this, plan_slices("IndexReduceBackward0", *this, dim, index, source), reduce, include_self);
}

Tensor Tensor::masked_scatter(const Tensor& mask, const Tensor& source) const {
  PULLBACK_FORWARD(pullback::masked_scatter(*this, mask, source));
}
Tensor Tensor::scatter_reduce(int64_t dim, const Tensor& index, const Tensor& source, std::string_view reduce,
                              bool include_self) const {
  PULLBACK_FORWARD(pullback::scatter_reduce(*this, dim, index, source, reduce, include_self));
}
Tensor Tensor::index_reduce(int64_t dim, const Tensor& index, const Tensor& source, std::string_view reduce,
                            bool include_self) const {
  PULLBACK_FORWARD(pullback::index_reduce(*this, dim, index, source, reduce, include_self));
}

}  // namespace pullback
