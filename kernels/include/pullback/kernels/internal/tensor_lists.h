#pragma once

#include <vector>

#include "pullback/kernels/internal/reduce.h"

#pragma GCC visibility push(default)
/// Kernels over a list of dense floating views of one device, none of them empty, for which a GPU needs few launches.
namespace pullback::kernels {

template <Role>
struct OperandList {};

template <Role kRole>
struct Parameter<OperandList<kRole>> {
  using Type = const std::vector<View>&;
  static void for_each_operand(Type views, auto&& visit) {
    for (const View& view : views) visit(view, kRole);
  }
};

/// `out`, contiguous float64, gets one element for each view. `fold` is `AbsSum`, `SquareSum` or `AbsMax`.
extern Kernel<void(ReduceOp fold, Out out, OperandList<Role::Read> views)> reduce_each;

/// As if one after another.
extern Kernel<void(OperandList<Role::Both> views, double factor)> scale_each;

}  // namespace pullback::kernels
#pragma GCC visibility pop
