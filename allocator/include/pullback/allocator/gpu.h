#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#pragma GCC visibility push(default)
/// The names with which programs look for a GPU.
namespace pullback {
namespace cuda {

/// False if libpullback_cuda, the driver or a device is missing. `PULLBACK_LOG=info` shows which.
bool is_available();
inline bool cudnn_is_available() { return is_available(); }
size_t device_count();
/// These do nothing: every device draws from the one generator that `pullback::manual_seed` seeds.
inline void manual_seed(uint64_t /*seed*/) {}
inline void manual_seed_all(uint64_t /*seed*/) {}
/// Blocks until the device's work is done, and throws its first failure.
void synchronize(int64_t device_index = -1);

}  // namespace cuda

/// There is no Metal back end.
namespace mps {

inline bool is_available() { return false; }
inline void manual_seed(uint64_t /*seed*/) {}
/// Throws DeviceError.
void synchronize();

}  // namespace mps

inline size_t getNumGPUs() { return cuda::device_count(); }
inline bool hasCUDA() { return cuda::is_available(); }
inline bool hasMPS() { return mps::is_available(); }

enum class Float32MatmulPrecision { HIGHEST, HIGH, MEDIUM };

/// libtorch's switches, with its defaults, except that convolutions too use TF32 only if asked to. They steer CUDA
/// alone: the CPU is always deterministic and at full precision.
class Context {
 public:
  static bool hasCUDA() { return cuda::is_available(); }
  static bool hasCuDNN() { return cuda::cudnn_is_available(); }
  static bool hasMPS() { return mps::is_available(); }

  bool userEnabledCuDNN() const { return cudnn_; }
  void setUserEnabledCuDNN(bool on) { cudnn_ = on; }
  bool benchmarkCuDNN() const { return benchmark_cudnn_; }
  void setBenchmarkCuDNN(bool on) { benchmark_cudnn_ = on; }
  bool deterministicCuDNN() const { return deterministic_cudnn_; }
  void setDeterministicCuDNN(bool on) { deterministic_cudnn_ = on; }
  bool deterministicAlgorithms() const { return deterministic_; }
  void setDeterministicAlgorithms(bool on, bool /*warn_only*/ = false) { deterministic_ = on; }
  bool allowTF32CuDNN() const { return tf32_cudnn_; }
  void setAllowTF32CuDNN(bool on) { tf32_cudnn_ = on; }
  bool allowTF32CuBLAS() const { return tf32_cublas_; }
  void setAllowTF32CuBLAS(bool on) { tf32_cublas_ = on; }
  /// "highest", or "high" or "medium", which allow TF32 in products.
  void setFloat32MatmulPrecision(std::string_view precision);
  Float32MatmulPrecision float32MatmulPrecision() const {
    return tf32_cublas_ ? Float32MatmulPrecision::HIGH : Float32MatmulPrecision::HIGHEST;
  }

  /// These allow shortcuts that are never taken: 16-bit products are summed in float32, and denormals are kept.
  void setAllowFP16ReductionCuBLAS(bool, bool /*allow_splitk*/ = true) {}
  void setAllowBF16ReductionCuBLAS(bool, bool /*allow_splitk*/ = true) {}
  void setAllowFP16AccumulationCuBLAS(bool) {}
  void setAllowFP16ReductionCPU(bool) {}
  static bool setFlushDenormal(bool) { return false; }

 private:
  bool cudnn_ = true, benchmark_cudnn_ = false, deterministic_cudnn_ = false, deterministic_ = false;
  bool tf32_cudnn_ = false, tf32_cublas_ = false;
};

Context& globalContext();

}  // namespace pullback
#pragma GCC visibility pop
