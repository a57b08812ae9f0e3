// Watches forward ops. An op's results are the tensors that were made during it and outlive it, and the memory that it
// wrote, so no op has to declare them.

#include <algorithm>
#include <exception>
#include <memory>

#include "debug/borrowed.h"
#include "debug/frame.h"
#include "debug/lineage.h"
#include "debug/node_record.h"
#include "debug/op_facts.h"
#include "debug/origin.h"
#include "debug/report.h"
#include "debug/settings.h"
#include "debug/watch.h"
#include "graph/thread_modes.h"
#include "pullback/core/internal/stack.h"
#include "pullback/engine/internal/access_log.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/kernels/internal/basic.h"

namespace pullback::watch {

using namespace debug;

namespace {

// An op ends in a destructor, so what it finds is thrown by its thread's next op, unless the settings change first.
struct Deferred {
  std::exception_ptr error;
  unsigned generation = 0;
};
PULLBACK_THREAD_LOCAL bool has_deferred = false;

Deferred& deferred() {
  thread_local Deferred own;
  return own;
}

void defer_current_exception() {
  if (!std::exchange(has_deferred, true)) deferred() = {std::current_exception(), settings_generation};
}

void throw_deferred() {
  has_deferred = false;
  const Deferred found = std::exchange(deferred(), {});
  if (found.generation == settings_generation) std::rethrow_exception(found.error);
}

void mark_node(autograd::Node* node, NodeRecord::Nan nan) {
  if (NodeRecord* record = node ? record_of(*node) : nullptr) record->nan = nan;
}

}  // namespace

class OpWatch final : public Frame {
 public:
  explicit OpWatch(ArrayRef<Operands> arguments) : Frame(Kind::Op, caller.site, arguments) {
    if (!tracks_) return;
    for (const Operands& group : arguments)
      for (const Tensor& operand : group.tensors) {
        if (!operand.defined()) continue;
        if (operands_.empty() || !facts_.ignores_later_values()) heritage_.add(operand);
        operands_.push_back(operand);
      }
  }

  // Inside a backward pass that the op has started, the steps are watched instead.
  bool owns_what_happens() const { return tracks_ && modes.pass == pass_; }
  void note_made(const Tensor& tensor);
  void note_write(const Tensor& tensor);
  void suspect(const Ref<Suspicion>& suspicion) { heritage_.suspect(suspicion); }
  void finish();

 private:
  // Holding the tensor itself would change what the engine does with sole owners. It holds the token instead.
  struct Made {
    TensorImpl* tensor;
    Ref<Lineage> token;

    bool is_alive() const { return token->use_count() > 1; }
  };

  struct Write {
    Ref<Storage> storage;
    StridedView view;
    Source before;
    Ref<Storage> copy;  // Of the values before, for an op whose report should give them.
    Tensor gradient;    // Of a weight that an optimizer is changing.
  };

  bool has_touched(const Storage& storage) const {
    const CallSite last = storage.last_write();
    return last.address == site().address && last.op == site().op;
  }
  const Write* write_to(const Storage& storage) const;
  std::vector<Source> sources_for(const Write* write) const;
  void check_result(TensorImpl& result);
  void check_write(const Write& write);
  void react(const Findings& findings, autograd::Node* node) const;
  void pass_on_in_place();

