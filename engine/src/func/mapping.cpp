#include "func/mapping.h"

#include <algorithm>

#include "backward/pass.h"
#include "debug/origin.h"
#include "graph/gradients.h"
#include "pullback/engine/autograd.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/batch.h"
#include "pullback/kernels/internal/contraction.h"
#include "pullback/kernels/internal/convolution.h"
#include "pullback/kernels/internal/indexing.h"
#include "tensor/tensor_impl.h"

namespace pullback::func {
namespace {

using kernels::Role;

uint64_t mapping_depth() {
  uint64_t depth = 0;
  for (const Mapping* mapping = Mapping::find(); mapping; mapping = Mapping::find(mapping->Tracer::outer)) ++depth;
  return depth;
}

StridedView bytes_of(Storage& storage, IntArrayRef sizes, IntArrayRef strides, void* data) {
  return {data, Geometry::strided(sizes, strides, kByte, storage.device()), &storage};
}

// Anomaly mode knows the origins of NaNs by their storage.
Tensor with_findings_of(const Tensor& source, Tensor same_values) {
  if (watch::active()) debug::remember(same_values.storage(), raw(same_values), debug::recall(source.storage()));
  return same_values;
}

[[noreturn]] void refuse_read(const char* how) {
  fail<BatchingError>(
      "it {}, but under vmap the values differ between the examples. Choose with where() in place of a branch or a "
      "mask, or do this outside vmap.",
      how);
}

}  // namespace

Batch::Batch(int64_t first, int64_t size, Draws draws)
    : first(first),
      size(size),
      owner(StorageNote::new_owner()),
      stream(draws == Draws::Own ? mapping_depth() + 1 : 0) {}

Batch::Batch(const Batch& earlier)
    : Counted(),
      first(earlier.first),
      size(earlier.size),
      owner(earlier.owner),
      stream(earlier.stream),
      earlier(&earlier) {}

bool Batch::contains(const autograd::Node& node) const {
  for (const Batch* batch = this; batch; batch = batch->earlier.get())
    if (const auto found = batch->nodes.find(&node); found != batch->nodes.end())
      return found->second == node.sequence_nr() && !is_entered_at(node);
  return false;
}

bool Batch::is_entered_at(const autograd::Node& node) const {
  return typeid(node) == typeid(ExampleNode) && static_cast<const ExampleNode&>(node).owner == owner;
}

// Lets a mapping find the mapped storages that outlive it, without keeping them or their shadows alive.
struct Witness : Annotation {
  explicit Witness(Storage& storage) : storage(&storage) {}
  bool is_alive() const { return use_count() > 1; }

  Storage* storage;
};

// Every storage that is made inside has one, which gets its memory when the storage becomes mapped.
struct Shadow : StorageNote {
  Shadow(uint64_t owner, uint64_t maker) : owner(owner), maker(maker) {}

  void note_host_access(const char* how) override {
    holds_values = true;
    if (!memory) return;
    for (const Mapping* mapping = Mapping::find(); mapping; mapping = Mapping::find(mapping->Tracer::outer))
      if (mapping->batch().owner == owner) refuse_read(how);
    fail<BatchingError>(
        "this tensor was made by {} inside vmap, where it stood for all the examples, and has no values of its own "
        "outside or on another thread. Return it from the mapped function.",
        witness->storage->last_write());
  }

  const uint64_t owner, maker;
  Ref<Storage> memory;
  char* data = nullptr;
  Ref<Witness> witness;
  // If a tensor outside has the memory too, the count of writes at which it was ours.
  std::optional<uint32_t> shared_at;
  bool holds_values = false, was_written = false, stands_for_view = false;
};

bool Batch::has_mapped(Storage& storage) const {
  const auto* shadow = static_cast<Shadow*>(StorageNote::find(storage, owner));
  return shadow && shadow->memory;
}

// Hands the thread to whatever is outside the mapping.
class Mapping::Pause {
 public:
  explicit Pause(const Mapping& mapping)
      : observer_(KernelObserver::innermost, mapping.KernelObserver::outer),
        tracer_(innermost_tracer, mapping.Tracer::outer) {}

