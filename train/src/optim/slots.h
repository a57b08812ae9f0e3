#pragma once

// A file numbers a group's parameters in the order in which its writer listed them: those are its slots. libtorch and
// older releases list a shared tensor in each of its places. They also list the tensor that an assigned weight has
// replaced, which is stale: it never had a gradient, so it has no state.

#include <memory>
#include <string>
#include <vector>

#include "pullback/core/function_ref.h"
#include "pullback/train/optim/optimizer.h"

namespace pullback::optim {

/// Null for a slot or a parameter that has no state.
using States = std::vector<std::unique_ptr<OptimizerParamState>>;
using Fits = FunctionRef<bool(OptimizerParamState& state, const Tensor& parameter)>;

/// Turns the states of more slots than there are parameters into those of the parameters. `listing` gives each slot's
/// parameter, and is worked out if it is empty. Returns what is wrong, as the end of a sentence, or nothing.
std::string merge_slots(States& states, const std::vector<Tensor>& parameters, std::vector<size_t> listing, Fits fits);

}  // namespace pullback::optim
