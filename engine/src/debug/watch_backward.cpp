// Watches backward passes. A node is treated as an op whose operands are its gradients and its saved values.

#include <algorithm>
#include <cmath>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "backward/pass.h"
#include "debug/elements.h"
#include "debug/flow_checks.h"
#include "debug/frame.h"
#include "debug/gradient_flow.h"
#include "debug/growth.h"
#include "debug/lineage.h"
#include "debug/node_record.h"
#include "debug/op_facts.h"
#include "debug/report.h"
#include "debug/settings.h"
#include "debug/watch.h"
#include "graph/gradients.h"
#include "graph/saved_tensor.h"
#include "pullback/core/internal/log.h"
#include "pullback/kernels/internal/non_finite.h"

namespace pullback {
namespace {

using namespace debug;
using autograd::AnomalyError;
using autograd::AnomalyReport;
using autograd::Node;

constexpr size_t kMaxDifferentiations = 6;
constexpr int kMaxNestedNotes = 3;

constinit std::atomic<uintptr_t> latest_anomaly{0};

// A node's address alone may be reused.
uintptr_t fingerprint(const Node& node) { return reinterpret_cast<uintptr_t>(&node) ^ node.sequence_nr() << 48; }

// Infinite gradients are let through, and summed in buffers that keep no record. So their origins travel by edge.
class PassWatch final : public Annotation {
 public:
  explicit PassWatch(const autograd::Plan& plan) : flow(plan) {}

  void send(const Node& consumer, const Findings& findings) {
    const std::lock_guard lock(mutex_);
    arriving_[&consumer].add(findings);
    any_ = true;
  }
  Findings arriving_at(const Node& node) {
    if (!any_) return {};
    const std::lock_guard lock(mutex_);
    const auto entry = arriving_.find(&node);
    return entry == arriving_.end() ? Findings{} : entry->second;
  }

  /// For the gradients of a pass without create_graph.
  Ref<Lineage> lineage;
  GradientFlow flow;
  /// What GradScaler multiplied the loss by, and where. Zero without one.
  double loss_scale = 0;
  CallSite scaled_at;

