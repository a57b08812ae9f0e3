#pragma once

#include <map>
#include <unordered_map>

#include "pullback/engine/internal/tracer.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/engine/node.h"
#include "pullback/kernels/internal/dispatch.h"

namespace pullback::autograd {
class Pass;
}

// Note [How vmap works]
// The function runs once, on ordinary tensors of one example's shape, so ops, views and the graph know nothing of the
// batch. A storage whose values differ between examples is *mapped*: its own memory is never used, and a *shadow* holds
// one copy of it for each example. A kernel call with a mapped operand is replaced by a call on the shadows, and
// whatever it writes becomes mapped. The shadows are ordinary storages, so an outer vmap or a capture sees that call
// like any other.
namespace pullback::func {

struct Shadow;
struct Witness;

/// What lasts of a `Mapping`, for as long as its graph does.
struct Batch : Counted {
  Batch(int64_t first, int64_t size, Draws draws);
  /// For a backward pass through the graph of `earlier`.
  explicit Batch(const Batch& earlier);
  static void destroy(const Batch* batch) noexcept { delete batch; }

  /// Whether the node was recorded for an example, and not outside.
  bool contains(const autograd::Node& node) const;
  /// Whether it is the `ExampleNode` of an argument or of a seed, which counts as outside.
  bool is_entered_at(const autograd::Node& node) const;
  bool has_mapped(Storage& storage) const;

  const int64_t first;  ///< The number by which the user knows its first example.
  const int64_t size;
  const uint64_t owner;   ///< Of the shadows.
  const uint64_t stream;  ///< Of random numbers.
  const Ref<const Batch> earlier;
  /// With their sequence numbers, since the address of one that has died may be used again.
  std::unordered_map<const autograd::Node*, uint64_t> nodes;
};

/// While it lives, this thread computes for all the examples of a batch.
class Mapping final : public kernels::KernelObserver, public Tracer {
 public:
  explicit Mapping(Batch& batch);
  ~Mapping() override;

  /// The innermost from `tracer` outwards, or null.
  static Mapping* find(Tracer* tracer = innermost_tracer);

  /// The example that stands for every slice of `batch`, without history. Writing into it leaves `batch` alone.
  Tensor example_of(const Tensor& batch);
  bool has_written(const Tensor& example) const;
  /// Every example's values, in a tensor without history that shares its memory with no other outside.
  Tensor batch_of(const Tensor& example);

  bool maps(const StridedView& view) const;
  /// These take a view that it maps. The first has a new first dimension.
  StridedView all_of(const StridedView& view) const;
  StridedView one_of(const StridedView& view, int64_t example) const;
  void forbid_writes(const StridedView& view);

  const Batch& batch() const { return batch_; }

  /// Says that the next backward pass is this mapping's own, and is run for a node of `caller`'s own pass if not null.
  void expect_own_pass(Mapping* caller) { expects_pass_ = true, caller_ = caller; }
  /// The innermost mapping, if its own pass is running a formula whose results no hook will see, unrecorded.
  static Mapping* in_own_step();
  /// For `summed_if_shared`, inside such a step.
  Tensor sum_if_shared(FunctionRef<Tensor()> formula);
  /// What has been summed in that way for the end of an edge; perhaps undefined.
  Tensor take_total(const autograd::Edge& edge);

  /// The example that the debugging tools are looking at.
  int64_t focus = 0;

 private:
  class Pause;

  void observe(const kernels::KernelCall& call, FunctionRef<void()> run) override;
  void note_tensor(const Tensor& tensor, bool is_fresh) override;
  void note_successor(Storage& old, Storage& successor) override;
  void note_node(autograd::Node& node) override;
  void note_backward_step(autograd::Node& node) override;

  Shadow* shadow_of(const StridedView& view) const;
  void adopt(Storage& storage);
  void give_memory(Shadow& shadow, Storage& example, const Tensor& memory);
  void prepare_to_write(const StridedView& view);
  void check_writable(const StridedView& view, bool draws) const;
  bool draws_for_each_example() const;
  bool shares(const autograd::Edge& edge) const;
  void add_to_total(const autograd::Edge& edge, FunctionRef<Tensor()> formula);
  void poison_escaped();

  Batch& batch_;
  const uint64_t number_ = StorageNote::new_owner();
  std::vector<Ref<Witness>> witnesses_;

  // The pass that is running a node from outside, whose draws repeat those of its forward.
  const autograd::Pass* foreign_pass_ = nullptr;

  bool expects_pass_ = false, sums_ = false;
  const autograd::Pass* own_pass_ = nullptr;
  const autograd::Node* own_step_ = nullptr;
  Mapping* caller_ = nullptr;
  std::map<std::pair<const autograd::Node*, uint32_t>, Tensor> totals_;
};

/// Where the graph of an example leads to the batch that it was taken from.
class ExampleNode final : public autograd::Node {
 public:
  explicit ExampleNode(uint64_t owner) : Node("VmapExample", Kind::Formula), owner(owner) {}
  void apply(const autograd::Invocation& call) override;

  const uint64_t owner;
};

/// If the node stands for a vmap, lets go of the graph inside.
void drop_inner_graph(autograd::Node& node);

// For the debugging tools. These leave a view alone unless it is mapped.

/// With a new first dimension for each `vmap` that maps it, the outermost first.
StridedView all_examples(StridedView view);
/// Turns to the example in which a row-major position of `all_examples(view)` lies.
void focus_on(StridedView view, int64_t position);
/// The example in focus. `numbers` receives its number in each of those batches.
StridedView focused_example(StridedView view, std::vector<int64_t>* numbers = nullptr);

}  // namespace pullback::func
