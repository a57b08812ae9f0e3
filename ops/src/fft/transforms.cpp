// Fourier transforms. One of several dimensions takes them in turn.

#include <cmath>

#include "factories/creation.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/complex_views.h"
#include "pullback/kernels/internal/fft.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/fft.h"
#include "pullback/ops/shapes.h"
#include "pullback/ops/spatial.h"

namespace pullback {
namespace {

using kernels::Transform;
using Kind = Transform::Kind;
using Norm = std::optional<std::string_view>;

// A real spectrum's mirrored frequencies count twice in `ToReal`, and once in `FromReal`.
Transform transposed(const Transform& how) {
  if (!how.is_real()) return {how.kind == Kind::Forward ? Kind::Backward : Kind::Forward, how.length, how.scale};
  if (how.kind == Kind::FromReal) return {Kind::ToReal, how.length, how.scale, how.mirrored / 2};
  return {Kind::FromReal, how.length, how.scale, how.mirrored * 2};
}

// The kernel's view: `dim` last, and then the pairs.
StridedView lines_along(const Tensor& tensor, int64_t dim) {
  Dims sizes(tensor.sizes()), strides(tensor.strides());
  sizes.erase_at(dim), sizes.push_back(tensor.size(dim));
  strides.erase_at(dim), strides.push_back(tensor.size(dim) == 1 ? 1 : tensor.stride(dim));
  return kernels::pairs_of(raw(tensor).restrided(sizes, strides));
}

// Contiguous but for `dim`, which varies fastest.
Tensor allocate_lines(Dims sizes, int64_t dim, ScalarType dtype, Device device) {
  Dims others = sizes;
  others.erase_at(dim), others.push_back(sizes[dim]);
  Dims strides(Geometry::packed(others, dtype, device)->strides());
  strides.pop_back(), strides.insert_at(dim, 1);
  return allocate(Geometry::strided(sizes, strides, dtype, device));
}

// `x` has the dtype and the length that the transform takes.
Tensor transform(const Tensor& x, int64_t dim, const Transform& how) {
  Dims sizes(x.sizes());
  sizes[dim] = how.kind == Kind::FromReal ? how.length / 2 + 1 : how.length;
  const ScalarType dtype = how.kind == Kind::ToReal ? toRealValueType(x.scalar_type()) : toComplexType(x.scalar_type());
  Tensor result = how.is_real() ? allocate_lines(sizes, dim, dtype, x.device()) : allocate(sizes, dtype, x.device());
  if (result.numel() > 0) {
    const bool has_lines = !how.is_real() || x.size(dim) == 1 || x.stride(dim) == 1;
    const Tensor source = has_lines ? x : allocate_lines(x.sizes(), dim, x.scalar_type(), x.device());
    if (!has_lines) kernels::copy(raw(source), raw(x));
    kernels::fft(how, lines_along(result, dim), lines_along(source, dim));
  }
  return record(how.kind == Kind::FromReal ? "FftR2CBackward0"
                : how.kind == Kind::ToReal ? "FftC2RBackward0"
                                           : "FftC2CBackward0",
                std::move(result),
                wrt(x, [dim, how](const Tensor& grad) { return transform(grad, dim, transposed(how)); }));
}

Tensor resized(const Tensor& x, int64_t dim, int64_t size) {
  if (size <= x.size(dim)) return size == x.size(dim) ? x : x.narrow(dim, 0, size);
  Dims padding(2 * (x.dim() - dim));
  padding.back() = size - x.size(dim);
  return constant_pad_nd(x, padding);
}

/// One of the six families of transforms.
struct Family {
  enum Half { Neither, FromReal, ToReal } half;
  bool is_inverse;

