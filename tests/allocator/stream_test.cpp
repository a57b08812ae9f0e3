#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <future>
#include <thread>
#include <vector>

#include "pullback/allocator/accelerator.h"
#include "pullback/allocator/gpu.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/allocator/memory.h"
#include "pullback/allocator/storage.h"
#include "pullback/core/internal/check.h"
#include "pullback/core/internal/pool.h"
#include "pullback/core/internal/pool_depot.h"
#include "support/testing.h"

using namespace pullback;

namespace {

const Device kFirst("sim:0"), kSecond("sim:1");

void enqueue_on(Stream stream, std::function<void()> work) {
  const StreamGuard guard(stream);
  enqueue(stream.device(), std::move(work));
}

// Holds a stream up until it is opened.
class Gate {
 public:
  explicit Gate(Stream stream) {
    enqueue_on(stream, [opened = promise_.get_future().share()] { opened.wait(); });
  }
  void open() { promise_.set_value(); }

 private:
  std::promise<void> promise_;
};

// The exit status of a child that runs `action`, or -1 if it hangs or crashes.
[[maybe_unused]] int status_of_child(FunctionRef<int()> action) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    std::_Exit(action());
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

}  // namespace

TEST_CASE("a stream runs its work in order, apart from the host and from other streams") {
  const Stream one = stream_from_pool(kFirst), other = stream_from_pool(kFirst);
  CHECK((one != other && one != default_stream(kFirst)));
  std::vector<int> order;
  Gate gate(one);
  for (int i = 0; i < 3; ++i) enqueue_on(one, [&order, i] { order.push_back(i); });
  enqueue_on(other, [&] { order.push_back(-1); });
  other.synchronize();
  CHECK_FALSE(one.query());
  gate.open();
  synchronize(kFirst);
  CHECK(order == std::vector{-1, 0, 1, 2});
}

TEST_CASE("an event orders two devices' streams, and covers only earlier work") {
  const Stream producer = default_stream(kFirst), consumer = default_stream(kSecond);
  int value = 0, seen = 0;
  Event event;
  CHECK(event.query());
  Gate before(producer);
  enqueue_on(producer, [&] { value = 7; });
  event.record(producer);
  Gate after(producer);
  event.block(consumer);
  enqueue_on(consumer, [&] { seen = value; });
  CHECK_FALSE((event.query() || consumer.query()));
  before.open();
  consumer.synchronize();
  CHECK((seen == 7 && event.query() && !producer.query()));
  after.open();
  synchronize(kFirst);
}

TEST_CASE("guards set the current device and stream of their own thread") {
  const Stream side = stream_from_pool(kSecond);
  {
    const StreamGuard guard(side);
    CHECK((current_device(kSim) == kSecond && current_stream(kSim) == side));
    CHECK(std::async(std::launch::async, [] { return current_stream(kSim); }).get() == default_stream(kFirst));
  }
  CHECK((current_device(kSim) == kFirst && current_stream(kSecond) == default_stream(kSecond)));
}

TEST_CASE("a kernel's failure is thrown once, by the next synchronize") {
  enqueue(kFirst, [] { fail<ShapeError>("first"); });
  enqueue(kFirst, [] { fail<ValueError>("second"); });
  enqueue(kFirst, [] { fail<IndexError>("a bad index, which belongs to the device"); });
  CHECK_REFUSED(synchronize(kFirst), ShapeError, "first");
  CHECK_REFUSED(synchronize(kFirst), IndexError, "a bad index");
  CHECK_NOTHROW(synchronize(kFirst));
}

TEST_CASE("a block that another stream uses is reused only when that stream has passed") {
  empty_cache(kFirst);
  const Stream side = stream_from_pool(kFirst);
  Gate gate(side);
  Ref<Storage> shared = Storage::allocate(512, kFirst);
  const void* address = shared->data();
  shared->record_stream(side);
  shared.reset();
  const Ref<Storage> meanwhile = Storage::allocate(512, kFirst);
  CHECK(meanwhile->data() != address);
  CHECK(testing::mentions(memory_snapshot(kFirst), {"draining"}));
  gate.open();
  side.synchronize();
  CHECK(Storage::allocate(512, kFirst)->data() == address);

  const StreamGuard guard(side);
  CHECK(Storage::allocate(512, kFirst)->data() != address);
}

#ifndef PULLBACK_ADDRESS_SANITIZER
TEST_CASE("a stream's thread gives back the small blocks that it frees") {
  const Stream stream = stream_from_pool(kFirst);
  const int64_t before = pool::system_allocations();
  for (int i = 0; i < 1000; ++i) {
    enqueue_on(stream, [block = pool::allocate(4000)] {
      pool::deallocate(pool::allocate(16), 16);  // A thread caches nothing until it has allocated.
      pool::deallocate(block, 4000);
    });
    stream.synchronize();
  }
  CHECK(pool::system_allocations() - before < 200);
}
#endif