 private:
  Setting<KernelObserver*> observer_;
  Setting<Tracer*> tracer_;
};

Mapping::Mapping(Batch& batch) : batch_(batch) {}

Mapping::~Mapping() {
  try {
    poison_escaped();
  } catch (const std::exception&) {
    // The device has failed, and will say so to whoever reads from it.
  }
}

// A tensor that the function has kept, or the graph behind it, would otherwise read whatever its memory held before.
void Mapping::poison_escaped() {
  bool has_escaped = false;
  std::erase_if(witnesses_, [](const Ref<Witness>& witness) { return !witness->is_alive(); });
  for (const Ref<Witness>& witness : witnesses_) witness->storage->for_each_user([&](Counted&) { has_escaped = true; });
  if (!has_escaped) return;
  const Pause pause(*this);
  constexpr int kByteOfNan = 0xFF;
  for (const Ref<Witness>& witness : witnesses_)
    if (Storage& storage = *witness->storage; storage.nbytes() > 0)
      kernels::fill(bytes_of(storage, static_cast<int64_t>(storage.nbytes()), 1, storage.data()), kByteOfNan);
}

Mapping* Mapping::find(Tracer* tracer) {
  while (tracer && typeid(*tracer) != typeid(Mapping)) tracer = tracer->outer;
  return static_cast<Mapping*>(tracer);
}

// Storages

void Mapping::adopt(Storage& storage) {
  if (!StorageNote::find(storage, batch_.owner))
    Ref<Shadow>::adopt(new Shadow(batch_.owner, number_))->attach(storage, batch_.owner);
}

void Mapping::note_tensor(const Tensor& tensor, bool is_fresh) {
  if (is_fresh) adopt(tensor.storage());
}

void Mapping::note_successor(Storage& old, Storage& successor) {
  const auto* shadow = static_cast<Shadow*>(StorageNote::find(old, batch_.owner));
  if (shadow && shadow->maker == number_) adopt(successor);
}

Shadow* Mapping::shadow_of(const StridedView& view) const {
  return view.storage ? static_cast<Shadow*>(StorageNote::find(*view.storage, batch_.owner)) : nullptr;
}

bool Mapping::maps(const StridedView& view) const { return view.storage && batch_.has_mapped(*view.storage); }

void Mapping::give_memory(Shadow& shadow, Storage& example, const Tensor& memory) {
  shadow.memory = Ref(&memory.storage()), shadow.data = raw(memory).as<char>(), shadow.shared_at.reset();
  if (shadow.witness) return;
  if (witnesses_.size() == witnesses_.capacity()) {
    std::erase_if(witnesses_, [](const Ref<Witness>& witness) { return !witness->is_alive(); });
    witnesses_.reserve(2 * witnesses_.size() + 16);
  }
  shadow.witness = witnesses_.emplace_back(Ref<Witness>::adopt(new Witness(example)));
}

StridedView Mapping::one_of(const StridedView& view, int64_t example) const {
  const Shadow& shadow = *shadow_of(view);
  const CallSite write = shadow.memory->last_write();
  PULLBACK_CHECK(
      !shadow.shared_at || *shadow.shared_at == shadow.memory->version(), AutogradError,
      "it needs an argument or a result of vmap, whose examples are {}, but {} overwrote that at {}. Use the "
      "out-of-place form there, or write into a clone.",
      *view.geometry, write.op ? write.op : "an in-place op", write);
  const size_t step = view.storage->nbytes();
  PULLBACK_CHECK(step % elementSize(view.dtype()) == 0, BatchingError,
                 "under vmap, {} bytes cannot be viewed as {}. Clone the part that is wanted first.", step,
                 view.dtype());
  const ptrdiff_t offset = view.as<char>() - static_cast<char*>(view.storage->data());
  return {shadow.data + example * step + offset, view.geometry, shadow.memory.get()};
}

StridedView Mapping::all_of(const StridedView& view) const {
  Dims sizes{batch_.size}, strides{static_cast<int64_t>(view.storage->nbytes() / elementSize(view.dtype()))};
  sizes.append(view.sizes()), strides.append(view.strides());
  return one_of(view, 0).restrided(sizes, strides);
}

Tensor Mapping::example_of(const Tensor& batch) {
  auto geometry =
      Geometry::strided(batch.sizes().slice(1), batch.strides().slice(1), batch.scalar_type(), batch.device());
  Tensor memory = batch;
  if (!geometry->is_dense() || (batch_.size > 1 && batch.stride(0) != geometry->numel())) {
    const Pause pause(*this);
    memory = allocate(batch.sizes(), batch.scalar_type(), batch.device());
    kernels::copy(raw(memory), raw(batch));
    geometry = Geometry::packed(geometry->sizes(), geometry->dtype(), geometry->device());
  }
  Tensor example = allocate(std::move(geometry));
  Shadow& shadow = *shadow_of(raw(example));
  give_memory(shadow, example.storage(), memory);
  if (memory.is_same(batch)) shadow.shared_at = memory.storage().version();
  return with_findings_of(batch, std::move(example));
}

bool Mapping::has_written(const Tensor& example) const {
  return maps(raw(example)) && shadow_of(raw(example))->was_written;
}

void Mapping::forbid_writes(const StridedView& view) { shadow_of(view)->stands_for_view = true; }

Tensor Mapping::batch_of(const Tensor& example) {
  const Pause pause(*this);
  const StridedView& view = raw(example);
  Dims sizes{batch_.size};
  sizes.append(view.sizes());
  Shadow* const shadow = maps(view) ? shadow_of(view) : nullptr;
  if (shadow && !shadow->shared_at && shadow->maker == number_ && view.geometry->is_dense() &&
      example.nbytes() == example.storage().nbytes()) {
    shadow->shared_at = shadow->memory->version();
    return with_findings_of(example, wrap_storage(shadow->memory, all_of(view).geometry));
  }
  Tensor batch = allocate(sizes, view.dtype(), view.device());
  if (batch.numel() > 0) kernels::copy(raw(batch), shadow ? all_of(view) : view);
  return with_findings_of(example, std::move(batch));
}

// Kernel calls

void Mapping::check_writable(const StridedView& view, bool draws) const {
  const Shadow* shadow = shadow_of(view);
  if (view.numel() == 0 || (shadow && shadow->maker == number_ && !shadow->stands_for_view)) return;
  // The op has counted its write already.
  if (Storage* storage = view.storage; storage && storage->version() > 0)
    if (const CallSite write = storage->last_write();
        write.op == caller.site.op && write.address == caller.site.address)
      storage->forget_writes(1, write);
  PULLBACK_CHECK(!shadow || !shadow->stands_for_view, BatchingError,
                 "this {} tensor was selected by an index that differs between the examples of vmap, so it is a copy "
                 "and not a view. Write with index_put_.",
                 *view.geometry);
  fail<BatchingError>(
      "it writes {} into a {} tensor that was not made inside vmap, and that the examples therefore share. Use the "
      "out-of-place form, or pass a batch of such tensors as an argument. For a BatchNorm, call eval() or turn off "
      "track_running_stats.",
      draws ? "each example's random numbers" : "values that differ between the examples", *view.geometry);
}

// Gives the storage a shadow that is its alone, in which each example has what it had before.
void Mapping::prepare_to_write(const StridedView& view) {
  Shadow* const shadow = shadow_of(view);
  if (!shadow || shadow->maker != number_) return;  // The view is empty.
  shadow->was_written = true;
  if (shadow->memory && !shadow->shared_at) return;
  Storage& example = view.storage->original();
  const auto bytes = static_cast<int64_t>(example.nbytes());
  const Tensor memory = allocate({batch_.size, bytes}, kByte, example.device());
  const StridedView whole = bytes_of(example, bytes, 1, example.data());
  if ((shadow->memory || shadow->holds_values) && memory.numel() > 0)
    kernels::copy(raw(memory), shadow->memory ? all_of(whole) : whole);
  give_memory(*shadow, example, memory);
}

bool Mapping::draws_for_each_example() const {
  for (const autograd::Pass* pass = modes.pass; pass; pass = pass->outer())
    if (pass == foreign_pass_) return false;
  return batch_.stream != 0;
}

void Mapping::observe(const kernels::KernelCall& call, FunctionRef<void()> run) {
  const Setting paused(innermost_tracer, Tracer::outer);
  const bool sums = sums_ && (call.kernel == &kernels::contract || call.kernel == &kernels::convolve_for_weight);
  const bool is_mapped = sums || std::ranges::any_of(call.operands, [&](const auto& use) { return maps(*use.view); });
  const bool may_draw = call.copy && draws_for_each_example();
  const std::unique_ptr<kernels::KeptCall> kept = call.copy && (is_mapped || may_draw) ? keep(call) : nullptr;
  const bool draws = may_draw && kept->philox_state();
  if (!is_mapped && !draws) {
    for (const auto& [view, role] : call.operands)
      if (Shadow* shadow = role == Role::Read ? nullptr : shadow_of(*view)) shadow->holds_values = true;
    return run();
  }
  if (!kept || call.kernel == &kernels::write_constants)
    refuse_read(call.kernel == &kernels::count_true ? "takes its result's shape from values"
                                                    : "reads values on the host");

  for (const auto& [view, role] : call.operands)
    if (role != Role::Read) check_writable(*view, !is_mapped);
  for (const auto& [view, role] : call.operands)
    if (role != Role::Read) sums ? void(shadow_of(*view)->holds_values = true) : prepare_to_write(*view);
  Dims steps;
  kept->for_each_operand([&](StridedView& view, Role) {
    steps.push_back(maps(view) ? static_cast<int64_t>(view.storage->nbytes()) : 0);
    if (maps(view)) view = one_of(view, 0);
  });
  pool::Vector<Tensor> copies;
  const auto scratch = [&](Ref<const Geometry> geometry) {
    return raw(copies.emplace_back(allocate(std::move(geometry))));
  };
  kernels::dispatch_batched(*kept, {batch_.size, steps, draws ? batch_.stream : 0, scratch});
}

// The graph

void Mapping::note_node(autograd::Node& node) { batch_.nodes[&node] = node.sequence_nr(); }

void Mapping::note_backward_step(autograd::Node& node) {
  if (std::exchange(expects_pass_, false)) own_pass_ = modes.pass;
  if (own_pass_ == modes.pass) own_step_ = &node;
  const bool is_inside = batch_.contains(node);
  if (!is_inside && modes.pass->accumulates()) {
    const SiteScope site(autograd::backward_site());
    fail<BatchingError>(
        "under vmap each example has its own gradient, and the grad() of a tensor from outside cannot hold them all. "
        "Use "
        "autograd::grad and return its results, or call backward outside vmap.");
  }
  if (foreign_pass_ == modes.pass) foreign_pass_ = nullptr;
  if (!is_inside && draws_for_each_example()) foreign_pass_ = modes.pass;
}

void ExampleNode::apply(const autograd::Invocation&) {
  const SiteScope users_site(autograd::backward_site());
  fail<BatchingError>(
      "the gradient of one example would leave the vmap at {} through a mapped argument. Differentiate by the argument "
      "itself, or differentiate the result of vmap.",
      site());
}

Mapping* Mapping::in_own_step() {
  Mapping* const mapping = modes.grad || !modes.pass ? nullptr : find();
  if (!mapping || mapping->own_pass_ != modes.pass) return nullptr;
  return mapping->batch_.size > 0 && !mapping->own_step_->has_hooks() ? mapping : nullptr;
}

bool Mapping::shares(const autograd::Edge& edge) const {
  return !batch_.contains(*edge.function) && !batch_.is_entered_at(*edge.function);
}

Tensor Mapping::sum_if_shared(FunctionRef<Tensor()> formula) {
  const autograd::Edge& edge = own_step_->next_edges()[modes.edge];
  return shares(edge) ? (add_to_total(edge, formula), Tensor()) : formula();
}

// The sum is kept by the outermost of the nested vmaps whose examples share the edge.
void Mapping::add_to_total(const autograd::Edge& edge, FunctionRef<Tensor()> formula) {
  const Setting summing(sums_, true);
  if (caller_ && caller_->shares(edge)) return caller_->add_to_total(edge, formula);
  autograd::add_to(totals_[{edge.function.get(), edge.input_nr}], formula());
}

Tensor Mapping::take_total(const autograd::Edge& edge) {
  const auto found = totals_.find({edge.function.get(), edge.input_nr});
  return found == totals_.end() ? Tensor() : std::move(found->second);
}

}  // namespace pullback::func
