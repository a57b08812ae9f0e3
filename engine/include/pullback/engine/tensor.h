#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "pullback/allocator/stream.h"
#include "pullback/core/error.h"
#include "pullback/core/maybe_owned.h"
#include "pullback/core/scalar.h"
#include "pullback/core/strided_view.h"
#include "pullback/engine/generator.h"
#include "pullback/engine/modes.h"
#include "pullback/engine/tensor_options.h"

#pragma GCC visibility push(default)
namespace pullback {

class Storage;
class Tensor;
using TensorList = ArrayRef<Tensor>;
template <class T>
class List;

// These are in ops/accessor.h.
template <class T>
struct DefaultPtrTraits;
template <class T, size_t N, template <class> class PtrTraits = DefaultPtrTraits, class Index = int64_t>
class TensorAccessor;
template <class T, size_t N, template <class> class PtrTraits = DefaultPtrTraits, class Index = int64_t>
class GenericPackedTensorAccessor;

namespace autograd {
class Node;
}
namespace indexing {
class TensorIndex;
}

namespace detail {

/// The part of a tensor's state that inline code reads.
struct TensorHead : Counted {
  bool is_sparse = false;
  StridedView view;
  static void destroy(TensorHead* head) noexcept;
};

[[noreturn]] void throw_undefined(const char* query);
[[noreturn]] void throw_bad_dimension(const Tensor& tensor, const char* query, int64_t dim);
inline constexpr int64_t kUndefinedSizes[] = {0};

}  // namespace detail

/// A shared handle to an array of numbers and its history. Copying the handle copies no data, so in-place methods are
/// `const`. A default-made tensor is undefined.
class Tensor {
 public:
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  explicit Tensor(Ref<detail::TensorHead> head) : head_(std::move(head)) {}

  /// Assigning to a named tensor rebinds it. Assigning to a temporary, as in `t[i] = x`, writes its data.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  Tensor& operator=(const Tensor& source) &&;
  Tensor& operator=(const Scalar& value) &&;

  bool defined() const { return head_ != nullptr; }
  void reset() { head_.reset(); }
  bool is_same(const Tensor& other) const { return head_ == other.head_; }
  bool is_alias_of(const Tensor& other) const;
  size_t use_count() const { return head_ ? head_->use_count() : 0; }
  /// The tensor's identity.
  detail::TensorHead* unsafeGetTensorImpl() const { return head_.get(); }

  // Shape and type. As in libtorch, an undefined tensor has the shape [0], and is contiguous.
  IntArrayRef sizes() const { return head_ ? head_->view.sizes() : IntArrayRef(detail::kUndefinedSizes); }
  IntArrayRef strides() const { return geometry("strides").strides(); }
  int64_t size(int64_t dim) const { return sizes()[position_of("size", dim)]; }
  int64_t stride(int64_t dim) const { return strides()[position_of("stride", dim)]; }
  int64_t dim() const { return static_cast<int64_t>(sizes().size()); }
  int64_t ndimension() const { return dim(); }
  int64_t numel() const { return head_ ? head_->view.numel() : 0; }
  ScalarType scalar_type() const { return head_ ? head_->view.dtype() : ScalarType::Undefined; }
  TypeMeta dtype() const { return TypeMeta(scalar_type()); }
  Device device() const { return geometry("device").device(); }
  int64_t get_device() const { return device().index(); }
  Layout layout() const { return is_sparse() ? kSparse : kStrided; }
  TensorOptions options() const { return TensorOptions(scalar_type()).device(device()); }
  int64_t element_size() const { return static_cast<int64_t>(elementSize(scalar_type())); }
  size_t itemsize() const { return elementSize(scalar_type()); }
  size_t nbytes() const { return numel() * itemsize(); }
  bool is_floating_point() const { return isFloatingType(scalar_type()); }
  bool is_signed() const { return isSignedType(scalar_type()); }
  bool is_complex() const { return isComplexType(scalar_type()); }
  /// `conj` copies, so no tensor waits to be conjugated or negated.
  bool is_conj() const { return false; }
  bool is_neg() const { return false; }
  bool is_quantized() const { return false; }
  bool is_nested() const { return false; }
  bool is_cpu() const { return head_ && device().is_cpu(); }
  bool is_cuda() const { return head_ && device().is_cuda(); }
  bool is_sim() const { return head_ && device().is_sim(); }
  bool is_mps() const { return false; }
  bool is_xpu() const { return false; }
  bool is_meta() const { return false; }
  bool is_same_size(const Tensor& other) const { return sizes() == other.sizes(); }
  bool is_contiguous() const { return !head_ || head_->view.is_contiguous(); }
  bool is_contiguous(MemoryFormat format) const { return geometry("is_contiguous").is_contiguous(format); }
  bool is_non_overlapping_and_dense() const { return geometry("is_non_overlapping_and_dense").is_dense(); }
  MemoryFormat suggest_memory_format() const { return geometry("suggest_memory_format").suggest_memory_format(); }
  const Geometry& geometry(const char* query = "geometry") const {
    if (!head_) detail::throw_undefined(query);
    return *head_->view.geometry;
  }
  DeprecatedTypeProperties type() const { return {head_ ? device().type() : kCPU, scalar_type()}; }
  std::string toString() const { return type().toString(); }

