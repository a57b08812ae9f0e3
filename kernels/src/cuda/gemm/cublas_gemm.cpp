#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <climits>

#include "cuda/common/library_handle.h"
#include "cuda/gemm/gemm.h"
#include "pullback/allocator/gpu.h"
#include "pullback/core/internal/check.h"
#include "pullback/core/internal/log.h"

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
    rows = in_memory.rows, columns = in_memory.columns;
    leading = columns == 1 ? rows : in_memory.column_stride;
  }

  cublasLtMatrixLayoutOpaque_t layout(ScalarType dtype) const {
    cublasLtMatrixLayoutOpaque_t made;
    check(cublasLtMatrixLayoutInit(&made, data_type(dtype), rows, columns, leading), "cublasLtMatrixLayoutInit");
    return made;
  }
  // cuBLASLt's heuristics take a single row or column for a mistake.
  bool suits_epilogues() const { return rows > 1 && columns > 1 && std::max(columns, leading) <= INT_MAX; }

  cublasOperation_t operation;
  int64_t rows, columns, leading;
};

template <class T>
void set(cublasLtMatmulDescOpaque_t& product, cublasLtMatmulDescAttributes_t attribute, T value) {
  check(cublasLtMatmulDescSetAttribute(&product, attribute, &value, sizeof(T)), "cublasLtMatmulDescSetAttribute");
}

template <class T>
void set(cublasLtMatmulPreferenceOpaque_t& preference, cublasLtMatmulPreferenceAttributes_t attribute, T value) {
  check(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(T)),
        "cublasLtMatmulPreferenceSetAttribute");
}

cublasLtMatmulPreferenceOpaque_t preference_for(const Gemm& gemm, const View& bias) {
  cublasLtMatmulPreferenceOpaque_t preference;
  check(cublasLtMatmulPreferenceInit(&preference), "cublasLtMatmulPreferenceInit");
  set<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_bytes(gemm.device));
  // The other ways to split a sum round its parts to the result's type.
  set<uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(gemm.a.data));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(gemm.b.data));
  for (const auto result : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    set(preference, result, std::min(alignment_of(gemm.c.data), alignment_of(bias.data)));
  return preference;
}

}  // namespace

void gemm_with_cublas(const Gemm& gemm) {
  const auto [device, dtype, batch, c, a, b, alpha, beta] = gemm.with_column_major_result();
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

bool gemm_and_bias_with_cublas(const Gemm& given, const View& bias) {
  const Gemm gemm = given.with_column_major_result();
  const auto& [device, dtype, batch, c, a, b, alpha, beta] = gemm;
  const Stored left(a), right(b), result(c);
  if (batch != 1 || c.rows != bias.numel() || !left.suits_epilogues() || !right.suits_epilogues()) return false;

  cublasLtMatmulDescOpaque_t product;
  check(cublasLtMatmulDescInit(&product, compute_type(dtype), dtype == kDouble ? CUDA_R_64F : CUDA_R_32F),
        "cublasLtMatmulDescInit");
  set<int32_t>(product, CUBLASLT_MATMUL_DESC_TRANSA, left.operation);
  set<int32_t>(product, CUBLASLT_MATMUL_DESC_TRANSB, right.operation);
  set<uint32_t>(product, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  set<const void*>(product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.data);
  auto a_layout = left.layout(dtype), b_layout = right.layout(dtype), c_layout = result.layout(dtype);
  auto preference = preference_for(gemm, bias);

  const size_t bytes = workspace_bytes(device);
  const DeviceMemory workspace(device, bytes);
  const LibraryHandle<Cublas> handle(device);
  // A handle of cuBLAS's is also one of cuBLASLt's, which remembers its heuristics' answers.
  const auto light = reinterpret_cast<cublasLtHandle_t>(static_cast<cublasHandle_t>(handle));
  cublasLtMatmulHeuristicResult_t best{};
  int count = 0;
  cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(light, &product, &a_layout, &b_layout, &c_layout, &c_layout,
                                                         &preference, 1, &best, &count);
  if (status == CUBLAS_STATUS_SUCCESS && count == 0) status = CUBLAS_STATUS_NOT_SUPPORTED;
  if (status == CUBLAS_STATUS_SUCCESS)
    status = cublasLtMatmul(light, &product, Factor(alpha.toDouble(), dtype).address(), a.data, &a_layout, b.data,
                            &b_layout, Factor(0, dtype).address(), c.data, &c_layout, c.data, &c_layout, &best.algo,
                            workspace.as(), bytes, handle.stream());
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) {
    logging::warn_once("cuBLASLt refused to add the bias {} with {}, so the product falls back to a second pass.",
                       *bias.geometry, cublasGetStatusName(status));
    return false;
  }
  check(status, "cublasLtMatmul");
  handle.launched();
  return true;
}

}  // namespace pullback::kernels::gpu
