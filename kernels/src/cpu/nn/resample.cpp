// One pass for each axis, over blocks of planes that stay in the cache.

#include "pullback/kernels/internal/resample.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "cpu/simd/simd_choice.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/scratch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/nn/resample.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/overrun.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;

constexpr int64_t kBlockElements = 4096;
constexpr int64_t kGrainElements = 32768;
// A table of shuffles pays once several rows share it, and while it is small.
constexpr int64_t kFewestTabulatedRows = 4;
constexpr int64_t kShortestLongRun = 8;
constexpr int64_t kMaxTabulatedTaps = 1 << 18;

// A sum that starts from -0 keeps the sign of a zero that it copies.
double empty_sum(ArrayRef<AxisMap::Run> runs) { return runs.empty() ? 0.0 : -0.0; }

// Along an axis that is not the innermost, each line of the output is a weighted sum of lines of the input.
template <class T>
void mix_lines(T* out, const T* in, int64_t in_size, const AxisMap& map, int64_t width, int64_t first, int64_t last) {
  constexpr int64_t kStep = kWidth<T>;
  int64_t slab = first / map.outputs() * map.inputs(), output = first % map.outputs();
  for (int64_t line = first; line < last; ++line) {
    const ArrayRef<AxisMap::Run> runs = map.runs(output);
    const Pack<T> start = empty_sum(runs);
    T* const to = out + line * width;
    int64_t x = 0;
    for (; x + 4 * kStep <= width; x += 4 * kStep) {
      Pack<T> a = start, b = start, c = start, d = start;
      for (const AxisMap::Run& run : runs) {
        const Pack<T> weight = run.weight;
        for (int64_t k = 0; k < run.count; ++k) {
          const T* from = in + (slab + run.first + k) * width + x;
          a = mul_add(weight, Pack<T>::load(from), a);
          b = mul_add(weight, Pack<T>::load(from + kStep), b);
          c = mul_add(weight, Pack<T>::load(from + 2 * kStep), c);
          d = mul_add(weight, Pack<T>::load(from + 3 * kStep), d);
        }
      }
      a.store(to + x), b.store(to + x + kStep), c.store(to + x + 2 * kStep), d.store(to + x + 3 * kStep);
    }
    for (; x < width; x += kStep) {
      Pack<T> sum = start;
      for (const AxisMap::Run& run : runs) {
        const Pack<T> weight = run.weight;
        for (int64_t k = 0, at = (slab + run.first) * width + x; k < run.count; ++k, at += width)
          sum = mul_add(weight, load_within(in + at, in_size - at), sum);
      }
      store_within(sum, to + x, (last - line) * width - x);
    }
    if (++output == map.outputs()) output = 0, slab += map.inputs();
  }
}

// Along the innermost axis, where runs are long enough to fill vectors by themselves.
template <class T>
void sum_runs(T* out, const T* in, const AxisMap& map, int64_t first_row, int64_t last_row) {
  for (int64_t row = first_row; row < last_row; ++row)
    for (int64_t output = 0; output < map.outputs(); ++output) {
      Pack<T> sum = 0;
      for (const AxisMap::Run& run : map.runs(output)) {
        const T* from = in + row * map.inputs() + run.first;
        for (int64_t k = 0; k < run.count; k += kWidth<T>)
          sum = mul_add(run.weight, load_within(from + k, run.count - k), sum);
      }
      out[row * map.outputs() + output] = hn::GetLane(hn::SumOfLanes(typename Pack<T>::Tag(), sum.raw));
    }
}

bool has_long_runs(const AxisMap& map) {
  int64_t runs = 0;
  for (int64_t output = 0; output < map.outputs(); ++output) runs += std::ssize(map.runs(output));
  return map.taps() >= kShortestLongRun * std::max(runs, map.outputs());
}

// Otherwise a vector of outputs is a sum of terms, each a weighted shuffle of one vector of inputs.
template <class T>
class Shuffles {
 public:
  Shuffles() = default;
  explicit Shuffles(const AxisMap& map) : inputs_(map.inputs()), outputs_(map.outputs()) {
    // The last vector runs on into the next row, so it must be written before that row's first.
    for (int64_t first = (outputs_ - 1) / kLanes * kLanes; first >= 0; first -= kLanes) add_vector(map, first);
  }

