#include "pullback/kernels/internal/optimizers.h"

#include <algorithm>
#include <new>
#include <utility>

#include "cpu/elementwise/tile.h"
#include "cpu/simd/simd_choice.h"
#include "entries/define_kernel.h"
#include "pullback/kernels/internal/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/nn/optimizers.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace pullback::kernels {
namespace HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Rule = StepCoefficients::Rule;

// A run of elements, in the type in which the step is computed.
template <class T>
struct Run {
  T* parameter;
  const T* gradient;
  T *velocity, *squares, *extra;
  int64_t count;
};

template <class T>
Run<T> run_of(const ParameterUpdate& update, T* parameter, const T* gradient, int64_t first, int64_t last) {
  const auto state = [&](const View& view) { return view ? view.as<T>() + first : nullptr; };
  return {parameter, gradient, state(update.velocity), state(update.squares), state(update.extra), last - first};
}

// Updates whole vectors from `i` on, and returns where it stopped. The tests of absent state are the same for every
// element, so they cost nothing beside the memory traffic and the division.
template <Rule kRule, class D>
int64_t update_vectors(D d, const StepCoefficients& c, const Run<hn::TFromD<D>>& run, int64_t i) {
  using T = hn::TFromD<D>;
  const auto [parameter, gradient, velocity, squares, extra, end] = run;
  const bool decays = c.weight_decay != 0, looks_ahead = c.lookahead != 0, nesterov = c.nesterov;
  const auto rate = hn::Set(d, static_cast<T>(c.rate)), weight_decay = hn::Set(d, static_cast<T>(c.weight_decay));
  const auto shrink = hn::Set(d, static_cast<T>(c.shrink)), momentum = hn::Set(d, static_cast<T>(c.momentum));
  const auto gradient_share = hn::Set(d, static_cast<T>(c.gradient_share));
  const auto square_decay = hn::Set(d, static_cast<T>(c.square_decay));
  const auto square_share = hn::Set(d, static_cast<T>(1 - c.square_decay));
  const auto root_scale = hn::Set(d, static_cast<T>(c.root_scale)), eps = hn::Set(d, static_cast<T>(c.eps));
  const auto lookahead = hn::Set(d, static_cast<T>(c.lookahead));

  for (const auto lanes = static_cast<int64_t>(hn::Lanes(d)); i + lanes <= end; i += lanes) {
    auto p = hn::LoadU(d, parameter + i), g = hn::LoadU(d, gradient + i);
    if (decays) g = hn::MulAdd(weight_decay, p, g);
    auto direction = g;
    if constexpr (kRule == Rule::Sgd) {
      if (velocity) {
        direction = hn::MulAdd(momentum, hn::LoadU(d, velocity + i), hn::Mul(gradient_share, g));
        hn::StoreU(direction, d, velocity + i);
        if (nesterov) direction = hn::MulAdd(momentum, direction, g);
      }
    } else if constexpr (kRule == Rule::Adagrad) {
      const auto sum = hn::MulAdd(g, g, hn::LoadU(d, squares + i));
      hn::StoreU(sum, d, squares + i);
      direction = hn::Div(g, hn::Add(hn::Sqrt(sum), eps));
    } else {
      auto square = hn::MulAdd(hn::Mul(square_share, g), g, hn::Mul(square_decay, hn::LoadU(d, squares + i)));
      hn::StoreU(square, d, squares + i);
      if constexpr (kRule == Rule::Adam) {
        auto mean = hn::MulAdd(momentum, hn::LoadU(d, velocity + i), hn::Mul(gradient_share, g));
        hn::StoreU(mean, d, velocity + i);
        if (looks_ahead) mean = hn::MulAdd(lookahead, hn::Sub(g, mean), mean);
        if (extra) {
          const auto greatest = hn::LoadU(d, extra + i);
          square = hn::IfThenElse(hn::Gt(greatest, square), greatest, square);
          hn::StoreU(square, d, extra + i);
        }
        p = hn::Mul(p, shrink);
        direction = hn::Div(mean, hn::MulAdd(hn::Sqrt(square), root_scale, eps));
      } else if constexpr (kRule == Rule::Adadelta) {
        const auto steps = hn::LoadU(d, extra + i);
        direction = hn::Mul(hn::Div(hn::Sqrt(hn::Add(steps, eps)), hn::Sqrt(hn::Add(square, eps))), g);
        hn::StoreU(hn::MulAdd(hn::Mul(square_share, direction), direction, hn::Mul(square_decay, steps)), d, extra + i);
      } else {
        if (extra) {
          const auto mean = hn::MulAdd(square_decay, hn::LoadU(d, extra + i), hn::Mul(square_share, g));
          hn::StoreU(mean, d, extra + i);
          // Rounding can take the variance of a steady gradient below zero.
          square = hn::NegMulAdd(mean, mean, square);
          square = hn::IfThenZeroElse(hn::Lt(square, hn::Zero(d)), square);
        }
        direction = hn::Div(g, hn::Add(hn::Sqrt(square), eps));
        if (velocity) {
          direction = hn::MulAdd(momentum, hn::LoadU(d, velocity + i), direction);
          hn::StoreU(direction, d, velocity + i);
        }
      }
    }
    hn::StoreU(hn::NegMulAdd(rate, direction, p), d, parameter + i);
  }
  return i;
}

