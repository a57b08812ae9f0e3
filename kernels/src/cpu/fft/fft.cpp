// Takes a batch through its plan, a vector's worth of lines at a time.

#include "pullback/kernels/internal/fft.h"

#include <algorithm>

#include "cpu/fft/loops.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/scratch.h"

namespace pullback::kernels {
namespace fourier {
namespace {

constexpr int64_t kGrainPoints = 1 << 13;
// A cache line between a scratch matrix's rows keeps its columns out of one set.
constexpr int64_t kPadding = 16;

template <class T>
void copy_line(T* to, int64_t to_step, const T* from, int64_t from_step, int64_t count) {
  for (int64_t k = 0; k < count; ++k) std::copy_n(from + k * from_step, 2, to + k * to_step);
}

template <class T>
class Transformer {
 public:
  /// How many lines are best taken at once.
  int64_t group_size(const Plan<T>& plan) const {
    return plan.inner ? group_size(*plan.inner) : plan.method == Plan<T>::Method::Whole ? loops_.lanes : 1;
  }

  /// `to` may be `from`.
  void complex(const Plan<T>& plan, const Lines<T>& to, const Lines<T>& from, bool backward, T scale) const {
    const Finishing<T> finishing{backward, backward, scale};
    if (plan.method == Plan<T>::Method::Whole)
      loops_.pass(plan.columns, to, from, finishing, buffer_for(plan.columns).data());
    else if (plan.method == Plan<T>::Method::Matrix)
      as_matrix(plan, to, from, finishing);
    else
      as_convolution(plan, to, from, finishing);
  }

  void from_real(const Plan<T>& plan, const Lines<T>& to, const Lines<T>& from, T scale, T mirrored) const {
    const int64_t n = plan.length, half = n / 2;
    const Work work(from.count, plan.method == Plan<T>::Method::Halves ? half : n);
    if (plan.method == Plan<T>::Method::Halves) {
      complex(*plan.inner, work.lines, from, false, 1);
      for (int64_t i = 0; i < from.count; ++i) {
        T *const out = to.starts[i], *const halves = work.lines.starts[i];
        loops_.untangle(out, halves, plan.factors.data(), half, false, scale * mirrored / 2);
        out[0] = (halves[0] + halves[1]) * scale, out[n] = (halves[0] - halves[1]) * scale, out[1] = out[n + 1] = 0;
      }
      return;
    }
    for (int64_t i = 0; i < from.count; ++i)
      for (int64_t j = 0; j < n; ++j)
        work.lines.starts[i][2 * j] = from.starts[i][j], work.lines.starts[i][2 * j + 1] = 0;
    complex(plan, work.lines, work.lines, false, scale);
    for (int64_t i = 0; i < from.count; ++i) {
      to.starts[i][0] = work.lines.starts[i][0], to.starts[i][1] = 0;
      for (int64_t j = 2; j <= n; ++j) to.starts[i][j] = work.lines.starts[i][j] * mirrored;
    }
  }

  void to_real(const Plan<T>& plan, const Lines<T>& to, const Lines<T>& from, T scale, T mirrored) const {
    const int64_t n = plan.length, half = n / 2;
    const Work work(from.count, plan.method == Plan<T>::Method::Halves ? half : n);
    if (plan.method == Plan<T>::Method::Halves) {
      for (int64_t i = 0; i < from.count; ++i) {
        T *const in = from.starts[i], *const halves = work.lines.starts[i];
        loops_.untangle(halves, in, plan.factors.data(), half, true, scale * mirrored);
        halves[0] = (in[0] + in[n]) * scale, halves[1] = (in[0] - in[n]) * scale;
      }
      return complex(*plan.inner, to, work.lines, true, 1);
    }
    for (int64_t i = 0; i < from.count; ++i) {
      T *const in = from.starts[i], *const whole = work.lines.starts[i];
      whole[0] = in[0], whole[1] = 0;
      for (int64_t k = 1; k <= half; ++k) {
        whole[2 * (n - k)] = whole[2 * k] = in[2 * k] * mirrored;
        whole[2 * (n - k) + 1] = -(whole[2 * k + 1] = in[2 * k + 1] * mirrored);
      }
    }
    complex(plan, work.lines, work.lines, true, scale);
    for (int64_t i = 0; i < from.count; ++i)
      for (int64_t j = 0; j < n; ++j) to.starts[i][j] = work.lines.starts[i][2 * j];
  }

