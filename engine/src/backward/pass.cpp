#include "backward/pass.h"

#include <algorithm>

#include "debug/watch.h"
#include "graph/gradients.h"
#include "graph/saved_tensor.h"
#include "pullback/engine/internal/captured_state.h"
#include "pullback/engine/internal/tracer.h"
#include "tensor/sparse.h"

namespace pullback::autograd {
namespace {

// Note [Numbers in backward]
// A node made during backward is numbered by the rank of the step that made it, so the order of a later pass does not
// depend on which thread ran that step.
constexpr uint64_t kNumbersPerStep = 1024;

void hand_over(const Tensor& grad, Stream consumer) {
  const Stream producer = current_stream(grad.device());
  if (producer == consumer) return;
  consumer.wait_stream(producer);
  grad.record_stream(consumer);
}

// Note [Saved values outlive every run]
// Several calls may run one node at once. Each run holds the saved values, and the last to let go frees them, if any
// run ended well without retaining the graph.
class SavedValuesHold {
 public:
  explicit SavedValuesHold(Node& node) : node_(node.saved().empty() ? nullptr : &node) {
    if (node_ && !node.hold_saved()) fail_as_freed(node, node.saved()[0].freeing_call());
  }
  SavedValuesHold(const SavedValuesHold&) = delete;
  ~SavedValuesHold() {
    if (node_) node_->let_go_of_saved(freeing_call_);
  }
  void free_for(CallSite call) { freeing_call_ = call.address; }

