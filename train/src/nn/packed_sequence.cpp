#include "pullback/train/nn/packed_sequence.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "nn/packing.h"
#include "pullback/engine/internal/op.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/shapes.h"
#include "pullback/ops/spatial.h"

namespace pullback::nn::utils::rnn {
namespace {

using Numbers = std::vector<int64_t>;

Numbers numbers_in(const char* what, const Tensor& list) {
  PULLBACK_CHECK(list.dim() == 1 && list.numel() > 0, ShapeError, "{} must be a vector that is not empty, but is {}.",
                 what, list);
  const Tensor numbers = list.to(kCPU, kLong).contiguous();
  return {numbers.data_ptr<int64_t>(), numbers.data_ptr<int64_t>() + numbers.numel()};
}

bool is_descending(const Numbers& numbers) { return std::is_sorted(numbers.begin(), numbers.end(), std::greater()); }

/// How many of the descending `numbers` exceed 0, 1, 2 and so on. It turns lengths into batch sizes, and back.
Numbers conjugate(const Numbers& numbers) {
  Numbers counts(numbers.front());
  for (const int64_t number : numbers)
    for (int64_t i = 0; i < number; ++i) ++counts[i];
  return counts;
}

/// Each packed row's place in a padded `[steps * batch, ...]`. `order` lists the batch from its longest sequence down.
Tensor padded_positions(const Numbers& batch_sizes, const Numbers& order, Device device) {
  Numbers positions;
  for (size_t step = 0; step < batch_sizes.size(); ++step)
    for (int64_t i = 0; i < batch_sizes[step]; ++i)
      positions.push_back(static_cast<int64_t>(step * order.size()) + order[i]);
  return tensor(positions).to(device);
}

Numbers unchanged_order(size_t count) {
  Numbers order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Tensor on_device_of(const Tensor& data, const Tensor& indices) {
  return indices.defined() ? indices.to(data.device()) : indices;
}

}  // namespace

PackedSequence::PackedSequence(Tensor data, Tensor batch_sizes, Tensor sorted_indices, Tensor unsorted_indices)
    : data_(std::move(data)),
      batch_sizes_(std::move(batch_sizes)),
      sorted_indices_(std::move(sorted_indices)),
      unsorted_indices_(std::move(unsorted_indices)) {
  PULLBACK_OP("PackedSequence", data_, or_cpu(batch_sizes_));
  PULLBACK_CHECK(batch_sizes_.is_cpu(), DeviceError, "batch_sizes must be on the CPU, but is {}.", batch_sizes_);
  if (!unsorted_indices_.defined()) unsorted_indices_ = invert_permutation(sorted_indices_);
  if (!sorted_indices_.defined()) sorted_indices_ = invert_permutation(unsorted_indices_);
}

PackedSequence PackedSequence::to(TensorOptions options) const {
  PULLBACK_ENTRY();
  const Tensor data = data_.to(options);
  return PackedSequence(data, batch_sizes_, on_device_of(data, sorted_indices_), on_device_of(data, unsorted_indices_));
}

PackedSequence PackedSequence::cpu() const { PULLBACK_FORWARD(to(kCPU)); }
PackedSequence PackedSequence::cuda() const { PULLBACK_FORWARD(to(kCUDA)); }
PackedSequence PackedSequence::pin_memory() const {
  PULLBACK_FORWARD(PackedSequence(data_.pin_memory(), batch_sizes_, sorted_indices_, unsorted_indices_));
}

Numbers rows_per_step(const PackedSequence& sequence) {
  Numbers rows = numbers_in("batch_sizes", sequence.batch_sizes());
  const int64_t total = sequence.data().dim() > 0 ? sequence.data().size(0) : 0;
  PULLBACK_CHECK(is_descending(rows) && rows.back() > 0 && rows.front() <= total &&
                     std::accumulate(rows.begin(), rows.end(), int64_t{0}) == total,
                 ShapeError,
                 "batch_sizes must be positive, never increase and add up to the rows of the data, {}, but is {}.",
                 sequence.data(), IntArrayRef(rows));
  for (const Tensor& indices : {sequence.sorted_indices(), sequence.unsorted_indices()})
    PULLBACK_CHECK(!indices.defined() || indices.numel() == rows.front(), ShapeError,
                   "there are {} sequences, but their indices are {}.", rows.front(), indices);
  return rows;
}

Tensor invert_permutation(const Tensor& permutation) {
  if (!permutation.defined()) return {};
  PULLBACK_OP("invert_permutation", permutation);
  return zeros_like(permutation).scatter_(0, permutation, arange(permutation.numel(), permutation.options()));
}

PackedSequence pack_padded_sequence(const Tensor& input, const Tensor& lengths, bool batch_first, bool enforce_sorted) {
  PULLBACK_OP("pack_padded_sequence", input, or_cpu(lengths));
  PULLBACK_CHECK(input.dim() >= 2, ShapeError, "the input must have steps and a batch, but is {}.", input);
  const Tensor padded = batch_first ? input.transpose(0, 1) : input;
  const Numbers given = numbers_in("lengths", lengths);
  PULLBACK_CHECK(lengths.numel() == padded.size(1), ShapeError,
                 "there are {} lengths for the {} sequences of the input {}. Check batch_first.", lengths.numel(),
                 padded.size(1), input);
  for (const int64_t length : given)
    PULLBACK_CHECK(length >= 1 && length <= padded.size(0), ValueError,
                   "each length must be from 1 to the input's {} steps, but one is {}.", padded.size(0), length);
  PULLBACK_CHECK(!enforce_sorted || is_descending(given), ValueError,
                 "the lengths {} are not in descending order. Sort the batch, or pass enforce_sorted = false.",
                 IntArrayRef(given));

  Numbers order = unchanged_order(given.size()), sorted;
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return given[a] > given[b]; });
  for (const int64_t position : order) sorted.push_back(given[position]);
  const Numbers batch_sizes = conjugate(sorted);
  return PackedSequence(padded.flatten(0, 1).index_select(0, padded_positions(batch_sizes, order, input.device())),
                        tensor(batch_sizes), enforce_sorted ? Tensor() : tensor(order).to(input.device()));
}

