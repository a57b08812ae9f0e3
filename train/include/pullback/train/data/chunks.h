#pragma once

/// \file
/// `ChunkDataset`, for data that is read a file or a block at a time.

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "pullback/train/data/datasets.h"
#include "pullback/train/data/samplers.h"
#include "pullback/train/options.h"

#pragma GCC visibility push(default)
namespace pullback::data::datasets {

/// The base of a reader. Several preloaders call `read_chunk` at once.
template <class Example, class Chunk = std::vector<Example>>
class ChunkDataReader {
 public:
  using ExampleType = Example;
  using ChunkType = Chunk;

  virtual ~ChunkDataReader() = default;
  virtual ChunkType read_chunk(size_t chunk_index) = 0;
  virtual size_t chunk_count() = 0;
  virtual void reset() = 0;
};

struct ChunkDatasetOptions {
  ChunkDatasetOptions(size_t preloader_count, size_t batch_size, size_t cache_size = 2048,
                      size_t cross_chunk_shuffle_count = 1)
      : preloader_count_(preloader_count),
        batch_size_(batch_size),
        cache_size_(cache_size),
        cross_chunk_shuffle_count_(cross_chunk_shuffle_count) {}
  /// Threads that read ahead, each by one group of chunks.
  TORCH_ARG(size_t, preloader_count);
  TORCH_ARG(size_t, batch_size);
  /// At least the batch size. It has no other effect.
  TORCH_ARG(size_t, cache_size);
  /// How many chunks make a group, whose examples are shuffled together.
  TORCH_ARG(size_t, cross_chunk_shuffle_count);
};

namespace detail {

/// Reads groups of chunks ahead on threads, and hands them out in order.
class ChunkQueue {
 public:
  using Read = std::function<std::shared_ptr<void>(ArrayRef<size_t> chunks)>;

  ChunkQueue(const ChunkDatasetOptions& options, Read read);
  ~ChunkQueue();

  /// Ends the reads. Returns whether a load has given the next epoch its chunks.
  bool stop();
  /// Starts an epoch: over `chunks`, or else over the loaded ones.
  void start(std::optional<std::vector<size_t>> chunks);
  /// Throws unless an epoch has started, and this is the options' batch size.
  void check_request(size_t batch_size) const;
  /// Null at the end of the epoch.
  std::shared_ptr<void> next();

  /// The chunks that are left, with the latest group if it `is_unfinished`.
  void save(serialize::OutputArchive& archive, bool is_unfinished) const;
  void load(serialize::InputArchive& archive, size_t chunk_count);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace detail

/// Batches from chunks that threads read ahead. Their order follows from the samplers alone, however many threads there
/// are. Make it with `make_shared_dataset`.
template <class ChunkReader, class ChunkSampler = samplers::RandomSampler,
          class ExampleSampler = samplers::RandomSampler>
class ChunkDataset final : public StatefulDataset<ChunkDataset<ChunkReader, ChunkSampler, ExampleSampler>,
                                                  typename ChunkReader::BatchType, size_t> {
 public:
  using UnwrappedBatchType = typename ChunkReader::BatchType;
  using BatchType = std::optional<UnwrappedBatchType>;
  using BatchRequestType = size_t;
  using ChunkSamplerType = ChunkSampler;
  using ExampleSamplerType = ExampleSampler;

  /// `preprocess` may change each group of chunks, on the thread that read it.
  ChunkDataset(ChunkReader reader, ChunkSampler chunk_sampler, ExampleSampler example_sampler,
               const ChunkDatasetOptions& options, std::function<void(UnwrappedBatchType&)> preprocess = {})
      : reader_(std::move(reader)),
        chunk_sampler_(std::move(chunk_sampler)),
        example_sampler_(std::move(example_sampler)),
        batch_size_(options.batch_size()),
        queue_(options, [this, preprocess = std::move(preprocess)](ArrayRef<size_t> chunks) {
          auto examples = std::make_shared<UnwrappedBatchType>();
          for (const size_t chunk : chunks)
            for (auto&& example : reader_.read_chunk(chunk)) examples->push_back(std::move(example));
          if (preprocess) preprocess(*examples);
          return examples;
        }) {}

  BatchType get_batch(size_t batch_size) override {
    const std::lock_guard lock(mutex_);
    queue_.check_request(batch_size);
    while (batch_.size() < batch_size) {
      if (next_ < order_.size())
        batch_.push_back(std::move(group_->at(order_[next_++])));
      else if (!take_group())
        break;
    }
    return batch_.empty() ? BatchType() : std::exchange(batch_, {});
  }
  BatchType get_batch() { return get_batch(batch_size_); }

  void reset() override {
    const std::lock_guard lock(mutex_);
    batch_.clear(), order_.clear();
    if (queue_.stop()) return queue_.start(std::nullopt);
    reader_.reset();
    queue_.start(whole_epoch(chunk_sampler_, reader_.chunk_count()));
  }
  std::optional<size_t> size() const override { return std::nullopt; }
  ChunkSampler& chunk_sampler() { return chunk_sampler_; }

  /// The epoch after a load has the chunks that had not been used up.
  void save(serialize::OutputArchive& archive) const override {
    const std::lock_guard lock(mutex_);
    queue_.save(archive, next_ < order_.size());
  }
  void load(serialize::InputArchive& archive) override {
    const std::lock_guard lock(mutex_);
    queue_.load(archive, reader_.chunk_count());
  }

 private:
  template <class Sampler>
  static std::vector<size_t> whole_epoch(Sampler& sampler, size_t size) {
    std::vector<size_t> order;
    if (size == 0) return order;
    sampler.reset(size);
    while (const auto more = sampler.next(size)) order.insert(order.end(), more->begin(), more->end());
    return order;
  }

  bool take_group() {
    order_.clear(), next_ = 0;
    group_ = std::static_pointer_cast<UnwrappedBatchType>(queue_.next());
    if (group_) order_ = whole_epoch(example_sampler_, group_->size());
    return group_ != nullptr;
  }

  ChunkReader reader_;
  ChunkSampler chunk_sampler_;
  ExampleSampler example_sampler_;
  size_t batch_size_, next_ = 0;
  std::shared_ptr<UnwrappedBatchType> group_;
  std::vector<size_t> order_;
  UnwrappedBatchType batch_;  // Keeps its examples if a chunk cannot be read.
  mutable std::mutex mutex_;
  detail::ChunkQueue queue_;  // Last, so that its threads end before the reader dies.
};

}  // namespace pullback::data::datasets
#pragma GCC visibility pop
