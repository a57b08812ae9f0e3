// Tiles of scores are kept transposed, keys by queries. Then keys and values are read where they lie, only a block of
// queries is ever packed, and the softmax runs down columns.
#include "pullback/kernels/internal/attention.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "cpu/gemm/block_copy.h"
#include "cpu/gemm/gemm.h"
#include "cpu/nn/attention_loops.h"
#include "cpu/reduce/lines.h"
#include "entries/define_kernel.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/non_finite.h"
#include "pullback/kernels/internal/random.h"
#include "pullback/kernels/internal/scratch.h"

namespace pullback::kernels {
namespace {

constexpr int64_t kMaxQueries = 64, kMaxKeys = 128;

template <class T>
MatrixRef<T> matrix_of(const View& view, int64_t sample, int64_t head) {
  if (!view) return {nullptr, 0, 0};
  return {view.as<T>() + sample * view.stride(0) + head * view.stride(1), view.stride(2), view.stride(3)};
}

struct Shape {
  explicit Shape(const Attention& attention)
      : heads(attention.query.size(1)),
        key_heads(attention.key.size(1)),
        queries(attention.query.size(2)),
        keys(attention.key.size(2)),
        depth(attention.query.size(3)),
        value_depth(attention.value.size(3)),
        // Narrow blocks follow a short causal diagonal more closely.
        block(attention.causal && queries <= 4 * kMaxQueries ? kMaxQueries / 2 : kMaxQueries),
        blocks(divide_up(queries, block)),
        causal(attention.causal) {}

  int64_t visible_keys(int64_t of_block) const {
    return causal ? std::min({keys, queries, (of_block + 1) * block}) : keys;
  }

  /// Roughly what a block of queries costs, in elementwise steps.
  int64_t block_work() const { return std::min(block, queries) * keys * (1 + (depth + value_depth) / 16); }

  int64_t heads, key_heads, queries, keys, depth, value_depth, block, blocks;
  bool causal;
};

/// Every `count`-th block of queries or tile of keys, from `index` on. Under a causal mask, stripes are about equal
/// work.
struct Stripe {
  int64_t index, count;
};

/// `c = alpha * weights * b`, plus `c` if `adds`, where a weight of zero leaves out its row of `b`, whatever that
/// holds.
template <class T>
void mix_past_non_finite(int64_t rows, int64_t columns, int64_t depth, T alpha, MatrixRef<const T> weights,
                         MatrixRef<const T> b, bool adds, MatrixRef<T> c) {
  for (int64_t i = 0; i < rows; ++i)
    for (int64_t j = 0; j < columns; ++j) {
      T sum = 0;
      for (int64_t k = 0; k < depth; ++k)
        if (weights(i, k) != 0) sum += weights(i, k) * b(k, j);
      c(i, j) = alpha * sum + (adds ? c(i, j) : 0);
    }
}

/// One thread's working memory, and the block of queries that it is on. A hidden key has the weight zero, but zero
/// times NaN is NaN; so a `careful` worker leaves such keys and their values out.
template <class T>
class Worker {
 public:
  Worker(const Attention& attention, const Shape& shape, bool careful)
      : attention_(attention),
        shape_(shape),
        careful_(careful),
        loops_(attention_loops(T())),
        memory_(kMaxQueries * (shape.depth + 2 * shape.value_depth + 3 * kMaxKeys + 3)) {}

  void forward(int64_t sample, int64_t head, int64_t block, const View& out, const View& statistics) {
    begin(sample, head, block, statistics);
    if (is_lone()) width_ = 1;
    T* mixed = by_value_;
    std::fill_n(peaks_, width_, -kInfinity);
    std::fill_n(scales_, width_, 0);
    for (int64_t first = 0; first < visible_keys_; first += kMaxKeys) {
      const int64_t keys = score(first);
      loops_.absorb(scores_, keys, width_, peaks_, scales_, mixed, first > 0 ? shape_.value_depth : 0);
      if (draw_dropout(first, keys)) drop(scores_, keys);
      if (careful_ && !is_finite(value_, first, keys, shape_.value_depth))
        mix_past_non_finite<T>(queries_, shape_.value_depth, keys, 1, tile(scores_).transposed(), value_.from(first, 0),
                               first > 0, {mixed, 1, width_});
      else
        serial_gemm<T>(shape_.value_depth, width_, keys, 1, value_.from(first, 0).transposed(), tile(scores_),
                       first > 0, mixed, width_);
    }
    const MatrixRef<T> rows = matrix_of<T>(out, sample, head).from(first_query_, 0);
    loops_.normalize(mixed, shape_.value_depth, width_, scales_);
    std::copy_n(peaks_, queries_, saved_peaks_);
    std::copy_n(scales_, queries_, saved_scales_);
    copy_block<T>(rows.data, mixed, {{queries_, rows.row_stride, 1}, {shape_.value_depth, rows.column_stride, width_}});
  }