 private:
  std::mutex mutex_;
  std::atomic<bool> any_{false};
  std::unordered_map<const Node*, Findings> arriving_;
};

PassWatch* watch_of(const autograd::Pass& pass) { return static_cast<PassWatch*>(pass.annotation.get()); }

// Whether a smaller loss scale could avoid it. Nothing of forward's can be avoided so, and neither can an infinite
// slope, which float16 alone confuses with a large one.
bool is_scalers_overflow(const Ref<const Origin>& origin) {
  if (!origin->during_backward || origin->kind == OriginKind::Uninitialised) return false;
  if (!origin->causes.empty()) return std::all_of(origin->causes.begin(), origin->causes.end(), is_scalers_overflow);
  const auto is_pole = [](const Origin::OperandValue& operand) { return !operand.is_gradient && operand.value == 0; };
  return !OpFacts(origin->site.op).notes().slope ||
         (origin->geometry->dtype() == kHalf &&
          std::none_of(origin->operands.begin(), origin->operands.end(), is_pole));
}

// GradScaler finds its scale by overflowing, and skips those steps. Once the scale is 1, it is not the cause.
const Origins& fatal_in(const Findings& findings, const PassWatch& pass) {
  static const Origins& kNone = *new Origins;
  const Origins& origins = findings.nans.empty() && checks(kStopOnInfinity) ? findings.infinities : findings.nans;
  return pass.loss_scale > 1 && std::all_of(origins.begin(), origins.end(), is_scalers_overflow) ? kNone : origins;
}

// What led up to the origins.
std::string background_of(const autograd::Pass& pass, const Origins& origins) {
  std::vector<Node*> graph;
  for (const autograd::Plan::Step& step : pass.plan().steps) graph.push_back(step.node);
  std::string text = involves_overflow(origins) ? explain_growth(graph) : "";
  if (const PassWatch& watch = *watch_of(pass); watch.loss_scale > 0)
    text += message("\n{} multiplied the loss by {:g}. This is not an overflow that it can cure by a smaller scale.",
                    title_of(watch.scaled_at), watch.loss_scale);
  return text;
}

const char* name_of(const Origins& origins) { return origins[0]->is_nan ? "NaN" : "an infinity"; }

std::vector<CallSite> differentiations_of(const Node& node) {
  return record_of(node) ? record_of(node)->differentiations : std::vector<CallSite>();
}

// The node's forward stack, and the derivatives that it belongs to.
std::string history_of(const Node& node) {
  std::string text = callers_of(node.site());
  for (const CallSite call : differentiations_of(node))
    text +=
        message("\n  The node is part of a derivative of that op, recorded by {}.{}", title_of(call), callers_of(call));
  return text;
}

[[noreturn]] void fail_at(const Node& node, const std::string& problem, const Origins& origins, bool masked = false) {
  AnomalyReport report{node.name(), report_of(node.site(), node.module()), {}, report_of(origins)};
  for (const CallSite call : differentiations_of(node)) report.differentiations.push_back(report_of(call));
  const std::string text = problem + history_of(node) + explain(origins, node.site()) +
                           (masked ? message("\n  {}", kMaskedTooLate) : "") + background_of(*modes.pass, origins);
  latest_anomaly = fingerprint(node);
  const SiteScope site(autograd::backward_site());
  const ModuleScope module(nullptr);
  throw AnomalyError(text, std::move(report));
}

// Whether a zero gradient turned into the first NaN.
bool is_masked_too_late(const Node& node, TensorList grads, const StridedView& result) {
  if (!OpFacts(node.site().op).has(OpNotes::kElementwise) || !differentiations_of(node).empty()) return false;
  if (grads.size() != 1 || !grads[0].defined() || grads[0].sizes() != result.sizes()) return false;
  const int64_t first = census_of(result).nans.first;
  return first >= 0 && read_element(raw(grads[0]), index_of(first, result.sizes())) == 0;
}

// A NaN output whose seed is zero is one that the caller has chosen to ignore.
bool is_ignored(const Tensor& output, const Tensor& seed) {
  if (!seed.defined()) return false;
  census_of(raw(output));  // It chooses the example.
  const std::vector<double> values = read_elements(raw(output), output.sizes());
  const std::vector<double> weights = read_elements(raw(seed), output.sizes());
  return std::equal(values.begin(), values.end(), weights.begin(),
                    [](double value, double weight) { return weight == 0 || std::isfinite(value); });
}

void check_start(const autograd::Pass& pass, const Tensor& tensor, const Findings& findings, const std::string& title) {
  const Origins& origins = fatal_in(findings, *watch_of(pass));
  if (origins.empty()) return;
  const bool is_number = tensor.numel() == 1 && origins[0]->is_nan;
  throw AnomalyError(message("{} {} {}.{}{}", title, is_number ? "is" : "holds", name_of(origins), explain(origins),
                             background_of(pass, origins)),
                     {"", {}, {}, report_of(origins)});
}

void find_loss_scale(const autograd::Pass& pass, PassWatch& watch) {
  if (const PassWatch* outer = modes.pass ? watch_of(*modes.pass) : nullptr)
    watch.loss_scale = outer->loss_scale, watch.scaled_at = outer->scaled_at;
  for (const autograd::Plan::Step& step : pass.plan().steps)
    if (const NodeRecord* record = record_of(*step.node); record && record->loss_scale > 0)
      watch.loss_scale = record->loss_scale, watch.scaled_at = step.node->site();
}

class StepWatch final : public Frame {
 public:
  StepWatch(uint32_t step, Node& node) : Frame(Kind::Step, node.site(), {}), step_(step), node_(node) {}

  static StepWatch* current() { return static_cast<StepWatch*>(Frame::step()); }

  void check_gradients(TensorList grads);
  void check_results(TensorList grads, TensorList results);
  void add_stack_to_current_exception();
  std::vector<CallSite> differentiations_of_new_nodes() const;
  void finish();

 private:
  bool is_leaf() const { return node_.kind() == Node::Kind::Accumulator; }
  bool reads_values() const { return pass_ && checks(kNans); }
  Findings findings_for(const Tensor& result, TensorList grads) const;
  void note_accumulated() const;

