#include "elementwise/into.h"

#include <algorithm>
#include <utility>

#include "pullback/engine/internal/writes.h"

namespace pullback::elementwise {
namespace {

using kernels::Functor;

int category_of(ScalarType dtype) {
  return dtype == ScalarType::Undefined ? -1
         : dtype == kBool               ? 0
         : isFloatingType(dtype)        ? 2
         : isComplexType(dtype)         ? 3
                                        : 1;
}

bool same_layout(const Geometry& a, const Geometry& b) {
  return &a == &b || (a.dtype() == b.dtype() && a.device() == b.device() && a.same_strides(b));
}

ScalarType dtype_for(const Functor& functor, ArrayRef<Argument> arguments) {
  const ScalarType dtype = promoted_dtype(arguments);
  if (isComplexType(dtype)) refuse_complex(dtype);
  if (!isFloatingType(dtype))
    return functor.traits & kernels::Functor::kIntegers ? dtype : get_default_dtype_as_scalartype();
  PULLBACK_CHECK(functor.traits & kernels::Functor::kReals, TypeError,
                 "bit operations take integers and bools, not {}. Convert with .to(kLong).", dtype);
  return dtype;
}

// Whether `inner` varies faster in memory than `outer`, slower, or neither, as the first operand that can tell has it.
int compare_dims(ArrayRef<const Tensor*> tensors, IntArrayRef sizes, int64_t inner, int64_t outer) {
  for (const Tensor* tensor : tensors) {
    const auto stride_of = [&](int64_t dim) {
      const int64_t own = dim - (std::ssize(sizes) - tensor->dim());
      return own < 0 || tensor->sizes()[own] != sizes[dim] ? 0 : tensor->strides()[own];
    };
    const int64_t a = stride_of(inner), b = stride_of(outer);
    if (a == 0 || b == 0) continue;
    if (a != b) return a < b ? -1 : 1;
    if (sizes[inner] > sizes[outer]) return 1;
  }
  return 0;
}

Dims strides_following(ArrayRef<const Tensor*> tensors, IntArrayRef sizes) {
  Dims order, strides(sizes.size());
  for (int64_t dim = std::ssize(sizes) - 1; dim >= 0; --dim) order.push_back(dim);
  // An insertion sort, since some pairs are unordered.
  for (size_t next = 1; next < order.size(); ++next)
    for (size_t moving = next, other = next; other-- > 0;) {
      const int comparison = compare_dims(tensors, sizes, order[other], order[moving]);
      if (comparison < 0) break;
      if (comparison > 0) std::swap(order[other], order[std::exchange(moving, other)]);
    }
  int64_t stride = 1;
  for (const int64_t dim : order) strides[dim] = std::exchange(stride, stride * std::max<int64_t>(sizes[dim], 1));
  return strides;
}

// Dense, with the dimensions in the order that the operands have in memory.
Tensor allocate_result(ArrayRef<const Tensor*> tensors, IntArrayRef sizes, ScalarType dtype, Device device) {
  const bool contiguous =
      std::all_of(tensors.begin(), tensors.end(), [](const Tensor* t) { return t->is_contiguous(); });
  for (const Tensor* tensor : tensors) {
    const Geometry& geometry = tensor->geometry();
    if (geometry.is_dense() && geometry.sizes() == sizes) return allocate(geometry.densified(dtype, device));
    if (!contiguous) break;
  }
  if (contiguous) return allocate(sizes, dtype, device);
  checked_numel(sizes);
  return allocate(Geometry::strided(sizes, strides_following(tensors, sizes), dtype, device));
}

void check_destination(const Tensor& destination, IntArrayRef sizes, ScalarType dtype, Device device) {
  PULLBACK_CHECK(destination.sizes() == sizes, ShapeError,
                 "a result of shape {} cannot be written into a tensor of shape {}. Use the out-of-place op.", sizes,
                 destination.sizes());
  PULLBACK_CHECK(canCast(dtype, destination.scalar_type()), TypeError,
                 "a {} result cannot be written into a {} tensor. Use the out-of-place op, or convert first.", dtype,
                 destination.scalar_type());
  PULLBACK_CHECK(destination.device() == device || (device.is_cpu() && sizes.empty()), DeviceError,
                 "a result on {} cannot be written into a tensor on {}. Move one with .to(device).", device,
                 destination.device());
}

Scalar rounded_to(ScalarType dtype, const Scalar& number) {
  return dtype == kHalf ? Scalar(Half(number.unchecked<float>())) : Scalar(BFloat16(number.unchecked<float>()));
}

}  // namespace

ScalarType promoted_dtype(ArrayRef<Argument> arguments) {
  // Of tensors with dimensions, of those without, and of numbers.
  ScalarType ranks[] = {ScalarType::Undefined, ScalarType::Undefined, ScalarType::Undefined};
  for (const Argument& argument : arguments) {
    ScalarType& rank = ranks[!argument.tensor ? 2 : argument.tensor->dim() == 0];
    rank = rank == ScalarType::Undefined ? argument.dtype() : promoteTypes(rank, argument.dtype());
  }
  // A lower rank can raise the category, but a floating tensor keeps its precision.
  const auto raised = [](ScalarType held, ScalarType other) {
    return isFloatingType(held) ? toComplexType(held) : other;
  };
  const ScalarType dtype = category_of(ranks[1]) > category_of(ranks[0]) ? raised(ranks[0], ranks[1]) : ranks[0];
  if (category_of(ranks[2]) <= category_of(dtype)) return dtype;
  return raised(dtype, ranks[2] == kDouble          ? get_default_dtype()
                       : ranks[2] == kComplexDouble ? get_default_complex_dtype()
                                                    : TypeMeta(ranks[2]));
}

Tensor Into::take(Tensor result) const {
  return destination_ && rule_ == kMustFit ? write_in_place(*destination_, [&] { return result; }) : result;
}

Tensor Into::operator()(const Functor& functor, ArrayRef<Argument> arguments) const {
  kernels::Input inputs[kernels::kMaxInputs];
  const Geometry* shared = nullptr;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].tensor) {
      inputs[i].number = arguments[i].number;
      continue;
    }
    const StridedView& view = arguments[i].tensor->unsafeGetTensorImpl()->view;
    inputs[i].view = &view;
    if (!shared)
      shared = view.geometry.get();
    else if (!same_layout(*shared, *view.geometry))
      return in_any_layout(functor, arguments);
  }
  const bool keeps_dtype = (functor.traits & (Functor::kReals | Functor::kPredicate)) == Functor::kReals;
  if (destination_ || !keeps_dtype || !shared->is_dense() || (shared->dtype() != kFloat && shared->dtype() != kDouble))
    return in_any_layout(functor, arguments);

  Tensor result = allocate(Ref<const Geometry>(shared));
  kernels::map_dense(functor, result.unsafeGetTensorImpl()->view, {inputs, arguments.size()});
  return result;
}