// One lane rounds as many do, so no element's result depends on where a range is cut.
template <Rule kRule, class T>
void update_by(const StepCoefficients& c, const Run<T>& run) {
  const int64_t done = update_vectors<kRule>(hn::ScalableTag<T>(), c, run, 0);
  if (done < run.count) update_vectors<kRule>(hn::CappedTag<T, 1>(), c, run, done);
}

template <class T>
void update_run(const StepCoefficients& c, const Run<T>& run) {
  switch (c.rule) {
    case Rule::Sgd:
      return update_by<Rule::Sgd>(c, run);
    case Rule::Adam:
      return update_by<Rule::Adam>(c, run);
    case Rule::RmsProp:
      return update_by<Rule::RmsProp>(c, run);
    case Rule::Adagrad:
      return update_by<Rule::Adagrad>(c, run);
    case Rule::Adadelta:
      return update_by<Rule::Adadelta>(c, run);
  }
}

template <class T>
void update_directly(const ParameterUpdate& update, int64_t first, int64_t last) {
  update_run(update.coefficients,
             run_of(update, update.parameter.as<T>() + first, update.gradient.as<T>() + first, first, last));
}

void update_through_master(const ParameterUpdate& update, int64_t first, int64_t last) {
  constexpr int64_t kChunk = 1024;
  const ScalarType dtype = update.parameter.dtype();
  alignas(64) uint16_t rounded[kChunk];
  alignas(64) float widened[kChunk];
  for (; first < last; first += kChunk) {
    const int64_t count = std::min(kChunk, last - first);
    uint16_t* const parameter = update.parameter.as<uint16_t>() + first;
    float* const master = update.master.as<float>() + first;
    cast_run(rounded, dtype, master, kFloat, count);
    if (!std::equal(rounded, rounded + count, parameter)) {
      cast_run(widened, kFloat, parameter, dtype, count);
      for (int64_t i = 0; i < count; ++i)
        if (rounded[i] != parameter[i]) master[i] = widened[i];
    }
    cast_run(widened, kFloat, update.gradient.as<uint16_t>() + first, dtype, count);
    update_run(update.coefficients, run_of<float>(update, master, widened, first, first + count));
    cast_run(parameter, dtype, master, kFloat, count);
  }
}

