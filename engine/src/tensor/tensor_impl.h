#pragma once

#include <memory>
#include <mutex>

#include "debug/loop_state.h"
#include "graph/hooks.h"
#include "pullback/allocator/storage.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/internal/sparse.h"
#include "pullback/engine/node.h"

namespace pullback {

/// Why a recorded write into a view would go wrong. Views of the view inherit it.
enum class WriteBan : uint8_t { None, MadeWithoutGrad, OneOfMany, FromFunction };

/// What only leaves, sparse gradients, and tensors with hooks or a retained gradient, need.
struct GradState {
  Tensor grad;
  std::mutex mutex;  // Held while backward updates `grad`.
  std::optional<Stream> last_stream;
  Ref<autograd::GradSink> sink;
  Ref<autograd::Node> accumulator;  // Kept while requires_grad is off, with its hooks.
  std::vector<std::weak_ptr<autograd::Hook>> hooks;
  /// A sparse tensor's own rows. Outside a sum of backward's there is one term.
  std::vector<sparse::Rows> sparse_terms;
  bool retained = false;
  /// For explain_grad, the return addresses of the latest backward that filled `grad`, of one that has since arrived
  /// with nothing, and of the latest call that could have cleared it.
  const void *filled_by = nullptr, *starved_by = nullptr, *changed_by = nullptr;
  debug::LoopState loop;
};

/// A tensor's reference to its storage. The storage lists it, so that `resize_` can move every tensor over that memory.
class StorageHold : public Ref<Storage> {
 public:
  explicit StorageHold(Counted& tensor) : user_{&tensor} {}
  StorageHold(const StorageHold&) = delete;
  StorageHold& operator=(const StorageHold&) = delete;
  ~StorageHold() {
    if (get()) get()->remove_user(user_);
  }
  StorageHold& operator=(Ref<Storage> storage) {
    if (get()) get()->remove_user(user_);
    storage->add_user(user_);
    Ref::operator=(std::move(storage));
    return *this;
  }

 private:
  Storage::User user_;
};

struct TensorImpl : detail::TensorHead, pool::Pooled {
  StorageHold storage{*this};
  /// Where this tensor's gradient goes: its grad_fn or, for a leaf, its accumulator. Read it through `node_of`.
  Ref<autograd::Node> node;
  /// For a view, the tensor that owns the history of the memory. A base has no live base itself.
  Ref<TensorImpl> base;
  std::unique_ptr<GradState> grad_state;
  /// What the debugging tools know of this tensor.
  Ref<Annotation> annotation;
  uint32_t input_nr = 0;
  /// For a base, how many recorded writes it has had. For a view, that count when `node` was made.
  uint32_t rewrites = 0;
  WriteBan ban = WriteBan::None;
  bool inference = false;

  /// The base, unless `set_data` has given it other memory.
  TensorImpl* live_base() const { return base && base->storage == storage ? base.get() : nullptr; }
  void forget_base() { base.reset(), ban = WriteBan::None; }
  bool is_grad_leaf() const { return node && node->kind() == autograd::Node::Kind::Accumulator; }
  GradState& ensure_grad_state();
};

inline TensorImpl& impl_of(const Tensor& tensor) { return *static_cast<TensorImpl*>(tensor.unsafeGetTensorImpl()); }
inline TensorImpl& impl_of(const Tensor& tensor, const char* query) {
  if (!tensor.defined()) detail::throw_undefined(query);
  return impl_of(tensor);
}
inline Tensor handle_of(TensorImpl& impl) { return Tensor(Ref<detail::TensorHead>(&impl)); }

/// A tensor without history over memory that `storage` holds.
Tensor make_tensor(Ref<Storage> storage, StridedView view);
/// Another tensor over the same elements, neither a view nor with history.
Tensor alias_of(const Tensor& tensor);

/// Gives a view a node that leads to its base's present one.
void catch_up_with_base(TensorImpl& view);

/// Null if the tensor is undefined or does not require grad.
inline autograd::Node* node_of(const Tensor& tensor) {
  if (!tensor.defined()) return nullptr;
  TensorImpl& impl = impl_of(tensor);
  if (impl.base && __atomic_load_n(&impl.rewrites, __ATOMIC_ACQUIRE) != impl.base->rewrites) [[unlikely]]
    catch_up_with_base(impl);
  return impl.node.get();
}

inline autograd::Edge edge_of(const Tensor& tensor) {
  autograd::Node* node = node_of(tensor);
  return {Ref(node), node ? impl_of(tensor).input_nr : 0};
}

/// Replaces the tensor's node. Its hooks stay with the old value, and a retained gradient follows the tensor.
void replace_history(TensorImpl& impl, autograd::Edge edge);

/// After a leaf's sizes, dtype or device have changed, gives it an accumulator that expects the new ones.
void refit_accumulator(TensorImpl& leaf);

}  // namespace pullback
