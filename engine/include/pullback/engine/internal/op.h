#pragma once

#include <atomic>
#include <optional>

#include "pullback/core/internal/check.h"
#include "pullback/core/internal/entry.h"
#include "pullback/core/internal/shape.h"
#include "pullback/engine/tensor.h"

/// The first line of every op: its name, then every tensor that it was given.
///
///     PULLBACK_OP("conv2d", input, weight, bias);
///
/// It notes the user's line, refuses undefined operands, mixed devices, and complex operands unless the op's notes say
/// `kTakesComplex`. It makes sparse operands dense, and shows the op to anomaly mode and the profiler. An operand is a
/// Tensor, an optional<Tensor>, a list of tensors, or a tensor in one of the wrappers below. Only the outermost op on a
/// thread gives its name.
#define PULLBACK_OP(name, ...) \
  const ::pullback::OpScope op_scope(name, __builtin_return_address(0) __VA_OPT__(, ) __VA_ARGS__)

#pragma GCC visibility push(default)
namespace pullback {

std::string describe(const Tensor& tensor);  // float32 [2, 3], or "undefined"

/// Whether it can have a gradient.
inline bool is_differentiable(const Tensor& tensor) { return isDifferentiableType(tensor.scalar_type()); }

/// What an op that has no complex form does with a complex operand.
[[noreturn]] void refuse_complex(ScalarType dtype);

inline const StridedView kAbsentView;

/// What kernels take. An undefined tensor gives an empty view.
inline const StridedView& raw(const Tensor& tensor) {
  return tensor.defined() ? tensor.unsafeGetTensorImpl()->view : kAbsentView;
}

inline const Tensor kUndefinedTensor;

inline const Tensor& or_undefined(const std::optional<Tensor>& tensor) { return tensor ? *tensor : kUndefinedTensor; }

/// Some of an op's arguments, with what is asked of them.
struct Operands {
  enum Rule : uint8_t { kRequired, kOptional, kCpuScalarAllowed, kCpuAllowed, kAnyDevice };

  Operands(const Tensor& tensor, Rule rule = kRequired) : tensors(tensor), rule(rule) {}
  Operands(const std::optional<Tensor>& tensor) : Operands(or_undefined(tensor), kOptional) {}
  Operands(TensorList list, Rule rule = kRequired) : tensors(list), rule(rule) {}
  Operands(const std::vector<Tensor>& list) : Operands(TensorList(list)) {}

  TensorList tensors;
  Rule rule;
};

/// May be undefined.
inline Operands maybe(TensorList tensors) { return {tensors, Operands::kOptional}; }
/// May be on the CPU if it has no dimensions. The op must move it.
inline Operands or_cpu_scalar(const Tensor& tensor) { return {tensor, Operands::kCpuScalarAllowed}; }
/// May be on the CPU, as indices and lengths may. The op must move it.
inline Operands or_cpu(TensorList tensors) { return {tensors, Operands::kCpuAllowed}; }
inline Operands on_any_device(TensorList tensors) { return {tensors, Operands::kAnyDevice}; }

namespace watch {

/// Above zero while some debugging tool wants to see every op.
extern std::atomic<int> watchers;
inline bool active() { return watchers.load(std::memory_order_relaxed) != 0; }

class OpWatch;
OpWatch* begin_op(ArrayRef<Operands> operands);
void end_op(OpWatch* op) noexcept;

}  // namespace watch

class Tracer;
extern PULLBACK_THREAD_LOCAL Tracer* innermost_tracer;

class OpScope {
 public:
  template <class... Arguments>
  [[gnu::always_inline]] OpScope(const char* name, const void* address, const Arguments&... arguments)
      : naming_(name, address) {
    if (!(is_plain(arguments) && ...) || watch::active() || innermost_tracer) [[unlikely]]
      inspect(name, {Operands(arguments)...});
  }
  OpScope(const OpScope&) = delete;
  ~OpScope() {
    if (watch_) watch::end_op(watch_);
  }

 private:
  struct Naming {
    Naming(const char* name, const void* address) : outer(caller.site) {
      if (!outer.op) caller.site = {name, outer.address ? outer.address : address};
    }
    ~Naming() { caller.site = outer; }
    CallSite outer;
  };

  static bool is_plain(const Tensor& tensor) {
    return tensor.defined() && raw(tensor).geometry->is_real_on_host() && !tensor.is_sparse();
  }
  template <class Argument>
  static bool is_plain(const Argument& argument) {
    const Operands operands(argument);
    for (const Tensor& tensor : operands.tensors)
      if (tensor.defined() ? !is_plain(tensor) : operands.rule != Operands::kOptional) return false;
    return true;
  }
  void inspect(const char* name, std::initializer_list<Operands> operands);

  Naming naming_;
  watch::OpWatch* watch_ = nullptr;
};

/// New uninitialised tensors without history. The geometry may have gaps, and its device must have its index.
Tensor allocate(Ref<const Geometry> geometry);
Tensor allocate(IntArrayRef sizes, ScalarType dtype, Device device, MemoryFormat format = MemoryFormat::Contiguous);
/// Dense, in the order of `like`'s strides.
Tensor allocate_like(const Tensor& like);
Tensor allocate_like(const Tensor& like, ScalarType dtype);
Tensor allocate_zeros(Ref<const Geometry> geometry);
Tensor allocate_zeros(IntArrayRef sizes, ScalarType dtype, Device device);
/// A tensor over `storage`, starting `offset` elements in. Throws if it does not fit.
Tensor wrap_storage(Ref<Storage> storage, Ref<const Geometry> geometry, int64_t offset = 0);

/// Whether it is floating but not float64, and autocast is on for its device.
bool is_autocast(const Tensor& tensor);
/// Under autocast, a floating operand other than float64 in the autocast dtype; otherwise the tensor itself.
Tensor autocast_down(const Tensor& tensor);
/// Under autocast, a 16-bit floating operand in float32; otherwise the tensor itself.
Tensor autocast_up(const Tensor& tensor);

}  // namespace pullback
#pragma GCC visibility pop
