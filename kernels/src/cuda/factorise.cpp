// The factorisations are the CPU's: their operands go to the host and their results come back, so they wait.

#include "pullback/kernels/internal/factorise.h"

#include <utility>
#include <vector>

#include "cuda/twin.h"
#include "pullback/kernels/internal/basic.h"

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

}  // namespace

void solve(const View& x, const View& info, const View& a, const View& b) {
  Detour host;
  kernels::solve(host.out(x), host.out(info), host.in(a), host.in(b));
  host.come_back();
}
PULLBACK_TWIN(solve);

void solve_triangular(const View& x, const View& a, const View& b, bool upper, bool unit_diagonal) {
  Detour host;
  kernels::solve_triangular(host.out(x), host.in(a), host.in(b), upper, unit_diagonal);
  host.come_back();
}
PULLBACK_TWIN(solve_triangular);

void determinant(const View& value, const View& sign, const View& log_magnitude, const View& a) {
  Detour host;
  kernels::determinant(host.out(value), host.out(sign), host.out(log_magnitude), host.in(a));
  host.come_back();
}
PULLBACK_TWIN(determinant);

void cholesky(const View& l, const View& info, const View& a) {
  Detour host;
  kernels::cholesky(host.out(l), host.out(info), host.in(a));
  host.come_back();
}
PULLBACK_TWIN(cholesky);

void lu(const View& packed, const View& pivots, const View& info, const View& a, bool pivot) {
  Detour host;
  kernels::lu(host.out(packed), host.out(pivots), host.out(info), host.in(a), pivot);
  host.come_back();
}
PULLBACK_TWIN(lu);

void qr(const View& q, const View& r, const View& a) {
  Detour host;
  kernels::qr(host.out(q), host.out(r), host.in(a));
  host.come_back();
}
PULLBACK_TWIN(qr);

void eigh(const View& values, const View& vectors, const View& info, const View& a) {
  Detour host;
  kernels::eigh(host.out(values), host.out(vectors), host.out(info), host.in(a));
  host.come_back();
}
PULLBACK_TWIN(eigh);

void svd(const View& u, const View& s, const View& v, const View& info, const View& a) {
  Detour host;
  kernels::svd(host.out(u), host.out(s), host.out(v), host.out(info), host.in(a));
  host.come_back();
}
PULLBACK_TWIN(svd);

void pivots_to_permutation(const View& p, const View& pivots) {
  Detour host;
  kernels::pivots_to_permutation(host.out(p), host.in(pivots));
  host.come_back();
}
PULLBACK_TWIN(pivots_to_permutation);

}  // namespace pullback::kernels::gpu
