// Whether a recording still holds.
#include "capture/recording.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <unordered_map>

#include "graph/thread_modes.h"
#include "pullback/core/internal/global_mutex.h"
#include "pullback/engine/internal/captured_state.h"
#include "pullback/engine/internal/leaf_grads.h"

namespace pullback::capturing {
namespace {

constinit std::atomic<uint64_t> era{0};
constinit std::atomic<bool> has_lifelines{false};

struct Lifelines {
  std::mutex& mutex = new_global_mutex();
  std::unordered_map<const void*, std::shared_ptr<const void>> by_owner;
};

Lifelines& lifelines() {
  static Lifelines& made = *new Lifelines;
  return made;
}

/// Undefined if the tensor has died, or has been given other memory.
Tensor find_again(const Recording::Known& known) {
  Tensor found;
  known.storage->for_each_user([&](Counted& user) {
    if (&user == known.impl && user.try_add_owner())
      found = Tensor(Ref<detail::TensorHead>::adopt(static_cast<TensorImpl*>(&user)));
  });
  return found;
}

bool same_bytes(const Storage& a, const Storage& b) {
  return a.nbytes() == b.nbytes() && std::memcmp(a.data(), b.data(), a.nbytes()) == 0;
}

}  // namespace

std::weak_ptr<const void> lifeline_of(const void* owner) {
  const std::lock_guard lock(lifelines().mutex);
  has_lifelines = true;
  std::shared_ptr<const void>& lifeline = lifelines().by_owner[owner];
  if (!lifeline) lifeline = std::make_shared<char>();
  return lifeline;
}

void note_end_of(const void* owner) noexcept {
  if (!has_lifelines) return;
  const std::lock_guard lock(lifelines().mutex);
  lifelines().by_owner.erase(owner);
}

uint64_t current_era() { return era; }
void forget_tapes() noexcept { ++era; }

TensorState::TensorState(const Tensor& tensor) {
  if (!tensor.defined()) return;
  const autograd::Node* node = node_of(tensor);
  geometry = raw(tensor).geometry;
  requires_grad = node, has_history = node && !impl_of(tensor).is_grad_leaf(), has_hooks = node && node->has_hooks();
  is_inference = impl_of(tensor).inference, is_pinned = tensor.is_pinned(), is_sparse = tensor.is_sparse();
}

bool TensorState::operator==(const TensorState& other) const {
  const Geometry *ours = geometry.get(), *theirs = other.geometry.get();
  const bool same_geometry =
      ours == theirs || (ours && theirs && ours->dtype() == theirs->dtype() && ours->device() == theirs->device() &&
                         ours->sizes() == theirs->sizes() && ours->strides() == theirs->strides());
  return same_geometry && requires_grad == other.requires_grad && has_history == other.has_history &&
         has_hooks == other.has_hooks && is_inference == other.is_inference && is_pinned == other.is_pinned &&
         is_sparse == other.is_sparse;
}

CallSettings::CallSettings(ArrayRef<Scalar> numbers)
    : numbers(numbers.begin(), numbers.end()),
      grad(modes.grad),
      inference(modes.inference),
      autocast(modes.autocast),
      default_dtype(get_default_dtype_as_scalartype()),
      streams(StreamState::current()),
      switches(globalContext()),
      era(current_era()) {}

bool CallSettings::operator==(const CallSettings& other) const {
  static_assert(std::has_unique_object_representations_v<Context>);
  const auto same_number = [](const Scalar& a, const Scalar& b) { return kernels::same_setting(a, b); };
  return std::ranges::equal(numbers, other.numbers, same_number) && grad == other.grad &&
         inference == other.inference && autocast == other.autocast && default_dtype == other.default_dtype &&
         streams == other.streams && std::memcmp(&switches, &other.switches, sizeof switches) == 0;
}

bool Recording::Output::operator==(const Output& other) const {
  return known == other.known && buffer == other.buffer && offset == other.offset && state == other.state &&
         rows == other.rows;
}

bool Recording::Step::operator==(const Step& other) const {
  return gradients == other.gradients && owner == other.owner && tensors == other.tensors &&
         settings == other.settings && results == other.results;
}

Recording::Match Recording::match(const CallSettings& call, TensorList given_arguments,
                                  std::vector<Tensor>& tensors) const {
  if (call.era != settings.era || std::ranges::any_of(owners, &std::weak_ptr<const void>::expired)) return Match::Never;
  if (!(call == settings) || given_arguments.size() != arguments) return Match::No;
  if (std::ranges::any_of(flags_read, [](const Flag& read) { return *read.flag != read.value; })) return Match::No;
  for (const auto& [field, impl] : fields_read)
    if (field->unsafeGetTensorImpl() != impl) return Match::No;

  // The known tensor that starts each movable one's buffer, which must not be another's.
  std::unordered_map<const Storage*, uint32_t> first_in;
  bool has_moved = false;
  tensors.clear();
  for (const Known& each : known) {
    const auto number = static_cast<uint32_t>(tensors.size());
    const Tensor& tensor = tensors.emplace_back(each.kind == Known::kArgument   ? given_arguments[number]
                                                : each.kind == Known::kGradient ? grad_of(tensors[each.leaf])
                                                                                : find_again(each));
    if (each.kind == Known::kSurrounding && (!tensor.defined() || raw(tensor).data != each.address))
      return Match::Never;
    if (!(TensorState(tensor) == each.state)) return Match::No;
    if (!tensor.defined() || each.kind == Known::kSurrounding) continue;

    const Storage* storage = &tensor.storage().original();
    const uint32_t first = first_in.try_emplace(storage, number).first->second;
    const bool is_in_place = raw(tensor).data == each.address;
    if (!each.may_move) {
      if (!is_in_place) return Match::No;
    } else if (surrounding_storages.contains(storage) || known[first].buffer != each.buffer ||
               raw(tensor).as<char>() - raw(tensors[first]).as<char>() != each.offset) {
      return Match::No;
    }
    const bool was_alone = each.same_as == kNone;
    const auto is_it = [&](const Tensor& other) { return other.is_same(tensor); };
    if (first != number && was_alone ? std::any_of(tensors.begin(), tensors.end() - 1, is_it)
                                     : !was_alone && !is_it(tensors[each.same_as]))
      return Match::No;
    has_moved |= !is_in_place && !each.has_moved;
  }
  // Two that shared a storage must still do so.
  for (const Given& each : given)
    if (each.known != kNone && known[each.known].may_move) first_in.erase(&tensors[each.known].storage().original());
  if (std::ranges::any_of(first_in, [&](const auto& entry) { return known[entry.second].may_move; })) return Match::No;
  return has_moved ? Match::ButForAMove : Match::Yes;
}

std::optional<size_t> Recording::first_difference(const Recording& later) const {
  std::vector<bool> differs(tape.buffers.size());
  for (size_t i = 0; i < std::min(given.size(), later.given.size()); ++i) {
    const Given &ours = given[i], &theirs = later.given[i];
    if (ours.constant || theirs.constant)
      differs[ours.buffer] = !ours.constant || !theirs.constant || !same_bytes(*ours.constant, *theirs.constant);
    else if (const Known& a = known[ours.known], &b = later.known[theirs.known];
             a.kind == Known::kSurrounding || a.kind != b.kind)
      differs[ours.buffer] = a.kind != b.kind || a.address != b.address;
  }
  const std::optional<size_t> in_tape = tape.first_difference(later.tape);
  for (size_t i = 0; i < in_tape.value_or(tape.entries.size()); ++i) {
    const kernels::Tape::Entry& entry = tape.entries[i];
    if (std::ranges::any_of(entry.accesses, [&](const auto& access) { return differs[access.buffer]; })) return i;
    if (!entry.call && !(steps[entry.number] == later.steps[entry.number])) return i;
    if (entry.call && entry.call->philox_state() && draws[entry.number] != later.draws[entry.number]) return i;
  }
  const bool same_rest = draws == later.draws && flags_written == later.flags_written;
  return in_tape || same_rest ? in_tape : tape.entries.size() - 1;
}

bool Recording::knows_the_same(const Recording& later) const {
  const auto same = [](const Known& a, const Known& b) {
    return a.kind == b.kind && a.impl == b.impl && a.may_move == b.may_move &&
           a.ends_requiring_grad == b.ends_requiring_grad;
  };
  return std::ranges::equal(known, later.known, same) && flags_read == later.flags_read &&
         fields_read == later.fields_read;
}

}  // namespace pullback::capturing
