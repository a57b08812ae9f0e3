#pragma once

#include <optional>

#include "pullback/engine/tensor.h"

namespace pullback::autograd {

/// Rows `first` to `first + count` of the identity on the elements of `like`, each with the sizes of `like`.
Tensor basis_vectors(const Tensor& like, int64_t first, int64_t count);

/// As `pull_back`, with zeros in place of the undefined.
variable_list gradients_or_zeros(const variable_list& outputs, const variable_list& inputs, const variable_list& seeds,
                                 bool create_graph);

/// For each input, a block with the sizes of `output` and then its own. One backward pass serves `chunk_size` rows, or
/// all of them, and is batched unless that is one.
variable_list jacobian_blocks(const Tensor& output, const variable_list& inputs, bool create_graph,
                              std::optional<int64_t> chunk_size);

}  // namespace pullback::autograd
