#pragma once

/// \file
/// Padding and packing of sequences that differ in length.

#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>

#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback::nn::utils::rnn {

/// A batch of sequences without their padding: the first step of each, then the second of each that has one, and so on,
/// with the longest sequence first.
class PackedSequence {
 public:
  /// `batch_sizes`, int64 on the CPU, counts each step's rows. The indices are undefined if the batch came sorted.
  explicit PackedSequence(Tensor data, Tensor batch_sizes, Tensor sorted_indices = {}, Tensor unsorted_indices = {});

  const Tensor& data() const { return data_; }
  const Tensor& batch_sizes() const { return batch_sizes_; }
  /// Where each packed sequence stood in the batch, and the reverse.
  const Tensor& sorted_indices() const { return sorted_indices_; }
  const Tensor& unsorted_indices() const { return unsorted_indices_; }

  [[nodiscard]] PackedSequence to(TensorOptions options) const;
  [[nodiscard]] PackedSequence cpu() const;
  [[nodiscard]] PackedSequence cuda() const;
  [[nodiscard]] PackedSequence pin_memory() const;
  bool is_cuda() const { return data_.is_cuda(); }
  bool is_pinned() const { return data_.is_pinned(); }

 private:
  Tensor data_, batch_sizes_, sorted_indices_, unsorted_indices_;
};

/// The permutation that undoes it. An undefined one stays undefined.
Tensor invert_permutation(const Tensor& permutation);

/// Packs `[steps, batch, ...]`. With `enforce_sorted`, the lengths must not increase.
PackedSequence pack_padded_sequence(const Tensor& input, const Tensor& lengths, bool batch_first = false,
                                    bool enforce_sorted = true);
/// Undoes it, and also returns the lengths.
std::tuple<Tensor, Tensor> pad_packed_sequence(const PackedSequence& sequence, bool batch_first = false,
                                               double padding_value = 0,
                                               std::optional<int64_t> total_length = std::nullopt);

/// Stacks tensors `[steps, ...]` of different lengths, padded on the "right" or the "left".
Tensor pad_sequence(TensorList sequences, bool batch_first = false, double padding_value = 0,
                    std::string_view padding_side = "right");
/// Packs tensors `[steps, ...]` of different lengths.
PackedSequence pack_sequence(TensorList sequences, bool enforce_sorted = true);

}  // namespace pullback::nn::utils::rnn

namespace pullback {

/// The same for sorted batches, where the data and `batch_sizes` stand for a PackedSequence. A `total_length` below one
/// means the longest sequence's.
std::tuple<Tensor, Tensor> _pack_padded_sequence(const Tensor& input, const Tensor& lengths, bool batch_first);
std::tuple<Tensor, Tensor> _pad_packed_sequence(const Tensor& data, const Tensor& batch_sizes, bool batch_first,
                                                const Scalar& padding_value, int64_t total_length);

}  // namespace pullback
#pragma GCC visibility pop
