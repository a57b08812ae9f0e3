// Losses that pick one score for each label.

#include <cstring>

#include "cpu/reduce/lines.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/check.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/losses.h"

namespace pullback::kernels {
namespace {

int64_t count_on_cpu(const View& labels, int64_t classes, std::optional<int64_t> ignored) {
  int64_t count = 0;
  for (const int64_t label : IntArrayRef(labels.as<int64_t>(), static_cast<size_t>(labels.numel()))) {
    if (label == ignored) continue;
    PULLBACK_CHECK(label >= 0 && label < classes, IndexError,
                   "the target {} is not one of the input's {} classes. Number the classes from 0{}.", label, classes,
                   ignored ? ", or pass that value as ignore_index" : "");
    ++count;
  }
  return count;
}

/// Calls `body(index, offset)` with where each label is, and where its score is; that is -1 for an ignored label.
/// `prepare(first, last)` comes first for each range of samples.
template <class Prepare, class Body>
void for_each_label(const View& scores, const View& labels, int64_t ignored, int64_t work, Prepare prepare, Body body) {
  const bool has_places = scores.dim() > 2;
  const int64_t places = has_places ? scores.size(2) : 1, place_stride = has_places ? scores.stride(2) : 0;
  const int64_t sample_stride = scores.stride(0), class_stride = scores.stride(1);
  for_each_piece(scores.size(0), places * work, [&](int64_t first, int64_t last) {
    prepare(first, last);
    for (int64_t sample = first, index = first * places; sample < last; ++sample)
      for (int64_t place = 0; place < places; ++place, ++index) {
        const int64_t label = labels.as<int64_t>()[index];
        body(index, label == ignored ? -1 : sample * sample_stride + label * class_stride + place * place_stride);
      }
  });
}

void pick_on_cpu(const View& out, const View& scores, const View& labels, int64_t ignored) {
  visit_among<float, double, Half, BFloat16>(scores.dtype(), [&]<class T> {
    for_each_label(
        scores, labels, ignored, 1, [](int64_t, int64_t) {},
        [&](int64_t index, int64_t offset) { out.as<T>()[index] = offset < 0 ? 0 : -scores.as<T>()[offset]; });
  });
}

void place_on_cpu(const View& scores, const View& grad, const View& labels, int64_t ignored) {
  if (scores.numel() == 0) return;
  const int64_t step = grad.numel() > 1, sample_size = scores.numel() / scores.size(0);
  visit_among<float, double, Half, BFloat16>(scores.dtype(), [&]<class T> {
    T* out = scores.as<T>();
    for_each_label(
        scores, labels, ignored, scores.size(1),
        [&](int64_t first, int64_t last) {
          std::memset(out + first * sample_size, 0, (last - first) * sample_size * sizeof(T));
        },
        [&](int64_t index, int64_t offset) {
          if (offset >= 0) out[offset] = -grad.as<T>()[index * step];
        });
  });
}

}  // namespace

PULLBACK_KERNEL(count_labels, count_on_cpu);
PULLBACK_KERNEL(pick_labels, pick_on_cpu);
PULLBACK_KERNEL(place_at_labels, place_on_cpu);

}  // namespace pullback::kernels
