// Every call to oneTBB. The packaged library is invisible to ThreadSanitizer, so this file is built without it and
// tells it what orders the tasks.
#include "parallel/tbb.h"

#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/task_group.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "pullback/core/internal/container.h"
#include "pullback/core/internal/global_mutex.h"
#include "pullback/core/internal/pool.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/task_group.h"

#ifdef PULLBACK_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

namespace pullback::kernels {
namespace {

#ifdef PULLBACK_THREAD_SANITIZER
void release(void* point) { __tsan_release(point); }
void acquire(void* point) { __tsan_acquire(point); }
#else
void release(void*) {}
void acquire(void*) {}
#endif

// Note [An arena for each call]
// A call borrows an arena that no other call is in, so a thread that waits can find only its own call's tasks: it never
// runs a stranger's under its locks and modes, and no caller queues behind another. TBB moves its pool's workers among
// these arenas and the program's own, which come first: a training loop never pauses, and would keep a lone worker.
//
// Where more threads are wanted than the pool has, the rest are ours, since the pool's limit belongs to the program.
// An accelerator's worker is always one of these: the pool may have no thread at all.
struct Arena {
  Arena(int threads, int from_pool, int own)
      : threads(threads),
        reserved(std::max(2, own + 1)),
        slots(from_pool + reserved, reserved, tbb::task_arena::priority::low) {
    slots.initialize();
  }

  // Waits for a task that is never submitted, and runs the arena's other tasks meanwhile.
  void add_own_thread() {
    std::thread([this] {
      slots.execute([] {
        tbb::task_group group;
        const tbb::task_handle never = group.defer([] {});
        group.wait();
      });
    }).detach();
  }

  const int threads;
  const int reserved;  // With only one, TBB would lend a worker for enqueued tasks although none was asked for.
  tbb::task_arena slots;
  Arena* next_spare = nullptr;
};

constinit std::atomic<bool> forked{false};

// No arena is ever destroyed: backward may run from the destructor of a static.
struct Arenas {
  Arenas() {
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    release(this);
  }

  std::mutex& mutex = new_global_mutex();
  Arena* spare = nullptr;
  std::atomic<Arena*> of_device[2][kMaxDevices] = {};
};

Arenas& arenas() {
  static Arenas& all = *new Arenas;
  acquire(&all);
  return all;
}

Arena* take_spare(int threads) {
  const std::lock_guard lock(arenas().mutex);
  for (Arena** link = &arenas().spare; *link; link = &(*link)->next_spare)
    if ((*link)->threads == threads) return std::exchange(*link, (*link)->next_spare);

  constexpr int kMaxOwnThreads = 16;  // Beyond the cores, threads serve only to try code on a small machine.
  const int from_pool = std::min(threads, tbb::info::default_concurrency()) - 1;
  const int own = std::min(threads - 1 - from_pool, kMaxOwnThreads);
  auto* arena = new Arena(threads, from_pool, own);
  try {
    for (int i = 0; i < own; ++i) arena->add_own_thread();
  } catch (const std::system_error&) {
    // The system has no thread to spare, and the others can do the work.
  }
  return arena;
}

void give_back(Arena* arena) {
  if (!arena || forked) return;
  const std::lock_guard lock(arenas().mutex);
  arena->next_spare = std::exchange(arenas().spare, arena);
}

// The arena that this thread keeps between its calls, and the one whose task it is running.
PULLBACK_THREAD_LOCAL Arena* kept = nullptr;
PULLBACK_THREAD_LOCAL Arena* joined = nullptr;

class Lease {
 public:
  explicit Lease(int threads) : arena_(kept && kept->threads == threads ? std::exchange(kept, nullptr) : nullptr) {
    if (arena_) return;
    struct Returner {
      ~Returner() { give_back(std::exchange(kept, nullptr)); }
    };
    thread_local const Returner returner;
    arena_ = take_spare(threads);
  }
  Lease(const Lease&) = delete;
  ~Lease() { give_back(std::exchange(kept, arena_)); }

  Arena* get() const { return arena_; }

 private:
  Arena* arena_;
};

Arena& arena_of(Device device) {
  std::atomic<Arena*>& place = arenas().of_device[device.is_sim()][device.index()];
  if (Arena* arena = place.load(std::memory_order_acquire)) return *arena;
  const std::lock_guard lock(arenas().mutex);
  if (!place) {
    auto arena = std::make_unique<Arena>(1, 0, 1);
    arena->add_own_thread();
    place = arena.release();
  }
  return *place;
}

// Nothing that is cancelled elsewhere can make these tasks skip their work, and they round as their caller does.
tbb::task_group_context own_context() {
  return {tbb::task_group_context::isolated, tbb::task_group_context::fp_settings};
}

}  // namespace

int available_cores() { return std::min(tbb::info::default_concurrency(), container::cpu_limit()); }

void run_ranges(int threads, int64_t count, FunctionRef<void(int64_t, int64_t)> body) {
  char start = 0, end = 0;
  tbb::task_group_context context = own_context();
  const auto range_task = [&](const tbb::blocked_range<int64_t>& range) {
    acquire(&start);
    body(range.begin(), range.end());
    release(&end);
  };
  const auto loop = [&] { tbb::parallel_for(tbb::blocked_range<int64_t>(0, count), range_task, context); };
  release(&start);
  if (joined && joined->threads == threads)
    tbb::this_task_arena::isolate(loop);  // No other node may start under this one.
  else
    Lease(threads).get()->slots.execute(loop);
  acquire(&end);
}

struct TaskGroup::State {
  State(int threads, FunctionRef<void(uint32_t)> task) : cpu(threads), task(task) {}

  const Lease cpu;
  const FunctionRef<void(uint32_t)> task;
  tbb::task_group_context context = own_context(), gate_context = own_context();
  tbb::task_group tasks{context}, gate{gate_context};
  std::mutex gate_mutex;
  tbb::task_handle holds_gate;  // A wait for `gate` ends when this is dropped.
  char start = 0, end = 0;
};

TaskGroup::TaskGroup(int threads, FunctionRef<void(uint32_t)> task) : state_(new State(threads, task)) {}
TaskGroup::~TaskGroup() = default;

bool TaskGroup::is_available() { return !forked.load(std::memory_order_relaxed); }

void TaskGroup::run_and_wait(FunctionRef<void()> body) {
  state_->cpu.get()->slots.execute([&] {
    Arena* const outer = std::exchange(joined, state_->cpu.get());
    body();
    state_->tasks.wait();
    joined = outer;
  });
  acquire(&state_->end);
}

void TaskGroup::spawn(Device device, uint32_t number) {
  State& state = *state_;
  Arena& arena = device.is_cpu() ? *state.cpu.get() : arena_of(device);
  tbb::task_handle task = state.tasks.defer([&state, on_cpu = device.is_cpu(), number] {
    Arena* const outer = std::exchange(joined, on_cpu ? state.cpu.get() : nullptr);
    acquire(&state.start);
    state.task(number);
    release(&state.end);
    joined = outer;
  });
  release(&state.start);
  joined == &arena ? state.tasks.run(std::move(task)) : arena.slots.enqueue(std::move(task));
}

void TaskGroup::wait_until(FunctionRef<bool()> ready) {
  for (;; state_->gate.wait()) {
    const std::lock_guard lock(state_->gate_mutex);
    if (ready()) return;
    state_->holds_gate = state_->gate.defer([] {});
  }
}

void TaskGroup::notify() {
  const std::lock_guard lock(state_->gate_mutex);
  state_->holds_gate = {};
}

}  // namespace pullback::kernels
