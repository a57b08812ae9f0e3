// The kernels that move or survey complex elements, as calls on the real numbers that those are made of.
#include <algorithm>

#include "pullback/core/internal/check.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/complex_views.h"
#include "pullback/kernels/internal/indexing.h"
#include "pullback/kernels/internal/non_finite.h"

namespace pullback::kernels {
namespace {

using enum ComplexPart;

Dims doubled(IntArrayRef strides) {
  Dims twice(strides);
  for (int64_t& stride : twice) stride *= 2;
  return twice;
}

// A complex64 moves faster as one word than as two numbers.
View words_of(const View& view) {
  return view.through(Geometry::strided(view.sizes(), view.strides(), kLong, view.device()));
}

bool are_words(const View& a, const View& b) {
  const auto addresses = reinterpret_cast<uintptr_t>(a.data) | reinterpret_cast<uintptr_t>(b.data);
  return a.dtype() == kComplexFloat && b.dtype() == kComplexFloat && addresses % sizeof(int64_t) == 0;
}

bool has_runs(const View& view) { return view.dim() == 0 || view.strides().back() == 1; }

void copy_complex(const View& to, const View& from) {
  if (!isComplexType(from.dtype())) return copy(part_of(to, Real), from), fill(part_of(to, Imaginary), 0);
  if (to.geometry->same_strides(*from.geometry) || (has_runs(to) && has_runs(from)))
    return copy(pairs_of(to), pairs_of(from));
  if (are_words(to, from)) return copy(words_of(to), words_of(from));
  for (const ComplexPart part : {Real, Imaginary}) copy(part_of(to, part), part_of(from, part));
}

void fill_complex(const View& to, const Scalar& value) {
  if (value.equal(0)) return fill(pairs_of(to), 0);
  fill(part_of(to, Real), value.real());
  fill(part_of(to, Imaginary), value.imag());
}

void gather_complex(const View& out, const View& from, const View& index, int64_t step) {
  for (const ComplexPart part : {Real, Imaginary}) gather(part_of(out, part), part_of(from, part), index, 2 * step);
}

void scatter_complex(const View& to, const View& index, int64_t step, const View& values, Combine combine) {
  PULLBACK_CHECK(combine == Combine::Assign || combine == Combine::Add, TypeError,
                 "{} values can be assigned or added by index, but combined in no other way.", to.dtype());
  for (const ComplexPart part : {Real, Imaginary})
    scatter(part_of(to, part), index, 2 * step, part_of(values, part), combine);
}

// An element counts as often as its worse part would: once if only one part is bad, or if both are alike.
Census take_complex_census(const View& view) {
  const Census real = take_census(part_of(view, Real)), imaginary = take_census(part_of(view, Imaginary));
  const auto joined = [](Census::Tally a, Census::Tally b) -> Census::Tally {
    if (a.count == 0 || b.count == 0) return a.count == 0 ? b : a;
    return {std::max(a.count, b.count), std::min(a.first, b.first)};
  };
  return {joined(real.nans, imaginary.nans), joined(real.infinities, imaginary.infinities)};
}

[[maybe_unused]] const bool kAreFilled = [] {
  copy.complex = copy_complex;
  fill.complex = fill_complex;
  gather.complex = gather_complex;
  scatter.complex = scatter_complex;
  take_census.complex = take_complex_census;
  all_finite.complex = [](const View& view) { return all_finite(pairs_of(view)); };
  add_serially.complex = [](const View& to, const View& from) { add_serially(pairs_of(to), pairs_of(from)); };
  write_constants.complex = [](const View& out, FunctionRef<void()> write) { write_constants(pairs_of(out), write); };
  copy_across.complex = [](const View& to, const View& from, bool non_blocking) {
    copy_across(pairs_of(to), pairs_of(from), non_blocking);
  };
  return true;
}();

}  // namespace

View pairs_of(const View& view) {
  if (!view || !isComplexType(view.dtype())) return view;
  Dims sizes(view.sizes()), strides = doubled(view.strides());
  sizes.push_back(2), strides.push_back(1);
  return view.through(Geometry::strided(sizes, strides, toRealValueType(view.dtype()), view.device()));
}

View part_of(const View& view, ComplexPart part) {
  const View real = view.through(
      Geometry::strided(view.sizes(), doubled(view.strides()), toRealValueType(view.dtype()), view.device()));
  return part == Real || view.numel() == 0 ? real : real.through(real.geometry, 1);
}

}  // namespace pullback::kernels
