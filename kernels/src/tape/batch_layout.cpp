#include "tape/batch_layout.h"

#include <algorithm>

#include "pullback/kernels/internal/basic.h"

namespace pullback::kernels {
namespace {

Dims with_first(int64_t first, IntArrayRef rest) {
  Dims all{first};
  all.append(rest);
  return all;
}

}  // namespace

BatchLayout::BatchLayout(KeptCall& call, const Examples& examples) : call_(call), examples_(examples) {
  call.for_each_operand([&](const View& view, Role role) {
    uses_.push_back({&view, role, examples.steps[uses_.size()] / static_cast<int64_t>(elementSize(view.dtype()))});
  });
}

const BatchLayout::Use& BatchLayout::use_of(const View& operand) const {
  return *std::find_if(uses_.begin(), uses_.end(), [&](const Use& use) { return use.view == &operand; });
}

View BatchLayout::allocate(IntArrayRef sizes, ScalarType dtype, Device device) const {
  return examples_.allocate(Geometry::packed(sizes, dtype, device));
}

void BatchLayout::stack(View& operand, int64_t rank) const {
  if (!operand) return;
  Dims sizes{count()}, strides{use_of(operand).step};
  for (int64_t dim = operand.dim(); dim < rank; ++dim) sizes.push_back(1), strides.push_back(1);
  sizes.append(operand.sizes()), strides.append(operand.strides());
  operand = operand.restrided(sizes, strides);
}

void BatchLayout::lay_out(View& operand, Ref<const Geometry> whole, IntArrayRef strides, int64_t step) {
  const Use& use = use_of(operand);
  bool fits = use.step == step || count() == 1;
  for (int64_t dim = 0; dim < operand.dim(); ++dim)
    fits &= operand.size(dim) == 1 || operand.stride(dim) == strides[dim];
  if (fits) return void(operand = operand.through(std::move(whole)));

  const View copied = examples_.allocate(std::move(whole));
  const Dims example_strides = with_first(step, strides);
  stack(operand);
  const View place = copied.restrided(operand.sizes(), example_strides);
  if (use.role != Role::Written) copy(place, operand);
  if (use.role != Role::Read) copies_back_.emplace_back(operand, place);
  operand = copied;
}

void BatchLayout::pack(View& operand) {
  if (!operand) return;
  const auto whole = Geometry::packed(with_first(count(), operand.sizes()), operand.dtype(), operand.device());
  lay_out(operand, whole, whole->strides().slice(1), operand.numel());
}

void BatchLayout::fold(View& operand, int64_t dim) {
  if (!operand || operand.dim() == 0) return pack(operand);
  const int64_t size = operand.size(dim), slice = operand.numel() / size;
  Dims sizes(operand.sizes()), strides(operand.strides());
  sizes[dim] *= count(), strides[dim] = slice;
  const bool is_outermost = operand.geometry->is_dense() && (size == 1 || operand.stride(dim) == slice);
  const auto whole = dim == 0 && is_outermost ? Geometry::strided(sizes, strides, operand.dtype(), operand.device())
                                              : Geometry::packed(sizes, operand.dtype(), operand.device());
  lay_out(operand, whole, whole->strides(), size * (sizes[dim] == 1 ? 0 : whole->strides()[dim]));
}

void BatchLayout::flatten(View& operand, const Geometry& like) {
  if (!operand) return;
  if (!operand.geometry->same_sizes(like)) operand = operand.restrided(like.sizes(), Dims(like.sizes().size(), 0));
  lay_out(operand, Geometry::packed(count() * like.numel(), operand.dtype(), operand.device()), like.strides(),
          like.numel());
}

void BatchLayout::dispatch() {
  call_.dispatch();
  for (const auto& [to, from] : copies_back_) copy(to, from);
}

}  // namespace pullback::kernels