  const uint32_t step_;
  Node& node_;
  PassWatch* const pass_ = watch_of(*modes.pass);
  Findings arriving_ = pass_ ? pass_->arriving_at(node_) : Findings{};
  int inner_failures_ = 0;
};

// Each gradient was checked when it was made. Since then only a sum of infinities, or a hook, can have spoiled it.
void StepWatch::check_gradients(TensorList grads) {
  if (!reads_values()) return;
  if (OpFacts(site().op).has(OpNotes::kRectifies) && modes.pass->accumulates()) check_units(modes.pass->plan(), step_);
  if (arriving_.empty() && !node_.has_hooks()) return;
  for (const Tensor& whole : grads) {
    const Tensor grad = sparse::stored_values(whole);
    if (!has_non_finite(raw(grad))) continue;
    const Findings findings =
        arriving_.empty() ? examine(grad, site())
                          : trace(raw(grad), {{{}, arriving_, true}}, OriginKind::Backward, {"add", site().address});
    if (const Origins& origins = fatal_in(findings, *pass_); !origins.empty())
      fail_at(node_,
              message("the gradient for the result of {} has {} after its {}.", title_of(site(), node_.module()),
                      name_of(origins), arriving_.empty() ? "hooks" : "parts were summed"),
              origins);
    arriving_.add(findings);
  }
}

Findings StepWatch::findings_for(const Tensor& result, TensorList grads) const {
  // The ops in a Function's backward, or in a hook, have been watched one by one.
  if (node_.kind() == Node::Kind::Function || node_.has_hooks())
    if (arriving_.empty() && !recall(result.storage()).empty()) return examine(result, site());

  std::vector<Source> sources;
  for (const Tensor& grad : grads) sources.push_back({raw(grad), arriving_, true});
  std::vector<Tensor> saved;
  for (const autograd::SavedTensor& value : node_.saved()) {
    if (!value.storage()) continue;
    try {
      saved.push_back(value.unpack(node_, false));
    } catch (const AutogradError&) {
      continue;  // It has been overwritten, so the formulas that ran did not read it.
    }
    const StridedView& view = raw(saved.back());
    const auto same = [&](const Source& source) { return source.values.data == view.data; };
    if (std::none_of(sources.begin(), sources.end(), same)) sources.push_back({view, examine(saved.back(), site())});
  }
  return trace(raw(result), sources, OriginKind::Backward, site());
}

void StepWatch::check_results(TensorList grads, TensorList results) {
  if (pass_ && is_leaf()) note_accumulated();
  if (!reads_values()) return;
  const double arrived = pass_->flow.arrival_at(step_).largest;
  if (NodeRecord* record = record_of(node_)) record->gradient = arrived;
  const bool passes_views_on = arriving_.empty() && node_.kind() != Node::Kind::Function && !node_.has_hooks();
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& result = results[i];
    if (!result.defined()) continue;
    const bool is_view = passes_views_on && !grads.empty() && result.is_alias_of(grads[0]);
    const double largest = is_view && result.numel() >= grads[0].numel() ? arrived : largest_magnitude(raw(result));
    pass_->flow.send(step_, i, largest, grads);
    if (is_view || std::isfinite(largest)) continue;
    const Findings findings = findings_for(result, grads);
    if (const Origins& origins = fatal_in(findings, *pass_); !origins.empty())
      fail_at(node_,
              message("{}, the backward of {}, returned {}{}.", node_.name(), title_of(site(), node_.module()),
                      name_of(origins), results.size() > 1 ? message(" for tensor argument {}", i + 1) : ""),
              origins, is_masked_too_late(node_, grads, raw(result)));
    remember(result.storage(), raw(result), findings);
    pass_->send(*node_.next_edges()[i].function, findings);
  }
}

void StepWatch::note_accumulated() const {
  with_leaf(node_, [&](const Tensor&, GradState& state) {
    if (!state.grad.defined()) return;
    if (pass_->lineage && !impl_of(state.grad).node) impl_of(state.grad).annotation = pass_->lineage;
    if (!arriving_.empty())
      remember(sparse::stored_values(state.grad).storage(), raw(sparse::stored_values(state.grad)), arriving_);
    const GradientFlow::Arrival& arrival = pass_->flow.arrival_at(step_);
    LeafRecord& record = state.loop.ensure_record();
    record.largest = arrival.largest;
    record.vanishing = arrival.vanishing;
  });
}

void StepWatch::add_stack_to_current_exception() {
  if (Frame* outer = outer_step()) static_cast<StepWatch*>(outer)->inner_failures_ = inner_failures_ + 1;
  if (!checks(kStacks) || inner_failures_ >= kMaxNestedNotes) return;
  const auto note = [&] {
    return message("in {}, the backward of {}.{}", node_.name(), title_of(site(), node_.module()), history_of(node_));
  };
  try {
    throw;
  } catch (Error& error) {
    if (inner_failures_ > 0 || !dynamic_cast<AnomalyError*>(&error)) error.add_context("It happened " + note());
  } catch (...) {
    logging::log(logging::Level::Error, "an exception was thrown {}", note());
  }
}

std::vector<CallSite> StepWatch::differentiations_of_new_nodes() const {
  std::vector<CallSite> calls = differentiations_of(node_);
  calls.insert(calls.begin(), autograd::backward_site());
  if (calls.size() > kMaxDifferentiations) calls.pop_back();
  return calls;
}

// A leaf's node was made long before, by a call that has nothing to do with this cost.
void StepWatch::finish() {
  if (is_timed())
    stop_clock(node_.name(), is_leaf() ? CallSite{"AccumulateGrad", autograd::backward_site().address} : site());
}

}  // namespace

