#include "cpu/reduce/reduce_loops.h"
#include "cpu/simd/simd_choice.h"

#include <algorithm>
#include <limits>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/reduce/reduce_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// A fold is a term, made of each element, and a way to merge terms.
enum class Term { Plain, Centred, CentredSquare, Magnitude, NonZero, NanAsZero };
enum class Merge { Add, Multiply, Larger, Smaller };

template <Term kTerm, Merge kMerge, class Element, class Accumulator>
struct RealFold {
  static constexpr bool kCentred = kTerm == Term::Centred || kTerm == Term::CentredSquare;
  static constexpr auto kIdentity = static_cast<Accumulator>(kMerge == Merge::Add        ? 0
                                                             : kMerge == Merge::Multiply ? 1
                                                             : kMerge == Merge::Larger   ? -kInfinity
                                                                                         : kInfinity);
  using Full = hn::ScalableTag<Accumulator>;
  using One = hn::CappedTag<Accumulator, 1>;

  template <class V>
  static HWY_INLINE V merge(V total, V term) {
    if constexpr (kMerge == Merge::Add) return hn::Add(total, term);
    if constexpr (kMerge == Merge::Multiply) return hn::Mul(total, term);
    const auto wins = kMerge == Merge::Larger ? hn::Gt(term, total) : hn::Lt(term, total);
    return hn::IfThenElse(hn::Or(wins, hn::IsNaN(term)), term, total);
  }

  static Accumulator merge_two(Accumulator a, Accumulator b) {
    return hn::GetLane(merge(hn::Set(One(), a), hn::Set(One(), b)));
  }

  template <class D, class V>
  static HWY_INLINE V step(D d, V total, const Element* address, V centre) {
    V x;
    if constexpr (std::is_same_v<Element, Accumulator>)
      x = hn::LoadU(d, address);
    else
      x = hn::PromoteTo(d, hn::LoadU(hn::Rebind<Element, D>(), address));
    if constexpr (kCentred) x = hn::Sub(x, centre);
    if constexpr (kTerm == Term::CentredSquare) x = hn::Mul(x, x);
    if constexpr (kTerm == Term::Magnitude) x = hn::Abs(x);
    if constexpr (kTerm == Term::NonZero) x = hn::IfThenZeroElse(hn::Eq(x, hn::Zero(d)), hn::Set(d, 1));
    if constexpr (kTerm == Term::NanAsZero) x = hn::IfThenZeroElse(hn::IsNaN(x), x);
    return merge(total, x);
  }

  static constexpr bool kWidensToAdd =
      kTerm == Term::Plain && kMerge == Merge::Add && !std::is_same_v<Element, Accumulator>;

  /// Many processors widen in the unit that adds, so the sum is left to the one that multiplies.
  static HWY_INLINE hn::Vec<Full> widen_and_add(hn::Vec<Full> total, const Element* address) {
    const Full d;
    return hn::MulAdd(hn::PromoteTo(d, hn::LoadU(hn::Rebind<Element, Full>(), address)), hn::Set(d, 1), total);
  }

  /// Halves the vector until one lane is left.
  template <class D>
  static HWY_INLINE Accumulator merge_lanes(D, hn::Vec<D> lanes) {
#if HWY_TARGET != HWY_SCALAR
    if constexpr (hn::MaxLanes(D()) > 1) {
      const hn::Half<D> half;
      return merge_lanes(half, merge(hn::LowerHalf(half, lanes), hn::UpperHalf(half, lanes)));
    }
#endif
    return hn::GetLane(lanes);
  }

