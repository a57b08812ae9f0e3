// The `_out` forms that compute their op's results and then copy them.

#include "autocast.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/contractions.h"
#include "pullback/ops/convolution.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/linalg.h"
#include "pullback/ops/losses.h"
#include "pullback/ops/math.h"
#include "pullback/ops/pooling.h"
#include "pullback/ops/products.h"
#include "pullback/ops/random.h"
#include "pullback/ops/reductions.h"
#include "pullback/ops/shapes.h"
#include "pullback/ops/softmax.h"
#include "pullback/ops/sorting.h"
#include "pullback/ops/spatial.h"
#include "pullback/ops/special.h"

namespace pullback {
namespace {

using OptionalDtype = std::optional<ScalarType>;
using OptionalDouble = std::optional<double>;
using OptionalInt = std::optional<int64_t>;
using OptionalTensor = const std::optional<Tensor>&;
using OptionalGenerator = const std::optional<Generator>&;

TensorOptions like(const Tensor& out) { return TensorOptions().dtype(out.scalar_type()).device(out.device()); }

// Everything that could refuse a later write is checked before the first.
void write_outs(TensorList outs, TensorList results) {
  PULLBACK_CHECK(!records(outs) && !records(results), AutogradError,
                 "an argument requires grad, and the _out form records nothing. Use the plain form, or a NoGradGuard.");
  for (size_t i = 0; i < outs.size(); ++i) {
    const Tensor &out = outs[i], &result = results[i];
    PULLBACK_CHECK(canCast(result.scalar_type(), out.scalar_type()), TypeError,
                   "result {} is {}, and cannot be stored in a {} tensor. Pass one of that dtype.", i,
                   result.scalar_type(), out);
    PULLBACK_CHECK(out.device() == result.device(), DeviceError,
                   "result {} is on {}, and cannot be stored in a tensor on {}. Move one with .to(device).", i,
                   result.device(), out.device());
    PULLBACK_CHECK(out.sizes() != result.sizes() || !out.geometry().repeats_elements(), ValueError,
                   "elements of output {}, {} with strides {}, share memory, as after expand. Clone it first.", i, out,
                   out.strides());
    for (size_t earlier = 0; earlier < i; ++earlier)
      PULLBACK_CHECK(!out.is_same(outs[earlier]), ValueError,
                     "outputs {} and {} are one tensor, {}. Pass one for each result.", earlier, i, out);
  }
  for (size_t i = 0; i < outs.size(); ++i) write_out(outs[i], results[i]);
}

}  // namespace

// Each takes the op's name, its parameters in parentheses, and the arguments to call it with. The op checks those.
#define LIST(...) __VA_ARGS__

#define OUT(name, parameters, ...)                         \
  Tensor& name##_out(const Tensor& out, LIST parameters) { \
    PULLBACK_OP(#name "_out", out);                        \
    const autocast::Off exact_dtypes;                      \
    return write_out(out, name(__VA_ARGS__));              \
  }

#define PAIR_OUT(name, parameters, ...)                                                              \
  std::tuple<Tensor&, Tensor&> name##_out(const Tensor& out0, const Tensor& out1, LIST parameters) { \
    PULLBACK_OP(#name "_out", out0, out1);                                                           \
    const autocast::Off exact_dtypes;                                                                \
    const auto [first, second] = name(__VA_ARGS__);                                                  \
    write_outs({out0, out1}, {first, second});                                                       \
    return {as_result(out0), as_result(out1)};                                                       \
  }

#define TRIPLE_OUT(name, parameters, ...)                                                                      \
  std::tuple<Tensor&, Tensor&, Tensor&> name##_out(const Tensor& out0, const Tensor& out1, const Tensor& out2, \
                                                   LIST parameters) {                                          \
    PULLBACK_OP(#name "_out", out0, out1, out2);                                                               \
    const autocast::Off exact_dtypes;                                                                          \
    const auto [first, second, third] = name(__VA_ARGS__);                                                     \
    write_outs({out0, out1, out2}, {first, second, third});                                                    \
    return {as_result(out0), as_result(out1), as_result(out2)};                                                \
  }

// comparison.h
OUT(isnan, (const Tensor& self), self)
OUT(isinf, (const Tensor& self), self)
OUT(isposinf, (const Tensor& self), self)
OUT(isneginf, (const Tensor& self), self)
OUT(signbit, (const Tensor& self), self)

// convolution.h
OUT(convolution,
    (const Tensor& input, const Tensor& weight, OptionalTensor bias, IntArrayRef stride, IntArrayRef padding,
     IntArrayRef dilation, bool transposed, IntArrayRef output_padding, int64_t groups),
    input, weight, bias, stride, padding, dilation, transposed, output_padding, groups)

// pooling.h
PAIR_OUT(max_pool2d_with_indices,
         (const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
          bool ceil_mode),
         self, kernel_size, stride, padding, dilation, ceil_mode)
PAIR_OUT(max_pool3d_with_indices,
         (const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
          bool ceil_mode),
         self, kernel_size, stride, padding, dilation, ceil_mode)
OUT(avg_pool1d,
    (const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding, bool ceil_mode,
     bool count_include_pad),
    self, kernel_size, stride, padding, ceil_mode, count_include_pad)
OUT(avg_pool2d,
    (const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding, bool ceil_mode,
     bool count_include_pad, OptionalInt divisor_override),
    self, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)
OUT(avg_pool3d,
    (const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding, bool ceil_mode,
     bool count_include_pad, OptionalInt divisor_override),
    self, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)
OUT(adaptive_avg_pool1d, (const Tensor& self, IntArrayRef output_size), self, output_size)
OUT(adaptive_avg_pool2d, (const Tensor& self, IntArrayRef output_size), self, output_size)
OUT(adaptive_avg_pool3d, (const Tensor& self, IntArrayRef output_size), self, output_size)
PAIR_OUT(adaptive_max_pool2d, (const Tensor& self, IntArrayRef output_size), self, output_size)
PAIR_OUT(adaptive_max_pool3d, (const Tensor& self, IntArrayRef output_size), self, output_size)
PAIR_OUT(fractional_max_pool2d,
         (const Tensor& self, IntArrayRef kernel_size, IntArrayRef output_size, const Tensor& random_samples), self,
         kernel_size, output_size, random_samples)
PAIR_OUT(fractional_max_pool3d,
         (const Tensor& self, IntArrayRef kernel_size, IntArrayRef output_size, const Tensor& random_samples), self,
         kernel_size, output_size, random_samples)
OUT(max_unpool2d, (const Tensor& self, const Tensor& indices, IntArrayRef output_size), self, indices, output_size)
OUT(max_unpool3d,
    (const Tensor& self, const Tensor& indices, IntArrayRef output_size, IntArrayRef stride, IntArrayRef padding), self,
    indices, output_size, stride, padding)

// spatial.h
OUT(constant_pad_nd, (const Tensor& self, IntArrayRef pad, const Scalar& value), self, pad, value)
OUT(reflection_pad1d, (const Tensor& self, IntArrayRef padding), self, padding)
OUT(reflection_pad2d, (const Tensor& self, IntArrayRef padding), self, padding)
OUT(reflection_pad3d, (const Tensor& self, IntArrayRef padding), self, padding)
OUT(replication_pad1d, (const Tensor& self, IntArrayRef padding), self, padding)
OUT(replication_pad2d, (const Tensor& self, IntArrayRef padding), self, padding)
OUT(replication_pad3d, (const Tensor& self, IntArrayRef padding), self, padding)
OUT(upsample_nearest1d, (const Tensor& self, IntArrayRef output_size, OptionalDouble scales), self, output_size, scales)
OUT(upsample_nearest2d, (const Tensor& self, IntArrayRef output_size, OptionalDouble scales_h, OptionalDouble scales_w),
    self, output_size, scales_h, scales_w)
OUT(upsample_nearest3d,
    (const Tensor& self, IntArrayRef output_size, OptionalDouble scales_d, OptionalDouble scales_h,
     OptionalDouble scales_w),
    self, output_size, scales_d, scales_h, scales_w)
OUT(_upsample_nearest_exact1d, (const Tensor& self, IntArrayRef output_size, OptionalDouble scales), self, output_size,
    scales)
OUT(_upsample_nearest_exact2d,
    (const Tensor& self, IntArrayRef output_size, OptionalDouble scales_h, OptionalDouble scales_w), self, output_size,
    scales_h, scales_w)
OUT(_upsample_nearest_exact3d,
    (const Tensor& self, IntArrayRef output_size, OptionalDouble scales_d, OptionalDouble scales_h,
     OptionalDouble scales_w),
    self, output_size, scales_d, scales_h, scales_w)
OUT(upsample_linear1d, (const Tensor& self, IntArrayRef output_size, bool align_corners, OptionalDouble scales), self,
    output_size, align_corners, scales)
OUT(upsample_bilinear2d,
    (const Tensor& self, IntArrayRef output_size, bool align_corners, OptionalDouble scales_h, OptionalDouble scales_w),
    self, output_size, align_corners, scales_h, scales_w)
OUT(upsample_bicubic2d,
    (const Tensor& self, IntArrayRef output_size, bool align_corners, OptionalDouble scales_h, OptionalDouble scales_w),
    self, output_size, align_corners, scales_h, scales_w)
OUT(upsample_trilinear3d,
    (const Tensor& self, IntArrayRef output_size, bool align_corners, OptionalDouble scales_d, OptionalDouble scales_h,
     OptionalDouble scales_w),
    self, output_size, align_corners, scales_d, scales_h, scales_w)
OUT(_upsample_bilinear2d_aa,
    (const Tensor& self, IntArrayRef output_size, bool align_corners, OptionalDouble scales_h, OptionalDouble scales_w),
    self, output_size, align_corners, scales_h, scales_w)
OUT(_upsample_bicubic2d_aa,
    (const Tensor& self, IntArrayRef output_size, bool align_corners, OptionalDouble scales_h, OptionalDouble scales_w),
    self, output_size, align_corners, scales_h, scales_w)
OUT(grid_sampler_2d,
    (const Tensor& input, const Tensor& grid, int64_t interpolation_mode, int64_t padding_mode, bool align_corners),
    input, grid, interpolation_mode, padding_mode, align_corners)
OUT(grid_sampler_3d,
    (const Tensor& input, const Tensor& grid, int64_t interpolation_mode, int64_t padding_mode, bool align_corners),
    input, grid, interpolation_mode, padding_mode, align_corners)
OUT(affine_grid_generator, (const Tensor& theta, IntArrayRef size, bool align_corners), theta, size, align_corners)
OUT(im2col,
    (const Tensor& self, IntArrayRef kernel_size, IntArrayRef dilation, IntArrayRef padding, IntArrayRef stride), self,
    kernel_size, dilation, padding, stride)
OUT(col2im,
    (const Tensor& self, IntArrayRef output_size, IntArrayRef kernel_size, IntArrayRef dilation, IntArrayRef padding,
     IntArrayRef stride),
    self, output_size, kernel_size, dilation, padding, stride)
OUT(pixel_shuffle, (const Tensor& self, int64_t upscale_factor), self, upscale_factor)
OUT(pixel_unshuffle, (const Tensor& self, int64_t downscale_factor), self, downscale_factor)
OUT(channel_shuffle, (const Tensor& self, int64_t groups), self, groups)

// losses.h
OUT(nll_loss,
    (const Tensor& self, const Tensor& target, OptionalTensor weight, int64_t reduction, int64_t ignore_index), self,
    target, weight, reduction, ignore_index)
OUT(nll_loss2d,
    (const Tensor& self, const Tensor& target, OptionalTensor weight, int64_t reduction, int64_t ignore_index), self,
    target, weight, reduction, ignore_index)
OUT(mse_loss, (const Tensor& self, const Tensor& target, int64_t reduction), self, target, reduction)
OUT(smooth_l1_loss, (const Tensor& self, const Tensor& target, int64_t reduction, double beta), self, target, reduction,
    beta)
OUT(huber_loss, (const Tensor& self, const Tensor& target, int64_t reduction, double delta), self, target, reduction,
    delta)
OUT(binary_cross_entropy, (const Tensor& self, const Tensor& target, OptionalTensor weight, int64_t reduction), self,
    target, weight, reduction)
OUT(binary_cross_entropy_with_logits,
    (const Tensor& self, const Tensor& target, OptionalTensor weight, OptionalTensor pos_weight, int64_t reduction),
    self, target, weight, pos_weight, reduction)
OUT(soft_margin_loss, (const Tensor& self, const Tensor& target, int64_t reduction), self, target, reduction)
OUT(multi_margin_loss,
    (const Tensor& self, const Tensor& target, const Scalar& p, const Scalar& margin, OptionalTensor weight,
     int64_t reduction),
    self, target, p, margin, weight, reduction)
OUT(multilabel_margin_loss, (const Tensor& self, const Tensor& target, int64_t reduction), self, target, reduction)

// sorting.h
PAIR_OUT(_unique, (const Tensor& self, bool sorted, bool return_inverse), self, sorted, return_inverse)
TRIPLE_OUT(_unique2, (const Tensor& self, bool sorted, bool return_inverse, bool return_counts), self, sorted,
           return_inverse, return_counts)
TRIPLE_OUT(unique_dim, (const Tensor& self, int64_t dim, bool sorted, bool return_inverse, bool return_counts), self,
           dim, sorted, return_inverse, return_counts)
TRIPLE_OUT(unique_consecutive, (const Tensor& self, bool return_inverse, bool return_counts, OptionalInt dim), self,
           return_inverse, return_counts, dim)

// math.h
OUT(special_ndtr, (const Tensor& self), self)
OUT(special_log_ndtr, (const Tensor& self), self)
OUT(special_ndtri, (const Tensor& self), self)
OUT(special_erfcx, (const Tensor& self), self)
OUT(special_entr, (const Tensor& self), self)
OUT(special_xlog1py, (const Tensor& self, const Tensor& other), self, other)
OUT(special_xlog1py, (const Tensor& self, const Scalar& other), self, other)
OUT(special_xlog1py, (const Scalar& self, const Tensor& other), self, other)

// special.h
#define OUT_WITH_NUMBERS(name)                        \
  OUT(name, (const Tensor& a, const Tensor& b), a, b) \
  OUT(name, (const Tensor& a, const Scalar& b), a, b) \
  OUT(name, (const Scalar& a, const Tensor& b), a, b)
OUT(special_bessel_j0, (const Tensor& self), self)
OUT(special_bessel_j1, (const Tensor& self), self)
OUT(special_bessel_y0, (const Tensor& self), self)
OUT(special_bessel_y1, (const Tensor& self), self)
OUT(special_spherical_bessel_j0, (const Tensor& self), self)
OUT(special_i1, (const Tensor& self), self)
OUT(special_i0e, (const Tensor& self), self)
OUT(special_i1e, (const Tensor& self), self)
OUT(special_modified_bessel_k0, (const Tensor& self), self)
OUT(special_modified_bessel_k1, (const Tensor& self), self)
OUT(special_scaled_modified_bessel_k0, (const Tensor& self), self)
OUT(special_scaled_modified_bessel_k1, (const Tensor& self), self)
OUT(special_airy_ai, (const Tensor& self), self)
OUT_WITH_NUMBERS(special_zeta)
OUT_WITH_NUMBERS(special_chebyshev_polynomial_t)
OUT_WITH_NUMBERS(special_chebyshev_polynomial_u)
OUT_WITH_NUMBERS(special_chebyshev_polynomial_v)
OUT_WITH_NUMBERS(special_chebyshev_polynomial_w)
OUT_WITH_NUMBERS(special_shifted_chebyshev_polynomial_t)
OUT_WITH_NUMBERS(special_shifted_chebyshev_polynomial_u)
OUT_WITH_NUMBERS(special_shifted_chebyshev_polynomial_v)
OUT_WITH_NUMBERS(special_shifted_chebyshev_polynomial_w)
OUT_WITH_NUMBERS(special_hermite_polynomial_h)
OUT_WITH_NUMBERS(special_hermite_polynomial_he)
OUT_WITH_NUMBERS(special_laguerre_polynomial_l)
OUT_WITH_NUMBERS(special_legendre_polynomial_p)
#undef OUT_WITH_NUMBERS

// The factories that take their dtype and device from `out`, and their shape from a tensor
OUT(empty_like, (const Tensor& self, std::optional<MemoryFormat> format), self, like(out), format)
OUT(zeros_like, (const Tensor& self, std::optional<MemoryFormat> format), self, like(out), format)
OUT(ones_like, (const Tensor& self, std::optional<MemoryFormat> format), self, like(out), format)
OUT(full_like, (const Tensor& self, const Scalar& value, std::optional<MemoryFormat> format), self, value, like(out),
    format)
OUT(rand_like, (const Tensor& self, std::optional<MemoryFormat> format), self, like(out), format)
OUT(randn_like, (const Tensor& self, std::optional<MemoryFormat> format), self, like(out), format)

// reductions.h
OUT(nansum, (const Tensor& self, OptionalIntArrayRef dims, bool keepdim, OptionalDtype dtype), self, dims, keepdim,
    dtype.value_or(out.scalar_type()))
OUT(nanmean, (const Tensor& self, OptionalIntArrayRef dims, bool keepdim, OptionalDtype dtype), self, dims, keepdim,
    dtype.value_or(out.scalar_type()))
OUT(prod, (const Tensor& self, OptionalDtype dtype), self, dtype.value_or(out.scalar_type()))
OUT(prod, (const Tensor& self, int64_t dim, bool keepdim, OptionalDtype dtype), self, dim, keepdim,
    dtype.value_or(out.scalar_type()))
OUT(max, (const Tensor& self), self)
OUT(min, (const Tensor& self), self)
OUT(amax, (const Tensor& self, IntArrayRef dims, bool keepdim), self, dims, keepdim)
OUT(amin, (const Tensor& self, IntArrayRef dims, bool keepdim), self, dims, keepdim)
PAIR_OUT(aminmax, (const Tensor& self, OptionalInt dim, bool keepdim), self, dim, keepdim)
PAIR_OUT(max, (const Tensor& self, int64_t dim, bool keepdim), self, dim, keepdim)
PAIR_OUT(min, (const Tensor& self, int64_t dim, bool keepdim), self, dim, keepdim)
OUT(argmax, (const Tensor& self, OptionalInt dim, bool keepdim), self, dim, keepdim)
OUT(argmin, (const Tensor& self, OptionalInt dim, bool keepdim), self, dim, keepdim)
OUT(all, (const Tensor& self), self)
OUT(all, (const Tensor& self, int64_t dim, bool keepdim), self, dim, keepdim)
OUT(all, (const Tensor& self, OptionalIntArrayRef dims, bool keepdim), self, dims, keepdim)
OUT(any, (const Tensor& self), self)
OUT(any, (const Tensor& self, int64_t dim, bool keepdim), self, dim, keepdim)
OUT(any, (const Tensor& self, OptionalIntArrayRef dims, bool keepdim), self, dims, keepdim)
OUT(count_nonzero, (const Tensor& self, OptionalIntArrayRef dims), self, dims)
OUT(norm, (const Tensor& self, const Scalar& p), self, p)
OUT(norm, (const Tensor& self, const std::optional<Scalar>& p, ScalarType dtype), self, p, dtype)
OUT(norm, (const Tensor& self, const std::optional<Scalar>& p, IntArrayRef dims, bool keepdim), self, p, dims, keepdim)
OUT(norm, (const Tensor& self, const std::optional<Scalar>& p, IntArrayRef dims, bool keepdim, ScalarType dtype), self,
    p, dims, keepdim, dtype)
OUT(linalg_vector_norm,
    (const Tensor& self, const Scalar& order, OptionalIntArrayRef dims, bool keepdim, OptionalDtype dtype), self, order,
    dims, keepdim, dtype)
OUT(frobenius_norm, (const Tensor& self, IntArrayRef dims, bool keepdim), self, dims, keepdim)
OUT(linalg_norm,
    (const Tensor& self, const std::optional<Scalar>& order, OptionalIntArrayRef dims, bool keepdim,
     OptionalDtype dtype),
    self, order, dims, keepdim, dtype)
OUT(linalg_norm,
    (const Tensor& self, std::string_view order, OptionalIntArrayRef dims, bool keepdim, OptionalDtype dtype), self,
    order, dims, keepdim, dtype)
OUT(dist, (const Tensor& self, const Tensor& other, const Scalar& p), self, other, p)
OUT(renorm, (const Tensor& self, const Scalar& p, int64_t dim, const Scalar& max_norm), self, p, dim, max_norm)
OUT(logsumexp, (const Tensor& self, IntArrayRef dims, bool keepdim), self, dims, keepdim)
OUT(cumprod, (const Tensor& self, int64_t dim, OptionalDtype dtype), self, dim, dtype.value_or(out.scalar_type()))
PAIR_OUT(cummax, (const Tensor& self, int64_t dim), self, dim)
PAIR_OUT(cummin, (const Tensor& self, int64_t dim), self, dim)
OUT(logcumsumexp, (const Tensor& self, int64_t dim), self, dim)
OUT(diff, (const Tensor& self, int64_t n, int64_t dim, OptionalTensor prepend, OptionalTensor append), self, n, dim,
    prepend, append)
OUT(var, (const Tensor& self, OptionalIntArrayRef dims, bool unbiased, bool keepdim), self, dims, unbiased, keepdim)
OUT(var, (const Tensor& self, OptionalIntArrayRef dims, const std::optional<Scalar>& correction, bool keepdim), self,
    dims, correction, keepdim)
OUT(std, (const Tensor& self, OptionalIntArrayRef dims, bool unbiased, bool keepdim), self, dims, unbiased, keepdim)
OUT(std, (const Tensor& self, OptionalIntArrayRef dims, const std::optional<Scalar>& correction, bool keepdim), self,
    dims, correction, keepdim)

// softmax.h
OUT(softmax, (const Tensor& self, int64_t dim, OptionalDtype dtype), self, dim, dtype)
OUT(log_softmax, (const Tensor& self, int64_t dim, OptionalDtype dtype), self, dim, dtype)

// sorting.h
PAIR_OUT(sort, (const Tensor& self, int64_t dim, bool descending), self, dim, descending)
PAIR_OUT(sort, (const Tensor& self, std::optional<bool> stable, int64_t dim, bool descending), self, stable, dim,
         descending)
OUT(argsort, (const Tensor& self, int64_t dim, bool descending), self, dim, descending)
OUT(argsort, (const Tensor& self, bool stable, int64_t dim, bool descending), self, stable, dim, descending)
OUT(msort, (const Tensor& self), self)
PAIR_OUT(topk, (const Tensor& self, int64_t k, int64_t dim, bool largest, bool sorted), self, k, dim, largest, sorted)
PAIR_OUT(kthvalue, (const Tensor& self, int64_t k, int64_t dim, bool keepdim), self, k, dim, keepdim)
OUT(median, (const Tensor& self), self)
PAIR_OUT(median, (const Tensor& self, int64_t dim, bool keepdim), self, dim, keepdim)
OUT(nanmedian, (const Tensor& self), self)
PAIR_OUT(nanmedian, (const Tensor& self, int64_t dim, bool keepdim), self, dim, keepdim)
PAIR_OUT(mode, (const Tensor& self, int64_t dim, bool keepdim), self, dim, keepdim)
OUT(quantile, (const Tensor& self, double q, OptionalInt dim, bool keepdim, std::string_view interpolation), self, q,
    dim, keepdim, interpolation)
OUT(quantile, (const Tensor& self, const Tensor& q, OptionalInt dim, bool keepdim, std::string_view interpolation),
    self, q, dim, keepdim, interpolation)
OUT(nanquantile, (const Tensor& self, double q, OptionalInt dim, bool keepdim, std::string_view interpolation), self, q,
    dim, keepdim, interpolation)
OUT(nanquantile, (const Tensor& self, const Tensor& q, OptionalInt dim, bool keepdim, std::string_view interpolation),
    self, q, dim, keepdim, interpolation)
OUT(searchsorted,
    (const Tensor& sorted, const Tensor& values, bool out_int32, bool right, std::optional<std::string_view> side,
     OptionalTensor sorter),
    sorted, values, out_int32, right, side, sorter)
OUT(searchsorted,
    (const Tensor& sorted, const Scalar& value, bool out_int32, bool right, std::optional<std::string_view> side,
     OptionalTensor sorter),
    sorted, value, out_int32, right, side, sorter)
OUT(bucketize, (const Tensor& values, const Tensor& boundaries, bool out_int32, bool right), values, boundaries,
    out_int32, right)
OUT(bucketize, (const Scalar& value, const Tensor& boundaries, bool out_int32, bool right), value, boundaries,
    out_int32, right)
OUT(isin, (const Tensor& elements, const Tensor& candidates, bool assume_unique, bool invert), elements, candidates,
    assume_unique, invert)
OUT(isin, (const Tensor& elements, const Scalar& candidate, bool assume_unique, bool invert), elements, candidate,
    assume_unique, invert)
OUT(isin, (const Scalar& element, const Tensor& candidates, bool assume_unique, bool invert), element, candidates,
    assume_unique, invert)
OUT(bincount, (const Tensor& self, OptionalTensor weights, int64_t minlength), self, weights, minlength)
OUT(histc, (const Tensor& self, int64_t bins, const Scalar& min, const Scalar& max), self, bins, min, max)
PAIR_OUT(histogram, (const Tensor& self, const Tensor& edges, OptionalTensor weight, bool density), self, edges, weight,
         density)
PAIR_OUT(histogram,
         (const Tensor& self, int64_t bins, std::optional<ArrayRef<double>> range, OptionalTensor weight, bool density),
         self, bins, range, weight, density)

// shapes.h
OUT(narrow_copy, (const Tensor& self, int64_t dim, int64_t start, int64_t length), self, dim, start, length)
OUT(concat, (TensorList tensors, int64_t dim), tensors, dim)
OUT(concatenate, (TensorList tensors, int64_t dim), tensors, dim)
OUT(hstack, (TensorList tensors), tensors)
OUT(vstack, (TensorList tensors), tensors)
OUT(row_stack, (TensorList tensors), tensors)
OUT(dstack, (TensorList tensors), tensors)
OUT(column_stack, (TensorList tensors), tensors)
OUT(block_diag, (TensorList tensors), tensors)
OUT(flip, (const Tensor& self, IntArrayRef dims), self, dims)
OUT(roll, (const Tensor& self, IntArrayRef shifts, IntArrayRef dims), self, shifts, dims)
OUT(rot90, (const Tensor& self, int64_t k, IntArrayRef dims), self, k, dims)
OUT(tril, (const Tensor& self, int64_t diagonal), self, diagonal)
OUT(triu, (const Tensor& self, int64_t diagonal), self, diagonal)
OUT(diag, (const Tensor& self, int64_t diagonal), self, diagonal)
OUT(diag_embed, (const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2), self, offset, dim1, dim2)

// indexing.h
OUT(index_select, (const Tensor& self, int64_t dim, const Tensor& index), self, dim, index)
OUT(index_add, (const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source, const Scalar& alpha), self,
    dim, index, source, alpha)
OUT(index_copy, (const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source), self, dim, index, source)
OUT(index_fill, (const Tensor& self, int64_t dim, const Tensor& index, const Scalar& value), self, dim, index, value)
OUT(index_fill, (const Tensor& self, int64_t dim, const Tensor& index, const Tensor& value), self, dim, index, value)
OUT(index_reduce,
    (const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source, std::string_view reduce,
     bool include_self),
    self, dim, index, source, reduce, include_self)
OUT(gather, (const Tensor& self, int64_t dim, const Tensor& index, bool sparse_grad), self, dim, index, sparse_grad)
OUT(scatter, (const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source), self, dim, index, source)
OUT(scatter, (const Tensor& self, int64_t dim, const Tensor& index, const Scalar& value), self, dim, index, value)
OUT(scatter, (const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source, std::string_view reduce),
    self, dim, index, source, reduce)
OUT(scatter, (const Tensor& self, int64_t dim, const Tensor& index, const Scalar& value, std::string_view reduce), self,
    dim, index, value, reduce)
OUT(scatter_add, (const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source), self, dim, index, source)
OUT(scatter_reduce,
    (const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source, std::string_view reduce,
     bool include_self),
    self, dim, index, source, reduce, include_self)
OUT(take_along_dim, (const Tensor& self, const Tensor& index, OptionalInt dim), self, index, dim)
OUT(take, (const Tensor& self, const Tensor& index), self, index)
OUT(put, (const Tensor& self, const Tensor& index, const Tensor& source, bool accumulate), self, index, source,
    accumulate)
OUT(masked_select, (const Tensor& self, const Tensor& mask), self, mask)
OUT(masked_scatter, (const Tensor& self, const Tensor& mask, const Tensor& source), self, mask, source)
OUT(nonzero, (const Tensor& self), self)
OUT(embedding, (const Tensor& weight, const Tensor& indices, int64_t padding_idx, bool scale_grad_by_freq, bool sparse),
    weight, indices, padding_idx, scale_grad_by_freq, sparse)

// products.h
OUT(linalg_matmul, (const Tensor& self, const Tensor& other), self, other)
OUT(vdot, (const Tensor& self, const Tensor& other), self, other)
OUT(inner, (const Tensor& self, const Tensor& other), self, other)
OUT(linalg_vecdot, (const Tensor& x, const Tensor& y, int64_t dim), x, y, dim)
OUT(linalg_multi_dot, (TensorList tensors), tensors)
OUT(ger, (const Tensor& self, const Tensor& other), self, other)
OUT(kron, (const Tensor& self, const Tensor& other), self, other)
OUT(linalg_cross, (const Tensor& self, const Tensor& other, int64_t dim), self, other, dim)
OUT(addr, (const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha), self, a, b,
    beta, alpha)
OUT(addbmm, (const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha), self, a, b,
    beta, alpha)
OUT(trace, (const Tensor& self), self)
OUT(matrix_power, (const Tensor& self, int64_t n), self, n)
OUT(linalg_matrix_power, (const Tensor& self, int64_t n), self, n)

// contractions.h
OUT(tensordot, (const Tensor& self, const Tensor& other, IntArrayRef dims_self, IntArrayRef dims_other), self, other,
    dims_self, dims_other)

// linalg.h
OUT(linalg_inv, (const Tensor& a), a)
OUT(inverse, (const Tensor& self), self)
PAIR_OUT(linalg_inv_ex, (const Tensor& a, bool check_errors), a, check_errors)
OUT(linalg_solve, (const Tensor& a, const Tensor& b, bool left), a, b, left)
PAIR_OUT(linalg_solve_ex, (const Tensor& a, const Tensor& b, bool left, bool check_errors), a, b, left, check_errors)
OUT(linalg_solve_triangular, (const Tensor& a, const Tensor& b, bool upper, bool left, bool unitriangular), a, b, upper,
    left, unitriangular)
PAIR_OUT(triangular_solve, (const Tensor& b, const Tensor& a, bool upper, bool transpose, bool unitriangular), b, a,
         upper, transpose, unitriangular)
OUT(linalg_det, (const Tensor& a), a)
PAIR_OUT(linalg_slogdet, (const Tensor& a), a)
PAIR_OUT(slogdet, (const Tensor& self), self)
OUT(linalg_cholesky, (const Tensor& a, bool upper), a, upper)
PAIR_OUT(linalg_cholesky_ex, (const Tensor& a, bool upper, bool check_errors), a, upper, check_errors)
OUT(cholesky_solve, (const Tensor& b, const Tensor& factor, bool upper), b, factor, upper)
OUT(cholesky_inverse, (const Tensor& factor, bool upper), factor, upper)
PAIR_OUT(linalg_lu_factor, (const Tensor& a, bool pivot), a, pivot)
TRIPLE_OUT(linalg_lu_factor_ex, (const Tensor& a, bool pivot, bool check_errors), a, pivot, check_errors)
TRIPLE_OUT(linalg_lu, (const Tensor& a, bool pivot), a, pivot)
TRIPLE_OUT(lu_unpack, (const Tensor& lu, const Tensor& pivots, bool unpack_data, bool unpack_pivots), lu, pivots,
           unpack_data, unpack_pivots)
OUT(linalg_lu_solve, (const Tensor& lu, const Tensor& pivots, const Tensor& b, bool left, bool adjoint), lu, pivots, b,
    left, adjoint)
OUT(lu_solve, (const Tensor& b, const Tensor& lu, const Tensor& pivots), b, lu, pivots)
PAIR_OUT(linalg_qr, (const Tensor& a, std::string_view mode), a, mode)
PAIR_OUT(linalg_eigh, (const Tensor& a, std::string_view triangle), a, triangle)
OUT(linalg_eigvalsh, (const Tensor& a, std::string_view triangle), a, triangle)
TRIPLE_OUT(linalg_svd, (const Tensor& a, bool full_matrices, std::optional<std::string_view> driver), a, full_matrices,
           driver)
OUT(linalg_svdvals, (const Tensor& a, std::optional<std::string_view> driver), a, driver)
TRIPLE_OUT(svd, (const Tensor& self, bool some, bool compute_uv), self, some, compute_uv)
OUT(linalg_pinv, (const Tensor& a, OptionalTensor atol, OptionalTensor rtol, bool hermitian), a, atol, rtol, hermitian)
OUT(linalg_pinv, (const Tensor& a, std::optional<double> atol, std::optional<double> rtol, bool hermitian), a, atol,
    rtol, hermitian)
OUT(linalg_pinv, (const Tensor& a, double rcond, bool hermitian), a, rcond, hermitian)
OUT(linalg_matrix_rank, (const Tensor& a, OptionalTensor atol, OptionalTensor rtol, bool hermitian), a, atol, rtol,
    hermitian)
OUT(linalg_matrix_rank, (const Tensor& a, std::optional<double> atol, std::optional<double> rtol, bool hermitian), a,
    atol, rtol, hermitian)
OUT(linalg_matrix_rank, (const Tensor& a, double tol, bool hermitian), a, tol, hermitian)
OUT(nuclear_norm, (const Tensor& self, bool keepdim), self, keepdim)
OUT(nuclear_norm, (const Tensor& self, IntArrayRef dim, bool keepdim), self, dim, keepdim)
OUT(linalg_cond, (const Tensor& a, const std::optional<Scalar>& p), a, p)
OUT(linalg_cond, (const Tensor& a, std::string_view p), a, p)
OUT(linalg_matrix_exp, (const Tensor& a), a)

// random.h
OUT(_standard_gamma, (const Tensor& concentration, OptionalGenerator generator), concentration, generator)
OUT(_sample_dirichlet, (const Tensor& concentration, OptionalGenerator generator), concentration, generator)
OUT(poisson, (const Tensor& rates, OptionalGenerator generator), rates, generator)
OUT(binomial, (const Tensor& trials, const Tensor& p, OptionalGenerator generator), trials, p, generator)
OUT(multinomial, (const Tensor& weights, int64_t samples, bool replacement, OptionalGenerator generator), weights,
    samples, replacement, generator)
OUT(rand, (IntArrayRef sizes, OptionalGenerator generator), sizes, generator, like(out))
OUT(randn, (IntArrayRef sizes, OptionalGenerator generator), sizes, generator, like(out))
OUT(randint, (int64_t high, IntArrayRef sizes, OptionalGenerator generator), high, sizes, generator, like(out))
OUT(randint, (int64_t low, int64_t high, IntArrayRef sizes, OptionalGenerator generator), low, high, sizes, generator,
    like(out))
OUT(randperm, (int64_t n, OptionalGenerator generator), n, generator, like(out))
OUT(normal, (double mean, double deviation, IntArrayRef sizes, OptionalGenerator generator), mean, deviation, sizes,
    generator, like(out))
OUT(normal, (const Tensor& mean, double deviation, OptionalGenerator generator), mean, deviation, generator)
OUT(normal, (double mean, const Tensor& deviation, OptionalGenerator generator), mean, deviation, generator)
OUT(normal, (const Tensor& mean, const Tensor& deviation, OptionalGenerator generator), mean, deviation, generator)
OUT(bernoulli, (const Tensor& p, OptionalGenerator generator), p, generator)

// factories.h
OUT(zeros, (IntArrayRef sizes), sizes, like(out))
OUT(ones, (IntArrayRef sizes), sizes, like(out))
OUT(full, (IntArrayRef sizes, const Scalar& value), sizes, value, like(out))
OUT(arange, (const Scalar& end), end, like(out))
OUT(arange, (const Scalar& start, const Scalar& end, const Scalar& step), start, end, step, like(out))
OUT(linspace, (const Scalar& start, const Scalar& end, int64_t steps), start, end, steps, like(out))
OUT(logspace, (const Scalar& start, const Scalar& end, int64_t steps, double base), start, end, steps, base, like(out))
OUT(eye, (int64_t n), n, like(out))
OUT(eye, (int64_t rows, int64_t columns), rows, columns, like(out))

}  // namespace pullback
