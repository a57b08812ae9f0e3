#include "capture/recorder.h"

#include <algorithm>
#include <cstring>

#include "debug/op_facts.h"
#include "graph/thread_modes.h"
#include "pullback/engine/internal/captured_state.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/check_indices.h"

namespace pullback::capturing {
namespace {

using kernels::Role;
using kernels::Tape;
using Known = Recording::Known;
constexpr uint32_t kNone = Recording::kNone;

PULLBACK_THREAD_LOCAL Recorder* threads_recorder = nullptr;

size_t bytes_of(const StridedView& view) { return view.geometry->span() * elementSize(view.dtype()); }

bool may_throw(const void* kernel) {
  return kernel == &kernels::verify || kernel == &kernels::check_positions || kernel == &kernels::check_labels;
}

}  // namespace

struct Recorder::Temporary : StorageNote {
  explicit Temporary(Storage& storage) : storage(&storage) {}
  bool is_alive() const { return use_count() > 1; }

  Storage* storage;
  uint32_t buffer = kNone;
};

Recorder::Recorder(CallSettings settings, TensorList arguments)
    : recording_(std::make_unique<Recording>(std::move(settings))) {
  for (const Tensor& argument : arguments) add_known(argument, Known::kArgument);
  recording_->arguments = arguments.size();
  threads_recorder = this;
}

Recorder::~Recorder() { threads_recorder = nullptr; }

Recorder* Recorder::enclosing() { return innermost_tracer ? threads_recorder : nullptr; }

Recorder* Recorder::current() {
  Recorder* const recorder = enclosing();
  return recorder && innermost_tracer == recorder && KernelObserver::innermost == recorder ? recorder : nullptr;
}

void Recorder::refuse(const char* what, CallSite site) {
  if (!obstacle_) obstacle_ = {what, site};
}

// Tensors

void Recorder::note_tensor(const Tensor& tensor, bool is_fresh) {
  if (obstacle_) return;
  made_.insert(&impl_of(tensor));
  if (!is_fresh || StorageNote::find(tensor.storage(), id_) || outside_.contains(&tensor.storage())) return;
  temporaries_.push_back(Ref<Temporary>::adopt(new Temporary(tensor.storage())));
  temporaries_.back()->attach(tensor.storage(), id_);
}

void Recorder::note_op(ArrayRef<Operands> operands, bool) {
  for (const Operands& each : operands)
    for (const Tensor& tensor : each.tensors)
      if (!obstacle_ && tensor.defined()) number_of(tensor);
}

uint32_t Recorder::number_of(const Tensor& tensor) {
  if (made_.contains(&impl_of(tensor))) return kNone;
  const auto found = numbers_.find(&impl_of(tensor));
  return found != numbers_.end() ? found->second : add_known(tensor, Known::kSurrounding);
}

uint32_t Recorder::add_known(const Tensor& tensor, Known::Kind kind, uint32_t leaf) {
  const auto number = static_cast<uint32_t>(tensors_.size());
  tensors_.push_back(tensor), first_uses_.push_back(caller.site);
  versions_.push_back(tensor.defined() ? tensor._version() : 0);
  Known& known = recording_->known.emplace_back(Known{.kind = kind, .state = TensorState(tensor), .leaf = leaf});
  if (!tensor.defined()) return number;
  if (const auto [earlier, is_new] = numbers_.try_emplace(&impl_of(tensor), number); !is_new)
    known.same_as = earlier->second;
  if (tensor.is_sparse()) return refuse("uses a sparse gradient that it did not make"), number;

  Storage& storage = tensor.storage().original();
  const char *const start = raw(tensor).as<char>(), *const end = start + bytes_of(raw(tensor));
  const auto buffer = static_cast<uint32_t>(recording_->tape.buffers.size());
  const auto [found, is_new] = outside_.try_emplace(&storage, Outside{buffer, number, start, start, end});
  Outside& outside = found->second;
  if (is_new) {
    recording_->tape.buffers.push_back({0, tensor.device(), true});
    recording_->given.push_back({buffer, number, nullptr});
  }
  outside.lowest = std::min(outside.lowest, start), outside.highest = std::max(outside.highest, end);
  known.address = start, known.buffer = outside.buffer, known.offset = start - outside.start;
  known.may_move = is_new || recording_->known[outside.first_known].may_move;
  if (kind != Known::kSurrounding) return number;
  known.impl = &impl_of(tensor), known.storage = Ref(&storage);
  recording_->surrounding_storages.insert(&storage);
  is_new ? void(known.may_move = false) : pin(outside);
  return number;
}

void Recorder::pin(const Outside& outside) {
  if (!recording_->known[outside.first_known].may_move) return;
  for (Known& known : recording_->known) known.may_move &= known.buffer != outside.buffer;
}

void Recorder::note_backward_step(autograd::Node& node) {
  if (node.has_hooks()) refuse("runs a hook", node.site());
  if (node.kind() != autograd::Node::Kind::Accumulator && !nodes_.contains(&node))
    refuse("goes backward through a graph that it did not make", node.site());
}

void Recorder::note_grad(const Tensor& tensor, bool only_drops) {
  const uint32_t leaf = obstacle_ ? kNone : number_of(tensor);
  if (leaf == kNone) return;
  has_dropped_gradients_ |= only_drops;
  if (!leaves_with_slots_.insert(leaf).second) return;
  slots_.push_back({leaf, std::nullopt});
  if (only_drops) return;
  const GradState* state = impl_of(tensor).grad_state.get();
  const Tensor& grad = state ? state->grad : kUndefinedTensor;
  const uint32_t number = add_known(grad, Known::kGradient, leaf);
  slots_.back().shown = Recording::Output{grad.defined() ? numbers_.at(&impl_of(grad)) : kNone};
  if (recording_->known[number].state.requires_grad) refuse("uses a gradient that has history");
}

Recorder::Owner& Recorder::owner_at(const void* address) {
  const auto [latest, is_new] = latest_owners_.try_emplace(address);
  if (!is_new && !owners_[latest->second].lifeline.expired()) return owners_[latest->second];
  latest->second = owners_.size();
  return owners_.emplace_back(Owner{lifeline_of(address)});
}

// Calls

kernels::PhiloxState Recorder::take(const std::optional<Generator>& generator) {
  recording_->draws.push_back(generator);
  return states_.emplace_back(take_from_outer(generator));
}

Tape::Access Recorder::access_to(StridedView& view, Role role) {
  Tape& tape = recording_->tape;
  const auto next = static_cast<uint32_t>(tape.buffers.size());
  const char* const data = view.as<char>();
  Storage* const storage = std::exchange(view.storage, nullptr);
  if (!storage) {
    // Constants of the caller's.
    if (view.numel() > 0 && (role != Role::Read || !view.device().is_cpu())) refuse("uses memory that no tensor holds");
    const size_t bytes = obstacle_ ? 0 : bytes_of(view);
    recording_->given.push_back({next, kNone, Storage::allocate(bytes, kCPU)});
    std::copy_n(data, bytes, static_cast<char*>(recording_->given.back().constant->data()));
    tape.buffers.push_back({0, kCPU, true});
    return {next, role, 0, &view};
  }
  if (auto* temporary = static_cast<Temporary*>(StorageNote::find(*storage, id_))) {
    if (temporary->buffer == kNone && role == Role::Read && view.numel() > 0 &&
        !debug::OpFacts(storage->last_write().op).has(OpNotes::kUninitialised))
      refuse("makes a tensor from the host's data", storage->last_write());
    if (temporary->buffer == kNone)
      tape.buffers.push_back({storage->nbytes(), storage->device(), false}), temporary->buffer = next;
    return {temporary->buffer, role, data - static_cast<char*>(storage->data()), &view};
  }
  const auto found = outside_.find(&storage->original());
  if (found == outside_.end())
    return refuse(storage->is_borrowed() ? "wraps memory with from_blob"
                                         : "uses a tensor that was made or saved elsewhere"),
           Tape::Access{};
  Outside& outside = found->second;
  if (data < outside.lowest || data + bytes_of(view) > outside.highest) pin(outside);
  if (role != Role::Read) outside.written_at = caller.site;
  return {outside.buffer, role, data - outside.start, &view};
}

void Recorder::add_call(const kernels::KernelCall& call) {
  if (std::exchange(has_dropped_gradients_, false)) add_step();
  Tape::Entry entry{
      keep(call), call.name, {}, caller.site, Ref(caller.module), modes.pass != nullptr, may_throw(call.kernel)};
  entry.accesses.reserve(call.operands.size());
  entry.call->for_each_operand([&](StridedView& view, Role role) {
    if (const Device device = view.device();
        !device.is_cpu() && current_stream(device) != recording_->settings.streams.of(device))
      refuse("uses another stream");
    // Two tensors from `from_blob` may overlap.
    entry.is_barrier |= role != Role::Read && view.storage && view.storage->is_borrowed();
    entry.accesses.push_back(access_to(view, role));
  });
  if (auto* crossing = entry.call->arguments_of(kernels::copy_across); crossing && std::get<2>(*crossing)) {
    const bool to_host = std::get<0>(*crossing).device().is_cpu();
    const auto pinned = outside_.find(&call.operands[!to_host].view->storage->original());
    if (pinned != outside_.end())
      recording_->known[pinned->second.first_known].copied_on = current_stream(call.operands[to_host].view->device());
    else
      std::get<2>(*crossing) = false;  // A replay's temporaries are not pinned.
  }
  if (const kernels::PhiloxState* state = entry.call->philox_state()) {
    const auto latest = [&](bool by_seed) {
      return std::find_if(states_.rbegin(), states_.rend(), [&](const kernels::PhiloxState& taken) {
        return taken.number == state->number && (!by_seed || taken.seed == state->seed);
      });
    };
    const auto taken = latest(true) != states_.rend() ? latest(true) : latest(false);
    if (taken == states_.rend()) return refuse("draws with a state that it did not take");
    entry.number = states_.rend() - taken - 1, entry.seed_change = taken->seed ^ state->seed;
  }
  recording_->tape.entries.push_back(std::move(entry));
}

void Recorder::observe(const kernels::KernelCall& call, FunctionRef<void()> run) {
  if (!call.copy) refuse("reads a value on the host");
  if (!obstacle_ && call.kernel != &kernels::write_constants) add_call(call);
  run();
  if (obstacle_ || call.kernel != &kernels::write_constants) return;
  const StridedView& written = *call.operands[0].view;
  const Setting observing(KernelObserver::innermost, this);
  kernels::copy(written, {written.data, written.geometry});
}

// Steps of the host's

Recording::Output Recorder::output_for(const Tensor& tensor, std::vector<Tape::Access>& accesses) {
  if (!tensor.defined()) return {};
  if (const uint32_t known = number_of(tensor); known != kNone) return {known};
  if (tensor.is_sparse()) {
    const sparse::Rows rows = sparse::rows_of(tensor);
    return {.state = TensorState(tensor),
            .rows = {output_for(rows.indices, accesses), output_for(rows.values, accesses)}};
  }
  StridedView view = raw(tensor);
  const Tape::Access access = access_to(view, Role::Read);
  if (obstacle_) return {};
  accesses.push_back({access.buffer, Role::Both, access.offset, nullptr});
  const Recording::Output output{kNone, access.buffer, access.offset, TensorState(tensor)};
  if (output.state.is_pinned && !recording_->tape.buffers[access.buffer].is_given) refuse("returns pinned memory");
  if (output.state.has_history)
    refuse("leaves a result or a gradient whose graph is still alive", node_of(tensor)->site());
  if (output.state.requires_grad && impl_of(tensor).grad_state && impl_of(tensor).grad_state->grad.defined())
    refuse("returns a leaf of its own that has a gradient", node_of(tensor)->site());
  return output;
}

Recording::Step& Recorder::add_step() {
  Tape::Entry entry{nullptr, "step", {}, {}, nullptr, false, true, static_cast<uint32_t>(recording_->steps.size())};
  Recording::Step& step = recording_->steps.emplace_back();
  for (Slot& slot : slots_) {
    const GradState* state = impl_of(tensors_[slot.leaf]).grad_state.get();
    const Recording::Output now = output_for(state ? state->grad : kUndefinedTensor, entry.accesses);
    if (now != slot.shown) step.gradients.push_back({slot.leaf, slot.shown.emplace(now)});
  }
  has_dropped_gradients_ = false;
  recording_->tape.entries.push_back(std::move(entry));
  return step;
}

void Recorder::add_repeated_step(const void* owner, TensorList tensors, std::string settings,
                                 std::function<void(TensorList)> again) {
  if (obstacle_) return;
  Recording::Step& step = add_step();
  step.again = std::move(again), step.owner = owner, step.settings = std::move(settings);
  recording_->tape.entries.back().site = caller.site;
  if (owner) owner_at(owner).is_stepped = true;
  for (const Tensor& tensor : tensors)
    if (tensor.defined() && step.tensors.emplace_back(number_of(tensor)) == kNone)
      refuse("trains parameters that it made itself");
}

// The end

// One that has gone was the function's own, such as a loss module that it makes for one call.
void Recorder::keep_owners() {
  const auto append = [](auto& all, const auto& more) { all.insert(all.end(), more.begin(), more.end()); };
  for (const Owner& owner : owners_) {
    if (owner.lifeline.expired() && owner.is_stepped) refuse("makes or changes the optimizer that it steps");
    if (owner.lifeline.expired()) continue;
    recording_->owners.push_back(owner.lifeline);
    append(recording_->flags_read, owner.flags_read), append(recording_->flags_written, owner.flags_written);
    append(recording_->fields_read, owner.fields_read);
  }
}

void Recorder::check_known_tensors() {
  for (size_t i = 0; i < tensors_.size() && !obstacle_; ++i) {
    const Tensor& tensor = tensors_[i];
    Known& known = recording_->known[i];
    if (!tensor.defined()) continue;
    if (known.kind == Known::kSurrounding && tensor.use_count() == 1)
      return refuse("assigns to a tensor of its surroundings, where it could write into it with copy_", first_uses_[i]);
    TensorState now(tensor);
    if (now.requires_grad != known.state.requires_grad && !now.has_history && !known.state.has_history)
      known.ends_requiring_grad = std::exchange(now.requires_grad, known.state.requires_grad);
    const auto outside = outside_.find(&tensor.storage().original());
    const bool has_new_history = now.has_history && nodes_.contains(node_of(tensor));
    if (!(now == known.state) || has_new_history || raw(tensor).data != known.address || outside == outside_.end())
      return refuse("changes the shape, the memory or the history of a tensor that it did not make", first_uses_[i]);
    if (tensor.storage().version() != versions_[i]) known.written_at = outside->second.written_at;
  }
}

// Whatever outlives the run must be among what a replay hands over, and be held by nothing else.
void Recorder::check_nothing_is_kept(TensorList results) {
  std::unordered_map<const TensorImpl*, size_t> handles;
  for (const Tensor& result : results)
    if (result.defined()) ++handles[&impl_of(result)];
  for (const Slot& slot : slots_)
    if (const GradState* state = impl_of(tensors_[slot.leaf]).grad_state.get(); state && state->grad.defined())
      ++handles[&impl_of(state->grad)];
  std::unordered_map<const TensorImpl*, size_t> parts;
  for (const auto& [impl, count] : handles) {
    if (impl->base) ++parts[impl->base.get()];
    if (!impl->grad_state) continue;
    for (const sparse::Rows& rows : impl->grad_state->sparse_terms)
      ++parts[&impl_of(rows.indices)], ++parts[&impl_of(rows.values)];
  }
  for (const auto& [impl, count] : parts) handles[impl] += count;
  std::unordered_map<const Storage*, size_t> holders;
  for (const auto& [impl, count] : handles) holders[impl->storage.get()] += impl->use_count() == count;
  for (const Ref<Temporary>& temporary : temporaries_)
    if (temporary->is_alive() && temporary->storage->use_count() != holders[temporary->storage])
      return refuse("keeps a tensor in its surroundings, where it could return it", temporary->storage->last_write());
}

std::unique_ptr<Recording> Recorder::finish(TensorList results) {
  if (obstacle_) return nullptr;
  Recording::Step& last = add_step();
  for (const Tensor& result : results)
    last.results.push_back(output_for(result, recording_->tape.entries.back().accesses));
  check_known_tensors();
  if (!(CallSettings(recording_->settings.numbers) == recording_->settings))
    refuse("leaves a mode or a switch changed");
  keep_owners();
  if (!obstacle_) check_nothing_is_kept(results);
  if (obstacle_) return nullptr;
  recording_->tape.share_repeated_results();
  return std::move(recording_);
}

bool is_recording() { return Recorder::current() != nullptr; }

RepeatedStep::RepeatedStep(const void* owner, TensorList tensors, std::string settings,
                           std::function<void(TensorList)> again)
    : recorder_(innermost_tracer) {
  Recorder::current()->add_repeated_step(owner, tensors, std::move(settings), std::move(again));
  innermost_tracer = nullptr, kernels::KernelObserver::innermost = nullptr;
}

RepeatedStep::~RepeatedStep() {
  innermost_tracer = recorder_, kernels::KernelObserver::innermost = static_cast<Recorder*>(recorder_);
}

void note_flag_read(const void* owner, const bool& flag) {
  Recorder* const recorder = Recorder::enclosing();
  if (!recorder) return;
  Recorder::Owner& used = recorder->owner_at(owner);
  const auto is_it = [&](const Recording::Flag& other) { return other.flag == &flag; };
  if (std::ranges::none_of(used.flags_read, is_it) && std::ranges::none_of(used.flags_written, is_it))
    used.flags_read.push_back({const_cast<bool*>(&flag), flag});
}

void note_flag_written(const void* owner, bool& flag) {
  if (Recorder* recorder = Recorder::enclosing()) recorder->owner_at(owner).flags_written.push_back({&flag, flag});
}

void note_field_read(const void* owner, const Tensor& field) {
  Recorder* const recorder = Recorder::enclosing();
  if (!recorder) return;
  auto& fields = recorder->owner_at(owner).fields_read;
  if (std::ranges::none_of(fields, [&](const auto& read) { return read.first == &field; }))
    fields.emplace_back(&field, field.unsafeGetTensorImpl());
}

void note_owner(const void* owner) {
  if (Recorder* recorder = Recorder::enclosing()) recorder->owner_at(owner);
}

}  // namespace pullback::capturing
