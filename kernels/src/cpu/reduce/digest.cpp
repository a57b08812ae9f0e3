#include "pullback/kernels/internal/digest.h"

#include <atomic>
#include <functional>
#include <string_view>

#include "entries/define_kernel.h"
#include "pullback/kernels/internal/parallel.h"

namespace pullback::kernels {
namespace {

constexpr int64_t kChunkBytes = 1 << 16;

// Odd weights tie each chunk to its place, and the sum does not depend on the threads.
void digest_on_host(const View& out, const View& in) {
  const std::string_view bytes(in.as<char>(), in.geometry->numel() * elementSize(in.dtype()));
  std::atomic<uint64_t> sum{0};
  parallel_for(0, (std::ssize(bytes) + kChunkBytes - 1) / kChunkBytes, 2, [&](int64_t first, int64_t last) {
    for (int64_t chunk = first; chunk < last; ++chunk)
      sum += (2 * chunk + 1) * std::hash<std::string_view>()(bytes.substr(chunk * kChunkBytes, kChunkBytes));
  });
  *out.as<uint64_t>() = sum;
}

}  // namespace

PULLBACK_KERNEL(digest, digest_on_host);

}  // namespace pullback::kernels
