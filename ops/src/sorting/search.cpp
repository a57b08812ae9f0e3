// Ops that find values among others, group them or count them.

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "indexing/lookup.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/record.h"
#include "pullback/kernels/internal/sorting.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/shapes.h"
#include "pullback/ops/sorting.h"
#include "sorting/ordered.h"

namespace pullback {
namespace {

using Triple = std::tuple<Tensor, Tensor, Tensor>;

// `value` as a tensor that meets `other` as the number itself would.
Tensor beside(const Tensor& other, const Scalar& value) {
  return other.new_full(
      {}, value, other.is_floating_point() && value.fits(other.scalar_type()) ? other.scalar_type() : value.type());
}

// The stable order of a matrix's rows, by their first column, then their second, and so on.
Tensor order_by_each_column(const Tensor& rows) {
  Tensor order = rows.select(1, -1).argsort();
  for (int64_t column = rows.size(1) - 2; column >= 0; --column)
    order = order.take(rows.select(1, column).take(order).argsort());
  return order;
}

// The same, from no more leading columns than it takes to tell the different rows apart.
Tensor row_order(const Tensor& rows) {
  for (int64_t columns = 1; 4 * columns <= rows.size(1); columns *= 4) {
    const Tensor leading = rows.slice(1, 0, columns);
    Tensor order = order_by_each_column(leading);
    const Tensor sorted = leading.index_select(0, order), before = sorted.slice(0, 0, -1), after = sorted.slice(0, 1);
    const Tensor ties = lookup::positions_of_nonzero(before.eq(after).logical_or_(before.isnan()).all(1));
    if (rows.index_select(0, order.take(ties)).equal(rows.index_select(0, order.take(ties.add(1))))) return order;
  }
  return order_by_each_column(rows);
}

struct Grouping {
  bool sorts;
  bool wants_inverse;
  bool wants_counts;
};

// Merges equal slices along `dim`. Each group is represented by its first slice, which also gets the gradient.
Triple grouped(const Tensor& self, int64_t dim, Grouping how) {
  PULLBACK_CHECK(self.dim() > 0, IndexError, "{} has no dimension {}.", self, dim);
  const int64_t count = self.size(dim);
  const auto none = [&] { return self.new_empty(0, kLong); };
  if (count == 0) return {self.clone(), none(), none()};
  PULLBACK_CHECK(self.numel() > 0, ShapeError, "the slices of {} along dimension {} hold nothing to compare.", self,
                 dim);
  Tensor rows = self.detach().movedim(dim, 0).reshape({count, -1}), order;
  if (how.sorts) order = row_order(rows), rows = lookup::gathered(rows, order, lookup::Axes::slices(0));
  const Tensor differs = rows.slice(0, 1).ne(rows.slice(0, 0, -1));
  const Tensor changes = rows.size(1) == 1 ? differs.squeeze(1) : differs.any(1);
  const Tensor starts = lookup::positions_of_nonzero(cat({changes.new_ones(1), changes}));

  Tensor inverse = none(), counts = none();
  if (how.wants_inverse) inverse = cat({changes.new_zeros(1), changes}).cumsum(0);
  if (how.wants_inverse && how.sorts) inverse = lookup::spread(inverse, order, lookup::Axes::slices(0), count);
  if (how.wants_counts) counts = cat({starts.slice(0, 1), starts.new_full(1, count)}).sub_(starts);
  const Tensor firsts = how.sorts ? order.take(starts) : starts;
  return {lookup::read("UniqueBackward0", self, firsts, lookup::Axes::slices(wrap_dim(dim, self.dim()))), inverse,
          counts};
}

Triple grouped_elements(const Tensor& self, Grouping how) {
  Triple groups = grouped(self.flatten(), 0, how);
  if (how.wants_inverse) std::get<1>(groups) = std::get<1>(groups).view(self.sizes());
  return groups;
}

}  // namespace

std::tuple<Tensor, Tensor> _unique(const Tensor& self, bool /*sorted*/, bool return_inverse) {
  PULLBACK_OP("_unique", self);
  const Triple groups = grouped_elements(self, {true, return_inverse, false});
  return {std::get<0>(groups), std::get<1>(groups)};
}

Triple _unique2(const Tensor& self, bool /*sorted*/, bool return_inverse, bool return_counts) {
  PULLBACK_OP("_unique2", self);
  return grouped_elements(self, {true, return_inverse, return_counts});
}

// libtorch returns all three whatever the flags say, and programs have come to rely on that.
Triple unique_dim(const Tensor& self, int64_t dim, bool /*sorted*/, bool /*return_inverse*/, bool /*return_counts*/) {
  PULLBACK_OP("unique_dim", self);
  return grouped(self, dim, {true, true, true});
}

Triple unique_consecutive(const Tensor& self, bool return_inverse, bool return_counts, std::optional<int64_t> dim) {
  PULLBACK_OP("unique_consecutive", self);
  const Grouping how{false, return_inverse, return_counts};
  return dim ? grouped(self, *dim, how) : grouped_elements(self, how);
}

Tensor searchsorted(const Tensor& sorted, const Tensor& values, bool out_int32, bool right,
                    std::optional<std::string_view> side, const std::optional<Tensor>& sorter) {
  PULLBACK_OP("searchsorted", sorted, values, sorter);
  PULLBACK_CHECK(!side || *side == "right" || (*side == "left" && !right), ValueError,
                 R"(side must be "right", or "left" while right is false, not "{}".)", *side);
  const int64_t batch_dims = sorted.dim() - 1;
  PULLBACK_CHECK(batch_dims == 0 || (batch_dims > 0 && values.dim() == sorted.dim() &&
                                     values.sizes().slice(0, batch_dims) == sorted.sizes().slice(0, batch_dims)),
                 ShapeError, "the sequence {} must be a vector, or match the values {} in all but the last dimension.",
                 sorted, values);
  const int64_t length = sorted.size(-1);
  PULLBACK_CHECK(!out_int32 || length < std::numeric_limits<int32_t>::max(), ValueError,
                 "positions among {} elements do not fit in int32. Leave out_int32 off.", length);
  const Tensor& order = or_undefined(sorter);
  PULLBACK_CHECK(!order.defined() || order.sizes() == sorted.sizes(), ShapeError,
                 "the sorter {} must have the shape of the sequence {}.", order, sorted);

  const NoGradGuard no_grad;
  const ScalarType dtype = result_type(sorted, values);
  const int64_t rows = checked_numel(sorted.sizes().slice(0, batch_dims));
  const int64_t per_row = batch_dims == 0 ? values.numel() : values.size(-1);
  const auto as_rows = [&](const Tensor& tensor, int64_t width) {
    return tensor.to(dtype).to(ordered::kernel_dtype(dtype)).contiguous().view({rows, width});
  };
  const Tensor positions = allocate(values.sizes(), kLong, values.device());
  kernels::search_sorted(raw(positions.view({rows, per_row})),
                         raw(as_rows(order.defined() ? sorted.gather(-1, order) : sorted, length)),
                         raw(as_rows(values, per_row)), right || side == "right");
  return out_int32 ? positions.to(kInt) : positions;
}

Tensor searchsorted(const Tensor& sorted, const Scalar& value, bool out_int32, bool right,
                    std::optional<std::string_view> side, const std::optional<Tensor>& sorter) {
  PULLBACK_OP("searchsorted", sorted, sorter);
  return searchsorted(sorted, beside(sorted, value), out_int32, right, side, sorter);
}

Tensor bucketize(const Tensor& values, const Tensor& boundaries, bool out_int32, bool right) {
  PULLBACK_OP("bucketize", values, boundaries);
  PULLBACK_CHECK(boundaries.dim() == 1, ShapeError, "the boundaries must be a vector, not {}.", boundaries);
  return searchsorted(boundaries, values, out_int32, right);
}

Tensor bucketize(const Scalar& value, const Tensor& boundaries, bool out_int32, bool right) {
  PULLBACK_OP("bucketize", boundaries);
  return bucketize(beside(boundaries, value), boundaries, out_int32, right);
}

Tensor isin(const Tensor& elements, const Tensor& candidates, bool /*assume_unique*/, bool invert) {
  PULLBACK_OP("isin", elements, candidates);
  const NoGradGuard no_grad;
  const ScalarType dtype = result_type(elements, candidates);
  const Tensor wanted = elements.to(dtype), known = candidates.flatten().to(dtype);
  constexpr int64_t kFewCandidates = 16;
  Tensor found = zeros_like(elements, kBool);
  if (known.numel() <= kFewCandidates) {
    for (int64_t i = 0; i < known.numel(); ++i) found.logical_or_(wanted.eq(known[i]));
  } else {
    const Tensor sorted = msort(known);
    found = sorted.take(searchsorted(sorted.slice(0, 0, -1), wanted)).eq(wanted);
  }
  return invert ? found.logical_not_() : found;
}

Tensor isin(const Tensor& elements, const Scalar& candidate, bool /*assume_unique*/, bool invert) {
  PULLBACK_OP("isin", elements);
  return invert ? elements.ne(candidate) : elements.eq(candidate);
}

Tensor isin(const Scalar& element, const Tensor& candidates, bool /*assume_unique*/, bool invert) {
  PULLBACK_OP("isin", candidates);
  return candidates.eq(element).any().ne(invert);
}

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

Tensor Tensor::bincount(const std::optional<Tensor>& weights, int64_t minlength) const {
  PULLBACK_FORWARD(pullback::bincount(*this, weights, minlength));
}
Tensor Tensor::histc(int64_t bins, const Scalar& min, const Scalar& max) const {
  PULLBACK_FORWARD(pullback::histc(*this, bins, min, max));
}

}  // namespace pullback