 private:
  /// Contiguous lines in memory of their own.
  struct Work {
    Work(int64_t count, int64_t length)
        : memory(count * (2 * length + kPadding)),
          lines(Lines<T>::spaced(memory.data(), count, 2 * length + kPadding)) {}

    Scratch<T> memory;
    Lines<T> lines;
  };

  Scratch<T> buffer_for(const Stages<T>& stages) const { return Scratch<T>(2 * stages.length * loops_.lanes); }

  /// Calls `body(first, count, buffer)` for each vector's worth of `total` lines.
  void for_each_vector(const Stages<T>& stages, int64_t total, FunctionRef<void(int64_t, int64_t, T*)> body) const {
    const int64_t lanes = loops_.lanes, grain = divide_up(2 * kGrainPoints, lanes * stages.length);
    parallel_for(0, divide_up(total, lanes), grain, [&](int64_t first, int64_t last) {
      const Scratch<T> buffer = buffer_for(stages);
      for (int64_t i = first * lanes; i < last * lanes; i += lanes) body(i, std::min(lanes, total - i), buffer.data());
    });
  }

  void as_matrix(const Plan<T>& plan, const Lines<T>& to, const Lines<T>& from, const Finishing<T>& finishing) const {
    const int64_t height = plan.columns.length, width = plan.rows.length, pitch = 2 * width + kPadding;
    const Scratch<T> matrix(height * pitch);
    for_each_vector(plan.columns, width, [&](int64_t column, int64_t count, T* buffer) {
      const T* twiddles = plan.factors.data() + column;
      loops_.pass(plan.columns, Lines<T>::spaced(matrix.data() + 2 * column, count, 2, pitch),
                  Lines<T>::spaced(from.starts[0] + column * from.step, count, from.step, width * from.step),
                  {finishing.swaps_in, false, 1, twiddles, twiddles + plan.length, width}, buffer);
    });
    for_each_vector(plan.rows, height, [&](int64_t row, int64_t count, T* buffer) {
      loops_.pass(plan.rows, Lines<T>::spaced(to.starts[0] + row * to.step, count, to.step, height * to.step),
                  Lines<T>::spaced(matrix.data() + row * pitch, count, pitch),
                  {false, finishing.swaps_out, finishing.scale}, buffer);
    });
  }

  void as_convolution(const Plan<T>& plan, const Lines<T>& to, const Lines<T>& from,
                      const Finishing<T>& finishing) const {
    const int64_t n = plan.length, padded = plan.inner->length;
    const Work work(from.count, padded);
    for (int64_t i = 0; i < from.count; ++i) {
      T* const line = work.lines.starts[i];
      if (from.step != 2) copy_line(line, 2, from.starts[i], from.step, n);
      loops_.multiply(line, from.step == 2 ? from.starts[i] : line, plan.factors.data(), n, {finishing.swaps_in});
      std::fill(line + 2 * n, line + 2 * padded, T{0});
    }
    complex(*plan.inner, work.lines, work.lines, false, 1);
    for (int64_t i = 0; i < from.count; ++i)
      loops_.multiply(work.lines.starts[i], work.lines.starts[i], plan.filter.data(), padded, {});
    complex(*plan.inner, work.lines, work.lines, true, 1);
    for (int64_t i = 0; i < from.count; ++i) {
      T* const line = work.lines.starts[i];
      loops_.multiply(to.step == 2 ? to.starts[i] : line, line, plan.factors.data(), n,
                      {false, finishing.swaps_out, finishing.scale});
      if (to.step != 2) copy_line(to.starts[i], to.step, line, 2, n);
    }
  }

