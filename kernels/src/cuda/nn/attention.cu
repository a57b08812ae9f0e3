// Attention in linear memory: scores exist a tile at a time, in registers, and the gradients compute them again.
// A block writes one tile of one result, so no two blocks add to the same element and nothing needs atomics.

#include <cmath>
#include <utility>
#include <vector>

#include "cuda/common/teams.h"
#include "cuda/nn/cudnn_layers.h"
#include "cuda/nn/tiles.h"
#include "cuda/random/philox.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/attention.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/random.h"

namespace pullback::kernels::gpu {
namespace {

/// A matrix for each head of each sample. Without a view, they have no rows or columns.
template <class T>
struct Heads {
  Heads(const View& view) {
    if (!view) return;
    first = {view.as<T>(), view.size(2), view.size(3), view.stride(2), view.stride(3)};
    sample_stride = view.stride(0), head_stride = view.stride(1);
  }

  __device__ Matrix<T> of(int64_t sample, int64_t head) const {
    Matrix<T> matrix = first;
    matrix.data += sample * sample_stride + head * head_stride;
    return matrix;
  }

  Matrix<T> first{};
  int64_t sample_stride = 0, head_stride = 0;
};

/// Which tile a block has: its first row and column in one head's result.
struct Task {
  int64_t sample, head, top, left;
};

template <class T>
struct Tasks {
  Tasks(int64_t samples, int64_t head_count, int64_t rows, int64_t columns)
      : samples(samples),
        heads(head_count),
        down(divide_up(rows, kTileSide<T>)),
        across(divide_up(columns, kTileSide<T>)) {}

  Grid grid() const { return exact_grid(samples * heads.value() * down.value() * across.value()); }
  __device__ Task own() const {
    int64_t rest = blockIdx.x;
    const int64_t left = across.take(rest) * kTileSide<T>, top = down.take(rest) * kTileSide<T>,
                  head = heads.take(rest);
    return {rest, head, top, left};
  }

  int64_t samples;
  Divisor heads, down, across;
};

template <class T>
struct Problem {
  Problem(const Attention& given, const View& saved)
      : query(given.query),
        key(given.key),
        value(given.value),
        allowed(given.mask && given.mask.dtype() == kBool ? given.mask : View()),
        added(given.mask && given.mask.dtype() != kBool ? given.mask : View()),
        statistics(saved.as<T>()),
        heads(given.query.size(1)),
        group(heads / given.key.size(1)),
        scale(static_cast<T>(given.scale)),
        causal(given.causal),
        drops(given.dropout.p > 0),
        last_hit(last_hit_for(1 - given.dropout.p)),
        boost(static_cast<T>(given.dropout.boost())),
        philox_state(given.dropout.philox_state) {}

  __device__ int64_t queries() const { return query.first.rows; }
  __device__ int64_t keys() const { return key.first.rows; }
  /// The keys that a tile of queries may see.
  __device__ int64_t keys_for(int64_t top) const {
    return causal ? std::min(keys(), std::min(queries(), top + kTileSide<T>)) : keys();
  }
  /// The queries' highest scores, which their scales follow.
  __device__ T* peaks(int64_t sample, int64_t head) const {
    return statistics + (sample * heads + head) * 2 * queries();
  }

  /// Masks a tile of scores, whose rows are keys if `kByKey` and otherwise queries.
  template <bool kByKey>
  __device__ __forceinline__ void mask(Patch<T>& scores, int64_t sample, int64_t head, int64_t first_query,
                                       int64_t first_key) const {
    const bool all_seen = first_key + kTileSide<T> <= (causal ? std::min(keys(), first_query + 1) : keys());
    if (all_seen && first_query + kTileSide<T> <= queries() && !allowed.first.data && !added.first.data) return;
    const Matrix<bool> allows = allowed.of(sample, head);
    const Matrix<T> adds = added.of(sample, head);
    Patch<T>::for_each([&](int i, int j) {
      const int row = Patch<T>::top() + i, column = Patch<T>::left() + j;
      const int64_t q = first_query + (kByKey ? column : row), k = first_key + (kByKey ? row : column);
      if (q >= queries() || k >= keys() || (causal && k > q))
        scores[i][j] = kLowest<T>;
      else if (allows.data)
        scores[i][j] = allows(q, k) ? scores[i][j] : kLowest<T>;
      else if (adds.data)
        scores[i][j] = adds(q, k) == kLowest<T> ? kLowest<T> : scores[i][j] + adds(q, k);
    });
  }

