#include "pullback/ops/complex.h"

#include <tuple>

#include "ops/table/row.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/fft.h"
#include "pullback/ops/linalg.h"
#include "pullback/ops/shapes.h"

namespace {

using namespace table;

// The table's inputs and results are real, and of any floating dtype.
Tensor wide(const Tensor& x) { return x.to(torch::promote_types(x.scalar_type(), torch::kFloat)); }
Tensor z(const Tensor& pairs) { return torch::view_as_complex(wide(pairs).clone(torch::MemoryFormat::Contiguous)); }
Tensor as_real(const Tensor& result, const Tensor& like) {
  return (result.is_complex() ? torch::view_as_real(result.resolve_conj()) : result).to(like.scalar_type());
}
#define OF_COMPLEX(...) OF(as_real(__VA_ARGS__, x[0]))

Tensor written_through_views(const Tensors& x) {
  const Tensor whole = z(x[0]).exp().clone(), earlier = torch::imag(whole);
  torch::real(whole).select(0, 1).mul_(wide(x[1]));
  const Tensor pairs = wide(x[0]).sin().contiguous().clone();
  torch::view_as_complex(pairs).select(0, 0).mul_(whole.select(0, 1));
  return torch::view_as_complex(pairs).add(whole).mul(earlier);
}

// Eigenvalues that lie well apart, in the order of their real parts.
Tensor spread_out(const Tensor& a) {
  return a.add(torch::arange(a.size(-1), torch::real(a).options()).mul(5).diag_embed());
}
Tensor in_order(const Tensor& items, const Tensor& values) {
  return items.index_select(-1, torch::real(values).argsort());
}
Tensor eigenvalues(const Tensor& a) {
  const Tensor values = torch::linalg_eigvals(spread_out(a));
  return in_order(values, values);
}
// Each vector times its first element's conjugate, which no choice of phase changes.
Tensor without_phases(const std::tuple<Tensor, Tensor>& system) {
  const auto& [values, vectors] = system;
  return in_order(vectors.mul(vectors.narrow(0, 0, 1).conj()).add(values), values);
}

Tensor window_like(const Tensor& x, int64_t length) {
  return torch::hamming_window(length, wide(x).options().requires_grad(false));
}

const Rows rows{
    Row("complex", {{2, 3}, {3}}, OF_COMPLEX(torch::complex(wide(x[0]), wide(x[1])))),
    Row("polar", {{2, 3}, {3}}, OF_COMPLEX(torch::polar(wide(x[0]), wide(x[1])))).within(0.2, 3),
    Row("view_as_complex", {{3, 2}}, OF_COMPLEX(z(x[0]).square())).also({"view_as_real"}),
    Row("view_as_complex/written", {{2, 3, 2}, {3}}, OF_COMPLEX(written_through_views(x))),
    Row("real", {{3, 2}}, OF_COMPLEX(torch::real(z(x[0])).mul(torch::imag(z(x[0]))))).also({"imag"}),
    Row("angle", {{4, 2}}, OF_COMPLEX(torch::angle(z(x[0])))).convention("zero at zero"),
    Row("angle/real", {{6}}, OF(torch::angle(x[0]))).convention("zero at zero"),
    Row("conj", {{3, 2}}, OF_COMPLEX(torch::conj(z(x[0])).resolve_neg().mul(torch::conj_physical(z(x[0].cos())))))
        .also({"conj_physical", "resolve_conj", "resolve_neg"}),
    Row("isreal", {{8, 2}}, OF(torch::isreal(z(x[0].relu())))).not_differentiable(),
    Row("linalg_eig", {{3, 3}}, OF_COMPLEX(without_phases(torch::linalg_eig(spread_out(wide(x[0]))))))
        .convention("not finite for the vectors of equal eigenvalues"),
    Row("linalg_eig/complex", {{3, 3, 2}}, OF_COMPLEX(without_phases(torch::linalg_eig(spread_out(z(x[0])))))),
    Row("linalg_eigvals", {{4, 4}}, OF_COMPLEX(eigenvalues(wide(x[0])))),

    Row("fft_fft", {{2, 12, 2}}, OF_COMPLEX(torch::fft::fft(z(x[0]), std::nullopt, -1, "ortho")))
        .sweep({{512, 1024, 2}}),
    Row("fft_fft/real", {{5, 2}}, OF_COMPLEX(torch::fft::fft(wide(x[0]), 7, 0))),
    Row("fft_ifft", {{2, 40, 2}}, OF_COMPLEX(torch::fft::ifft(z(x[0]), 37))),
    Row("fft_rfft", {{2, 10}}, OF_COMPLEX(torch::fft::rfft(wide(x[0]), std::nullopt, -1, "ortho")))
        .sweep({{256, 4096}})
        .spreading_outliers(),
    Row("fft_rfft/odd", {{7, 2}}, OF_COMPLEX(torch::fft::rfft(wide(x[0]), 9, 0, "forward"))),
    Row("fft_irfft", {{2, 5, 2}}, OF_COMPLEX(torch::fft::irfft(z(x[0])))).sweep({{1024, 513, 2}}).spreading_outliers(),
    Row("fft_irfft/odd", {{3, 2, 2}}, OF_COMPLEX(torch::fft::irfft(z(x[0]), 7, 0))),
    Row("fft_hfft", {{2, 4, 2}}, OF_COMPLEX(torch::fft::hfft(z(x[0])))),
    Row("fft_ihfft", {{2, 6}}, OF_COMPLEX(torch::fft::ihfft(wide(x[0])))),
    Row("fft_fft2", {{2, 3, 4, 2}}, OF_COMPLEX(torch::fft::fft2(z(x[0])))),
    Row("fft_ifft2", {{3, 2, 4, 2}}, OF_COMPLEX(torch::fft::ifft2(z(x[0]), torch::IntArrayRef{5, -1}, {2, 0}))),
    Row("fft_rfft2", {{2, 3, 4}}, OF_COMPLEX(torch::fft::rfft2(wide(x[0])))),
    Row("fft_irfft2", {{3, 3, 2}}, OF_COMPLEX(torch::fft::irfft2(z(x[0]), torch::IntArrayRef{4, 5}))),
    Row("fft_hfft2", {{3, 3, 2}}, OF_COMPLEX(torch::fft::hfft2(z(x[0])))),
    Row("fft_ihfft2", {{3, 5}}, OF_COMPLEX(torch::fft::ihfft2(wide(x[0])))),
    Row("fft_fftn", {{2, 3, 2, 2}}, OF_COMPLEX(torch::fft::fftn(z(x[0])))),
    Row("fft_ifftn", {{2, 3, 2, 2}}, OF_COMPLEX(torch::fft::ifftn(z(x[0]), torch::IntArrayRef{2, 3}))),
    Row("fft_rfftn", {{4, 3, 2}}, OF_COMPLEX(torch::fft::rfftn(wide(x[0]), std::nullopt, torch::IntArrayRef{2, 0}))),
    Row("fft_irfftn", {{2, 3, 3, 2}}, OF_COMPLEX(torch::fft::irfftn(z(x[0]), std::nullopt, std::nullopt, "ortho"))),
    Row("fft_hfftn", {{2, 3, 3, 2}}, OF_COMPLEX(torch::fft_hfftn(z(x[0]), std::nullopt, std::nullopt, "forward"))),
    Row("fft_ihfftn", {{2, 3, 4}}, OF_COMPLEX(torch::fft_ihfftn(wide(x[0])))),
    Row("fft_fftshift", {{3, 4}}, OF(torch::fft::fftshift(x[0]))),
    Row("fft_ifftshift", {{3, 5}}, OF(torch::fft::ifftshift(x[0], torch::IntArrayRef{1}))),
    Row("fft_fftfreq", {{5}}, OF(x[0].mul(torch::fft::fftfreq(5, 0.5, x[0].options().requires_grad(false))))),
    Row("fft_rfftfreq", {{4}}, OF(x[0].mul(torch::fft::rfftfreq(7, 0.5, x[0].options().requires_grad(false))))),
    Row("stft", {{2, 20}, {6}},
        OF_COMPLEX(torch::stft(wide(x[0]), 8, 3, 6, wide(x[1]), true, "reflect", true, true, true))),
    Row("stft/complex", {{14, 2}},
        OF_COMPLEX(torch::stft(z(x[0]), 6, 2, 6, window_like(x[0], 6), false, "constant", false, false, true))),
    Row("istft", {{2, 5, 4, 2}}, OF_COMPLEX(torch::istft(z(x[0]), 8, 2, 6, window_like(x[0], 6)))),
    Row("istft/complex", {{6, 3, 2}},
        OF_COMPLEX(torch::istft(z(x[0]), 6, 3, 6, window_like(x[0], 6), false, true, false, 11, true))),
};

}  // namespace
