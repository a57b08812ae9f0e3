#include <algorithm>
#include <iterator>

#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/ops/shapes.h"
#include "shapes/sizes.h"

namespace pullback {
namespace {

// Undefined tensors have this shape too.
bool is_placeholder(const Tensor& tensor) { return tensor.dim() == 1 && tensor.numel() == 0; }

void check_not_empty(TensorList tensors) {
  PULLBACK_CHECK(!tensors.empty(), ValueError, "the list holds no tensor to join.");
}

ScalarType common_dtype(TensorList tensors) {
  ScalarType dtype = tensors[0].scalar_type();
  for (const Tensor& tensor : tensors)
    if (tensor.scalar_type() != dtype) dtype = promoteTypes(dtype, tensor.scalar_type());
  return dtype;
}

MemoryFormat common_format(TensorList tensors) {
  const MemoryFormat format = tensors[0].suggest_memory_format();
  const auto agrees = [&](const Tensor& tensor) { return tensor.suggest_memory_format() == format; };
  return format != MemoryFormat::Contiguous && std::all_of(tensors.begin(), tensors.end(), agrees)
             ? format
             : MemoryFormat::Contiguous;
}

// `model` is one of `tensors`, and no placeholder unless they all are.
Dims joined_sizes(TensorList tensors, const Tensor& model, int64_t dim) {
  Dims sizes(model.sizes());
  int64_t total = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = tensors[i];
    if (is_placeholder(tensor)) continue;
    if (tensor.dim() == model.dim()) sizes[dim] = tensor.sizes()[dim];
    PULLBACK_CHECK(sizes == tensor.sizes(), ShapeError,
                   "tensor {} is {}, which does not join {}: shapes may differ in dimension {} alone.", i, tensor,
                   model, dim);
    total = shapes::checked_sum(total, sizes[dim]);
  }
  sizes[dim] = total;
  return sizes;
}

// Channels-last tensors stay so, as if they were joined along `dim` and that were then split.
Ref<const Geometry> stacked_geometry(TensorList tensors, int64_t dim) {
  const Tensor& model = tensors[0];
  const auto count = static_cast<int64_t>(tensors.size());
  const ScalarType dtype = common_dtype(tensors);
  const MemoryFormat format = common_format(tensors);
  Dims sizes(model.sizes());
  sizes.insert_at(dim, count);
  if (format == MemoryFormat::Contiguous || dim == model.dim()) return Geometry::packed(sizes, dtype, model.device());
  Dims joined(model.sizes());
  joined[dim] = shapes::checked_product(joined[dim], count);
  const auto strides = shapes::strides_for_view(*Geometry::packed(joined, dtype, model.device(), format), sizes);
  return Geometry::strided(sizes, *strides, dtype, model.device());
}

void record_cat(const Tensor& result, TensorList tensors, int64_t dim) {
  Dims lengths;
  for (const Tensor& tensor : tensors) lengths.push_back(is_placeholder(tensor) ? -1 : tensor.sizes()[dim]);
  record_joint("CatBackward0", result, tensors, {}, [lengths, dim](const JointBackward& backward) {
    const Tensor grad = backward.grad_or_zeros();
    int64_t start = 0;
    for (size_t i = 0; i < lengths.size(); start += std::max<int64_t>(lengths[i++], 0))
      if (backward.wants(i)) backward.set(i, lengths[i] < 0 ? grad.new_zeros(0) : narrow(grad, dim, start, lengths[i]));
  });
}

}  // namespace

Tensor cat(TensorList tensors, int64_t dim) {
  PULLBACK_OP("cat", maybe(tensors));
  check_not_empty(tensors);
  const auto is_defined = [](const Tensor& tensor) { return tensor.defined(); };
  if (!std::all_of(tensors.begin(), tensors.end(), is_defined)) {
    std::vector<Tensor> defined;
    std::copy_if(tensors.begin(), tensors.end(), std::back_inserter(defined), is_defined);
    PULLBACK_CHECK(!defined.empty(), TypeError, "every tensor in the list is undefined.");
    return cat(defined, dim);
  }
  const Tensor* first = std::find_if_not(tensors.begin(), tensors.end(), is_placeholder);
  const Tensor& model = first == tensors.end() ? tensors[0] : *first;
  PULLBACK_CHECK(model.dim() > 0, ShapeError, "{} has no dimension to join along. Use stack.", model);
  dim = first == tensors.end() ? 0 : wrap_dim(dim, model.dim());

  Tensor result =
      allocate(joined_sizes(tensors, model, dim), common_dtype(tensors), model.device(), common_format(tensors));
  int64_t start = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.numel() == 0) continue;
    kernels::copy(raw(result).restrided(tensor.sizes(), result.strides(), start * result.strides()[dim]), raw(tensor));
    start += tensor.sizes()[dim];
  }
  if (records(tensors)) record_cat(result, tensors, dim);
  return result;
}

