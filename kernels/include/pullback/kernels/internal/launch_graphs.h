#pragma once

#include <cstddef>
#include <memory>

#include "pullback/core/device.h"
#include "pullback/core/function_ref.h"

#pragma GCC visibility push(default)
namespace pullback::kernels {

/// One replay's CUDA graphs, which share a pool for their kernels' working memory. They run on the current stream.
class LaunchGraphs {
 public:
  virtual ~LaunchGraphs() = default;

  /// Makes the calls as usual, and says whether they only launched, and so could be part of a graph.
  virtual bool try_out(FunctionRef<void()> calls) = 0;
  /// Makes a graph of the calls' launches, without running them, and returns its number.
  virtual size_t record(FunctionRef<void()> calls) = 0;
  virtual void launch(size_t graph) = 0;
};

/// libpullback_cuda fills this in. It gives null where graphs are not wanted.
extern std::unique_ptr<LaunchGraphs> (*launch_graphs_for)(Device device);

}  // namespace pullback::kernels
#pragma GCC visibility pop