  /// Which of this thread's weights dropout keeps: a bit for each key, in a run for each query.
  template <bool kByKey>
  __device__ unsigned kept(int64_t sample, int64_t head, int64_t first_query, int64_t first_key) const {
    constexpr int kSide = kPatchSide<T>;
    const int64_t row =
        (sample * heads + head) * queries() + first_query + (kByKey ? Patch<T>::left() : Patch<T>::top());
    const int64_t column = first_key + (kByKey ? Patch<T>::top() : Patch<T>::left());
    unsigned bits = 0;
#pragma unroll 1
    for (int q = 0; drops && q < kSide; ++q) {
      const int64_t start = (row + q) * keys() + column;
      const int lead = static_cast<int>(start % 4);
      unsigned hits = 0;
#pragma unroll 1
      for (int block = 0; 4 * block < lead + kSide; ++block) {
        const PhiloxBlock words = philox(philox_state, start / 4 + block);
#pragma unroll
        for (int k = 0; k < 4; ++k) hits |= (static_cast<int32_t>(words[k] >> 1) <= last_hit) << (4 * block + k);
      }
      bits |= (hits >> lead & ((1u << kSide) - 1)) << q * kSide;
    }
    return bits;
  }
  __device__ T after_dropout(T value, unsigned kept, int q, int k) const {
    return !drops ? value : kept >> (q * kPatchSide<T> + k) & 1 ? value * boost : 0;
  }

