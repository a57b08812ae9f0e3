#pragma once

/// \file
/// `Example`, the item that datasets give.

#include <utility>

#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback::data {

/// An input and its label, or a batch of each.
template <class Data = Tensor, class Target = Tensor>
struct Example {
  using DataType = Data;
  using TargetType = Target;

  Example() = default;
  Example(Data data, Target target) : data(std::move(data)), target(std::move(target)) {}

  Data data;
  Target target;
};

namespace example {
using NoTarget = void;
}  // namespace example

/// An input without a label. It converts to and from the input.
template <class Data>
struct Example<Data, example::NoTarget> {
  using DataType = Data;
  using TargetType = example::NoTarget;

  Example() = default;
  Example(Data data) : data(std::move(data)) {}
  operator Data&() { return data; }
  operator const Data&() const { return data; }

  Data data;
};

using TensorExample = Example<Tensor, example::NoTarget>;

namespace detail {

/// While a loader makes a batch, gives this thread the random stream of that batch's example number `slot`.
class ExampleScope {
 public:
  explicit ExampleScope(size_t slot);
  ExampleScope(const ExampleScope&) = delete;
  ~ExampleScope();

 private:
  bool outermost_;
};

}  // namespace detail
}  // namespace pullback::data
#pragma GCC visibility pop
