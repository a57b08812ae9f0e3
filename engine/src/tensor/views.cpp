#include "pullback/engine/internal/views.h"

#include <mutex>

#include "func/forward_rule.h"
#include "graph/gradients.h"
#include "graph/node_builder.h"
#include "pullback/core/internal/global_mutex.h"
#include "pullback/engine/internal/captured_state.h"
#include "pullback/engine/internal/complex_views.h"
#include "pullback/engine/internal/direct_writes.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/complex_views.h"
#include "tensor/sparse.h"

namespace pullback {
namespace {

using autograd::Node;
using autograd::NodeBuilder;

// Where some elements lie in a buffer.
struct Region {
  Ref<const Geometry> geometry;
  int64_t offset;
};

Region region_of(const Tensor& tensor) { return {raw(tensor).geometry, tensor.storage_offset()}; }

bool is_complex(const Region& region) { return isComplexType(region.geometry->dtype()); }

Region pairs_in(const Region& region) {
  return {kernels::pairs_of({nullptr, region.geometry}).geometry, 2 * region.offset};
}

// Each dimension steps over everything that those with smaller strides can reach.
bool surely_distinct(const Geometry& geometry) {
  for (int64_t dim = 0; dim < geometry.dim() && !geometry.is_dense(); ++dim) {
    int64_t reach = 0;
    for (int64_t other = 0; other < geometry.dim(); ++other)
      if (other != dim && geometry.strides()[other] <= geometry.strides()[dim])
        reach += (geometry.sizes()[other] - 1) * geometry.strides()[other];
    if (geometry.sizes()[dim] > 1 && geometry.strides()[dim] <= reach) return false;
  }
  return true;
}

// Adds `values` into a buffer of zeros at `from`, and reads it back at `to`. This is the gradient of every view, and
// its own transpose is the same with the regions swapped.
Tensor restride(const Tensor& values, const Region& from, const Region& to) {
  if (is_complex(from) != is_complex(to))
    return is_complex(from) ? restride(as_pairs(values), pairs_in(from), to)
                            : complex_from(restride(values, from, pairs_in(to)));
  if (from.geometry->numel() == 0 || to.geometry->numel() == 0)
    return allocate_zeros(to.geometry->sizes(), values.scalar_type(), values.device());
  const int64_t first = std::min(from.offset, to.offset);
  const int64_t end = std::max(from.offset + from.geometry->span(), to.offset + to.geometry->span());
  const Tensor buffer = allocate_zeros(end - first, values.scalar_type(), values.device());
  const StridedView place =
      raw(buffer).restrided(from.geometry->sizes(), from.geometry->strides(), from.offset - first);
  surely_distinct(*from.geometry) ? kernels::copy(place, raw(values)) : kernels::add_serially(place, raw(values));
  return record("AsStridedScatterBackward0", wrap_storage(impl_of(buffer).storage, to.geometry, to.offset - first),
                wrt(values, [from, to](const Tensor& grad) { return restride(grad, to, from); }));
}

// What a node of `Kind::Part` is: one whose gradient reaches only some elements of a source that is laid out as
// `whole`.
class PartNode : public Node {
 public:
  PartNode(const char* name, Kind kind, Region whole) : Node(name, kind), whole(std::move(whole)) {}

  virtual void add_to(const Tensor& sum, const Tensor& grad, bool sum_is_zero) const = 0;
  /// Null unless the gradient may be sparse.
  virtual const AsRows* as_rows() const { return nullptr; }

  const Region whole;
};

class ViewNode final : public PartNode, public func::ForwardRule {
 public:
  ViewNode(const char* name, Kind kind, Region part, Region whole)
      : PartNode(name, kind, std::move(whole)), part_(std::move(part)) {}

  void apply(const autograd::Invocation& call) override { call.results[0] = restride(call.grads[0], part_, whole); }

  void add_to(const Tensor& sum, const Tensor& grad, bool sum_is_zero) const override {
    const StridedView part = raw(sum).through(part_.geometry, part_.offset);
    sum_is_zero ? kernels::copy(part, raw(grad)) : kernels::add_gradients(part, part, raw(grad));
  }

