#pragma once

#include "tensor/tensor_impl.h"

namespace pullback::autograd {

/// A value that a node keeps for backward: memory, geometry, version, and where its gradient goes. It never holds the
/// tensor itself, which may come to own this very node.
class SavedTensor {
 public:
  /// How the value's history is found again.
  enum class Role : uint8_t {
    Operand,  ///< One of the node's own edges.
    Result,   ///< The node itself: an edge to it would be a cycle.
    Other,    ///< An edge of its own, or none.
  };

  SavedTensor() = default;
  SavedTensor(const SavedTensor&) = delete;
  ~SavedTensor() { release(); }

  /// `index` counts the node's operands or results.
  void save(Node& owner, const Tensor& tensor, Role role, uint32_t index = 0);
  /// With its history if `attached`. Throws if it has been overwritten.
  Tensor unpack(Node& owner, bool attached) const;
  void release() noexcept;

  bool is_result() const { return role_ == Role::Result; }
  /// Whether its memory is still held, and has not been overwritten.
  bool is_current() const { return storage_ && storage_->version() == version_; }
  /// Null if the value is undefined, packed by a hook or freed.
  Storage* storage() const { return storage_.get(); }
  /// Null if the value is undefined.
  const Geometry* geometry() const { return view_.geometry.get(); }
  /// Reads from `tensor`, which holds the same values, in place of the memory that was saved.
  void redirect(const Tensor& tensor);

  /// For the message of a second backward.
  void note_freeing_call(const void* address) { __atomic_store_n(&freed_by_, address, __ATOMIC_RELAXED); }
  const void* freeing_call() const { return __atomic_load_n(&freed_by_, __ATOMIC_RELAXED); }

 private:
  struct Packed;

  void pack(Node& owner, const Tensor& tensor);
  Tensor unpack_through_hook() const;
  [[noreturn]] void throw_overwritten(const Node& owner) const;

  StridedView view_;  // While packed, `data` is the Packed record.
  Ref<Storage> storage_;
  Ref<Node> other_;
  const void* freed_by_ = nullptr;
  uint32_t version_ = 0;
  uint32_t index_ : 29 = 0;
  Role role_ : 2 = Role::Other;
  bool packed_ : 1 = false;
};

/// Fills `node.saved()` with `tensors`, each in the role that it has among the op's operands and results. A result
/// that cannot have a gradient is saved as a constant.
void save_all(Node& node, TensorList tensors, TensorList operands, TensorList results);

/// Throws an error of the running pass that begins "backward of mul (model.cpp:41) ".
[[noreturn]] void fail_in_backward_of(const Node& node, const std::string& problem);
/// The same for a node whose saved values the backward with that return address has freed.
[[noreturn]] void fail_as_freed(const Node& node, const void* freeing_call);

}  // namespace pullback::autograd
