#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <random>
#include <stdexcept>
#include <thread>
#include <vector>

#include "pullback/allocator/accelerator.h"
#include "pullback/allocator/memory.h"
#include "pullback/allocator/storage.h"
#include "pullback/core/internal/entry.h"
#include "pullback/core/internal/pool.h"
#include "support/testing.h"

using namespace pullback;
using testing::mentions;

namespace {

constexpr size_t kKiB = 1024, kMiB = 1024 * kKiB;

// AddressSanitizer gets every one of the CPU's buffers from the system.
#ifdef PULLBACK_ADDRESS_SANITIZER
constexpr bool kCpuCaches = false;
#else
constexpr bool kCpuCaches = true;
#endif

char* start_of(const Ref<Storage>& storage) { return static_cast<char*>(storage->data()); }

struct Budget {
  Budget(Device device, size_t bytes) : device(device) { empty_cache(device), sim::set_memory_budget(bytes, device); }
  ~Budget() { sim::set_memory_budget(size_t{4} << 30, device); }
  Device device;
};

// Live buffers by address, each with a byte that both of its ends must keep.
class Model {
 public:
  bool add(Ref<Storage> storage, char tag) {
    char* start = start_of(storage);
    const auto next = live_.lower_bound(start);
    if (next != live_.end() && next->first < start + storage->nbytes()) return false;
    if (next != live_.begin() && std::prev(next)->first + std::prev(next)->second.first->nbytes() > start) return false;
    start[0] = start[storage->nbytes() - 1] = tag;
    bytes += static_cast<int64_t>(storage->nbytes());
    live_.emplace(start, std::pair(std::move(storage), tag));
    return true;
  }
  bool remove(size_t position) {
    const auto entry = std::next(live_.begin(), static_cast<int64_t>(position));
    const auto& [storage, tag] = entry->second;
    const bool intact = entry->first[0] == tag && entry->first[storage->nbytes() - 1] == tag;
    bytes -= static_cast<int64_t>(storage->nbytes());
    live_.erase(entry);
    return intact;
  }
  size_t size() const { return live_.size(); }

  int64_t bytes = 0;

 private:
  std::map<char*, std::pair<Ref<Storage>, char>> live_;
};

}  // namespace

TEST_CASE("random requests never overlap, are counted, and merge back into whole segments") {
  for (const Device device : {Device(kCPU), Device("sim:0")}) {
    const int64_t before = memory_stats(device).in_use;
    std::mt19937_64 random(7);
    Model model;
    bool sound = true;
    for (int step = 0; step < 5000 && sound; ++step) {
      if (model.size() > 0 && random() % 100 < model.size())
        sound = model.remove(random() % model.size());
      else
        sound = model.add(Storage::allocate(1 + random() % (size_t{2} << random() % 24), device), char(step));
      const int64_t rounding = memory_stats(device).in_use - before - model.bytes;
      sound = sound && rounding >= 0 && rounding <= static_cast<int64_t>(model.size()) * 511;
    }
    CHECK(sound);
    model = Model();
    CHECK(memory_stats(device).in_use == before);
    empty_cache(device);
    CHECK(memory_stats(device).cached == 0);
  }
}

TEST_CASE("buffers are aligned to 64 bytes from that length on, and to 16 below it") {
  std::vector<Ref<Storage>> all;
  for (const size_t bytes : {0, 1, 48, 63, 64, 65, 100, 4096, 65536, 65537, 1 << 22})
    for (int copy = 0; copy < 4; ++copy) all.push_back(Storage::allocate(bytes, kCPU));
  CHECK(std::all_of(all.begin(), all.end(), [](const Ref<Storage>& storage) {
    return reinterpret_cast<uintptr_t>(storage->data()) % (storage->nbytes() >= 64 ? 64 : 16) == 0;
  }));
}

