// Every call to oneTBB is here, since this file is built without ThreadSanitizer.
#include "tbb_tasks.h"

#include <oneapi/tbb/info.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "pullback/kernels/internal/arena.h"

namespace pullback::arena {
namespace {

struct CpuArena {
  // Slots for threads of our own, when more are asked for than TBB's pool holds. Raising the pool's limit would take
  // a global_control, which belongs to the program and not to a library.
  static constexpr int kOwnThreads = 64;

  const int pool_threads = available_cores() - 1;
  std::atomic<int> own_threads{0};
  tbb::task_arena arena{std::max(pool_threads, 1) + kOwnThreads, kOwnThreads};

  void grow(int concurrency) {
    const int wanted = std::min(concurrency - pool_threads, kOwnThreads);
    for (int have = own_threads.load(); have < wanted;)
      if (own_threads.compare_exchange_weak(have, have + 1)) std::thread([this] { serve_forever(); }).detach();
  }

  // Waits for a task that is never submitted, and runs the arena's other tasks meanwhile.
  void serve_forever() {
    arena.execute([] {
      tbb::task_group group;
      const tbb::task_handle never = group.defer([] {});
      group.wait();
    });
  }
};

}  // namespace

int available_cores() { return tbb::info::default_concurrency(); }

void spawn(void (*task)() noexcept, int concurrency) {
  static CpuArena& cpu = *new CpuArena;
  cpu.grow(concurrency);
  cpu.arena.enqueue([task] { task(); });
}

struct DeviceArena::State {
  tbb::task_arena arena{1, 1};
};

DeviceArena::DeviceArena() : state_(new State) {}
DeviceArena::~DeviceArena() { delete state_; }

void DeviceArena::run(FunctionRef<void()> task) {
  state_->arena.execute([&] { tbb::task_group().run_and_wait([&] { task(); }); });
}

}  // namespace pullback::arena
