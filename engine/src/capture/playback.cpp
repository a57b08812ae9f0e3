// A replay, with what the function did to tensors and generators beside calling kernels.
#include <algorithm>

#include "capture/recording.h"
#include "debug/spans.h"
#include "graph/thread_modes.h"

namespace pullback::capturing {
namespace {

class Playback final : public kernels::Replay::Host {
 public:
  Playback(const Recording& recording, const kernels::Replay& replay, const std::vector<Tensor>& tensors)
      : recording_(recording), replay_(replay), tensors_(tensors) {}

  void take_step(uint32_t number) override {
    const Recording::Step& step = recording_.steps[number];
    for (const auto& [leaf, value] : step.gradients) set_grad(tensors_[leaf], tensor_for(value));
    for (const Recording::Output& result : step.results) results.push_back(tensor_for(result));
    if (!step.again) return;
    std::vector<Tensor> given;
    for (const uint32_t known : step.tensors) given.push_back(tensors_[known]);
    step.again(given);
  }

  // A fused loop's time is shared equally between its calls.
  void note_time(ArrayRef<uint32_t> numbers, Instant start, Instant end) override {
    const auto& entries = recording_.tape.entries;
    const auto time_at = [&](size_t i) {
      return start + (end - start) * static_cast<int64_t>(i) / std::ssize(numbers);
    };
    for (size_t first = 0, last = 1; first < numbers.size(); first = last++) {
      const kernels::Tape::Entry& entry = entries[numbers[first]];
      const auto continues = [&](const kernels::Tape::Entry& next) {
        return next.site.address == entry.site.address && next.in_backward == entry.in_backward;
      };
      while (last < numbers.size() && continues(entries[numbers[last]])) ++last;
      if (!entry.site.op) continue;
      debug::record_span({entry.in_backward ? debug::Span::Kind::Backward : debug::Span::Kind::Forward,
                          numbers.size() > 1 ? message("fused {}", entry.site.op) : entry.site.op, entry.site,
                          time_at(first), time_at(last)});
    }
  }

  std::vector<Tensor> results;

 private:
  Tensor tensor_for(const Recording::Output& output) const {
    if (output.known != Recording::kNone) return tensors_[output.known];
    if (output.state.is_sparse)
      return sparse::make(
          {tensor_for(output.rows[0]), tensor_for(output.rows[1]), output.rows[0].state.geometry->numel() == 0},
          output.state.geometry->sizes()[0]);
    if (output.buffer == Recording::kNone) return {};
    Tensor tensor;
    if (recording_.tape.buffers[output.buffer].is_given) {
      const Tensor& first =
          tensors_[std::ranges::find(recording_.given, output.buffer, &Recording::Given::buffer)->known];
      tensor = make_tensor(impl_of(first).storage, {raw(first).as<char>() + output.offset, output.state.geometry});
    } else {
      const Ref<Storage>& storage = replay_.storage_of(output.buffer);
      tensor = make_tensor(storage, {static_cast<char*>(storage->data()) + output.offset, output.state.geometry});
    }
    impl_of(tensor).inference = output.state.is_inference;
    return output.state.requires_grad ? tensor.requires_grad_() : tensor;
  }

  static void set_grad(const Tensor& leaf, Tensor grad) {
    GradState& state = impl_of(leaf).ensure_grad_state();
    const std::lock_guard lock(state.mutex);
    const bool fills = grad.defined();
    if (fills) debug::before_accumulating(leaf, state);
    std::swap(state.grad, grad);
    if (fills) debug::after_accumulating(state);
  }

  const Recording& recording_;
  const kernels::Replay& replay_;
  const std::vector<Tensor>& tensors_;
};

}  // namespace

std::vector<Tensor> Recording::play(kernels::Replay& replay, const std::vector<Tensor>& tensors) const {
  for (const Given& each : given)
    replay.give(each.buffer, each.constant ? each.constant->data() : raw(tensors[each.known]).data);
  for (size_t i = 0; i < known.size(); ++i) {
    if (known[i].written_at) tensors[i].storage().count_write(*known[i].written_at);
    if (known[i].copied_on) tensors[i].storage().record_stream(*known[i].copied_on);
  }
  std::vector<kernels::PhiloxState> states;
  for (const std::optional<Generator>& generator : draws) states.push_back(take_philox_state(generator));

  Playback playback(*this, replay, tensors);
  playback.draws = states, playback.is_timed = debug::profiling();
  replay.run(playback);
  for (size_t i = 0; i < known.size(); ++i)
    if (known[i].ends_requiring_grad) tensors[i].requires_grad_(*known[i].ends_requiring_grad);
  for (const auto [flag, value] : flags_written) *flag = value;
  return std::move(playback.results);
}

}  // namespace pullback::capturing
