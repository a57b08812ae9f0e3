#pragma once

/// \file
/// Reductions and scans. An absent or empty list of dimensions means all of them, and `keepdim` keeps each reduced one
/// with size 1. Where there is a `dtype`, the input is cast to it first.

#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Sums and products of integers and bools are int64. The `nan` forms leave NaNs out.
Tensor sum(const Tensor& self, std::optional<ScalarType> dtype = std::nullopt);
Tensor sum(const Tensor& self, OptionalIntArrayRef dims, bool keepdim = false,
           std::optional<ScalarType> dtype = std::nullopt);
PULLBACK_WITH_OUT(nansum, const Tensor& self, OptionalIntArrayRef dims = std::nullopt, bool keepdim = false,
                  std::optional<ScalarType> dtype = std::nullopt);
Tensor mean(const Tensor& self, std::optional<ScalarType> dtype = std::nullopt);
Tensor mean(const Tensor& self, OptionalIntArrayRef dims, bool keepdim = false,
            std::optional<ScalarType> dtype = std::nullopt);
PULLBACK_WITH_OUT(nanmean, const Tensor& self, OptionalIntArrayRef dims = std::nullopt, bool keepdim = false,
                  std::optional<ScalarType> dtype = std::nullopt);
PULLBACK_WITH_OUT(prod, const Tensor& self, std::optional<ScalarType> dtype = std::nullopt);
PULLBACK_WITH_OUT(prod, const Tensor& self, int64_t dim, bool keepdim = false,
                  std::optional<ScalarType> dtype = std::nullopt);
/// Sums down to `sizes`, which must broadcast to the input's.
Tensor sum_to_size(const Tensor& self, IntArrayRef sizes);

/// Extremes. A NaN wins, and tied elements share the gradient equally.
PULLBACK_WITH_OUT(max, const Tensor& self);
PULLBACK_WITH_OUT(min, const Tensor& self);
PULLBACK_WITH_OUT(amax, const Tensor& self, IntArrayRef dims = {}, bool keepdim = false);
PULLBACK_WITH_OUT(amin, const Tensor& self, IntArrayRef dims = {}, bool keepdim = false);
PULLBACK_PAIR_WITH_OUT(aminmax, const Tensor& self, std::optional<int64_t> dim = std::nullopt, bool keepdim = false);

/// Extremes and their positions. Among ties the first wins, and takes the whole gradient.
PULLBACK_PAIR_WITH_OUT(max, const Tensor& self, int64_t dim, bool keepdim = false);
PULLBACK_PAIR_WITH_OUT(min, const Tensor& self, int64_t dim, bool keepdim = false);
/// Without `dim`, the position in the flattened tensor.
PULLBACK_WITH_OUT(argmax, const Tensor& self, std::optional<int64_t> dim = std::nullopt, bool keepdim = false);
PULLBACK_WITH_OUT(argmin, const Tensor& self, std::optional<int64_t> dim = std::nullopt, bool keepdim = false);

/// Whether all or any elements are non-zero: bool, or uint8 for uint8. Here an empty list reduces no dimension.
PULLBACK_WITH_OUT(all, const Tensor& self);
PULLBACK_WITH_OUT(all, const Tensor& self, int64_t dim, bool keepdim = false);
PULLBACK_WITH_OUT(all, const Tensor& self, OptionalIntArrayRef dims, bool keepdim = false);
PULLBACK_WITH_OUT(any, const Tensor& self);
PULLBACK_WITH_OUT(any, const Tensor& self, int64_t dim, bool keepdim = false);
PULLBACK_WITH_OUT(any, const Tensor& self, OptionalIntArrayRef dims, bool keepdim = false);
PULLBACK_WITH_OUT(count_nonzero, const Tensor& self, OptionalIntArrayRef dims = std::nullopt);

/// The variance or the standard deviation, alone or followed by the mean. The divisor is the count less `correction`,
/// which is 1 unless given or `unbiased` is false. A lone integer is a dimension.
#define PULLBACK_SPREAD(Result, name)                                                                               \
  Result name(const Tensor& self, bool unbiased = true);                                                            \
  Result name(const Tensor& self, int dim);                                                                         \
  Result name(const Tensor& self, int64_t dim);                                                                     \
  Result name(const Tensor& self, OptionalIntArrayRef dims, bool unbiased, bool keepdim = false);                   \
  Result name(const Tensor& self, OptionalIntArrayRef dims, const std::optional<Scalar>& correction = std::nullopt, \
              bool keepdim = false)
PULLBACK_SPREAD(Tensor, var);
PULLBACK_SPREAD(Tensor, std);
PULLBACK_SPREAD(Tensor::Pair, var_mean);
PULLBACK_SPREAD(Tensor::Pair, std_mean);
#undef PULLBACK_SPREAD

/// The covariances, or the correlations, of a matrix's rows, whose columns are observations. `frequencies` says how
/// often each was made, and `importances` how much it counts.
Tensor cov(const Tensor& self, int64_t correction = 1, const std::optional<Tensor>& frequencies = {},
           const std::optional<Tensor>& importances = {});
Tensor corrcoef(const Tensor& self);

