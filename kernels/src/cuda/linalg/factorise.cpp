// The factorisations are the CPU's: their operands go to the host and their results come back, so they wait.

#include "pullback/kernels/internal/factorise.h"

#include <utility>
#include <vector>

#include "cuda/common/kernel.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/eigen.h"

namespace pullback::kernels::gpu {
namespace {

size_t bytes_of(const View& view) { return view.numel() * elementSize(view.dtype()); }

/// Lends host memory to one call. An absent view stays absent.
class Detour {
 public:
  View in(const View& view) {
    const View there = on_host(view);
    if (!view || view.numel() == 0) return there;
    const Temporary packed(view.sizes(), view.dtype(), view.device());
    kernels::copy(packed, view);
    download(view.device(), there.data, packed.data, bytes_of(view));
    return there;
  }

  View out(const View& view) {
    const View there = on_host(view);
    if (view && view.numel() > 0) kernels::fill(there, 0), results_.emplace_back(view, there);
    return there;
  }

  void come_back() const {
    for (const auto& [view, there] : results_) {
      const DeviceMemory packed = upload(view.device(), there.data, bytes_of(view));
      kernels::copy(view, {packed.as(), Geometry::packed(view.sizes(), view.dtype(), view.device())});
    }
  }

 private:
  View on_host(const View& view) {
    if (!view) return {};
    memory_.push_back(Storage::allocate(bytes_of(view), kCPU));
    return {memory_.back()->data(), Geometry::packed(view.sizes(), view.dtype(), kCPU)};
  }

  std::vector<Ref<Storage>> memory_;
  std::vector<std::pair<View, View>> results_;
};

View moved(Detour& host, In, const View& view) { return host.in(view); }
View moved(Detour& host, Out, const View& view) { return host.out(view); }
bool moved(Detour&, bool, bool flag) { return flag; }

template <auto& kKernel, class... Parameters>
bool run_on_host(Kernel<void(Parameters...)>& kernel) {
  kernel.cuda = [](Passed<Parameters>... arguments) {
    Detour host;
    kKernel.cpu(moved(host, Parameters(), arguments)...);
    host.come_back();
  };
  return true;
}

template <auto&... kKernels>
bool run_all_on_host() {
  return (run_on_host<kKernels>(kKernels) && ...);
}

[[maybe_unused]] const bool kAreFilled =
    run_all_on_host<solve, solve_triangular, determinant, cholesky, lu, qr, eigh, eig, svd, pivots_to_permutation>();

}  // namespace
}  // namespace pullback::kernels::gpu
