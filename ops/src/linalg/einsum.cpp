// Each pair of operands is contracted by one batched matrix product.

#include <algorithm>
#include <array>
#include <bitset>
#include <string>
#include <utility>
#include <vector>

#include "autocast.h"
#include "pullback/engine/internal/op.h"
#include "pullback/ops/contractions.h"

namespace pullback {
namespace {

// A label is a letter's place in "A...Za...z", or after those a dimension of the ellipsis, counted from its end.
constexpr int64_t kLetters = 52, kLabels = kLetters + kMaxDims, kEllipsis = -1;
using LabelSet = std::bitset<kLabels>;

struct Operand {
  Tensor tensor;
  Dims labels;  // One for each dimension.

  int64_t dim_of(int64_t label) const { return std::find(labels.begin(), labels.end(), label) - labels.begin(); }
};

LabelSet set_of(const Dims& labels) {
  LabelSet set;
  for (const int64_t label : labels) set.set(label);
  return set;
}

Dims among(const Dims& labels, const LabelSet& set) {
  Dims members;
  for (const int64_t label : labels)
    if (set[label]) members.push_back(label);
  return members;
}

std::string name_of(int64_t label) {
  if (label >= kLetters) return "the ellipsis";
  return message("subscript {}", static_cast<char>(label < 26 ? 'A' + label : 'a' + label - 26));
}

Dims parse_subscripts(std::string_view text) {
  Dims labels;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c >= 'A' && c <= 'Z') {
      labels.push_back(c - 'A');
    } else if (c >= 'a' && c <= 'z') {
      labels.push_back(c - 'a' + 26);
    } else if (c != ' ') {
      PULLBACK_CHECK(text.substr(i, 3) == "..." && std::count(labels.begin(), labels.end(), kEllipsis) == 0, ValueError,
                     "the subscripts \"{}\" must be letters, with at most one \"...\".", text);
      labels.push_back(kEllipsis);
      i += 2;
    }
  }
  return labels;
}

Dims with_ellipsis_of(const Dims& labels, int64_t count) {
  Dims expanded;
  for (const int64_t label : labels) {
    if (label != kEllipsis) expanded.push_back(label);
    for (int64_t i = count - 1; i >= 0 && label == kEllipsis; --i) expanded.push_back(kLetters + i);
  }
  return expanded;
}

Tensor arranged(const Operand& operand, std::initializer_list<IntArrayRef> groups) {
  Dims order;
  for (const IntArrayRef group : groups)
    for (const int64_t label : group) order.push_back(operand.dim_of(label));
  return operand.tensor.permute(order);
}

// Sums over the labels that nothing else needs.
Operand reduced_to(const Operand& operand, const LabelSet& needed) {
  Dims dims;
  for (const int64_t label : among(operand.labels, ~needed)) dims.push_back(operand.dim_of(label));
  if (dims.empty()) return operand;
  return {operand.tensor.sum(dims), among(operand.labels, needed)};
}

Operand contract(const Operand& first, const Operand& second, const LabelSet& needed) {
  const Operand a = reduced_to(first, needed | set_of(second.labels)),
                b = reduced_to(second, needed | set_of(a.labels));
  const LabelSet shared = set_of(a.labels) & set_of(b.labels);
  const Dims batch = among(a.labels, shared & needed), summed = among(a.labels, shared & ~needed);
  const Dims rows = among(a.labels, ~shared), columns = among(b.labels, ~shared);
  const auto sizes_in = [](const Operand& operand, const Dims& labels) {
    Dims sizes;
    for (const int64_t label : labels) sizes.push_back(operand.tensor.size(operand.dim_of(label)));
    return sizes;
  };
  Dims labels = batch, sizes = sizes_in(a, batch);
  labels.append(rows), labels.append(columns);
  sizes.append(sizes_in(a, rows)), sizes.append(sizes_in(b, columns));

  const int64_t count = checked_numel(sizes_in(a, batch)), inner = checked_numel(sizes_in(a, summed));
  const Tensor left = arranged(a, {batch, rows, summed}).reshape({count, checked_numel(sizes_in(a, rows)), inner});
  const Tensor right =
      arranged(b, {batch, summed, columns}).reshape({count, inner, checked_numel(sizes_in(b, columns))});
  return {(summed.empty() ? left.mul(right) : left.bmm(right)).reshape(sizes), labels};
}

