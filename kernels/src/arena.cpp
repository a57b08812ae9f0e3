#include "pullback/kernels/internal/arena.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "pullback/core/internal/pool_depot.h"
#include "pullback/core/internal/spin_lock.h"
#include "pullback/kernels/parallel.h"
#include "tbb_tasks.h"

namespace pullback::arena {
namespace {

using Clock = std::chrono::steady_clock;

// Longer than the serial stretches of a training step, and much shorter than a person would notice as load.
constexpr auto kPatience = std::chrono::milliseconds(4);
constexpr int kSlots = 64;

struct alignas(64) Slot {
  std::atomic<SharedWork*> work{nullptr};
  std::atomic<int> visitors{0};
  std::atomic<Grain> grain{Grain::Loop};
  std::atomic<bool> taken{false};
};

struct Board {
  Slot places[kSlots];
  alignas(64) std::atomic<int> used{0};
  std::atomic<int> helpers{0};
  std::atomic<bool> forked{false};
  std::atomic<int> wakers_core{-1};
  alignas(64) std::atomic<unsigned> summonses{0};
};

constinit Board board;

bool visit(Slot& slot, Grain grain) {
  if (!slot.work.load(std::memory_order_relaxed) || slot.grain.load(std::memory_order_relaxed) != grain) return false;
  // The owner clears `work` and then reads `visitors`, so it waits for this visit unless the visit sees no work.
  slot.visitors.fetch_add(1);
  SharedWork* work = slot.work.load();
  const bool helped = work && slot.grain.load() == grain && work->help();
  slot.visitors.fetch_sub(1, std::memory_order_release);
  return helped;
}

bool visit_all(Grain grain) {
  const int used = board.used.load(std::memory_order_relaxed);
  return std::any_of(board.places, board.places + used, [&](Slot& slot) { return visit(slot, grain); });
}

bool enlist(int limit) {
  for (int have = board.helpers.load(); have < limit;)
    if (board.helpers.compare_exchange_weak(have, have + 1)) return true;
  return false;
}

void help_until_idle() {
  Clock::time_point deadline;
  bool holds_others_blocks = false;
  for (int idle = 0; board.helpers.load(std::memory_order_relaxed) < get_num_threads(); ++idle) {
    const bool took_nodes = visit_all(Grain::Nodes);
    holds_others_blocks |= took_nodes;
    if (took_nodes || visit_all(Grain::Loop)) idle = 0;
    if (idle == 64) deadline = Clock::now() + kPatience;
    if (idle == 64 && std::exchange(holds_others_blocks, false)) pool::share_cached_blocks();
    if (idle > 64 && idle % 64 == 0 && Clock::now() > deadline) return;
    relax(idle % 256 == 255 ? idle : 0);
  }
}

// A virtual machine's kernel takes a halted core for a busy one, and so often wakes a thread on its waker's own core,
// where it is of no help.
void leave_core(int core) {
  cpu_set_t allowed;
  if (core < 0 || sched_getcpu() != core || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
}

void helper() noexcept {
  leave_core(board.wakers_core.load(std::memory_order_relaxed));
  // A summons that counted on this helper just as it gave up brings it back.
  for (bool again = true; again;) {
    const unsigned seen = board.summonses.load();
    help_until_idle();
    board.helpers.fetch_sub(1);
    again = board.summonses.load() != seen && enlist(get_num_threads() - 1);
  }
}

void forget_other_threads() {
  board.forked = true;
  for (Slot& slot : board.places) slot.work = nullptr, slot.visitors = 0;
}

void watch_for_fork() {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, forget_other_threads);
}

int busy_helpers() {
  int busy = 0;
  for (int i = 0, used = board.used.load(std::memory_order_relaxed); i < used; ++i)
    busy += board.places[i].visitors.load(std::memory_order_relaxed);
  return busy;
}

}  // namespace

// With every slot taken the machine is busy enough, and the owner works alone.
Offer::Offer(SharedWork& work, Grain grain) {
  for (int i = 0; i < kSlots && slot_ < 0; ++i)
    if (!board.places[i].taken.load(std::memory_order_relaxed) && !board.places[i].taken.exchange(true)) slot_ = i;
  if (slot_ < 0) return;
  for (int used = board.used.load(); used <= slot_ && !board.used.compare_exchange_weak(used, slot_ + 1);) {
  }
  board.places[slot_].grain.store(grain, std::memory_order_relaxed);
  board.places[slot_].work.store(&work, std::memory_order_release);
}

Offer::~Offer() {
  if (slot_ < 0) return;
  Slot& slot = board.places[slot_];
  slot.work.store(nullptr);
  for (int attempt = 0; slot.visitors.load() != 0; attempt += attempt < 1 << 16) {
    if (attempt < 1 << 16)
      relax(attempt / 16);
    else
      std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  slot.taken.store(false, std::memory_order_release);
}

void summon(int count) {
  board.summonses.fetch_add(1);
  const int most = get_num_threads() - 1;
  if (board.helpers.load() >= most || forked()) return;
  const int wanted = std::min(most, busy_helpers() + count);
  board.wakers_core.store(sched_getcpu(), std::memory_order_relaxed);
  try {
    while (enlist(wanted)) spawn(helper, most);
  } catch (const std::exception&) {
    board.helpers.fetch_sub(1);  // The system has no thread to spare, and the owner can do the work alone.
  }
}

bool has_idle_helper() {
  const int helpers = board.helpers.load(std::memory_order_relaxed);
  return helpers > 0 && helpers > busy_helpers() && !forked();
}

bool help_with_loops() { return visit_all(Grain::Loop); }

bool forked() {
  watch_for_fork();
  return board.forked.load(std::memory_order_relaxed);
}

}  // namespace pullback::arena
