#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>

#include "parallel/tbb.h"
#include "pullback/core/internal/check.h"
#include "pullback/core/internal/entry.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/task_group.h"

namespace pullback {
namespace {

constexpr int kMaxThreads = 1024;
// Enough for a late thread, or a slow core, to cost little.
constexpr int64_t kPiecesPerThread = 16;

constinit std::atomic<int> thread_count{0};
PULLBACK_THREAD_LOCAL bool inside_loop = false;

int initial_thread_count() {
  for (const char* name : {"PULLBACK_NUM_THREADS", "OMP_NUM_THREADS"})
    if (const char* text = std::getenv(name))
      if (const long count = std::strtol(text, nullptr, 10); count > 0) return std::min<long>(count, kMaxThreads);
  return std::min(kernels::available_cores(), kMaxThreads);
}

}  // namespace

int get_num_threads() {
  int count = thread_count.load(std::memory_order_relaxed);
  if (count != 0) return count;
  const int initial = initial_thread_count();
  return thread_count.compare_exchange_strong(count, initial) ? initial : count;
}

void set_num_threads(int count) {
  PULLBACK_CHECK(count >= 1 && count <= kMaxThreads, ValueError, "set_num_threads takes a count from 1 to {}, not {}.",
                 kMaxThreads, count);
  thread_count.store(count, std::memory_order_relaxed);
}

int kernels::available_threads() { return inside_loop || !TaskGroup::is_available() ? 1 : get_num_threads(); }

void kernels::parallel_for(int64_t begin, int64_t end, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t count = end - begin;
  if (count <= 0) return;
  grain = std::max<int64_t>(grain, 1);
  const int threads = count / 2 < grain ? 1 : available_threads();
  if (threads == 1) return body(begin, end);
  int64_t pieces = std::min(count / grain, threads * kPiecesPerThread);
  // Three pieces for two threads would take as long as four.
  if (pieces > threads && grain > 1) pieces -= pieces % threads;

  const auto start_of = [&](int64_t piece) { return begin + count / pieces * piece + std::min(piece, count % pieces); };
  const Caller owner = caller;
  std::atomic<bool> failed{false};
  std::exception_ptr error;
  run_ranges(threads, pieces, [&](int64_t first, int64_t last) {
    if (failed.load(std::memory_order_relaxed)) return;
    const SiteScope site(owner.site);
    const ModuleScope module(owner.module);
    inside_loop = true;
    try {
      body(start_of(first), start_of(last));
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
    inside_loop = false;
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace pullback
