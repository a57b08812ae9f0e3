#include "pullback/kernels/internal/check_indices.h"

#include <optional>

#include "entries/define_kernel.h"
#include "pullback/core/internal/check.h"

namespace pullback::kernels {
namespace {

void cpu_check_positions(const View& out, const View& index, int64_t size, bool wraps) {
  std::optional<int64_t> first_bad;
  for (int64_t i = 0; i < out.numel(); ++i) {
    const int64_t given = index.as<int64_t>()[i], position = given < 0 && wraps ? given + size : given;
    const bool fits = position >= 0 && position < size;
    if (!fits && !first_bad) first_bad = given;
    out.as<int64_t>()[i] = fits ? position : 0;
  }
  PULLBACK_CHECK(!first_bad, IndexError, "index {} is out of range for a size of {}.", *first_bad, size);
}

void cpu_check_labels(const View& out, const View& count, const View& labels, int64_t classes, int64_t ignored) {
  std::optional<int64_t> first_bad;
  int64_t& counted = *count.as<int64_t>() = 0;
  for (int64_t i = 0; i < out.numel(); ++i) {
    const int64_t label = labels.as<int64_t>()[i];
    const bool fits = label == ignored || (label >= 0 && label < classes);
    if (!fits && !first_bad) first_bad = label;
    out.as<int64_t>()[i] = fits ? label : 0;
    counted += label != ignored;
  }
  PULLBACK_CHECK(!first_bad, IndexError,
                 "the target {} is not one of the input's {} classes. Number the classes from 0, or pass that value as "
                 "ignore_index.",
                 *first_bad, classes);
}

}  // namespace

PULLBACK_KERNEL(check_positions, cpu_check_positions);
PULLBACK_KERNEL(check_labels, cpu_check_labels);

}  // namespace pullback::kernels
