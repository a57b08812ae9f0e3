#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>

#pragma GCC visibility push(default)
namespace pullback {

/// `Sim` is a simulated accelerator. `MPS` exists so that programs that mention it compile.
enum class DeviceType : int8_t { CPU, CUDA, Sim, MPS };
using DeviceIndex = int8_t;

inline constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA, kSim = DeviceType::Sim,
                            kMPS = DeviceType::MPS;

/// The most devices of one type.
inline constexpr int kMaxDevices = 16;

/// Where a tensor lives. An accelerator without an index means the thread's current one.
class Device {
 public:
  constexpr Device(DeviceType type) : type_(type) {}
  Device(DeviceType type, int64_t index);
  /// Parses `cpu`, `cuda`, `cuda:1`, `sim:0`.
  Device(const std::string& text);
  Device(const char* text) : Device(std::string(text)) {}

  constexpr DeviceType type() const { return type_; }
  constexpr DeviceIndex index() const { return index_; }
  constexpr bool has_index() const { return index_ >= 0; }
  constexpr bool is_cpu() const { return type_ == kCPU; }
  constexpr bool is_cuda() const { return type_ == kCUDA; }
  constexpr bool is_sim() const { return type_ == kSim; }
  constexpr bool is_mps() const { return type_ == kMPS; }
  void set_index(int64_t index) { *this = Device(type_, index); }
  std::string str() const;

  friend constexpr bool operator==(Device a, Device b) = default;

 private:
  DeviceType type_;
  DeviceIndex index_ = -1;
};

std::ostream& operator<<(std::ostream& stream, DeviceType type);
std::ostream& operator<<(std::ostream& stream, Device device);

}  // namespace pullback
#pragma GCC visibility pop
