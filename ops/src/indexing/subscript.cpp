// Python's square brackets.

#include <algorithm>
#include <ostream>
#include <utility>

#include "autocast.h"
#include "indexing/lookup.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/engine/internal/views.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/engine/node.h"
#include "pullback/ops/indexing.h"

namespace pullback {
namespace {

using indexing::TensorIndex;
using lookup::Axes;

bool is_mask(const Tensor& index) { return index.scalar_type() == kBool || index.scalar_type() == kByte; }

// An index tensor, and the dimensions that it stands for.
struct Chooser {
  int64_t dim;
  Tensor index;

  int64_t count() const { return is_mask(index) ? index.dim() : 1; }
};

// The dimensions that an ellipsis would stand for.
int64_t unnamed_dims(const Tensor& self, ArrayRef<TensorIndex> indices) {
  int64_t named = 0, ellipses = 0;
  for (const TensorIndex& item : indices) {
    named += item.is_integer() || item.is_slice();
    ellipses += item.is_ellipsis();
    if (!item.is_tensor()) continue;
    const Tensor& index = item.tensor();
    PULLBACK_CHECK(index.defined(), TypeError,
                   "an index is an undefined tensor. For a whole dimension, write Slice().");
    PULLBACK_CHECK(index.is_cpu() || index.device() == self.device(), DeviceError,
                   "the index {} must be on the CPU or on the device of {}. Move it with to.", index, self);
    named += Chooser{0, index}.count();
  }
  PULLBACK_CHECK(named <= self.dim(), IndexError, "the indices name {} dimensions, but {} has {}.", named, self,
                 self.dim());
  PULLBACK_CHECK(ellipses <= 1, IndexError, "there are {} ellipses among the indices. Keep one.", ellipses);
  return self.dim() - named;
}

// Integers, slices and new dimensions make a view. Index tensors then choose from that.
class Subscript {
 public:
  Subscript(const Tensor& self, ArrayRef<TensorIndex> indices) : view(self) {
    PULLBACK_CHECK(!indices.empty(), IndexError, "the list of indices is empty. For all of {}, write Ellipsis.", self);
    const int64_t unnamed = unnamed_dims(self, indices);
    for (const TensorIndex& item : indices) {
      if (item.is_ellipsis())
        dim_ += unnamed;
      else if (item.is_none())
        view = view.unsqueeze(dim_++);
      else if (item.is_integer())
        view = view.select(dim_, item.integer()), ++narrowings_;
      else if (item.is_slice())
        add_slice(item.slice());
      else
        add_tensor(item.is_tensor() ? item.tensor() : self.new_full({}, item.boolean(), kBool));
    }
    record_as_one_part(self);
  }

  bool is_view() const { return choosers_.empty(); }

  // The one mask that does all the choosing, shaped to broadcast over the view, or else an undefined tensor.
  Tensor lone_mask() const {
    if (choosers_.size() != 1 || choosers_[0].index.scalar_type() != kBool) return {};
    Dims sizes(choosers_[0].index.sizes());
    sizes.resize(view.dim() - choosers_[0].dim, 1);
    return choosers_[0].index.view(sizes).to(view.device());
  }

  // Folds the index tensors into one. As in NumPy, their dimensions go first unless they are neighbours.
  std::pair<Tensor, Axes> resolve() {
    Tensor positions;
    Dims chosen;
    for (const Chooser& chooser : choosers_) {
      const int64_t size = checked_numel(view.sizes().slice(chooser.dim, chooser.count()));
      const Tensor own = is_mask(chooser.index)
                             ? lookup::positions_of_nonzero(chooser.index).to(view.device())
                             : lookup::checked_positions(chooser.index, size, view, lookup::Negative::FromTheEnd);
      positions = positions.defined() ? folded(positions, own, size) : own;
      for (int64_t i = 0; i < chooser.count(); ++i) chosen.push_back(chooser.dim + i);
    }
    const auto count = static_cast<int64_t>(chosen.size());
    const int64_t first = choosers_.front().dim, end = choosers_.back().dim + choosers_.back().count();
    if (end - first == count) return {positions, Axes::slices(first, count)};
    Dims front;
    while (front.size() < chosen.size()) front.push_back(static_cast<int64_t>(front.size()));
    view = view.movedim(chosen, front);
    return {positions, Axes::slices(0, count)};
  }