  bool empty() const { return vectors_.empty(); }

  void apply(T* out, const T* in, int64_t in_size, int64_t first, int64_t last) const {
    int64_t row = first;
    for (; (row + 4) * inputs_ + kLanes <= in_size && has_room(row, last); row += 4) {
      const T* from = in + row * inputs_;
      apply_to_four(out + row * outputs_, {from, from + inputs_, from + 2 * inputs_, from + 3 * inputs_});
    }
    for (; row < last; ++row)
      apply_to_one(out + row * outputs_, (last - row) * outputs_, in + row * inputs_, in_size - row * inputs_);
  }

  // Row `i` of each plane of the output is made of row `sources[i]` of the input's, which has `in_rows`.
  void apply_to_chosen(T* out, const T* in, int64_t in_size, IntArrayRef sources, int64_t in_rows, int64_t first,
                       int64_t last) const {
    const int64_t rows = std::ssize(sources);
    int64_t plane = first / rows, next = first % rows;
    const auto next_source = [&] {
      const int64_t offset = (plane * in_rows + sources[next]) * inputs_;
      if (++next == rows) next = 0, ++plane;
      return offset;
    };
    for (int64_t row = first; row < last; row += 4) {
      const int64_t count = std::min<int64_t>(4, last - row);
      int64_t from[4] = {};
      for (int64_t i = 0; i < count; ++i) from[i] = next_source();
      if (has_room(row, last) && std::max({from[0], from[1], from[2], from[3]}) + inputs_ + kLanes <= in_size)
        apply_to_four(out + row * outputs_, {in + from[0], in + from[1], in + from[2], in + from[3]});
      else
        for (int64_t i = 0; i < count; ++i)
          apply_to_one(out + (row + i) * outputs_, (last - row - i) * outputs_, in + from[i], in_size - from[i]);
    }
  }

 private:
  static constexpr int64_t kLanes = kWidth<T>;
  using P = Pack<T>;

  struct Term {
    int64_t base;
    hwy::MakeSigned<T> lanes[kLanes];
    T weights[kLanes];  // Zero where a lane takes no part.
  };
  struct Vector {
    int64_t first;
    size_t terms_begin;
    size_t terms_end;
    T start[kLanes];
  };
  // An output's next tap.
  struct Cursor {
    const AxisMap::Run* run = nullptr;
    const AxisMap::Run* end = nullptr;
    int64_t used = 0;

    int64_t input() const { return run == end ? std::numeric_limits<int64_t>::max() : run->first + used; }
  };

  void add_vector(const AxisMap& map, int64_t first) {
    Vector vector{first, terms_.size(), 0, {}};
    Cursor cursors[kLanes];
    for (int64_t lane = 0; lane < std::min(kLanes, outputs_ - first); ++lane) {
      const ArrayRef<AxisMap::Run> runs = map.runs(first + lane);
      cursors[lane] = {runs.begin(), runs.end(), 0};
      vector.start[lane] = static_cast<T>(empty_sum(runs));
    }
    while (true) {
      Term term{inputs_, {}, {}};
      for (const Cursor& cursor : cursors) term.base = std::min(term.base, cursor.input());
      if (term.base == inputs_) break;
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        Cursor& cursor = cursors[lane];
        if (cursor.input() - term.base >= kLanes) continue;
        term.lanes[lane] = static_cast<hwy::MakeSigned<T>>(cursor.input() - term.base);
        term.weights[lane] = static_cast<T>(cursor.run->weight);
        if (++cursor.used == cursor.run->count) ++cursor.run, cursor.used = 0;
      }
      terms_.push_back(term);
    }
    vector.terms_end = terms_.size();
    vectors_.push_back(vector);
  }

  // Idle lanes are skipped and not multiplied by zero, which would spread a neighbour's infinity.
  static PULLBACK_SIMD P add_term(P sum, const Term& term, P inputs) {
    const P weights = P::load(term.weights);
    const P shuffled = hn::TableLookupLanes(inputs.raw, hn::SetTableIndices(typename P::Tag(), term.lanes));
    return select(weights == 0, sum, mul_add(weights, shuffled, sum));
  }

  bool has_room(int64_t row, int64_t last) const {
    return 3 * outputs_ + round_up(outputs_, kLanes) <= (last - row) * outputs_;
  }

  HWY_INLINE void apply_to_four(T* out, std::array<const T*, 4> in) const {
    const int64_t out_step = outputs_;
    for (const Vector& vector : vectors_) {
      P a = P::load(vector.start), b = a, c = a, d = a;
      for (size_t i = vector.terms_begin; i < vector.terms_end; ++i) {
        const Term& term = terms_[i];
        a = add_term(a, term, P::load(in[0] + term.base));
        b = add_term(b, term, P::load(in[1] + term.base));
        c = add_term(c, term, P::load(in[2] + term.base));
        d = add_term(d, term, P::load(in[3] + term.base));
      }
      T* to = out + vector.first;
      a.store(to), b.store(to + out_step), c.store(to + 2 * out_step), d.store(to + 3 * out_step);
    }
  }

  void apply_to_one(T* out, int64_t out_room, const T* in, int64_t in_room) const {
    for (const Vector& vector : vectors_) {
      P sum = P::load(vector.start);
      for (size_t i = vector.terms_begin; i < vector.terms_end; ++i)
        sum = add_term(sum, terms_[i], load_within(in + terms_[i].base, in_room - terms_[i].base));
      store_within(sum, out + vector.first, out_room - vector.first);
    }
  }

  int64_t inputs_ = 0;
  int64_t outputs_ = 0;
  std::vector<Vector> vectors_;
  std::vector<Term> terms_;
};

