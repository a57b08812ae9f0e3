// Decides which thread runs each step of a pass, and when.
#include <algorithm>
#include <atomic>
#include <exception>
#include <queue>
#include <thread>

#include "backward/pass.h"
#include "backward/thread_stack.h"
#include "pullback/core/internal/pool_depot.h"
#include "pullback/engine/internal/access_log.h"
#include "pullback/engine/internal/tracer.h"
#include "pullback/kernels/internal/dispatch.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/task_group.h"

namespace pullback::autograd {
namespace {

constexpr uint32_t kNone = Plan::kNone;

// True for whoever takes the last one.
bool count_down(uint8_t& count) { return __atomic_sub_fetch(&count, 1, __ATOMIC_ACQ_REL) == 0; }

// A step whose gradients are complete runs in place if it is cheap, and is otherwise a task in its device's arena.
//
// Note [Sums keep the plan's order]
// The links into a step form a chain in the plan's order. A link's gradient is added once it has arrived and the one
// before it has been added, by whichever thread brings about the second of the two. So a sum has one writer at a time
// without a lock, and its bits do not depend on timing.
//
// Note [The user's code needs no locks]
// On each device, the steps that run hooks or Functions form a chain too, in which each waits for the one before. An
// accelerator has one worker. The CPU's chain is walked by the caller, which runs tasks while its next step is not
// ready.
class Executor {
 public:
  Executor(Pass& pass, int cpu_threads)
      : pass_(pass),
        plan_(pass.plan()),
        shares_cpu_(cpu_threads > 1),
        waits_(plan_.steps.size()),
        arrivals_(plan_.links.size()),
        tasks_(cpu_threads, as_task_) {
    uint32_t next_user_code[2][kMaxDevices];
    std::fill_n(next_user_code[0], kMaxDevices, kNone), std::fill_n(next_user_code[1], kMaxDevices, kNone);
    pool::Vector<uint32_t> first_link(plan_.steps.size(), kNone);
    for (auto position = plan_.order.rbegin(); position != plan_.order.rend(); ++position) {
      const Plan::Step& step = plan_.steps[*position];
      if (Wait& wait = waits_[*position]; step.node->runs_user_code()) {
        const Device device = device_of(*position);
        wait.is_callers = device.is_cpu();
        uint32_t& chain = wait.is_callers ? first_of_caller_ : next_user_code[device.is_sim()][device.index()];
        wait.next_user_code = std::exchange(chain, *position);
        if (!wait.is_callers && wait.next_user_code != kNone) ++waits_[wait.next_user_code].blockers;
      }
      for (uint32_t link = step.first_link + step.node->num_outputs(); link-- > step.first_link;) {
        if (plan_.links[link] == kNone) continue;
        arrivals_[link].producer = *position;
        arrivals_[link].next = std::exchange(first_link[plan_.links[link]], link);
        if (arrivals_[link].next != kNone) ++arrivals_[arrivals_[link].next].blockers;
      }
    }
  }

  // The first exception wins, and is rethrown once every task has ended.
  void run() {
    tasks_.run_and_wait([this] {
      drive(0);
      for (uint32_t step = first_of_caller_; step != kNone && !failed_; step = waits_[step].next_user_code) {
        const auto is_ready = [&] { return failed_ || __atomic_load_n(&waits_[step].blockers, __ATOMIC_ACQUIRE) == 0; };
        tasks_.wait_until(is_ready);
        drive(step);
      }
    });
    pool::share_cached_blocks();
    if (error_) std::rethrow_exception(error_);
  }

 private:
  struct Wait {
    uint8_t blockers = 1;  // Its sums, and on an accelerator perhaps the user's code before it.
    bool is_callers = false;
    uint32_t next_user_code = kNone;
  };

  struct Arrival {
    Tensor grad;
    const Node* part = nullptr;
    uint32_t producer = kNone;
    uint32_t next = kNone;
    uint8_t blockers = 1;  // The gradient, and perhaps the link before it.
  };

  Device device_of(uint32_t step) const { return plan_.steps[step].node->stream().device(); }

