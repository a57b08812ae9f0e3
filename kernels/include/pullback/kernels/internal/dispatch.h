#pragma once

#include <memory>

#include "pullback/core/function_ref.h"
#include "pullback/core/internal/pool.h"
#include "pullback/kernels/internal/view.h"

#pragma GCC visibility push(default)
/// The one door to every kernel. A kernel is an object whose signature gives each operand's role:
///
///     extern Kernel<void(SoftmaxForm form, Out out, In in, int64_t dim)> softmax;
///     kernels::softmax(form, raw(result), raw(x), dim);
///
/// The caller has checked the arguments. The operands are on one device, and an output either is an input, element for
/// element, or does not overlap it. A kernel that returns a value is the host's way to read one: it waits for the
/// device.
namespace pullback::kernels {

enum class Role : uint8_t { Read, Written, Both };

/// In a signature, a `const View&` with that role.
template <Role>
struct Operand {};
using In = Operand<Role::Read>;
using Out = Operand<Role::Written>;
using InOut = Operand<Role::Both>;

/// How a parameter is passed, and which operands it holds. A struct of views specialises this.
template <class T>
struct Parameter {
  using Type = T;
  static void for_each_operand(const auto&, auto&&) {}
};

template <Role kRole>
struct Parameter<Operand<kRole>> {
  using Type = const View&;
  static void for_each_operand(const View& view, auto&& visit) { visit(view, kRole); }
};

template <class T>
using Passed = typename Parameter<T>::Type;

class KeptCall;

/// A call that is being made. Absent operands are left out.
struct KernelCall {
  struct Use {
    const View* view;
    Role role;
  };

  const void* kernel;
  const char* name;
  ArrayRef<Use> operands;
  /// Copies the arguments. Null for a kernel that returns a value, which is a read on the host.
  std::unique_ptr<KeptCall> (*copy)(const void* arguments);
  const void* arguments;
};

/// While it lives, it sees the calls of its thread, but for those that kernels make themselves. The next observer out
/// sees whichever calls this one makes or lets run.
class KernelObserver {
 public:
  KernelObserver() : outer(std::exchange(innermost, this)) {}
  KernelObserver(const KernelObserver&) = delete;
  virtual ~KernelObserver() { innermost = outer; }

  /// `run` makes the call.
  virtual void observe(const KernelCall& call, FunctionRef<void()> run) = 0;

  static PULLBACK_THREAD_LOCAL KernelObserver* innermost;
  KernelObserver* const outer;
};

/// Whether writing `out` is an update in place, which a device leaves out while a bad index is still to be thrown.
/// Integers are left out: they may be positions that a later kernel trusts.
inline bool overwrites_numbers(const View& out, const View& in) {
  return out.data == in.data && isFloatingType(out.dtype());
}

/// The dtype in which normalisations, softmax, pools and attention take floating tensors. A GPU's kernels load and
/// store 16 bits, and compute in float32.
inline ScalarType stored_dtype(ScalarType dtype, Device device) {
  return isReducedFloatingType(dtype) && !device.is_cuda() ? kFloat : dtype;
}

template <class Signature>
struct Kernel;

/// The geometry of a call's first operand, or null.
template <class... Parameters>
[[gnu::always_inline]] inline const Geometry* first_geometry(const Passed<Parameters>&... arguments) {
  const Geometry* first = nullptr;
  const auto note = [&](const View& view, Role) { first = first ? first : view.geometry.get(); };
  static_cast<void>(((Parameter<Parameters>::for_each_operand(arguments, note), first) || ...));
  return first;
}

/// On the CPU a direct call. On an accelerator it queues the call on the current stream.
template <class Result, class... Parameters>
[[gnu::always_inline]] inline Result dispatch(const Kernel<Result(Parameters...)>& kernel,
                                              const Passed<Parameters>&... arguments) {
  const Geometry* first = first_geometry<Parameters...>(arguments...);
  if ((!first || first->is_real_on_host()) && !KernelObserver::innermost) [[likely]]
    return kernel.cpu(arguments...);
  return kernel.dispatch_slowly(kernel, arguments...);
}

template <class Result, class... Parameters>
struct Kernel<Result(Parameters...)> {
  using Function = Result(Passed<Parameters>...);

  [[gnu::always_inline]] Result operator()(Passed<Parameters>... arguments) const {
    return dispatch(*this, arguments...);
  }
  bool runs_on(Device device) const { return !device.is_cuda() || cuda; }

  const char* name;
  /// The rest of `dispatch`, compiled once beside the CPU's function.
  Result (*dispatch_slowly)(const Kernel&, const Passed<Parameters>&...);
  /// `sim` runs this too, on its streams' threads.
  Function* cpu;
  /// libpullback_cuda fills this in as it is loaded, before any tensor is on a GPU.
  Function* cuda = nullptr;
  /// It queues its own work, so `cpu` is called at once for every device.
  bool serves_all_devices = false;
  /// Turns a call whose first operand is complex into calls on real views, so no device and no observer meets a complex
  /// element. Without it the kernel refuses one.
  Function* complex = nullptr;
};

}  // namespace pullback::kernels
#pragma GCC visibility pop
