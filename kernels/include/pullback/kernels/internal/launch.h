#pragma once

#include <tuple>
#include <type_traits>

#include "pullback/allocator/internal/launch.h"
#include "pullback/kernels/internal/view.h"

namespace pullback::kernels {

/// Runs a CPU kernel for `device`: at once on the CPU, or later on the current stream of a simulated device. Then the
/// arguments are copied, so they must be views, numbers, `Dims` or vectors: nothing that points into the caller's
/// stack.
template <class... Parameters, class... Arguments>
void launch(Device device, void (*kernel)(Parameters...), const Arguments&... arguments) {
  if (device.is_cpu()) return kernel(arguments...);
  enqueue(device,
          [kernel, copies = std::tuple<std::decay_t<Parameters>...>(arguments...)] { std::apply(kernel, copies); });
}

/// For a kernel whose answer, or whose exception, the host needs before it can go on.
template <class Result, class... Parameters, class... Arguments>
Result launch_and_wait(Device device, Result (*kernel)(Parameters...), const Arguments&... arguments) {
  // A simulated device's memory is the host's, so once its stream is idle the kernel can run right here.
  if (!device.is_cpu()) {
    enqueue(device, [] {});  // Refuses any other kind of device.
    current_stream(device).synchronize();
  }
  return kernel(arguments...);
}

/// An entry's CUDA form, which has the entry's type. libpullback_cuda registers its twins as it is loaded.
using Twin = void (*)();
bool register_cuda_twin(const char* entry, Twin twin);
/// Throws if there is none.
Twin cuda_twin(const char* entry);

}  // namespace pullback::kernels

/// Begins a kernel entry: if `view` is on a GPU, the entry's twin does the work.
#define PULLBACK_RETURN_ON_CUDA(view, entry, ...)                                              \
  do {                                                                                         \
    if (__builtin_expect((view).device().is_cuda(), 0)) {                                      \
      static const auto twin = reinterpret_cast<decltype(&kernels::entry)>(cuda_twin(#entry)); \
      return twin(__VA_ARGS__);                                                                \
    }                                                                                          \
  } while (false)
