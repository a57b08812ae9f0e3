#include "derivatives/jacobians.h"

#include "derivatives/pull_back.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/engine/modes.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/shapes.h"

namespace pullback::autograd {

Tensor basis_vectors(const Tensor& like, int64_t first, int64_t count) {
  const Tensor rows = allocate_zeros({count, like.numel()}, like.scalar_type(), like.device());
  rows.diagonal(first).fill_(1);
  Dims sizes{count};
  sizes.append(like.sizes());
  return rows.view(sizes);
}

variable_list gradients_or_zeros(const variable_list& outputs, const variable_list& inputs, const variable_list& seeds,
                                 bool create_graph) {
  variable_list gradients = pull_back(outputs, inputs, seeds, create_graph);
  for (size_t i = 0; i < inputs.size(); ++i)
    if (!gradients[i].defined()) gradients[i] = zeros_like(inputs[i]);
  return gradients;
}

variable_list jacobian_blocks(const Tensor& output, const variable_list& inputs, bool create_graph,
                              std::optional<int64_t> chunk_size) {
  const AutoGradMode recording(create_graph);
  const auto pull = [&](const variable_list& seed) { return gradients_or_zeros({output}, inputs, seed, create_graph); };
  const int64_t rows = output.numel(), step = chunk_size.value_or(rows);
  std::vector<variable_list> chunks(inputs.size());
  for (int64_t first = 0, count = 0; first < rows; first += count) {
    count = std::min(step, rows - first);
    const Tensor seeds = basis_vectors(output, first, count);
    const variable_list grads = count == 1 ? pull({seeds[0]}) : func::map_examples(pull, seeds, func::Draws::Same);
    for (size_t i = 0; i < inputs.size(); ++i) chunks[i].push_back(count == 1 ? grads[i].unsqueeze(0) : grads[i]);
  }
  variable_list blocks;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Dims sizes(output.sizes());
    sizes.append(inputs[i].sizes());
    // A single pass may return its seed, or repeat elements.
    const bool is_own = chunks[i].size() == 1 && rows > 1;
    blocks.push_back(rows == 0 ? zeros(sizes, inputs[i].options())
                               : (is_own ? chunks[i][0] : cat(chunks[i])).reshape(sizes));
  }
  return blocks;
}

}  // namespace pullback::autograd
