// Finds libpullback_cuda. A program that never asks for a GPU never gets here, and so loads none of NVIDIA's libraries.

#include "cuda_backend.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string>

#include "pullback/allocator/internal/launch.h"
#include "pullback/core/internal/log.h"

namespace pullback {

constinit std::atomic<bool> waits_after_launches{false};

namespace {

CudaBackend& (*start_backend)() = nullptr;

std::string beside_this_library(const char* name) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&beside_this_library), &self);
  const char* slash = self.dli_fname ? std::strrchr(self.dli_fname, '/') : nullptr;
  return (slash ? std::string(self.dli_fname, slash + 1) : "./") + name;
}

void open_library() {
  const char* chosen = secure_getenv("PULLBACK_CUDA_LIBRARY");
  const std::string path = chosen && *chosen ? chosen : beside_this_library(PULLBACK_CUDA_LIBRARY_NAME);
  PULLBACK_CHECK(access(path.c_str(), F_OK) == 0, DeviceError,
                 "{} is missing; it is built when CMake finds the CUDA toolkit and cuDNN", path);
  // Asking for the driver first spares a machine without one from loading cuBLAS.
  PULLBACK_CHECK((chosen && *chosen) || dlopen("libcuda.so.1", RTLD_LAZY), DeviceError,
                 "there is no NVIDIA driver ({})", dlerror());
  PULLBACK_CHECK(dlopen(path.c_str(), RTLD_NOW), DeviceError, "{} cannot be loaded ({})", path, dlerror());
  PULLBACK_CHECK(start_backend, DeviceError, "{} is not pullback's CUDA back end", path);
}

struct Search {
  CudaBackend* backend = nullptr;
  std::string failure;

  Search() {
    try {
      if (!start_backend) open_library();
      backend = &start_backend();
    } catch (const DeviceError& error) {
      failure = error.msg();
      logging::log(logging::Level::Info, "cuda is not available: {}.", failure);
    }
  }
};

const Search& search() {
  static const Search& done = *new Search;
  return done;
}

}  // namespace

bool register_cuda_backend(CudaBackend& (*start)()) { return (start_backend = start) != nullptr; }

CudaBackend* cuda_backend() { return search().backend; }
const char* why_no_cuda() { return search().failure.c_str(); }

Runtime& cuda_runtime(DeviceIndex index) { return cuda_backend()->runtime(index); }

void* native_stream(Stream stream) {
  PULLBACK_CHECK(stream.device().is_cuda(), DeviceError, "a stream of {} has no cudaStream_t.", stream.device());
  stream = resolve(stream);
  return cuda_backend()->native_stream(stream);
}

}  // namespace pullback
