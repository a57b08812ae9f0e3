// Runs a grid on one host thread, a block at a time. A fiber runs the block's threads one after another until one of
// them must wait at a barrier, so a kernel without barriers needs a single fiber and never switches.

#include <cuda_runtime.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "harness.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

// Present under AddressSanitizer, which must be told about other stacks.
extern "C" [[gnu::weak]] void __sanitizer_start_switch_fiber(void** fake_stack, const void* bottom, size_t size);
extern "C" [[gnu::weak]] void __sanitizer_finish_switch_fiber(void* fake_stack, const void** bottom, size_t* size);

namespace harness {
namespace {

constexpr size_t kStackBytes = 256 << 10, kPage = 4096;
constexpr int kMaxWarps = 32;

[[noreturn]] void die(const char* problem) {
  std::fprintf(stderr, "CUDA harness: block %u, thread %u: %s\n", blockIdx.x, threadIdx.x, problem);
  std::abort();
}

struct Fiber {
  void* registers[5];
  const void* stack = nullptr;
  size_t stack_bytes = 0;
  ucontext_t* start = nullptr;  // Until it has run.
};

struct Barrier {
  int expected;  // The threads that have not exited.
  unsigned round;
  std::vector<Fiber*> waiting;
};

struct Warp {
  Barrier barrier;
  // A lane may be writing for the next round while another still reads the last.
  Lanes rounds[2];
};

struct Block {
  void (*run)(const void*);
  const void* closure;
  void* shared;
  int threads, started;
  bool backwards;
  Barrier barrier;
  int votes[2];
  Warp warps[kMaxWarps];

  Fiber scheduler, *running;
  std::vector<Fiber*> ready, idle;
};

// It is never destroyed, since streams may be drained while the process exits.
Block& block = *new Block{};

// swapcontext would make a system call for every switch.
[[gnu::noinline, gnu::no_sanitize_address]] void jump(Fiber& to) {
  if (ucontext_t* start = to.start) to.start = nullptr, setcontext(start);
  __builtin_longjmp(to.registers, 1);
}

[[gnu::noinline, gnu::no_sanitize_address]] void switch_between(Fiber& from, Fiber& to) {
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber) __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
  if (__builtin_setjmp(from.registers) == 0) jump(to);
  if (!__sanitizer_finish_switch_fiber) return;
  const bool resumed_by_scheduler = &from != &block.scheduler;
  __sanitizer_finish_switch_fiber(fake_stack, resumed_by_scheduler ? &block.scheduler.stack : nullptr,
                                  resumed_by_scheduler ? &block.scheduler.stack_bytes : nullptr);
}

void open(Barrier& barrier) {
  ++barrier.round;
  block.ready.insert(block.ready.end(), barrier.waiting.rbegin(), barrier.waiting.rend());
  barrier.waiting.clear();
}

void arrive(Barrier& barrier) {
  if (static_cast<int>(barrier.waiting.size()) + 1 == barrier.expected) return open(barrier);
  const uint3 self = threadIdx;
  barrier.waiting.push_back(block.running);
  switch_between(*block.running, block.scheduler);
  threadIdx = self;
}

void leave(Barrier& barrier) {
  if (--barrier.expected > 0 && static_cast<int>(barrier.waiting.size()) == barrier.expected) open(barrier);
}

void serve() {
  if (__sanitizer_finish_switch_fiber)
    __sanitizer_finish_switch_fiber(nullptr, &block.scheduler.stack, &block.scheduler.stack_bytes);
  for (Fiber& self = *block.running;; switch_between(self, block.scheduler)) {
    while (block.started < block.threads) {
      const unsigned turn = block.started++, thread = block.backwards ? block.threads - 1 - turn : turn;
      threadIdx = {thread % blockDim.x, thread / blockDim.x % blockDim.y, thread / (blockDim.x * blockDim.y)};
      block.run(block.closure);
      leave(block.warps[thread / warpSize].barrier);
      leave(block.barrier);
    }
    block.idle.push_back(&self);
  }
}

Fiber* new_fiber() {
  static ucontext_t start;
  static size_t made = 0;
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (stack == MAP_FAILED || mprotect(stack, kPage, PROT_NONE) != 0) die("no memory for a fiber's stack");
  getcontext(&start);
  // Stacks whose tops lay at one place in a page would compete for the same few lines of the cache.
  start.uc_stack.ss_sp = stack;
  start.uc_stack.ss_size = kStackBytes - made++ * 320 % (16 * kPage);
  makecontext(&start, serve, 0);
  return new Fiber{{}, stack, kStackBytes, &start};
}

// A warp runs as far ahead of the others as it can, which is what exposes a missing barrier.
void run_block() {
  block.started = 0;
  block.backwards = !block.backwards;
  block.barrier.expected = block.threads;
  for (int first = 0; first < block.threads; first += warpSize)
    block.warps[first / warpSize].barrier.expected = std::min(warpSize, block.threads - first);
  while (block.barrier.expected > 0) {
    if (block.ready.empty() && block.started == block.threads) die("its threads wait at different barriers");
    if (block.ready.empty() && block.idle.empty()) block.idle.push_back(new_fiber());
    std::vector<Fiber*>& source = block.ready.empty() ? block.idle : block.ready;
    block.running = source.back();
    source.pop_back();
    switch_between(block.scheduler, *block.running);
  }
}

}  // namespace

void run_grid(dim3 blocks, dim3 threads, size_t shared_bytes, void (*run)(const void*), const void* closure) {
  gridDim = blocks, blockDim = threads;
  std::vector<char> shared(shared_bytes);
  block.run = run, block.closure = closure, block.shared = shared.data();
  block.threads = static_cast<int>(threads.x * threads.y * threads.z);
  for (blockIdx.z = 0; blockIdx.z < blocks.z; ++blockIdx.z)
    for (blockIdx.y = 0; blockIdx.y < blocks.y; ++blockIdx.y)
      for (blockIdx.x = 0; blockIdx.x < blocks.x; ++blockIdx.x) {
        shared.assign(shared_bytes, '\xff');
        run_block();
      }
}

void* dynamic_shared() { return block.shared; }

int meet_block(bool vote) {
  int& votes = block.votes[block.barrier.round % 2];
  votes = (block.barrier.waiting.empty() ? 0 : votes) + vote;
  arrive(block.barrier);
  return votes;
}

const Lanes& meet_warp(unsigned mask, uint64_t value) {
  if (mask != ~0u) die("only whole warps can meet");
  Warp& warp = block.warps[(threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) / warpSize];
  Lanes& lanes = warp.rounds[warp.barrier.round % 2];
  if (warp.barrier.waiting.empty()) std::memset(lanes.values, 0xff, sizeof(lanes.values)), lanes.present = 0;
  lanes.values[lane()] = value;
  lanes.present |= 1u << lane();
  arrive(warp.barrier);
  return lanes;
}

}  // namespace harness
