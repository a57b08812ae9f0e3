#include "func/forward_mode.h"

#include <algorithm>

#include "backward/pass.h"
#include "func/forward_rule.h"
#include "func/mapping.h"
#include "graph/gradients.h"
#include "graph/node_builder.h"
#include "graph/saved_tensor.h"
#include "pullback/engine/internal/record.h"
#include "pullback/kernels/internal/basic.h"

namespace pullback::func {
namespace {

using autograd::Edge;
using autograd::Node;
using autograd::NodeBuilder;

// The memory of the probes of the formula that is running.
PULLBACK_THREAD_LOCAL const variable_list* running_probes = nullptr;

void spend(Node& node) {
  if (!node.saved().empty() && node.hold_saved())
    node.let_go_of_saved(node.site().address ? node.site().address : &node);
  drop_inner_graph(node);
  for (uint32_t i = 0; i < node.num_outputs(); ++i) NodeBuilder::connect(node, i, {});
}

bool any_defined(const variable_list& tensors) { return std::ranges::any_of(tensors, &Tensor::defined); }

}  // namespace

bool is_probe(const Tensor& tensor) {
  return running_probes && std::ranges::any_of(*running_probes, [&](const Tensor& one) {
           return raw(one).storage == raw(tensor).storage;
         });
}

ForwardMode* ForwardMode::find(Tracer* tracer) {
  while (tracer && typeid(*tracer) != typeid(ForwardMode)) tracer = tracer->outer;
  return static_cast<ForwardMode*>(tracer);
}

// A vmap's own node stands for whatever is recorded inside it.
bool ForwardMode::is_hidden() const { return Mapping::find() != Mapping::find(outer); }

bool ForwardMode::is_kept(const Node& node) const {
  const auto found = entries_.find(&node);
  return found == entries_.end() ? caller_records_ : found->second.is_kept;
}

ForwardMode::Entry& ForwardMode::entry_for(Node& node) {
  Entry& entry = entries_[&node];
  if (!entry.node) entry.node = Ref(&node);
  return entry;
}

Tensor ForwardMode::tangent_of(const Edge& edge) const {
  const auto found = entries_.find(edge.function.get());
  return found == entries_.end() || found->second.tangents.empty() ? Tensor() : found->second.tangents[edge.input_nr];
}

void ForwardMode::start_at(const Tensor& variable, Tensor tangent, bool has_history) {
  Entry& entry = entry_for(*node_of(variable));
  entry.tangents = {std::move(tangent)}, entry.is_kept = has_history;
}

void ForwardMode::note_node(Node& node) {
  if (node.kind() == Node::Kind::Accumulator || is_hidden()) {
    if (!caller_records_) entry_for(node).is_kept = true;
  } else if (node.num_inputs() > 0) {
    waiting_.emplace_back(&node);
  }
}

void ForwardMode::note_op(ArrayRef<Operands>, bool is_outermost) {
  if (is_outermost) catch_up();
}

void ForwardMode::catch_up_all() {
  for (ForwardMode* level = find(); level; level = level->next_out()) level->catch_up();
}

void ForwardMode::keep_history_from(Node& node) {
  if (!find()) return;
  catch_up_all();
  for (ForwardMode* level = find(); level; level = level->next_out()) level->entry_for(node).is_kept = true;
}

bool ForwardMode::prepare_backward(TensorList inputs) {
  if (!find()) return false;
  catch_up_all();
  for (const ForwardMode* level = find(); level; level = level->next_out())
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Node* node = node_of(inputs[i]);
      const bool is_waiting = std::ranges::count(level->waiting_, node, &Ref<Node>::get) != 0;
      PULLBACK_CHECK(!node || is_waiting || level->is_kept(*node), AutogradError,
                     "jvp has kept no history of what was computed from input {}, a {} tensor. Use func::grad, or call "
                     "requires_grad_() on it inside the function before it is used.",
                     i + 1, inputs[i]);
    }
  return modes.grad;
}

void ForwardMode::catch_up() {
  if (waiting_.empty() || is_held_ || is_hidden()) return;
  {
    std::vector<std::unique_ptr<Setting<bool>>> holds;
    for (ForwardMode* level = next_out(); level; level = level->next_out())
      holds.push_back(std::make_unique<Setting<bool>>(level->is_held_, true));
    const Setting unseen(innermost_tracer, outer);
    const Setting plain_modes(modes, ThreadModes());
    const Setting users_call(caller, caller);
    // An error leaves the nodes waiting, so that a function which catches it cannot go on without their tangents.
    size_t done = 0;
    try {
      for (; done < waiting_.size(); ++done) visit(*waiting_[done]), waiting_[done].reset();
    } catch (...) {
      waiting_.erase(waiting_.begin(), waiting_.begin() + static_cast<ptrdiff_t>(done));
      throw;
    }
    waiting_.clear();
  }
  if (entries_.size() >= sweep_at_) sweep();
}

void ForwardMode::visit(Node& node) {
  variable_list tangents;
  const auto known = entries_.find(&node);
  bool keeps = known != entries_.end() && known->second.is_kept;
  for (const Edge& edge : node.next_edges()) {
    tangents.push_back(tangent_of(edge));
    keeps |= edge.is_valid() && is_kept(*edge.function);
  }
  if (!any_defined(tangents)) {
    if (keeps != caller_records_) entry_for(node).is_kept = keeps;
    return;
  }
  const bool create_graph = caller_records_ && (keeps || std::ranges::any_of(tangents, node_of));
  variable_list results = push(node, tangents, create_graph);
  Entry& entry = entry_for(node);
  entry.tangents = std::move(results), entry.is_kept = keeps;
  if (!keeps) spend(node);
}