TEST_CASE("a repeated step stops asking the system for memory") {
  const auto step = [] {
    std::mt19937_64 random(3);
    std::vector<Ref<Storage>> saved;
    for (int layer = 0; layer < 60; ++layer) {
      const Ref<Storage> temporary = Storage::allocate(random() % (size_t{4} << random() % 26), kCPU);
      saved.push_back(Storage::allocate(random() % (size_t{4} << random() % 24), kCPU));
    }
    for (; !saved.empty(); saved.pop_back()) Storage::allocate(saved.back()->nbytes(), kCPU);
  };
  for (int warm_up = 0; warm_up < 3; ++warm_up) step();
  const int64_t before = memory_stats().system_allocations;
  for (int i = 0; i < 20; ++i) step();
  CHECK((memory_stats().system_allocations == before) == kCpuCaches);
}

TEST_CASE("of equal blocks, the one freed last is reused") {
  empty_cache();
  std::vector<Ref<Storage>> row;
  for (int i = 0; i < 6; ++i) row.push_back(Storage::allocate(128 * kKiB, "sim:0"));
  const void* warm = row[2]->data();
  for (const int i : {0, 4, 2}) row[i].reset();
  CHECK(Storage::allocate(128 * kKiB, "sim:0")->data() == warm);
}

TEST_CASE("the CPU's cache leaves room under the process's own limit") {
  empty_cache();
  rlimit outer{};
  getrlimit(RLIMIT_AS, &outer);
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlimit tight{pages * sysconf(_SC_PAGESIZE) + 1000 * kMiB, outer.rlim_max};
  REQUIRE(setrlimit(RLIMIT_AS, &tight) == 0);
  for (std::vector<Ref<Storage>> held; held.size() < 6;) held.push_back(Storage::allocate(100 * kMiB, kCPU));
  setrlimit(RLIMIT_AS, &outer);
  CHECK(memory_stats().cached <= int64_t{260 * kMiB});
}

TEST_CASE("the CPU's cache stays bounded while requests keep growing") {
  empty_cache();
  reset_peak_memory();
  for (size_t size = 70 * kMiB; size <= 600 * kMiB; size += 10 * kMiB) Storage::allocate(size, kCPU);
  CHECK(memory_stats().peak >= int64_t{600 * kMiB});
  CHECK(memory_stats().cached <= int64_t{900 * kMiB});
  set_cpu_cache_limit(100 * kMiB);
  CHECK(memory_stats().cached <= int64_t{100 * kMiB});
  set_cpu_cache_limit(size_t{4} << 30);
}

TEST_CASE("the CPU holds at most 5/4 of its peak and 64 MiB, whatever the sizes of each phase") {
  empty_cache();
  std::vector<Ref<Storage>> kept;
  for (const size_t size : {1000 * kMiB, 110 * kMiB, 33 * kMiB, 490 * kMiB, 60 * kKiB, 25 * kMiB, 999 * kMiB}) {
    if (!kCpuCaches) break;
    std::vector<Ref<Storage>> phase;
    for (size_t bytes = size; bytes <= 1000 * kMiB; bytes += size) {
      phase.push_back(Storage::allocate(size, kCPU));
      start_of(phase.back())[0] = start_of(phase.back())[size - 1] = 1;
      if (size > kMiB) *start_of(kept.emplace_back(Storage::allocate(100 * kKiB, kCPU))) = 7;
    }
    const MemoryStats stats = memory_stats();
    CHECK(stats.in_use + stats.cached <= stats.peak / 4 * 5 + int64_t{(64 + 16) * kMiB});
  }
  CHECK(std::all_of(kept.begin(), kept.end(), [](const Ref<Storage>& storage) { return *start_of(storage) == 7; }));
}

TEST_CASE("a small request does not pin a huge segment") {
  empty_cache();
  Storage::allocate(400 * kMiB, kCPU);
  const Ref<Storage> small = Storage::allocate(kMiB, kCPU);
  empty_cache();
  CHECK(memory_stats().cached < int64_t{64 * kMiB});
}

