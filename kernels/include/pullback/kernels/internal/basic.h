#pragma once

#include <functional>

#include "pullback/core/scalar.h"
#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
/// The kernels that the engine itself needs.
namespace pullback::kernels {

/// Converts between any two dtypes, but not from complex to real, and broadcasts `from`.
extern Kernel<void(Out to, In from)> copy;

extern Kernel<void(Out to, const Scalar& value)> fill;

/// Between two devices, for dense views of one dtype and one set of strides. See `copy_between_devices`.
extern Kernel<void(Out to, In from, bool non_blocking)> copy_across;

/// Lets the host fill a view on the CPU with values that depend on no tensor's memory.
extern Kernel<void(Out out, FunctionRef<void()> write)> write_constants;

/// Throws if it finds fault with some values. It holds no tensor, and may be given a contiguous batch of them at once.
struct Verifier : std::function<void(const View&)> {
  using function::function;
  bool operator==(const Verifier&) const { return true; }
};

/// Lets the host look at values, by the kernels that return one, for no other end than to throw. Unlike any other read
/// on the host it can therefore be replayed and batched.
extern Kernel<void(In values, const Verifier& verifier)> verify;

/// `out = a + b`, in one floating or complex dtype and one shape.
void add_gradients(const View& out, const View& a, const View& b);

/// Sums `in` over the dimensions along which `out` broadcasts to it. Both have the same floating or complex dtype.
void sum_to(const View& out, const View& in);

/// `to += from`, one element after another, so that elements of `to` may share an address.
extern Kernel<void(InOut to, In from)> add_serially;

}  // namespace pullback::kernels
#pragma GCC visibility pop
