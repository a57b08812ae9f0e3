#pragma once

#include <cstdint>

#include "pullback/core/scalar.h"
#include "pullback/kernels/internal/kept_call.h"

#pragma GCC visibility push(default)
namespace pullback::kernels {

inline constexpr int kMaxInputs = 5;

struct Tile;

/// A function of elements, compiled for the dtypes in which it computes: float32, float64 and int64.
struct Functor {
  enum Traits : unsigned {
    kReals = 1,
    kIntegers = 2,
    kNumbers = kReals | kIntegers,
    kPredicate = 4,  ///< It gives 0 or 1, which belong in a bool.
    kCostly = 8,     ///< It is bound by arithmetic rather than by memory.
  };

  void (*loop)(const Tile&);
  unsigned traits;
};

/// A view, or else a number.
struct Input {
  const View* view = nullptr;
  Scalar number;
};

template <>
struct Parameter<ArrayRef<Input>> {
  using Type = ArrayRef<Input>;
  static void for_each_operand(Type inputs, auto&& visit) {
    for (const Input& input : inputs)
      if (input.view) visit(*input.view, Role::Read);
  }
};

struct KeptInputs {
  KeptInputs(ArrayRef<Input> given) : count(given.size()) {
    for (size_t i = 0; i < count; ++i) views[i] = given[i].view ? *given[i].view : View(), inputs[i] = given[i];
  }
  operator ArrayRef<Input>() const {
    for (size_t i = 0; i < count; ++i) inputs[i].view = views[i] ? &views[i] : nullptr;
    return {inputs, count};
  }
  bool operator==(const KeptInputs& other) const {
    bool same = count == other.count;
    for (size_t i = 0; same && i < count; ++i)
      same = !views[i] == !other.views[i] && (views[i] || same_setting(inputs[i].number, other.inputs[i].number));
    return same;
  }

  View views[kMaxInputs];
  mutable Input inputs[kMaxInputs];
  size_t count;
};

/// A functor is known by its address.
struct KeptFunctor {
  KeptFunctor(const Functor& given) : functor(&given) {}
  operator const Functor&() const { return *functor; }
  bool operator==(const KeptFunctor&) const = default;

  const Functor* functor;
};

template <>
struct Kept<ArrayRef<Input>> {
  using Type = KeptInputs;
};
template <>
struct Kept<Functor> {
  using Type = KeptFunctor;
};

/// `out = functor(inputs...)`, as if in `dtype`: 16-bit floats compute in float32 and integers in int64. The views may
/// have any dtypes and strides, and the inputs broadcast to `out`.
extern Kernel<void(const Functor& functor, ScalarType dtype, Out out, ArrayRef<Input> inputs)> map;

/// A shorter way, for dense float32 or float64 views that all have the dtype and the strides of `out`.
extern Kernel<void(const Functor& functor, Out out, ArrayRef<Input> inputs)> map_dense;

}  // namespace pullback::kernels
#pragma GCC visibility pop