bool pays_to_tabulate(const AxisMap& map, int64_t rows) {
  return rows >= kFewestTabulatedRows && map.taps() <= kMaxTabulatedTaps;
}

// Sees each plane as `[slabs, the map's axis, width]`.
template <class T>
struct Pass {
  const AxisMap* map = nullptr;
  int64_t slabs = 1;
  int64_t width = 1;
  bool long_runs = false;
  Shuffles<T> shuffles;

  int64_t plane_in() const { return slabs * map->inputs() * width; }
  int64_t plane_out() const { return slabs * map->outputs() * width; }

  // A vector may read past the planes, as far as `in` holds `readable_planes`.
  void run(T* out, const T* in, int64_t planes, int64_t readable_planes) const {
    const int64_t in_size = readable_planes * plane_in(), taps = map->taps() + map->outputs();
    if (long_runs)
      parallel_for(0, planes * slabs, divide_up(kGrainElements, taps),
                   [&](int64_t first, int64_t last) { sum_runs(out, in, *map, first, last); });
    else if (shuffles.empty())
      parallel_for(0, planes * slabs * map->outputs(), divide_up(kGrainElements * map->outputs() / taps + 1, width),
                   [&](int64_t first, int64_t last) { mix_lines(out, in, in_size, *map, width, first, last); });
    else
      parallel_for(0, planes * slabs, divide_up(kGrainElements, taps),
                   [&](int64_t first, int64_t last) { shuffles.apply(out, in, in_size, first, last); });
  }
};

// Shrinks first and grows last, so that the innermost pass, which is the slowest, sees the fewest elements.
template <class T>
std::vector<Pass<T>> plan(const std::vector<AxisMap>& maps, int64_t planes, int64_t interleaved) {
  Dims sizes, order;
  for (const AxisMap& map : maps) sizes.push_back(map.inputs());
  const auto axes = static_cast<int64_t>(maps.size());
  for (int64_t axis = 0; axis < axes; ++axis)
    if (maps[axis].outputs() < sizes[axis]) order.push_back(axis);
  for (int64_t axis = axes - 1; axis >= 0; --axis)
    if (maps[axis].outputs() >= sizes[axis] && !maps[axis].is_identity()) order.push_back(axis);

  std::vector<Pass<T>> passes(order.size());
  for (size_t i = 0; i < order.size(); ++i) {
    const int64_t axis = order[i];
    Pass<T>& pass = passes[i];
    pass.map = &maps[axis];
    pass.slabs = checked_numel(IntArrayRef(sizes).slice(0, axis));
    pass.width = checked_numel(IntArrayRef(sizes).slice(axis + 1)) * interleaved;
    pass.long_runs = pass.width == 1 && has_long_runs(*pass.map);
    if (pass.width == 1 && !pass.long_runs && pays_to_tabulate(*pass.map, planes * pass.slabs))
      pass.shuffles = Shuffles<T>(*pass.map);
    sizes[axis] = pass.map->outputs();
  }
  return passes;
}