  const bool tracks_ = checks(kStacks);
  const bool reads_values_ = checks(kNans);
  const autograd::Pass* const pass_ = modes.pass;
  const OpFacts facts_ = site().op;
  pool::Vector<Tensor> operands_;
  Heritage heritage_;
  pool::Vector<Made> made_;
  pool::Vector<Write> writes_;
};

void OpWatch::note_made(const Tensor& tensor) {
  if (made_.size() == made_.capacity()) {
    std::erase_if(made_, [](const Made& made) { return !made.is_alive(); });
    made_.reserve(std::max<size_t>(4, 2 * made_.size()));
  }
  made_.push_back({&impl_of(tensor), Ref<Lineage>::adopt(new Lineage)});
  impl_of(tensor).annotation = made_.back().token;
}

const OpWatch::Write* OpWatch::write_to(const Storage& storage) const {
  for (auto write = writes_.rbegin(); write != writes_.rend(); ++write)
    if (write->storage.get() == &storage) return &*write;
  return nullptr;
}

void OpWatch::note_write(const Tensor& tensor) {
  if (!reads_values_ || !is_differentiable(tensor)) return;
  const TensorImpl& impl = impl_of(tensor);
  if (writes_.size() == writes_.capacity())
    std::erase_if(writes_, [](const Write& write) { return write.storage->use_count() == 1; });
  const Write* earlier = write_to(*impl.storage);
  if (earlier && earlier->view.data == impl.view.data && earlier->view.geometry == impl.view.geometry) return;

  Write write{impl.storage, impl.view, {}, nullptr, {}};
  if (!earlier && !facts_.has(OpNotes::kOverwrites) && (facts_.is_in_place() || !recall(*impl.storage).empty()))
    write.before.findings = examine(tensor, site());
  if (facts_.is_in_place() && facts_.has(OpNotes::kSingular) && !func::is_mapped(tensor)) {
    write.copy = Storage::allocate(tensor.nbytes(), tensor.device());
    write.before.values = {write.copy->data(), tensor.geometry().densified(tensor.scalar_type(), tensor.device())};
    kernels::copy(write.before.values, impl.view);
  }
  if (facts_.is_optimizer_step() && impl.grad_state) write.gradient = sparse::stored_values(impl.grad_state->grad);
  writes_.push_back(std::move(write));
}

std::vector<Source> OpWatch::sources_for(const Write* write) const {
  std::vector<Source> sources;
  if (write) sources.push_back(write->before);
  if (write && write->gradient.defined())
    sources.push_back({raw(write->gradient), examine(write->gradient, site()), true});
  for (const Tensor& operand : operands_) {
    const Write* change = write_to(operand.storage());
    if (!change)
      sources.push_back({raw(operand), examine(operand, site())});
    else if (raw(operand).data != change->view.data && !operand.is_same(operands_[0]))
      sources.push_back({raw(operand), recall(operand.storage())});
    else if (change != write)
      sources.push_back(change->before);
  }
  return sources;
}

void OpWatch::react(const Findings& findings, autograd::Node* node) const {
  if (findings.nans.empty()) return;
  const bool made_here = std::any_of(findings.nans.begin(), findings.nans.end(), [&](const Ref<const Origin>& origin) {
    return origin->site.address == site().address && origin->site.op == site().op;
  });
  if (node && node->site().address == site().address)
    mark_node(node, made_here ? NodeRecord::Nan::Made : NodeRecord::Nan::Carried);
  if (!made_here || !checks(kStopInForward)) return;
  throw autograd::AnomalyError("its result has a NaN." + explain(findings.nans),
                               {"", report_of(site(), caller.module), {}, report_of(findings.nans)});
}

void OpWatch::check_result(TensorImpl& result) {
  if (facts_.has(OpNotes::kUninitialised)) return mark_uninitialised(handle_of(result), site());
  // What vmap has stacked comes with its examples' findings.
  if (!has_non_finite(result.view) || !recall(*result.storage).empty()) return;
  const Findings findings = trace(result.view, sources_for(nullptr), OriginKind::Forward, site());
  remember(*result.storage, result.view, findings);
  react(findings, result.node.get());
}

void OpWatch::check_write(const Write& write) {
  Findings findings;
  if (has_non_finite(write.view)) findings = trace(write.view, sources_for(&write), OriginKind::Forward, site());
  remember(*write.storage, write.view, findings);
  react(findings, facts_.is_in_place() && !operands_.empty() ? impl_of(operands_[0]).node.get() : nullptr);
}

// A parameter that is updated in place stays what it was: the start of a history.
void OpWatch::pass_on_in_place() {
  TensorImpl& self = impl_of(operands_[0]);
  if (self.is_grad_leaf() && self.grad_state && heritage_.comes_from_gradient()) note_update_by_hand(operands_[0]);
  for (TensorImpl* changed : {&self, self.live_base()}) {
    if (!changed || (changed->grad_state && changed->grad_state->accumulator)) continue;
    const bool recorded = changed->node && modes.grad;
    if (!recorded && (changed != &self || changed->node)) continue;
    if (Ref<Lineage> lineage = heritage_.for_result(*changed, site()); lineage.get() != lineage_of(*changed))
      changed->annotation = std::move(lineage);
  }
}

void OpWatch::finish() {
  if (is_timed()) stop_clock(site().op, site());
  std::erase_if(made_, [](const Made& made) { return !made.is_alive(); });
  for (const Made& made : made_) made.tensor->annotation = heritage_.for_result(*made.tensor, site());
  if (facts_.is_in_place() && !operands_.empty()) pass_on_in_place();
  if (!reads_values_) return;

  // A view of an operand has no values of its own, and a borrowed buffer may not have been filled yet.
  const Storage* previous = nullptr;
  for (const Made& made : made_) {
    const Storage& storage = *made.tensor->storage;
    if (&storage == std::exchange(previous, &storage) || !has_touched(storage) || storage.is_borrowed()) continue;
    const auto is_operands = [&](const Tensor& operand) { return &operand.storage() == &storage; };
    if (std::any_of(operands_.begin(), operands_.end(), is_operands)) continue;
    check_result(*made.tensor);
    std::erase_if(writes_, [&](const Write& write) { return write.storage.get() == &storage; });
  }
  for (const Write& write : writes_)
    if (write.storage->use_count() > 1) check_write(write);
}

namespace {

OpWatch* running_op() {
  Frame* frame = Frame::innermost();
  auto* op = frame && frame->kind() == Frame::Kind::Op ? static_cast<OpWatch*>(frame) : nullptr;
  return op && op->owns_what_happens() ? op : nullptr;
}

}  // namespace

const void* stack_at(const void* address) { return checks(kStacks) ? capture_stack(address) : address; }

// From here on the op's site names a whole stack, and so do the nodes and the storages that copy it.
OpWatch* begin_op(ArrayRef<Operands> operands) {
  if (has_deferred) throw_deferred();
  if (!OpFacts(caller.site.op).ignores_values())
    for (const Operands& group : operands)
      for (const Tensor& operand : group.tensors)
        if (operand.defined()) AccessLog::note_read(operand);
  if (checks(kStacks)) {
    caller.site.address = capture_stack(caller.site.address);
    for (const Operands& group : operands)
      for (const Tensor& operand : group.tensors) check_borrowed(operand);
  }
  return new OpWatch(operands);
}

void end_op(OpWatch* op) noexcept {
  const std::unique_ptr<OpWatch> owner(op);
  try {
    op->finish();
  } catch (...) {
    defer_current_exception();
  }
}

void made(const Tensor& tensor) {
  Storage& storage = tensor.storage();
  if (Frame* frame = Frame::innermost(); frame && storage.is_exclusive())
    frame->count_bytes(static_cast<int64_t>(storage.nbytes()));
  else if (storage.use_count() == 1 && storage.is_borrowed() && OpFacts(caller.site.op).has(OpNotes::kBorrows))
    note_lender(storage, caller.site);
  AccessLog::note_made(tensor);
  if (OpWatch* op = running_op()) op->note_made(tensor);
}

void writing(const Tensor& tensor) {
  AccessLog::note_write(tensor);
  if (OpWatch* op = running_op()) op->note_write(tensor);
}

uint32_t next_function_call() {
  static constinit std::atomic<uint32_t> calls{0};
  return checks(kStacks) ? ++calls : 0;
}

std::optional<CallSite> intermediate_in(const Tensor& tensor, uint32_t function_call) {
  const Lineage* lineage = tensor.defined() && function_call ? lineage_of(impl_of(tensor)) : nullptr;
  if (!lineage || lineage->marks.function_call != function_call) return std::nullopt;
  return lineage->marks.intermediate;
}

// A Function's forward runs without recording, which cuts nothing.
void function_returned(TensorList inputs, TensorList outputs) {
  if (!checks(kStacks)) return;
  Heritage heritage;
  for (const Tensor& input : inputs)
    if (input.defined()) heritage.add(input);
  // A Function that a backward applies to an intermediate answers for that one's derivative itself.
  heritage.forget_intermediates();
  for (const Tensor& output : outputs)
    if (output.defined()) impl_of(output).annotation = heritage.for_result(impl_of(output), caller.site);
}

}  // namespace pullback::watch

void pullback::debug::suspect_running_op(const Ref<Suspicion>& suspicion) {
  if (watch::OpWatch* op = watch::running_op())
    op->suspect(suspicion);
  else if (suspicion)
    suspicion->dismiss();
}
