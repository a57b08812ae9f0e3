#pragma once

#include <cstdint>

#include "cpu/gemm/gemm.h"
#include "pullback/core/half.h"

/// The register tiles that do the arithmetic of every matrix product and convolution.
namespace pullback::kernels::tiles {

inline constexpr int kRun = 4;
inline constexpr int kGatheredVectors = 3;

/// `c = alpha * a * b + beta * addend`, for operands that are about the size of the cache.
///
/// Element (i, k) of `a` is `a[a_rows[i] + a_depth[k]]`. Two tables describe a matrix of any strides, and equally the
/// patches of an image, so neither is ever copied for the sake of its layout.
template <class T>
struct Block {
  int64_t rows;
  int64_t columns;  ///< At least one vector's lanes.
  int64_t depth;

  const T* a;
  const int64_t* a_rows;
  const int64_t* a_depth;
  /// Whether `a_depth` rises by one within each `kRun` entries. The tiles are then quicker.
  bool a_in_runs = false;

  /// Either plain rows, `b_stride` apart, or, if `packed_depth` is above zero, one panel after another, each of that
  /// many rows of its own width. The product starts at row `b_first`.
  const T* b;
  int64_t b_stride;
  int64_t packed_depth = 0;
  int64_t b_first = 0;
  /// For `multiply_gathered` alone: where each row of `b` starts.
  const int64_t* b_depth = nullptr;

  T* c;
  int64_t c_stride;

  T alpha = 1;
  T beta = 1;
  /// May be null, or `c` itself. Its column stride is 0 or 1.
  MatrixRef<const T> addend = {};

  /// Makes the next product add to this one's result.
  void accumulate() { beta = 1, addend = {c, c_stride, 1}; }
};

/// `c += alpha * a * transpose(b)`, for up to `kMaxColumns` rows of `b`. The rows of `a` and `b` are contiguous, and
/// 16-bit ones are widened as they are read.
template <class T>
struct Dots {
  static constexpr int64_t kMaxColumns = 4;

  int64_t rows;
  int64_t columns;
  int64_t depth;
  const T* a;
  int64_t a_stride;
  const T* b;
  int64_t b_stride;
  MatrixRef<Wide<T>> c;
  Wide<T> alpha;
};

/// Lines of bfloat16s that have been widened, to be joined element by element into pairs of 32 bits.
struct Pairing {
  int64_t lines;
  int64_t length;
  const float* first;
  const float* second;
  int64_t from_stride;
  float* to;
  int64_t to_stride;
};

/// How one SIMD target cuts columns into panels, each as wide as a register tile.
struct Panels {
  int64_t lanes;
  int64_t usual;
  int64_t widest;

  /// The next panel's width. No panel is left narrower than a vector, so a ragged one can overlap its last two.
  constexpr int64_t next(int64_t remaining) const {
    return remaining <= widest ? remaining : remaining <= usual + lanes ? usual - lanes : usual;
  }
  /// How many panels of the usual width come first.
  constexpr int64_t usual_count(int64_t columns) const { return columns > lanes ? (columns - lanes - 1) / usual : 0; }
};

template <class T>
struct Kernels {
  Panels panels;
  void (*multiply)(const Block<T>&);
  /// Column j of `c` takes its `a` from `a + j`: a depthwise product. `b` is plain, and the columns fill whole vectors.
  void (*multiply_by_column)(const Block<T>&);
  /// The rows of `b` are at `b_depth`, and may overlap. The columns are a multiple of `kGatheredVectors` vectors.
  void (*multiply_gathered)(const Block<T>&);
  void (*add_dots)(const Dots<T>&);
  /// For floats alone.
  void (*add_half_dots)(const Dots<Half>&);
  void (*add_bfloat16_dots)(const Dots<BFloat16>&);
  /// Null unless the processor multiplies pairs of bfloat16s faster than floats. Each element of `a` and `b` is a pair
  /// of terms, and `a_in_runs` means steps of two. The bits are `multiply`'s, except that denormals are flushed.
  void (*multiply_pairs)(const Block<float>&) = nullptr;
  /// Returns the least magnitude that it has read, other than zero.
  float (*pair_up)(const Pairing&) = nullptr;

  void add(const Dots<T>& dots) const { add_dots(dots); }
  void add(const Dots<Half>& dots) const { add_half_dots(dots); }
  void add(const Dots<BFloat16>& dots) const { add_bfloat16_dots(dots); }
};

/// Those of the best target that this processor has.
template <class T>
const Kernels<T>& for_this_processor();

/// The multiply-adds that repay handing a task to another thread.
inline constexpr int64_t kWorkPerTask = 200'000;

/// Sums are cut into even pieces of at most this many terms, which keeps `b` in cache and rounding errors small.
inline constexpr int64_t kMaxDepth = 384;

constexpr int64_t even_piece(int64_t total, int64_t most) {
  if (total <= most) return total;
  const int64_t pieces = (total + most - 1) / most;
  return (total + pieces - 1) / pieces;
}

/// Where piece `index` of `pieces` starts. All start at a multiple of `unit`, and none is shorter than that if there
/// are enough units to go round.
constexpr int64_t cut(int64_t total, int64_t unit, int64_t pieces, int64_t index) {
  if (index == 0 || index == pieces) return index == 0 ? 0 : total;
  return (total / unit * index + pieces / 2) / pieces * unit;
}

}  // namespace pullback::kernels::tiles