bool only_copies(const AxisMap& map) {
  for (int64_t output = 0; output < map.outputs(); ++output) {
    const ArrayRef<AxisMap::Run> runs = map.runs(output);
    if (runs.size() != 1 || runs[0].count != 1 || runs[0].weight != 1) return false;
  }
  return true;
}

// Padding and nearest neighbours only choose rows along the outer axes, which needs no pass of its own.
template <class T>
void copy_chosen_rows(T* out, const T* in, const std::vector<AxisMap>& maps, int64_t planes) {
  std::vector<int64_t> sources = {0};
  int64_t in_rows = 1;
  for (const AxisMap& map : std::span(maps).first(maps.size() - 1)) {
    for (const int64_t outer : std::exchange(sources, {}))
      for (int64_t output = 0; output < map.outputs(); ++output)
        sources.push_back(outer * map.inputs() + map.runs(output)[0].first);
    in_rows *= map.inputs();
  }
  const AxisMap& inner = maps.back();
  const Shuffles<T> shuffles(inner);
  parallel_for(0, planes * std::ssize(sources), divide_up(kGrainElements, inner.outputs()),
               [&](int64_t first, int64_t last) {
                 shuffles.apply_to_chosen(out, in, planes * in_rows * inner.inputs(), sources, in_rows, first, last);
               });
}

template <class T>
void resample_planes(T* out, const T* in, const std::vector<AxisMap>& maps, int64_t planes, int64_t interleaved) {
  if (interleaved == 1 && maps.size() > 1 && pays_to_tabulate(maps.back(), planes * maps[0].outputs()) &&
      std::all_of(maps.begin(), maps.end(), only_copies))
    return copy_chosen_rows(out, in, maps, planes);
  const std::vector<Pass<T>> passes = plan<T>(maps, planes, interleaved);
  int64_t largest = passes[0].plane_in(), between = 0;
  for (const Pass<T>& pass : passes) {
    largest = std::max(largest, pass.plane_out());
    if (&pass != &passes.back()) between = std::max(between, pass.plane_out());
  }
  const int64_t block = std::min(planes, divide_up(kBlockElements, largest)), buffer = block * between;
  parallel_for(0, planes, divide_up(kGrainElements, largest), [&](int64_t first, int64_t last) {
    const Scratch<T> buffers(buffer * static_cast<int64_t>(passes.size() - 1));
    for (int64_t plane = first; plane < last; plane += block) {
      const T* from = in + plane * passes[0].plane_in();
      for (size_t i = 0; i < passes.size(); ++i) {
        T* to = i + 1 == passes.size() ? out + plane * passes[i].plane_out() : buffers.data() + i * buffer;
        const int64_t count = std::min(block, last - plane);
        passes[i].run(to, from, count, i == 0 ? planes - plane : count);
        from = to;
      }
    }
  });
}

void resample_simd(const View& out, const View& in, const std::vector<AxisMap>& maps, int64_t planes,
                   int64_t interleaved) {
  if (out.dtype() == kFloat)
    resample_planes(out.as<float>(), in.as<float>(), maps, planes, interleaved);
  else
    resample_planes(out.as<double>(), in.as<double>(), maps, planes, interleaved);
}

}  // namespace
}  // namespace pullback::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {
namespace {

HWY_EXPORT(resample_simd);

void resample_on_cpu(const View& out, const View& in, const AxisMaps& maps, bool channels_last) {
  const size_t bytes = out.numel() * elementSize(out.dtype());
  if (bytes == 0) return;
  if (in.numel() == 0) {
    std::memset(out.data, 0, bytes);
  } else if (std::all_of(maps->begin(), maps->end(), [](const AxisMap& map) { return map.is_identity(); })) {
    std::memcpy(out.data, in.data, bytes);
  } else {
    const int64_t channels = checked_numel(in.sizes().slice(0, in.dim() - maps->size()));
    const int64_t interleaved = channels_last ? in.size(1) : 1;
    PULLBACK_FOR_TARGET(resample_simd)(out, in, *maps, channels / interleaved, interleaved);
  }
}

}  // namespace

PULLBACK_KERNEL(resample, resample_on_cpu);

}  // namespace pullback::kernels
#endif
