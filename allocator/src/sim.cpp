// The simulated accelerator. Its memory is the host's, under a budget, and each of its streams is a host thread.

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <exception>
#include <new>
#include <system_error>
#include <thread>
#include <utility>

#include "pullback/allocator/accelerator.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/allocator/internal/stream_observer.h"
#include "pullback/core/internal/check.h"
#include "pullback/core/internal/entry.h"
#include "pullback/core/internal/global_mutex.h"
#include "pullback/core/internal/pool_depot.h"
#include "runtime.h"

namespace pullback {

constinit std::atomic<void (*)(Stream, CallSite, Instant, Instant)> stream_observer{nullptr};

namespace {

// As on a GPU, a host that runs this far ahead of a stream waits for it.
constexpr uint64_t kQueueDepth = 1024;
constexpr int64_t kLongestDelay = 1'000'000;

constinit std::atomic<int> sim_devices{4};
constinit std::atomic<int64_t> max_delay{0};
constinit std::atomic<uint64_t> delay_seed{0};
constinit std::atomic<bool> process_is_exiting{false};

uint64_t scramble(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

// Most work runs at once, so that a delayed stream is overtaken by the others.
void delay(Stream stream, uint64_t position) {
  const int64_t longest = max_delay;
  if (longest == 0) return;
  const uint64_t queue = stream.device_index() * kStreamsPerDevice + stream.id() + 1;
  const uint64_t bits = scramble(scramble(delay_seed + queue * 0x9e3779b97f4a7c15) + position);
  if (bits % 4 == 0) std::this_thread::sleep_for(std::chrono::microseconds(bits / 4 % (longest + 1)));
}

struct Job {
  std::function<void()> work;
  CallSite site;
  bool is_wait;
  bool updates = false;
};

struct Queue {
  std::deque<Job> jobs;
  std::condition_variable has_job, has_advanced;
  std::exception_ptr failure;
  bool has_thread = false;
};

class SimDevice final : public Runtime {
 public:
  void set_budget(size_t bytes) { budget_ = bytes; }

  // The device's allocator makes these two calls, one at a time.
  void* reserve(size_t bytes) noexcept override {
    void* memory = reserved_ + bytes <= budget_ ? host_memory().reserve(bytes) : nullptr;
    if (memory) reserved_ += bytes;
    return memory;
  }
  void release(void* memory, size_t bytes) noexcept override {
    host_memory().release(memory, bytes);
    reserved_ -= bytes;
  }

  Mark mark(Stream stream) noexcept override { return {stream, issued_[stream.id()]}; }
  bool has_passed(Mark mark) noexcept override { return done_[mark.stream.id()] >= mark.position; }

  void await(Mark mark) noexcept override {
    if (has_passed(mark)) return;
    std::unique_lock lock(mutex_);
    queues_[mark.stream.id()]->has_advanced.wait(lock, [&] { return has_passed(mark); });
  }

  void check(Stream stream) override {
    check_not_lost(stream.device());
    std::unique_lock lock(mutex_);
    if (Queue* queue = queues_[stream.id()]; queue && queue->failure)
      std::rethrow_exception(std::exchange(queue->failure, nullptr));
    if (!bad_index_) return;
    // All that was queued while the fault was pending finishes first, so none of it updates anything.
    lock.unlock(), await_all(stream.device()), lock.lock();
    if (bad_index_) std::rethrow_exception(std::exchange(bad_index_, nullptr));
  }

  void wait(Stream stream, Mark mark) override {
    push(stream, {[mark] { runtime_of(mark.stream.device()).await(mark); }, caller.site, true});
  }

  void copy(Stream stream, void* to, const void* from, size_t bytes) override {
    push(stream, {[=] { std::memcpy(to, from, bytes); }, caller.site, false});
  }

  void push(Stream stream, Job job);
  void await_all(Device device) noexcept;
  void forget_threads() noexcept;

 private:
  void serve(Stream stream, Queue& queue);
  void check_not_lost(Device device) const {
    PULLBACK_CHECK(!lost_, DeviceError,
                   "{} had unfinished work when this process was forked, and it is lost. Synchronize before fork.",
                   device);
  }

  std::atomic<size_t> budget_{size_t{4} << 30};
  size_t reserved_ = 0;
  std::atomic<uint64_t> issued_[kStreamsPerDevice] = {}, done_[kStreamsPerDevice] = {};
  bool lost_ = false;
  std::exception_ptr bad_index_;  // As on a GPU, it belongs to the device and not to a stream.
  std::mutex& mutex_ = new_global_mutex();
  Queue* queues_[kStreamsPerDevice] = {};
};

SimDevice* all_devices() {
  static SimDevice* const devices = [] {
    auto* made = new SimDevice[kMaxDevices];
    pthread_atfork(nullptr, nullptr, [] {
      for (int index = 0; index < kMaxDevices; ++index) all_devices()[index].forget_threads();
    });
    return made;
  }();
  return devices;
}

// No kernel may be running while libraries are torn down. Work that arrives later is waited for at once.
void finish_work_before_exit() {
  process_is_exiting = true;
  for (int index = 0; index < kMaxDevices; ++index) all_devices()[index].await_all(Device(kSim, index));
}

void SimDevice::push(Stream stream, Job job) {
  [[maybe_unused]] static const int registered = std::atexit(finish_work_before_exit);
  check_not_lost(stream.device());
  const int id = stream.id();
  std::unique_lock lock(mutex_);
  Queue& queue = *(queues_[id] ? queues_[id] : queues_[id] = new Queue);
  if (!queue.has_thread) {
    try {
      std::thread([this, stream, &queue] { serve(stream, queue); }).detach();
    } catch (const std::system_error& error) {
      fail<DeviceError>("{} cannot start a thread for stream {}: {}.", stream.device(), id, error.what());
    }
    queue.has_thread = true;
  }
  queue.has_advanced.wait(lock, [&] { return issued_[id] - done_[id] < kQueueDepth; });
  queue.jobs.push_back(std::move(job));
  const Mark end{stream, ++issued_[id]};
  lock.unlock();
  queue.has_job.notify_one();
  if (process_is_exiting) await(end);
}

void SimDevice::serve(Stream stream, Queue& queue) {
  std::unique_lock lock(mutex_);
  for (;;) {
    queue.has_job.wait(lock, [&] { return !queue.jobs.empty(); });
    Job job = std::move(queue.jobs.front());
    queue.jobs.pop_front();
    if (job.updates && (queue.failure || bad_index_)) job.work = [] {};
    lock.unlock();

    std::exception_ptr failure, bad_index;
    try {
      const SiteScope site(job.site);
      if (!job.is_wait) delay(stream, done_[stream.id()]);
      const auto observer = job.is_wait ? nullptr : stream_observer.load();
      const Instant start = observer ? Instant::clock::now() : Instant();
      std::exchange(job.work, nullptr)();
      if (observer) observer(stream, job.site, start, Instant::clock::now());
    } catch (const IndexError&) {
      bad_index = std::current_exception();
    } catch (...) {
      failure = std::current_exception();
    }
    // This thread frees what others allocate, so its free lists would only grow.
    if (done_[stream.id()] % 64 == 0) pool::share_cached_blocks();

    lock.lock();
    if (!queue.failure) queue.failure = std::move(failure);
    if (!bad_index_) bad_index_ = std::move(bad_index);
    ++done_[stream.id()];
    queue.has_advanced.notify_all();
  }
}

void SimDevice::await_all(Device device) noexcept {
  for (int id = 0; id < kStreamsPerDevice; ++id) await(mark(Stream(device, id)));
}

// A forked child has none of the threads. Their condition variables still count them, so those are made anew.
void SimDevice::forget_threads() noexcept {
  for (int id = 0; id < kStreamsPerDevice; ++id) {
    Queue* queue = queues_[id];
    if (!queue) continue;
    lost_ |= done_[id].exchange(issued_[id]) != issued_[id];
    queue->has_thread = false;
    new (&queue->has_job) std::condition_variable;
    new (&queue->has_advanced) std::condition_variable;
  }
}

}  // namespace

Runtime& sim_runtime(DeviceIndex index) { return all_devices()[index]; }

void enqueue(Device device, std::function<void()> work, bool updates) {
  if (device.is_cpu()) return work();
  PULLBACK_CHECK(device.is_sim(), DeviceError, "this kernel has no form for {}. Compute the op on the CPU.", device);
  const Stream stream = current_stream(device);
  all_devices()[stream.device_index()].push(stream, {std::move(work), caller.site, false, updates});
}

int sim::device_count() { return sim_devices; }

void sim::set_device_count(int count) {
  PULLBACK_CHECK(count >= 0 && count <= kMaxDevices, ValueError, "there can be 0 to {} simulated devices, not {}.",
                 kMaxDevices, count);
  sim_devices = count;
}

void sim::set_memory_budget(size_t bytes, std::optional<Device> device) {
  PULLBACK_CHECK(!device || device->is_sim(), DeviceError, "{} has no budget to set: only sim devices do.", *device);
  if (device) return all_devices()[resolve(*device).index()].set_budget(bytes);
  for (int index = 0; index < kMaxDevices; ++index) all_devices()[index].set_budget(bytes);
}

void sim::set_delays(int64_t max_microseconds, uint64_t seed) {
  PULLBACK_CHECK(max_microseconds >= 0 && max_microseconds <= kLongestDelay, ValueError,
                 "the longest delay must be from 0 to {} microseconds, not {}.", kLongestDelay, max_microseconds);
  delay_seed = seed;
  max_delay = max_microseconds;
}

}  // namespace pullback