  Tensor view;

 private:
  static Tensor folded(const Tensor& major, const Tensor& minor, int64_t size) {
    Tensor both = allocate(broadcast_sizes(major.sizes(), minor.sizes()), kLong, major.device());
    kernels::fold_positions(raw(both), raw(major), raw(minor), size);
    return both;
  }

  // Through a node for each dimension, the gradient of `u[1:-1, 1:-1]` would take zeros and a copy at each.
  void record_as_one_part(const Tensor& self) const {
    if (narrowings_ < 2 || view.numel() == 0 || !records(self) || !self.is_contiguous()) return;
    const Ref<autograd::Node> last = view.grad_fn();
    if (last->kind() != autograd::Node::Kind::Part) return;
    record_part(last->name() == "SelectBackward0" ? "SelectBackward0" : "SliceBackward0", self, view,
                {view.strides(), view.storage_offset() - self.storage_offset()});
  }

  void add_slice(const indexing::Slice& slice) {
    if (slice.start() != 0 || slice.stop() < view.size(dim_) || slice.step() != 1)
      view = view.slice(dim_, slice.start(), slice.stop(), slice.step()), ++narrowings_;
    ++dim_;
  }

  void add_tensor(const Tensor& index) {
    if (index.dim() == 0 && is_mask(index)) {
      view = view.unsqueeze(dim_);
      return add_tensor(index.view(1));
    }
    if (index.dim() == 0 && isIntegralType(index.scalar_type(), false) && !func::is_mapped(index)) {
      view = view.select(dim_, index.item<int64_t>());
      return;
    }
    PULLBACK_CHECK(!is_mask(index) || index.sizes() == view.sizes().slice(dim_, index.dim()), IndexError,
                   "the mask {} must have the sizes {} of the dimensions that it stands for.", index,
                   view.sizes().slice(dim_, index.dim()));
    choosers_.push_back({dim_, index});
    dim_ += choosers_.back().count();
  }

