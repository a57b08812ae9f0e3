// Ops that merge equal elements or slices.

#include <tuple>

#include "indexing/lookup.h"
#include "pullback/ops/shapes.h"
#include "pullback/ops/sorting.h"

namespace pullback {
namespace {

using Triple = std::tuple<Tensor, Tensor, Tensor>;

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

}  // namespace pullback
