#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback {

/// How much a picture of a graph shows.
struct PictureOptions {
  /// Layers or time steps that repeat are drawn once. A graph that is still larger than this is folded until it fits:
  /// modules first, from the innermost, and then nodes of one source line.
  size_t max_nodes = 120;
  /// Names for leaves and outputs.
  std::vector<std::pair<std::string, Tensor>> names = {};
};

/// The graph behind `outputs` in Graphviz's language, with shapes, saved bytes and source lines. Modules are clusters,
/// and the nodes whose values anomaly mode found to hold a NaN are red. After backward, boxes are coloured by the size
/// of their gradients: the leaves always, and every node in anomaly mode.
std::string graph_to_dot(TensorList outputs, const PictureOptions& options = {});

/// Writes that picture to a `.dot` file or, through Graphviz's `dot`, to a `.svg` or a `.png` file.
void save_graph(TensorList outputs, const std::string& path, const PictureOptions& options = {});

}  // namespace pullback
#pragma GCC visibility pop