bool debug::met_latest_anomaly(const Node& node) { return latest_anomaly == fingerprint(node); }

void mistakes::note_scaled(const Tensor& scaled_loss, double scale) {
  if (NodeRecord* record = node_of(scaled_loss) ? record_of(*node_of(scaled_loss)) : nullptr)
    record->loss_scale = scale;
}

namespace watch {

void recorded(Node& node) {
  if (!checks(kStacks) || node.kind() == Node::Kind::Accumulator) return;
  auto record = Ref<NodeRecord>::adopt(new NodeRecord);
  if (const StepWatch* step = StepWatch::current()) record->differentiations = step->differentiations_of_new_nodes();
  node.annotate(std::move(record));
}

void begin_backward(autograd::Pass& pass, TensorList outputs, TensorList seeds, bool create_graph) {
  if (Frame* frame = Frame::innermost(); frame && OpFacts(frame->site().op).has(OpNotes::kRunsBackward))
    frame->leave_out_of_totals();
  if (!checks(kStacks)) return;
  const auto watch = Ref<PassWatch>::adopt(new PassWatch(pass.plan()));
  pass.annotation = watch;
  Heritage heritage;
  for (const Tensor& output : outputs) heritage.add(output);
  heritage.dismiss_suspicion();
  if (!create_graph) watch->lineage = heritage.cut_by(GradExplanation::Cause::NoCreateGraph, pass.site());
  if (pass.accumulates() && !modes.pass) check_modes(pass.plan());
  check_draws(pass.plan());
  if (!checks(kNans)) return;

  find_loss_scale(pass, *watch);
  if (pass.accumulates() && !modes.pass && outputs[0].numel() == 1)
    note_loss(read_elements(raw(outputs[0]), outputs[0].sizes())[0] / (watch->loss_scale > 0 ? watch->loss_scale : 1));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& seed = i < seeds.size() ? seeds[i] : kUndefinedTensor;
    // A nested pass starts from activations, whose NaNs may be masked later.
    if (!modes.pass && has_non_finite(raw(outputs[i])) && !is_ignored(outputs[i], seed))
      check_start(pass, outputs[i], examine(outputs[i], pass.site()),
                  outputs.size() == 1 ? "the loss" : message("output {}", i + 1));
    watch->flow.send(0, i, is_differentiable(seed) ? largest_magnitude(raw(seed)) : 1, {});
    if (!has_non_finite(raw(seed))) continue;
    const Findings findings = examine(seed, pass.site());
    // A nested pass is seeded with the outer one's gradients, which that one has judged.
    if (!modes.pass || watch->loss_scale <= 1) check_start(pass, seed, findings, "the seed gradient");
    watch->send(*node_of(outputs[i]), findings);
  }
}

void returning_gradients(const autograd::Pass& pass, TensorList grads) {
  const PassWatch* watch = watch_of(pass);
  for (const Tensor& grad : grads)
    if (watch && watch->lineage && grad.defined() && !impl_of(grad).node) impl_of(grad).annotation = watch->lineage;
}

void begin_step(uint32_t step) { new StepWatch(step, *modes.pass->plan().steps[step].node); }
void before_formula(TensorList grads) { StepWatch::current()->check_gradients(grads); }
void after_formula(TensorList grads, TensorList results) { StepWatch::current()->check_results(grads, results); }

void end_step(bool failed) noexcept {
  const std::unique_ptr<StepWatch> step(StepWatch::current());
  try {
    step->finish();
    if (failed) step->add_stack_to_current_exception();
  } catch (const std::exception&) {
    // Memory ran out. The pass matters more than the note.
  }
}

}  // namespace watch
}  // namespace pullback