  // Memory. The host cannot read a `sim` tensor's: these throw for one, but `item` copies.
  void* data_ptr() const;
  const void* const_data_ptr() const { return data_ptr(); }
  void* mutable_data_ptr() const { return data_ptr(); }
  template <class T>
  [[gnu::always_inline]] T* data_ptr() const {
    return static_cast<T*>(typed_data(kDtypeOf<std::remove_const_t<T>>));
  }
  template <class T>
  [[gnu::always_inline]] const T* const_data_ptr() const {
    return data_ptr<T>();
  }
  template <class T>
  [[gnu::always_inline]] T* mutable_data_ptr() const {
    return data_ptr<T>();
  }
  template <class T>
  [[gnu::always_inline]] T* data() const {
    return data_ptr<T>();
  }
  template <class T, size_t N>
  TensorAccessor<T, N> accessor() const;
  /// Accessors that hold their own sizes and strides, to pass to a GPU's kernel.
  template <class T, size_t N, template <class> class PtrTraits = DefaultPtrTraits, class Index = int64_t>
  GenericPackedTensorAccessor<T, N, PtrTraits, Index> generic_packed_accessor() const;
  template <class T, size_t N, template <class> class PtrTraits = DefaultPtrTraits>
  [[gnu::always_inline]] GenericPackedTensorAccessor<T, N, PtrTraits, int32_t> packed_accessor32() const {
    return generic_packed_accessor<T, N, PtrTraits, int32_t>();
  }
  template <class T, size_t N, template <class> class PtrTraits = DefaultPtrTraits>
  [[gnu::always_inline]] GenericPackedTensorAccessor<T, N, PtrTraits, int64_t> packed_accessor64() const {
    return generic_packed_accessor<T, N, PtrTraits, int64_t>();
  }
  Scalar item() const;
  template <class T>
  [[gnu::always_inline]] T item() const {
    return item_within(kDtypeOf<T>).template unchecked<T>();
  }
  bool has_storage() const { return defined(); }
  Storage& storage() const;
  int64_t storage_offset() const;
  bool is_pinned() const;
  [[nodiscard]] Tensor pin_memory() const;
  /// Tells the allocator that work on `stream` uses this tensor, although another stream made it.
  void record_stream(Stream stream) const;

  // Copies and conversions. Those that find nothing to change return the tensor itself.
  Tensor clone(std::optional<MemoryFormat> format = std::nullopt) const;
  Tensor contiguous(MemoryFormat format = MemoryFormat::Contiguous) const;
  MaybeOwned<Tensor> expect_contiguous(MemoryFormat format = MemoryFormat::Contiguous) const;
  [[nodiscard]] Tensor to(TensorOptions options = {}, bool non_blocking = false, bool copy = false,
                          std::optional<MemoryFormat> format = std::nullopt) const;
  [[nodiscard]] Tensor to(Device device, ScalarType dtype, bool non_blocking = false, bool copy = false,
                          std::optional<MemoryFormat> format = std::nullopt) const;
  [[nodiscard]] Tensor to(const Tensor& like, bool non_blocking = false, bool copy = false,
                          std::optional<MemoryFormat> format = std::nullopt) const;
  [[nodiscard]] Tensor toType(ScalarType dtype) const;
  [[nodiscard]] Tensor type_as(const Tensor& like) const;
  [[nodiscard]] Tensor cpu() const;
  [[nodiscard]] Tensor cuda() const;

