#include <algorithm>

#include "indexing/lookup.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/ops/shapes.h"

namespace pullback {
namespace {

// The ways to choose `r` of `n`. Throws if their table would be too large for a tensor.
int64_t ways_to_choose(__int128 n, int64_t r, const Tensor& self) {
  if (r > n) return 0;
  __int128 ways = 1;
  for (int64_t i = 1; i <= std::min<__int128>(r, n - r); ++i) {
    ways = ways * (n - i + 1) / i;
    PULLBACK_CHECK(ways <= (int64_t{1} << 59) / r, ShapeError,
                   "the combinations of {} elements of {} would hold over 2^59 elements.", r, self);
  }
  return static_cast<int64_t>(ways);
}

}  // namespace

Tensor combinations(const Tensor& self, int64_t r, bool with_replacement) {
  PULLBACK_OP("combinations", self);
  PULLBACK_CHECK(self.dim() == 1, ShapeError, "the input must be a vector, not {}. Flatten it.", self);
  PULLBACK_CHECK(r >= 0, ValueError, "the number of elements to choose, {}, is negative.", r);
  if (r == 0) return self.slice(0, 0, 0).clone();
  const int64_t n = self.numel(), gap = with_replacement ? 0 : 1;
  const int64_t count = ways_to_choose(with_replacement ? __int128{n} + r - 1 : n, r, self);

  const Tensor positions = allocate({count, r}, kLong, kCPU);
  kernels::write_constants(raw(positions), [&] {
    int64_t* row = positions.data_ptr<int64_t>();
    for (int64_t done = 0; done < count; ++done, row += r) {
      // The last place that can still rise does, and those after it start again.
      int64_t place = 0;
      row[0] = 0;
      if (done > 0) {
        std::copy_n(row - r, r, row);
        for (place = r - 1; row[place] == n - 1 - gap * (r - 1 - place);) --place;
        ++row[place];
      }
      while (++place < r) row[place] = row[place - 1] + gap;
    }
  });
  return lookup::read("CombinationsBackward0", self, positions.to(self.device()), lookup::Axes::slices(0));
}

}  // namespace pullback