[[gnu::noinline]] Tensor Into::in_any_layout(const Functor& functor, ArrayRef<Argument> arguments) const {
  const ScalarType dtype = dtype_for(functor, arguments);
  const ScalarType result_dtype = functor.traits & Functor::kPredicate ? kBool : dtype;
  const Tensor* tensors[kernels::kMaxInputs];
  size_t count = 0;
  Dims sizes;
  Device device = kCPU;
  for (const Argument& argument : arguments) {
    if (!argument.tensor) continue;
    const Tensor& tensor = *(tensors[count++] = argument.tensor);
    if (count == 1)
      sizes.append(tensor.sizes());
    else if (!broadcasts_to(tensor.sizes(), sizes))
      sizes = broadcast_sizes(sizes, tensor.sizes());
    if (!tensor.is_cpu()) device = tensor.device();
  }

  const bool writes =
      destination_ && (rule_ == kMustFit || (sizes == destination_->sizes() && !destination_->is_complex()));
  if (writes) check_destination(*destination_, sizes, result_dtype, device);
  Tensor result = writes ? *destination_ : allocate_result({tensors, count}, sizes, result_dtype, device);

  // Two values are compared in their common dtype, although its loop is wider.
  const bool rounds_first = functor.traits & Functor::kPredicate && isReducedFloatingType(dtype);
  kernels::Input inputs[kernels::kMaxInputs];
  Tensor copies[kernels::kMaxInputs];
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Tensor* tensor = arguments[i].tensor;
    if (!tensor || tensor->device() != result.device()) {
      const Scalar number = tensor ? tensor->item() : arguments[i].number;
      inputs[i].number = rounds_first && i < 2 ? rounded_to(dtype, number) : number;
      continue;
    }
    if (rounds_first && tensor->scalar_type() != dtype)
      tensor = &(copies[i] = tensor->detach().to(dtype));
    else if (writes && !tensor->is_same(result))
      tensor = &(copies[i] = safe_to_read(*tensor, result));
    inputs[i].view = &raw(*tensor);
  }
  if (writes) begin_write(result);
  kernels::map(functor, dtype, raw(result), {inputs, arguments.size()});
  return result;
}

}  // namespace pullback::elementwise
