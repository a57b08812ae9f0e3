#pragma once

#include <cstdint>
#include <memory>
#include <vector>

/// How a length is transformed, and the roots of unity that it takes. A plan depends on the length alone, so a line has
/// the same bits whatever batch it is in. Tables of complex numbers hold their pairs.
namespace pullback::kernels::fourier {

/// No vector has more lanes.
inline constexpr int64_t kMaxLanes = 16;
/// Lengths with a larger prime factor become convolutions.
inline constexpr int64_t kMaxRadix = 31;

/// Cooley and Tukey's decimation in frequency, in place, on as many lines at once as a vector has lanes.
template <class T>
struct Stages {
  struct Stage {
    int64_t radix;
    int64_t span;             ///< The distance between a butterfly's points.
    std::vector<T> twiddles;  ///< For each butterfly, those of all its outputs but the first.
    std::vector<T> roots;     ///< The radix's own.
  };

  Stages() = default;
  explicit Stages(int64_t length);

  int64_t length = 0;
  std::vector<Stage> stages;
  /// Where each frequency ends up.
  std::vector<int32_t> places;
};

template <class T>
struct Plan {
  enum class Method {
    Whole,        ///< Short lines: `columns` is all there is.
    Matrix,       ///< Bailey's four steps: a long line is a matrix, whose columns and then whose rows fill the lanes.
    Convolution,  ///< Bluestein's: a product with a chirp, a convolution with its conjugate, and the product again.
    Halves,       ///< A real line of even length, as a complex one of half that.
  };

  Method method = Method::Whole;
  int64_t length = 0;
  Stages<T> columns, rows;
  /// The matrix's twiddles with all the real parts first, the chirp, or the roots that tell the halves apart.
  std::vector<T> factors;
  /// The spectrum of the conjugate chirp, over its length.
  std::vector<T> filter;
  std::shared_ptr<const Plan> inner;
};

/// The most recently used plans are kept, up to a limit on their total length.
template <class T>
std::shared_ptr<const Plan<T>> plan_for(int64_t length, bool halves = false);

/// The forward transform of one line, which a convolution's plan needs for its filter.
void transform_line(const Plan<double>& plan, double* to, const double* from);

}  // namespace pullback::kernels::fourier
