#pragma once

/// \file
/// Samplers for a loader on every rank. Its batch size is that of all the ranks together, and at least their number.
/// Each rank gets a consecutive share of the batch that one process would get, and shares differ by one at most.

#include "pullback/distributed/process_group.h"
#include "pullback/train/data/samplers.h"

namespace pullback::distributed {

/// For training. The order is that of rank 0, whatever the others' seeds, so starting an epoch is a collective. Every
/// rank gets the same number of batches: where the last has fewer examples than there are ranks, some are repeated.
class RandomSampler : public data::samplers::ShardedSampler {
 public:
  RandomSampler(size_t size, ProcessGroup group);
  void reset(std::optional<size_t> new_size = std::nullopt) override;
  std::optional<std::vector<size_t>> next(size_t batch_size) override;
  void save(serialize::OutputArchive& archive) const override;
  void load(serialize::InputArchive& archive) override;
  Share share() const override { return share_; }
  uint64_t agree_on_key(uint64_t own) override;

 private:
  size_t size_;
  data::samplers::RandomSampler whole_;
  ProcessGroup group_;
  Share share_;
};

/// For evaluation. Every example goes to exactly one rank, so some ranks may get one batch fewer than others.
class SequentialSampler : public data::samplers::ShardedSampler {
 public:
  SequentialSampler(size_t size, ProcessGroup group);
  void reset(std::optional<size_t> new_size = std::nullopt) override;
  std::optional<std::vector<size_t>> next(size_t batch_size) override;
  void save(serialize::OutputArchive& archive) const override;
  void load(serialize::InputArchive& archive) override;
  Share share() const override { return share_; }
  uint64_t agree_on_key(uint64_t own) override { return own; }

 private:
  data::samplers::SequentialSampler whole_;
  ProcessGroup group_;
  Share share_;
};

}  // namespace pullback::distributed
