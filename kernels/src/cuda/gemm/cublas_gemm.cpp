#include <cublas_v2.h>

#include "cuda/common/library_handle.h"
#include "cuda/gemm/gemm.h"
#include "pullback/allocator/gpu.h"
#include "pullback/core/internal/check.h"

namespace pullback::kernels::gpu {
namespace {

void check(cublasStatus_t status, const char* call) {
  PULLBACK_CHECK(status == CUBLAS_STATUS_SUCCESS, DeviceError, "{} failed with {}.", call, cublasGetStatusName(status));
}

struct Cublas {
  using Handle = cublasHandle_t;

  static Handle create() {
    Handle handle = nullptr;
    check(cublasCreate(&handle), "cublasCreate");
    // As on the CPU, a 16-bit product is summed in float32 and rounded once.
    check(cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION), "cublasSetMathMode");
    return handle;
  }
  static void set_stream(Handle handle, cudaStream_t stream) {
    check(cublasSetStream(handle, stream), "cublasSetStream");
  }
};

// What NVIDIA recommends. With one of its own for each call, a result does not depend on what other streams are doing.
size_t workspace_bytes(Device device) { return size_t{cuda::limits_of(device).capability >= 90 ? 32u : 4u} << 20; }

cudaDataType data_type(ScalarType dtype) {
  return dtype == kDouble ? CUDA_R_64F : dtype == kFloat ? CUDA_R_32F : dtype == kHalf ? CUDA_R_16F : CUDA_R_16BF;
}

cublasComputeType_t compute_type(ScalarType dtype) {
  if (dtype == kDouble) return CUBLAS_COMPUTE_64F;
  return dtype == kFloat && globalContext().allowTF32CuBLAS() ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

/// How cuBLAS is told of an operand.
struct Stored {
  explicit Stored(const Matrices& operand) : operation(operand.is_column_major() ? CUBLAS_OP_N : CUBLAS_OP_T) {
    const Matrices in_memory = operation == CUBLAS_OP_N ? operand : operand.transposed();
    leading = in_memory.columns == 1 ? in_memory.rows : in_memory.column_stride;
  }

  cublasOperation_t operation;
  int64_t leading;
};

}  // namespace

void gemm_with_cublas(Gemm gemm) {
  auto& [device, dtype, batch, c, a, b, alpha, beta] = gemm;
  // cuBLAS writes column-major results alone, and a row-major one is the column-major product of the transposes.
  if (!c.is_column_major()) gemm = {device, dtype, batch, c.transposed(), b.transposed(), a.transposed(), alpha, beta};
  const Stored left(a), right(b), result(c);
  const Factor product_factor(alpha.toDouble(), dtype), result_factor(beta.toDouble(), dtype);
  const cudaDataType type = data_type(dtype);

  const size_t bytes = workspace_bytes(device);
  const DeviceMemory workspace(device, bytes);
  const LibraryHandle<Cublas> handle(device);
  check(cublasSetWorkspace(handle, workspace.as(), bytes), "cublasSetWorkspace");
  if (batch == 1)
    check(
        cublasGemmEx_64(handle, left.operation, right.operation, c.rows, c.columns, a.columns, product_factor.address(),
                        a.data, type, left.leading, b.data, type, right.leading, result_factor.address(), c.data, type,
                        result.leading, compute_type(dtype), CUBLAS_GEMM_DEFAULT),
        "cublasGemmEx");
  else
    check(cublasGemmStridedBatchedEx_64(
              handle, left.operation, right.operation, c.rows, c.columns, a.columns, product_factor.address(), a.data,
              type, left.leading, a.batch_stride, b.data, type, right.leading, b.batch_stride, result_factor.address(),
              c.data, type, result.leading, c.batch_stride, batch, compute_type(dtype), CUBLAS_GEMM_DEFAULT),
          "cublasGemmStridedBatchedEx");
  handle.launched();
}

}  // namespace pullback::kernels::gpu