  int64_t dim_ = 0, narrowings_ = 0;
  std::vector<Chooser> choosers_;
};

// `values` without the leading dimensions of size one that `sizes` has no room for.
Tensor fitted_to(IntArrayRef sizes, const Tensor& values) {
  IntArrayRef own = values.sizes();
  while (own.size() > sizes.size() && own[0] == 1) own = own.slice(1);
  PULLBACK_CHECK(broadcasts_to(own, sizes), ShapeError, "the values {} do not broadcast to the indexed shape {}.",
                 values, sizes);
  return own.size() == values.sizes().size() ? values : values.view(own);
}

lookup::Write plan_write(Subscript& subscript, const Tensor& given, bool accumulate) {
  const auto [positions, axes] = subscript.resolve();
  const Tensor values = given.dim() == 0 ? given.to(subscript.view.options()) : given;
  lookup::check_same_dtype(subscript.view, values);
  return {"IndexPutBackward0",
          positions,
          axes,
          fitted_to(lookup::selected_sizes(subscript.view, positions, axes), values),
          accumulate ? lookup::Combine::Add : lookup::Combine::Assign,
          MemoryFormat::Preserve};
}

}  // namespace

TensorIndex::TensorIndex(const char* ellipsis) : kind_(Kind::Rest) {
  PULLBACK_OP("TensorIndex");
  const std::string_view text = ellipsis ? ellipsis : "";
  PULLBACK_CHECK(text == "...", IndexError, R"(the only string that is an index is "...", not "{}".)", text);
}

std::ostream& indexing::operator<<(std::ostream& stream, const Slice& slice) {
  return stream << slice.start() << ':' << slice.stop() << ':' << slice.step();
}

std::ostream& indexing::operator<<(std::ostream& stream, const TensorIndex& index) {
  if (index.is_none()) return stream << "None";
  if (index.is_ellipsis()) return stream << "...";
  if (index.is_integer()) return stream << index.integer();
  if (index.is_boolean()) return stream << (index.boolean() ? "true" : "false");
  return index.is_slice() ? stream << index.slice() : stream << index.tensor();
}

Tensor index(const Tensor& self, ArrayRef<TensorIndex> indices) {
  PULLBACK_OP("index", self);
  Subscript subscript(self, indices);
  if (subscript.is_view()) return subscript.view.is_same(self) ? self.alias() : subscript.view;
  const auto [positions, axes] = subscript.resolve();
  Tensor part = lookup::read("IndexBackward0", subscript.view, positions, axes, MemoryFormat::Preserve);
  const auto chooses = [](const TensorIndex& item) {
    return item.is_boolean() || (item.is_tensor() && (item.tensor().dim() > 0 || is_mask(item.tensor())));
  };
  return std::any_of(indices.begin(), indices.end(), chooses) ? part : func::in_place_of_view(std::move(part));
}

Tensor index_put(const Tensor& self, ArrayRef<TensorIndex> indices, const Tensor& values, bool accumulate) {
  PULLBACK_OP("index_put", self, or_cpu_scalar(values));
  PULLBACK_AUTOCAST(Promote, index_put, self, indices, values, accumulate);
  // Index tensors alone take no view, so the copy can be made and recorded in one step.
  const auto chooses = [](const TensorIndex& item) { return item.is_tensor() && item.tensor().dim() > 0; };
  if (std::all_of(indices.begin(), indices.end(), chooses)) {
    Subscript subscript(self, indices);
    return plan_write(subscript, values, accumulate).into_copy_of(self);
  }
  return index_put_(self.clone(), indices, values, accumulate);
}

Tensor& index_put_(const Tensor& self, ArrayRef<TensorIndex> indices, const Tensor& values, bool accumulate) {
  PULLBACK_OP("index_put_", self, on_any_device(values));
  Subscript subscript(self, indices);
  const Tensor& view = subscript.view;
  if (subscript.is_view()) {
    const Tensor fitted = fitted_to(view.sizes(), values);
    accumulate ? view.add_(fitted) : view.copy_(fitted);
    return as_result(self);
  }
  PULLBACK_CHECK(values.dim() == 0 || values.device() == self.device(), DeviceError,
                 "the values {} must be on the device of {}. Move them with to.", values, self);
  plan_write(subscript, values, accumulate).into(view);
  return as_result(self);
}

Tensor& Tensor::index_put_(ArrayRef<TensorIndex> indices, const Scalar& value) const {
  PULLBACK_OP("index_put_", *this);
  Subscript subscript(*this, indices);
  if (subscript.is_view())
    subscript.view.fill_(value);
  else if (const Tensor mask = subscript.lone_mask(); mask.defined())
    subscript.view.masked_fill_(mask, value);
  else
    plan_write(subscript, new_full({}, value), false).into(subscript.view);
  return as_result(*this);
}

Tensor Tensor::index(ArrayRef<TensorIndex> indices) const { PULLBACK_FORWARD(pullback::index(*this, indices)); }
Tensor Tensor::index_put(ArrayRef<TensorIndex> indices, const Tensor& values, bool accumulate) const {
  PULLBACK_FORWARD(pullback::index_put(*this, indices, values, accumulate));
}
Tensor& Tensor::index_put_(ArrayRef<TensorIndex> indices, const Tensor& values, bool accumulate) const {
  PULLBACK_FORWARD(pullback::index_put_(*this, indices, values, accumulate));
}

}  // namespace pullback
