#include "backward/concurrent_run.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <queue>

#include "backward/device_worker.h"
#include "pullback/core/internal/pool_depot.h"
#include "pullback/kernels/internal/arena.h"

namespace pullback::autograd {
namespace {

constexpr uint32_t kNone = Plan::kNone;

// Ready steps by rank, so the newest node comes first.
using ReadyQueue = std::priority_queue<uint32_t, pool::Vector<uint32_t>, std::greater<>>;

// Who may run a step: any CPU thread, the caller alone (the user's code on the CPU), or one accelerator's worker.
constexpr int kAnyThread = 0, kCaller = 1, kFirstDevice = 2, kLanes = kFirstDevice + 2 * kMaxDevices;

int lane_of(const Node& node) {
  const Device device = node.stream().device();
  if (device.is_cpu()) return node.runs_user_code() ? kCaller : kAnyThread;
  return kFirstDevice + device.is_sim() * kMaxDevices + device.index();
}

class ConcurrentRun final : public arena::SharedWork {
 public:
  explicit ConcurrentRun(Pass& pass)
      : pass_(pass), plan_(pass.plan()), waits_(plan_.steps.size()), arrivals_(plan_.links.size()) {
    // Walking backwards threads each step's incoming links, and each lane's user code, in the plan's order.
    uint32_t next_user_code[kLanes];
    std::fill_n(next_user_code, kLanes, kNone);
    for (auto position = plan_.order.rbegin(); position != plan_.order.rend(); ++position) {
      const Plan::Step& step = plan_.steps[*position];
      Wait& wait = waits_[*position];
      wait.lane = static_cast<uint8_t>(lane_of(*step.node));
      if (step.node->runs_user_code()) {
        wait.next_user_code = std::exchange(next_user_code[wait.lane], *position);
        if (wait.next_user_code != kNone) ++waits_[wait.next_user_code].blockers;
      }
      for (uint32_t link = step.first_link + step.node->num_outputs(); link-- > step.first_link;) {
        if (plan_.links[link] == kNone) continue;
        arrivals_[link].producer = *position;
        arrivals_[link].next = std::exchange(waits_[plan_.links[link]].turn, link);
      }
    }
  }

  void run() {
    const arena::Offer offer(*this, arena::Grain::Nodes);
    busy_ = 1;
    drive(0, kCaller);
    for (int idle = 0; !finished_.load(std::memory_order_acquire); ++idle) {
      if (take_and_drive(kCaller) || take_and_drive(kAnyThread) || arena::help_with_loops()) idle = 0;
      if (idle < kSpins)
        relax(idle / 16);
      else
        idle = kSpins, sleep_until_needed();
    }
    pool::share_cached_blocks();
    const std::lock_guard last_worker_has_left(mutex_);
    if (error_) std::rethrow_exception(error_);
  }

  bool help() noexcept override { return take_and_drive(kAnyThread); }

 private:
  static constexpr int kSpins = 4096;

  struct Wait {
    SpinLock lock;
    uint8_t lane = kAnyThread;
    uint8_t blockers = 1;   // Its sums, and perhaps the user's code before it in its lane.
    uint32_t turn = kNone;  // The link whose gradient is to be added next.
    uint32_t next_user_code = kNone;
  };

  struct Arrival {
    Tensor grad;
    const Node* part = nullptr;
    uint32_t producer = kNone;
    uint32_t next = kNone;
    bool arrived = false;
  };

  struct Lane {
    ReadyQueue ready;
    std::atomic<bool> has_work{false};
    bool worker_called = false;
  };

