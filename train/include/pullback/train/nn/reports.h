#pragma once

/// \file
/// Tables that describe a network: its modules' sizes and its parameters' gradients.

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "pullback/core/function_ref.h"
#include "pullback/engine/explain.h"
#include "pullback/train/nn/module.h"

#pragma GCC visibility push(default)
namespace pullback {

/// The state of every parameter's gradient. `<<` prints it as a table.
struct GradientReport {
  struct Row {
    std::string name;
    std::vector<int64_t> sizes;
    double norm = 0;        ///< Of the finite elements.
    double zero_share = 0;  ///< From 0 to 1.
    int64_t nans = 0;
    int64_t infinities = 0;
    bool missing = false;
    GradExplanation why;  ///< Why it is missing, or all zeros.
  };
  std::vector<Row> rows;
};

/// Call it after `backward`. Given the loss too, it can say more about missing gradients.
GradientReport gradient_report(const nn::Module& module, const Tensor& loss = {});
template <class T>
[[gnu::always_inline]] inline GradientReport gradient_report(const nn::ModuleHolder<T>& holder,
                                                             const Tensor& loss = {}) {
  return gradient_report(*holder, loss);
}
std::ostream& operator<<(std::ostream& stream, const GradientReport& report);

namespace nn {

using pullback::gradient_report;

/// A network's modules and its size. `<<` prints it as a table.
struct Summary {
  struct Row {
    std::string path;
    std::string type;
    int64_t parameters = 0;  ///< Elements, in this module and below.
    std::string outputs;     ///< The shapes that its first call gave; empty if none was seen.
  };
  std::vector<Row> rows;
  /// A shared tensor counts once. The bytes are those of parameters and buffers.
  int64_t parameters = 0;
  int64_t trainable = 0;
  int64_t bytes = 0;
};

/// Counts the parameters, without running anything.
Summary summary(const Module& module);
/// Also notes the modules' outputs while `run` calls the network, in evaluation mode and without gradients.
Summary summary(Module& module, FunctionRef<void()> run);
template <class T>
[[gnu::always_inline]] inline Summary summary(const ModuleHolder<T>& holder) {
  return summary(*holder);
}
/// The same, for the call `holder(inputs...)`.
template <class T, class... Rest>
[[gnu::always_inline]] inline Summary summary(ModuleHolder<T> holder, const Tensor& input, const Rest&... rest) {
  return summary(*holder, [&] { holder(Tensor(input), rest...); });
}
std::ostream& operator<<(std::ostream& stream, const Summary& summary);

}  // namespace nn
}  // namespace pullback
#pragma GCC visibility pop
