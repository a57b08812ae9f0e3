#include "debug/lineage.h"

#include <algorithm>
#include <iterator>

#include "debug/op_facts.h"
#include "graph/thread_modes.h"

namespace pullback::debug {
namespace {

using autograd::GradSink;
using Cause = GradExplanation::Cause;

constexpr size_t kMaxLeaves = 256;
constexpr size_t kMaxCuts = 16;

bool before(const Ref<GradSink>& a, const Ref<GradSink>& b) { return std::less<>()(a.get(), b.get()); }

Ref<const Leaves> unknown_leaves() {
  static const Leaves* const leaves = [] {
    auto* made = new Leaves;
    made->unknown = true;
    return made;
  }();
  return Ref(leaves);
}

bool covers(const Leaves& all, const Leaves& some) {
  return &all == &some || all.unknown ||
         (!some.unknown &&
          std::includes(all.sinks.begin(), all.sinks.end(), some.sinks.begin(), some.sinks.end(), before));
}

Ref<const Leaves> united(const Ref<const Leaves>& a, const Ref<const Leaves>& b) {
  if (!a || !b) return a ? a : b;
  if (covers(*a, *b)) return a;
  if (covers(*b, *a)) return b;
  auto both = Ref<Leaves>::adopt(new Leaves);
  both->sinks.reserve(a->sinks.size() + b->sinks.size());
  std::set_union(a->sinks.begin(), a->sinks.end(), b->sinks.begin(), b->sinks.end(), std::back_inserter(both->sinks),
                 before);
  if (both->sinks.size() > kMaxLeaves) return unknown_leaves();
  return both;
}

Ref<const Leaves> just(const Ref<GradSink>& sink) {
  auto one = Ref<Leaves>::adopt(new Leaves);
  one->sinks.push_back(sink);
  return one;
}

bool same_place(const Cut& a, const Cut& b) { return a.cause == b.cause && a.site.address == b.site.address; }

bool has(const Lineage& lineage, const Cut& cut) {
  return std::any_of(lineage.cuts.begin(), lineage.cuts.end(), [&](const Cut& known) {
    return same_place(known, cut) && known.sequence_nr >= cut.sequence_nr && covers(*known.hidden, *cut.hidden);
  });
}

void absorb(Cut& cut, const Cut& other) {
  cut.hidden = united(cut.hidden, other.hidden);
  cut.sequence_nr = std::max(cut.sequence_nr, other.sequence_nr);
}

// In a full list, a cut is folded into the latest with the same cause: the cause stays right, if not the line.
void insert(pool::Vector<Cut>& cuts, const Cut& cut) {
  for (Cut& known : cuts)
    if (same_place(known, cut)) return absorb(known, cut);
  if (cuts.size() >= kMaxCuts)
    for (auto known = cuts.rbegin(); known != cuts.rend(); ++known)
      if (known->cause == cut.cause) return absorb(*known, cut);
  cuts.push_back(cut);
}

Ref<Lineage> with_cuts_of(const Ref<Lineage>& source) {
  auto lineage = Ref<Lineage>::adopt(new Lineage);
  if (source) lineage->cuts = source->cuts;
  return lineage;
}

}  // namespace

bool Leaves::may_hold(const GradSink* sink) const {
  const auto place = std::partition_point(sinks.begin(), sinks.end(),
                                          [&](const Ref<GradSink>& known) { return std::less<>()(known.get(), sink); });
  return unknown || (place != sinks.end() && place->get() == sink);
}

void Heritage::add(const Tensor& operand) {
  const TensorImpl& impl = impl_of(operand);
  const Lineage* lineage = lineage_of(impl);
  if (lineage) add(*lineage);
  // A write through another view reaches this one by way of the base.
  const TensorImpl* base = impl.live_base();
  if (base && base->rewrites > 0 && lineage_of(*base)) add(*(lineage = lineage_of(*base)));

  const autograd::Node* node = node_of(operand);
  if (!node) return;
  sequence_nr_ = std::max(sequence_nr_, node->sequence_nr());
  if (!impl.is_grad_leaf()) {
    leaves_ = united(leaves_, lineage && lineage->leaves ? lineage->leaves : unknown_leaves());
    return;
  }
  // A saved value may have a leaf's node without being that leaf, so the sink comes from the node.
  const Ref<GradSink>& sink = autograd::sink_of(*node);
  if (!leaves_ || !leaves_->may_hold(sink.get())) leaves_ = united(leaves_, just(sink));
}

bool Heritage::suspect(const Ref<Suspicion>& suspicion) {
  if (!suspicion || !suspicion->is_open() || suspicion == marks_.suspicion) return false;
  if (marks_.suspicion && marks_.suspicion->is_open()) return suspicion->dismiss(), false;
  marks_.suspicion = suspicion;
  return true;
}

bool Heritage::comes_from_gradient() const {
  const auto is_gradient = [](const Cut& cut) { return cut.cause == Cause::NoCreateGraph; };
  return cuts_from_ && std::any_of(cuts_from_->cuts.begin(), cuts_from_->cuts.end(), is_gradient);
}

void Heritage::dismiss_suspicion() const {
  if (marks_.suspicion) marks_.suspicion->dismiss();
}

void Heritage::add(const Lineage& lineage) {
  suspect(lineage.marks.suspicion);
  if (!marks_.function_call && modes.function_call && lineage.marks.function_call == modes.function_call)
    marks_.function_call = modes.function_call, marks_.intermediate = lineage.marks.intermediate;
  if (&lineage == cuts_from_.get()) return;
  if (!cuts_from_ || cuts_from_->cuts.empty()) return void(cuts_from_ = Ref(const_cast<Lineage*>(&lineage)));
  if (std::all_of(lineage.cuts.begin(), lineage.cuts.end(), [&](const Cut& cut) { return has(*cuts_from_, cut); }))
    return;
  cuts_from_ = with_cuts_of(cuts_from_);
  for (const Cut& cut : lineage.cuts) insert(cuts_from_->cuts, cut);
}

Ref<Lineage> Heritage::share_or_make(const Ref<const Leaves>& leaves) const {
  if (cuts_from_ && cuts_from_->leaves == leaves) return cuts_from_;
  if (!leaves && (!cuts_from_ || cuts_from_->cuts.empty())) return nullptr;
  Ref<Lineage> lineage = with_cuts_of(cuts_from_);
  lineage->leaves = leaves;
  return lineage;
}

Ref<Lineage> Heritage::cut_by(Cause cause, CallSite site) const {
  if (!leaves_) return share_or_make(nullptr);
  Ref<Lineage> lineage = with_cuts_of(cuts_from_);
  insert(lineage->cuts, {cause, site, leaves_, sequence_nr_});
  return lineage;
}

Marks Heritage::marks_for(const TensorImpl& result, CallSite site) const {
  if (!marks_.suspicion && !modes.function_call) return {};
  const OpFacts op(site.op);
  if (op.ignores_values()) return {};
  Marks marks = marks_;
  if (marks.suspicion && result.node) marks.suspicion->note_joined_graph();
  if (marks.suspicion && !marks.suspicion->is_open()) marks.suspicion.reset();
  const bool is_constant = op.has(OpNotes::kOverwrites) && !op.has(OpNotes::kElementwise);
  if (!isDifferentiableType(result.view.dtype()) || op.has(OpNotes::kFlat) || is_constant)
    marks.function_call = 0;
  else if (!marks.function_call && leaves_ && !result.node && !modes.pass)
    marks.function_call = modes.function_call, marks.intermediate = site;
  return marks;
}

Ref<Lineage> Heritage::for_result(const TensorImpl& result, CallSite site) const {
  Ref<Lineage> history = history_for(result, site);
  Marks marks = marks_for(result, site);
  if (history ? history->marks.suspicion == marks.suspicion && history->marks.function_call == marks.function_call
              : !marks.suspicion && !marks.function_call)
    return history;
  Ref<Lineage> lineage = with_cuts_of(history);
  if (history) lineage->leaves = history->leaves;
  lineage->marks = std::move(marks);
  return lineage;
}

Ref<Lineage> Heritage::history_for(const TensorImpl& result, CallSite site) const {
  if (result.node && !result.is_grad_leaf()) return share_or_make(leaves_);
  if (!leaves_ && !cuts_from_) return nullptr;
  const OpFacts op(site.op);
  if (op.ignores_values()) return nullptr;
  if (op.has(OpNotes::kDetaches)) return cut_by(Cause::Detached, site);
  if (op.has(OpNotes::kUncounted)) return cut_by(Cause::Data, site);
  if (!modes.grad) return cut_by(Cause::NoGrad, site);
  return isDifferentiableType(result.view.dtype()) ? share_or_make(nullptr) : cut_by(Cause::IntegerResult, site);
}

}  // namespace pullback::debug