  const Loops<T> loops_ = loops_for<T>();
};

// Some consecutive lines of a view whose first `rank` dimensions are the batch.
template <class T>
Lines<T> lines_of(const View& view, int64_t rank, int64_t first, int64_t count, bool is_contiguous) {
  Lines<T> lines{{}, count, is_contiguous ? 2 : view.stride(rank)};
  for (int64_t i = 0, position = 0; i < count; ++i) {
    if (i > 0 && ++position < view.size(rank - 1)) {
      lines.starts[i] = lines.starts[i - 1] + view.stride(rank - 1);
      continue;
    }
    lines.starts[i] = view.as<T>();
    for (int64_t dim = rank - 1, rest = first + i; dim >= 0; rest /= view.size(dim--)) {
      lines.starts[i] += rest % view.size(dim) * view.stride(dim);
      if (dim == rank - 1) position = rest % view.size(dim);
    }
  }
  return lines;
}

template <class T>
void transform_batch(const Transform& how, const View& out, const View& in) {
  using enum Transform::Kind;
  const auto plan = plan_for<T>(how.length, how.is_real() && how.length % 2 == 0);
  const Transformer<T> transformer;
  const int64_t rank = std::max(out.dim(), in.dim()) - 2, total = checked_numel(in.sizes().slice(0, rank));
  const int64_t size = transformer.group_size(*plan);
  const auto scale = static_cast<T>(how.scale), mirrored = static_cast<T>(how.mirrored);
  const auto run = [&](int64_t first, int64_t last) {
    for (int64_t line = first * size; line < last * size; line += size) {
      const int64_t count = std::min(size, total - line);
      const Lines<T> to = lines_of<T>(out, rank, line, count, how.is_real());
      const Lines<T> from = lines_of<T>(in, rank, line, count, how.is_real());
      if (how.kind == FromReal)
        transformer.from_real(*plan, to, from, scale, mirrored);
      else if (how.kind == ToReal)
        transformer.to_real(*plan, to, from, scale, mirrored);
      else
        transformer.complex(*plan, to, from, how.kind == Backward, scale);
    }
  };
  // A single line leaves the threads to its own loops.
  total == 1 ? run(0, 1) : parallel_for(0, divide_up(total, size), divide_up(kGrainPoints, size * how.length), run);
}

void fft_on_cpu(const Transform& how, const View& out, const View& in) {
  visit_real(in.dtype(), [&]<class T> { transform_batch<T>(how, out, in); });
}

void multiply_lines_on_cpu(const View& out, const View& a, const View& b) {
  const int64_t rank = out.dim() - 2, length = out.size(rank);
  visit_real(out.dtype(), [&]<class T> {
    const Loops<T> loops = loops_for<T>();
    parallel_for(0, out.numel() / 2, 4 * kGrainPoints, [&](int64_t first, int64_t last) {
      for (int64_t count = 0; first < last; first += count) {
        const int64_t at = first % length;
        const auto start = [&](const View& view) {
          return lines_of<T>(view, rank, first / length, 1, true).starts[0] + 2 * at;
        };
        loops.multiply(start(out), start(a), start(b), count = std::min(length - at, last - first), {});
      }
    });
  });
}

}  // namespace

void transform_line(const Plan<double>& plan, double* to, const double* from) {
  Transformer<double>().complex(plan, Lines<double>::spaced(to, 1, 0),
                                Lines<double>::spaced(const_cast<double*>(from), 1, 0), false, 1);
}

}  // namespace fourier

PULLBACK_KERNEL(fft, fourier::fft_on_cpu);
PULLBACK_KERNEL(multiply_lines, fourier::multiply_lines_on_cpu);

}  // namespace pullback::kernels
