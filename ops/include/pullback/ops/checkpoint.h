#pragma once

/// \file
/// Activation checkpointing, which saves memory by running part of forward again.

#include <functional>
#include <type_traits>
#include <utility>

#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback::autograd {

/// A part of forward, as a function of its inputs.
using Segment = std::function<variable_list(const variable_list&)>;

/// Runs `segment` on `inputs` without keeping what its ops save for backward, and runs it again, with the same random
/// numbers, when backward needs that. Every kind of backward works through it, to any order. `segment` is kept until
/// then, so what it captures by reference must outlive the graph. Backward throws if the second run differs from the
/// first. Its writes into other tensors, such as running statistics, count once; its other side effects happen again.
variable_list checkpoint(Segment segment, const variable_list& inputs);

/// For a function of separate tensors that returns one: `checkpoint([=](Tensor x) { return block(x); }, x)`.
template <class Function, class... Rest>
requires std::is_invocable_r_v<Tensor, Function&, const Tensor&, const Rest&...>
[[gnu::always_inline]] inline Tensor checkpoint(Function function, const Tensor& first, const Rest&... rest) {
  auto segment = [function = std::move(function)](const variable_list& x) mutable {
    return [&]<size_t... I>(std::index_sequence<I...>) { return variable_list{function(x[0], x[I + 1]...)}; }
    (std::index_sequence_for<Rest...>());
  };
  return checkpoint(Segment(std::move(segment)), variable_list{first, rest...})[0];
}

}  // namespace pullback::autograd

namespace pullback {
using autograd::checkpoint;
}
#pragma GCC visibility pop
