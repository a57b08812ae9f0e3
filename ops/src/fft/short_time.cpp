// The short-time Fourier transform and its inverse.

#include <cmath>

#include "autocast.h"
#include "complex/parts.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/fft.h"
#include "pullback/ops/spatial.h"
#include "value_checks.h"

namespace pullback {
namespace {

using OptionalInt = std::optional<int64_t>;
using OptionalBool = std::optional<bool>;

struct Framing {
  Framing(const Tensor& self, int64_t n_fft, OptionalInt hop_length, OptionalInt win_length,
          const std::optional<Tensor>& given)
      : hop(hop_length.value_or(n_fft / 4)), width(win_length.value_or(n_fft)), margin((n_fft - width) / 2) {
    PULLBACK_CHECK(n_fft > 0 && hop > 0, ValueError, "n_fft and hop_length must be positive, but are {} and {}.", n_fft,
                   hop);
    PULLBACK_CHECK(width > 0 && width <= n_fft, ValueError, "win_length is {}, but must be from 1 to n_fft, {}.", width,
                   n_fft);
    window = or_undefined(given);
    if (!window.defined()) window = ones(width, self.options().dtype(toRealValueType(self.scalar_type())));
    PULLBACK_CHECK(window.dim() == 1 && window.size(0) == width, ShapeError,
                   "the window {} must be a vector of win_length, {}, elements.", window, width);
    if (width < n_fft) window = constant_pad_nd(window, {margin, n_fft - width - margin});
  }

