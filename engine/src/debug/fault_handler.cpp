#include "debug/fault_handler.h"

#include <sched.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <map>
#include <string_view>

#include "debug/origin.h"
#include "pullback/allocator/storage.h"
#include "pullback/core/internal/environment.h"
#include "pullback/core/internal/global_mutex.h"
#include "pullback/engine/anomaly.h"

namespace pullback {
namespace debug {

constinit std::atomic<bool> has_fault_handler{false};

namespace {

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
  const bool wanted = is_switched_on("PULLBACK_FAULT_HANDLER");
  if (wanted) install_fault_handler();
  return wanted;
}();

}  // namespace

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
