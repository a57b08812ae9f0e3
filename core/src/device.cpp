#include "pullback/core/device.h"

#include <charconv>
#include <ostream>
#include <string_view>

#include "pullback/core/internal/check.h"

namespace pullback {
namespace {

constexpr const char* kTypeNames[] = {"cpu", "cuda", "sim", "mps"};

const char* name_of(DeviceType type) { return kTypeNames[static_cast<int>(type)]; }

Device parse(const std::string& text) {
  const size_t colon = text.find(':');
  for (const DeviceType type : {kCPU, kCUDA, kSim, kMPS}) {
    if (std::string_view(text).substr(0, colon) != name_of(type)) continue;
    if (colon == std::string::npos) return type;
    uint32_t index = 0;
    const char* end = text.data() + text.size();
    const auto [stop, problem] = std::from_chars(text.data() + colon + 1, end, index);
    if (problem == std::errc() && stop == end) return {type, index};
  }
  fail<DeviceError>("\"{}\" names no device. Write cpu, cuda, cuda:N, sim or sim:N.", text.substr(0, 100));
}

}  // namespace

// The CPU is one device, so `cpu:0` equals `cpu`.
Device::Device(DeviceType type, int64_t index) : type_(type), index_(type == kCPU ? -1 : static_cast<int8_t>(index)) {
  const int count = type == kCPU ? 1 : kMaxDevices;
  PULLBACK_CHECK(index >= -1 && index < count, DeviceError, "{}:{} is out of range: the index must be below {}.",
                 name_of(type), index, count);
}

Device::Device(const std::string& text) : Device(parse(text)) {}

std::string Device::str() const { return has_index() ? message("{}:{}", name_of(type_), int{index_}) : name_of(type_); }
std::string describe(Device device) { return device.str(); }
std::ostream& operator<<(std::ostream& stream, DeviceType type) { return stream << name_of(type); }
std::ostream& operator<<(std::ostream& stream, Device device) { return stream << device.str(); }

}  // namespace pullback
