#pragma once

// The three kernels that run functors. The first is compiled for each functor, and is bound by memory even in 16 bits.
// The others are compiled once for a whole family, and all threads take the same branch to the functor. That takes more
// instructions, but keeps the build short and the library small.

#include <cstdint>
#include <utility>

#include "cuda/common/elements.h"
#include "cuda/common/vectors.h"
#include "functors/single.h"
#include "pullback/kernels/internal/elementwise.h"

namespace pullback::kernels::gpu {

using Quad = Vector<float>;

/// A functor's type, its traits and the object by which callers name it.
template <class F, unsigned kItsTraits, const Functor* kItsName>
struct Member {
  using Type = F;
  static constexpr const Functor* kName = kItsName;
  static constexpr unsigned kTraits = kItsTraits;
  template <class T>
  static constexpr bool kTakes = (kTraits & (std::is_integral_v<T> ? Functor::kIntegers : Functor::kReals)) != 0;
};

/// The first parameter only lets a macro put a comma before each member.
template <class, class... Each>
struct Members {};

template <class Result, class... Parameters>
std::index_sequence_for<Parameters...> parameters_of(Result (*)(Parameters...));

template <class F, class T, int N, size_t... I>
__device__ __forceinline__ void compute(Vector<T, N>& out, const Vector<T, N>* in, std::index_sequence<I...>) {
#pragma unroll
  for (int lane = 0; lane < N; ++lane) out[lane] = F::of(Single<T, true>(in[I][lane])...).raw;
}

template <class F, class T>
using InputsOf = decltype(parameters_of(&F::template of<Single<T, true>>));

template <class M, class T, int N>
__device__ __forceinline__ bool compute_member(Vector<T, N>& out, const Vector<T, N>* in) {
  if constexpr (M::template kTakes<T>) compute<typename M::Type>(out, in, InputsOf<typename M::Type, T>());
  return true;
}

template <class T, int N, class... Each>
__device__ __forceinline__ Vector<T, N> compute_chosen(Members<void, Each...>, int chosen, const Vector<T, N>* in) {
  Vector<T, N> out{};
  int number = 0;
  static_cast<void>(((chosen == number++ && compute_member<Each>(out, in)) || ...));
  return out;
}

/// Aligned operands with one layout and no gaps. An input without an address is its number.
struct DenseMapping {
  int64_t vectors;
  PendingFault halted;
  void* out;
  ScalarType out_dtype, in_dtype;
  const void* in[kMaxInputs];
  float numbers[kMaxInputs];
};

template <class Out, class In>
inline constexpr int kDenseLanes = kVectorBytes / static_cast<int>(std::min(sizeof(Out), sizeof(In)));

/// One branch on the dtype serves a whole vector.
template <class To, class From, int N>
__device__ __forceinline__ Vector<To, N> convert_lanes(const Vector<From, N>& from, ScalarType dtype) {
  if constexpr (std::is_same_v<To, From>) {
    return from;
  } else {
    Vector<To, N> to;
    const auto convert_as = [&](ScalarType known) {
#pragma unroll
      for (int lane = 0; lane < N; ++lane) {
        if constexpr (std::is_same_v<To, float>)
          to[lane] = widened(from[lane], known);
        else
          to[lane] = narrowed(from[lane], known);
      }
    };
    dtype == kHalf ? convert_as(kHalf) : convert_as(kBFloat16);
    return to;
  }
}

/// `Out` and `In` are float, or uint16_t for either 16-bit dtype.
template <class F, class Out, class In>
__global__ void __launch_bounds__(kBlock) map_densely(const __grid_constant__ DenseMapping mapping) {
  using Inputs = InputsOf<F, float>;
  constexpr int kLanes = kDenseLanes<Out, In>;
  for_each_index(mapping.vectors, [&](int64_t i) {
    Vector<In, kLanes> stored[Inputs::size()] = {};
#pragma unroll
    for (size_t k = 0; k < Inputs::size(); ++k)
      if (mapping.in[k]) stored[k] = static_cast<const Vector<In, kLanes>*>(mapping.in[k])[i];
    if (mapping.halted) return;
    Vector<float, kLanes> in[Inputs::size()], out;
#pragma unroll
    for (size_t k = 0; k < Inputs::size(); ++k) {
      for (float& lane : in[k].lanes) lane = mapping.numbers[k];
      if (mapping.in[k]) in[k] = convert_lanes<float>(stored[k], mapping.in_dtype);
    }
    compute<F>(out, in, Inputs());
    static_cast<Vector<Out, kLanes>*>(mapping.out)[i] = convert_lanes<Out>(out, mapping.out_dtype);
  });
}

/// Operands of any dtypes and strides. The output is the first of the layout's operands.
template <class T>
struct Mapping {
  int functor;
  PendingFault halted;
  Elements out, in[kMaxInputs];
  T numbers[kMaxInputs];
  Layout<1 + kMaxInputs> layout;
};

template <class Family, class T>
__global__ void __launch_bounds__(kBlock) map_elements(const __grid_constant__ Mapping<T> mapping) {
  if (mapping.halted) return;
  for_each_index(mapping.layout.count, [&](int64_t i) {
    const auto offsets = mapping.layout.offsets(i);
    Vector<T, 1> in[kMaxInputs];
#pragma unroll
    for (int k = 0; k < kMaxInputs; ++k)
      in[k][0] = mapping.in[k].data ? mapping.in[k].template load<T>(offsets[1 + k]) : mapping.numbers[k];
    mapping.out.store(offsets[0], compute_chosen(typename Family::All(), mapping.functor, in)[0]);
  });
}

/// The dtypes of which `map_quads` moves four elements with one instruction.
constexpr bool moves_in_quads(ScalarType dtype) {
  return dtype == kFloat || dtype == kBool || isReducedFloatingType(dtype);
}

using Words = Vector<uint32_t>;

/// Loads four elements and leaves them unconverted, so that the next operand's load need not wait for this one.
__device__ __forceinline__ Words fetch_quad(const Elements& from, int64_t offset) {
  if (from.width == 4) return at<Words>(from.data, offset);
  if (from.width == 1) return {at<uint32_t>(from.data, offset), 0, 0, 0};
  const auto pairs = at<Vector<uint32_t, 2>>(from.data, offset);
  return {pairs[0], pairs[1], 0, 0};
}

__device__ __forceinline__ Quad unpack_quad(Words words, ScalarType dtype) {
  Quad quad;
  if (dtype == kFloat) {
    for (int lane = 0; lane < 4; ++lane) quad[lane] = __uint_as_float(words[lane]);
  } else if (dtype == kBool) {
    for (int lane = 0; lane < 4; ++lane) quad[lane] = words[0] >> 8 * lane & 0xff ? 1.f : 0.f;
  } else {
    for (int lane = 0; lane < 4; ++lane) quad[lane] = widened(words[lane / 2] >> 16 * (lane % 2), dtype);
  }
  return quad;
}

__device__ __forceinline__ void store_quad(Quad quad, const Elements& to, int64_t offset) {
  if (to.dtype == kFloat) {
    at<Quad>(to.data, offset) = quad;
  } else if (to.dtype == kBool) {
    at<Vector<uint8_t, 4>>(to.data, offset) = {quad[0] != 0, quad[1] != 0, quad[2] != 0, quad[3] != 0};
  } else {
    Vector<uint16_t, 4> halves;
    for (int lane = 0; lane < 4; ++lane) halves[lane] = narrowed(quad[lane], to.dtype);
    at<Vector<uint16_t, 4>>(to.data, offset) = halves;
  }
}

/// A position is four neighbours in a row. An input either has them packed, or repeats one element along the row.
template <class Family>
__global__ void __launch_bounds__(kBlock) map_quads(const __grid_constant__ Mapping<float> mapping) {
  if (mapping.halted) return;
  for_each_index(mapping.layout.count, [&](int64_t i) {
    const auto offsets = mapping.layout.offsets(i);
    const auto is_packed = [&](int k) { return mapping.layout.strides[0][1 + k] != 0; };
    Words words[kMaxInputs];
#pragma unroll
    for (int k = 0; k < kMaxInputs; ++k) {
      const Elements& from = mapping.in[k];
      if (is_packed(k)) {
        words[k] = fetch_quad(from, offsets[1 + k]);
      } else {
        const uint32_t one = __float_as_uint(from.data ? from.load<float>(offsets[1 + k]) : mapping.numbers[k]);
        words[k] = {one, one, one, one};
      }
    }
    Quad in[kMaxInputs];
#pragma unroll
    for (int k = 0; k < kMaxInputs; ++k) in[k] = unpack_quad(words[k], is_packed(k) ? mapping.in[k].dtype : kFloat);
    store_quad(compute_chosen(typename Family::All(), mapping.functor, in), mapping.out, offsets[0]);
  });
}

}  // namespace pullback::kernels::gpu