  Heads<T> query, key, value;
  Heads<bool> allowed;
  Heads<T> added;
  T* statistics;
  int64_t heads;
  Divisor group;  ///< The heads of queries that share a head of keys.
  T scale;
  bool causal, drops;
  int32_t last_hit;
  T boost;
  PhiloxState philox_state;
};

template <class T>
struct Workspace {
  Stage<T> stage;
  StagedRow<T> weights[kTileSide<T>];
};

/// Adds the product of a tile of weights and the corner of `values`, which has a row for each of the tile's columns.
template <class T>
__device__ __forceinline__ void mix(Patch<T>& sums, Workspace<T>& shared, const Patch<T>& weights,
                                    const Matrix<T>& values) {
  Stager<T> stager({values.data, std::min<int64_t>(values.rows, kTileSide<T>), values.columns, values.row_stride,
                    values.column_stride});
  __syncthreads();
  Patch<T>::for_each(
      [&](int i, int j) { shared.weights[Patch<T>::left() + j].values[Patch<T>::top() + i] = weights[i][j]; });
#pragma unroll 1
  for (int first = 0; first < kTileSide<T> && first < values.rows; first += kStageDepth) {
    if (first > 0) __syncthreads();
    const bool finite = stager.is_finite();
    stager.stage(shared.stage.right);
    // A hidden key has the weight zero, but zero times NaN is NaN.
    if (__syncthreads_and(finite))
      accumulate(sums, shared.weights + first, shared.stage.right);
    else
      accumulate(sums, shared.weights + first, shared.stage.right,
                 [](T weight, T value, T sum) { return weight == 0 ? sum : std::fma(weight, value, sum); });
  }
}

/// Merges over the half of a warp that holds a row of the tile.
template <class T, class Merge>
__device__ __forceinline__ T across_row(T value, Merge merge) {
#pragma unroll
  for (int bit = 1; bit < kThreadsAcross; bit *= 2) value = merge(value, __shfl_xor_sync(kAllLanes, value, bit));
  return value;
}

/// A query that has met nothing but masked keys must give them zero, not NaN.
template <class T>
__device__ T shift_for(T peak) {
  return peak == kLowest<T> ? 0 : peak;
}

template <class T>
__global__ void __launch_bounds__(kBlock, 1)
    attend_tiles(Heads<T> out, const __grid_constant__ Problem<T> problem, Tasks<T> tasks) {
  __shared__ Workspace<T> shared;
  constexpr int kSide = kPatchSide<T>;
  const Task task = tasks.own();
  const int64_t key_head = problem.group.quotient(task.head);
  const Matrix<T> queries = problem.query.of(task.sample, task.head).from(task.top, 0);
  const Matrix<T> keys = problem.key.of(task.sample, key_head), values = problem.value.of(task.sample, key_head);
  const auto larger = [](T a, T b) { return b > a ? b : a; };

  Patch<T> mixed;
  T peaks[kSide], totals[kSide] = {};
  for (T& peak : peaks) peak = kLowest<T>;
#pragma unroll 1
  for (int64_t first = 0; first < problem.keys_for(task.top); first += kTileSide<T>) {
    Patch<T> scores = pair_rows(shared.stage, queries, keys.from(first, 0), problem.scale);
    problem.template mask<false>(scores, task.sample, task.head, task.top, first);
#pragma unroll
    for (int i = 0; i < kSide; ++i) {
      T peak = peaks[i];
      for (const T score : scores.values[i]) peak = larger(peak, score);
      peak = across_row(peak, larger);
      const T shift = shift_for(peak), decay = std::exp(peaks[i] - shift);
      peaks[i] = peak, totals[i] *= decay;
      for (T& score : scores.values[i]) totals[i] += score = std::exp(score - shift);
      for (T& sum : mixed.values[i]) sum *= decay;
    }
    const unsigned kept = problem.template kept<false>(task.sample, task.head, task.top, first);
    Patch<T>::for_each([&](int i, int j) { scores[i][j] = problem.after_dropout(scores[i][j], kept, i, j); });
    mix(mixed, shared, scores, values.from(first, task.left));
  }

  T scales[kSide];
#pragma unroll
  for (int i = 0; i < kSide; ++i) {
    const T total = across_row(totals[i], [](T a, T b) { return a + b; });
    scales[i] = total == 0 ? 0 : 1 / total;
    const int row = Patch<T>::top() + i;
    if (task.left + Patch<T>::left() > 0 || row >= queries.rows) continue;
    T* const saved = problem.peaks(task.sample, task.head) + task.top + row;
    saved[0] = peaks[i], saved[problem.queries()] = scales[i];
  }
  Patch<T>::write(out.of(task.sample, task.head).from(task.top, task.left),
                  [&](int i, int j) { return mixed[i][j] * scales[i]; });
}

template <class T>
struct Backward : Problem<T> {
  /// Turns a tile of scores into its weights after dropout, and the weights' gradients into the scores'.
  template <bool kByKey>
  __device__ __forceinline__ void weigh(Patch<T>& scores, Patch<T>& grads, int64_t sample, int64_t head,
                                        int64_t first_query, int64_t first_key) const {
    this->template mask<kByKey>(scores, sample, head, first_query, first_key);
    const unsigned kept = this->template kept<kByKey>(sample, head, first_query, first_key);
    const int64_t count = this->queries();
    const T *const peaks = this->peaks(sample, head), *const means = mean_grads + (sample * this->heads + head) * count;
#pragma unroll
    for (int q = 0; q < kPatchSide<T>; ++q) {
      const int64_t query = std::min(first_query + (kByKey ? Patch<T>::left() : Patch<T>::top()) + q, count - 1);
      const T shift = shift_for(peaks[query]), scale = peaks[count + query], mean = means[query];
#pragma unroll
      for (int k = 0; k < kPatchSide<T>; ++k) {
        const int i = kByKey ? k : q, j = kByKey ? q : k;
        const T weight = std::exp(scores[i][j] - shift) * scale;
        scores[i][j] = this->after_dropout(weight, kept, q, k);
        grads[i][j] = weight == 0 ? 0 : (this->after_dropout(grads[i][j], kept, q, k) - mean) * weight;
      }
    }
  }