std::tuple<Tensor, Tensor> pad_packed_sequence(const PackedSequence& sequence, bool batch_first, double padding_value,
                                               std::optional<int64_t> total_length) {
  const Tensor& data = sequence.data();
  PULLBACK_OP("pad_packed_sequence", data);
  const Numbers batch_sizes = rows_per_step(sequence);
  const int64_t batch = batch_sizes.front(), longest = std::ssize(batch_sizes), steps = total_length.value_or(longest);
  PULLBACK_CHECK(steps >= longest, ValueError, "total_length, {}, is less than the longest sequence's {} steps.", steps,
                 longest);
  const bool reordered = sequence.sorted_indices().defined();
  const Numbers order = reordered ? numbers_in("sorted_indices", sequence.sorted_indices()) : unchanged_order(batch);

  Dims sizes = data.sizes();
  sizes[0] = checked_numel({steps, batch});
  const Tensor padded = data.new_full(sizes, padding_value)
                            .index_copy(0, padded_positions(batch_sizes, order, data.device()), data)
                            .unflatten(0, {steps, batch});
  const Tensor lengths = tensor(conjugate(batch_sizes));
  return {batch_first ? padded.transpose(0, 1) : padded,
          reordered ? lengths.index_select(0, sequence.unsorted_indices().cpu()) : lengths};
}

Tensor pad_sequence(TensorList sequences, bool batch_first, double padding_value, std::string_view padding_side) {
  PULLBACK_OP("pad_sequence", sequences);
  PULLBACK_CHECK(!sequences.empty(), ValueError, "there must be at least one sequence.");
  PULLBACK_CHECK(padding_side == "right" || padding_side == "left", ValueError,
                 "padding_side must be \"right\" or \"left\", but is \"{}\".", padding_side);
  int64_t longest = 0;
  for (const Tensor& sequence : sequences) {
    PULLBACK_CHECK(sequence.dim() > 0 && sequence.sizes().slice(1) == sequences[0].sizes().slice(1), ShapeError,
                   "sequences may differ only in their first dimension, but got {} and {}.", sequences[0], sequence);
    longest = std::max(longest, sequence.size(0));
  }
  std::vector<Tensor> padded;
  for (const Tensor& sequence : sequences) {
    Dims amounts(2 * sequence.dim());
    amounts[amounts.size() - (padding_side == "left" ? 2 : 1)] = longest - sequence.size(0);
    padded.push_back(constant_pad_nd(sequence, amounts, padding_value));
  }
  return stack(padded, batch_first ? 0 : 1);
}

PackedSequence pack_sequence(TensorList sequences, bool enforce_sorted) {
  PULLBACK_OP("pack_sequence", sequences);
  const Tensor padded = pad_sequence(sequences);
  Numbers lengths;
  for (const Tensor& sequence : sequences) lengths.push_back(sequence.size(0));
  return pack_padded_sequence(padded, tensor(lengths), false, enforce_sorted);
}

}  // namespace pullback::nn::utils::rnn

namespace pullback {

Tensor::Pair _pack_padded_sequence(const Tensor& input, const Tensor& lengths, bool batch_first) {
  PULLBACK_ENTRY();
  const nn::utils::rnn::PackedSequence packed = nn::utils::rnn::pack_padded_sequence(input, lengths, batch_first);
  return {packed.data(), packed.batch_sizes()};
}

Tensor::Pair _pad_packed_sequence(const Tensor& data, const Tensor& batch_sizes, bool batch_first,
                                  const Scalar& padding_value, int64_t total_length) {
  PULLBACK_ENTRY();
  return pad_packed_sequence(nn::utils::rnn::PackedSequence(data, batch_sizes), batch_first, padding_value.toDouble(),
                             total_length > 0 ? std::optional(total_length) : std::nullopt);
}

}  // namespace pullback
