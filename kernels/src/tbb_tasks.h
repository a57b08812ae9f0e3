#pragma once

namespace pullback::arena {

/// The most threads that may work on the CPU at once.
inline constexpr int kMostThreads = 1024;

/// The cores that this process may use.
int available_cores();

/// Runs `task` soon in the CPU's arena, which is first grown, if need be, to run `concurrency` tasks at once. Nothing
/// orders memory between the caller and the task: they must do so themselves.
void spawn(void (*task)() noexcept, int concurrency);

}  // namespace pullback::arena
