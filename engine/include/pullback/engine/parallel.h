#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "pullback/core/function_ref.h"
#include "pullback/kernels/threads.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Calls `body(first, last)` on pieces of `[begin, end)` that hold at least `grain` items, on several threads, in the
/// caller's modes and on its streams. There is at most one piece for each thread, so each item's result must not depend
/// on its piece; the gradients of a graph that the items build then do not either. The first exception is rethrown once
/// every piece that had started has ended.
void parallel_for(int64_t begin, int64_t end, int64_t grain, FunctionRef<void(int64_t, int64_t)> body);

/// The number of the running piece, which is below `get_num_threads()`. It is 0 outside a loop, and a loop inside
/// another keeps the outer one's.
int get_thread_num();
/// Whether this thread is running one of several pieces.
bool in_parallel_region();

/// Folds `reduce(first, last, identity)` of the pieces of `[begin, end)` with `combine`, in order. These pieces depend
/// on `grain` and not on the thread count, so neither do the result's bits.
template <class T, class Reduce, class Combine>
T parallel_reduce(int64_t begin, int64_t end, int64_t grain, const T identity, const Reduce& reduce,
                  const Combine& combine) {
  constexpr int64_t kMaxPieces = 256;
  if (begin >= end) return identity;
  const int64_t count = end - begin, least = (count - 1) / kMaxPieces + 1, length = grain > least ? grain : least;
  if (count <= length) return reduce(begin, end, identity);
  std::vector<std::optional<T>> parts((count - 1) / length + 1);
  parallel_for(0, static_cast<int64_t>(parts.size()), 1, [&](int64_t piece, int64_t last_piece) {
    for (; piece < last_piece; ++piece) {
      const int64_t first = begin + piece * length;
      parts[piece].emplace(reduce(first, end - first > length ? first + length : end, identity));
    }
  });
  T result = identity;
  for (std::optional<T>& part : parts) result = combine(result, *part);
  return result;
}

}  // namespace pullback
#pragma GCC visibility pop