variable_list ForwardMode::push(Node& node, const variable_list& tangents, bool create_graph) {
  caller = {node.site(), node.module()};
  node_clock = std::max(node_clock, node.sequence_nr());
  const bool has_saved = !node.saved().empty();
  if (has_saved && !node.hold_saved()) autograd::fail_as_freed(node, node.saved()[0].freeing_call());
  const auto let_go = [](Node* held) { held->let_go_of_saved(nullptr); };
  const std::unique_ptr<Node, decltype(let_go)> hold(has_saved ? &node : nullptr, let_go);

  variable_list results(node.num_inputs());
  modes.grad = create_graph;
  if (auto* rule = dynamic_cast<ForwardRule*>(&node); rule && rule->push_forward(tangents, results)) return results;
  return transpose_formula(node, tangents, create_graph);
}

// Ones, since a formula may treat a gradient of zero as a special case.
Tensor ForwardMode::probe_for(const Geometry& geometry) {
  auto one = std::ranges::find_if(ones_, [&](const Tensor& known) {
    return known.scalar_type() == geometry.dtype() && known.device() == geometry.device();
  });
  if (one == ones_.end()) {
    one = ones_.insert(one, allocate(IntArrayRef(), geometry.dtype(), geometry.device()));
    kernels::fill(raw(*one), 1);
  }
  return make_tensor(impl_of(*one).storage, raw(*one).restrided(geometry.sizes(), Dims(geometry.sizes().size(), 0)));
}

variable_list ForwardMode::transpose_formula(Node& node, const variable_list& tangents, bool create_graph) {
  modes.grad = true;
  variable_list probes(node.num_inputs()), grads(node.num_outputs());
  for (size_t i = 0; i < probes.size(); ++i)
    if (const Geometry* geometry = node.input_geometry(i); geometry && isDifferentiableType(geometry->dtype()))
      probes[i] = probe_for(*geometry);
  if (!any_defined(probes)) return probes;
  start_history("JvpProbe", probes);
  const uint64_t first_node = node_clock;
  std::vector<Edge> targets;
  for (const Tensor& probe : probes)
    if (probe.defined()) targets.push_back(edge_of(probe));

  const auto wanted = std::make_unique<bool[]>(grads.size());
  for (size_t i = 0; i < grads.size(); ++i) wanted[i] = tangents[i].defined();
  {
    const Setting probing(running_probes, node.kind() == Node::Kind::Function ? nullptr : &ones_);
    variable_list given = probes;
    node.apply({given, grads, wanted.get()});
  }
  modes.grad = true;
  std::vector<Edge> roots;
  variable_list seeds;
  for (size_t i = 0; i < grads.size(); ++i) {
    if (!wanted[i] || !grads[i].defined()) continue;
    autograd::fit_to_edge(grads[i], node, i);
    if (node_of(grads[i])) roots.push_back(edge_of(grads[i])), seeds.push_back(tangents[i]);
  }
  grads.clear();

  variable_list results(probes.size());
  if (roots.empty()) return results;
  const auto is_new = [=](const Node& other) { return other.sequence_nr() > first_node; };
  variable_list found = autograd::pull_within(is_new, roots, seeds, targets, /*retain_graph=*/true, create_graph);
  for (size_t i = 0; i < targets.size(); ++i) results[targets[i].input_nr] = std::move(found[i]);
  return results;
}

// Forgets the nodes that only the levels still hold.
void ForwardMode::sweep() {
  std::erase_if(entries_, [](const auto& item) {
    uint32_t holders = 0;
    for (const ForwardMode* level = find(); level; level = level->next_out())
      holders += level->entries_.contains(item.first);
    return item.first->use_count() == holders;
  });
  sweep_at_ = entries_.size() + entries_.size() / 8;  // After every op while there are few, and in linear time.
}

std::pair<variable_list, variable_list> push_forward(ListFunction function, TensorList primals, TensorList tangents) {
  Variables variables(primals);
  variable_list results, pushed;
  {
    ForwardMode level;
    for (size_t i = 0; i < primals.size(); ++i)
      level.start_at(variables.arguments[i], modes.grad ? tangents[i] : alias_of(tangents[i]), records(primals[i]));
    variables.targets.clear();
    const AutoGradMode recording(true);
    results = [&] {
      const SiteScope users_own_sites;
      return function(std::exchange(variables.arguments, {}));
    }();
    std::vector<Edge> edges;
    for (const Tensor& result : results) edges.push_back(edge_of(result));
    ForwardMode::catch_up_all();
    for (const Edge& edge : edges) pushed.push_back(level.tangent_of(edge));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].defined()) continue;
    // A tangent may be the caller's, or another result's, or repeat its elements.
    if (!pushed[i].defined())
      pushed[i] = allocate_zeros(results[i].sizes(), results[i].scalar_type(), results[i].device());
    else if (pushed[i].use_count() > 1 || !pushed[i].storage().is_exclusive() || !pushed[i].geometry().is_dense())
      pushed[i] = pushed[i].clone();
  }
  for (variable_list* list : {&results, &pushed})
    if (!variables.needs_history(*list))
      for (Tensor& tensor : *list)
        if (node_of(tensor)) tensor = alias_of(tensor);
  return {std::move(results), std::move(pushed)};
}

}  // namespace pullback::func