 private:
  Node* node_;
  const void* freeing_call_ = nullptr;
};

}  // namespace

Pass::Scope::Scope(Pass& pass)
    : modes_(modes, pass.modes_),
      caller_(caller, {}),
      clock_(node_clock, 0),
      streams_(StreamState::current(), pass.caller_streams_) {}

Pass::Pass(Node& root, ArrayRef<Edge> targets, Options options)
    : plan_(root, targets, options.accumulate, options.region),
      targets_(targets),
      options_(options),
      first_sequence_nr_(root.sequence_nr()),
      sums_(plan_.num_sums),
      wanted_(new bool[plan_.links.size()]) {
  modes_.grad = options.create_graph;
  modes_.about_to_change = nullptr;
  modes_.pass = this;
  modes_.open_step = Plan::kNone;
  std::transform(plan_.links.begin(), plan_.links.end(), wanted_.get(),
                 [](uint32_t link) { return link != Plan::kNone; });
  if (!options.accumulate) {
    captured_.resize(targets.size());
    for (size_t i = 0; i < targets.size(); ++i) targets_by_step_.emplace_back(plan_.step_of_target(i), i);
    std::sort(targets_by_step_.begin(), targets_by_step_.end());
  }
  if (!plan_.leaves_the_cpu) return;
  for (const uint32_t step : plan_.order) {
    const Node& node = *plan_.steps[step].node;
    const Stream stream = stream_of(node, node.stream().device());
    if (stream.device().is_cpu() || std::count(streams_used_.begin(), streams_used_.end(), stream)) continue;
    streams_used_.push_back(stream);
    mixes_streams_ |= stream != caller_streams_.of(stream.device());
  }
}

// Note [Streams]
// A node runs on the stream of its forward op, and a gradient that crosses streams is handed over with an event. A
// leaf's gradient is for the caller, so it is added on the caller's stream, which at the end waits for all the others.
Stream Pass::stream_of(const Node& node, Device device) const {
  const bool own = node.kind() != Node::Kind::Accumulator && node.stream().device() == device;
  return own ? node.stream() : caller_streams_.of(device);
}

void Pass::enter(const Plan::Step& step) {
  modes = modes_;
  caller = {step.node->site(), step.node->module()};
  node_clock = first_sequence_nr_ + step.rank * kNumbersPerStep;
  if (!uses_accelerators()) return;
  StreamState::current() = caller_streams_;
  const Device device = step.node->stream().device();
  if (device.is_cpu()) return;
  set_current_stream(stream_of(*step.node, device));
  StreamState::current().devices[device.is_sim()] = device.index();
}

void Pass::run(uint32_t index, Results& results) {
  const Plan::Step& step = plan_.steps[index];
  Node& node = *step.node;
  const std::span<Tensor> grads(sums_.data() + step.first_sum, node.num_inputs());
  results.grads.clear();
  results.grads.resize(node.num_outputs());
  results.part = nullptr;
  enter(step);
  if (!step.is_boundary) tell_tracers([&](Tracer& tracer) { tracer.note_backward_step(node); });
  const bool watched = watch::active() && index != 0;
  if (watched) watch::begin_step(index);
  try {
    if (node.kind() == Node::Kind::Accumulator && grads[0].is_sparse()) sparse::join_terms(grads[0]);
    const Ref<const NodeHooks> hooks = node.has_hooks() && !step.is_boundary ? node.hooks() : nullptr;
    if (hooks) hooks->run_on_gradients(node, grads);
    if (hooks && options_.accumulate) hooks->retain(grads);
    if (step.is_target && !options_.accumulate) capture(index, grads);
    // A tape must not depend on whether the profiler is on.
    if (in_order_ && !hooks && (!watched || capturing::is_recording())) modes.open_step = index;
    if (step.applies) apply(step, hooks.get(), grads, results, watched);
  } catch (...) {
    if (watched) watch::end_step(true);
    throw;
  }
  if (watched) watch::end_step(false);
  for (Tensor& grad : grads) grad.reset();
  if (!mixes_streams_) return;
  for (size_t i = 0; i < results.grads.size(); ++i)
    if (const Tensor& grad = results.grads[i]; grad.defined() && !grad.is_cpu())
      hand_over(grad, stream_of(*node.next_edges()[i].function, grad.device()));
}

void Pass::capture(uint32_t step, std::span<Tensor> grads) {
  for (auto target = std::lower_bound(targets_by_step_.begin(), targets_by_step_.end(), std::pair(step, size_t{0}));
       target != targets_by_step_.end() && target->first == step; ++target) {
    const Tensor& grad = grads[targets_[target->second].input_nr];
    if (!grad.defined()) continue;
    if (!grad.is_cpu()) hand_over(grad, caller_streams_.of(grad.device()));
    captured_[target->second] = !options_.create_graph && node_of(grad) ? alias_of(grad) : grad;
  }
}

void Pass::apply(const Plan::Step& step, const NodeHooks* hooks, std::span<Tensor> grads, Results& results,
                 bool watched) {
  Node& node = *step.node;
  if (node.kind() == Node::Kind::Part && !hooks && !options_.create_graph) {
    results.grads[0] = grads[0];
    results.part = &node;
    if (watched) watch::after_formula(grads, results.grads);
    return;
  }
  if (hooks) hooks->run_before(node, grads);
  // A formula may consume its gradients, and the post-hooks get them too.
  const auto is_post_hook = [](const auto& hook) { return static_cast<bool>(hook->after); };
  const bool post_hooks = hooks && std::any_of(hooks->hooks.begin(), hooks->hooks.end(), is_post_hook);
  const variable_list given = post_hooks ? variable_list(grads.begin(), grads.end()) : variable_list();

  const bool* wanted = &wanted_[step.first_link];
  SavedValuesHold hold(node);
  if (watched) watch::before_formula(grads);
  const bool all_zero = std::none_of(grads.begin(), grads.end(), [](const Tensor& grad) { return grad.defined(); });
  if (!all_zero || node.kind() == Node::Kind::Function) {
    // A formula works in the dtypes that its forward chose, even if backward was called under autocast.
    const Setting autocast(modes.autocast,
                           node.kind() == Node::Kind::Function ? modes.autocast : ScalarType::Undefined);
    node.apply({grads, results.grads, wanted});
    modes.grad = options_.create_graph;  // A user's backward may have left it changed.
    fit(step, wanted, results);
  } else if (node.kind() == Node::Kind::Accumulator) {
    note_starved(node);
  }
  if (post_hooks && hooks->run_after(node, given, results.grads)) fit(step, wanted, results);
  if (watched) watch::after_formula(grads, results.grads);
  if (!options_.retain_graph) hold.free_for(site_);
}

void Pass::fit(const Plan::Step& step, const bool* wanted, Results& results) const {
  for (size_t i = 0; i < results.grads.size(); ++i) {
    if (!wanted[i]) results.grads[i].reset();
    if (results.grads[i].defined()) fit_to_edge(results.grads[i], *step.node, i);
  }
}

const Tensor* Pass::open_sum(uint32_t index, uint32_t edge) {
  const Plan::Step& step = plan_.steps[index];
  const uint32_t* links = &plan_.links[step.first_link];
  if (std::find(links, links + edge, links[edge]) != links + edge) return nullptr;
  const Tensor& sum = sums_[plan_.steps[links[edge]].first_sum + step.node->next_edges()[edge].input_nr];
  return sum.defined() && sum.is_cpu() && take_over(sum) ? &sum : nullptr;
}

void Pass::deliver(const Plan::Step& producer, size_t edge, Tensor grad, const Node* part) {
  const Plan::Step& consumer = plan_.steps[plan_.links[producer.first_link + edge]];
  Tensor& sum = sums_[consumer.first_sum + producer.node->next_edges()[edge].input_nr];
  if (!sum.defined() && !part) return void(sum = std::move(grad));
  // Any thread may get here, so the sum's own node takes its number and its line from the producer.
  if (options_.create_graph) {
    caller = {producer.node->site(), producer.node->module()};
    node_clock = first_sequence_nr_ + (producer.rank + uint64_t{1}) * kNumbersPerStep - 1;
  }
  if (!grad.is_cpu()) set_current_stream(stream_of(*consumer.node, grad.device()));
  part ? add_part_to(sum, grad, *part) : add_to(sum, std::move(grad));
}

void Pass::deliver_all(uint32_t step, Results& results) {
  for (size_t edge = 0; edge < results.grads.size(); ++edge)
    if (results.grads[edge].defined()) deliver(plan_.steps[step], edge, std::move(results.grads[edge]), results.part);
}

void Pass::join() {
  node_clock = std::max(node_clock, first_sequence_nr_ + (plan_.order.size() + 1) * kNumbersPerStep);
  for (const Stream stream : streams_used_)
    if (const Stream own = caller_streams_.of(stream.device()); own != stream) own.wait_stream(stream);
}

void Pass::add_callback(std::function<void()> callback) {
  const std::lock_guard lock(callbacks_mutex_);
  callbacks_.push_back(std::move(callback));
}

void Pass::run_callbacks() {
  const Setting callers_modes(modes, modes_);
  const SiteScope cleared;
  // A callback may queue another, which moves the list.
  for (size_t i = 0; i < callbacks_.size(); ++i) std::exchange(callbacks_[i], nullptr)();
}

}  // namespace pullback::autograd