TEST_CASE("running out of memory empties the cache first, then throws and leaves the device usable") {
  const Device device("sim:1");
  const Budget budget(device, 32 * kMiB);
  Storage::allocate(12 * kMiB, device);
  Storage::allocate(14 * kMiB, device);
  const int64_t recoveries = memory_stats(device).recoveries;
  CHECK(Storage::allocate(30 * kMiB, device)->nbytes() == 30 * kMiB);
  CHECK(memory_stats(device).recoveries == recoveries + 1);

  Ref<Storage> held;
  {
    const SiteScope site({"hoard", nullptr});
    held = Storage::allocate(20 * kMiB, device);
  }
  CHECK_REFUSED(Storage::allocate(20 * kMiB, device), OutOfMemoryError, "sim:1", "20971520 bytes", "20.0 MiB in use",
                "10.0 MiB cached", "largest free block of 10.0 MiB", "1 buffer from hoard");
  held.reset();
  CHECK(Storage::allocate(20 * kMiB, device)->nbytes() == 20 * kMiB);
}

TEST_CASE("a budget smaller than a segment can be used in full") {
  const Budget budget("sim:1", 64 * kKiB);
  std::vector<Ref<Storage>> held;
  for (int i = 0; i < 64; ++i) held.push_back(Storage::allocate(kKiB, budget.device));
  CHECK_REFUSED(Storage::allocate(1, budget.device), OutOfMemoryError);
}

TEST_CASE("an impossible request is refused") {
  for (const size_t bytes : {size_t{1} << 50, SIZE_MAX, SIZE_MAX - 100}) {
    CHECK_REFUSED(Storage::allocate(bytes, kCPU), OutOfMemoryError, std::to_string(bytes));
    CHECK_REFUSED(Storage::allocate_pinned(bytes), OutOfMemoryError, "pinned");
  }
}

TEST_CASE("buffers die on other threads, also after the thread that made them") {
  const int64_t before = memory_stats().in_use;
  std::vector<std::vector<Ref<Storage>>> made(4);
  const auto on_threads = [](auto work) {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 4; ++i) threads.emplace_back(work, i);
  };
  on_threads([&](int thread) {
    for (size_t i = 0; i < 300; ++i) made[thread].push_back(Storage::allocate(i * 512, i % 3 ? kCPU : kSim));
    thread_local const Ref<Storage> dies_with_its_thread = Storage::allocate(100, kCPU);
  });
  CHECK(memory_stats().in_use - before + memory_stats("sim:0").in_use == 4 * 512 * (299 * 300 / 2));
  on_threads([&](int thread) { made[(thread + 1) % 4].clear(); });
  CHECK(memory_stats().in_use == before);
  CHECK(memory_stats("sim:0").in_use == 0);
}

TEST_CASE("a borrowed buffer's deleter runs once, when its last alias has died") {
  char buffer[8];
  int deleted = 0;
  Ref<Storage> original = Storage::borrow(buffer, 8, kCPU, [&](void* data) { deleted += data == buffer; });
  Ref<Storage> alias = Storage::alias(*Storage::alias(*original));
  alias->count_write({});
  CHECK((alias->version() == 1 && original->version() == 0));
  original.reset();
  CHECK((deleted == 0 && alias->is_borrowed() && !alias->is_exclusive() && alias->data() == buffer));
  alias.reset();
  CHECK(deleted == 1);
  Storage::borrow(buffer, 8, kCPU, [&](void*) { throw std::runtime_error(std::to_string(++deleted)); });
  CHECK(deleted == 2);
}

TEST_CASE("the snapshot lists each block, and keeps names as text") {
  empty_cache("sim:2");
  const SiteScope site({"a \"quoted\"\n<op>", nullptr});
  const Ref<Storage> held = Storage::allocate(1000, "sim:2");
  CHECK(mentions(memory_snapshot("sim:2"),
                 {R"("device": "sim:2", "in_use": 1024,)", R"({"size": 2096128, "state": "free"})",
                  R"({"size": 1024, "state": "used", "requested": 1000, "op": "a \"quoted\"\n<op>")"}));
}
