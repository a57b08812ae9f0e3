#include "debug/borrowed.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <map>
#include <string_view>

#include "debug/origin.h"
#include "debug/report.h"
#include "pullback/allocator/storage.h"
#include "pullback/core/internal/global_mutex.h"
#include "pullback/engine/anomaly.h"

// Present whenever the program runs under AddressSanitizer, even if this library was built without it.
extern "C" [[gnu::weak]] void* __asan_region_is_poisoned(void* start, size_t bytes);

namespace pullback {
namespace debug {

constinit std::atomic<bool> has_fault_handler{false};

namespace {

bool is_unmapped(uintptr_t start, size_t bytes) {
  const uintptr_t lead = start % static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  return msync(reinterpret_cast<void*>(start - lead), bytes + lead, MS_ASYNC) != 0 && errno == ENOMEM;
}

// Stacks grow downwards, so what lies below this frame belonged to functions that have returned.
[[gnu::noinline]] bool is_in_dead_frame(uintptr_t start) {
  thread_local const std::pair<uintptr_t, size_t> stack = [] {
    void* lowest = nullptr;
    size_t size = 0;
    if (pthread_attr_t attributes; pthread_getattr_np(pthread_self(), &attributes) == 0) {
      pthread_attr_getstack(&attributes, &lowest, &size);
      pthread_attr_destroy(&attributes);
    }
    return std::pair(reinterpret_cast<uintptr_t>(lowest), size);
  }();
  // Under an unlimited stack size, the reported range can take in the heap.
  constexpr uintptr_t kNear = 8 << 20;
  const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  return frame - stack.first < stack.second && start >= stack.first && start < frame && frame - start < kNear;
}

// A signal handler can neither lock nor allocate, so each op posts finished text in a fixed table.
struct Posting {
  struct Buffer {
    uintptr_t start;
    size_t bytes;
    const char* lender;
  };
  enum State { kFree, kBeingWritten, kPosted };

  std::atomic<State> state{kFree};
  const char *prefix = nullptr, *op = nullptr, *line = nullptr;
  Buffer borrowed[4] = {};
  size_t borrowed_count = 0;
};
constinit Posting postings[128];

constexpr int kSignals[] = {SIGSEGV, SIGBUS};
struct sigaction earlier_actions[std::size(kSignals)];

const char* lasting_location(CallSite site) {
  static std::mutex& mutex = new_global_mutex();
  static auto& locations = *new std::map<const void*, std::string>;
  const std::lock_guard lock(mutex);
  std::string& location = locations[site.address];
  if (location.empty()) location = site.location();
  return location.c_str();
}

void say(std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts)
    if (write(STDERR_FILENO, part.data(), part.size()) < 0) return;
}

struct Digits {
  Digits(uintptr_t number, int base) : end(std::to_chars(text, text + sizeof text, number, base).ptr) {}
  operator std::string_view() const { return {text, static_cast<size_t>(end - text)}; }

  char text[24];
  const char* end;
};

void describe_fault(int signal, uintptr_t address) {
  say({"pullback: ", signal == SIGSEGV ? "segmentation fault" : "bus error", " at 0x", Digits(address, 16), "\n"});
  bool any = false;
  for (const Posting& posting : postings) {
    if (posting.state != Posting::kPosted) continue;
    any = true;
    say({"  while running ", posting.prefix, posting.op, " (", posting.line, ")\n"});
    for (size_t i = 0; i < posting.borrowed_count; ++i) {
      const Posting::Buffer& buffer = posting.borrowed[i];
      say({"    on ", Digits(buffer.bytes, 10), " bytes at 0x", Digits(buffer.start, 16), " borrowed by from_blob (",
           buffer.lender, ")",
           address - buffer.start < buffer.bytes
               ? ": the fault is in this buffer. Keep it alive, or clone the tensor.\n"
               : "\n"});
    }
  }
  if (!any) say({"  while no op was running\n"});
}

// On return the instruction faults again, and meets the earlier handler.
void on_fault(int signal, siginfo_t* info, void*) {
  static constinit std::atomic<bool> taken{false}, finished{false};
  if (!taken.exchange(true)) {
    describe_fault(signal, reinterpret_cast<uintptr_t>(info->si_addr));
    for (size_t i = 0; i < std::size(kSignals); ++i) sigaction(kSignals[i], &earlier_actions[i], nullptr);
    finished = true;
  }
  while (!finished) sched_yield();
  if (info->si_code <= 0) raise(signal);  // It was sent, so nothing would repeat it.
}

[[maybe_unused]] const bool set_by_environment = [] {
  const char* setting = std::getenv("PULLBACK_FAULT_HANDLER");
  const bool wanted = setting && *setting && std::string_view(setting) != "0";
  if (wanted) install_fault_handler();
  return wanted;
}();

}  // namespace

void check_borrowed(const Tensor& tensor) {
  if (!tensor.is_cpu()) return;
  const Storage& storage = tensor.storage();
  if (!storage.is_borrowed() || storage.nbytes() == 0) return;
  const auto start = reinterpret_cast<uintptr_t>(storage.data());
  const char* fate = is_in_dead_frame(start)                ? "lie in the stack frame of a function that has returned"
                     : is_unmapped(start, storage.nbytes()) ? "are not all mapped"
                     : __asan_region_is_poisoned && __asan_region_is_poisoned(storage.data(), storage.nbytes())
                         ? "are freed or out of bounds, by AddressSanitizer's account"
                         : nullptr;
  if (!fate) return;
  const CallSite lender = lender_of(storage);
  fail<ValueError>(
      "an operand, {}, is over {} bytes that {}. They were borrowed by from_blob ({}), which does not own them. Keep "
      "the buffer alive and check its size, or take ownership with clone(), a deleter or from_vector.{}",
      tensor, storage.nbytes(), fate, lender, callers_of(lender));
}

void Announcement::post(const char* prefix, CallSite site, ArrayRef<Operands> operands) {
  const char* line = lasting_location(site);
  for (Posting& posting : postings) {
    if (auto free = Posting::kFree; !posting.state.compare_exchange_strong(free, Posting::kBeingWritten)) continue;
    slot_ = static_cast<int>(&posting - postings);
    posting.prefix = prefix;
    posting.op = site.op ? site.op : "a call";
    posting.line = line;
    posting.borrowed_count = 0;
    for (const Operands& group : operands)
      for (const Tensor& tensor : group.tensors) {
        if (!tensor.defined() || posting.borrowed_count == std::size(posting.borrowed)) continue;
        if (const Storage& storage = tensor.storage(); storage.is_borrowed())
          posting.borrowed[posting.borrowed_count++] = {reinterpret_cast<uintptr_t>(storage.data()), storage.nbytes(),
                                                        lasting_location(lender_of(storage))};
      }
    posting.state = Posting::kPosted;
    return;
  }
}

void Announcement::withdraw() { postings[slot_].state = Posting::kFree; }

}  // namespace debug

void install_fault_handler() {
  if (debug::has_fault_handler.exchange(true)) return;
  ++watch::watchers;
  struct sigaction action {};
  action.sa_sigaction = debug::on_fault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  for (size_t i = 0; i < std::size(debug::kSignals); ++i)
    sigaction(debug::kSignals[i], &action, &debug::earlier_actions[i]);
}

}  // namespace pullback
