#pragma once

#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "pullback/core/function_ref.h"
#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback {
namespace detail {

struct CapturedArguments {
  void add(const Tensor& tensor) { tensors.push_back(tensor); }
  void add(const Scalar& number) { numbers.push_back(number); }
  void add(const std::vector<Tensor>& list) {
    tensors.insert(tensors.end(), list.begin(), list.end());
    numbers.emplace_back(list.size());
  }

  std::vector<Tensor> tensors;
  std::vector<Scalar> numbers;
};

/// The tapes of one function.
class Tapes {
 public:
  Tapes();
  ~Tapes();

  /// Replays a tape, or else runs `function`.
  std::vector<Tensor> call(const CapturedArguments& arguments, FunctionRef<std::vector<Tensor>()> function);
  std::string report() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Turns a function's result into a list of tensors, and back.
template <class Result>
struct TensorsOf {
  static_assert(
      requires { std::tuple_size<Result>::value; },
      "the function must return nothing, a tensor, or a tuple or a vector of tensors");

  static std::vector<Tensor> list(Result result) {
    return std::apply([](auto&... each) { return std::vector<Tensor>{std::move(each)...}; }, result);
  }
  static Result from(std::vector<Tensor> list) {
    return [&]<size_t... I>(std::index_sequence<I...>) { return Result{std::move(list[I])...}; }
    (std::make_index_sequence<std::tuple_size_v<Result>>());
  }
};
template <>
struct TensorsOf<Tensor> {
  static std::vector<Tensor> list(Tensor result) { return {std::move(result)}; }
  static Tensor from(std::vector<Tensor> list) { return std::move(list[0]); }
};
template <>
struct TensorsOf<std::vector<Tensor>> {
  static std::vector<Tensor> list(std::vector<Tensor> result) { return result; }
  static std::vector<Tensor> from(std::vector<Tensor> list) { return list; }
};

}  // namespace detail

/// What `capture` returns. Its copies share the function and the tapes.
template <class Function>
class Captured {
 public:
  explicit Captured(Function function) : shared_(new Shared{std::move(function), {}}) {}

  /// Takes tensors, vectors of them, and numbers.
  template <class... Arguments>
  auto operator()(const Arguments&... arguments) const {
    using Result = std::decay_t<std::invoke_result_t<Function&, const Arguments&...>>;
    detail::CapturedArguments given;
    (given.add(arguments), ...);
    if constexpr (std::is_void_v<Result>) {
      shared_->tapes.call(given, [&] { return shared_->function(arguments...), std::vector<Tensor>(); });
    } else {
      using Flat = detail::TensorsOf<Result>;
      return Flat::from(shared_->tapes.call(given, [&] { return Flat::list(shared_->function(arguments...)); }));
    }
  }

  /// What was recorded, fused and saved, or why the function is not replayed.
  std::string report() const { return shared_->tapes.report(); }

 private:
  struct Shared {
    Function function;
    detail::Tapes tapes;
  };
  std::shared_ptr<Shared> shared_;
};

/// Gives a function that has the results of `function`, and its effects on tensors, optimizers and generators, bit for
/// bit. It seldom runs `function`, and otherwise replays the kernels that it called. So numbers that `function` reads
/// from its surroundings count as constants: pass those that change as tensors. See docs/capture.md.
template <class Function>
Captured<Function> capture(Function function) {
  return Captured<Function>(std::move(function));
}

}  // namespace pullback
#pragma GCC visibility pop
