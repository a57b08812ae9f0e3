#pragma once

#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

namespace pullback::data::detail {

/// Threads that run jobs, for one owner who takes the results.
class Prefetcher {
 public:
  using Job = std::function<std::shared_ptr<void>(size_t worker)>;

  explicit Prefetcher(size_t workers) : workers_(workers) {}
  /// Waits for the jobs that have started.
  ~Prefetcher();

  void submit(Job job);
  /// How many results have yet to be taken.
  size_t outstanding() const { return slots_.size(); }
  /// The oldest job's result or, unless `in_order`, any that is ready; rethrows what the job threw. Returns nothing if
  /// the time runs out.
  std::optional<std::shared_ptr<void>> take(bool in_order, std::optional<std::chrono::milliseconds> timeout);
  /// Lets no further job start.
  void stop();

 private:
  struct Slot {
    Job job;
    std::shared_ptr<void> result;
    std::exception_ptr error;
    bool done = false;
  };

  void work(size_t worker);

  size_t workers_;
  std::mutex mutex_;
  std::condition_variable job_added_, job_done_;
  std::list<Slot> slots_;  // Only the owner adds and removes.
  std::list<Slot>::iterator next_to_start_ = slots_.end();
  bool stopped_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace pullback::data::detail
