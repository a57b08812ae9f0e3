// Stand-ins for cuBLAS. Its matrices are column-major: element (i, j) lies at `i + j * leading`.

#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <mutex>

#include "elements.h"
#include "harness.h"
#include "libraries.h"

struct cublasContext {
  int device = 0;
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
};

namespace {

using namespace harness;
using namespace pullback;

constexpr size_t kMinWorkspace = 16 << 10;

struct Matrices {
  const void* data;
  cublasOperation_t operation;
  int64_t rows, columns;  // After the operation.
  int64_t leading, stride;

  int64_t stored_rows() const { return operation == CUBLAS_OP_N ? rows : columns; }
  int64_t index(int64_t batch, int64_t i, int64_t j) const {
    return batch * stride + (operation == CUBLAS_OP_N ? i + j * leading : j + i * leading);
  }
  bool lies_on_device(int64_t batches, size_t width) const {
    if (batches == 0 || rows == 0 || columns == 0) return true;
    return stride >= 0 && is_aligned(data, width) &&
           on_device(data, (index(batches - 1, rows - 1, columns - 1) + 1) * width);
  }
  std::vector<double> row_major(int64_t batch, ScalarType dtype, bool tf32) const {
    std::vector<double> values(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i) values[i] = load(data, dtype, index(batch, i / columns, i % columns));
    if (tf32) std::transform(values.begin(), values.end(), values.begin(), as_tf32);
    return values;
  }
};

bool are_apart(const Matrices& results, int64_t batches) {
  if (batches < 2 || results.rows == 0 || results.columns == 0) return true;
  std::vector<bool> taken(results.index(batches - 1, results.rows - 1, results.columns - 1) + 1);
  for (int64_t batch = 0; batch < batches; ++batch)
    for (int64_t i = 0; i < results.rows * results.columns; ++i) {
      auto place = taken[results.index(batch, i % results.rows, i / results.rows)];
      if (place) return false;
      place = true;
    }
  return true;
}

// The combinations of the manual's table in which all three operands have one type, and sums have 32 bits or more.
ScalarType dtype_for(cudaDataType type, cublasComputeType_t compute) {
  if (compute == CUBLAS_COMPUTE_64F) return type == CUDA_R_64F ? kDouble : ScalarType::Undefined;
  if (type == CUDA_R_32F && (compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_FAST_TF32)) return kFloat;
  if (compute != CUBLAS_COMPUTE_32F) return ScalarType::Undefined;
  return type == CUDA_R_16F ? kHalf : type == CUDA_R_16BF ? kBFloat16 : ScalarType::Undefined;
}

/// `c = alpha * a b + beta * c + bias`. The bias may be null, and is added to each column.
cublasStatus_t multiply(cublasContext context, const Matrices& a, const Matrices& b, const Matrices& c, int64_t batches,
                        cudaDataType type, cublasComputeType_t compute, const void* alpha, const void* beta,
                        const void* bias) {
  const ScalarType dtype = dtype_for(type, compute);
  const int64_t m = c.rows, n = c.columns, k = a.columns;
  HARNESS_REQUIRE(context.device == current_device() && is_current(context.stream), CUBLAS_STATUS_NOT_INITIALIZED);
  HARNESS_REQUIRE(dtype != ScalarType::Undefined, CUBLAS_STATUS_NOT_SUPPORTED);
  HARNESS_REQUIRE(dtype != kBFloat16 || has_ampere(), CUBLAS_STATUS_ARCH_MISMATCH);
  HARNESS_REQUIRE(m >= 0 && n >= 0 && k >= 0 && batches >= 0, CUBLAS_STATUS_INVALID_VALUE);
  HARNESS_REQUIRE(a.rows == m && b.rows == k && b.columns == n, CUBLAS_STATUS_INVALID_VALUE);
  for (const Matrices& operand : {a, b, c}) {
    HARNESS_REQUIRE(operand.leading >= std::max<int64_t>(1, operand.stored_rows()), CUBLAS_STATUS_INVALID_VALUE);
    HARNESS_REQUIRE(operand.lies_on_device(batches, elementSize(dtype)), CUBLAS_STATUS_INVALID_VALUE);
  }
  HARNESS_REQUIRE(are_apart(c, batches) && c.data != a.data && c.data != b.data, CUBLAS_STATUS_INVALID_VALUE);
  HARNESS_REQUIRE(!bias || on_device(bias, m * elementSize(dtype)), CUBLAS_STATUS_INVALID_VALUE);

  count_call("gemm");
  count_call(dtype_name(dtype));
  const bool tf32 = compute == CUBLAS_COMPUTE_32F_FAST_TF32 && has_ampere();
  enqueue(context.stream, [=, blend = Blend(alpha, beta, dtype)] {
    if (context.workspace) std::memset(context.workspace, 0xff, kMinWorkspace);
    Blend unscaled = blend;
    unscaled.alpha = 1;
    for (int64_t batch = 0; batch < batches; ++batch) {
      const std::vector<double> left = a.row_major(batch, dtype, tf32), right = b.row_major(batch, dtype, tf32);
      for (int64_t i = 0; i < m; ++i) {
        std::vector<double> sums(n);
        for (int64_t l = 0; l < k; ++l)
          for (int64_t j = 0; j < n; ++j) sums[j] += left[i * k + l] * right[l * n + j];
        for (int64_t j = 0; j < n; ++j)
          unscaled.store(const_cast<void*>(c.data), dtype, c.index(batch, i, j),
                         blend.alpha * sums[j] + (bias ? load(bias, dtype, i) : -0.0));
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

// cuBLASLt's descriptors need no device, so they are the real library's, which checks each attribute's size.
template <class T, class Descriptor, class Attribute>
T attribute_of(cublasStatus_t (*get)(Descriptor, Attribute, void*, size_t, size_t*), Descriptor descriptor,
               Attribute attribute) {
  T value{};
  size_t written = 0;
  require(get(descriptor, attribute, &value, sizeof(T), &written) == CUBLAS_STATUS_SUCCESS, __func__,
          "a known attribute");
  return value;
}

template <class T>
T get(cublasLtMatmulDesc_t product, cublasLtMatmulDescAttributes_t attribute) {
  return attribute_of<T>(cublasLtMatmulDescGetAttribute, product, attribute);
}
template <class T>
T get(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t attribute) {
  return attribute_of<T>(cublasLtMatrixLayoutGetAttribute, layout, attribute);
}
template <class T>
T get(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t attribute) {
  return attribute_of<T>(cublasLtMatmulPreferenceGetAttribute, preference, attribute);
}

Matrices matrices_of(const void* data, cublasLtMatrixLayout_t layout, cublasOperation_t operation) {
  auto rows = get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_ROWS),
       columns = get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_COLS);
  if (operation != CUBLAS_OP_N) std::swap(rows, columns);
  return {data, operation, rows, columns, get<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_LD), 0};
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  static auto& handles = *new std::deque<cublasContext>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  count_call("cublasCreate");
  *handle = &handles.emplace_back(cublasContext{current_device()});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  HARNESS_REQUIRE(handle, CUBLAS_STATUS_NOT_INITIALIZED);
  HARNESS_REQUIRE((mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) == CUBLAS_DEFAULT_MATH,
                  CUBLAS_STATUS_NOT_SUPPORTED);
  return CUBLAS_STATUS_SUCCESS;
}

// It also takes the user's workspace away.
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  HARNESS_REQUIRE(handle, CUBLAS_STATUS_NOT_INITIALIZED);
  handle->stream = stream, handle->workspace = nullptr;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  HARNESS_REQUIRE(handle, CUBLAS_STATUS_NOT_INITIALIZED);
  HARNESS_REQUIRE(is_aligned(workspace, 256) && bytes >= kMinWorkspace && on_device(workspace, bytes),
                  CUBLAS_STATUS_INVALID_VALUE);
  handle->workspace = workspace;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb,
                                             int64_t m, int64_t n, int64_t k, const void* alpha, const void* A,
                                             cudaDataType Atype, int64_t lda, long long strideA, const void* B,
                                             cudaDataType Btype, int64_t ldb, long long strideB, const void* beta,
                                             void* C, cudaDataType Ctype, int64_t ldc, long long strideC,
                                             int64_t batches, cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
  const Matrices a{A, transa, m, k, lda, strideA}, b{B, transb, k, n, ldb, strideB},
      c{C, CUBLAS_OP_N, m, n, ldc, strideC};
  HARNESS_REQUIRE(handle, CUBLAS_STATUS_NOT_INITIALIZED);
  HARNESS_REQUIRE(Atype == Ctype && Btype == Ctype && algorithm == CUBLAS_GEMM_DEFAULT, CUBLAS_STATUS_NOT_SUPPORTED);
  return multiply(*handle, a, b, c, batches, Ctype, compute, alpha, beta, nullptr);
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int64_t m,
                               int64_t n, int64_t k, const void* alpha, const void* A, cudaDataType Atype, int64_t lda,
                               const void* B, cudaDataType Btype, int64_t ldb, const void* beta, void* C,
                               cudaDataType Ctype, int64_t ldc, cublasComputeType_t compute,
                               cublasGemmAlgo_t algorithm) {
  return cublasGemmStridedBatchedEx_64(handle, transa, transb, m, n, k, alpha, A, Atype, lda, 0, B, Btype, ldb, 0, beta,
                                       C, Ctype, ldc, 0, 1, compute, algorithm);
}

// The algorithm relies on all the alignment and the workspace that the preference promises.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t A,
                                              cublasLtMatrixLayout_t B, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t preference, int room,
                                              cublasLtMatmulHeuristicResult_t results[], int* count) {
  HARNESS_REQUIRE(handle && room > 0, CUBLAS_STATUS_INVALID_VALUE);
  for (const cublasLtMatrixLayout_t layout : {A, B}) {
    const Matrices operand = matrices_of(nullptr, layout, CUBLAS_OP_N);
    HARNESS_REQUIRE(operand.rows > 1 && operand.columns > 1, CUBLAS_STATUS_INVALID_VALUE);
  }
  const auto reductions = get<uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK);
  HARNESS_REQUIRE((reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) == 0, CUBLAS_STATUS_INVALID_VALUE);
  results[0] = {};
  results[0].algo.data[0] = get<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
  results[0].algo.data[1] = get<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES);
  results[0].algo.data[2] = get<uint32_t>(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);
  results[0].algo.data[3] = get<uint64_t>(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
  return *count = mishaps.no_engines ? 0 : 1, CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t product, const void* alpha, const void* A,
                              cublasLtMatrixLayout_t Adesc, const void* B, cublasLtMatrixLayout_t Bdesc,
                              const void* beta, const void* C, cublasLtMatrixLayout_t Cdesc, void* D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t* algo, void* workspace,
                              size_t bytes, cudaStream_t stream) {
  HARNESS_REQUIRE(handle && algo && C == D && Cdesc == Ddesc, CUBLAS_STATUS_INVALID_VALUE);
  const auto type = get<cudaDataType>(Ddesc, CUBLASLT_MATRIX_LAYOUT_TYPE);
  const auto* bias = get<const void*>(product, CUBLASLT_MATMUL_DESC_BIAS_POINTER);
  for (const cublasLtMatrixLayout_t layout : {Adesc, Bdesc})
    HARNESS_REQUIRE(get<cudaDataType>(layout, CUBLASLT_MATRIX_LAYOUT_TYPE) == type, CUBLAS_STATUS_NOT_SUPPORTED);
  HARNESS_REQUIRE(
      get<cudaDataType>(product, CUBLASLT_MATMUL_DESC_SCALE_TYPE) == (type == CUDA_R_64F ? type : CUDA_R_32F),
      CUBLAS_STATUS_NOT_SUPPORTED);
  HARNESS_REQUIRE(get<uint32_t>(product, CUBLASLT_MATMUL_DESC_EPILOGUE) == CUBLASLT_EPILOGUE_BIAS && bias,
                  CUBLAS_STATUS_INVALID_VALUE);
  HARNESS_REQUIRE(is_aligned(A, algo->data[0]) && is_aligned(B, algo->data[1]), CUBLAS_STATUS_INVALID_VALUE);
  HARNESS_REQUIRE(is_aligned(D, algo->data[2]) && is_aligned(bias, algo->data[2]), CUBLAS_STATUS_INVALID_VALUE);
  HARNESS_REQUIRE(bytes >= algo->data[3] && is_aligned(workspace, 256) && on_device(workspace, bytes),
                  CUBLAS_STATUS_INVALID_VALUE);
  count_call("bias epilogue");
  return multiply({reinterpret_cast<cublasHandle_t>(handle)->device, stream, workspace},
                  matrices_of(A, Adesc, get<cublasOperation_t>(product, CUBLASLT_MATMUL_DESC_TRANSA)),
                  matrices_of(B, Bdesc, get<cublasOperation_t>(product, CUBLASLT_MATMUL_DESC_TRANSB)),
                  matrices_of(D, Ddesc, CUBLAS_OP_N), 1, type,
                  get<cublasComputeType_t>(product, CUBLASLT_MATMUL_DESC_COMPUTE_TYPE), alpha, beta, bias);
}
