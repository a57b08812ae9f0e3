#pragma once

#include <cstdint>

#include "pullback/core/function_ref.h"
#include "pullback/engine/internal/op.h"
#include "pullback/kernels/internal/indexing.h"

/// The differentiable read and write that every indexing op comes down to. Here `positions` is always an int64 tensor
/// on the operand's device whose elements are known to be in range and not negative.
namespace pullback::lookup {

using kernels::Combine;

/// What the positions choose.
struct Axes {
  /// As in `index_select`: the positions' dimensions replace `count` dimensions from `dim` on, through which they count
  /// in row-major order.
  static Axes slices(int64_t dim, int64_t count = 1) { return {dim, count, false}; }
  /// As in `gather`: each position replaces its own coordinate along `dim`.
  static Axes elements(int64_t dim) { return {dim, 1, true}; }

  int64_t dim;
  int64_t count;
  bool per_element;
};

enum class Negative { Refused, FromTheEnd };

/// `positions`, or a copy if a graph may keep them and they lie in the user's own buffer. Backward trusts what forward
/// checked, and no version counter would notice that buffer being refilled or freed.
Tensor safe_to_save(Tensor positions);
/// `index` as positions among the `size` of a dimension of `self`. Throws unless it is fit to be.
Tensor checked_positions(const Tensor& index, int64_t size, const Tensor& self, Negative negative = Negative::Refused);
/// The row-major positions of the elements that are not zero.
Tensor positions_of_nonzero(const Tensor& mask);
/// Each of 0, 1, ... as often as the int64 vector `counts` says. Throws if a count is negative.
Tensor repeated_positions(const Tensor& counts);

/// A dimension's size, counting a tensor without dimensions as one element.
inline int64_t extent(const Tensor& self, int64_t dim) { return self.dim() == 0 ? 1 : self.sizes()[dim]; }

Dims selected_sizes(const Tensor& self, const Tensor& positions, Axes axes);

/// Whether sorting the positions and working on the chosen elements is cheaper than a few passes over all of `self`.
bool chooses_few(const Tensor& self, const Tensor& positions, Axes axes);

/// The chosen elements, without history. `Preserve` keeps the order that `self` has in memory.
Tensor gathered(const Tensor& self, const Tensor& positions, Axes axes, MemoryFormat format = MemoryFormat::Contiguous);
/// The same with history, under the name `node`.
Tensor read(const char* node, const Tensor& self, const Tensor& positions, Axes axes,
            MemoryFormat format = MemoryFormat::Contiguous);
/// The gradient of `read`: `values` added into zeros of the shape `sizes`.
Tensor spread(const Tensor& values, const Tensor& positions, Axes axes, IntArrayRef sizes);

/// A write whose arguments have been checked. `values` has the target's dtype and broadcasts to the chosen elements.
struct Write {
  const char* node;
  Tensor positions;
  Axes axes;
  Tensor values;
  Combine combine = Combine::Assign;
  MemoryFormat format = MemoryFormat::Contiguous;
  /// False if the target's chosen elements only stand in for nothing, and so cannot tie with a maximum or a minimum.
  bool target_competes = true;

  Tensor into_copy_of(const Tensor& self) const;
  /// Costs the chosen elements, however large `self` is.
  Tensor& into(const Tensor& self) const;

  /// An out-of-place op that leaves alone whatever its write does not choose.
  using Update = FunctionRef<Tensor(const Tensor& target, const Write& write)>;
  /// The in-place form of `update`, likewise at the cost of the chosen elements.
  Tensor& into(const Tensor& self, Update update) const;
};

/// Throws unless `source` has the dtype of `self`.
void check_same_dtype(const Tensor& self, const Tensor& source);

}  // namespace pullback::lookup
