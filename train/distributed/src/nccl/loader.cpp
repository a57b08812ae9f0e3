#include <dlfcn.h>

#include <cstdlib>
#include <string_view>

#include "nccl/gpu_link.h"
#include "pullback/core/internal/log.h"

namespace pullback::distributed {
namespace {

const GpuLibrary* open_library() {
  if (const char* wanted = std::getenv("PULLBACK_NCCL"); wanted && wanted == std::string_view("0")) return nullptr;
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&open_library), &self);
  const std::string_view own_path = self.dli_fname;
  const std::string path = message("{}libpullback_nccl.so", own_path.substr(0, own_path.rfind('/') + 1));
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (void* entry = library ? dlsym(library, "pullback_gpu_library") : nullptr)
    return reinterpret_cast<decltype(&pullback_gpu_library)>(entry)();
  logging::warn_here(message("NCCL is not available, so each collective falls back to the host: {}", dlerror()));
  return nullptr;
}

const GpuLibrary* library_if_any() {
  static const GpuLibrary* const library = open_library();
  return library;
}

}  // namespace

bool goes_by_nccl(Device device) {
  static const Device first = device;
  return device == first && library_if_any();
}

const GpuLibrary& gpu_library() { return *library_if_any(); }

}  // namespace pullback::distributed
