#pragma once

#include <numeric>

#include "cub/temporary_storage.h"

namespace cub {

/// The input and the output may be the same range.
struct DeviceScan {
  template <class In, class Out, class Combine, class Count>
  static cudaError_t InclusiveScan(void* storage, size_t& bytes, In in, Out out, Combine combine, Count count,
                                   cudaStream_t stream = nullptr) {
    return harness::run_with_storage(storage, bytes, 255 + count / 16, stream,
                                     [=] { std::inclusive_scan(in, in + count, out, combine); });
  }

  template <class In, class Out, class Count>
  static cudaError_t InclusiveSum(void* storage, size_t& bytes, In in, Out out, Count count,
                                  cudaStream_t stream = nullptr) {
    return InclusiveScan(storage, bytes, in, out, std::plus<>(), count, stream);
  }
};

}  // namespace cub
