#pragma once

#include <cstdint>
#include <span>

#include "cpu/gemm/gemm.h"

namespace pullback::kernels::gemm {

/// One loop of a sum of products, with each operand's stride along it. It is summed over if `c` is 0.
struct Loop {
  int64_t size;
  int64_t a;
  int64_t b;
  int64_t c;
  int64_t addend;
};

/// `c = alpha * sum(a * b) + beta * addend`. The addend may be null.
template <class T>
struct Operands {
  const T* a;
  const T* b;
  T* c;
  const T* addend;
  Wide<T> alpha;
  Wide<T> beta;
};

/// Runs a nest of loops as a batch of matrix products, on several threads. `c` is not empty, and `loops` is used up.
template <class T>
void run_nest(const Operands<T>& operands, std::span<Loop> loops);

}  // namespace pullback::kernels::gemm
