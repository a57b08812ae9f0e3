#include "pullback/ops/checkpoint.h"

#include <memory>
#include <mutex>

#include "checkpoint/fingerprint.h"
#include "pullback/allocator/storage.h"
#include "pullback/engine/internal/access_log.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/internal/replay.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/engine/saved_tensor_hooks.h"

namespace pullback::autograd {
namespace {

class PhiloxRecorder final : private PhiloxSource {
 public:
  explicit PhiloxRecorder(std::vector<kernels::PhiloxState>& states) : states_(states) {}

 private:
  kernels::PhiloxState take(const std::optional<Generator>& generator) override {
    return states_.emplace_back(take_from_outer(generator));
  }

  std::vector<kernels::PhiloxState>& states_;
};

// Touches no generator, so other threads keep their numbers.
class PhiloxReplayer final : private PhiloxSource {
 public:
  explicit PhiloxReplayer(const std::vector<kernels::PhiloxState>& states) : states_(states) {}

 private:
  kernels::PhiloxState take(const std::optional<Generator>&) override {
    PULLBACK_CHECK(next_ < states_.size(), AutogradError,
                   "a checkpointed segment drew more random tensors when it ran again than the {} of its first run.",
                   states_.size());
    return states_[next_++];
  }

  const std::vector<kernels::PhiloxState>& states_;
  size_t next_ = 0;
};

// The segment's graph is recorded as usual, but in place of each saved tensor it keeps a claim on this frame.
// Backward takes nothing from the second run but those tensors, so the gradient is right if they come out the same.
class Frame : public std::enable_shared_from_this<Frame> {
 public:
  Frame(Segment segment, const variable_list& inputs) : segment_(std::move(segment)) {
    for (const Tensor& input : inputs)
      inputs_.push_back(input.defined() ? Input{input.detach(), input._version(), input.requires_grad()} : Input{});
  }

  variable_list run(const variable_list& inputs) {
    const SavedTensorHooksGuard hooks({[this](const Tensor& tensor) { return pack(tensor); }, unpack});
    const PhiloxRecorder recorder(states_);
    const SiteScope cleared;
    variable_list outputs;
    accesses_.record([&] { outputs = segment_(inputs); });
    const std::lock_guard lock(mutex_);
    for (Slot& slot : places_) slot.value.reset();
    finished_ = true;
    return outputs;
  }

 private:
  struct Input {
    Tensor value;
    int64_t version = 0;
    bool requires_grad = false;
  };

  struct Slot {
    Tensor value;
    int64_t version = 0;
    std::optional<Fingerprint> fingerprint{};  // Empty once no node needs the value.
  };

  // Dies when its node frees its saved values, and takes the recomputed tensor with it.
  struct Claim {
    std::shared_ptr<Frame> frame;
    size_t index;

    Claim(std::shared_ptr<Frame> frame, size_t index) : frame(std::move(frame)), index(index) {}
    ~Claim() {
      const std::lock_guard lock(frame->mutex_);
      frame->places_[index] = {};
    }
  };

  // What the segment writes outside itself is put back after it has run again, so of that a node needs a copy.
  Slot slot_for(const Tensor& tensor) const {
    const Tensor value = accesses_.wrote(tensor) ? tensor.clone() : tensor;
    return {value, value._version(), Fingerprint(tensor)};
  }

  // The value stays until the segment returns, in case the segment itself takes a gradient.
  std::any pack(const Tensor& tensor) {
    Slot slot = slot_for(tensor);
    const std::lock_guard lock(mutex_);
    places_.push_back(std::move(slot));
    return std::make_shared<Claim>(shared_from_this(), places_.size() - 1);
  }

