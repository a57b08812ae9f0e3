#include "derivatives/pull_back.h"

#include <algorithm>
#include <iterator>

#include "pullback/core/internal/check.h"
#include "pullback/engine/autograd.h"
#include "pullback/ops/tensor_function.h"

namespace pullback {

void detail::check_arity(size_t parameters, size_t inputs) {
  PULLBACK_CHECK(parameters == inputs, ValueError,
                 "the function takes {} tensors, but there are {} inputs. Give one input for each parameter.",
                 parameters, inputs);
}

autograd::variable_list autograd::pull_back(const variable_list& outputs, const variable_list& inputs,
                                            const variable_list& seeds, bool create_graph) {
  variable_list roots, root_seeds, wanted, gradients(inputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!is_tracked(outputs[i]) || !seeds[i].defined()) continue;
    roots.push_back(outputs[i]);
    root_seeds.push_back(seeds[i]);
  }
  std::copy_if(inputs.begin(), inputs.end(), std::back_inserter(wanted), is_tracked);
  if (roots.empty() || wanted.empty()) return gradients;

  const variable_list found =
      grad(roots, wanted, root_seeds, /*retain_graph=*/true, create_graph, /*allow_unused=*/true);
  for (size_t i = 0, next = 0; i < inputs.size(); ++i)
    if (is_tracked(inputs[i])) gradients[i] = found[next++];
  return gradients;
}

}  // namespace pullback
