#include "data/prefetcher.h"

#include <algorithm>
#include <utility>

namespace pullback::data::detail {

Prefetcher::~Prefetcher() {
  stop();
  for (std::thread& thread : threads_) thread.join();
}

void Prefetcher::stop() {
  const std::lock_guard lock(mutex_);
  stopped_ = true;
  job_added_.notify_all();
}

void Prefetcher::submit(Job job) {
  if (threads_.size() < workers_) threads_.emplace_back([this, worker = threads_.size()] { work(worker); });
  const std::lock_guard lock(mutex_);
  slots_.emplace_back().job = std::move(job);
  if (next_to_start_ == slots_.end()) --next_to_start_;
  job_added_.notify_one();
}

std::optional<std::shared_ptr<void>> Prefetcher::take(bool in_order, std::optional<std::chrono::milliseconds> timeout) {
  std::unique_lock lock(mutex_);
  auto slot = slots_.begin();
  const auto ready = [&] {
    if (!in_order) slot = std::find_if(slots_.begin(), slots_.end(), [](const Slot& each) { return each.done; });
    return slot != slots_.end() && slot->done;
  };
  // The longest durations overflow the clock.
  constexpr std::chrono::milliseconds kForEver = std::chrono::hours(24 * 365);
  if (!timeout || *timeout > kForEver)
    job_done_.wait(lock, ready);
  else if (!job_done_.wait_for(lock, *timeout, ready))
    return std::nullopt;
  const Slot taken = std::move(*slot);
  slots_.erase(slot);
  lock.unlock();
  if (taken.error) std::rethrow_exception(taken.error);
  return taken.result;
}

void Prefetcher::work(size_t worker) {
  std::unique_lock lock(mutex_);
  for (;;) {
    job_added_.wait(lock, [&] { return stopped_ || next_to_start_ != slots_.end(); });
    if (stopped_) return;
    Slot& slot = *next_to_start_++;
    lock.unlock();
    try {
      slot.result = slot.job(worker);
    } catch (...) {
      slot.error = std::current_exception();
    }
    lock.lock();
    slot.done = true;
    job_done_.notify_one();
  }
}

}  // namespace pullback::data::detail