  // Runs a step, and then those that it frees and this thread keeps, newest first. Of the CPU's costly steps it keeps
  // one at a time. Nothing may leave it: TBB would cancel the group.
  void drive(uint32_t first) noexcept {
    try {
      const Pass::Scope scope(pass_);
      const Device device = device_of(first);
      Pass::Results results;
      std::priority_queue<uint32_t, pool::Vector<uint32_t>, std::greater<>> ranks;
      pool::Vector<uint32_t> freed;
      for (ranks.push(plan_.steps[first].rank); !ranks.empty() && !failed_.load(std::memory_order_relaxed);) {
        const uint32_t step = plan_.order[ranks.top()];
        ranks.pop();
        pass_.run(step, results);
        freed.clear();
        send(step, results, freed);
        const auto cheap_first = [&](uint32_t i) { return std::pair(plan_.steps[i].costly, plan_.steps[i].rank); };
        std::sort(freed.begin(), freed.end(), [&](uint32_t a, uint32_t b) { return cheap_first(a) < cheap_first(b); });
        for (const uint32_t next : freed) {
          const bool is_shared = shares_cpu_ && device.is_cpu() && plan_.steps[next].costly && !ranks.empty();
          if (waits_[next].is_callers)
            tasks_.notify();
          else if (is_shared || device_of(next) != device)
            tasks_.spawn(device_of(next), next);
          else
            ranks.push(plan_.steps[next].rank);
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
      tasks_.notify();
    }
  }

  void send(uint32_t step, Pass::Results& results, pool::Vector<uint32_t>& freed) {
    const auto unblock = [&](uint32_t next) {
      if (count_down(waits_[next].blockers)) freed.push_back(next);
    };
    for (uint32_t edge = 0; edge < results.grads.size(); ++edge) {
      uint32_t link = plan_.steps[step].first_link + edge;
      const uint32_t consumer = plan_.links[link];
      if (consumer == kNone) continue;
      arrivals_[link].grad = std::move(results.grads[edge]);
      arrivals_[link].part = results.part;
      for (; link != kNone && count_down(arrivals_[link].blockers); link = arrivals_[link].next) {
        Arrival& arrival = arrivals_[link];
        const Plan::Step& producer = plan_.steps[arrival.producer];
        if (arrival.grad.defined())
          pass_.deliver(producer, link - producer.first_link, std::move(arrival.grad), arrival.part);
      }
      if (link == kNone) unblock(consumer);
    }
    if (!waits_[step].is_callers && waits_[step].next_user_code != kNone) unblock(waits_[step].next_user_code);
  }

  Pass& pass_;
  const Plan& plan_;
  const bool shares_cpu_;
  pool::Vector<Wait> waits_;
  pool::Vector<Arrival> arrivals_;
  uint32_t first_of_caller_ = kNone;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;

  // A task frees blocks that other threads allocated, and would hoard them.
  const std::function<void(uint32_t)> as_task_ = [this](uint32_t step) { drive(step), pool::share_surplus_blocks(); };
  kernels::TaskGroup tasks_;
};

// Where no step would be a task, the plan's order is the schedule and needs no counters.
void run_in_place(Pass& pass) {
  const Pass::Scope scope(pass);
  Pass::Results results;
  pass.keep_order();
  for (const uint32_t step : pass.plan().order) {
    pass.run(step, results);
    pass.deliver_all(step, results);
  }
}

bool stack_is_low() {
  constexpr size_t kReserve = 512 << 10;
  const auto [lowest, size] = own_stack();
  return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) < lowest + std::min(kReserve, size / 2);
}

void run_on_fresh_stack(Pass& pass) {
  std::exception_ptr error;
  std::thread([&, tracer = innermost_tracer, observer = kernels::KernelObserver::innermost] {
    innermost_tracer = tracer, kernels::KernelObserver::innermost = observer;
    try {
      run_in_place(pass);
    } catch (...) {
      error = std::current_exception();
    }
  }).join();
  if (error) std::rethrow_exception(error);
}

}  // namespace

// Note [A nested pass stays on its thread]
// It does so for every device: the user may hold a lock, and two workers that waited for each other's devices would
// deadlock. So does a pass that is being traced.
void execute(Pass& pass) {
  if (modes.pass || innermost_tracer || pass.has_region())
    return stack_is_low() ? run_on_fresh_stack(pass) : run_in_place(pass);
  const int threads = pass.plan().num_costly < 2 || AccessLog::any_may_rewind() ? 1 : kernels::available_threads();
  const bool shares_cpu = threads > 1 && pass.plan().has_costly_branches();
  if (!shares_cpu && !(pass.uses_accelerators() && kernels::TaskGroup::is_available())) return run_in_place(pass);
  Executor(pass, shares_cpu ? threads : 1).run();
}

}  // namespace pullback::autograd
