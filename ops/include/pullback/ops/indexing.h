#pragma once

/// \file
/// Reading and writing by position. Every position is checked before anything is written. Index tensors are int64 or
/// int32, and may stay on the CPU. Writes to one element happen in the row-major order of the index, at any thread
/// count.

#include <cstdint>
#include <iosfwd>
#include <limits>
#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {

/// The items of an index, as in `x.index({0, Slice(1, None), Ellipsis})`.
namespace indexing {

/// As an index, a new dimension of size one. In a `Slice`, an open end.
inline constexpr std::nullopt_t None = std::nullopt;

/// The type of `Ellipsis`.
struct EllipsisIndexType {};
/// All the dimensions that the other indices leave. Also spelled "...".
inline constexpr EllipsisIndexType Ellipsis{};

/// Python's `start:stop:step`.
class Slice {
 public:
  Slice(std::optional<int64_t> start = None, std::optional<int64_t> stop = None, std::optional<int64_t> step = None)
      : start_(start.value_or(0)), stop_(stop.value_or(std::numeric_limits<int64_t>::max())), step_(step.value_or(1)) {}

  int64_t start() const { return start_; }
  int64_t stop() const { return stop_; }
  int64_t step() const { return step_; }

 private:
  int64_t start_, stop_, step_;
};

/// One item between Python's square brackets.
class TensorIndex {
 public:
  TensorIndex(std::nullopt_t) : kind_(Kind::NewDimension) {}
  TensorIndex(EllipsisIndexType) : kind_(Kind::Rest) {}
  TensorIndex(const char* ellipsis);
  template <class T>
  requires std::is_integral_v<T> TensorIndex(T value)
      : kind_(std::is_same_v<T, bool> ? Kind::Boolean : Kind::Integer), integer_(static_cast<int64_t>(value)) {}
  TensorIndex(Slice slice) : kind_(Kind::Range), slice_(slice) {}
  TensorIndex(Tensor tensor) : kind_(Kind::Array), tensor_(std::move(tensor)) {}

  bool is_none() const { return kind_ == Kind::NewDimension; }
  bool is_ellipsis() const { return kind_ == Kind::Rest; }
  bool is_integer() const { return kind_ == Kind::Integer; }
  bool is_boolean() const { return kind_ == Kind::Boolean; }
  bool is_slice() const { return kind_ == Kind::Range; }
  bool is_tensor() const { return kind_ == Kind::Array; }
  int64_t integer() const { return integer_; }
  bool boolean() const { return integer_ != 0; }
  const Slice& slice() const { return slice_; }
  const Tensor& tensor() const { return tensor_; }

 private:
  enum class Kind : uint8_t { NewDimension, Rest, Integer, Boolean, Range, Array };

  Kind kind_;
  int64_t integer_ = 0;
  Slice slice_;
  Tensor tensor_;
};

std::ostream& operator<<(std::ostream& stream, const Slice& slice);
std::ostream& operator<<(std::ostream& stream, const TensorIndex& index);

}  // namespace indexing

/// Python's `self[...]`: a view if the indices are integers, slices, `None` and `Ellipsis`, and else a copy.
Tensor index(const Tensor& self, ArrayRef<indexing::TensorIndex> indices);
/// Python's `self[...] = values`. With `accumulate`, each value is added, however often its position repeats.
Tensor index_put(const Tensor& self, ArrayRef<indexing::TensorIndex> indices, const Tensor& values,
                 bool accumulate = false);
Tensor& index_put_(const Tensor& self, ArrayRef<indexing::TensorIndex> indices, const Tensor& values,
                   bool accumulate = false);

namespace detail {
/// A list of optional tensors as an index. An absent one stands for a whole dimension.
template <class Tensors>
std::vector<indexing::TensorIndex> as_indices(const Tensors& tensors) {
  std::vector<indexing::TensorIndex> indices;
  for (const std::optional<Tensor>& item : tensors.vec())
    indices.push_back(item && item->defined() ? indexing::TensorIndex(*item) : indexing::Slice());
  return indices;
}
}  // namespace detail

/// \cond
template <class T>
[[gnu::always_inline]] inline Tensor Tensor::index(const List<T>& indices) const {
  return index(detail::as_indices(indices));
}
template <class T>
[[gnu::always_inline]] inline Tensor Tensor::index_put(const List<T>& indices, const Tensor& values,
                                                       bool accumulate) const {
  return index_put(detail::as_indices(indices), values, accumulate);
}
template <class T>
[[gnu::always_inline]] inline Tensor& Tensor::index_put_(const List<T>& indices, const Tensor& values,
                                                         bool accumulate) const {
  return index_put_(detail::as_indices(indices), values, accumulate);
}
/// \endcond

/// The same three with a list of optional tensors.
template <class T>
[[gnu::always_inline]] inline Tensor index(const Tensor& self, const List<T>& indices) {
  return self.index(indices);
}
template <class T>
[[gnu::always_inline]] inline Tensor index_put(const Tensor& self, const List<T>& indices, const Tensor& values,
                                               bool accumulate = false) {
  return self.index_put(indices, values, accumulate);
}
template <class T>
[[gnu::always_inline]] inline Tensor& index_put_(const Tensor& self, const List<T>& indices, const Tensor& values,
                                                 bool accumulate = false) {
  return self.index_put_(indices, values, accumulate);
}

