#include "pullback/allocator/stream.h"

#include <atomic>
#include <cstring>

#include "cuda_backend.h"
#include "pullback/allocator/accelerator.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/core/internal/check.h"
#include "pullback/core/internal/entry.h"
#include "runtime.h"

namespace pullback {
namespace {

PULLBACK_THREAD_LOCAL StreamState own_streams{};

DeviceIndex& current_index(DeviceType type) { return own_streams.devices[type == kSim]; }
uint8_t& current_id(Device device) { return own_streams.streams[device.is_sim()][device.index()]; }

Event end_of(Stream stream) {
  Event event;
  event.record(stream);
  return event;
}

}  // namespace

StreamState& StreamState::current() { return own_streams; }

int device_count(DeviceType type) {
  if (type == kCUDA) return cuda_backend() ? cuda_backend()->device_count() : 0;
  return type == kCPU ? 1 : type == kSim ? sim::device_count() : 0;
}

Device resolve_accelerator(Device device) {
  PULLBACK_CHECK(device.is_sim() || (device.is_cuda() && cuda_backend()), DeviceError,
                 "{} is not available: {}. Choose the device by {}::is_available(), or use the simulated accelerator "
                 "\"sim\".",
                 device, device.is_cuda() ? why_no_cuda() : "pullback has no Metal back end", Device(device.type()));
  if (!device.has_index()) device.set_index(current_index(device.type()));
  const int count = device_count(device.type());
  PULLBACK_CHECK(device.index() < count, DeviceError, "{} does not exist: there are {} {}.", device, count,
                 device.is_sim() ? "simulated devices. sim::set_device_count makes more" : "visible GPUs");
  return device;
}

Stream resolve(Stream stream) {
  const int count = stream.device().is_cpu() ? 1 : kStreamsPerDevice;
  PULLBACK_CHECK(stream.id() < count, DeviceError, "{} has no stream {}: the id must be below {}.", stream.device(),
                 int{stream.id()}, count);
  return Stream(resolve(stream.device()), stream.id());
}

Device current_device(DeviceType type) {
  return type == kCPU || type == kMPS ? Device(type) : Device(type, current_index(type));
}

void set_current_device(Device device) {
  if (!device.is_cpu()) current_index(device.type()) = resolve(device).index();
}

Stream current_stream(Device device) { return own_streams.of(resolve(device)); }

void set_current_stream(Stream stream) {
  stream = resolve(stream);
  if (!stream.device().is_cpu()) current_id(stream.device()) = stream.id();
}

Stream default_stream(Device device) { return Stream(resolve(device)); }

Stream stream_from_pool(Device device) {
  static constinit std::atomic<unsigned> turns[2][kMaxDevices] = {};
  if (device.is_cpu()) return Stream(device);
  device = resolve(device);
  return Stream(device, 1 + turns[device.is_sim()][device.index()]++ % (kStreamsPerDevice - 1));
}

void synchronize(Device device) {
  PULLBACK_ENTRY();
  if (device.is_cpu()) return;
  device = resolve(device);
  Runtime& runtime = runtime_of(device);
  for (int id = 0; id < kStreamsPerDevice; ++id) runtime.await(runtime.mark(Stream(device, id)));
  for (int id = 0; id < kStreamsPerDevice; ++id) runtime.check(Stream(device, id));
  if (device.is_cuda()) cuda_backend()->synchronize(device.index());
}

bool Stream::query() const { return end_of(*this).query(); }
void Stream::synchronize() const { end_of(*this).synchronize(); }
void Stream::wait_stream(Stream other) const { end_of(other).block(*this); }

void Event::record(Stream stream) {
  stream_ = resolve(stream);
  if (!stream.device().is_cpu()) position_ = runtime_of(stream_->device()).mark(*stream_).position;
}

bool Event::query() const {
  return !stream_ || stream_->device().is_cpu() || runtime_of(stream_->device()).has_passed({*stream_, position_});
}

void Event::synchronize() const {
  if (!stream_ || stream_->device().is_cpu()) return;
  Runtime& runtime = runtime_of(stream_->device());
  runtime.await({*stream_, position_});
  runtime.check(*stream_);
}

void Event::block(Stream stream) const {
  stream = resolve(stream);
  // Only the host can order the streams of two kinds of device.
  if (stream.device().is_cpu() || (stream_ && stream_->device().type() != stream.device().type())) return synchronize();
  if (stream != stream_ && !query()) runtime_of(stream.device()).wait(stream, {*stream_, position_});
}

DeviceGuard::DeviceGuard(Device device) : original_(current_device(device.type())) { set_current_device(device); }

DeviceGuard::~DeviceGuard() {
  if (!original_.is_cpu()) current_index(original_.type()) = original_.index();
}

StreamGuard::StreamGuard(Stream stream) : device_(stream.device()), original_(current_stream(stream.device())) {
  set_current_stream(stream);
}

StreamGuard::~StreamGuard() {
  if (!original_.device().is_cpu()) current_id(original_.device()) = original_.id();
}

void copy_between_devices(Address to, Address from, size_t nbytes, bool non_blocking) {
  if (nbytes == 0) return;
  const Stream source = current_stream(from.device), target = current_stream(to.device);
  const Stream carrier = from.device.is_cpu() || (from.device.is_sim() && to.device.is_cuda()) ? target : source;
  if (carrier.device().is_cpu()) return void(std::memcpy(to.data, from.data, nbytes));

  const bool between_accelerators = !from.device.is_cpu() && !to.device.is_cpu();
  const Stream other = carrier == source ? target : source;
  if (between_accelerators) carrier.wait_stream(other);
  runtime_of(carrier.device()).copy(carrier, to.data, from.data, nbytes);
  if (between_accelerators)
    other.wait_stream(carrier);
  else if (!non_blocking)
    carrier.synchronize();
}

}  // namespace pullback
