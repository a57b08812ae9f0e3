#include "pullback/engine/autograd.h"

#include "backward/pass.h"
#include "graph/node_builder.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/kernels/internal/basic.h"

namespace pullback::autograd {
namespace {

// Sends the seeds to the outputs, so that a pass has one starting point.
class Root final : public Node {
 public:
  explicit Root(variable_list seeds) : Node("GraphRoot", Kind::Function), seeds_(std::move(seeds)) {}

  void apply(const Invocation& call) override { std::move(seeds_.begin(), seeds_.end(), call.results.begin()); }

 private:
  variable_list seeds_;
};

std::string with_reason(const std::string& reason) { return reason.empty() ? "" : " " + reason; }

Tensor seed_for(const Tensor& output, const Tensor& given, size_t position) {
  PULLBACK_CHECK(output.requires_grad(), AutogradError,
                 "output {}, a {} tensor, has no history: nothing that requires grad went into it.{}", position + 1,
                 output, with_reason(watch::why_no_history(output)));
  if (!given.defined()) {
    PULLBACK_CHECK(output.numel() == 1, AutogradError,
                   "output {} is {}, not a single number. Reduce it with sum() or mean(), or pass its gradient.",
                   position + 1, output);
    Tensor one = allocate_like(output);
    kernels::fill(raw(one), 1);
    return one;
  }
  // Leading dimensions of size 1 are dropped on the way, as from the common `loss.backward(ones({1}))`.
  PULLBACK_CHECK(given.numel() == output.numel() && broadcasts_to(output.sizes(), given.sizes()), ShapeError,
                 "output {} is {}, but its seed gradient is {}.", position + 1, output, given);
  PULLBACK_CHECK(given.device() == output.device() || given.dim() == 0, DeviceError,
                 "output {} is on {}, but its seed gradient is on {}. Move the seed with .to(device).", position + 1,
                 output.device(), given.device());
  return sparse::ensure_dense(given);
}

Ref<Node> make_root(const variable_list& outputs, const variable_list& given) {
  PULLBACK_CHECK(!outputs.empty(), ValueError, "there are no outputs to differentiate.");
  PULLBACK_CHECK(given.empty() || given.size() == outputs.size(), ValueError,
                 "there are {} outputs but {} seed gradients.", outputs.size(), given.size());
  variable_list seeds;
  for (size_t i = 0; i < outputs.size(); ++i) {
    seeds.push_back(seed_for(outputs[i], given.empty() ? kUndefinedTensor : given[i], i));
    // What the pass records comes after the seeds' history too.
    if (const Node* node = node_of(seeds[i])) node_clock = std::max(node_clock, node->sequence_nr());
  }
  auto root = NodeBuilder::make<Root>(outputs.size(), 0, std::move(seeds));
  for (size_t i = 0; i < outputs.size(); ++i) NodeBuilder::connect(*root, i, edge_of(outputs[i]));
  NodeBuilder::finish(*root, TensorList());
  for (const Edge& edge : root->next_edges()) live_nodes::note_backward_from(*edge.function);
  return root;
}

std::vector<Edge> targets_for(const variable_list& inputs) {
  std::vector<Edge> targets;
  for (const Tensor& input : inputs) {
    PULLBACK_CHECK(input.requires_grad(), AutogradError,
                   "input {}, a {} tensor, does not require grad. Call requires_grad_() on it before forward.{}",
                   targets.size() + 1, input, with_reason(watch::why_no_history(input)));
    targets.push_back(edge_of(input));
  }
  return targets;
}

void run(Pass& pass, const variable_list& outputs, const variable_list& seeds, bool create_graph) {
  if (watch::active()) watch::begin_backward(pass, outputs, seeds, create_graph);
  try {
    execute(pass);
  } catch (...) {
    pass.join();
    throw;
  }
  pass.join();
  pass.run_callbacks();
}

}  // namespace

void backward(const variable_list& outputs, const variable_list& seeds, std::optional<bool> retain_graph,
              bool create_graph, const variable_list& inputs) {
  PULLBACK_OP("backward", on_any_device(outputs), on_any_device(inputs));
  const Ref<Node> root = make_root(outputs, seeds);
  const std::vector<Edge> targets = targets_for(inputs);
  for (const Tensor& input : inputs) input.retain_grad();
  Pass pass(*root, targets, {retain_graph.value_or(create_graph), create_graph, true});
  run(pass, outputs, seeds, create_graph);
}

variable_list grad(const variable_list& outputs, const variable_list& inputs, const variable_list& seeds,
                   std::optional<bool> retain_graph, bool create_graph, bool allow_unused) {
  PULLBACK_OP("grad", on_any_device(outputs), on_any_device(inputs));
  const Ref<Node> root = make_root(outputs, seeds);
  if (inputs.empty()) return {};
  const std::vector<Edge> targets = targets_for(inputs);
  Pass pass(*root, targets, {retain_graph.value_or(create_graph), create_graph, false});
  for (size_t i = 0; i < inputs.size(); ++i)
    PULLBACK_CHECK(
        allow_unused || pass.plan().reaches(i), AutogradError,
        "the outputs do not depend on input {}, a {} tensor.{} If that is expected, pass allow_unused = true.", i + 1,
        inputs[i], with_reason(watch::why_unused(outputs, inputs[i])));
  run(pass, outputs, seeds, create_graph);

  variable_list grads = pass.take_captured();
  for (size_t i = 0; i < grads.size() && !allow_unused; ++i)
    if (!grads[i].defined()) grads[i] = allocate_zeros(inputs[i].sizes(), inputs[i].scalar_type(), inputs[i].device());
  if (watch::active()) watch::returning_gradients(pass, grads);
  return grads;
}

void queue_callback(std::function<void()> callback) {
  PULLBACK_CHECK(modes.pass, AutogradError, "queue_callback works only inside a hook or a Function's backward.");
  PULLBACK_CHECK(callback, ValueError, "queue_callback was given an empty function.");
  modes.pass->add_callback(std::move(callback));
}

PULLBACK_OP_NOTES(("backward", "grad"), .traits = kRunsBackward);

}  // namespace pullback::autograd
