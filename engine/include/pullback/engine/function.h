#pragma once

#include <map>
#include <memory>
#include <string>
#include <typeinfo>

#include "pullback/engine/ivalue.h"
#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback::autograd {

/// Carries what a custom function's forward leaves for its backward.
class AutogradContext {
 public:
  /// For anything but the tensors of the computation, which go through `save_for_backward`.
  std::map<std::string, IValue> saved_data;

  /// Backward gets these with their history, and throws if one has been overwritten since.
  void save_for_backward(variable_list tensors) { to_save_ = std::move(tensors); }
  variable_list get_saved_variables() const;
  /// Says that forward wrote into these inputs, which it must also return.
  void mark_dirty(const variable_list& inputs) { dirty_ = inputs; }
  void mark_non_differentiable(const variable_list& outputs) { constant_ = outputs; }
  /// With false, backward gets an undefined tensor in place of zeros for an output that has no gradient.
  void set_materialize_grads(bool on) { materialize_grads_ = on; }
  /// Lets backward run on any thread, at the same time as other code of the user's.
  void set_thread_safe(bool on) { thread_safe_ = on; }
  /// Whether this call needs the gradient of a tensor argument. `index` counts tensor arguments alone.
  bool needs_input_grad(size_t index) const;

 private:
  friend class FunctionCall;
  friend class FunctionNode;

  variable_list to_save_;
  variable_list dirty_;
  variable_list constant_;
  std::vector<bool> requires_grad_;
  Node* node_ = nullptr;
  bool materialize_grads_ = true;
  bool thread_safe_ = false;
};

/// The part of `Function::apply` that does not depend on the function.
class FunctionCall {
 public:
  using Backward = variable_list (*)(AutogradContext*, variable_list);

  /// `jvp` may be null.
  [[gnu::noinline]] FunctionCall(const std::type_info& type, Backward backward, Backward jvp);
  FunctionCall(const FunctionCall&) = delete;
  ~FunctionCall();

  template <class Argument>
  void add(const Argument& argument) {
    if constexpr (std::is_same_v<Argument, std::optional<Tensor>>)
      argument && argument->defined() ? add_tensors(*argument) : add_other();
    else if constexpr (std::is_same_v<Argument, Tensor> || std::is_same_v<Argument, TensorList>)
      add_tensors(argument);
    else if constexpr (std::is_same_v<Argument, variable_list>)
      add_vector(argument);
    else
      add_other();
  }
  /// Turns recording off for the user's forward.
  AutogradContext* start();
  variable_list finish(variable_list outputs);
  Tensor finish(Tensor output);

 private:
  void add_tensors(TensorList tensors);
  void add_vector(TensorList tensors);
  void add_other();

  struct State;
  std::unique_ptr<State> state_;
};

/// The base of a user's op:
///
///     struct Square : Function<Square> {
///       static Tensor forward(AutogradContext* context, const Tensor& x);
///       static variable_list backward(AutogradContext* context, variable_list grads);
///     };
///
/// `forward` returns a tensor or a list of them. `backward` returns a gradient for each argument, undefined for those
/// that are not tensors, and may write into `grads`. A `TensorList` counts as one argument for each of its tensors, and
/// a `std::vector<Tensor>` as one that is not a tensor. Written with differentiable ops, `backward` can be
/// differentiated again; otherwise that throws.
///
/// Forward mode differentiates `backward`, unless there is a `jvp` with the same signature. That one receives a tangent
/// for each argument and returns one for each result.
template <class Derived>
struct Function {
  template <class... Arguments>
  [[gnu::always_inline]] static auto apply(Arguments&&... arguments) {
    const auto backward = [](AutogradContext* context, variable_list grads) -> variable_list {
      return Derived::backward(context, std::move(grads));
    };
    FunctionCall::Backward jvp = nullptr;
    if constexpr (requires(AutogradContext * context) { Derived::jvp(context, variable_list()); })
      jvp = [](AutogradContext* context, variable_list tangents) -> variable_list {
        return {Derived::jvp(context, std::move(tangents))};
      };
    FunctionCall call(typeid(Derived), backward, jvp);
    (call.add(arguments), ...);
    return call.finish(Derived::forward(call.start(), std::forward<Arguments>(arguments)...));
  }
};

}  // namespace pullback::autograd
#pragma GCC visibility pop