Tensor stack(TensorList tensors, int64_t dim) {
  PULLBACK_OP("stack", tensors);
  check_not_empty(tensors);
  dim = wrap_dim(dim, tensors[0].dim() + 1);
  for (size_t i = 1; i < tensors.size(); ++i)
    PULLBACK_CHECK(tensors[i].sizes() == tensors[0].sizes(), ShapeError,
                   "tensor {} is {}, but tensor 0 is {}. Give them one shape, or use cat.", i, tensors[i], tensors[0]);
  Tensor result = allocate(stacked_geometry(tensors, dim));

  Dims strides(result.strides());
  strides.erase_at(dim);
  StridedView slot = raw(result).restrided(tensors[0].sizes(), strides);
  for (size_t i = 0; i < tensors.size() && result.numel() > 0; ++i) {
    kernels::copy(slot, raw(tensors[i]));
    slot.data = slot.as<char>() + result.strides()[dim] * result.element_size();
  }
  record_joint("StackBackward0", result, tensors, {}, [dim](const JointBackward& backward) {
    const Tensor grad = backward.grad_or_zeros();
    for (size_t i = 0; i < backward.num_inputs(); ++i)
      if (backward.wants(i)) backward.set(i, select(grad, dim, static_cast<int64_t>(i)));
  });
  return result;
}

Tensor concat(TensorList tensors, int64_t dim) { PULLBACK_FORWARD(cat(tensors, dim)); }
Tensor concatenate(TensorList tensors, int64_t dim) { PULLBACK_FORWARD(cat(tensors, dim)); }
Tensor row_stack(TensorList tensors) { PULLBACK_FORWARD(vstack(tensors)); }

Tensor& cat_out(const Tensor& out, TensorList tensors, int64_t dim) {
  PULLBACK_OP("cat_out", out, maybe(tensors));
  return write_out(out, cat(tensors, dim));
}

Tensor& stack_out(const Tensor& out, TensorList tensors, int64_t dim) {
  PULLBACK_OP("stack_out", out, tensors);
  return write_out(out, stack(tensors, dim));
}

Tensor hstack(TensorList tensors) {
  PULLBACK_OP("hstack", tensors);
  check_not_empty(tensors);
  return cat(atleast_1d(tensors), tensors[0].dim() > 1);
}

Tensor vstack(TensorList tensors) {
  PULLBACK_OP("vstack", tensors);
  return cat(atleast_2d(tensors), 0);
}

Tensor dstack(TensorList tensors) {
  PULLBACK_OP("dstack", tensors);
  return cat(atleast_3d(tensors), 2);
}

Tensor column_stack(TensorList tensors) {
  PULLBACK_OP("column_stack", tensors);
  std::vector<Tensor> columns;
  for (const Tensor& tensor : tensors) columns.push_back(tensor.dim() > 1 ? tensor : tensor.view({tensor.numel(), 1}));
  return cat(columns, 1);
}

Tensor block_diag(TensorList tensors) {
  PULLBACK_OP("block_diag", tensors);
  check_not_empty(tensors);
  const std::vector<Tensor> blocks = atleast_2d(tensors);
  Dims rows{0}, columns{0};  // Where each block starts, and where the last one ends.
  for (const Tensor& block : blocks) {
    PULLBACK_CHECK(block.dim() == 2, ShapeError, "a block has at most 2 dimensions, unlike {}.", block);
    rows.push_back(shapes::checked_sum(rows.back(), block.size(0)));
    columns.push_back(shapes::checked_sum(columns.back(), block.size(1)));
  }
  const auto place = [rows, columns](const Tensor& whole, size_t i) {
    return whole.slice(0, rows[i], rows[i + 1]).slice(1, columns[i], columns[i + 1]);
  };
  Tensor result = allocate_zeros({rows.back(), columns.back()}, common_dtype(blocks), blocks[0].device());
  for (size_t i = 0; i < blocks.size(); ++i) kernels::copy(raw(place(result, i)), raw(blocks[i]));
  record_joint("BlockDiagBackward0", result, blocks, {}, [place](const JointBackward& backward) {
    for (size_t i = 0; i < backward.num_inputs(); ++i)
      if (backward.wants(i)) backward.set(i, place(backward.grad_or_zeros(), i));
  });
  return result;
}

Tensor cartesian_prod(TensorList tensors) {
  PULLBACK_OP("cartesian_prod", tensors);
  for (const Tensor& tensor : tensors)
    PULLBACK_CHECK(tensor.dim() == 1, ShapeError, "each tensor must be a vector, unlike {}.", tensor);
  return tensors.size() == 1 ? tensors[0] : stack(meshgrid(tensors), -1).flatten(0, -2);
}

}  // namespace pullback
