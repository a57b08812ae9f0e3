#pragma once

#include "pullback/core/device.h"
#include "pullback/core/dtype.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Whether this thread's ops are recorded.
struct GradMode {
  static bool is_enabled();
  static void set_enabled(bool enabled);
};

/// Sets the thread's grad mode while it lives.
class AutoGradMode {
 public:
  explicit AutoGradMode(bool enabled) : outer_(GradMode::is_enabled()) { GradMode::set_enabled(enabled); }
  AutoGradMode(const AutoGradMode&) = delete;
  AutoGradMode& operator=(const AutoGradMode&) = delete;
  ~AutoGradMode() { GradMode::set_enabled(outer_); }

 private:
  bool outer_;
};

/// Records nothing on this thread while it lives.
struct NoGradGuard : AutoGradMode {
  NoGradGuard() : AutoGradMode(false) {}
};

/// Like NoGradGuard, and what is made under it can later be neither saved for backward nor written to.
class InferenceMode {
 public:
  explicit InferenceMode(bool enabled = true);
  InferenceMode(const InferenceMode&) = delete;
  InferenceMode& operator=(const InferenceMode&) = delete;
  ~InferenceMode();
  static bool is_enabled();

 private:
  AutoGradMode grad_mode_;
  bool outer_;
};

namespace detail {

/// Autocast's dtype on each kind of device, `Undefined` where it is off.
struct AutocastDtypes {
  constexpr AutocastDtypes(ScalarType all = ScalarType::Undefined) : dtypes{all, all, all, all} {}
  constexpr ScalarType& operator[](DeviceType type) { return dtypes[static_cast<int>(type)]; }
  bool operator==(const AutocastDtypes&) const = default;

  ScalarType dtypes[static_cast<int>(kMPS) + 1];
};

}  // namespace detail

/// While it lives, this thread's matrix products, convolutions and attention compute float32 operands in `dtype`
/// (bfloat16 or float16), and ops that need the range or the digits compute in float32. docs/ops.md has the lists.
class AutocastGuard {
 public:
  explicit AutocastGuard(ScalarType dtype = kBFloat16, bool enabled = true);
  AutocastGuard(const AutocastGuard&) = delete;
  AutocastGuard& operator=(const AutocastGuard&) = delete;
  ~AutocastGuard();
  /// For any kind of device.
  static bool is_enabled();

 private:
  detail::AutocastDtypes outer_;
};

/// The same mode by libtorch's names, which set it for this thread and for one kind of device.
namespace autocast {

bool is_autocast_enabled(DeviceType type);
void set_autocast_enabled(DeviceType type, bool enabled);
/// At first bfloat16 for the CPU, and float16 for the rest.
ScalarType get_autocast_dtype(DeviceType type);
void set_autocast_dtype(DeviceType type, ScalarType dtype);

}  // namespace autocast

namespace autograd {
using pullback::AutoGradMode;
using pullback::GradMode;
using pullback::InferenceMode;
}  // namespace autograd

}  // namespace pullback
#pragma GCC visibility pop
