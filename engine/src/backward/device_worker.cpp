#include "backward/device_worker.h"

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "pullback/core/internal/global_mutex.h"
#include "pullback/kernels/internal/arena.h"

namespace pullback::autograd {
namespace {

// Never destroyed: backward may run from the destructor of a static.
class DeviceWorker {
 public:
  DeviceWorker() {
    std::thread([this] { serve(); }).detach();
  }

  void post(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    posted_.notify_one();
  }

 private:
  void serve() {
    for (;;) {
      std::unique_lock lock(mutex_);
      posted_.wait(lock, [&] { return !tasks_.empty(); });
      const std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      arena_.run(task);
    }
  }

  arena::DeviceArena arena_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> tasks_;
};

DeviceWorker& worker_of(Device device) {
  static std::mutex& mutex = new_global_mutex();
  static constinit DeviceWorker* workers[2][kMaxDevices] = {};
  const std::lock_guard lock(mutex);
  DeviceWorker*& worker = workers[device.is_sim()][device.index()];
  if (!worker) worker = new DeviceWorker;
  return *worker;
}

}  // namespace

void post_to_worker(Device device, std::function<void()> task) { worker_of(device).post(std::move(task)); }

}  // namespace pullback::autograd