  static void across(Accumulator* accumulators, const ReduceBlock& block) {
    const Full d;
    const auto lanes = static_cast<int64_t>(hn::Lanes(d));
    const int64_t count = block.columns;
    for (int64_t row = 0; row < block.rows; ++row) {
      const Element* x = static_cast<const Element*>(block.data) + row * block.row_stride;
      const auto centre = static_cast<Accumulator>(kCentred ? block.centres[row] : 0);
      auto total = hn::Set(One(), kIdentity);
      int64_t i = 0;
      if (count >= lanes) {
        const auto centres = hn::Set(d, centre);
        auto t0 = hn::Set(d, kIdentity), t1 = t0, t2 = t0, t3 = t0;
        if constexpr (kWidensToAdd) {
          auto u0 = t0, u1 = t0, u2 = t0, u3 = t0;
          for (; i + 8 * lanes <= count; i += 8 * lanes) {
            t0 = widen_and_add(t0, x + i), t1 = widen_and_add(t1, x + i + lanes);
            t2 = widen_and_add(t2, x + i + 2 * lanes), t3 = widen_and_add(t3, x + i + 3 * lanes);
            u0 = widen_and_add(u0, x + i + 4 * lanes), u1 = widen_and_add(u1, x + i + 5 * lanes);
            u2 = widen_and_add(u2, x + i + 6 * lanes), u3 = widen_and_add(u3, x + i + 7 * lanes);
          }
          if (i > 0) t0 = merge(t0, u0), t1 = merge(t1, u1), t2 = merge(t2, u2), t3 = merge(t3, u3);
        }
        for (; i + 4 * lanes <= count; i += 4 * lanes) {
          t0 = step(d, t0, x + i, centres);
          t1 = step(d, t1, x + i + lanes, centres);
          t2 = step(d, t2, x + i + 2 * lanes, centres);
          t3 = step(d, t3, x + i + 3 * lanes, centres);
        }
        for (; i + lanes <= count; i += lanes) t0 = step(d, t0, x + i, centres);
        // An extreme may see an element twice.
        if constexpr (kMerge == Merge::Larger || kMerge == Merge::Smaller)
          t1 = step(d, t1, x + count - lanes, centres), i = count;
        total = hn::Set(One(), merge_lanes(d, merge(merge(t0, t1), merge(t2, t3))));
      }
      for (; i < count; ++i) total = step(One(), total, x + i, hn::Set(One(), centre));
      accumulators[row] = merge_two(accumulators[row], hn::GetLane(total));
    }
  }

  template <class D>
  static HWY_INLINE hn::Vec<D> centres_at(D d, const ReduceBlock& block, int64_t column) {
    if constexpr (kCentred)
      return hn::LoadU(d, block.centres + column);
    else
      return hn::Zero(d);
  }

  /// Takes two vectors of columns at a time, and says where it stopped.
  template <class D>
  static HWY_INLINE int64_t down_pairs(D d, Accumulator* accumulators, const ReduceBlock& block, int64_t column) {
    const auto lanes = static_cast<int64_t>(hn::Lanes(d));
    for (; column + 2 * lanes <= block.columns; column += 2 * lanes) {
      const Element* x = static_cast<const Element*>(block.data) + column;
      const auto c0 = centres_at(d, block, column), c1 = centres_at(d, block, column + lanes);
      auto t0 = hn::Set(d, kIdentity), t1 = t0, u0 = t0, u1 = t0;
      const int64_t stride = block.row_stride;
      int64_t left = block.rows;
      for (; left >= 2; left -= 2, x += 2 * stride) {
        t0 = step(d, t0, x, c0), t1 = step(d, t1, x + lanes, c1);
        u0 = step(d, u0, x + stride, c0), u1 = step(d, u1, x + stride + lanes, c1);
      }
      if (left) t0 = step(d, t0, x, c0), t1 = step(d, t1, x + lanes, c1);
      Accumulator* to = accumulators + column;
      hn::StoreU(merge(hn::LoadU(d, to), merge(t0, u0)), d, to);
      hn::StoreU(merge(hn::LoadU(d, to + lanes), merge(t1, u1)), d, to + lanes);
    }
    return column;
  }

  static void down(Accumulator* accumulators, const ReduceBlock& block) {
    const One d;
    // The last columns add their rows in the same order as the others, so equal columns have equal totals.
    int64_t column = down_pairs(Full(), accumulators, block, 0);
    if constexpr (hn::MaxLanes(Full()) > 4)
      column = down_pairs(hn::CappedTag<Accumulator, 4>(), accumulators, block, column);
    for (; column < block.columns; ++column) {
      const Element* x = static_cast<const Element*>(block.data) + column;
      const auto centre = centres_at(d, block, column);
      auto even = hn::Set(d, kIdentity), odd = even;
      int64_t left = block.rows;
      for (; left >= 2; left -= 2, x += 2 * block.row_stride)
        even = step(d, even, x, centre), odd = step(d, odd, x + block.row_stride, centre);
      if (left) even = step(d, even, x, centre);
      accumulators[column] = merge_two(accumulators[column], hn::GetLane(merge(even, odd)));
    }
  }

