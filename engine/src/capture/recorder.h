#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "capture/recording.h"
#include "pullback/core/internal/entry.h"
#include "pullback/engine/internal/tracer.h"

namespace pullback::capturing {

/// Why a run cannot be replayed.
struct Obstacle {
  const char* what;  ///< Completes "it".
  CallSite site;
};

/// Watches one run of a function on this thread. It holds none of the run's temporaries, which live as long as they
/// would otherwise.
class Recorder final : public Tracer, public kernels::KernelObserver, private PhiloxSource {
 public:
  Recorder(CallSettings settings, TensorList arguments);
  ~Recorder() override;

  /// Null if it is not the thread's innermost tracer and observer.
  static Recorder* current();
  /// The thread's, however deep.
  static Recorder* enclosing();

  /// Null if there was an obstacle. The results have no dead history, and the caller has no other handle to them.
  std::unique_ptr<Recording> finish(TensorList results);
  const std::optional<Obstacle>& obstacle() const { return obstacle_; }

  void add_repeated_step(const void* owner, TensorList tensors, std::string settings,
                         std::function<void(TensorList)> again);
  /// What the run has used of an object of a higher layer's.
  struct Owner {
    std::weak_ptr<const void> lifeline;
    std::vector<Recording::Flag> flags_read{}, flags_written{};
    std::vector<std::pair<const Tensor*, const void*>> fields_read{};
    bool is_stepped = false;
  };
  Owner& owner_at(const void* address);

 private:
  struct Temporary;
  /// A buffer that was there before.
  struct Outside {
    uint32_t buffer, first_known;
    const char *start, *lowest, *highest;
    std::optional<CallSite> written_at{};
  };
  struct Slot {
    uint32_t leaf;
    std::optional<Recording::Output> shown;  ///< What a replay has in `grad()` at this point, if that is known.
  };

  void observe(const kernels::KernelCall& call, FunctionRef<void()> run) override;
  kernels::PhiloxState take(const std::optional<Generator>& generator) override;
  void note_tensor(const Tensor& tensor, bool is_fresh) override;
  void note_op(ArrayRef<Operands> operands, bool is_outermost) override;
  void note_node(autograd::Node& node) override { nodes_.insert(&node); }
  void note_backward_step(autograd::Node& node) override;
  void note_grad(const Tensor& tensor, bool only_drops) override;
  void note_host_access(const Tensor&, const char* how) override { refuse(how); }
  void note_effect(const char* what) override { refuse(what); }

  void refuse(const char* what, CallSite site = caller.site);
  uint32_t add_known(const Tensor& tensor, Recording::Known::Kind kind, uint32_t leaf = Recording::kNone);
  /// `kNone` for a tensor that the run has made.
  uint32_t number_of(const Tensor& tensor);
  void pin(const Outside& outside);
  kernels::Tape::Access access_to(StridedView& view, kernels::Role role);
  void add_call(const kernels::KernelCall& call);
  Recording::Output output_for(const Tensor& tensor, std::vector<kernels::Tape::Access>& accesses);
  /// Appends a step of the host's that starts by bringing the gradients up to date.
  Recording::Step& add_step();
  void keep_owners();
  void check_known_tensors();
  void check_nothing_is_kept(TensorList results);

  std::unique_ptr<Recording> recording_;
  std::optional<Obstacle> obstacle_;
  const uint64_t id_ = StorageNote::new_owner();

  std::vector<Tensor> tensors_;  // The known ones.
  std::vector<uint32_t> versions_;
  std::vector<CallSite> first_uses_;
  std::unordered_map<const void*, uint32_t> numbers_;
  std::unordered_set<const void*> made_, nodes_;
  std::unordered_map<const Storage*, Outside> outside_;
  std::vector<Ref<Temporary>> temporaries_;
  std::vector<Slot> slots_;
  std::unordered_set<uint32_t> leaves_with_slots_;
  bool has_dropped_gradients_ = false;
  std::vector<kernels::PhiloxState> states_;
  std::vector<Owner> owners_;
  std::unordered_map<const void*, size_t> latest_owners_;
};

}  // namespace pullback::capturing
