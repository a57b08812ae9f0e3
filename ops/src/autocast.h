#pragma once

#include <optional>

#include "pullback/engine/internal/op.h"

/// Follows `PULLBACK_OP` in an op that autocast changes, and takes the op and all its arguments.
///
///     PULLBACK_AUTOCAST(Float32, linalg_solve, a, b, left);
///
/// Under autocast it casts the tensors as the policy says, and returns what the op makes of them with autocast off.
#define PULLBACK_AUTOCAST(policy, op, ...)                                                         \
  do {                                                                                             \
    if (AutocastGuard::is_enabled()) [[unlikely]]                                                  \
      return autocast::call(                                                                       \
          autocast::Policy::policy, [](const auto&... cast) { return op(cast...); }, __VA_ARGS__); \
  } while (false)

/// The same in the body of an elementwise op, whose in-place and `_out` forms autocast leaves alone.
#define PULLBACK_AUTOCAST_ELEMENTWISE(policy, op, ...) \
  if (into.is_new()) PULLBACK_AUTOCAST(policy, op, __VA_ARGS__)

namespace pullback::autocast {

/// What becomes of the floating tensors other than float64: the autocast dtype, float32, or the widest among those
/// that have dimensions.
enum class Policy { Lower, Float32, Promote };

/// Turns autocast off while it lives.
struct Off : AutocastGuard {
  Off() : AutocastGuard(kBFloat16, /*enabled=*/false) {}
};

/// For an op that can widen as it reads: the dtype that was asked for, or else float32 where autocast would cast to it.
inline std::optional<ScalarType> or_float32(std::optional<ScalarType> dtype, const Tensor& self) {
  return !dtype && isReducedFloatingType(self.scalar_type()) && is_autocast(self) ? kFloat : dtype;
}

class Caster {
 public:
  template <class... Arguments>
  explicit Caster(Policy policy, const Arguments&... arguments) : policy_(policy) {
    (note(arguments), ...);
  }

  Tensor operator()(const Tensor& tensor) const {
    if (!is_autocast(tensor)) return tensor;
    return policy_ == Policy::Lower
               ? autocast_down(tensor)
               : tensor.to(policy_ == Policy::Float32 ? kFloat : widest_.value_or(tensor.scalar_type()));
  }
  std::optional<Tensor> operator()(const std::optional<Tensor>& tensor) const {
    return tensor ? (*this)(*tensor) : tensor;
  }
  template <class Other>
  const Other& operator()(const Other& other) const {
    return other;
  }

 private:
  void note(const Tensor& tensor) {
    if (is_autocast(tensor) && tensor.dim() > 0)
      widest_ = promoteTypes(widest_.value_or(tensor.scalar_type()), tensor.scalar_type());
  }
  void note(const std::optional<Tensor>& tensor) { note(or_undefined(tensor)); }
  template <class Other>
  void note(const Other&) {}

  Policy policy_;
  std::optional<ScalarType> widest_;
};

template <class Op, class... Arguments>
[[gnu::noinline, gnu::cold]] auto call(Policy policy, Op op, const Arguments&... arguments) {
  const Caster caster(policy, arguments...);
  return [op](const auto&... cast) {
    const Off off;
    return op(cast...);
  }(caster(arguments)...);
}

}  // namespace pullback::autocast