/// Vector norms of any order: 0 counts the non-zero elements, and the infinities take the extreme magnitude.
PULLBACK_WITH_OUT(norm, const Tensor& self, const Scalar& p = 2);
PULLBACK_WITH_OUT(norm, const Tensor& self, const std::optional<Scalar>& p, ScalarType dtype);
PULLBACK_WITH_OUT(norm, const Tensor& self, const std::optional<Scalar>& p, IntArrayRef dims, bool keepdim = false);
PULLBACK_WITH_OUT(norm, const Tensor& self, const std::optional<Scalar>& p, IntArrayRef dims, bool keepdim,
                  ScalarType dtype);
PULLBACK_WITH_OUT(linalg_vector_norm, const Tensor& self, const Scalar& order = 2,
                  OptionalIntArrayRef dims = std::nullopt, bool keepdim = false,
                  std::optional<ScalarType> dtype = std::nullopt);
PULLBACK_WITH_OUT(frobenius_norm, const Tensor& self, IntArrayRef dims, bool keepdim = false);
/// A vector norm over one dimension, or a matrix norm over two. The named orders are "fro" and "nuc".
PULLBACK_WITH_OUT(linalg_norm, const Tensor& self, const std::optional<Scalar>& order = std::nullopt,
                  OptionalIntArrayRef dims = std::nullopt, bool keepdim = false,
                  std::optional<ScalarType> dtype = std::nullopt);
PULLBACK_WITH_OUT(linalg_norm, const Tensor& self, std::string_view order, OptionalIntArrayRef dims = std::nullopt,
                  bool keepdim = false, std::optional<ScalarType> dtype = std::nullopt);
/// The norm of each slice along `dim`, keeping every dimension. A `dim` of -1 gives the whole tensor's.
Tensor norm_except_dim(const Tensor& self, int64_t p = 2, int64_t dim = 0);
/// The norm of `self - other`.
PULLBACK_WITH_OUT(dist, const Tensor& self, const Tensor& other, const Scalar& p = 2);
/// Scales down each slice along `dim` whose norm is above `max_norm`.
PULLBACK_WITH_OUT(renorm, const Tensor& self, const Scalar& p, int64_t dim, const Scalar& max_norm);

/// `log(sum(exp(self)))`, without overflow.
PULLBACK_WITH_OUT(logsumexp, const Tensor& self, IntArrayRef dims, bool keepdim = false);

/// Running results along `dim`. `cummax` and `cummin` also give positions, the last among ties.
Tensor cumsum(const Tensor& self, int64_t dim, std::optional<ScalarType> dtype = std::nullopt);
PULLBACK_WITH_OUT(cumprod, const Tensor& self, int64_t dim, std::optional<ScalarType> dtype = std::nullopt);
PULLBACK_PAIR_WITH_OUT(cummax, const Tensor& self, int64_t dim);
PULLBACK_PAIR_WITH_OUT(cummin, const Tensor& self, int64_t dim);
PULLBACK_WITH_OUT(logcumsumexp, const Tensor& self, int64_t dim);

/// Differences of neighbours, taken `n` times, after `prepend` and `append` are joined on.
PULLBACK_WITH_OUT(diff, const Tensor& self, int64_t n = 1, int64_t dim = -1, const std::optional<Tensor>& prepend = {},
                  const std::optional<Tensor>& append = {});

/// Integrals by the trapezoid rule, over the points `x` or at the spacing `dx`.
Tensor trapezoid(const Tensor& y, const Tensor& x, int64_t dim = -1);
Tensor trapezoid(const Tensor& y, const Scalar& dx = 1, int64_t dim = -1);
Tensor cumulative_trapezoid(const Tensor& y, const Tensor& x, int64_t dim = -1);
Tensor cumulative_trapezoid(const Tensor& y, const Scalar& dx = 1, int64_t dim = -1);

/// These write the result into `out`, which is resized if need be.
Tensor& sum_out(Tensor& out, const Tensor& self, OptionalIntArrayRef dims, bool keepdim = false,
                std::optional<ScalarType> dtype = std::nullopt);
Tensor& mean_out(Tensor& out, const Tensor& self, OptionalIntArrayRef dims, bool keepdim = false,
                 std::optional<ScalarType> dtype = std::nullopt);
Tensor& cumsum_out(Tensor& out, const Tensor& self, int64_t dim, std::optional<ScalarType> dtype = std::nullopt);
Tensor& var_out(const Tensor& out, const Tensor& self, OptionalIntArrayRef dims, bool unbiased, bool keepdim = false);
Tensor& var_out(const Tensor& out, const Tensor& self, OptionalIntArrayRef dims = std::nullopt,
                const std::optional<Scalar>& correction = std::nullopt, bool keepdim = false);
Tensor& std_out(const Tensor& out, const Tensor& self, OptionalIntArrayRef dims, bool unbiased, bool keepdim = false);
Tensor& std_out(const Tensor& out, const Tensor& self, OptionalIntArrayRef dims = std::nullopt,
                const std::optional<Scalar>& correction = std::nullopt, bool keepdim = false);

}  // namespace pullback
#pragma GCC visibility pop