class Equation {
 public:
  Equation(std::string_view text, TensorList tensors) {
    sizes_.fill(1);
    const size_t arrow = text.find("->");
    std::string_view inputs = text.substr(0, arrow);
    const auto terms = std::count(inputs.begin(), inputs.end(), ',') + 1;
    PULLBACK_CHECK(std::cmp_equal(terms, tensors.size()), ValueError,
                   "the equation \"{}\" has {} operands, but {} tensors were given.", text, terms, tensors.size());
    for (const Tensor& tensor : tensors) {
      const size_t comma = std::min(inputs.find(','), inputs.size());
      add_operand(tensor, inputs.substr(0, comma));
      inputs.remove_prefix(std::min(comma + 1, inputs.size()));
    }
    output_ = with_ellipsis_of(arrow == text.npos ? implicit_output() : parse_subscripts(text.substr(arrow + 2)),
                               ellipsis_dims_);
    LabelSet seen;
    for (const int64_t label : output_) {
      PULLBACK_CHECK(uses_[label] > 0, ValueError, "{} is in the output of \"{}\" but in no operand.", name_of(label),
                     text);
      PULLBACK_CHECK(!seen[label], ValueError, "{} is in the output of \"{}\" twice.", name_of(label), text);
      seen.set(label);
    }
    for (Operand& operand : operands_) drop_broadcast_dims(operand);
  }

  Tensor evaluate(OptionalIntArrayRef path) && {
    PULLBACK_CHECK(!path || operands_.size() == 1 || path->size() == 2 * (operands_.size() - 1), ValueError,
                   "the path {} must hold a pair for each of {} contractions.", *path, operands_.size() - 1);
    for (size_t step = 0; operands_.size() > 1; ++step) {
      const IntArrayRef pair = path ? path->slice(2 * step, 2) : IntArrayRef(kFirstTwo);
      const int64_t low = std::min(pair[0], pair[1]), high = std::max(pair[0], pair[1]);
      PULLBACK_CHECK(low >= 0 && low < high && std::cmp_less(high, operands_.size()), ValueError,
                     "the path's pair {} must name two of the {} remaining operands.", pair, operands_.size());
      const Operand first = operands_[low], second = operands_[high];
      operands_.erase(operands_.begin() + high);
      operands_.erase(operands_.begin() + low);
      LabelSet needed = set_of(output_);
      for (const Operand& other : operands_) needed |= set_of(other.labels);
      operands_.insert(path ? operands_.end() : operands_.begin(), contract(first, second, needed));
    }
    return arranged(reduced_to(operands_[0], set_of(output_)), {output_});
  }

 private:
  static constexpr int64_t kFirstTwo[] = {0, 1};

