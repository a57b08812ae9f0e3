#include "pullback/kernels/internal/arrange.h"

#include <algorithm>
#include <cstring>

#include "cpu/index/runs.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/strided_iterator.h"

namespace pullback::kernels {
namespace {

constexpr int64_t kGrain = 1 << 15;
// A loop of this fixed length is vectorised at -O2.
constexpr int kBlock = 16;

void cpu_sequence(const View& out, const Scalar& origin, const Scalar& step, int64_t first) {
  visit_among<float, double, int64_t>(out.dtype(), [&]<class T> {
    // Unsigned, because the product may wrap on its way to a result that fits.
    using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
    const auto fill = [&](int64_t begin, int64_t end) {
      const Wide from = origin.unchecked<Wide>(), by = step.unchecked<Wide>();
      T* values = out.as<T>() + begin;
      int64_t i = first + begin;
      const int64_t last = first + end;
      for (; i + kBlock <= last; i += kBlock, values += kBlock)
        for (int j = 0; j < kBlock; ++j)
          values[j] = static_cast<T>(from + by * (static_cast<Wide>(i) + static_cast<Wide>(j)));
      for (; i < last; ++i) *values++ = static_cast<T>(from + by * static_cast<Wide>(i));
    };
    out.numel() < 2 * kGrain ? fill(0, out.numel()) : parallel_for(0, out.numel(), kGrain, fill);
  });
}

void cpu_flip(const View& out, const View& in, const Dims& dims) {
  if (out.numel() == 0) return;
  // Strides cannot be negative, so one view walks the kept dimensions and another tells how far to step back.
  Dims kept(in.strides()), reversed(kept.size());
  int64_t last = 0;
  for (const int64_t dim : dims) {
    std::swap(kept[dim], reversed[dim]);
    last += (in.size(dim) - 1) * reversed[dim];
  }
  const View forward = in.restrided(in.sizes(), kept, last), backward = in.restrided(in.sizes(), reversed);
  // A short last dimension, such as a pixel's colours, would make every run short. So it is walked around the runs.
  const int64_t inner = out.dim() - 1, count = inner > 0 && out.size(inner) <= 8 ? out.size(inner) : 1;
  const auto heads = [&](const View& view) { return count > 1 ? row_starts(view, inner) : view; };
  const View to = heads(out), ahead = heads(forward), back = heads(backward);
  const int64_t to_step = count > 1 ? out.stride(inner) : 0, from_step = count > 1 ? kept[inner] - reversed[inner] : 0;
  visit_width(in.dtype(), [&]<class T> {
    StridedIterator({&to, &ahead, &back}).parallel_for_each(kGrain / count, [&](const StridedIterator::Run& run) {
      const int64_t stride = run.strides[1] - run.strides[2], block = count > 1 ? 512 : run.count;
      for (int64_t start = 0; start < run.count; start += block) {
        const auto* from = reinterpret_cast<const T*>(run.data[1] - (run.data[2] - in.as<char>()) + start * stride);
        for (int64_t i = 0; i < count; ++i)
          copy_run<T>(&run.at<T>(0, start) + i * to_step, run.strides[0], from + i * from_step, stride,
                      std::min(block, run.count - start));
      }
    });
  });
}

void cpu_keep_band(const View& out, const View& in, int64_t lowest, int64_t highest) {
  if (out.numel() == 0) return;
  const int64_t last = out.dim() - 1, rows = out.size(last - 1), columns = out.size(last);
  const View to = row_starts(out, last), from = row_starts(in, last);
  visit_width(in.dtype(), [&]<class T> {
    const int64_t stride = in.stride(last) * int64_t{sizeof(T)};
    const StridedIterator each_row({&to, &from}, StridedIterator::Order::Logical);
    each_row.parallel_for_each(kGrain / columns + 1, [&](const StridedIterator::Run& run) {
      for (int64_t i = 0, row = run.position % rows; i < run.count; ++i, row = row + 1 == rows ? 0 : row + 1) {
        const int64_t begin = std::clamp<int64_t>(row + lowest, 0, columns);
        const int64_t end = std::clamp(row + highest + 1, begin, columns);
        T* values = &run.at<T>(0, i);
        std::memset(values, 0, begin * sizeof(T));
        copy_run<T>(values + begin, sizeof(T), &run.at<char>(1, i) + begin * stride, stride, end - begin);
        std::memset(values + end, 0, (columns - end) * sizeof(T));
      }
    });
  });
}

}  // namespace

PULLBACK_KERNEL(sequence, cpu_sequence);
PULLBACK_KERNEL(flip, cpu_flip);
PULLBACK_KERNEL(keep_band, cpu_keep_band);

}  // namespace pullback::kernels