  int64_t hop, width, margin;
  /// In the middle of a frame of zeros.
  Tensor window;
};

// From `[batch, sample in frame, frame]` to `[batch, time]`.
Tensor overlapped(const Tensor& frames, int64_t hop) {
  const int64_t size = frames.size(1), length = size + hop * (frames.size(2) - 1);
  return complexes::on_parts(frames, [&](const Tensor& part) {
    return col2im(part, {1, length}, {1, size}, {1, 1}, {0, 0}, {1, hop}).flatten(1);
  });
}

}  // namespace

Tensor stft(const Tensor& self, int64_t n_fft, OptionalInt hop_length, OptionalInt win_length,
            const std::optional<Tensor>& window, bool center, std::string_view pad_mode, bool normalized,
            OptionalBool onesided, OptionalBool return_complex, OptionalBool align_to_window) {
  PULLBACK_OP("stft", self, window);
  PULLBACK_CHECK(is_differentiable(self), TypeError, "the signal must be floating or complex, not {}.", self);
  PULLBACK_CHECK(self.dim() == 1 || self.dim() == 2, ShapeError, "the signal {} must be [time] or [batch, time].",
                 self);
  PULLBACK_CHECK(!center || !align_to_window, ValueError, "align_to_window is only for center = false.");
  const Framing framing(self, n_fft, hop_length, win_length, window);
  const bool is_complex = self.is_complex() || framing.window.is_complex();
  PULLBACK_CHECK(return_complex || is_complex, ValueError, "a real signal needs return_complex. Pass true.");
  PULLBACK_CHECK(!is_complex || !onesided.value_or(false), ValueError,
                 "a complex signal or window has no one-sided spectrum. Pass onesided = false.");
  Tensor signal = self.to(compute_dtype(self.scalar_type()));
  if (center) signal = pad(signal.unsqueeze(-2), {n_fft / 2, n_fft / 2}, pad_mode).squeeze(-2);
  if (align_to_window.value_or(false)) signal = constant_pad_nd(signal, {framing.margin, framing.margin});
  PULLBACK_CHECK(n_fft <= signal.size(-1), ShapeError, "a frame of {} is longer than the signal {}.", n_fft, self);

  const Tensor frames = signal.unfold(-1, n_fft, framing.hop).mul(framing.window);
  const std::string_view norm = normalized ? "ortho" : "backward";
  const Tensor spectra = (onesided.value_or(!is_complex) ? fft_rfft : fft_fft)(frames, n_fft, -1, norm).mT();
  return return_complex.value_or(true) ? spectra : as_pairs(spectra);
}

Tensor stft(const Tensor& self, int64_t n_fft, OptionalInt hop_length, OptionalInt win_length,
            const std::optional<Tensor>& window, bool normalized, OptionalBool onesided, OptionalBool return_complex) {
  PULLBACK_FORWARD(stft(self, n_fft, hop_length, win_length, window, false, std::string_view("constant"), normalized,
                        onesided, return_complex));
}

Tensor istft(const Tensor& self, int64_t n_fft, OptionalInt hop_length, OptionalInt win_length,
             const std::optional<Tensor>& window, bool center, bool normalized, OptionalBool onesided,
             OptionalInt length, bool return_complex) {
  PULLBACK_OP("istft", self, window);
  PULLBACK_CHECK(self.is_complex(), TypeError, "the spectra must be complex, not {}. Use view_as_complex.", self);
  PULLBACK_CHECK((self.dim() == 2 || self.dim() == 3) && self.numel() > 0, ShapeError,
                 "the spectra {} must be [frequency, frame] or [batch, frequency, frame], and not empty.", self);
  const Framing framing(self, n_fft, hop_length, win_length, window);
  const bool is_half = onesided.value_or(self.size(-2) != n_fft);
  PULLBACK_CHECK(self.size(-2) == (is_half ? n_fft / 2 + 1 : n_fft), ShapeError,
                 "the spectra {} must have {} frequencies for n_fft = {}.", self, is_half ? n_fft / 2 + 1 : n_fft,
                 n_fft);
  PULLBACK_CHECK(framing.hop <= framing.width, ValueError, "hop_length, {}, must not exceed win_length, {}.",
                 framing.hop, framing.width);
  PULLBACK_CHECK(!return_complex || !is_half, ValueError, "one-sided spectra cannot give a complex signal.");
  PULLBACK_CHECK(return_complex || !framing.window.is_complex(), ValueError, "a complex window needs return_complex.");
  PULLBACK_CHECK(length.value_or(1) > 0, ValueError, "the length must be positive, not {}.", *length);

  const autocast::Off exact_dtypes;
  const Tensor spectra = self.dim() == 2 ? self.unsqueeze(0) : self;
  const Tensor frames = (return_complex ? fft_ifft : fft_irfft)(spectra, n_fft, 1, normalized ? "ortho" : "backward");
  const Tensor weights = framing.window.to(promoteTypes(framing.window.scalar_type(), kFloat)).view({1, n_fft, 1});
  const Tensor sum = overlapped(frames.mul(weights), framing.hop);
  const int64_t start = center ? n_fft / 2 : 0, count = length.value_or(sum.size(1) - 2 * start);
  const auto kept = [&](const Tensor& x) { return x.narrow(1, start, std::min(count, x.size(1) - start)); };
  const Tensor cover = kept(overlapped(weights.square().expand({1, n_fft, frames.size(2)}), framing.hop));
  check_within(cover.detach().abs().contiguous(), 1e-11, INFINITY, [](double least) {
    fail<ValueError>(
        "the squared windows add up to {} at some sample, which cannot be recovered. Use a smaller "
        "hop_length, or center = true.",
        least);
  });
  Tensor signal = kept(sum).div(cover);
  if (signal.size(1) < count) signal = constant_pad_nd(signal, {0, count - signal.size(1)});
  return self.dim() == 2 ? signal.squeeze(0) : signal;
}

Tensor Tensor::stft(int64_t n_fft, OptionalInt hop_length, OptionalInt win_length, const std::optional<Tensor>& window,
                    bool center, std::string_view pad_mode, bool normalized, OptionalBool onesided,
                    OptionalBool return_complex, OptionalBool align_to_window) const {
  PULLBACK_FORWARD(pullback::stft(*this, n_fft, hop_length, win_length, window, center, pad_mode, normalized, onesided,
                                  return_complex, align_to_window));
}

Tensor Tensor::stft(int64_t n_fft, OptionalInt hop_length, OptionalInt win_length, const std::optional<Tensor>& window,
                    bool normalized, OptionalBool onesided, OptionalBool return_complex) const {
  PULLBACK_FORWARD(pullback::stft(*this, n_fft, hop_length, win_length, window, normalized, onesided, return_complex));
}

Tensor Tensor::istft(int64_t n_fft, OptionalInt hop_length, OptionalInt win_length, const std::optional<Tensor>& window,
                     bool center, bool normalized, OptionalBool onesided, OptionalInt length,
                     bool return_complex) const {
  PULLBACK_FORWARD(pullback::istft(*this, n_fft, hop_length, win_length, window, center, normalized, onesided, length,
                                   return_complex));
}

PULLBACK_OP_NOTES(("stft", "istft"), .traits = kTakesComplex);

}  // namespace pullback
