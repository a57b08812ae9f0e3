#include <cmath>
#include <complex>
#include <numbers>

#include "kernels/simd_targets.h"
#include "pullback/ops/ops.h"
#include "support/testing.h"

namespace {

using namespace pullback;
using namespace testing;

Tensor complex_noise(IntArrayRef sizes) { return complex(sample(sizes, 1), sample(sizes, 2)); }

double relative_error(const Tensor& actual, const Tensor& expected) {
  return (actual.to(expected.dtype()) - expected).norm().item<double>() / expected.norm().item<double>();
}

// Some frequencies, by the definition.
Tensor summed_directly(const Tensor& z, const Tensor& frequencies) {
  const int64_t n = z.size(-1);
  const Tensor turns = outer(arange(n), frequencies).remainder(n).to(kDouble) / n;
  return z.matmul(polar(ones_like(turns), turns * (-2 * std::numbers::pi)));
}

// Every radix, with and without a remainder in each vector loop; then matrices, and convolutions of both kinds.
std::vector<int64_t> lengths_of_each_method() {
  std::vector<int64_t> lengths{97,   128,  210,  243,  512,  961,  1009, 1024,
                               1025, 2018, 2048, 2310, 4096, 4099, 6250, 32768};
  for (int64_t n = 1; n <= 68; ++n) lengths.push_back(n);
  return lengths;
}

}  // namespace

TEST_CASE("transforms of every kind of length match the definition, on every SIMD target") {
  for (const int64_t n : lengths_of_each_method()) {
    INFO("length " << n);
    const Tensor z = complex_noise({n > 1024 ? 2 : 19, n}), frequencies = arange(0, n, n / 40 + 1);
    const Tensor expected = summed_directly(z, frequencies), x = real(z);
    on_each_simd_target([&] {
      for (const auto& [dtype, tolerance] : {std::pair(kComplexDouble, 1e-14), std::pair(kComplexFloat, 1e-6)}) {
        const Tensor narrow = z.to(dtype), spectra = fft::fft(narrow), half = fft::rfft(real(narrow));
        CHECK(relative_error(spectra.index_select(1, frequencies), expected) < tolerance);
        CHECK(relative_error(fft::ifft(spectra), z) < tolerance);
        CHECK(relative_error(half, fft::fft(x).narrow(1, 0, n / 2 + 1)) < tolerance);
        CHECK(relative_error(fft::irfft(half, n), x) < tolerance);
      }
    });
  }
}

TEST_CASE("a line's bits depend on no thread count, layout or neighbour") {
  for (const int64_t n : {60, 101, 1024, 4099, 65536}) {
    INFO("length " << n);
    const Tensor z = complex_noise({n > 5000 ? 3 : 37, n}).to(kComplexFloat);
    const auto transform = [](const Tensor& lines, int64_t dim) {
      return view_as_real(cat({fft::fft(lines, std::nullopt, dim), fft::rfft(real(lines), std::nullopt, dim)}, dim));
    };
    const Tensor expected = transform(z, 1);
    for (const int threads : {1, 3}) {
      const ThreadCount count(threads);
      CHECK(same_bits(transform(z, 1), expected));
      CHECK(same_bits(transform(z[2], 0), expected[2]));
      CHECK(same_bits(transform(z.t().contiguous(), 0).transpose(0, 1), expected));
    }
    z[1].fill_(NAN);
    CHECK(same_bits(transform(z, 1)[2], expected[2]));
  }
}

TEST_CASE("transforms promote, and take empty batches") {
  CHECK(fft::fft(arange(4)).scalar_type() == kComplexFloat);
  CHECK(holds(view_as_real(fft::rfft(arange(4, kBFloat16))), {6, 0, -2, 2, -2, 0}));
  CHECK(fft::irfft(zeros({0, 5}, kComplexDouble)).sizes() == IntArrayRef{0, 8});
  CHECK(holds(real(fft::fft(zeros(0), 2)), {0, 0}));
  CHECK(holds(fft::fftfreq(4, 0.5, kDouble), {0, 0.5, -1, -0.5}));
}

TEST_CASE("istft undoes stft") {
  const Tensor signal = sample({2, 400}), window = hann_window(48, kDouble);
  const Tensor spectra = signal.stft(64, 12, 48, window, true, "reflect", false, true, true);
  CHECK(spectra.sizes() == IntArrayRef{2, 33, 34});
  CHECK(close(spectra.istft(64, 12, 48, window, true, false, true, 400), signal));
}

TEST_CASE("the Kaiser and the general Hamming windows have their values") {
  // I0(2) and I0(sqrt 3), from their series.
  const double edge = 1 / 2.2795853023360673, next = 1.9029098945382874 * edge;
  CHECK(holds(kaiser_window(5, false, 2, kDouble), {edge, next, 1, next, edge}));
  CHECK(holds(kaiser_window(4, true, 2, kDouble), {edge, next, 1, next}));
  CHECK(holds(kaiser_window(3, false, 900, kDouble), {0, 1, 0}));
  CHECK(holds(hamming_window(4, true, 0.75, 0.25, kDouble), {0.5, 0.75, 1, 0.75}));
}

TEST_CASE("transforms refuse bad arguments") {
  const Tensor x = ones({2, 8}), z = x.to(kComplexFloat);
  CHECK_REFUSED(fft::fft(x, 0), ShapeError, "fft_fft", "n is 0");
  CHECK_REFUSED(fft::fft(x, 4, 2), IndexError, "fft_fft");
  CHECK_REFUSED(fft::fft(x, 4, 1, "unit"), ValueError, "unit");
  CHECK_REFUSED(fft::fft(x[0][0]), ShapeError, "no dimension");
  CHECK_REFUSED(fft::rfft(z), TypeError, "fft_rfft", "complex64");
  CHECK_REFUSED(fft::irfft(z.narrow(1, 0, 1)), ShapeError, "gives 0");
  CHECK_REFUSED(fft::fft2(x, IntArrayRef{4}), ValueError, "[4]");
  CHECK_REFUSED(fft::fftn(x, std::nullopt, IntArrayRef{1, -1}), Error, "fft_fftn");
  CHECK_REFUSED(stft(x, 4), ValueError, "return_complex");
  CHECK_REFUSED(stft(x, 16, 4, 16, {}, false, "constant", false, true, true), ShapeError, "16");
  CHECK_REFUSED(istft(x, 2), TypeError, "complex");
  CHECK_REFUSED(istft(ones({3, 4}, kComplexFloat), 4, 4, 4, hann_window(4), false), ValueError, "istft", "add up to 0");
}
