#pragma once

#include <array>
#include <new>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "pullback/engine/internal/op.h"

#pragma GCC visibility push(default)
/// How an op records its gradient.
///
///     return record("MulBackward0", std::move(result),
///                   wrt(a, saving(b), [](const Tensor& grad, const Tensor& b) { return grad * b; }),
///                   wrt(b, saving(a), [](const Tensor& grad, const Tensor& a) { return grad * a; }));
///
/// A formula is written with differentiable ops, so derivatives of every order follow. It runs, and its operands are
/// saved, only if its gradient is wanted; it never sees an undefined gradient, and may return one to mean zero. The
/// engine sums what it returns down to the input's shape and casts it. It must not write into `grad`. It may capture
/// numbers and `Dims` by value, but never a tensor: a tensor goes through `saving`, which checks for later writes.
namespace pullback {

/// Whether an op on these would be recorded. Undefined tensors are allowed.
bool records(TensorList tensors);
bool records(const Tensor& tensor);
template <class... Rest>
bool records(const Tensor& first, const Tensor& second, const Rest&... rest) {
  return records(first) || records(second, rest...);
}

/// In `saving`, stands for the op's own result.
inline constexpr std::nullptr_t kResult = nullptr;

namespace detail {

inline constexpr size_t kMaxSaved = 8;

/// How to copy, run and destroy a formula whose type has been erased.
struct FormulaType {
  Tensor (*call)(const void* closure, const Tensor& grad, const Tensor* saved);
  void (*move_to)(void* closure, void* place);  // Null for an empty closure.
  void (*destroy)(void* closure);               // Null for a trivial one.
  uint16_t closure_bytes;
  uint16_t saved_count;
};

template <class Formula, class Indices>
struct Erased;

template <class Formula, size_t... I>
struct Erased<Formula, std::index_sequence<I...>> {
  static_assert(alignof(Formula) <= 8 && sizeof...(I) <= kMaxSaved);
  static Tensor call(const void* closure, const Tensor& grad, [[maybe_unused]] const Tensor* saved) {
    return (*static_cast<const Formula*>(closure))(grad, saved[I]...);
  }
  static void move_to(void* closure, void* place) { new (place) Formula(std::move(*static_cast<Formula*>(closure))); }
  static void destroy(void* closure) { static_cast<Formula*>(closure)->~Formula(); }
  static constexpr bool kEmpty = std::is_empty_v<Formula>;
  static constexpr FormulaType kType{call, kEmpty ? nullptr : move_to,
                                     std::is_trivially_destructible_v<Formula> ? nullptr : destroy,
                                     kEmpty ? 0 : (sizeof(Formula) + 7) / 8 * 8, sizeof...(I)};
};

struct Term {
  const Tensor* input;
  const FormulaType* type;
  const Tensor* const* saved;  // Null entries mean the result.
  void* closure;
};

void record_terms(const char* name, Tensor& result, ArrayRef<Term> terms);

inline const Tensor* address_of(const Tensor& tensor) { return &tensor; }
inline const Tensor* address_of(std::nullptr_t) { return nullptr; }

template <size_t N, class Formula>
struct TypedTerm {
  const Tensor& input;
  std::array<const Tensor*, N> saved;
  Formula formula;

  Term erased() { return {&input, &Erased<Formula, std::make_index_sequence<N>>::kType, saved.data(), &formula}; }
};

}  // namespace detail

/// The tensors that a formula needs, which it receives after `grad`. They may be undefined.
template <class... Tensors>
std::array<const Tensor*, sizeof...(Tensors)> saving(const Tensors&... tensors) {
  return {detail::address_of(tensors)...};
}

/// The gradient with respect to `input`, which may be undefined.
template <size_t N, class Formula>
detail::TypedTerm<N, Formula> wrt(const Tensor& input, std::array<const Tensor*, N> saved, Formula formula) {
  return {input, saved, std::move(formula)};
}
template <class Formula>
detail::TypedTerm<0, Formula> wrt(const Tensor& input, Formula formula) {
  return {input, {}, std::move(formula)};
}

/// Gives `result`, which the op has just made, its history. An integer or bool result gets none.
template <class... Terms>
Tensor record(const char* name, Tensor result, Terms&&... terms) {
  detail::record_terms(name, result, {terms.erased()...});
  return result;
}

/// What a joint formula works with.
class JointBackward {
 public:
  /// Empty where that output's gradient is zero. At least one output has a gradient.
  std::optional<Tensor> grad(size_t output) const {
    return grads_[output].defined() ? std::optional(grads_[output]) : std::nullopt;
  }
  Tensor grad_or_zeros(size_t output = 0) const;
  size_t num_outputs() const { return grads_.size(); }
  size_t num_inputs() const { return results_.size(); }
  const Tensor& saved(size_t index) const { return saved_[index]; }
  /// Whether this call of backward needs that input's gradient.
  bool wants(size_t input) const { return wanted_[input]; }
  void set(size_t input, Tensor gradient) const { results_[input] = std::move(gradient); }

  JointBackward(const autograd::Node& node, TensorList grads, TensorList saved, const bool* wanted,
                std::span<Tensor> results)
      : node_(node), grads_(grads), saved_(saved), wanted_(wanted), results_(results) {}

 private:
  const autograd::Node& node_;
  TensorList grads_;
  TensorList saved_;
  const bool* wanted_;
  std::span<Tensor> results_;
};

using JointFormula = std::function<void(const JointBackward&)>;

/// For an op with several outputs, any number of inputs, or gradients that share their work. `saved` may hold inputs,
/// outputs and undefined tensors; pass an undefined one for what no wanted gradient can need. Guard the call with
/// `records(...)` where building the arguments costs something.
void record_joint(const char* name, TensorList outputs, TensorList inputs, TensorList saved, JointFormula formula);

}  // namespace pullback
#pragma GCC visibility pop