  // Runs a step, then whatever that frees and this thread should keep: cheap steps, and one costly step if it has no
  // other.
  void drive(uint32_t first, int own_lane) noexcept {
    try {
      const Pass::Scope scope(pass_);
      Pass::Results results;
      ReadyQueue mine;
      pool::Vector<uint32_t> freed;
      for (mine.push(plan_.steps[first].rank); !mine.empty() && !failed_.load(std::memory_order_relaxed);) {
        const uint32_t step = plan_.order[mine.top()];
        mine.pop();
        pass_.run(step, results);
        freed.clear();
        send(step, results, freed);
        const auto cheap_first = [&](uint32_t rank) { return std::pair(plan_.steps[plan_.order[rank]].costly, rank); };
        std::sort(freed.begin(), freed.end(), [&](uint32_t a, uint32_t b) { return cheap_first(a) < cheap_first(b); });
        for (const uint32_t rank : freed) keeps(rank, own_lane, mine.empty()) ? mine.push(rank) : publish(rank);
      }
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
    const std::lock_guard lock(mutex_);
    leave();
  }

  bool keeps(uint32_t rank, int own_lane, bool idle) const {
    const uint32_t step = plan_.order[rank];
    if (own_lane >= kFirstDevice || waits_[step].lane != kAnyThread) return false;
    return idle || !plan_.steps[step].costly;
  }

  void send(uint32_t step, Pass::Results& results, pool::Vector<uint32_t>& freed) {
    const auto unblock = [&](uint32_t next) {
      if (__atomic_sub_fetch(&waits_[next].blockers, 1, __ATOMIC_ACQ_REL) == 0) freed.push_back(plan_.steps[next].rank);
    };
    for (uint32_t edge = 0; edge < results.grads.size(); ++edge) {
      const uint32_t link = plan_.steps[step].first_link + edge;
      if (plan_.links[link] == kNone) continue;
      arrivals_[link].grad = std::move(results.grads[edge]);
      arrivals_[link].part = results.part;
      if (arrive(link)) unblock(plan_.links[link]);
    }
    if (waits_[step].next_user_code != kNone) unblock(waits_[step].next_user_code);
  }

  // A gradient that comes early waits, and is added by whoever brings the one before it. True once all are added.
  bool arrive(uint32_t link) {
    Wait& wait = waits_[plan_.links[link]];
    std::unique_lock lock(wait.lock);
    arrivals_[link].arrived = true;
    if (wait.turn != link) return false;
    for (; wait.turn != kNone && arrivals_[wait.turn].arrived; wait.turn = arrivals_[link].next) {
      Arrival& arrival = arrivals_[link = wait.turn];
      const Plan::Step& producer = plan_.steps[arrival.producer];
      lock.unlock();
      if (arrival.grad.defined())
        pass_.deliver(producer, link - producer.first_link, std::move(arrival.grad), arrival.part);
      lock.lock();
    }
    return wait.turn == kNone;
  }

  void publish(uint32_t rank) {
    const Plan::Step& step = plan_.steps[plan_.order[rank]];
    const int index = waits_[plan_.order[rank]].lane;
    Lane& lane = lanes_[index];
    int waiting = 0;
    {
      const std::lock_guard lock(mutex_);
      lane.ready.push(rank);
      waiting = static_cast<int>(lane.ready.size());
      lane.has_work.store(true, std::memory_order_relaxed);
      ++busy_;
      if (index < kFirstDevice) {
        wake_caller_.notify_one();
      } else if (!lane.worker_called) {
        call_worker(index, step.node->stream().device());
      }
    }
    if (index == kAnyThread && step.costly) arena::summon(waiting);
  }

  void call_worker(int index, Device device) {
    Lane& lane = lanes_[index];
    try {
      post_to_worker(device, [this, index] { serve(index); });
    } catch (...) {
      lane.ready.pop();
      --busy_;
      throw;
    }
    lane.worker_called = true;
    ++busy_;
  }

  void serve(int index) noexcept {
    for (;;) {
      if (take_and_drive(index)) continue;
      pool::share_cached_blocks();
      const std::lock_guard lock(mutex_);
      if (!lanes_[index].ready.empty()) continue;
      lanes_[index].worker_called = false;
      return leave();
    }
  }

  // After a failure this still empties the queues, but `drive` runs nothing.
  bool take_and_drive(int index) noexcept {
    Lane& lane = lanes_[index];
    if (!lane.has_work.load(std::memory_order_relaxed)) return false;
    std::unique_lock lock(mutex_);
    if (lane.ready.empty()) return false;
    const uint32_t step = plan_.order[lane.ready.top()];
    lane.ready.pop();
    lane.has_work.store(!lane.ready.empty(), std::memory_order_relaxed);
    lock.unlock();
    drive(step, index);
    return true;
  }

  void leave() {
    if (--busy_ > 0) return;
    finished_.store(true, std::memory_order_release);
    wake_caller_.notify_one();
  }

  // Not for long, since a helper's kernel may have pieces to share.
  void sleep_until_needed() {
    std::unique_lock lock(mutex_);
    wake_caller_.wait_for(lock, std::chrono::microseconds(500), [&] {
      return finished_.load(std::memory_order_relaxed) || !lanes_[kCaller].ready.empty() ||
             !lanes_[kAnyThread].ready.empty();
    });
  }

  Pass& pass_;
  const Plan& plan_;
  pool::Vector<Wait> waits_;
  pool::Vector<Arrival> arrivals_;

  std::mutex mutex_;  // Guards the lanes and `busy_`.
  std::condition_variable wake_caller_;
  Lane lanes_[kLanes];
  size_t busy_ = 0;  // Queued steps, threads that are driving, and workers that have been called.
  std::atomic<bool> finished_{false};
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

}  // namespace

void run_concurrently(Pass& pass) { ConcurrentRun(pass).run(); }

}  // namespace pullback::autograd