/// Whole slices along `dim`, at the positions in a vector.
PULLBACK_WITH_OUT(index_select, const Tensor& self, int64_t dim, const Tensor& index);
PULLBACK_WITH_OUT(index_add, const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                  const Scalar& alpha = 1);
PULLBACK_WITH_OUT(index_copy, const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source);
PULLBACK_WITH_OUT(index_fill, const Tensor& self, int64_t dim, const Tensor& index, const Scalar& value);
PULLBACK_WITH_OUT(index_fill, const Tensor& self, int64_t dim, const Tensor& index, const Tensor& value);
PULLBACK_WITH_OUT(index_reduce, const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                  std::string_view reduce, bool include_self = true);

/// Single elements: each element of `index` replaces its own coordinate along `dim`.
PULLBACK_WITH_OUT(gather, const Tensor& self, int64_t dim, const Tensor& index, bool sparse_grad = false);
PULLBACK_WITH_OUT(scatter, const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source);
PULLBACK_WITH_OUT(scatter, const Tensor& self, int64_t dim, const Tensor& index, const Scalar& value);
/// `reduce` is "add" or "multiply".
PULLBACK_WITH_OUT(scatter, const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                  std::string_view reduce);
PULLBACK_WITH_OUT(scatter, const Tensor& self, int64_t dim, const Tensor& index, const Scalar& value,
                  std::string_view reduce);
PULLBACK_WITH_OUT(scatter_add, const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source);
/// `reduce` is "sum", "prod", "mean", "amax" or "amin".
PULLBACK_WITH_OUT(scatter_reduce, const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                  std::string_view reduce, bool include_self = true);
/// `gather`, after broadcasting the other dimensions. Without `dim`, both are flattened.
PULLBACK_WITH_OUT(take_along_dim, const Tensor& self, const Tensor& index, std::optional<int64_t> dim = std::nullopt);
/// Positions in the flattened tensor.
PULLBACK_WITH_OUT(take, const Tensor& self, const Tensor& index);
PULLBACK_WITH_OUT(put, const Tensor& self, const Tensor& index, const Tensor& source, bool accumulate = false);

/// The elements where `mask` is true, in row-major order. `masked_scatter` fills them from the start of `source`.
PULLBACK_WITH_OUT(masked_select, const Tensor& self, const Tensor& mask);
PULLBACK_WITH_OUT(masked_scatter, const Tensor& self, const Tensor& mask, const Tensor& source);
/// The coordinates of the elements that are not zero: a row for each, or a vector for each dimension.
PULLBACK_WITH_OUT(nonzero, const Tensor& self);
Tensor argwhere(const Tensor& self);
std::vector<Tensor> nonzero_numpy(const Tensor& self);
std::vector<Tensor> where(const Tensor& condition);

/// Each slice along `dim`, or each element, so many times in a row. With `repeats` alone, the positions 0, 1, ...
Tensor repeat_interleave(const Tensor& self, int64_t repeats, std::optional<int64_t> dim = std::nullopt,
                         std::optional<int64_t> output_size = std::nullopt);
Tensor repeat_interleave(const Tensor& self, const Tensor& repeats, std::optional<int64_t> dim = std::nullopt,
                         std::optional<int64_t> output_size = std::nullopt);
Tensor repeat_interleave(const Tensor& repeats, std::optional<int64_t> output_size = std::nullopt);

/// An int64 tensor with one more dimension. With -1 classes, there is one more than the largest label.
Tensor one_hot(const Tensor& labels, int64_t num_classes = -1);

/// Rows of `weight`. The row `padding_idx` gets no gradient. Gradients are dense whatever `sparse` says.
PULLBACK_WITH_OUT(embedding, const Tensor& weight, const Tensor& indices, int64_t padding_idx = -1,
                  bool scale_grad_by_freq = false, bool sparse = false);
/// Shrinks the named rows to a norm of at most `max_norm`, without recording.
Tensor& embedding_renorm_(const Tensor& weight, const Tensor& indices, double max_norm, double norm_type);
/// The sum (mode 0), mean (1) or maximum (2) of the rows in each bag; the bags start at `offsets` in `indices`. Also
/// returns each index's bag, each bag's size and, for the maximum, the row that each element came from.
std::tuple<Tensor, Tensor, Tensor, Tensor> embedding_bag(const Tensor& weight, const Tensor& indices,
                                                         const Tensor& offsets, bool scale_grad_by_freq = false,
                                                         int64_t mode = 0, bool sparse = false,
                                                         const std::optional<Tensor>& per_sample_weights = {},
                                                         bool include_last_offset = false,
                                                         std::optional<int64_t> padding_idx = std::nullopt);

}  // namespace pullback
#pragma GCC visibility pop