  /// Adds to the three gradients what the block and one stripe of the tiles of keys give.
  void backward(int64_t sample, int64_t head, int64_t block, Stripe tiles, MatrixRef<T> query_grad,
                MatrixRef<T> key_grad, MatrixRef<T> value_grad, const View& grad, const View& out,
                const View& statistics) {
    if (tiles.index * kMaxKeys >= shape_.visible_keys(block)) return;
    begin(sample, head, block, statistics);
    if (is_lone()) std::fill_n(scores_, kMaxKeys * width_, 0);
    const auto grads = matrix_of<const T>(grad, sample, head).from(first_query_, 0);
    const auto results = matrix_of<const T>(out, sample, head).from(first_query_, 0);
    const int64_t depth = shape_.depth, value_depth = shape_.value_depth;
    const auto scale = static_cast<T>(attention_.scale);
    pack(by_value_, grads, value_depth);
    pack(results_, results, value_depth);
    std::fill_n(peaks_, 2 * kMaxQueries, 0);
    std::copy_n(saved_peaks_, queries_, peaks_);
    std::copy_n(saved_scales_, queries_, scales_);
    loops_.direct(mean_grads_, by_value_, results_, value_depth, width_);

    for (int64_t first = tiles.index * kMaxKeys; first < visible_keys_; first += tiles.count * kMaxKeys) {
      const int64_t keys = score(first);
      serial_gemm<T>(keys, width_, value_depth, 1, value_.from(first, 0), tile(by_value_), 0, score_grads_, width_);
      const bool drops = draw_dropout(first, keys);
      if (drops) drop(score_grads_, keys);
      loops_.weigh(scores_, score_grads_, keys, width_, peaks_, scales_, mean_grads_);
      for (int64_t i = 0; careful_ && i < keys * width_; ++i)
        if (scores_[i] == 0) score_grads_[i] = 0;
      if (drops) drop(scores_, keys);
      if (value_grad.data)
        serial_gemm<T>(keys, value_depth, queries_, 1, tile(scores_), grads, 1, &value_grad(first, 0),
                       value_grad.row_stride);
      if (key_grad.data)
        serial_gemm<T>(keys, depth, queries_, scale, tile(score_grads_), query_, 1, &key_grad(first, 0),
                       key_grad.row_stride);
      if (query_grad.data && careful_ && !is_finite(key_, first, keys, depth))
        mix_past_non_finite<T>(queries_, depth, keys, scale, tile(score_grads_).transposed(), key_.from(first, 0),
                               /*adds=*/true, query_grad.from(first_query_, 0));
      else if (query_grad.data)
        serial_gemm<T>(queries_, depth, keys, scale, tile(score_grads_).transposed(), key_.from(first, 0), 1,
                       &query_grad(first_query_, 0), query_grad.row_stride);
    }
  }

 private:
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();

  MatrixRef<const T> tile(const T* data) const { return {data, width_, 1}; }

  static bool is_finite(MatrixRef<const T> rows, int64_t first, int64_t count, int64_t depth) {
    for (int64_t row = first; row < first + count; ++row)
      for (int64_t i = 0; i < depth; ++i)
        if (!std::isfinite(rows(row, i))) return false;
    return true;
  }

  /// One query, as in decoding, would fill one lane of the products' vectors, so they run along the depth instead.
  bool is_lone() const { return queries_ == 1; }

  void begin(int64_t sample, int64_t head, int64_t block, const View& statistics) {
    const int64_t key_head = head / (shape_.heads / shape_.key_heads);
    sample_ = sample, head_ = head, first_query_ = block * shape_.block;
    queries_ = std::min(shape_.block, shape_.queries - first_query_), width_ = round_up(queries_, loops_.lanes);
    visible_keys_ = shape_.visible_keys(block);
    query_ = matrix_of<const T>(attention_.query, sample, head).from(first_query_, 0);
    key_ = matrix_of<const T>(attention_.key, sample, key_head);
    value_ = matrix_of<const T>(attention_.value, sample, key_head);
    saved_peaks_ = statistics.as<T>() + (sample * shape_.heads + head) * 2 * shape_.queries + first_query_;
    saved_scales_ = saved_peaks_ + shape_.queries;
    if (!is_lone()) pack(by_depth_, query_, shape_.depth);
  }

