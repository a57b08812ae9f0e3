#include "pullback/kernels/internal/batch.h"

#include <algorithm>

#include "pullback/kernels/internal/parallel.h"
#include "tape/batch_layout.h"

namespace pullback::kernels {
namespace {

constexpr int64_t kElementsPerTask = 1 << 13;

// What is XORed into an example's seed. It is the same for every kernel, since one kernel may repeat another's draw.
uint64_t seed_change(uint64_t stream, int64_t example) {
  uint64_t bits = (stream << 48 | static_cast<uint64_t>(example)) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

// Calls `make` with a copy of the call for each of the examples from `first` to `last`.
void for_each_example(const KeptCall& call, const Examples& examples, int64_t first, int64_t last,
                      FunctionRef<void(const KeptCall&)> make) {
  const std::unique_ptr<KeptCall> own = call.clone();
  PhiloxState* const state = examples.stream != 0 ? own->philox_state() : nullptr;
  const uint64_t seed = state ? state->seed : 0;
  for (int64_t example = first; example < last; ++example) {
    const int64_t* step = examples.steps.data();
    own->for_each_operand(
        [&](View& view, Role) { view.data = view.as<char>() + *step++ * (example == first ? first : 1); });
    if (state) state->seed = seed ^ seed_change(examples.stream, example);
    make(*own);
  }
}

}  // namespace

void dispatch_batched(KeptCall& call, const Examples& examples) {
  if (examples.count == 0) return;
  int64_t elements = 0;
  bool has_empty = false, is_on_cpu = true;
  call.for_each_operand([&](const View& view, Role) {
    elements += view.numel(), has_empty |= view.numel() == 0, is_on_cpu &= view.device().is_cpu();
  });
  if (!has_empty && !call.philox_state())
    if (BatchLayout batch(call, examples); apply_batching_rule(call, batch)) return;

  // With few examples the kernel's own loop makes better use of the threads.
  if (!is_on_cpu || has_empty || KernelObserver::innermost || examples.count < available_threads())
    return for_each_example(call, examples, 0, examples.count, [](const KeptCall& each) { each.dispatch(); });
  parallel_for(0, examples.count, std::max<int64_t>(1, kElementsPerTask / elements), [&](int64_t first, int64_t last) {
    for_each_example(call, examples, first, last, [](const KeptCall& each) { each.run_on_host(); });
  });
}

}  // namespace pullback::kernels
