#include "pullback/engine/autograd.h"

#include "backward/pass.h"
#include "func/forward_mode.h"
#include "graph/node_builder.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/engine/internal/tracer.h"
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
    PULLBACK_CHECK(!output.is_complex(), AutogradError,
                   "output {} is {}, but a loss is real. Take abs() or real(), or pass its gradient.", position + 1,
                   output);
    Tensor one = allocate_like(output);
    kernels::fill(raw(one), 1);
    return one;
  }
  // Leading dimensions of size 1 are dropped on the way, as from the common `loss.backward(ones({1}))`.
  PULLBACK_CHECK(given.numel() == output.numel() && broadcasts_to(output.sizes(), given.sizes()), ShapeError,
                 "output {} is {}, but its seed gradient is {}.", position + 1, output, given);
  PULLBACK_CHECK(given.is_complex() == output.is_complex(), TypeError,
                 "output {} is {}, but its seed gradient is {}. Both must be complex, or neither.", position + 1,
                 output, given);
  PULLBACK_CHECK(given.device() == output.device() || given.dim() == 0, DeviceError,
                 "output {} is on {}, but its seed gradient is on {}. Move the seed with .to(device).", position + 1,
                 output.device(), given.device());
  return sparse::ensure_dense(given);
}

Ref<Node> root_over(ArrayRef<Edge> edges, variable_list seeds) {
  // What the pass records comes after the seeds' history too.
  for (const Tensor& seed : seeds)
    if (const Node* node = node_of(seed)) node_clock = std::max(node_clock, node->sequence_nr());
  auto root = NodeBuilder::make<Root>(edges.size(), 0, std::move(seeds));
  for (size_t i = 0; i < edges.size(); ++i) NodeBuilder::connect(*root, i, edges[i]);
  NodeBuilder::finish(*root, TensorList());
  return root;
}

Ref<Node> make_root(const variable_list& outputs, const variable_list& given) {
  PULLBACK_CHECK(!outputs.empty(), ValueError, "there are no outputs to differentiate.");
  PULLBACK_CHECK(given.empty() || given.size() == outputs.size(), ValueError,
                 "there are {} outputs but {} seed gradients.", outputs.size(), given.size());
  // A seed may reach a kernel without passing through any op.
  tell_tracers([&](Tracer& tracer) { tracer.note_op(maybe(given), false); });
  variable_list seeds;
  pool::Vector<Edge> edges;
  for (size_t i = 0; i < outputs.size(); ++i) {
    seeds.push_back(seed_for(outputs[i], given.empty() ? kUndefinedTensor : given[i], i));
    edges.push_back(edge_of(outputs[i]));
  }
  auto root = root_over({edges.data(), edges.size()}, std::move(seeds));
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

void run(Pass& pass, const variable_list& outputs, const variable_list& seeds) {
  if (watch::active()) watch::begin_backward(pass, outputs, seeds, pass.creates_graph());
  try {
    execute(pass);
  } catch (...) {
    pass.join();
    throw;
  }
  pass.join();
  pass.run_callbacks();
}

// Inside forward mode a gradient has a tangent, which is computed from its graph.
Pass::Options options_for(TensorList inputs, std::optional<bool> retain_graph, bool create_graph, bool accumulate) {
  if (innermost_tracer && func::ForwardMode::prepare_backward(inputs)) return {true, true, accumulate};
  return {retain_graph.value_or(create_graph), create_graph, accumulate};
}

variable_list batched_grad(const variable_list& outputs, const variable_list& inputs, const variable_list& seeds,
                           std::optional<bool> retain_graph, bool create_graph, bool allow_unused) {
  PULLBACK_CHECK(!outputs.empty() && seeds.size() == outputs.size(), ValueError,
                 "there are {} outputs but {} batches of seed gradients.", outputs.size(), seeds.size());
  for (size_t i = 0; i < seeds.size(); ++i)
    PULLBACK_CHECK(seeds[i].defined() && seeds[i].dim() > 0 && seeds[i].size(0) == seeds[0].size(0) &&
                       seeds[i].sizes().slice(1) == outputs[i].sizes(),
                   ShapeError,
                   "output {} is {}, but its batch of seeds is {}. Give every seed one more dimension in front, of one "
                   "size.",
                   i + 1, outputs[i], seeds[i]);
  const AutoGradMode recording(create_graph || (modes.grad && func::ForwardMode::find()));
  const auto pull = [&, site = caller.site](const variable_list& examples) {
    const SiteScope same_site(site);
    return grad(outputs, inputs, examples, retain_graph, create_graph, allow_unused);
  };
  return func::map_examples(pull, seeds, func::Draws::Same);
}

}  // namespace

variable_list pull_within(Region region, ArrayRef<Edge> roots, const variable_list& seeds, ArrayRef<Edge> targets,
                          bool retain_graph, bool create_graph) {
  const Ref<Node> root = root_over(roots, seeds);
  Pass pass(*root, targets, {retain_graph, create_graph, false, &region});
  variable_list stand_ins;  // The debugging tools find the roots through the outputs.
  for (size_t i = 0; i < roots.size() && watch::active(); ++i)
    replace_history(impl_of(stand_ins.emplace_back(alias_of(seeds[i]))), roots[i]);
  run(pass, stand_ins, seeds);
  return pass.take_captured();
}

void backward(const variable_list& outputs, const variable_list& seeds, std::optional<bool> retain_graph,
              bool create_graph, const variable_list& inputs) {
  PULLBACK_OP("backward", on_any_device(outputs), on_any_device(inputs));
  const Ref<Node> root = make_root(outputs, seeds);
  const std::vector<Edge> targets = targets_for(inputs);
  for (const Tensor& input : inputs) input.retain_grad();
  Pass pass(*root, targets, options_for(inputs, retain_graph, create_graph, /*accumulate=*/true));
  run(pass, outputs, seeds);
}

variable_list grad(const variable_list& outputs, const variable_list& inputs, const variable_list& seeds,
                   std::optional<bool> retain_graph, bool create_graph, bool allow_unused, bool is_grads_batched) {
  PULLBACK_OP("grad", on_any_device(outputs), on_any_device(inputs));
  if (is_grads_batched) return batched_grad(outputs, inputs, seeds, retain_graph, create_graph, allow_unused);
  const Ref<Node> root = make_root(outputs, seeds);
  if (inputs.empty()) return {};
  const std::vector<Edge> targets = targets_for(inputs);
  Pass pass(*root, targets, options_for(inputs, retain_graph, create_graph, /*accumulate=*/false));
  for (size_t i = 0; i < inputs.size(); ++i)
    PULLBACK_CHECK(
        allow_unused || pass.plan().reaches(i), AutogradError,
        "the outputs do not depend on input {}, a {} tensor.{} If that is expected, pass allow_unused = true.", i + 1,
        inputs[i], with_reason(watch::why_unused(outputs, inputs[i])));
  run(pass, outputs, seeds);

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
