#pragma once

/// \file
/// Jacobians, Hessians, and their products with vectors.

#include <tuple>
#include <vector>

#include "pullback/ops/tensor_function.h"

#pragma GCC visibility push(default)
/// Derivatives of a function at a point. The inputs need not require grad, and their `grad()` is left alone. Where an
/// output does not depend on an input the derivative is zero. Results have no history unless `create_graph`.
///
/// Each has a form for one input and one output, and a form for lists. Spell a list of one as `variable_list{x}`.
namespace pullback::autograd::functional {

/// The outputs, and `v` times the Jacobian: one tensor for each input. `v` may be left out for one-element outputs.
std::tuple<variable_list, variable_list> vjp(const TensorFunction& function, const variable_list& inputs,
                                             const variable_list& v = {}, bool create_graph = false);
std::tuple<Tensor, Tensor> vjp(const TensorFunction& function, const Tensor& input, const Tensor& v = {},
                               bool create_graph = false);

/// The outputs, and the Jacobian times `v`: one tensor for each output. It differentiates backward, so a custom
/// function's backward must itself be differentiable. `v` may be left out for one-element inputs.
std::tuple<variable_list, variable_list> jvp(const TensorFunction& function, const variable_list& inputs,
                                             const variable_list& v = {}, bool create_graph = false);
std::tuple<Tensor, Tensor> jvp(const TensorFunction& function, const Tensor& input, const Tensor& v = {},
                               bool create_graph = false);

/// Entry `[i][j]` has the sizes of output `i`, then those of input `j`. One batched backward serves many output
/// elements, unless the graph has a hook or a backward that cannot be batched.
std::vector<variable_list> jacobian(const TensorFunction& function, const variable_list& inputs,
                                    bool create_graph = false);
Tensor jacobian(const TensorFunction& function, const Tensor& input, bool create_graph = false);

/// For a function that returns one element. Entry `[i][j]` has the sizes of input `i`, then those of input `j`.
std::vector<variable_list> hessian(const TensorFunction& function, const variable_list& inputs,
                                   bool create_graph = false);
Tensor hessian(const TensorFunction& function, const Tensor& input, bool create_graph = false);

/// For a function that returns one element: that output, and the Hessian times `v`.
std::tuple<Tensor, variable_list> hvp(const TensorFunction& function, const variable_list& inputs,
                                      const variable_list& v = {}, bool create_graph = false);
std::tuple<Tensor, Tensor> hvp(const TensorFunction& function, const Tensor& input, const Tensor& v = {},
                               bool create_graph = false);

}  // namespace pullback::autograd::functional
#pragma GCC visibility pop