  // The kernel's real transforms have one direction each. The other is the same on conjugates.
  bool conjugates() const { return half == (is_inverse ? FromReal : ToReal); }
};

/// The dimensions of a call, with their lengths.
struct Axes {
  Axes(const Tensor& x, OptionalIntArrayRef given_lengths, OptionalIntArrayRef given_dims, Family family) {
    PULLBACK_CHECK(x.dim() > 0, ShapeError, "{} has no dimension to transform.", x);
    const int64_t count = given_dims ? std::ssize(*given_dims) : given_lengths ? std::ssize(*given_lengths) : x.dim();
    PULLBACK_CHECK(count <= x.dim(), ShapeError, "{} has fewer than the {} dimensions to transform.", x, count);
    PULLBACK_CHECK(count > 0 || family.half == Family::Neither, ValueError, "a real transform needs a dimension.");
    PULLBACK_CHECK(!given_lengths || std::ssize(*given_lengths) == count, ValueError,
                   "the lengths {} and the dimensions {} must pair up.", *given_lengths, *given_dims);
    if (given_dims) dims = wrap_dims(*given_dims, x.dim());
    while (std::ssize(dims) < count) dims.push_back(x.dim() - count + std::ssize(dims));
    for (int64_t i = 0; i < count; ++i) {
      const int64_t own = x.size(dims[i]), given = given_lengths ? (*given_lengths)[i] : -1;
      lengths.push_back(given != -1 ? given : family.half == Family::ToReal && i == count - 1 ? 2 * (own - 1) : own);
      PULLBACK_CHECK(lengths[i] > 0, ShapeError,
                     "a transform needs at least one point, but dimension {} of {} gives {}.", dims[i], x, lengths[i]);
    }
  }