  /// Transposes the block's rows into a tile, whose spare columns are zero.
  void pack(T* to, MatrixRef<const T> rows, int64_t depth) const {
    if (width_ > queries_) std::fill_n(to, depth * width_, 0);
    copy_block(to, rows.data, {{queries_, 1, rows.row_stride}, {depth, width_, rows.column_stride}});
  }

  /// Fills the tile of masked scores that starts at key `first`, and says how many keys it has.
  int64_t score(int64_t first) const {
    const int64_t keys = std::min(kMaxKeys, visible_keys_ - first);
    serial_gemm<T>(keys, is_lone() ? 1 : width_, shape_.depth, static_cast<T>(attention_.scale), key_.from(first, 0),
                   is_lone() ? query_.transposed() : tile(by_depth_), 0, scores_, width_);
    if (attention_.causal)
      for (int64_t j = std::max<int64_t>(0, first_query_ - first); j < keys; ++j)
        std::fill_n(scores_ + j * width_, first + j - first_query_, -kInfinity);
    if (!attention_.mask) return keys;
    // A table, because a branch on each element of a mask would often be guessed wrong.
    static constexpr T kOffsets[] = {-kInfinity, 0};
    if (attention_.mask.dtype() == kBool)
      add_mask<bool>(first, keys, [](bool allowed) { return kOffsets[allowed]; });
    else
      add_mask<T>(first, keys, [](T offset) { return offset; });
    return keys;
  }

  /// Fills the tile of dropout's factors that starts at key `first`, if there is any dropout.
  bool draw_dropout(int64_t first, int64_t keys) const {
    const AttentionDropout& dropout = attention_.dropout;
    if (dropout.p == 0) return false;
    const int32_t last_hit = last_hit_for(1 - dropout.p);
    const T factors[] = {0, static_cast<T>(dropout.boost())};
    if (width_ > queries_) std::fill_n(factors_, keys * width_, 0);
    for (int64_t i = 0; i < queries_; ++i) {
      const int64_t start =
          ((sample_ * shape_.heads + head_) * shape_.queries + first_query_ + i) * shape_.keys + first;
      uint32_t words[kMaxKeys + 32];
      philox_blocks(dropout.philox_state, start / 4, round_up(start % 4 + keys, 32) / 4, words);
      for (int64_t j = 0; j < keys; ++j)
        factors_[j * width_ + i] = factors[static_cast<int32_t>(words[start % 4 + j] >> 1) <= last_hit];
    }
    return true;
  }

  void drop(T* tile, int64_t keys) const { loops_.multiply(tile, factors_, keys * width_); }

  template <class Element, class Offset>
  void add_mask(int64_t first, int64_t keys, Offset offset_of) const {
    const auto mask = matrix_of<const Element>(attention_.mask, sample_, head_).from(first_query_, first);
    for (int64_t i = 0, width = width_; i < queries_; ++i)
      for (int64_t j = 0; j < keys; ++j) scores_[j * width + i] += offset_of(mask(i, j));
    for (int64_t i = 0; careful_ && i < queries_; ++i)
      for (int64_t j = 0; j < keys; ++j)
        if (offset_of(mask(i, j)) == -kInfinity) scores_[j * width_ + i] = -kInfinity;
  }

  const Attention& attention_;
  const Shape& shape_;
  const bool careful_;
  const AttentionLoops<T> loops_;

  const Scratch<T> memory_;
  T* const peaks_ = memory_.data();
  T* const scales_ = peaks_ + kMaxQueries;
  T* const mean_grads_ = scales_ + kMaxQueries;
  T* const scores_ = mean_grads_ + kMaxQueries;
  T* const score_grads_ = scores_ + kMaxQueries * kMaxKeys;
  T* const factors_ = score_grads_ + kMaxQueries * kMaxKeys;
  T* const by_depth_ = factors_ + kMaxQueries * kMaxKeys;            // The queries.
  T* const by_value_ = by_depth_ + kMaxQueries * shape_.depth;       // The results, or their gradients.
  T* const results_ = by_value_ + kMaxQueries * shape_.value_depth;  // Beside their gradients.

