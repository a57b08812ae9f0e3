#pragma once

/// \file
/// Discrete Fourier transforms of any length. Integers and 16-bit floats are first converted to a wider floating dtype.

#include <cstdint>
#include <optional>
#include <string_view>

#include "pullback/ops/forms.h"

/// Each takes the lengths to which the signal is cut or padded with zeros, its dimensions, and the direction that
/// divides by their product: "backward", which is the default, "forward", or "ortho" for the root in both.
#define PULLBACK_TRANSFORMS(DECLARE, name)                                            \
  DECLARE(name, std::optional<int64_t> n = std::nullopt, int64_t dim = -1);           \
  DECLARE(name##2, OptionalIntArrayRef n = std::nullopt, IntArrayRef dim = {-2, -1}); \
  DECLARE(name##n, OptionalIntArrayRef n = std::nullopt, OptionalIntArrayRef dim = std::nullopt)

#define PULLBACK_TRANSFORM(name, ...) \
  PULLBACK_WITH_OUT(fft_##name, const Tensor& self, __VA_ARGS__, std::optional<std::string_view> norm = std::nullopt)

#define PULLBACK_SHORT_NAME(name, ...)                                                             \
  [[gnu::always_inline]] inline Tensor name(const Tensor& self, __VA_ARGS__,                       \
                                            std::optional<std::string_view> norm = std::nullopt) { \
    return fft_##name(self, n, dim, norm);                                                         \
  }                                                                                                \
  static_assert(true)

#pragma GCC visibility push(default)
namespace pullback {

/// Between complex signals and their spectra.
PULLBACK_TRANSFORMS(PULLBACK_TRANSFORM, fft);
PULLBACK_TRANSFORMS(PULLBACK_TRANSFORM, ifft);
/// Between real signals and their spectra, of which the last dimension holds the first `n / 2 + 1` frequencies.
PULLBACK_TRANSFORMS(PULLBACK_TRANSFORM, rfft);
PULLBACK_TRANSFORMS(PULLBACK_TRANSFORM, irfft);
/// Between such halves of Hermitian signals and their real spectra.
PULLBACK_TRANSFORMS(PULLBACK_TRANSFORM, hfft);
PULLBACK_TRANSFORMS(PULLBACK_TRANSFORM, ihfft);

/// The frequencies in `fft`'s and in `rfft`'s result, for `n` samples that lie `spacing` apart.
Tensor fft_fftfreq(int64_t n, double spacing = 1, TensorOptions options = {});
Tensor fft_rfftfreq(int64_t n, double spacing = 1, TensorOptions options = {});
/// Moves the frequency zero to the middle, and back.
Tensor fft_fftshift(const Tensor& self, OptionalIntArrayRef dim = std::nullopt);
Tensor fft_ifftshift(const Tensor& self, OptionalIntArrayRef dim = std::nullopt);

/// The spectra `[batch, frequency, frame]` of windows of `[batch, time]`; the batch is optional. `center` pads half a
/// frame at each end. A real signal needs `return_complex`, and false gives what `view_as_real` would.
Tensor stft(const Tensor& self, int64_t n_fft, std::optional<int64_t> hop_length = std::nullopt,
            std::optional<int64_t> win_length = std::nullopt, const std::optional<Tensor>& window = {},
            bool center = true, std::string_view pad_mode = "reflect", bool normalized = false,
            std::optional<bool> onesided = std::nullopt, std::optional<bool> return_complex = std::nullopt,
            std::optional<bool> align_to_window = std::nullopt);
/// The same without `center`.
Tensor stft(const Tensor& self, int64_t n_fft, std::optional<int64_t> hop_length, std::optional<int64_t> win_length,
            const std::optional<Tensor>& window, bool normalized, std::optional<bool> onesided,
            std::optional<bool> return_complex = std::nullopt);
/// The signal whose `stft` is nearest to `self`. Throws if the windows leave a sample uncovered.
Tensor istft(const Tensor& self, int64_t n_fft, std::optional<int64_t> hop_length = std::nullopt,
             std::optional<int64_t> win_length = std::nullopt, const std::optional<Tensor>& window = {},
             bool center = true, bool normalized = false, std::optional<bool> onesided = std::nullopt,
             std::optional<int64_t> length = std::nullopt, bool return_complex = false);

/// The same under libtorch's shorter names.
namespace fft {

PULLBACK_TRANSFORMS(PULLBACK_SHORT_NAME, fft);
PULLBACK_TRANSFORMS(PULLBACK_SHORT_NAME, ifft);
PULLBACK_TRANSFORMS(PULLBACK_SHORT_NAME, rfft);
PULLBACK_TRANSFORMS(PULLBACK_SHORT_NAME, irfft);
PULLBACK_TRANSFORMS(PULLBACK_SHORT_NAME, hfft);
PULLBACK_TRANSFORMS(PULLBACK_SHORT_NAME, ihfft);

[[gnu::always_inline]] inline Tensor fftfreq(int64_t n, double spacing, TensorOptions options = {}) {
  return fft_fftfreq(n, spacing, options);
}
[[gnu::always_inline]] inline Tensor fftfreq(int64_t n, TensorOptions options = {}) {
  return fft_fftfreq(n, 1, options);
}
[[gnu::always_inline]] inline Tensor rfftfreq(int64_t n, double spacing, TensorOptions options = {}) {
  return fft_rfftfreq(n, spacing, options);
}
[[gnu::always_inline]] inline Tensor rfftfreq(int64_t n, TensorOptions options = {}) {
  return fft_rfftfreq(n, 1, options);
}
[[gnu::always_inline]] inline Tensor fftshift(const Tensor& self, OptionalIntArrayRef dim = std::nullopt) {
  return fft_fftshift(self, dim);
}
[[gnu::always_inline]] inline Tensor ifftshift(const Tensor& self, OptionalIntArrayRef dim = std::nullopt) {
  return fft_ifftshift(self, dim);
}

}  // namespace fft
}  // namespace pullback
#pragma GCC visibility pop

#undef PULLBACK_SHORT_NAME
#undef PULLBACK_TRANSFORM
#undef PULLBACK_TRANSFORMS
