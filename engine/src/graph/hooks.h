#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "pullback/core/internal/spin_lock.h"
#include "pullback/engine/node.h"

namespace pullback {
struct TensorImpl;
}

namespace pullback::autograd {

/// The way to a tensor's `grad()`. It holds the tensor weakly, so a gradient's graph may lead back to its own leaf
/// without forming a cycle.
class GradSink : public Counted {
 public:
  explicit GradSink(TensorImpl& tensor) : tensor_(&tensor) {}
  static void destroy(const GradSink* sink) noexcept { delete sink; }

  /// Undefined once the tensor has died.
  Tensor tensor();
  void disconnect();

 private:
  SpinLock lock_;
  TensorImpl* tensor_;
};

/// Adds `grad` to `tensor.grad()`, or adopts it if nothing else can see it.
void accumulate_into(const Tensor& tensor, Tensor grad);
/// Notes that the running pass has reached a leaf with an undefined gradient.
void note_starved(Node& accumulator);

/// The node of a leaf.
Ref<Node> make_accumulator(TensorImpl& leaf);
/// The leaf of an accumulator, if it still lives.
Tensor leaf_of(Node& accumulator);
/// It names the leaf even after that has died.
const Ref<GradSink>& sink_of(const Node& accumulator);

/// One of the user's hooks. Exactly one of its functions is set.
struct Hook {
  std::function<Tensor(Tensor)> on_gradient;
  Node::PreHook before;
  Node::PostHook after;
  std::function<void(const Tensor&)> after_accumulating;
  uint32_t input_nr = 0;
  unsigned id = 0;
  std::atomic<bool> removed{false};
};

/// Never changed once a node has it, so a pass reads it without a lock while a hook adds or removes hooks.
struct NodeHooks : Counted {
  struct Retainer {
    uint32_t input_nr;
    Ref<GradSink> sink;
  };

  static void destroy(const NodeHooks* hooks) noexcept { delete hooks; }

  void run_on_gradients(const Node& node, std::span<Tensor> grads) const;
  void retain(std::span<Tensor> grads) const;
  void run_before(const Node& node, std::span<Tensor> grads) const;
  /// Says whether a hook replaced the results.
  bool run_after(const Node& node, const variable_list& grads, std::span<Tensor> results) const;
  void run_after_accumulating(const Tensor& leaf) const;

  std::vector<std::shared_ptr<Hook>> hooks;
  std::vector<Retainer> retainers;
};

/// Gives the hook its id, which it returns.
unsigned attach(Node& node, std::shared_ptr<Hook> hook);

}  // namespace pullback::autograd
