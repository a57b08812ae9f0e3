// Stand-ins for cuFFT's packed transforms of one dimension, which sum the definition term by term.

#include <cufft.h>

#include <cmath>
#include <complex>
#include <map>
#include <mutex>
#include <numbers>
#include <vector>

#include "elements.h"
#include "harness.h"

namespace {

using namespace harness;

constexpr size_t kFftWorkspace = 512;

struct FftPlan {
  int device = 0;
  bool allocates = true;
  cufftType type{};
  int64_t length = 0, lines = 0;
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
};

std::mutex plans_mutex;
std::map<cufftHandle, FftPlan> plans;

FftPlan* plan_of(cufftHandle handle) {
  const std::lock_guard lock(plans_mutex);
  const auto found = plans.find(handle);
  return found != plans.end() && found->second.device == current_device() ? &found->second : nullptr;
}

// Where the manual leaves the result undefined, it is NaN here.
template <class T>
void transform_line(T* out, T* in, int64_t n, bool from_real, bool to_real, int direction) {
  std::vector<std::complex<double>> points(n), roots(n);
  for (int64_t j = 0; j < n; ++j) {
    const int64_t own = to_real ? std::min(j, n - j) : j;
    points[j] = from_real ? in[j] : std::complex<double>(in[2 * own], own == j ? in[2 * own + 1] : -in[2 * own + 1]);
    if (to_real && 2 * j % n == 0 && points[j].imag() != 0) points[j] = NAN;
    roots[j] = std::polar(1.0, direction * 2 * std::numbers::pi * static_cast<double>(j) / static_cast<double>(n));
  }
  for (int64_t k = 0; k < (from_real ? n / 2 + 1 : n); ++k) {
    std::complex<double> sum = 0;
    for (int64_t j = 0; j < n; ++j) sum += points[j] * roots[j * k % n];
    out[to_real ? k : 2 * k] = static_cast<T>(sum.real());
    if (!to_real) out[2 * k + 1] = static_cast<T>(sum.imag());
  }
  if (to_real) std::fill_n(in, 2 * (n / 2 + 1), NAN);
}

template <class T>
cufftResult execute(cufftHandle handle, cufftType type, void* in, void* out, int direction) {
  const FftPlan* plan = plan_of(handle);
  HARNESS_REQUIRE(plan && plan->type == type && is_current(plan->stream), CUFFT_INVALID_PLAN);
  HARNESS_REQUIRE(plan->allocates || on_device(plan->workspace, kFftWorkspace), CUFFT_NO_WORKSPACE);
  HARNESS_REQUIRE(direction == CUFFT_FORWARD || direction == CUFFT_INVERSE, CUFFT_INVALID_VALUE);
  const bool from_real = type == CUFFT_R2C || type == CUFFT_D2Z, to_real = type == CUFFT_C2R || type == CUFFT_Z2D;
  const int64_t n = plan->length, lines = plan->lines, spectrum = 2 * (from_real || to_real ? n / 2 + 1 : n);
  const int64_t in_pitch = from_real ? n : spectrum, out_pitch = to_real ? n : spectrum;
  HARNESS_REQUIRE(is_aligned(in, 2 * sizeof(T)) && on_device(in, lines * in_pitch * sizeof(T)), CUFFT_INVALID_VALUE);
  HARNESS_REQUIRE(is_aligned(out, 2 * sizeof(T)) && on_device(out, lines * out_pitch * sizeof(T)), CUFFT_INVALID_VALUE);
  HARNESS_REQUIRE(in != out, CUFFT_INVALID_VALUE);
  count_call("fft");
  enqueue(plan->stream, [=] {
    for (int64_t line = 0; line < lines; ++line)
      transform_line(static_cast<T*>(out) + line * out_pitch, static_cast<T*>(in) + line * in_pitch, n, from_real,
                     to_real, direction);
  });
  return CUFFT_SUCCESS;
}

}  // namespace

cufftResult cufftCreate(cufftHandle* handle) {
  static cufftHandle last = 0;
  const std::lock_guard lock(plans_mutex);
  plans[*handle = ++last].device = current_device();
  return CUFFT_SUCCESS;
}

cufftResult cufftDestroy(cufftHandle handle) {
  HARNESS_REQUIRE(plan_of(handle), CUFFT_INVALID_PLAN);
  const std::lock_guard lock(plans_mutex);
  plans.erase(handle);
  return CUFFT_SUCCESS;
}

cufftResult cufftSetAutoAllocation(cufftHandle handle, int allocates) {
  HARNESS_REQUIRE(plan_of(handle) && plan_of(handle)->length == 0, CUFFT_INVALID_PLAN);
  plan_of(handle)->allocates = allocates;
  return CUFFT_SUCCESS;
}

// NOLINTBEGIN(google-runtime-int): cuFFT's types.
cufftResult cufftMakePlanMany64(cufftHandle handle, int rank, long long* sizes, long long* in_layout, long long,
                                long long, long long* out_layout, long long, long long, cufftType type, long long batch,
                                size_t* workspace_bytes) {
  // NOLINTEND(google-runtime-int)
  FftPlan* plan = plan_of(handle);
  HARNESS_REQUIRE(plan && plan->length == 0, CUFFT_INVALID_PLAN);
  HARNESS_REQUIRE(rank == 1 && !in_layout && !out_layout, CUFFT_NOT_SUPPORTED);
  HARNESS_REQUIRE(sizes[0] > 0 && batch > 0, CUFFT_INVALID_SIZE);
  count_call("fft plan");
  plan->type = type, plan->length = sizes[0], plan->lines = batch, *workspace_bytes = kFftWorkspace;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetStream(cufftHandle handle, cudaStream_t stream) {
  HARNESS_REQUIRE(plan_of(handle), CUFFT_INVALID_PLAN);
  plan_of(handle)->stream = stream;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetWorkArea(cufftHandle handle, void* workspace) {
  HARNESS_REQUIRE(plan_of(handle), CUFFT_INVALID_PLAN);
  plan_of(handle)->workspace = workspace;
  return CUFFT_SUCCESS;
}

cufftResult cufftExecC2C(cufftHandle plan, cufftComplex* in, cufftComplex* out, int direction) {
  return execute<float>(plan, CUFFT_C2C, in, out, direction);
}
cufftResult cufftExecZ2Z(cufftHandle plan, cufftDoubleComplex* in, cufftDoubleComplex* out, int direction) {
  return execute<double>(plan, CUFFT_Z2Z, in, out, direction);
}
cufftResult cufftExecR2C(cufftHandle plan, cufftReal* in, cufftComplex* out) {
  return execute<float>(plan, CUFFT_R2C, in, out, CUFFT_FORWARD);
}
cufftResult cufftExecD2Z(cufftHandle plan, cufftDoubleReal* in, cufftDoubleComplex* out) {
  return execute<double>(plan, CUFFT_D2Z, in, out, CUFFT_FORWARD);
}
cufftResult cufftExecC2R(cufftHandle plan, cufftComplex* in, cufftReal* out) {
  return execute<float>(plan, CUFFT_C2R, in, out, CUFFT_INVERSE);
}
cufftResult cufftExecZ2D(cufftHandle plan, cufftDoubleComplex* in, cufftDoubleReal* out) {
  return execute<double>(plan, CUFFT_Z2D, in, out, CUFFT_INVERSE);
}
