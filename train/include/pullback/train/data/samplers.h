#pragma once

/// \file
/// Samplers, which order the examples of an epoch.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "pullback/engine/tensor.h"
#include "pullback/train/io/field.h"

#pragma GCC visibility push(default)
namespace pullback::data::samplers {

/// Decides which examples make up each batch of an epoch. For a checkpoint to repeat a sampler of your own, it must
/// draw its random numbers from the library.
template <class BatchRequest = std::vector<size_t>>
class Sampler {
 public:
  using BatchRequestType = BatchRequest;

  virtual ~Sampler() = default;
  /// Starts an epoch.
  virtual void reset(std::optional<size_t> new_size) = 0;
  /// Nothing once the epoch is over.
  virtual std::optional<BatchRequest> next(size_t batch_size) = 0;
  virtual void save(serialize::OutputArchive& archive) const = 0;
  virtual void load(serialize::InputArchive& archive) = 0;
};

/// The base of a request that is not a list of indices.
struct CustomBatchRequest {
  virtual ~CustomBatchRequest() = default;
  virtual size_t size() const = 0;
};

/// 0, 1, 2 and so on.
class SequentialSampler : public Sampler<> {
 public:
  explicit SequentialSampler(size_t size) : size_(size) {}
  void reset(std::optional<size_t> new_size = std::nullopt) override;
  std::optional<std::vector<size_t>> next(size_t batch_size) override;
  void save(serialize::OutputArchive& archive) const override;
  void load(serialize::InputArchive& archive) override;
  size_t index() const noexcept { return index_; }

 private:
  size_t size_;
  size_t index_ = 0;
};

/// Every index once, in a new order each epoch.
class RandomSampler : public Sampler<> {
 public:
  explicit RandomSampler(int64_t size, Dtype index_dtype = kInt64);
  void reset(std::optional<size_t> new_size = std::nullopt) override;
  std::optional<std::vector<size_t>> next(size_t batch_size) override;
  void save(serialize::OutputArchive& archive) const override;
  void load(serialize::InputArchive& archive) override;
  size_t index() const noexcept { return index_; }

 private:
  Tensor order_;
  size_t index_ = 0;
};

/// The base of samplers that give each of several processes a share of one batch. A loader's batch size, position and
/// random numbers are then those of the whole batches, and so the same for any number of processes.
class ShardedSampler : public Sampler<> {
 public:
  struct Share {
    size_t first = 0;  ///< Where it starts in the whole batch.
    size_t whole = 0;  ///< The examples in the whole batch.
  };

  /// Of the latest `next`.
  virtual Share share() const = 0;
  /// The key of the epoch that is starting, given the one that this process drew.
  virtual uint64_t agree_on_key(uint64_t own) = 0;
};

namespace detail {
void check_rank(size_t rank, size_t num_replicas);
}  // namespace detail

/// Gives each of several processes an equal share. With `allow_duplicates` the last share is filled up from the start;
/// without, the remainder is left out.
template <class BatchRequest = std::vector<size_t>>
class DistributedSampler : public Sampler<BatchRequest> {
 public:
  DistributedSampler(size_t size, size_t num_replicas = 1, size_t rank = 0, bool allow_duplicates = true)
      : size_(size), num_replicas_(num_replicas), rank_(rank), allow_duplicates_(allow_duplicates) {
    detail::check_rank(rank, num_replicas);
  }
  /// The number from which all the processes derive the same order.
  void set_epoch(size_t epoch) { epoch_ = epoch; }
  size_t epoch() const { return epoch_; }

 protected:
  size_t local_sample_count() const { return (size_ + (allow_duplicates_ ? num_replicas_ - 1 : 0)) / num_replicas_; }

  size_t size_, num_replicas_, rank_, epoch_ = 0;
  bool allow_duplicates_;
};

/// Gives each process a consecutive run of the indices.
class DistributedSequentialSampler : public DistributedSampler<> {
 public:
  using DistributedSampler::DistributedSampler;
  void reset(std::optional<size_t> new_size = std::nullopt) override;
  std::optional<std::vector<size_t>> next(size_t batch_size) override;
  void save(serialize::OutputArchive& archive) const override;
  void load(serialize::InputArchive& archive) override;
  /// The position in the epoch of all the processes together.
  size_t index() const noexcept { return rank_ * local_sample_count() + taken_; }

 private:
  size_t taken_ = 0;
};

/// Gives each process a run of one shuffled order, which follows from the epoch alone. Call `set_epoch` before each.
class DistributedRandomSampler : public DistributedSequentialSampler {
 public:
  DistributedRandomSampler(size_t size, size_t num_replicas = 1, size_t rank = 0, bool allow_duplicates = true);
  void reset(std::optional<size_t> new_size = std::nullopt) override;
  std::optional<std::vector<size_t>> next(size_t batch_size) override;
  void load(serialize::InputArchive& archive) override;

 private:
  void shuffle();

  Tensor order_;
};

/// A request for a number of examples.
struct BatchSize : CustomBatchRequest {
  explicit BatchSize(size_t size) : size_(size) {}
  size_t size() const noexcept override { return size_; }
  operator size_t() const noexcept { return size_; }

  size_t size_;
};

/// For a `StreamDataset`: asks for batches until `epoch_size` examples have been taken.
class StreamSampler : public Sampler<BatchSize> {
 public:
  explicit StreamSampler(size_t epoch_size) : epoch_size_(epoch_size) {}
  void reset(std::optional<size_t> new_size = std::nullopt) override;
  std::optional<BatchSize> next(size_t batch_size) override;
  void save(serialize::OutputArchive& archive) const override;
  void load(serialize::InputArchive& archive) override;

 private:
  size_t epoch_size_;
  size_t taken_ = 0;
};

}  // namespace pullback::data::samplers
#pragma GCC visibility pop
