#pragma once

#include <iosfwd>
#include <optional>
#include <string>
#include <type_traits>

#include "pullback/core/device.h"
#include "pullback/core/dtype.h"
#include "pullback/core/geometry.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Every tensor is strided.
enum class Layout : int8_t { Strided, Sparse };
inline constexpr Layout kStrided = Layout::Strided, kSparse = Layout::Sparse;

namespace detail {
/// Only backward makes sparse tensors.
[[noreturn]] void refuse_sparse_layout();
}  // namespace detail

/// How to make a tensor. Each setter returns a changed copy.
class TensorOptions {
 public:
  TensorOptions() = default;
  TensorOptions(ScalarType type) : dtype_(type) {}
  TensorOptions(TypeMeta type) : dtype_(type) {}
  TensorOptions(Device device) : device_(device) {}
  TensorOptions(DeviceType type) : device_(type) {}
  // A template, so that the 0 in `arange(-5, 0)` cannot pass for a null string.
  template <class Char, class = std::enable_if_t<std::is_same_v<Char, char>>>
  TensorOptions(const Char* device) : device_(device) {}
  TensorOptions(const std::string& device) : device_(device) {}
  TensorOptions(MemoryFormat format) : memory_format_(format) {}
  TensorOptions(Layout layout) {
    if (layout != kStrided) detail::refuse_sparse_layout();
  }

  [[nodiscard]] TensorOptions dtype(std::optional<ScalarType> type) const { return with(&TensorOptions::dtype_, type); }
  template <class T>
  [[nodiscard]] TensorOptions dtype() const {
    return dtype(kDtypeOf<T>);
  }
  [[nodiscard]] TensorOptions device(std::optional<Device> device) const {
    return with(&TensorOptions::device_, device);
  }
  [[nodiscard]] TensorOptions device(DeviceType type, int64_t index) const { return device(Device(type, index)); }
  [[nodiscard]] TensorOptions requires_grad(bool on) const { return with(&TensorOptions::requires_grad_, on); }
  [[nodiscard]] TensorOptions pinned_memory(bool on) const { return with(&TensorOptions::pinned_memory_, on); }
  [[nodiscard]] TensorOptions memory_format(std::optional<MemoryFormat> format) const {
    return with(&TensorOptions::memory_format_, format);
  }
  [[nodiscard]] TensorOptions layout(Layout layout) const {
    if (layout != kStrided) detail::refuse_sparse_layout();
    return *this;
  }

  TypeMeta dtype() const { return dtype_ ? TypeMeta(*dtype_) : get_default_dtype(); }
  Device device() const { return device_.value_or(kCPU); }
  bool requires_grad() const { return requires_grad_; }
  bool pinned_memory() const { return pinned_memory_; }
  Layout layout() const { return kStrided; }
  bool has_dtype() const { return dtype_.has_value(); }
  bool has_device() const { return device_.has_value(); }
  std::optional<ScalarType> dtype_opt() const { return dtype_; }
  std::optional<Device> device_opt() const { return device_; }
  std::optional<MemoryFormat> memory_format_opt() const { return memory_format_; }

 private:
  template <class Field, class Value>
  TensorOptions with(Field TensorOptions::*field, Value value) const {
    TensorOptions changed = *this;
    changed.*field = value;
    return changed;
  }

  std::optional<ScalarType> dtype_;
  std::optional<Device> device_;
  std::optional<MemoryFormat> memory_format_;
  bool requires_grad_ = false;
  bool pinned_memory_ = false;
};

/// What `Tensor::type()` gives: a kind of device and a dtype.
class DeprecatedTypeProperties {
 public:
  DeprecatedTypeProperties(DeviceType device, ScalarType dtype) : device_(device), dtype_(dtype) {}

  DeviceType device_type() const { return device_; }
  bool is_cuda() const { return device_ == kCUDA; }
  bool is_sparse() const { return false; }
  Layout layout() const { return kStrided; }
  ScalarType scalarType() const { return dtype_; }
  TypeMeta typeMeta() const { return TypeMeta(dtype_); }
  TensorOptions options() const { return TensorOptions(dtype_).device(device_); }
  operator TensorOptions() const { return options(); }
  /// Such as `CPUFloatType`.
  std::string toString() const;
  bool operator==(const DeprecatedTypeProperties&) const = default;

 private:
  DeviceType device_;
  ScalarType dtype_;
};
std::ostream& operator<<(std::ostream& stream, DeprecatedTypeProperties type);

inline TensorOptions dtype(ScalarType type) { return type; }
template <class T>
TensorOptions dtype() {
  return kDtypeOf<T>;
}
inline TensorOptions device(Device device) { return device; }
inline TensorOptions layout(Layout layout) { return layout; }
inline TensorOptions memory_format(MemoryFormat format) { return format; }
inline TensorOptions requires_grad(bool on = true) { return TensorOptions().requires_grad(on); }

std::ostream& operator<<(std::ostream& stream, const TensorOptions& options);

}  // namespace pullback
#pragma GCC visibility pop
