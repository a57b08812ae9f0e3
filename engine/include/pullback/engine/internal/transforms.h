#pragma once

#include <utility>
#include <vector>

#include "pullback/core/function_ref.h"
#include "pullback/engine/internal/op.h"

/// What `torch::func` is built on, and what ops may ask of the transforms that they run under.
namespace pullback::func {

using autograd::variable_list;
using ListFunction = FunctionRef<variable_list(const variable_list&)>;

/// Whether each example draws its own random numbers.
enum class Draws { Own, Same };

/// Runs `function` once, on tensors that stand for every slice of `batches` along their first dimension, which they all
/// have alike. Its results come back stacked, and undefined ones stay so. Reports number the examples from `first`.
variable_list map_examples(ListFunction function, TensorList batches, Draws draws, int64_t first = 0);

/// The results of `function` and their tangents. Each tangent is like its primal, which is floating.
std::pair<variable_list, variable_list> push_forward(ListFunction function, TensorList primals, TensorList tangents);

/// The values by which a function is about to be differentiated, each a variable of its own.
class Variables {
 public:
  explicit Variables(TensorList values);

  /// Whether something outside could ask for a derivative of `results`, which have been computed since.
  bool needs_history(TensorList results) const;

  variable_list arguments;
  /// What to ask `grad` for, even if the function has written into its arguments.
  variable_list targets;

 private:
  bool was_recording_;
  uint64_t first_node_;
};

/// While it lives, each of `slots` has the memory and the history of its value.
class Substitution {
 public:
  Substitution(TensorList slots, TensorList values);
  Substitution(const Substitution&) = delete;
  ~Substitution();

  /// Replaces each of `results` that is a slot, and so would change back, by its value.
  void release(variable_list& results) const;

 private:
  variable_list slots_, values_, originals_;
};

/// Whether this thread is inside `vmap` or forward mode.
bool is_transforming();

/// Whether the tensor differs between the examples of a running `vmap`.
bool is_mapped(const Tensor& tensor);

/// The values of every example, without history, along a new first dimension for each `vmap` that maps the tensor. The
/// host may read them: to throw, or to choose a formula that suits all the examples.
Tensor across_examples(const Tensor& tensor);

/// For a part that a mapped index has selected, which outside `vmap` would be a view. Writes into it are refused.
Tensor in_place_of_view(Tensor copy);

/// For a `wrt` formula that is a single `contract` or `convolve_for_weight`. In the backward of a `vmap`, the gradient
/// of a tensor that the examples share is only ever summed over them. Then that kernel computes the sum, and this
/// returns an undefined tensor.
Tensor summed_if_shared(FunctionRef<Tensor()> formula);

/// Whether forward mode is running a formula on this gradient only for the graph. A result that is linear in it may
/// then hold any ordinary numbers.
bool is_probe(const Tensor& tensor);

}  // namespace pullback::func