  static void merge_each(Accumulator* accumulators, const Accumulator* others, int64_t count) {
    const Full d;
    int64_t i = 0;
    for (const auto lanes = static_cast<int64_t>(hn::Lanes(d)); i + lanes <= count; i += lanes)
      hn::StoreU(merge(hn::LoadU(d, accumulators + i), hn::LoadU(d, others + i)), d, accumulators + i);
    for (; i < count; ++i) accumulators[i] = merge_two(accumulators[i], others[i]);
  }

  static constexpr ReduceLoops<Accumulator> kLoops{across, down, merge_each, kIdentity};
};

template <class T>
ReduceLoops<T> extreme_loops(ReduceOp fold) {
  switch (fold) {
    case ReduceOp::Max:
      return RealFold<Term::Plain, Merge::Larger, T, T>::kLoops;
    case ReduceOp::Min:
      return RealFold<Term::Plain, Merge::Smaller, T, T>::kLoops;
    case ReduceOp::AbsMax:
      return RealFold<Term::Magnitude, Merge::Larger, T, T>::kLoops;
    default:
      return RealFold<Term::Magnitude, Merge::Smaller, T, T>::kLoops;
  }
}

template <class T>
ReduceLoops<double> wide_loops(ReduceOp fold) {
  switch (fold) {
    case ReduceOp::Sum:
      return RealFold<Term::Plain, Merge::Add, T, double>::kLoops;
    case ReduceOp::Product:
      return RealFold<Term::Plain, Merge::Multiply, T, double>::kLoops;
    case ReduceOp::CountNonzero:
      return RealFold<Term::NonZero, Merge::Add, T, double>::kLoops;
    case ReduceOp::NanSum:
      return RealFold<Term::NanAsZero, Merge::Add, T, double>::kLoops;
    case ReduceOp::AbsSum:
      return RealFold<Term::Magnitude, Merge::Add, T, double>::kLoops;
    case ReduceOp::SquareSum:
      return RealFold<Term::CentredSquare, Merge::Add, T, double>::kLoops;
    default:
      return extreme_loops<double>(fold);
  }
}

template <ReduceOp kFold, class Element>
struct IntegerFold {
  static constexpr int64_t kIdentity = kFold == ReduceOp::Max   ? std::numeric_limits<int64_t>::min()
                                       : kFold == ReduceOp::Min ? std::numeric_limits<int64_t>::max()
                                                                : int64_t{kFold == ReduceOp::Product};

  static HWY_INLINE int64_t merge(int64_t a, int64_t b) {
    if constexpr (kFold == ReduceOp::Max) return std::max(a, b);
    if constexpr (kFold == ReduceOp::Min) return std::min(a, b);
    // Unsigned arithmetic wraps around where signed arithmetic would be undefined.
    const auto x = static_cast<uint64_t>(a), y = static_cast<uint64_t>(b);
    return static_cast<int64_t>(kFold == ReduceOp::Product ? x * y : x + y);
  }
  static HWY_INLINE int64_t term(Element x) { return kFold == ReduceOp::CountNonzero ? x != 0 : x; }

  /// Folds the whole vectors of a row of bytes, as masks and images are, and says how many bytes that was.
  static int64_t fold_bytes([[maybe_unused]] int64_t& total, [[maybe_unused]] const Element* x,
                            [[maybe_unused]] int64_t count) {
    int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR
    if constexpr (sizeof(Element) == 1 && kFold != ReduceOp::Product) {
      const hn::ScalableTag<uint8_t> d;
      const auto lanes = static_cast<int64_t>(hn::Lanes(d));
      if (count < 2 * lanes) return 0;
      if constexpr (kFold == ReduceOp::Max || kFold == ReduceOp::Min) {
        auto best = hn::LoadU(d, x);
        for (; i + lanes <= count; i += lanes)
          best = kFold == ReduceOp::Max ? hn::Max(best, hn::LoadU(d, x + i)) : hn::Min(best, hn::LoadU(d, x + i));
        HWY_ALIGN uint8_t each[hn::MaxLanes(d)];
        hn::Store(best, d, each);
        for (const uint8_t lane : each) total = merge(total, lane);
      } else {
        const hn::ScalableTag<uint64_t> wide;
        const auto most = hn::Set(d, kFold == ReduceOp::Sum ? 255 : 1);
        auto sums = hn::Zero(wide);
        for (; i + lanes <= count; i += lanes) sums = hn::Add(sums, hn::SumsOf8(hn::Min(hn::LoadU(d, x + i), most)));
        total += static_cast<int64_t>(hn::GetLane(hn::SumOfLanes(wide, sums)));
      }
    }
#endif
    return i;
  }

