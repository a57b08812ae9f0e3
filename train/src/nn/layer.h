#pragma once

#include <ostream>
#include <string_view>

#include "pullback/engine/internal/op.h"
#include "pullback/train/nn/layer.h"

/// The first line of a library module's `forward`, with its tensor arguments. It notes the user's line and the module's
/// path and runs the pre-hooks. The function ends with `return call.finish(result)`.
#define PULLBACK_CALL(...) \
  PULLBACK_ENTRY();        \
  ::pullback::nn::OwnCall call(*this, __VA_ARGS__)

/// Defines the constructor that PULLBACK_CONSTRUCTORS declares.
#define PULLBACK_DEFINE_CONSTRUCTOR(Name)                                   \
  Name##Impl::Name##Impl(Name##Options given) : options(std::move(given)) { \
    PULLBACK_OP(#Name);                                                     \
    Name##Impl::reset();                                                    \
  }                                                                         \
  static_assert(true)

/// Defines `pretty_print`, from a chain of calls of PrintedLine's methods.
#define PULLBACK_DEFINE_PRINT(Name, ...)                                                                \
  void Name##Impl::pretty_print(std::ostream& stream) const { PrintedLine(stream, #Name) __VA_ARGS__; } \
  static_assert(true)

/// Defines `forward`, from its result in terms of `input`, and `pretty_print`.
#define PULLBACK_DEFINE_MODULE(Name, result, ...) \
  Tensor Name##Impl::forward(Tensor input) {      \
    PULLBACK_CALL(input);                         \
    return call.finish(result);                   \
  }                                               \
  PULLBACK_DEFINE_PRINT(Name, __VA_ARGS__)

/// Starts the definition of a member of a PULLBACK_LAYER.
#define PULLBACK_LAYER_MEMBER(Result, Name) \
  template <class Void>                     \
  Result lazy::Name##Impl<Void>

/// Defines a PULLBACK_LAYER's `pretty_print` and instantiates the layer, so it follows the other members.
#define PULLBACK_FINISH_LAYER(Name, ...)                                        \
  PULLBACK_LAYER_MEMBER(void, Name)::pretty_print(std::ostream& stream) const { \
    PrintedLine(stream, #Name) __VA_ARGS__;                                     \
  }                                                                             \
  template class lazy::Name##Impl<void>

/// PULLBACK_DEFINE_MODULE for a PULLBACK_LAYER.
#define PULLBACK_DEFINE_LAYER(Name, result, ...)               \
  PULLBACK_LAYER_MEMBER(Tensor, Name)::forward(Tensor input) { \
    PULLBACK_CALL(input);                                      \
    return call.finish(result);                                \
  }                                                            \
  PULLBACK_FINISH_LAYER(Name, __VA_ARGS__)

namespace pullback::nn {

class OwnCall : detail::ModuleCall {
 public:
  template <class... Tensors>
  explicit OwnCall(Module& module, Tensors&... inputs) : ModuleCall(module) {
    if (!is_hooked()) return;
    (add_input(inputs), ...);
    run_pre_hooks();
  }

  template <class Result>
  Result finish(Result result) {
    run_hooks(result);
    return result;
  }
};

/// Prints `torch::nn::Name(a, b=c)`, closing the bracket when it ends.
class PrintedLine {
 public:
  PrintedLine(std::ostream& stream, std::string_view name) : stream_(stream) { stream << "torch::nn::" << name << '('; }
  PrintedLine(const PrintedLine&) = delete;
  ~PrintedLine() { stream_ << ')'; }

  template <class T>
  PrintedLine& field(std::string_view label, const T& value) {
    stream_ << std::exchange(separator_, ", ") << label << (label.empty() ? "" : "=");
    if constexpr (std::is_same_v<T, bool>)
      stream_ << (value ? "true" : "false");
    else if constexpr (requires { value.has_value(); })
      value ? stream_ << *value : stream_ << "None";
    else if constexpr (requires { value.id(); })
      stream_ << enumtype::name_of(value.id());
    else
      stream_ << value;
    return *this;
  }
  template <class T>
  PrintedLine& value(const T& value) {
    return field({}, value);
  }
  template <class T>
  PrintedLine& field_if(bool condition, std::string_view label, const T& value) {
    return condition ? field(label, value) : *this;
  }
  /// A switch, shown only when it is on.
  PrintedLine& flag(std::string_view label, bool on) { return field_if(on, label, on); }

 private:
  std::ostream& stream_;
  const char* separator_ = "";
};

inline void check_at_least(const char* option, int64_t value, int64_t least) {
  PULLBACK_CHECK(value >= least, ValueError, "{} must be at least {}, but is {}.", option, least, value);
}

inline void check_probability(const char* option, double value) {
  PULLBACK_CHECK(value >= 0 && value <= 1, ValueError, "{} is a probability, from 0 to 1, but is {}.", option, value);
}

/// Registers an uninitialised parameter, or only its name if it is not `wanted`.
Tensor add_parameter(Module& module, std::string name, IntArrayRef sizes, bool wanted = true);
/// The default for weights and biases: uniform within `1 / sqrt(fan)`. Skips undefined tensors.
void fill_by_fan(TensorList tensors, int64_t fan);

}  // namespace pullback::nn
