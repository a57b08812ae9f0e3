// Watches backward passes. A node is treated as an op whose operands are its gradients and its saved values.

#include <algorithm>
#include <cmath>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "backward/pass.h"
#include "debug/elements.h"
#include "debug/frame.h"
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

 private:
  std::mutex mutex_;
  std::atomic<bool> any_{false};
  std::unordered_map<const Node*, Findings> arriving_;
};

PassWatch* watch_of(const autograd::Pass& pass) { return static_cast<PassWatch*>(pass.annotation.get()); }

const Origins& fatal_in(const Findings& findings) {
  return findings.nans.empty() && checks(kStopOnInfinity) ? findings.infinities : findings.nans;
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
  const std::string text = problem + history_of(node) + explain(origins, node.site());
  latest_anomaly = fingerprint(node);
  const SiteScope site(autograd::backward_site());
  const ModuleScope module(nullptr);
  throw AnomalyError(masked ? text + "\n  " + kMaskedTooLate : text, std::move(report));
}

// Whether a zero gradient turned into the first NaN.
bool is_masked_too_late(const Node& node, TensorList grads, const StridedView& result) {
  if (!OpFacts(node.site().op).has(OpNotes::kElementwise) || !differentiations_of(node).empty()) return false;
  if (grads.size() != 1 || !grads[0].defined() || grads[0].sizes() != result.sizes()) return false;
  const int64_t first = kernels::take_census(result).nans.first;
  return first >= 0 && read_element(raw(grads[0]), index_of(first, result.sizes())) == 0;
}

// A NaN output whose seed is zero is one that the caller has chosen to ignore.
bool is_ignored(const Tensor& output, const Tensor& seed) {
  if (!seed.defined()) return false;
  const std::vector<double> values = read_elements(raw(output), output.sizes());
  const std::vector<double> weights = read_elements(raw(seed), output.sizes());
  return std::equal(values.begin(), values.end(), weights.begin(),
                    [](double value, double weight) { return weight == 0 || std::isfinite(value); });
}

void check_start(const Tensor& tensor, const Findings& findings, const std::string& title) {
  const Origins& origins = fatal_in(findings);
  if (origins.empty()) return;
  const bool is_number = tensor.numel() == 1 && origins[0]->is_nan;
  throw AnomalyError(message("{} {} {}.{}", title, is_number ? "is" : "holds", name_of(origins), explain(origins)),
                     {"", {}, {}, report_of(origins)});
}

class StepWatch final : public Frame {
 public:
  explicit StepWatch(Node& node) : Frame(Kind::Step, node.site(), {}), node_(node) {}

  static StepWatch* current() { return static_cast<StepWatch*>(Frame::step()); }

  void check_gradients(TensorList grads);
  void check_results(TensorList grads, TensorList results);
  void add_stack_to_current_exception();
  Ref<NodeRecord> record_for_new_nodes();
  void finish();

 private:
  bool is_leaf() const { return node_.kind() == Node::Kind::Accumulator; }
  bool reads_values() const { return pass_ && checks(kNans); }
  Findings findings_for(const Tensor& result, TensorList grads) const;
  void note_accumulated() const;

  Node& node_;
  PassWatch* const pass_ = watch_of(*modes.pass);
  Findings arriving_ = pass_ ? pass_->arriving_at(node_) : Findings{};
  Ref<NodeRecord> record_;
  int inner_failures_ = 0;
};