  Dims dims, lengths;
};

double scale_for(Norm norm, bool is_inverse, IntArrayRef lengths) {
  const std::string_view name = norm.value_or("backward");
  PULLBACK_CHECK(name == "backward" || name == "forward" || name == "ortho", ValueError,
                 R"(norm is "{}", but must be "backward", "forward" or "ortho".)", name);
  const auto points = static_cast<double>(checked_numel(lengths));
  return name == "ortho" ? 1 / std::sqrt(points) : (name == "backward") == is_inverse ? 1 / points : 1;
}

Tensor transform_each(const Tensor& self, OptionalIntArrayRef lengths, OptionalIntArrayRef dims, Norm norm,
                      Family family) {
  PULLBACK_CHECK(family.half != Family::FromReal || !self.is_complex(), TypeError,
                 "the input must be real, not {}. Use the transform for complex signals.", self);
  const Axes axes(self, lengths, dims, family);
  const double scale = scale_for(norm, family.is_inverse, axes.lengths);
  const ScalarType precision =
      compute_dtype(is_differentiable(self) ? self.scalar_type() : get_default_dtype_as_scalartype());
  Tensor x = self.to(family.half == Family::FromReal ? precision : toComplexType(precision));
  if (axes.dims.empty()) return x.clone();
  const size_t last = axes.dims.size() - 1;
  for (size_t i = 0; i <= last; ++i)
    x = resized(x, axes.dims[i],
                family.half == Family::ToReal && i == last ? axes.lengths[i] / 2 + 1 : axes.lengths[i]);

  if (family.half == Family::ToReal && family.conjugates()) x = x.conj();
  const Kind direction = family.is_inverse != family.conjugates() ? Kind::Backward : Kind::Forward;
  if (family.half != Family::ToReal)
    x = transform(x, axes.dims[last],
                  {family.half == Family::FromReal ? Kind::FromReal : direction, axes.lengths[last], scale});
  for (size_t i = 0; i < last; ++i) x = transform(x, axes.dims[i], {direction, axes.lengths[i]});
  if (family.half == Family::ToReal) return transform(x, axes.dims[last], {Kind::ToReal, axes.lengths[last], scale});
  return family.conjugates() ? x.conj() : x;
}

Tensor transform_one(const Tensor& self, std::optional<int64_t> n, int64_t dim, Norm norm, Family family) {
  PULLBACK_CHECK(n.value_or(1) > 0, ShapeError, "a transform needs at least one point, but n is {}.", *n);
  return transform_each(self, n.value_or(-1), dim, norm, family);
}

// The first `count` of `n` frequencies, of which those from `negative` on lie below zero.
Tensor frequencies(int64_t n, int64_t count, int64_t negative, double spacing, const TensorOptions& options) {
  PULLBACK_CHECK(n >= 0, ValueError, "the number of samples, {}, is negative.", n);
  PULLBACK_CHECK(isDifferentiableType(options.dtype()), TypeError, "frequencies must be floating, not {}.",
                 options.dtype());
  const Tensor steps = arange(count, TensorOptions(kDouble).device(options.device()));
  steps.slice(0, negative).sub_(n);
  return creation::finished(steps.div(static_cast<double>(n) * spacing), options);
}

Tensor rolled_by_half(const Tensor& self, OptionalIntArrayRef given, int64_t rounding) {
  Dims dims = wrap_dims(*given, self.dim()), shifts;
  while (!given && std::ssize(dims) < self.dim()) dims.push_back(std::ssize(dims));
  if (dims.empty() || self.dim() == 0) return self.clone();
  for (const int64_t dim : dims) shifts.push_back((self.size(dim) + rounding) / 2);
  return roll(self, shifts, dims);
}

}  // namespace

#define PULLBACK_TRANSFORM(name, Lengths, Dimensions, compute, ...)                                       \
  Tensor fft_##name(const Tensor& self, Lengths n, Dimensions dim, Norm norm) {                           \
    PULLBACK_OP("fft_" #name, self);                                                                      \
    return compute(self, n, dim, norm, {__VA_ARGS__});                                                    \
  }                                                                                                       \
  Tensor& fft_##name##_out(const Tensor& out, const Tensor& self, Lengths n, Dimensions dim, Norm norm) { \
    PULLBACK_OP("fft_" #name "_out", out, self);                                                          \
    return write_out(out, fft_##name(self, n, dim, norm));                                                \
  }

#define PULLBACK_FAMILY(name, half, is_inverse)                                                                   \
  PULLBACK_TRANSFORM(name, std::optional<int64_t>, int64_t, transform_one, Family::half, is_inverse)              \
  PULLBACK_TRANSFORM(name##2, OptionalIntArrayRef, IntArrayRef, transform_each, Family::half, is_inverse)         \
  PULLBACK_TRANSFORM(name##n, OptionalIntArrayRef, OptionalIntArrayRef, transform_each, Family::half, is_inverse) \
  PULLBACK_OP_NOTES(("fft_" #name, "fft_" #name "2", "fft_" #name "n"), .traits = kTakesComplex)

PULLBACK_FAMILY(fft, Neither, false);
PULLBACK_FAMILY(ifft, Neither, true);
PULLBACK_FAMILY(rfft, FromReal, false);
PULLBACK_FAMILY(irfft, ToReal, true);
PULLBACK_FAMILY(hfft, ToReal, false);
PULLBACK_FAMILY(ihfft, FromReal, true);

Tensor fft_fftfreq(int64_t n, double spacing, TensorOptions options) {
  PULLBACK_OP("fft_fftfreq");
  return frequencies(n, n, n - n / 2, spacing, options);
}

Tensor fft_rfftfreq(int64_t n, double spacing, TensorOptions options) {
  PULLBACK_OP("fft_rfftfreq");
  return frequencies(n, n / 2 + 1, n / 2 + 1, spacing, options);
}

Tensor fft_fftshift(const Tensor& self, OptionalIntArrayRef dim) {
  PULLBACK_OP("fft_fftshift", self);
  return rolled_by_half(self, dim, 0);
}

Tensor fft_ifftshift(const Tensor& self, OptionalIntArrayRef dim) {
  PULLBACK_OP("fft_ifftshift", self);
  return rolled_by_half(self, dim, 1);
}

PULLBACK_OP_NOTES(("fft_fftshift", "fft_ifftshift"), .traits = kTakesComplex);

}  // namespace pullback