void update_range(const ParameterUpdate& update, int64_t first, int64_t last) {
  if (update.master) return update_through_master(update, first, last);
  if (update.parameter.dtype() == kFloat) return update_directly<float>(update, first, last);
  update_directly<double>(update, first, last);
}

}  // namespace
}  // namespace HWY_NAMESPACE
}  // namespace pullback::kernels
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::kernels {
namespace {

HWY_EXPORT(update_range);

// Threads divide the elements in blocks, so that no two write to one cache line.
constexpr int64_t kBlock = 256;
constexpr int64_t kMinSharedBlocks = 128, kBlocksPerShare = 16, kMaxShares = 4096;

int64_t blocks_of(const ParameterUpdate& update) { return (update.parameter.numel() + kBlock - 1) / kBlock; }

bool parameters_may_overlap(ArrayRef<ParameterUpdate> updates) {
  if (updates.size() == 1) return false;
  std::vector<std::pair<uintptr_t, uintptr_t>> extents;
  try {
    extents.reserve(updates.size());
  } catch (const std::bad_alloc&) {
    return true;
  }
  for (const ParameterUpdate& update : updates) {
    const auto start = reinterpret_cast<uintptr_t>(update.parameter.data);
    extents.emplace_back(start, start + update.parameter.numel() * elementSize(update.parameter.dtype()));
  }
  std::sort(extents.begin(), extents.end());
  for (size_t i = 1; i < extents.size(); ++i)
    if (extents[i].first < extents[i - 1].second) return true;
  return false;
}

void update_blocks(const ParameterUpdate& update, int64_t first, int64_t last) {
  const int64_t start = std::max<int64_t>(first, 0) * kBlock, end = std::min(last * kBlock, update.parameter.numel());
  if (start < end) PULLBACK_FOR_TARGET(update_range)(update, start, end);
}

// A large parameter is divided as the products that use it are, so a thread finds its part in its own cache. The small
// ones are divided as if they were joined.
void update_together(ArrayRef<ParameterUpdate> updates) {
  int64_t blocks = 0, joined = 0;
  for (const ParameterUpdate& update : updates) {
    blocks += blocks_of(update);
    if (blocks_of(update) < kMinSharedBlocks) joined += blocks_of(update);
  }
  const int64_t shares = std::clamp<int64_t>(blocks / kBlocksPerShare, 1, kMaxShares);
  const auto update_shares = [&](int64_t first, int64_t last) {
    int64_t passed = 0;
    for (const ParameterUpdate& update : updates) {
      if (const int64_t count = blocks_of(update); count >= kMinSharedBlocks) {
        update_blocks(update, count * first / shares, count * last / shares);
      } else {
        update_blocks(update, joined * first / shares - passed, joined * last / shares - passed);
        passed += count;
      }
    }
  };
  if (blocks < kMinSharedBlocks) return update_shares(0, shares);
  if (!parameters_may_overlap(updates)) return parallel_for(0, shares, 1, update_shares);
  for (const ParameterUpdate& update : updates) update_together(update);
}

// Unlike `copy`, it runs where it is called and allocates nothing. The views have one shape and one dtype.
void copy_here(const View& to, const View& from, int64_t dim = 0, int64_t to_offset = 0, int64_t from_offset = 0) {
  if (to.dim() - dim > 2) {
    for (int64_t i = 0; i < to.size(dim); ++i)
      copy_here(to, from, dim + 1, to_offset + i * to.stride(dim), from_offset + i * from.stride(dim));
    return;
  }
  const int64_t width = elementSize(to.dtype()), last = to.dim() - 1;
  const auto plane = [&](const View& view, int64_t offset) {
    return Plane{view.as<char>() + offset * width, view.stride(last) * width, view.stride(dim) * width, view.dtype()};
  };
  copy_plane(plane(to, to_offset), plane(from, from_offset), dim < last ? to.size(dim) : 1, to.size(last));
}

void update_on_cpu(const std::vector<ParameterUpdate>& updates) {
  const ParameterUpdate* first = updates.data();
  for (const ParameterUpdate& update : updates) {
    if (!update.strided) continue;
    update_together({first, &update});
    copy_here(update.parameter, update.strided);
    update_together(update);
    copy_here(update.strided, update.parameter);
    first = &update + 1;
  }
  update_together({first, updates.data() + updates.size()});
}

}  // namespace

PULLBACK_KERNEL(update_parameters, update_on_cpu);

}  // namespace pullback::kernels
#endif