// Each gradient was checked when it was made. Since then only a sum of infinities, or a hook, can have spoiled it.
void StepWatch::check_gradients(TensorList grads) {
  if (!reads_values() || (arriving_.empty() && !node_.has_hooks())) return;
  for (const Tensor& grad : grads) {
    if (!has_non_finite(raw(grad))) continue;
    const Findings findings =
        arriving_.empty() ? examine(grad, site())
                          : trace(raw(grad), {{{}, arriving_, true}}, OriginKind::Backward, {"add", site().address});
    if (const Origins& origins = fatal_in(findings); !origins.empty())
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
  const bool passes_views_on = arriving_.empty() && node_.kind() != Node::Kind::Function && !node_.has_hooks();
  for (size_t i = 0; i < results.size(); ++i) {
    const Tensor& result = results[i];
    if (!result.defined() || (passes_views_on && !grads.empty() && result.is_alias_of(grads[0]))) continue;
    if (!has_non_finite(raw(result))) continue;
    const Findings findings = findings_for(result, grads);
    if (const Origins& origins = fatal_in(findings); !origins.empty())
      fail_at(node_,
              message("{}, the backward of {}, returned {}{}.", node_.name(), title_of(site(), node_.module()),
                      name_of(origins), results.size() > 1 ? message(" for tensor argument {}", i + 1) : ""),
              origins, is_masked_too_late(node_, grads, raw(result)));
    remember(result.storage(), raw(result), findings);
    pass_->send(*node_.next_edges()[i].function, findings);
  }
}

void StepWatch::note_accumulated() const {
  const Tensor leaf = autograd::leaf_of(node_);
  if (!leaf.defined()) return;
  GradState& state = *impl_of(leaf).grad_state;
  const std::lock_guard lock(state.mutex);
  if (!state.grad.defined()) return;
  if (pass_->lineage && !impl_of(state.grad).node) impl_of(state.grad).annotation = pass_->lineage;
  if (!arriving_.empty()) remember(state.grad.storage(), raw(state.grad), arriving_);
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

Ref<NodeRecord> StepWatch::record_for_new_nodes() {
  if (record_) return record_;
  record_ = Ref<NodeRecord>::adopt(new NodeRecord);
  std::vector<CallSite>& calls = record_->differentiations = differentiations_of(node_);
  calls.insert(calls.begin(), autograd::backward_site());
  if (calls.size() > kMaxDifferentiations) calls.pop_back();
  return record_;
}

// A leaf's node was made long before, by a call that has nothing to do with this cost.
void StepWatch::finish() {
  if (is_timed())
    stop_clock(node_.name(), is_leaf() ? CallSite{"AccumulateGrad", autograd::backward_site().address} : site());
}

}  // namespace

bool debug::met_latest_anomaly(const Node& node) { return latest_anomaly == fingerprint(node); }

namespace watch {

void recorded(Node& node) {
  if (StepWatch* step = StepWatch::current(); step && checks(kStacks)) node.annotate(step->record_for_new_nodes());
}

void begin_backward(autograd::Pass& pass, TensorList outputs, TensorList seeds, bool create_graph) {
  if (Frame* frame = Frame::innermost(); frame && OpFacts(frame->site().op).has(OpNotes::kRunsBackward))
    frame->leave_out_of_totals();
  if (!checks(kStacks)) return;
  const auto watch = Ref<PassWatch>::adopt(new PassWatch);
  pass.annotation = watch;
  Heritage heritage;
  for (const Tensor& output : outputs) heritage.add(output);
  if (!create_graph) watch->lineage = heritage.cut_by(GradExplanation::Cause::NoCreateGraph, pass.site());
  if (!checks(kNans)) return;

  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& seed = i < seeds.size() ? seeds[i] : kUndefinedTensor;
    // A nested pass starts from activations, whose NaNs may be masked later.
    if (!modes.pass && has_non_finite(raw(outputs[i])) && !is_ignored(outputs[i], seed))
      check_start(outputs[i], examine(outputs[i], pass.site()),
                  outputs.size() == 1 ? "the loss" : message("output {}", i + 1));
    if (!has_non_finite(raw(seed))) continue;
    const Findings findings = examine(seed, pass.site());
    check_start(seed, findings, "the seed gradient");
    watch->send(*node_of(outputs[i]), findings);
  }
}

void returning_gradients(const autograd::Pass& pass, TensorList grads) {
  const PassWatch* watch = watch_of(pass);
  for (const Tensor& grad : grads)
    if (watch && watch->lineage && grad.defined() && !impl_of(grad).node) impl_of(grad).annotation = watch->lineage;
}

void begin_step(Node& node) { new StepWatch(node); }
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
