#pragma once

/// \file
/// Order, search and counting. NaN is larger than every number, and equal elements always keep their order.

#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {

/// The values, and their positions along `dim`.
PULLBACK_PAIR_WITH_OUT(sort, const Tensor& self, int64_t dim = -1, bool descending = false);
PULLBACK_PAIR_WITH_OUT(sort, const Tensor& self, std::optional<bool> stable, int64_t dim = -1, bool descending = false);
PULLBACK_WITH_OUT(argsort, const Tensor& self, int64_t dim = -1, bool descending = false);
PULLBACK_WITH_OUT(argsort, const Tensor& self, bool stable, int64_t dim = -1, bool descending = false);
/// Sorts along the first dimension.
PULLBACK_WITH_OUT(msort, const Tensor& self);
PULLBACK_PAIR_WITH_OUT(topk, const Tensor& self, int64_t k, int64_t dim = -1, bool largest = true, bool sorted = true);
/// The k-th smallest, counted from one.
PULLBACK_PAIR_WITH_OUT(kthvalue, const Tensor& self, int64_t k, int64_t dim = -1, bool keepdim = false);

/// The lower of the two middle elements, or NaN if there is one. `nanmedian` leaves NaNs out.
PULLBACK_WITH_OUT(median, const Tensor& self);
PULLBACK_PAIR_WITH_OUT(median, const Tensor& self, int64_t dim, bool keepdim = false);
PULLBACK_WITH_OUT(nanmedian, const Tensor& self);
PULLBACK_PAIR_WITH_OUT(nanmedian, const Tensor& self, int64_t dim, bool keepdim = false);
/// The smallest of the most frequent values, and its last position.
PULLBACK_PAIR_WITH_OUT(mode, const Tensor& self, int64_t dim = -1, bool keepdim = false);
/// `interpolation` is "linear", "lower", "higher", "midpoint" or "nearest". A vector `q` becomes the first dimension.
PULLBACK_WITH_OUT(quantile, const Tensor& self, double q, std::optional<int64_t> dim = std::nullopt,
                  bool keepdim = false, std::string_view interpolation = "linear");
PULLBACK_WITH_OUT(quantile, const Tensor& self, const Tensor& q, std::optional<int64_t> dim = std::nullopt,
                  bool keepdim = false, std::string_view interpolation = "linear");
PULLBACK_WITH_OUT(nanquantile, const Tensor& self, double q, std::optional<int64_t> dim = std::nullopt,
                  bool keepdim = false, std::string_view interpolation = "linear");
PULLBACK_WITH_OUT(nanquantile, const Tensor& self, const Tensor& q, std::optional<int64_t> dim = std::nullopt,
                  bool keepdim = false, std::string_view interpolation = "linear");

/// The distinct elements, or slices, in order; where each of the input's went; and how often each occurs. What was not
/// asked for is empty. `unique_consecutive` does not sort, and merges only neighbours.
PULLBACK_PAIR_WITH_OUT(_unique, const Tensor& self, bool sorted = true, bool return_inverse = false);
PULLBACK_TRIPLE_WITH_OUT(_unique2, const Tensor& self, bool sorted = true, bool return_inverse = false,
                         bool return_counts = false);
PULLBACK_TRIPLE_WITH_OUT(unique_dim, const Tensor& self, int64_t dim, bool sorted = true, bool return_inverse = false,
                         bool return_counts = false);
PULLBACK_TRIPLE_WITH_OUT(unique_consecutive, const Tensor& self, bool return_inverse = false,
                         bool return_counts = false, std::optional<int64_t> dim = std::nullopt);

/// Where each value would go in the last dimension of `sorted`: before its equals or, with `right`, after them.
PULLBACK_WITH_OUT(searchsorted, const Tensor& sorted, const Tensor& values, bool out_int32 = false, bool right = false,
                  std::optional<std::string_view> side = std::nullopt, const std::optional<Tensor>& sorter = {});
PULLBACK_WITH_OUT(searchsorted, const Tensor& sorted, const Scalar& value, bool out_int32 = false, bool right = false,
                  std::optional<std::string_view> side = std::nullopt, const std::optional<Tensor>& sorter = {});
PULLBACK_WITH_OUT(bucketize, const Tensor& values, const Tensor& boundaries, bool out_int32 = false,
                  bool right = false);
PULLBACK_WITH_OUT(bucketize, const Scalar& value, const Tensor& boundaries, bool out_int32 = false, bool right = false);
/// Whether each of `elements` is among `candidates`.
PULLBACK_WITH_OUT(isin, const Tensor& elements, const Tensor& candidates, bool assume_unique = false,
                  bool invert = false);
PULLBACK_WITH_OUT(isin, const Tensor& elements, const Scalar& candidate, bool assume_unique = false,
                  bool invert = false);
PULLBACK_WITH_OUT(isin, const Scalar& element, const Tensor& candidates, bool assume_unique = false,
                  bool invert = false);

/// How often each of 0, 1, ... occurs in a vector, or the sum of its weights.
PULLBACK_WITH_OUT(bincount, const Tensor& self, const std::optional<Tensor>& weights = {}, int64_t minlength = 0);
/// Counts in equal bins from `min` to `max` or, if those are equal, over the data's range.
PULLBACK_WITH_OUT(histc, const Tensor& self, int64_t bins = 100, const Scalar& min = 0, const Scalar& max = 0);
/// The count, or the sum of `weight`, between each two edges, and the edges. The last bin includes its upper edge. With
/// `density` the result integrates to one. `bins` equal bins span `range` or, without it, the data.
PULLBACK_PAIR_WITH_OUT(histogram, const Tensor& self, const Tensor& edges, const std::optional<Tensor>& weight = {},
                       bool density = false);
PULLBACK_PAIR_WITH_OUT(histogram, const Tensor& self, int64_t bins = 100,
                       std::optional<ArrayRef<double>> range = std::nullopt, const std::optional<Tensor>& weight = {},
                       bool density = false);

/// The histogram of the points `[..., coordinates]`, with a dimension of bins for each coordinate, and the edges along
/// each. `range` lists each coordinate's lowest and highest edge.
std::tuple<Tensor, std::vector<Tensor>> histogramdd(const Tensor& self, TensorList edges,
                                                    std::optional<ArrayRef<double>> range = std::nullopt,
                                                    const std::optional<Tensor>& weight = {}, bool density = false);
std::tuple<Tensor, std::vector<Tensor>> histogramdd(const Tensor& self, IntArrayRef bins,
                                                    std::optional<ArrayRef<double>> range = std::nullopt,
                                                    const std::optional<Tensor>& weight = {}, bool density = false);
std::tuple<Tensor, std::vector<Tensor>> histogramdd(const Tensor& self, int64_t bins,
                                                    std::optional<ArrayRef<double>> range = std::nullopt,
                                                    const std::optional<Tensor>& weight = {}, bool density = false);

}  // namespace pullback
#pragma GCC visibility pop