  // Writes
  Tensor& copy_(const Tensor& source, bool non_blocking = false) const;
  Tensor& fill_(const Scalar& value) const;
  Tensor& fill_(const Tensor& value) const;
  Tensor& zero_() const;
  /// Keeps the leading elements. Views made earlier keep the old memory if it has to grow.
  const Tensor& resize_(IntArrayRef sizes, std::optional<MemoryFormat> format = std::nullopt) const;
  const Tensor& resize_as_(const Tensor& like, std::optional<MemoryFormat> format = std::nullopt) const;
  /// Gives this tensor, under all its handles, the memory, shape, dtype and device of `source`.
  void set_data(const Tensor& source) const;
  Tensor& set_(const Tensor& source) const;

  // Gradients
  bool requires_grad() const;
  const Tensor& requires_grad_(bool on = true) const;
  const Tensor& set_requires_grad(bool on) const;
  bool is_leaf() const;
  bool is_view() const;
  bool is_inference() const;
  /// How many writes this tensor's memory has had.
  int64_t _version() const;
  /// Null for a leaf.
  Ref<autograd::Node> grad_fn() const;
  int64_t output_nr() const;
  const Tensor& grad() const;
  Tensor& mutable_grad() const;
  /// Makes backward fill `grad()` although this is not a leaf.
  void retain_grad() const;
  bool retains_grad() const;
  /// The same memory without history. Writes through it are noticed by backward.
  Tensor detach() const;
  Tensor tensor_data() const;
  Tensor& detach_() const;
  /// The same memory without history. Writes through it are not noticed.
  Tensor data() const;
  Tensor variable_data() const;
  void backward(const Tensor& gradient = {}, std::optional<bool> retain_graph = std::nullopt, bool create_graph = false,
                std::optional<TensorList> inputs = std::nullopt) const;

  /// Calls `hook` with this tensor's gradient. It may return a replacement, or nothing.
  template <class Hook>
  [[gnu::always_inline]] unsigned register_hook(Hook hook) const {
    if constexpr (std::is_void_v<std::invoke_result_t<Hook&, Tensor>>)
      return add_hook([hook = std::move(hook)](Tensor grad) mutable { return hook(std::move(grad)), Tensor(); });
    else
      return add_hook(std::move(hook));
  }
  /// Calls `hook` with this leaf each time that backward has updated its `grad()`.
  unsigned register_post_accumulate_grad_hook(std::function<void(const Tensor&)> hook) const;
  void remove_hook(unsigned id) const;

  // The gradient of an embedding with the option `sparse` is some rows, with their indices. `clone`, `to` and `zero_`
  // keep it so. Any other op that takes it turns it into the dense matrix, under all its handles.
  bool is_sparse() const { return head_ && __atomic_load_n(&head_->is_sparse, __ATOMIC_ACQUIRE); }
  /// A dense copy of a sparse tensor, and else the tensor itself.
  Tensor to_dense() const;
  /// With each row once, in rising order.
  Tensor coalesce() const;
  bool is_coalesced() const;
  /// Of a coalesced tensor: a copy of the rows' numbers, `[1, n]`, and the rows themselves, `[n, width]`.
  Tensor indices() const;
  Tensor values() const;
  /// The same, and `n`, where a row may be listed several times and is then the sum.
  Tensor _indices() const;
  Tensor _values() const;
  int64_t _nnz() const;
  int64_t sparse_dim() const { return is_sparse(); }
  int64_t dense_dim() const { return dim() - is_sparse(); }

#include "pullback/engine/tensor_methods.inc"

 private:
  size_t position_of(const char* query, int64_t dim) const {
    const int64_t rank = this->dim();
    if (dim < -rank || dim >= rank) detail::throw_bad_dimension(*this, query, dim);
    return dim < 0 ? dim + rank : dim;
  }
  void* typed_data(ScalarType dtype) const;
  Scalar item_within(ScalarType dtype) const;
  unsigned add_hook(std::function<Tensor(Tensor)> hook) const;

  Ref<detail::TensorHead> head_;
};

/// Prints as libtorch does.
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

namespace autograd {
using Variable = Tensor;
using variable_list = std::vector<Tensor>;
using tensor_list = std::vector<Tensor>;

/// A leaf over the memory of `data`, with a count of writes of its own. An undefined tensor stays undefined.
Tensor make_variable(const Tensor& data, bool requires_grad = false, bool allow_tensor_metadata_change = true);
}  // namespace autograd

}  // namespace pullback
#pragma GCC visibility pop
