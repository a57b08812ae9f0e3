#pragma once

// What cuDNN is asked to compute, and its ways of doing so. This header includes none of pullback's, so that no change
// to those recompiles cudnn_frontend.cpp.

#include <cudnn.h>

#include <array>
#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace pullback::kernels::gpu {

/// One operation, with everything that its plan depends on.
struct Graph {
  /// Each lists its operands: what it reads, and then what it writes.
  enum Operation {
    kConvolution,           ///< input, weight; output
    kConvolutionForInput,   ///< output, weight; input
    kConvolutionForWeight,  ///< output, input; weight
    kBatchNorm,             ///< input, weight, bias; output, mean, inverse deviation
    kBatchNormBackward,     ///< gradient, input, weight, mean, inverse deviation; those of input, weight and bias
    kAttention,             ///< query, key, value; output, log-sum-exp
    kAttentionBackward,     ///< query, key, value, output, gradient, log-sum-exp; those of query, key and value
  };

  /// Its address is a multiple of `kAlignment`, since tensor cores load 16 bytes at a time.
  struct Operand {
    static constexpr int kAlignment = 16;

    cudnnDataType_t type;
    int dims;
    std::array<int64_t, 5> sizes = {}, strides = {};

    auto operator<=>(const Operand&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
  };

  Operation operation;
  std::vector<Operand> operands;
  /// Only engines that give the same bits in every run will do.
  bool repeatable = false;

  // Of a convolution.
  std::array<int64_t, 3> stride = {}, padding = {}, dilation = {};
  bool channels_last = false, tf32 = false;

  /// A batch norm's epsilon, or attention's scale. It is not NaN.
  float constant = 0;
  bool causal = false;

  bool is_convolution() const { return operation <= kConvolutionForWeight; }
  auto operator<=>(const Graph&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
};

/// cuDNN's ways of computing one graph, numbered from the one that its heuristics expect to be fastest.
class Engines {
 public:
  virtual ~Engines() = default;

  virtual int count() const = 0;
  /// Makes one ready, which may mean compiling it. Gives the bytes of its workspace, or nothing if it is of no use.
  virtual std::optional<size_t> build(int engine, cudnnHandle_t handle) = 0;
  /// Queues one that was built, with an address for each operand.
  virtual bool execute(int engine, cudnnHandle_t handle, std::span<void* const> data, void* workspace) = 0;

  /// cuDNN's reason for the latest failure.
  std::string refusal = "none suits the switches";
  /// Set by a failure that does not merely mean "unsupported". It is thrown if no other engine serves.
  std::string error;
};

/// Asks cuDNN's graph interface. There are no engines in a build without cudnn-frontend.
std::unique_ptr<Engines> graph_engines(const Graph& graph, cudnnHandle_t handle);

/// The same for a GPU that is only described, in the JSON of cuDNN's device properties. They can be built but not run.
std::unique_ptr<Engines> graph_engines_without_device(const Graph& graph, int capability,
                                                      const std::string& properties);

}  // namespace pullback::kernels::gpu