  // The formula would pass over the whole source for each part.
  bool push_forward(TensorList tangents, std::span<Tensor> results) override {
    if (kind() != Kind::Part || part_.geometry->numel() == 0) return false;
    const Tensor source = tangents[0].contiguous();
    results[0] = strided_view(source, part_.geometry->sizes(), part_.geometry->strides(),
                              source.storage_offset() + part_.offset);
    return true;
  }

 private:
  const Region part_;
};

class ReadNode final : public PartNode {
 public:
  ReadNode(const char* name, Kind kind, Region whole, AddGradient add, AsRows as_rows)
      : PartNode(name, kind, std::move(whole)), add_(std::move(add)), as_rows_(std::move(as_rows)) {}

  void apply(const autograd::Invocation& call) override {
    add_(call.results[0] = allocate_zeros(whole.geometry), call.grads[0]);
  }

  void add_to(const Tensor& sum, const Tensor& grad, bool /*sum_is_zero*/) const override { add_(sum, grad); }
  const AsRows* as_rows() const override { return as_rows_ ? &as_rows_ : nullptr; }

 private:
  const AddGradient add_;
  const AsRows as_rows_;
};

Region packed_region_of(const Tensor& tensor) {
  return {Geometry::packed(tensor.sizes(), tensor.scalar_type(), tensor.device()), 0};
}

autograd::Edge view_edge(const char* name, Node::Kind kind, const Tensor& source, const Tensor& view, Region part,
                         Region whole) {
  auto node = NodeBuilder::make<ViewNode>(1, 0, name, kind, std::move(part), std::move(whole));
  NodeBuilder::connect(*node, 0, edge_of(source));
  NodeBuilder::finish(*node, view.geometry());
  return {std::move(node), 0};
}

// The engine does not check what a part adds to, and `set_data` may have changed the source since it got its node.
Node::Kind kind_for_part_of(const Tensor& source) {
  const Geometry& expected = *node_of(source)->input_geometry(impl_of(source).input_nr);
  return autograd::is_alike(source.geometry(), expected) ? Node::Kind::Part : Node::Kind::Formula;
}

autograd::Edge strided_edge(const Tensor& source, const Tensor& view) {
  Region part = region_of(view), whole = region_of(source);
  if (is_complex(part) == is_complex(whole)) part.offset -= std::exchange(whole.offset, 0);
  const bool is_part = source.is_contiguous() && view.scalar_type() == source.scalar_type() && part.offset >= 0 &&
                       part.offset + part.geometry->span() <= source.numel() && surely_distinct(*part.geometry);
  return view_edge("AsStridedBackward0", is_part ? kind_for_part_of(source) : Node::Kind::Formula, source, view,
                   std::move(part), std::move(whole));
}

Tensor as_view_of(const Tensor& source, Tensor view, ViewKind kind) {
  TensorImpl &from = impl_of(source), &impl = impl_of(view);
  TensorImpl* base = from.live_base();
  impl.base = Ref(base ? base : &from);
  impl.rewrites = impl.base->rewrites;
  impl.inference = from.inference;
  impl.ban = !modes.grad                          ? WriteBan::MadeWithoutGrad
             : base && from.ban != WriteBan::None ? from.ban
             : kind == ViewKind::OneOfMany        ? WriteBan::OneOfMany
                                                  : WriteBan::None;
  return view;
}

}  // namespace

Tensor make_view(const Tensor& source, IntArrayRef sizes, IntArrayRef strides, int64_t offset, ViewKind kind) {
  return as_view_of(source, make_tensor(impl_of(source).storage, raw(source).restrided(sizes, strides, offset)), kind);
}

Tensor make_view(const Tensor& source, StridedView elements) {
  return as_view_of(source, make_tensor(impl_of(source).storage, std::move(elements)), ViewKind::Single);
}

Tensor record_part(const char* name, const Tensor& source, Tensor view, const Placement& placement) {
  if (!records(source)) return view;
  const Geometry& geometry = source.geometry();
  Region part{Geometry::strided(view.sizes(), placement.strides, geometry.dtype(), geometry.device()),
              placement.offset};
  impl_of(view).node =
      view_edge(name, kind_for_part_of(source), source, view, std::move(part), packed_region_of(source)).function;
  return view;
}

Tensor record_read(const char* name, const Tensor& source, Tensor result, AddGradient add, AsRows as_rows) {
  if (!records(source)) return result;
  if (!impl_of(source).is_grad_leaf()) as_rows = nullptr;
  auto node = NodeBuilder::make<ReadNode>(1, 0, name, kind_for_part_of(source), packed_region_of(source),
                                          std::move(add), std::move(as_rows));
  NodeBuilder::connect(*node, 0, edge_of(source));
  NodeBuilder::finish(*node, result.geometry());
  impl_of(result).node = std::move(node);
  return result;
}

void autograd::add_part_to(Tensor& sum, const Tensor& grad, const Node& node) {
  const auto& part = static_cast<const PartNode&>(node);
  const bool is_first = !sum.defined();
  // A capture can hand a sparse gradient over, and a transform cannot.
  if (const AsRows* as_rows = part.as_rows();
      as_rows && (is_first || sum.is_sparse()) && (!innermost_tracer || capturing::is_recording()))
    return sparse::add_term(sum, (*as_rows)(grad), part.whole.geometry->sizes()[0]);
  if (is_first)
    sum = allocate_zeros(part.whole.geometry);
  else if (!sparse::ensure_dense(sum).is_contiguous() || !take_over(sum))
    sum = copy_as(part.whole.geometry, sum);
  if (grad.numel() > 0) part.add_to(sum, grad, is_first);
}

Tensor strided_view(const Tensor& source, IntArrayRef sizes, IntArrayRef strides, int64_t storage_offset) {
  auto geometry = Geometry::strided(sizes, strides, source.scalar_type(), source.device());
  Tensor view =
      as_view_of(source, wrap_storage(impl_of(source).storage, std::move(geometry), storage_offset), ViewKind::Single);
  if (records(source)) impl_of(view).node = strided_edge(source, view).function;
  return view;
}

void catch_up_with_base(TensorImpl& view) {
  static std::mutex& mutex = new_global_mutex();
  // A view whose base was given other memory can be a base in turn, and must not catch up under the lock.
  if (view.base->base) node_of(handle_of(*view.base));
  Ref<Node> stale;  // Freeing a graph may run the user's code, so it waits until the lock is released.
  const std::lock_guard lock(mutex);
  if (view.rewrites == view.base->rewrites) return;
  if (view.live_base() && view.ban != WriteBan::MadeWithoutGrad && view.base->node) {
    const Tensor base = handle_of(*view.base), self = handle_of(view);
    PULLBACK_CHECK(
        view.ban != WriteBan::FromFunction || !view.node, AutogradError,
        "this {} tensor is a view that {} returned at {}, and {} has since written into its base at {}, which "
        "would bypass that function's backward. Return a clone from its forward.",
        self, view.node->site().op, view.node->site(), view.storage->last_write().op, view.storage->last_write());
    const SiteScope site(view.node ? view.node->site() : caller.site);
    stale = view.node;
    replace_history(view, strided_edge(base, self));
  }
  __atomic_store_n(&view.rewrites, view.base->rewrites, __ATOMIC_RELEASE);
}

Tensor& become_view(const Tensor& self, FunctionRef<Tensor()> make) {
  const bool has_history = !self.is_leaf();
  TensorImpl& impl = impl_of(self);
  PULLBACK_CHECK(!modes.grad || !impl.is_grad_leaf(), AutogradError,
                 "a leaf that requires grad cannot change its shape in place. Use the form without `_`, or a "
                 "NoGradGuard.");
  // Even under no-grad: the tensor's node must go on expecting gradients of the tensor's shape.
  const AutoGradMode recording(has_history);
  const Tensor view = make();
  if (view.is_same(self)) return as_result(self);
  impl.view = raw(view);
  has_history ? replace_history(impl, edge_of(view)) : refit_accumulator(impl);
  return as_result(self);
}

}  // namespace pullback