  Heads<T> grad;
  T* mean_grads;  ///< For each query, the weighted mean of its weights' gradients.
};

template <class T>
__global__ void __launch_bounds__(kBlock) average_gradients(const __grid_constant__ Backward<T> problem, Heads<T> out,
                                                            Divisor queries, Divisor heads, Teams teams) {
  int64_t sample = teams.line();
  const int64_t query = queries.take(sample), head = heads.take(sample);
  const bool has_query = teams.line() < teams.lines();
  const Matrix<T> grads = problem.grad.of(sample, head), results = out.of(sample, head);
  T total = 0;
#pragma unroll 4
  for (int64_t i = teams.member(); has_query && i < results.columns; i += teams.size())
    total = std::fma(grads(query, i), results(query, i), total);
  total = teams.sum(total);
  if (has_query && teams.member() == 0) problem.mean_grads[teams.line()] = total;
}

template <class T>
__global__ void __launch_bounds__(kBlock, 1)
    query_gradients(Heads<T> out, const __grid_constant__ Backward<T> problem, Tasks<T> tasks) {
  __shared__ Workspace<T> shared;
  const Task task = tasks.own();
  const int64_t key_head = problem.group.quotient(task.head);
  const Matrix<T> queries = problem.query.of(task.sample, task.head).from(task.top, 0);
  const Matrix<T> result_grads = problem.grad.of(task.sample, task.head).from(task.top, 0);
  const Matrix<T> keys = problem.key.of(task.sample, key_head), values = problem.value.of(task.sample, key_head);
  Patch<T> sums;
#pragma unroll 1
  for (int64_t first = 0; first < problem.keys_for(task.top); first += kTileSide<T>) {
    Patch<T> scores = pair_rows(shared.stage, queries, keys.from(first, 0), problem.scale);
    Patch<T> grads = pair_rows(shared.stage, result_grads, values.from(first, 0));
    problem.template weigh<false>(scores, grads, task.sample, task.head, task.top, first);
    mix(sums, shared, grads, keys.from(first, task.left));
  }
  Patch<T>::write(out.of(task.sample, task.head).from(task.top, task.left),
                  [&](int i, int j) { return sums[i][j] * problem.scale; });
}

template <class T>
__global__ void __launch_bounds__(kBlock, 1)
    key_and_value_gradients(Heads<T> key_grad, Heads<T> value_grad, const __grid_constant__ Backward<T> problem,
                            Tasks<T> tasks) {
  __shared__ Workspace<T> shared;
  const Task task = tasks.own();
  const bool has_keys = task.left < key_grad.first.columns, has_values = task.left < value_grad.first.columns;
  const Matrix<T> keys = problem.key.of(task.sample, task.head).from(task.top, 0);
  const Matrix<T> values = problem.value.of(task.sample, task.head).from(task.top, 0);
  Patch<T> key_sums, value_sums;
#pragma unroll 1
  for (int64_t head = task.head * problem.group.value(); head < (task.head + 1) * problem.group.value(); ++head)
#pragma unroll 1
    for (int64_t first = problem.causal ? task.top : 0; first < problem.queries(); first += kTileSide<T>) {
      const Matrix<T> queries = problem.query.of(task.sample, head).from(first, 0);
      const Matrix<T> result_grads = problem.grad.of(task.sample, head).from(first, 0);
      Patch<T> scores = pair_rows<T>(shared.stage, keys, queries, 1, problem.scale);
      Patch<T> grads = has_keys ? pair_rows(shared.stage, values, result_grads) : Patch<T>();
      problem.template weigh<true>(scores, grads, task.sample, head, first, task.top);
      if (has_values) mix(value_sums, shared, scores, result_grads.from(0, task.left));
      if (has_keys) mix(key_sums, shared, grads, queries.from(0, task.left));
    }
  if (has_keys)
    Patch<T>::write(key_grad.of(task.sample, task.head).from(task.top, task.left),
                    [&](int i, int j) { return key_sums[i][j] * problem.scale; });
  if (has_values)
    Patch<T>::write(value_grad.of(task.sample, task.head).from(task.top, task.left),
                    [&](int i, int j) { return value_sums[i][j]; });
}

template <class T>
Tasks<T> tiles_of(const View& result) {
  return {result.size(0), result.size(1), result.size(2), result.size(3)};
}

void attend_in_tiles(const View& out, const View& statistics, const Attention& attention) {
  visit_real(out.dtype(), [&]<class T> {
    const Tasks<T> tasks = tiles_of<T>(out);
    launch_grid(out.device(), attend_tiles<T>, tasks.grid(), Heads<T>(out), Problem<T>(attention, statistics), tasks);
  });
}

void differentiate_in_tiles(const View& query_grad, const View& key_grad, const View& value_grad, const View& grad,
                            const View& out, const View& statistics, const Attention& attention) {
  const Device device = out.device();
  const Teams teams(out.numel() / out.size(3), out.size(3), 1);
  const DeviceMemory mean_grads(device, teams.lines() * width_of(out));
  visit_real(out.dtype(), [&]<class T> {
    const Backward<T> problem{{attention, statistics}, grad, mean_grads.as<T>()};
    launch_grid(device, average_gradients<T>, teams.grid(), problem, Heads<T>(out), Divisor(out.size(2)),
                Divisor(out.size(1)), teams);
    if (query_grad) {
      const Tasks<T> tasks = tiles_of<T>(query_grad);
      launch_grid(device, query_gradients<T>, tasks.grid(), Heads<T>(query_grad), problem, tasks);
    }
    if (!key_grad && !value_grad) return;
    const bool keys_are_wider = !value_grad || (key_grad && key_grad.size(3) > value_grad.size(3));
    const Tasks<T> tasks = tiles_of<T>(keys_are_wider ? key_grad : value_grad);
    launch_grid(device, key_and_value_gradients<T>, tasks.grid(), Heads<T>(key_grad), Heads<T>(value_grad), problem,
                tasks);
  });
}

/// Float32 stand-ins for 16-bit operands, since the tiles are bound by arithmetic and would gain nothing from those.
class Widening {
 public:
  View of_input(const View& view) {
    const View wide = room_for(view);
    if (wide.data != view.data) kernels::copy(wide, view);
    return wide;
  }
  Attention of_inputs(Attention attention) {
    for (View* view : {&attention.query, &attention.key, &attention.value}) *view = of_input(*view);
    return attention;
  }
  /// `finish` then fills `view`.
  View of_result(const View& view) { return results_.emplace_back(view, room_for(view)).second; }
  void finish() const {
    for (const auto& [view, wide] : results_)
      if (wide.data != view.data) kernels::copy(view, wide);
  }

 private:
  View room_for(const View& view) {
    if (!view || !isReducedFloatingType(view.dtype())) return view;
    return memory_.emplace_back(view.sizes(), kFloat, view.device());
  }

  std::vector<Temporary> memory_;
  std::vector<std::pair<View, View>> results_;
};

}  // namespace

void attend(const View& out, const View& statistics, const Attention& attention) {
  if (cudnn_attention(out, statistics, attention)) return;
  Widening wide;
  attend_in_tiles(wide.of_result(out), statistics, wide.of_inputs(attention));
  wide.finish();
}
PULLBACK_CUDA_KERNEL(attend);

void attend_backward(const View& query_grad, const View& key_grad, const View& value_grad, const View& grad,
                     const View& out, const View& statistics, const Attention& attention) {
  if (cudnn_attention_backward(query_grad, key_grad, value_grad, grad, out, statistics, attention)) return;
  Widening wide;
  differentiate_in_tiles(wide.of_result(query_grad), wide.of_result(key_grad), wide.of_result(value_grad),
                         wide.of_input(grad), wide.of_input(out), statistics, wide.of_inputs(attention));
  wide.finish();
}
PULLBACK_CUDA_KERNEL(attend_backward);

}  // namespace pullback::kernels::gpu
