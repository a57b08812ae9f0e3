// Ops that count values in bins.

#include <algorithm>
#include <cmath>

#include "indexing/lookup.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/kernels/internal/sorting.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/sorting.h"

namespace pullback {
namespace {

void check_dtype(const char* name, const Tensor& other, const Tensor& self) {
  PULLBACK_CHECK(other.scalar_type() == self.scalar_type(), TypeError,
                 "the {} {} must have the dtype of the input {}. Convert them with to.", name, other, self);
}

void check_values(const Tensor& self, const Tensor& weight) {
  PULLBACK_CHECK(self.is_floating_point(), TypeError, "the input must be floating, not {}. For integers, use bincount.",
                 self);
  if (!weight.defined()) return;
  check_dtype("weights", weight, self);
  PULLBACK_CHECK(weight.sizes() == self.sizes(), ShapeError, "the weights {} must have the shape of the input {}.",
                 weight, self);
}

Tensor checked_edges(const Tensor& edges, const Tensor& self) {
  check_dtype("edges", edges, self);
  PULLBACK_CHECK(edges.dim() == 1 && edges.numel() >= 2, ShapeError,
                 "the edges must be a vector of at least two, not {}.", edges);
  Tensor own = edges.detach().clone();
  PULLBACK_CHECK(func::across_examples(own.slice(0, 1).ge(own.slice(0, 0, -1))).all().item<bool>(), ValueError,
                 "the edges {} must rise and hold no NaN. Sort them.", edges);
  return own;
}

Tensor even_edges(const Tensor& self, int64_t bins, std::optional<ArrayRef<double>> range) {
  PULLBACK_CHECK(bins > 0 && bins < int64_t{1} << 59, ValueError, "the number of bins must be from 1 to 2^59, not {}.",
                 bins);
  PULLBACK_CHECK(!range || range->size() == 2, ValueError, "the range must be two numbers, not {}.", range->size());
  double low = 0, high = 1;
  if (range)
    low = range->front(), high = range->back();
  else if (self.numel() > 0)
    low = self.detach().min().item<double>(), high = self.detach().max().item<double>();
  PULLBACK_CHECK(std::isfinite(low) && std::isfinite(high) && low <= high, ValueError,
                 "the range from {} to {} must be finite and rise. Pass one that does.", low, high);
  if (low == high) low -= 0.5, high += 0.5;
  return linspace(low, high, bins + 1, TensorOptions().dtype(self.scalar_type()).device(self.device()));
}

// For points that have these coordinates, with a dimension for each.
Tensor totals_between(TensorList edges, TensorList coordinates, const Tensor& weight, bool density) {
  // What lies below the edges goes to a slot before the bins; what lies above, and NaN, to one after them.
  Dims sizes;
  for (const Tensor& each : edges) sizes.push_back(each.numel() + 1);
  const int64_t count = checked_numel(sizes);
  Tensor slots;
  for (size_t i = 0; i < edges.size(); ++i) {
    const Tensor values = coordinates[i].detach().flatten();
    const Tensor own = searchsorted(edges[i], values, false, /*right=*/true).sub_(values.eq(edges[i][-1]).to(kLong));
    slots = i == 0 ? own : own.add_(slots, sizes[i]);
  }
  const Tensor terms = weight.defined() ? weight.flatten().to(kDouble) : slots.new_ones({}, kDouble);
  Tensor totals = lookup::spread(terms, slots, lookup::Axes::slices(0), count).view(sizes);
  for (int64_t dim = 0; dim < totals.dim(); ++dim) totals = totals.slice(dim, 1, -1);
  if (density) totals = totals.div(totals.sum());
  for (int64_t dim = 0; density && dim < totals.dim(); ++dim) {
    Dims line(totals.dim() - dim, 1);
    line[0] = totals.size(dim);
    totals = totals.div(edges[dim].to(kDouble).diff().view(line));
  }
  return totals.to(edges[0].scalar_type(), false, /*copy=*/true, MemoryFormat::Contiguous);
}

// One tensor for each of the `count` coordinates.
std::vector<Tensor> checked_coordinates(const Tensor& self, size_t count, const Tensor& weight) {
  PULLBACK_CHECK(self.dim() >= 2 && count > 0 && self.size(-1) == static_cast<int64_t>(count), ShapeError,
                 "there are bins for {} coordinates, which must be the last dimension of a list of points, not {}.",
                 count, self);
  std::vector<Tensor> coordinates = self.detach().unbind(-1);
  check_values(coordinates[0], weight);
  return coordinates;
}

}  // namespace

Tensor bincount(const Tensor& self, const std::optional<Tensor>& weights, int64_t minlength) {
  PULLBACK_OP("bincount", self, weights);
  const Tensor& given = or_undefined(weights);
  PULLBACK_CHECK(isIntegralType(self.scalar_type(), false), TypeError, "the input must hold integers, not {}.", self);
  PULLBACK_CHECK(self.dim() == 1, ShapeError, "the input must be a vector, not {}. Flatten it.", self);
  PULLBACK_CHECK(!given.defined() || given.sizes() == self.sizes(), ShapeError,
                 "the weights {} must have the shape of the input {}.", given, self);
  PULLBACK_CHECK(minlength >= 0, ValueError, "minlength {} is negative.", minlength);
  const Tensor bins = records(given) ? lookup::safe_to_save(self.to(kLong)) : self.to(kLong);
  const std::optional<int64_t> bad = kernels::index_outside(raw(bins), 0, int64_t{1} << 59);
  PULLBACK_CHECK(!bad, ValueError, "the input holds {}, but bins count from 0 to at most 2^59.", *bad);
  const int64_t length = std::max(minlength, bins.numel() == 0 ? 0 : bins.max().item<int64_t>() + 1);
  const Tensor terms = !given.defined() ? bins.new_ones({}) : given.scalar_type() == kFloat ? given : given.to(kDouble);
  return lookup::spread(terms, bins, lookup::Axes::slices(0), length);
}

Tensor histc(const Tensor& self, int64_t bins, const Scalar& min, const Scalar& max) {
  PULLBACK_OP("histc", self);
  PULLBACK_CHECK(bins > 0, ValueError, "the number of bins must be positive, not {}.", bins);
  const Tensor values = self.detach().to(compute_dtype(self.scalar_type()) == kFloat ? kFloat : kDouble).contiguous();
  double low = min.toDouble(), high = max.toDouble();
  if (low == high && values.numel() > 0) low = values.min().item<double>(), high = values.max().item<double>();
  if (low == high) low -= 1, high += 1;
  PULLBACK_CHECK(std::isfinite(low) && std::isfinite(high) && low <= high, ValueError,
                 "the range from {} to {} must be finite and rise. Pass min and max that are.", low, high);
  const Tensor counts = allocate_zeros(bins, kLong, self.device());
  kernels::count_in_bins(raw(counts), raw(values), low, high);
  return counts.to(self.scalar_type());
}

Tensor::Pair histogram(const Tensor& self, const Tensor& edges, const std::optional<Tensor>& weight, bool density) {
  PULLBACK_OP("histogram", self, edges, weight);
  check_values(self, or_undefined(weight));
  const Tensor own_edges = checked_edges(edges, self);
  return {totals_between(own_edges, self, or_undefined(weight), density), own_edges};
}

Tensor::Pair histogram(const Tensor& self, int64_t bins, std::optional<ArrayRef<double>> range,
                       const std::optional<Tensor>& weight, bool density) {
  PULLBACK_OP("histogram", self, weight);
  check_values(self, or_undefined(weight));
  const Tensor edges = even_edges(self, bins, range);
  return {totals_between(edges, self, or_undefined(weight), density), edges};
}

std::tuple<Tensor, std::vector<Tensor>> histogramdd(const Tensor& self, TensorList edges,
                                                    std::optional<ArrayRef<double>> /*range*/,
                                                    const std::optional<Tensor>& weight, bool density) {
  PULLBACK_OP("histogramdd", self, edges, weight);
  const std::vector<Tensor> coordinates = checked_coordinates(self, edges.size(), or_undefined(weight));
  std::vector<Tensor> own_edges;
  for (const Tensor& each : edges) own_edges.push_back(checked_edges(each, self));
  return {totals_between(own_edges, coordinates, or_undefined(weight), density), own_edges};
}

std::tuple<Tensor, std::vector<Tensor>> histogramdd(const Tensor& self, IntArrayRef bins,
                                                    std::optional<ArrayRef<double>> range,
                                                    const std::optional<Tensor>& weight, bool density) {
  PULLBACK_OP("histogramdd", self, weight);
  const std::vector<Tensor> coordinates = checked_coordinates(self, bins.size(), or_undefined(weight));
  PULLBACK_CHECK(!range || range->size() == 2 * bins.size(), ValueError, "the range must be {} numbers, not {}.",
                 2 * bins.size(), range->size());
  std::vector<Tensor> edges;
  for (size_t i = 0; i < bins.size(); ++i)
    edges.push_back(even_edges(coordinates[i], bins[i], range ? std::optional(range->slice(2 * i, 2)) : std::nullopt));
  return {totals_between(edges, coordinates, or_undefined(weight), density), edges};
}

std::tuple<Tensor, std::vector<Tensor>> histogramdd(const Tensor& self, int64_t bins,
                                                    std::optional<ArrayRef<double>> range,
                                                    const std::optional<Tensor>& weight, bool density) {
  PULLBACK_OP("histogramdd", self, weight);
  const std::vector<int64_t> each(self.dim() > 0 ? std::min<int64_t>(self.size(-1), kMaxDims) : 0, bins);
  return histogramdd(self, IntArrayRef(each), range, weight, density);
}

Tensor Tensor::bincount(const std::optional<Tensor>& weights, int64_t minlength) const {
  PULLBACK_FORWARD(pullback::bincount(*this, weights, minlength));
}
Tensor Tensor::histc(int64_t bins, const Scalar& min, const Scalar& max) const {
  PULLBACK_FORWARD(pullback::histc(*this, bins, min, max));
}
Tensor::Pair Tensor::histogram(const Tensor& edges, const std::optional<Tensor>& weight, bool density) const {
  PULLBACK_FORWARD(pullback::histogram(*this, edges, weight, density));
}
Tensor::Pair Tensor::histogram(int64_t bins, std::optional<ArrayRef<double>> range, const std::optional<Tensor>& weight,
                               bool density) const {
  PULLBACK_FORWARD(pullback::histogram(*this, bins, range, weight, density));
}

}  // namespace pullback