TEST_CASE("a full device waits for a draining block instead of failing") {
  const Device device("sim:3");
  sim::set_memory_budget(4096, device);
  const Stream side = stream_from_pool(device);
  Gate gate(side);
  std::atomic<bool> used{false};
  enqueue_on(side, [&] { used = true; });
  Storage::allocate(4096, device)->record_stream(side);
  const std::jthread opener([&] { gate.open(); });
  Storage::allocate(4096, device);
  CHECK(used);
}

TEST_CASE("copies keep their order under random delays") {
  sim::set_delays(200, 5);
  const Ref<Storage> a = Storage::allocate(4, kFirst), b = Storage::allocate(4, kSecond);
  std::vector<int> sent, received(200);
  for (int i = 0; i < 200; ++i) sent.push_back(i);
  for (int i = 0; i < 200; ++i) {
    copy_between_devices({a->data(), kFirst}, {&sent[i], kCPU}, 4, true);
    copy_between_devices({b->data(), kSecond}, {a->data(), kFirst}, 4, false);
    copy_between_devices({&received[i], kCPU}, {b->data(), kSecond}, 4, true);
  }
  synchronize(kSecond);
  sim::set_delays(0);
  CHECK(received == sent);
}

TEST_CASE("a pinned buffer outlives its storage until the copy from it is done") {
  const Ref<Storage> target = Storage::allocate(4, kFirst);
  Gate gate(current_stream(kFirst));
  for (const char* text : {"old", "new"}) {
    const Ref<Storage> pinned = Storage::allocate_pinned(4);
    std::memcpy(pinned->data(), text, 4);
    if (*text == 'n') break;
    copy_between_devices({target->data(), kFirst}, {pinned->data(), kCPU}, 4, true);
    pinned->record_stream(current_stream(kFirst));
  }
  gate.open();
  char arrived[4];
  copy_between_devices({arrived, kCPU}, {target->data(), kFirst}, 4, false);
  CHECK(std::string(arrived) == "old");
  CHECK(pinned_memory_stats().in_use == 0);
}

TEST_CASE("unused pinned memory is given back") {
  Storage::allocate_pinned(1000);
  CHECK(pinned_memory_stats().cached > 0);
  empty_cache();
  CHECK(pinned_memory_stats().cached == 0);
}

TEST_CASE("the number of simulated devices can be set, and other devices cannot be waited for") {
  sim::set_device_count(6);
  CHECK(resolve(Device("sim:5")).index() == 5);
  CHECK_REFUSED(sim::set_device_count(17), ValueError, "0 to 16", "17");
  sim::set_device_count(4);
  CHECK_REFUSED(mps::synchronize(), DeviceError, "mps");
  if (!cuda::is_available()) CHECK_REFUSED(cuda::synchronize(), DeviceError, "cuda is not available");
}

TEST_CASE("devices and streams that do not exist are refused") {
  if (!cuda::is_available()) {
    CHECK(getNumGPUs() == 0);
    CHECK_REFUSED(resolve(kCUDA), DeviceError, "cuda is not available: ", "cuda::is_available()");
    CHECK_REFUSED(cuda::synchronize(), DeviceError, "cuda is not available: ");
  }
  CHECK_FALSE(mps::is_available());
  CHECK_REFUSED(DeviceGuard(kMPS), DeviceError, "mps");
  CHECK_REFUSED(default_stream("sim:4"), DeviceError, "sim:4", "4 simulated devices");
  CHECK_REFUSED(set_current_stream(Stream(kFirst, 32)), DeviceError, "no stream 32");
  CHECK_REFUSED(sim::set_device_count(17), ValueError, "17");
  CHECK_REFUSED(sim::set_delays(-1), ValueError, "-1");
  CHECK_REFUSED(sim::set_memory_budget(1, kCPU), DeviceError, "cpu");
}

// ThreadSanitizer cannot start threads in the child of a process that has some.
#if !defined(__SANITIZE_THREAD__)
TEST_CASE("a forked child uses an idle device, and is refused one that had work") {
  enqueue(kFirst, [] {});
  synchronize(kFirst);
  Gate gate(default_stream(kSecond));
  const int status = status_of_child([] {
    int ran = 0;
    enqueue(kFirst, [&] { ran = 1; });
    synchronize(kFirst);
    return ran + 2 * testing::mentions(testing::error_of([] { synchronize(kSecond); }), {"fork"});
  });
  CHECK(status == 3);
  gate.open();
  synchronize(kSecond);
}

TEST_CASE("a process that exits with work pending finishes it first") {
  const int status = status_of_child([] {
    sim::set_delays(2000, 1);
    for (int i = 0; i < 50; ++i) enqueue(kFirst, [] {});
    enqueue(kFirst, [] { std::_Exit(42); });
    std::exit(0);
    return 1;
  });
  CHECK(status == 42);
}
#endif
