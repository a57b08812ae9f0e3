#include "pullback/kernels/parallel.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>

#include "pullback/core/internal/check.h"
#include "pullback/core/internal/entry.h"
#include "pullback/kernels/internal/arena.h"
#include "tbb_tasks.h"

namespace pullback {
namespace {

// Enough for a late helper, or a slow core, to cost little. Pieces are claimed several at a time until few are left.
constexpr int64_t kPiecesPerThread = 16;

constinit std::atomic<int> thread_count{0};
PULLBACK_THREAD_LOCAL bool inside_loop = false;

int initial_thread_count() {
  for (const char* name : {"PULLBACK_NUM_THREADS", "OMP_NUM_THREADS"})
    if (const char* text = std::getenv(name))
      if (const long count = std::strtol(text, nullptr, 10); count > 0)
        return std::min<long>(count, arena::kMostThreads);
  return std::min(arena::available_cores(), arena::kMostThreads);
}

class Loop final : public arena::SharedWork {
 public:
  Loop(int64_t begin, int64_t count, int64_t pieces, int64_t threads, FunctionRef<void(int64_t, int64_t)> body)
      : begin_(begin), count_(count), pieces_(pieces), threads_(threads), body_(body), left_(pieces) {}

  void run() {
    {
      const arena::Offer offer(*this, arena::Grain::Loop);
      arena::summon(static_cast<int>(pieces_) - 1);
      // The owner works up from the first piece and helpers down from the last, so that from one kernel to the next a
      // thread tends to meet the data that its own cache holds.
      for (int64_t first = 0; const int64_t count = claim(); first += count) run_pieces(first, count);
    }
    if (error_) std::rethrow_exception(error_);
  }

  bool help() noexcept override {
    // A body that waits in a backward pass may hold a lock or the thread's scratch, so no other may start under it.
    if (inside_loop) return false;
    const SiteScope site(caller_.site);
    const ModuleScope module(caller_.module);
    bool helped = false;
    for (; const int64_t count = claim(); helped = true)
      run_pieces(pieces_ - count - from_back_.fetch_add(count, std::memory_order_relaxed), count);
    return helped;
  }

 private:
  // How many pieces this thread takes next: two thirds of its share of those that are left.
  int64_t claim() {
    for (int64_t left = left_.load(std::memory_order_relaxed); left > 0;)
      if (const int64_t count = (2 * left - 1) / (3 * threads_) + 1;
          left_.compare_exchange_weak(left, left - count, std::memory_order_relaxed))
        return count;
    return 0;
  }

  int64_t start_of(int64_t piece) const {
    return begin_ + count_ / pieces_ * piece + std::min(piece, count_ % pieces_);
  }

  void run_pieces(int64_t first, int64_t count) noexcept {
    inside_loop = true;
    try {
      body_(start_of(first), start_of(first + count));
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
      left_.store(0, std::memory_order_relaxed);
    }
    inside_loop = false;
  }

  const int64_t begin_, count_, pieces_, threads_;
  const FunctionRef<void(int64_t, int64_t)> body_;
  const Caller caller_ = caller;
  std::atomic<int64_t> left_;
  std::atomic<int64_t> from_back_{0};
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

}  // namespace

int get_num_threads() {
  int count = thread_count.load(std::memory_order_relaxed);
  if (count != 0) return count;
  const int initial = initial_thread_count();
  return thread_count.compare_exchange_strong(count, initial) ? initial : count;
}

void set_num_threads(int count) {
  PULLBACK_CHECK(count >= 1 && count <= arena::kMostThreads, ValueError,
                 "set_num_threads takes a count from 1 to {}, not {}.", arena::kMostThreads, count);
  thread_count.store(count, std::memory_order_relaxed);
}

void parallel_for(int64_t begin, int64_t end, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t count = end - begin;
  if (count <= 0) return;
  grain = std::max<int64_t>(grain, 1);
  if (count / 2 < grain || inside_loop || get_num_threads() == 1) return body(begin, end);
  const int64_t threads = get_num_threads();
  int64_t pieces = std::min(count / grain, threads * kPiecesPerThread);
  // Three pieces for two threads would take as long as four.
  if (pieces > threads && grain > 1) pieces -= pieces % threads;
  Loop(begin, count, pieces, threads, body).run();
}

}  // namespace pullback
