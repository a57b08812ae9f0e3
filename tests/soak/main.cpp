// Runs rounds in which several threads do random activities. Every second round, allocations fail. See tools/soak.
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <fstream>
#include <future>
#include <thread>

#include "pullback/core/internal/allocation_faults.h"
#include "soak/activities.h"
#include "support/folder.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int kThreads = 4, kActivitiesInARound = 24, kSimDevices = 2;
constexpr uint64_t kAllocationsToAFault = 500;

std::atomic<uint64_t> fault_state;
std::atomic<int64_t> completed, out_of_memory;

[[noreturn]] void give_up(const std::string& problem) {
  std::cerr << "soak: " << problem << '\n';
  std::abort();  // With the other threads as they are, for a debugger.
}

bool strikes() noexcept {
  const uint64_t count = fault_state.fetch_add(1, std::memory_order_relaxed);
  return (count * count * 0x9e3779b97f4a7c15 >> 32) % kAllocationsToAFault < 1;
}

// The allocator tries again after a refusal, so a fault lasts for two of a thread's requests.
bool strikes_twice() noexcept {
  thread_local bool has_struck = false;
  return std::exchange(has_struck, false) || (has_struck = strikes());
}

bool runs_out_of_memory(pullback::FunctionRef<void()> work) {
  try {
    work();
    return false;
  } catch (const torch::OutOfMemoryError&) {
  } catch (const std::bad_alloc&) {
  }
  return true;
}

void work(soak::Workplace place, const std::vector<torch::Stream>& streams, bool with_faults) {
  std::deque<torch::StreamGuard> guards;
  for (const torch::Stream& stream : streams) guards.emplace_back(stream), place.devices.push_back(stream.device());
  for (int i = 0; i < kActivitiesInARound; ++i) {
    const soak::Activity& activity = soak::activities()[place.below(soak::activities().size())];
    bool is_right = false;
    bool failed = runs_out_of_memory([&] { is_right = activity.run(place); });
    // A stream may still hold the failure of one of its kernels.
    for (const torch::Stream& stream : streams) failed |= runs_out_of_memory([&] { stream.synchronize(); });
    if (failed ? !with_faults : !is_right)
      give_up(std::string(activity.name).append(failed ? " ran out of memory" : " gave a wrong result"));
    ++(failed ? out_of_memory : completed);
  }
}

// The same in every round. Each stream has a cache of its own, and those of a whole pool would take long to fill.
const std::vector<torch::Stream>& streams_of(int thread) {
  static std::vector<torch::Stream> streams[kThreads];
  std::vector<torch::Stream>& own = streams[thread];
  while (own.size() < kSimDevices) own.push_back(torch::stream_from_pool({torch::kSim, std::ssize(own)}));
  return own;
}

void run_round(std::mt19937_64& random, const testing::Folder& folder, bool with_faults) {
  torch::set_num_threads(1 + static_cast<int>(random() % 4));
  torch::sim::set_delays(random() % 4 ? 0 : 50, random());
  torch::track_small_buffers(with_faults);
  fault_state = random();
  pullback::allocation_faults::choose_with(with_faults ? strikes_twice : nullptr);
  soak::Mailbox mailbox;
  std::vector<std::future<void>> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    const soak::Workplace place{std::mt19937_64(random()), {torch::kCPU}, folder / std::to_string(thread), mailbox};
    threads.push_back(std::async(std::launch::async, work, place, streams_of(thread), with_faults));
  }
  for (std::future<void>& thread : threads) {
    if (thread.wait_for(5min) == std::future_status::timeout) give_up("a thread hangs");
    thread.get();
  }
  pullback::allocation_faults::choose_with(nullptr);
}

int64_t bytes_in_use() {
  int64_t bytes = 0;
  for (int index = 0; index < kSimDevices; ++index) {
    runs_out_of_memory([&] { torch::synchronize({torch::kSim, index}); });
    bytes += torch::memory_stats({torch::kSim, index}).in_use;
  }
  return bytes + torch::memory_stats().in_use;
}

int64_t resident_mebibytes() {
#ifdef __SANITIZE_THREAD__
  __tsan_flush_memory();  // Its shadow of every address ever touched would look like growth.
#endif
  int64_t size = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * sysconf(_SC_PAGESIZE) >> 20;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return std::cerr << "usage: soak SECONDS SEED\n", 2;
  const std::chrono::seconds length(std::stoll(argv[1]));
  std::mt19937_64 random(std::stoull(argv[2]));
  const testing::Folder folder;
  int64_t peaks[4] = {};  // In each quarter of the run.
  int64_t rounds = 0;
  for (const auto start = Clock::now(); rounds < 4 || Clock::now() - start < length; ++rounds) {
    run_round(random, folder, rounds % 2);
    if (const int64_t bytes = bytes_in_use()) give_up(std::to_string(bytes).append(" bytes of tensors have leaked"));
    int64_t& peak = peaks[std::min<int64_t>(3, 4 * (Clock::now() - start) / std::max(length, 1s))];
    peak = std::max(peak, resident_mebibytes());
  }
  std::cout << rounds << " rounds: " << completed << " activities were right and " << out_of_memory
            << " ran out of memory. Peak MiB by quarter: " << peaks[0] << ' ' << peaks[1] << ' ' << peaks[2] << ' '
            << peaks[3] << std::endl;
  if (out_of_memory == 0) give_up("no allocation failed");
  // The caches of a short run are still filling.
  if (length >= 5min && peaks[3] > std::max(peaks[0], peaks[1]) * 11 / 10) give_up("memory grows");
}