  /// Compilers vectorise a block of fixed length.
  static constexpr int64_t kBlock = 16;
  static HWY_INLINE void fold_block(int64_t* __restrict totals, const Element* __restrict x) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < kBlock; ++j) totals[j] = merge(totals[j], term(x[j]));
  }

  /// As `fold_bytes`, for int64.
  static int64_t fold_words(int64_t& total, const Element* x, int64_t count) {
    if (count < 4 * kBlock) return 0;
    int64_t totals[kBlock], i = 0;
    std::fill_n(totals, kBlock, kIdentity);
    for (; i + kBlock <= count; i += kBlock) fold_block(totals, x + i);
    for (const int64_t part : totals) total = merge(total, part);
    return i;
  }

  static void across(int64_t* accumulators, const ReduceBlock& block) {
    for (int64_t row = 0; row < block.rows; ++row) {
      const Element* x = static_cast<const Element*>(block.data) + row * block.row_stride;
      const int64_t done = (sizeof(Element) == 1 ? fold_bytes : fold_words)(accumulators[row], x, block.columns);
      int64_t total = accumulators[row];
      for (int64_t i = done; i < block.columns; ++i) total = merge(total, term(x[i]));
      accumulators[row] = total;
    }
  }

  static void down(int64_t* accumulators, const ReduceBlock& block) {
    for (int64_t row = 0; row < block.rows; ++row) {
      const Element* x = static_cast<const Element*>(block.data) + row * block.row_stride;
      int64_t i = 0;
      for (; i + kBlock <= block.columns; i += kBlock) fold_block(accumulators + i, x + i);
      for (; i < block.columns; ++i) accumulators[i] = merge(accumulators[i], term(x[i]));
    }
  }

  static void merge_each(int64_t* accumulators, const int64_t* others, int64_t count) {
    for (int64_t i = 0; i < count; ++i) accumulators[i] = merge(accumulators[i], others[i]);
  }

  static constexpr ReduceLoops<int64_t> kLoops{across, down, merge_each, kIdentity};
};

template <class T>
ReduceLoops<int64_t> whole_loops(ReduceOp fold) {
  switch (fold) {
    case ReduceOp::Product:
      return IntegerFold<ReduceOp::Product, T>::kLoops;
    case ReduceOp::Max:
      return IntegerFold<ReduceOp::Max, T>::kLoops;
    case ReduceOp::Min:
      return IntegerFold<ReduceOp::Min, T>::kLoops;
    case ReduceOp::CountNonzero:
      return IntegerFold<ReduceOp::CountNonzero, T>::kLoops;
    default:
      return IntegerFold<ReduceOp::Sum, T>::kLoops;
  }
}

ReduceLoops<double> pick_real(ReduceOp fold, ScalarType elements) {
  return elements == kFloat ? wide_loops<float>(fold) : wide_loops<double>(fold);
}
ReduceLoops<double> pick_centred_sum() { return RealFold<Term::Centred, Merge::Add, double, double>::kLoops; }
ReduceLoops<float> pick_float_extreme(ReduceOp fold) { return extreme_loops<float>(fold); }
ReduceLoops<int64_t> pick_integer(ReduceOp fold, ScalarType elements) {
  return elements == kByte ? whole_loops<uint8_t>(fold) : whole_loops<int64_t>(fold);
}

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {

HWY_EXPORT(pick_real);
HWY_EXPORT(pick_centred_sum);
HWY_EXPORT(pick_float_extreme);
HWY_EXPORT(pick_integer);

ReduceLoops<double> real_loops(ReduceOp fold, ScalarType elements) {
  return PULLBACK_FOR_TARGET(pick_real)(fold, elements);
}
ReduceLoops<double> centred_sum_loops() { return PULLBACK_FOR_TARGET(pick_centred_sum)(); }
ReduceLoops<float> float_extreme_loops(ReduceOp fold) { return PULLBACK_FOR_TARGET(pick_float_extreme)(fold); }
ReduceLoops<int64_t> integer_loops(ReduceOp fold, ScalarType elements) {
  return PULLBACK_FOR_TARGET(pick_integer)(fold, elements);
}

}  // namespace pullback::kernels
#endif
