// Ops that choose elements by their rank: a kernel finds the positions, and a gather brings the values and the
// gradient.

#include <cmath>
#include <utility>

#include "autocast.h"
#include "indexing/lookup.h"
#include "pullback/engine/internal/record.h"
#include "pullback/kernels/internal/sorting.h"
#include "pullback/ops/sorting.h"
#include "sorting/ordered.h"
#include "value_checks.h"

namespace pullback {
namespace {

using kernels::Ranks;
using Pair = std::tuple<Tensor, Tensor>;

// `dim` is wrapped. A whole row's positions keep the input's order in memory.
Tensor ranked_positions(const Tensor& self, int64_t dim, int64_t count, Ranks ranks, bool keeps_layout = false) {
  if (self.dim() == 0) return allocate_zeros({}, kLong, self.device());
  Dims sizes(self.sizes());
  sizes[dim] = count;
  Tensor positions = keeps_layout ? allocate_like(self, kLong) : allocate(sizes, kLong, self.device());
  const ScalarType dtype = ordered::kernel_dtype(self.scalar_type());
  kernels::rank_positions(raw(positions), raw(dtype == self.scalar_type() ? self : self.detach().to(dtype)), dim,
                          ranks);
  return positions;
}

Tensor sorted_positions(const Tensor& self, int64_t dim, bool descending) {
  return ranked_positions(self, dim, lookup::extent(self, dim), {.descending = descending}, true);
}

Pair sorted(const char* node, const Tensor& self, int64_t dim, bool descending) {
  dim = wrap_dim(dim, self.dim());
  const Tensor positions = sorted_positions(self, dim, descending);
  return {lookup::read(node, self, positions, lookup::Axes::elements(dim), MemoryFormat::Preserve), positions};
}

// One element of each row.
Pair pick(const char* node, const Tensor& self, int64_t dim, bool keepdim, Ranks ranks) {
  dim = wrap_dim(dim, self.dim());
  PULLBACK_CHECK(lookup::extent(self, dim) > 0, IndexError, "dimension {} of {} has no element to choose.", dim, self);
  const auto axes = lookup::Axes::elements(dim);
  const Tensor positions = ranked_positions(self, dim, 1, ranks);
  if (keepdim || self.dim() == 0) return {lookup::read(node, self, positions, axes), positions};
  const auto formula = [axes, input = raw(self).geometry](const Tensor& grad, const Tensor& at) {
    return lookup::spread(grad.unsqueeze(axes.dim), at, axes, input->sizes());
  };
  return {record(node, lookup::gathered(self, positions, axes).squeeze(dim).detach(),
                 wrt(self, saving(positions), formula)),
          positions.squeeze(dim)};
}

// Every element that equals the median gets an even share of its gradient.
Tensor overall_median(const char* node, const Tensor& self, Ranks::Kind kind) {
  PULLBACK_CHECK(self.numel() > 0 || self.is_floating_point(), ShapeError, "{} has no element to choose.", self);
  Tensor middle =
      self.numel() == 0 ? self.new_full({}, NAN) : std::get<0>(pick(node, self.detach().flatten(), 0, false, {kind}));
  return record(node, std::move(middle),
                wrt(self, saving(self, kResult), [](const Tensor& grad, const Tensor& input, const Tensor& result) {
                  const Tensor hits = input.isnan().logical_and_(result.isnan()).logical_or_(input.eq(result));
                  return grad.div(hits.sum().clamp_min_(1)).where(hits, 0);
                }));
}

enum class Nans { Spoil, LeftOut };

// Interpolates in each row of `values`, which `order` would sort, at the float64 `ranks`.
Tensor interpolated(const Tensor& values, const Tensor& order, const Tensor& ranks, std::string_view interpolation) {
  const auto at = [&](const Tensor& whole) {
    const auto rows = lookup::Axes::elements(values.dim() - 1);
    return lookup::read("GatherBackward0", values, lookup::gathered(order, whole.to(kLong), rows), rows);
  };
  if (interpolation == "lower") return at(ranks);
  if (interpolation == "higher") return at(ranks.ceil());
  if (interpolation == "nearest") return at(ranks.round());
  if (interpolation == "midpoint") return at(ranks).lerp(at(ranks.ceil()), 0.5);
  PULLBACK_CHECK(interpolation == "linear", ValueError,
                 R"(interpolation must be "linear", "lower", "higher", "midpoint" or "nearest", not "{}".)",
                 interpolation);
  return at(ranks).lerp(at(ranks.ceil()), ranks.sub(ranks.detach().floor()).to(values.scalar_type()));
}

Tensor quantiles(const Tensor& self, const Tensor& q, std::optional<int64_t> dim, bool keepdim,
                 std::string_view interpolation, Nans nans) {
  PULLBACK_CHECK(self.is_floating_point() && q.is_floating_point(), TypeError,
                 "the input {} and q {} must be floating. Convert them with to.", self, q);
  PULLBACK_CHECK(self.numel() > 0, ShapeError, "{} has no element to choose.", self);
  PULLBACK_CHECK(q.dim() <= 1, ShapeError, "q must be a number or a vector, not {}.", q);
  const Tensor levels = q.to(self.device(), kDouble).flatten().contiguous();
  check_within(levels, 0, 1,
               [](double bad) { fail<ValueError>("q must be from 0 to 1, not {}. Divide a percentage by 100.", bad); });

  const int64_t axis = wrap_dim(dim.value_or(0), self.dim());
  const bool whole = !dim || self.dim() == 0;
  const Tensor values = whole ? self.flatten() : self.movedim(axis, -1), order = argsort(values);
  const int64_t last = values.size(-1) - 1;
  Tensor ranks;
  if (nans == Nans::LeftOut) {
    ranks = levels.mul(values.isnan().sum(-1, true).neg_().add_(last).clamp_min_(0));
  } else {
    // A NaN comes last, and is then every quantile of its row.
    const Tensor spoiled = values.detach().gather(-1, order.narrow(-1, last, 1)).isnan();
    ranks = levels.mul(last).where(spoiled.logical_not(), last);
  }
  Tensor result = interpolated(values, order, ranks, interpolation).movedim(-1, 0);
  if (keepdim && !whole) result = result.unsqueeze(axis + 1);
  for (int64_t i = 0; keepdim && whole && i < self.dim(); ++i) result = result.unsqueeze(-1);
  return (q.dim() == 0 ? result.squeeze(0) : result).contiguous();
}

}  // namespace

Pair sort(const Tensor& self, int64_t dim, bool descending) {
  PULLBACK_OP("sort", self);
  return sorted("SortBackward0", self, dim, descending);
}

Pair sort(const Tensor& self, std::optional<bool> /*stable*/, int64_t dim, bool descending) {
  PULLBACK_OP("sort", self);
  return sorted("SortBackward1", self, dim, descending);
}

Tensor argsort(const Tensor& self, int64_t dim, bool descending) {
  PULLBACK_OP("argsort", self);
  return sorted_positions(self, wrap_dim(dim, self.dim()), descending);
}

Tensor argsort(const Tensor& self, bool /*stable*/, int64_t dim, bool descending) {
  PULLBACK_FORWARD(argsort(self, dim, descending));
}

Tensor msort(const Tensor& self) {
  PULLBACK_OP("msort", self);
  return std::get<0>(sort(self, 0));
}

Pair topk(const Tensor& self, int64_t k, int64_t dim, bool largest, bool /*sorted*/) {
  PULLBACK_OP("topk", self);
  dim = wrap_dim(dim, self.dim());
  PULLBACK_CHECK(k >= 0 && k <= lookup::extent(self, dim), ValueError,
                 "k is {}, but must be from 0 to {}, the size of dimension {} of {}.", k, lookup::extent(self, dim),
                 dim, self);
  const Tensor positions = ranked_positions(self, dim, k, {.descending = largest});
  return {lookup::read("TopkBackward0", self, positions, lookup::Axes::elements(dim)), positions};
}

Pair kthvalue(const Tensor& self, int64_t k, int64_t dim, bool keepdim) {
  PULLBACK_OP("kthvalue", self);
  const int64_t size = lookup::extent(self, wrap_dim(dim, self.dim()));
  PULLBACK_CHECK(k >= 1 && k <= size, ValueError, "k is {}, but must be from 1 to {}, the size of dimension {} of {}.",
                 k, size, dim, self);
  return pick("KthvalueBackward0", self, dim, keepdim, {.first = k - 1});
}

Tensor median(const Tensor& self) {
  PULLBACK_OP("median", self);
  return overall_median("MedianBackward0", self, Ranks::Kind::Median);
}

Pair median(const Tensor& self, int64_t dim, bool keepdim) {
  PULLBACK_OP("median", self);
  return pick("MedianBackward1", self, dim, keepdim, {Ranks::Kind::Median});
}

Tensor nanmedian(const Tensor& self) {
  PULLBACK_OP("nanmedian", self);
  return overall_median("NanmedianBackward0", self, Ranks::Kind::NanMedian);
}

Pair nanmedian(const Tensor& self, int64_t dim, bool keepdim) {
  PULLBACK_OP("nanmedian", self);
  return pick("NanmedianBackward1", self, dim, keepdim, {Ranks::Kind::NanMedian});
}

Pair mode(const Tensor& self, int64_t dim, bool keepdim) {
  PULLBACK_OP("mode", self);
  return pick("ModeBackward0", self, dim, keepdim, {Ranks::Kind::Mode});
}

Tensor quantile(const Tensor& self, const Tensor& q, std::optional<int64_t> dim, bool keepdim,
                std::string_view interpolation) {
  PULLBACK_OP("quantile", self, or_cpu(q));
  PULLBACK_AUTOCAST(Float32, quantile, self, q, dim, keepdim, interpolation);
  return quantiles(self, q, dim, keepdim, interpolation, Nans::Spoil);
}

Tensor quantile(const Tensor& self, double q, std::optional<int64_t> dim, bool keepdim,
                std::string_view interpolation) {
  PULLBACK_OP("quantile", self);
  PULLBACK_AUTOCAST(Float32, quantile, self, q, dim, keepdim, interpolation);
  return quantiles(self, self.new_full({}, q, kDouble), dim, keepdim, interpolation, Nans::Spoil);
}

Tensor nanquantile(const Tensor& self, const Tensor& q, std::optional<int64_t> dim, bool keepdim,
                   std::string_view interpolation) {
  PULLBACK_OP("nanquantile", self, or_cpu(q));
  PULLBACK_AUTOCAST(Float32, nanquantile, self, q, dim, keepdim, interpolation);
  return quantiles(self, q, dim, keepdim, interpolation, Nans::LeftOut);
}

Tensor nanquantile(const Tensor& self, double q, std::optional<int64_t> dim, bool keepdim,
                   std::string_view interpolation) {
  PULLBACK_OP("nanquantile", self);
  PULLBACK_AUTOCAST(Float32, nanquantile, self, q, dim, keepdim, interpolation);
  return quantiles(self, self.new_full({}, q, kDouble), dim, keepdim, interpolation, Nans::LeftOut);
}

Pair Tensor::sort(int64_t dim, bool descending) const { PULLBACK_FORWARD(pullback::sort(*this, dim, descending)); }
Pair Tensor::sort(std::optional<bool> stable, int64_t dim, bool descending) const {
  PULLBACK_FORWARD(pullback::sort(*this, stable, dim, descending));
}
Tensor Tensor::argsort(int64_t dim, bool descending) const {
  PULLBACK_FORWARD(pullback::argsort(*this, dim, descending));
}
Tensor Tensor::argsort(bool stable, int64_t dim, bool descending) const {
  PULLBACK_FORWARD(pullback::argsort(*this, stable, dim, descending));
}
Tensor Tensor::msort() const { PULLBACK_FORWARD(pullback::msort(*this)); }
Pair Tensor::topk(int64_t k, int64_t dim, bool largest, bool sorted) const {
  PULLBACK_FORWARD(pullback::topk(*this, k, dim, largest, sorted));
}
Pair Tensor::kthvalue(int64_t k, int64_t dim, bool keepdim) const {
  PULLBACK_FORWARD(pullback::kthvalue(*this, k, dim, keepdim));
}
Tensor Tensor::median() const { PULLBACK_FORWARD(pullback::median(*this)); }
Pair Tensor::median(int64_t dim, bool keepdim) const { PULLBACK_FORWARD(pullback::median(*this, dim, keepdim)); }
Tensor Tensor::nanmedian() const { PULLBACK_FORWARD(pullback::nanmedian(*this)); }
Pair Tensor::nanmedian(int64_t dim, bool keepdim) const { PULLBACK_FORWARD(pullback::nanmedian(*this, dim, keepdim)); }
Pair Tensor::mode(int64_t dim, bool keepdim) const { PULLBACK_FORWARD(pullback::mode(*this, dim, keepdim)); }
Tensor Tensor::quantile(double q, std::optional<int64_t> dim, bool keepdim, std::string_view interpolation) const {
  PULLBACK_FORWARD(pullback::quantile(*this, q, dim, keepdim, interpolation));
}
Tensor Tensor::quantile(const Tensor& q, std::optional<int64_t> dim, bool keepdim,
                        std::string_view interpolation) const {
  PULLBACK_FORWARD(pullback::quantile(*this, q, dim, keepdim, interpolation));
}
Tensor Tensor::nanquantile(double q, std::optional<int64_t> dim, bool keepdim, std::string_view interpolation) const {
  PULLBACK_FORWARD(pullback::nanquantile(*this, q, dim, keepdim, interpolation));
}
Tensor Tensor::nanquantile(const Tensor& q, std::optional<int64_t> dim, bool keepdim,
                           std::string_view interpolation) const {
  PULLBACK_FORWARD(pullback::nanquantile(*this, q, dim, keepdim, interpolation));
}

}  // namespace pullback