  static Tensor unpack(const std::any& packed) {
    const Claim& claim = *std::any_cast<const std::shared_ptr<Claim>&>(packed);
    Frame& frame = *claim.frame;
    const std::lock_guard lock(frame.mutex_);
    if (!frame.places_[claim.index].value.defined()) frame.recompute();
    Slot& slot = frame.places_[claim.index];
    frame.check_unchanged(slot.value, slot.version);
    return frame.finished_ ? std::exchange(slot.value, {}) : slot.value;
  }

  void recompute() {
    for (const Input& input : inputs_)
      if (input.value.defined()) check_unchanged(input.value, input.version);
    std::vector<Slot> saved;
    settings_.replay([&] {
      variable_list inputs;
      for (const Input& input : inputs_)
        inputs.push_back(input.requires_grad ? input.value.detach().requires_grad_() : input.value);
      const auto keep = [&](const Tensor& tensor) { return std::any(saved.emplace_back(slot_for(tensor)).value); };
      const SavedTensorHooksGuard hooks({keep, [](const std::any& packed) { return std::any_cast<Tensor>(packed); }});
      const PhiloxReplayer replayer(states_);
      try {
        accesses_.rerun([&] { segment_(inputs); });
      } catch (Error& error) {
        error.add_context(
            message("It happened while checkpoint ({}) ran its segment again for backward. The segment must do the "
                    "same each time: capture by value, and keep caches outside.",
                    site_));
        throw;
      }
    });
    check_same(saved);
    for (size_t i = 0; i < saved.size(); ++i)
      if (places_[i].fingerprint) places_[i].value = std::move(saved[i].value), places_[i].version = saved[i].version;
  }

  void check_same(const std::vector<Slot>& saved) const {
    const SiteScope site(site_);
    const std::string change = accesses_.describe_change();
    const auto refuse = [&](const std::string& difference) {
      PULLBACK_CHECK(change.empty(), AutogradError,
                     "the segment reads {}, so it cannot run again for backward. Use the out-of-place form there, or "
                     "run backward before that.",
                     change);
      fail<AutogradError>(
          "when the segment ran again for backward, {}. It must run the same ops on the same values each time: capture "
          "by value whatever changes later, such as a loop's variable, and keep caches and train() or eval() outside.",
          difference);
    };
    if (saved.size() != places_.size())
      refuse(message("it saved {} tensors, and {} at first", saved.size(), places_.size()));
    for (size_t i = 0; i < saved.size(); ++i) {
      const std::optional<Fingerprint>& first = places_[i].fingerprint;
      if (first && (!first->matches(*saved[i].fingerprint) || (!first->is_exact() && !change.empty())))
        refuse(message("a {} tensor of its first run came out differently", first->geometry()));
    }
  }

  void check_unchanged(const Tensor& tensor, int64_t version) const {
    const SiteScope site(site_);
    const CallSite write = tensor.storage().last_write();
    PULLBACK_CHECK(tensor._version() == version, AutogradError,
                   "backward needs a {} tensor as the segment first saw it, but {} overwrote it at {}. Use the "
                   "out-of-place form there, or run backward before that.",
                   tensor, write.op ? write.op : "an in-place op", write);
  }

  const Segment segment_;
  const CallSite site_ = caller.site;
  const ForwardSettings settings_;
  AccessLog accesses_;
  std::vector<Input> inputs_;
  std::vector<kernels::PhiloxState> states_;
  std::recursive_mutex mutex_;  // The segment's nodes may be on several devices' workers.
  std::vector<Slot> places_;
  bool finished_ = false;
};

}  // namespace

variable_list checkpoint(Segment segment, const variable_list& inputs) {
  const SiteScope site({"checkpoint", __builtin_return_address(0)});
  PULLBACK_CHECK(segment, ValueError, "the segment is an empty function.");
  // A transform needs the saved values at once, or keeps them for all its examples.
  if (GradMode::is_enabled() && !func::is_transforming())
    return std::make_shared<Frame>(std::move(segment), inputs)->run(inputs);
  const SiteScope cleared;
  return segment(inputs);
}

}  // namespace pullback::autograd