  int64_t sample_ = 0, head_ = 0, first_query_ = 0, queries_ = 0, width_ = 0, visible_keys_ = 0;
  MatrixRef<const T> query_{}, key_{}, value_{};
  T *saved_peaks_ = nullptr, *saved_scales_ = nullptr;
};

bool may_hide_non_finite(const Attention& attention) {
  return (attention.causal || attention.mask) && !(all_finite.cpu(attention.key) && all_finite.cpu(attention.value));
}

void forward_in_tiles(const View& out, const View& statistics, const Attention& attention, bool careful) {
  const Shape shape(attention);
  visit_real(out.dtype(), [&]<class T> {
    for_each_piece(out.size(0) * shape.heads * shape.blocks, shape.block_work(), [&](int64_t first, int64_t last) {
      Worker<T> worker(attention, shape, careful);
      for (int64_t task = first; task < last; ++task) {
        // Early and late blocks take turns, which evens out the work under a causal mask.
        const int64_t head = task / shape.blocks, turn = task % shape.blocks;
        worker.forward(head / shape.heads, head % shape.heads, turn % 2 ? shape.blocks - 1 - turn / 2 : turn / 2, out,
                       statistics);
      }
    });
  });
}

// The result is searched first, since a cache of keys is far larger.
void forward_on_cpu(const View& out, const View& statistics, const Attention& attention) {
  forward_in_tiles(out, statistics, attention, false);
  if ((attention.causal || attention.mask) && !all_finite.cpu(out) && may_hide_non_finite(attention))
    forward_in_tiles(out, statistics, attention, true);
}

template <class T>
void clear_rows(MatrixRef<T> rows, int64_t first, int64_t last, int64_t depth) {
  for (int64_t row = first; rows.data && row < last; ++row) std::fill_n(&rows(row, 0), depth, 0);
}

/// Enough stripes to keep many threads busy, while a block meets enough tiles to repay packing it. They fix the order
/// of the sums, so they depend on the shape alone.
int64_t count_stripes(const Shape& shape, int64_t samples) {
  constexpr int64_t kEnoughTasks = 32, kMinTiles = 4;
  const int64_t most = std::min({divide_up(kEnoughTasks, samples * shape.key_heads),
                                 shape.heads / shape.key_heads * shape.blocks, shape.keys / (kMinTiles * kMaxKeys)});
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(most, 1)));
}

/// A head of keys and the queries that use it are both cut into stripes. In each round every stripe of queries meets
/// another stripe of keys, so no two tasks add to one gradient, nothing is computed twice, and no sum needs a buffer.
void backward_on_cpu(const View& query_grad, const View& key_grad, const View& value_grad, const View& grad,
                     const View& out, const View& statistics, const Attention& attention) {
  const Shape shape(attention);
  const int64_t group = shape.heads / shape.key_heads, stripes = count_stripes(shape, out.size(0));
  const bool careful = may_hide_non_finite(attention);
  const auto run_task = [&]<class T>(Worker<T>& worker, int64_t task, int64_t round) {
    const int64_t stripe = task % stripes, sample = task / stripes / shape.key_heads;
    const int64_t key_head = task / stripes % shape.key_heads;
    const auto keys = matrix_of<T>(key_grad, sample, key_head), values = matrix_of<T>(value_grad, sample, key_head);
    for (int64_t key = stripe * kMaxKeys; round == 0 && key < shape.keys; key += stripes * kMaxKeys) {
      clear_rows(keys, key, std::min(key + kMaxKeys, shape.keys), shape.depth);
      clear_rows(values, key, std::min(key + kMaxKeys, shape.keys), shape.value_depth);
    }
    for (int64_t turn = stripe; turn < group * shape.blocks; turn += stripes) {
      const int64_t head = key_head * group + turn / shape.blocks, block = turn % shape.blocks;
      const auto queries = matrix_of<T>(query_grad, sample, head);
      if (round == 0)
        clear_rows(queries, block * shape.block, std::min((block + 1) * shape.block, shape.queries), shape.depth);
      worker.backward(sample, head, block, {(stripe + round) % stripes, stripes}, queries, keys, values, grad, out,
                      statistics);
    }
  };
  const int64_t tasks = out.size(0) * shape.key_heads * stripes;
  const int64_t work = divide_up(group * shape.blocks * shape.block_work(), stripes * stripes);
  visit_real(out.dtype(), [&]<class T> {
    for (int64_t round = 0; round < stripes; ++round)
      for_each_piece(tasks, work, [&](int64_t first, int64_t last) {
        Worker<T> worker(attention, shape, careful);
        for (int64_t task = first; task < last; ++task) run_task(worker, task, round);
      });
  });
}

}  // namespace

PULLBACK_KERNEL(attend, forward_on_cpu);
PULLBACK_KERNEL(attend_backward, backward_on_cpu);

}  // namespace pullback::kernels
