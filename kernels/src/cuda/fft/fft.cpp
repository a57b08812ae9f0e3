// Transforms by cuFFT, on packed lines. It is large, and few programs need it, so it is opened on first need.

#include "pullback/kernels/internal/fft.h"

#include <cufft.h>
#include <dlfcn.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <string>

#include "cuda/common/library_handle.h"
#include "pullback/core/internal/check.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/functors.h"

namespace pullback::kernels::gpu {
namespace {

using Kind = Transform::Kind;

constexpr int64_t kNothing[] = {0};

// A program that has linked cuFFT keeps its own.
void* cufft_function(const char* name) {
  if (void* linked = dlsym(RTLD_DEFAULT, name)) return linked;
  static const std::string file = message("libcufft.so.{}", CUFFT_VER_MAJOR);
  static void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* found = library ? dlsym(library, name) : nullptr;
  PULLBACK_CHECK(found, DeviceError, "{} cannot be loaded from {}. Install cuFFT, or transform on the CPU.", name,
                 file);
  return found;
}

#define PULLBACK_CUFFT(name, ...)                                                                                  \
  do {                                                                                                             \
    static const auto function = reinterpret_cast<decltype(&(name))>(cufft_function(#name));                       \
    const cufftResult status = function(__VA_ARGS__);                                                              \
    PULLBACK_CHECK(status == CUFFT_SUCCESS, DeviceError, #name " failed with code {}.", static_cast<int>(status)); \
  } while (false)

struct CufftPlan {
  cufftType type;
  int64_t length, lines;
  cufftHandle handle = 0;
  size_t workspace_bytes = 0;
};

/// A device's plans, which take long to make. The most recently used is first.
class CufftPlans {
 public:
  using Handle = CufftPlans*;
  static Handle create() { return new CufftPlans; }
  static void set_stream(Handle, cudaStream_t) {}

  const CufftPlan& find(cufftType type, int64_t length, int64_t lines) {
    const auto found = std::ranges::find_if(plans_, [&](const CufftPlan& plan) {
      return plan.type == type && plan.length == length && plan.lines == lines;
    });
    if (found != plans_.end()) return plans_.splice(plans_.begin(), plans_, found), plans_.front();
    if (plans_.size() == kMaxPlans) {
      // Work on any stream may still read its tables.
      PULLBACK_CHECK(cudaDeviceSynchronize() == cudaSuccess, DeviceError, "the device failed before this transform.");
      PULLBACK_CUFFT(cufftDestroy, plans_.back().handle);
      plans_.pop_back();
    }
    CufftPlan plan{type, length, lines};
    PULLBACK_CUFFT(cufftCreate, &plan.handle);
    try {
      PULLBACK_CUFFT(cufftSetAutoAllocation, plan.handle, 0);
      long long size = length;  // NOLINT(google-runtime-int): cuFFT's type.
      PULLBACK_CUFFT(cufftMakePlanMany64, plan.handle, 1, &size, nullptr, 1, 0, nullptr, 1, 0, type, lines,
                     &plan.workspace_bytes);
      return plans_.emplace_front(plan);
    } catch (...) {
      PULLBACK_CUFFT(cufftDestroy, plan.handle);
      throw;
    }
  }

 private:
  static constexpr size_t kMaxPlans = 256;
  std::list<CufftPlan> plans_;
};

cufftType cufft_type(Kind kind, ScalarType dtype) {
  if (kind == Kind::FromReal) return dtype == kDouble ? CUFFT_D2Z : CUFFT_R2C;
  if (kind == Kind::ToReal) return dtype == kDouble ? CUFFT_Z2D : CUFFT_C2R;
  return dtype == kDouble ? CUFFT_Z2Z : CUFFT_C2C;
}

void execute(const Transform& how, const View& out, const View& in, int64_t lines) {
  ++host_transfers;  // This keeps the call out of CUDA graphs, which could outlive its plan.
  const LibraryHandle<CufftPlans> plans(in.device());
  const CufftPlan& plan = static_cast<CufftPlans*>(plans)->find(cufft_type(how.kind, in.dtype()), how.length, lines);
  const DeviceMemory workspace(in.device(), std::max<size_t>(plan.workspace_bytes, 1));
  PULLBACK_CUFFT(cufftSetStream, plan.handle, plans.stream());
  PULLBACK_CUFFT(cufftSetWorkArea, plan.handle, workspace.as());
  const int direction = how.kind == Kind::Backward ? CUFFT_INVERSE : CUFFT_FORWARD;
  using Narrow = cufftComplex;
  using Wide = cufftDoubleComplex;
  if (plan.type == CUFFT_C2C) PULLBACK_CUFFT(cufftExecC2C, plan.handle, in.as<Narrow>(), out.as<Narrow>(), direction);
  if (plan.type == CUFFT_Z2Z) PULLBACK_CUFFT(cufftExecZ2Z, plan.handle, in.as<Wide>(), out.as<Wide>(), direction);
  if (plan.type == CUFFT_R2C) PULLBACK_CUFFT(cufftExecR2C, plan.handle, in.as<float>(), out.as<Narrow>());
  if (plan.type == CUFFT_D2Z) PULLBACK_CUFFT(cufftExecD2Z, plan.handle, in.as<double>(), out.as<Wide>());
  if (plan.type == CUFFT_C2R) PULLBACK_CUFFT(cufftExecC2R, plan.handle, in.as<Narrow>(), out.as<float>());
  if (plan.type == CUFFT_Z2D) PULLBACK_CUFFT(cufftExecZ2D, plan.handle, in.as<Wide>(), out.as<double>());
  plans.launched();
}

// cuFFT wants even real lines aligned as complex numbers are.
bool suits_cufft(const View& view) {
  return view.is_contiguous() && alignment_of(view.data) >= 2 * elementSize(view.dtype());
}

void multiply_into(const View& out, const View& in, double factor) {
  if (factor == 1) return out.data == in.data ? void() : kernels::copy(out, in);
  kernels::map(functors::kMul, out.dtype(), out, {{&in, {}}, {nullptr, factor}});
}

// Weighs the mirrored frequencies of packed spectra, and makes the others real.
void finish_spectra(const Transform& how, const View& spectra, int64_t lines) {
  const int64_t pitch = 2 * (how.length / 2 + 1), mirrored = (how.length - 1) / 2;
  if (mirrored > 0) {
    const View middle = spectra.restrided({lines, 2 * mirrored}, {pitch, 1}, 2);
    multiply_into(middle, middle, how.mirrored);
  }
  kernels::fill(spectra.restrided({lines, 2 - how.length % 2}, {pitch, how.length}, 1), 0);
}

}  // namespace

void fft(const Transform& how, const View& out, const View& in) {
  const int64_t lines = checked_numel(in.sizes().slice(0, std::max(out.dim(), in.dim()) - 2));
  // A transform to real numbers overwrites its input.
  const bool copies = how.kind == Kind::ToReal || !suits_cufft(in);
  const Temporary packed(copies ? in.sizes() : IntArrayRef(kNothing), in.dtype(), in.device());
  const Temporary spare(suits_cufft(out) ? IntArrayRef(kNothing) : out.sizes(), out.dtype(), out.device());
  const View &source = copies ? packed : in, &result = suits_cufft(out) ? out : spare;
  if (copies) kernels::copy(source, in);
  if (how.kind == Kind::ToReal) finish_spectra(how, source, lines);
  execute(how, result, source, lines);
  if (how.kind == Kind::FromReal) finish_spectra(how, result, lines);
  multiply_into(out, result, how.scale);
}
PULLBACK_CUDA_KERNEL(fft);

}  // namespace pullback::kernels::gpu
