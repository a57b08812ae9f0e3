#pragma once

#include <bit>
#include <concepts>
#include <memory>
#include <tuple>
#include <type_traits>
#include <vector>

#include "pullback/core/scalar.h"
#include "pullback/kernels/internal/dispatch.h"
#include "pullback/kernels/philox_state.h"

#pragma GCC visibility push(default)
namespace pullback::kernels {

/// Whether two arguments are the same, apart from the memory and geometry of their views and from their Philox states.
/// A type without `==` has an overload beside it.
template <std::equality_comparable T>
bool same_setting(const T& a, const T& b) {
  return a == b;
}
inline bool same_setting(double a, double b) { return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b); }
inline bool same_setting(const Scalar& a, const Scalar& b) {
  return a.type() == b.type() && (a.isFloatingPoint() ? same_setting(a.toDouble(), b.toDouble()) : a.equal(b));
}
inline bool same_setting(const View& a, const View& b) { return !a == !b; }
inline bool same_setting(const std::vector<View>& a, const std::vector<View>& b) { return a.size() == b.size(); }
inline bool same_setting(PhiloxState, PhiloxState) { return true; }
inline bool same_setting(FunctionRef<void()>, FunctionRef<void()>) { return true; }

/// An argument that holds a Philox state has an overload beside it.
inline PhiloxState* philox_state_in(auto&) { return nullptr; }
inline PhiloxState* philox_state_in(PhiloxState& state) { return &state; }

/// What a kept call holds of an argument. Whatever points into the caller's stack specialises this.
template <class T>
struct Kept {
  using Type = T;
};

template <class... Parameters>
using KeptArguments = std::tuple<typename Kept<std::decay_t<Passed<Parameters>>>::Type...>;

/// A call as a value, which can be made later, again, or on other memory. It owns no tensor's memory.
class KeptCall {
 public:
  virtual ~KeptCall() = default;

  virtual void dispatch() const = 0;
  /// Calls the CPU's function, whatever the device.
  virtual void run_on_host() const = 0;
  virtual std::unique_ptr<KeptCall> clone() const = 0;
  /// `other` is a call of the same kernel.
  virtual bool has_settings_of(const KeptCall& other) const = 0;
  /// Visits those that are present, in the order of `KernelCall::operands`. The views stay where they are.
  virtual void for_each_operand(FunctionRef<void(View&, Role)> visit) = 0;
  virtual PhiloxState* philox_state() = 0;

  /// Null if this is a call of another kernel.
  template <class... Parameters>
  KeptArguments<Parameters...>* arguments_of(const Kernel<void(Parameters...)>& wanted) {
    return kernel == &wanted ? static_cast<KeptArguments<Parameters...>*>(arguments()) : nullptr;
  }

  const void* const kernel;

 protected:
  explicit KeptCall(const void* kernel) : kernel(kernel) {}
  virtual void* arguments() = 0;
};

inline std::unique_ptr<KeptCall> keep(const KernelCall& call) { return call.copy(call.arguments); }

}  // namespace pullback::kernels
#pragma GCC visibility pop
