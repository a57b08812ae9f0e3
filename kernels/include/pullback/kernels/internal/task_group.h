#pragma once

#include <cstdint>
#include <memory>

#include "pullback/core/device.h"
#include "pullback/core/function_ref.h"

namespace pullback::kernels {

/// The oneTBB tasks of one call. Those for the CPU run in an arena that serves this call alone, and those for an
/// accelerator in that device's arena, on its one worker.
class TaskGroup {
 public:
  /// A task is `task(number)`, which must not throw. Up to `threads`, the caller included, run those for the CPU.
  TaskGroup(int threads, FunctionRef<void(uint32_t)> task);
  TaskGroup(const TaskGroup&) = delete;
  ~TaskGroup();

  /// Runs `body`, which must not throw, on this thread and in the arena, and then waits for every task.
  void run_and_wait(FunctionRef<void()> body);
  /// For the body and for tasks.
  void spawn(Device device, uint32_t number);
  /// For the body: runs tasks until `ready`, which is asked again after each `notify`.
  void wait_until(FunctionRef<bool()> ready);
  void notify();

  /// False in a forked child, which has lost the parent's threads.
  static bool is_available();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pullback::kernels