  void add_operand(Tensor tensor, std::string_view subscripts) {
    const Dims written = parse_subscripts(subscripts);
    const int64_t ellipses = std::count(written.begin(), written.end(), kEllipsis);
    const int64_t unnamed = tensor.dim() - (static_cast<int64_t>(written.size()) - ellipses);
    PULLBACK_CHECK(ellipses ? unnamed >= 0 : unnamed == 0, ShapeError,
                   "the subscripts \"{}\" do not match the dimensions of operand {}, {}.", subscripts, operands_.size(),
                   tensor);
    ellipsis_dims_ = std::max(ellipsis_dims_, unnamed);

    // Walks the labels from the left. A repeated one takes the diagonal, which stays at its first place.
    Operand operand{std::move(tensor), {}};
    for (const int64_t label : with_ellipsis_of(written, unnamed)) {
      const int64_t dim = static_cast<int64_t>(operand.labels.size()), earlier = operand.dim_of(label);
      const int64_t size = operand.tensor.size(dim),
                    expected = earlier < dim ? operand.tensor.size(earlier) : sizes_[label];
      PULLBACK_CHECK(size == expected || (earlier == dim && (size == 1 || expected == 1)), ShapeError,
                     "{} has size {} in operand {}, but size {} before that.", name_of(label), size, operands_.size(),
                     expected);
      ++uses_[label];
      if (size != 1) sizes_[label] = size;
      if (earlier < dim)
        operand.tensor = operand.tensor.diagonal(0, earlier, dim).movedim(-1, earlier);
      else
        operand.labels.push_back(label);
    }
    operands_.push_back(std::move(operand));
  }

  Dims implicit_output() const {
    Dims labels{kEllipsis};
    for (int64_t label = 0; label < kLetters; ++label)
      if (uses_[label] == 1) labels.push_back(label);
    return labels;
  }

  // An operand that is broadcast along a label does not depend on it.
  void drop_broadcast_dims(Operand& operand) const {
    for (int64_t dim = operand.tensor.dim() - 1; dim >= 0; --dim) {
      if (operand.tensor.size(dim) == sizes_[operand.labels[dim]]) continue;
      operand.tensor = operand.tensor.squeeze(dim);
      operand.labels.erase_at(dim);
    }
  }

  std::vector<Operand> operands_;
  Dims output_;
  int64_t ellipsis_dims_ = 0;
  std::array<int64_t, kLabels> sizes_;
  std::array<int64_t, kLabels> uses_{};
};

}  // namespace

Tensor einsum(std::string_view equation, TensorList tensors, OptionalIntArrayRef path) {
  PULLBACK_OP("einsum", tensors);
  return Equation(equation, tensors).evaluate(path);
}

Tensor tensordot(const Tensor& self, const Tensor& other, IntArrayRef dims_self, IntArrayRef dims_other) {
  PULLBACK_OP("tensordot", self, other);
  PULLBACK_AUTOCAST(Promote, tensordot, self, other, dims_self, dims_other);
  PULLBACK_CHECK(dims_self.size() == dims_other.size(), ValueError,
                 "the lists of dimensions, {} and {}, must be equally long.", dims_self, dims_other);
  PULLBACK_CHECK(self.scalar_type() == other.scalar_type(), TypeError,
                 "the operands are {} and {}. Cast one to the other's dtype.", self, other);
  const Dims own = wrap_dims(dims_self, self.dim()), others = wrap_dims(dims_other, other.dim());
  PULLBACK_CHECK(self.dim() + other.dim() <= kLabels, ShapeError,
                 "the operands have {} dimensions, and the limit is {}.", self.dim() + other.dim(), kLabels);
  Operand a{self, {}}, b{other, {}};
  for (int64_t dim = 0; dim < self.dim(); ++dim) a.labels.push_back(dim);
  for (int64_t dim = 0; dim < other.dim(); ++dim) b.labels.push_back(self.dim() + dim);
  LabelSet needed = set_of(a.labels) | set_of(b.labels);
  for (size_t i = 0; i < own.size(); ++i) {
    const int64_t size = self.size(own[i]), other_size = other.size(others[i]);
    PULLBACK_CHECK(size == other_size || size == 1 || other_size == 1, ShapeError,
                   "dimension {} of {} and dimension {} of {} are contracted, so they must be equally long.", own[i],
                   self, others[i], other);
    needed.reset(own[i]).reset(b.labels[others[i]]);
    // Where one of the pair is broadcast, each is summed by itself.
    if (size == other_size) b.labels[others[i]] = own[i];
  }
  return contract(a, b, needed).tensor;
}

}  // namespace pullback
