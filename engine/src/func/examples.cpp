// What ops and the debugging tools may ask about the examples of the running vmaps.
#include "func/forward_mode.h"
#include "func/mapping.h"
#include "tensor/tensor_impl.h"

namespace pullback::func {
namespace {

// Follows a view out through the mappings that map it. `step` gives the view that the next one out sees.
StridedView follow_outwards(StridedView view, FunctionRef<StridedView(Mapping&, const StridedView&)> step) {
  for (Mapping* mapping = Mapping::find(); mapping; mapping = Mapping::find(mapping->Tracer::outer))
    if (mapping->maps(view)) view = step(*mapping, view);
  return view;
}

}  // namespace

StridedView all_examples(StridedView view) {
  return follow_outwards(std::move(view),
                         [](Mapping& mapping, const StridedView& seen) { return mapping.all_of(seen); });
}

void focus_on(StridedView view, int64_t position) {
  follow_outwards(std::move(view), [&](Mapping& mapping, const StridedView& seen) {
    mapping.focus = position / seen.numel() % mapping.batch().size;
    return mapping.all_of(seen);
  });
}

StridedView focused_example(StridedView view, std::vector<int64_t>* numbers) {
  return follow_outwards(std::move(view), [&](Mapping& mapping, const StridedView& seen) {
    if (numbers) numbers->insert(numbers->begin(), mapping.batch().first + mapping.focus);
    // An empty batch has no example to look at.
    return mapping.batch().size > 0 ? mapping.one_of(seen, mapping.focus) : StridedView{seen.data, seen.geometry};
  });
}

bool is_transforming() { return Mapping::find() || ForwardMode::find(); }

bool is_mapped(const Tensor& tensor) {
  return innermost_tracer && all_examples(raw(tensor)).storage != raw(tensor).storage;
}

Tensor across_examples(const Tensor& tensor) {
  if (!is_mapped(tensor)) return tensor;
  StridedView all = all_examples(raw(tensor));
  Ref<Storage> storage(all.storage);
  return make_tensor(std::move(storage), std::move(all));
}

Tensor in_place_of_view(Tensor copy) {
  for (Mapping* mapping = Mapping::find(); mapping; mapping = Mapping::find(mapping->Tracer::outer))
    if (mapping->maps(raw(copy))) return mapping->forbid_writes(raw(copy)), copy;
  return copy;
}

Tensor summed_if_shared(FunctionRef<Tensor()> formula) {
  Mapping* const mapping = innermost_tracer ? Mapping::in_own_step() : nullptr;
  return mapping ? mapping->sum_if_shared(formula) : formula();
}

}  // namespace pullback::func
