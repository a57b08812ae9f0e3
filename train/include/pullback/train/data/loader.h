#pragma once

/// \file
/// Data loaders, which make batches from a dataset on worker threads.

#include <chrono>
#include <cstddef>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "pullback/train/data/samplers.h"
#include "pullback/train/options.h"

#pragma GCC visibility push(default)
namespace pullback::data {

struct DataLoaderOptions {
  DataLoaderOptions() = default;
  DataLoaderOptions(size_t batch_size) : batch_size_(batch_size) {}
  TORCH_ARG(size_t, batch_size) = 1;
  /// Threads that make batches ahead of the loop. With none, the loop's own thread makes them.
  TORCH_ARG(size_t, workers) = 0;
  /// How many batches may be made ahead; twice the workers unless set.
  TORCH_ARG(std::optional<size_t>, max_jobs);
  /// How long the loop waits for a worker before it throws.
  TORCH_ARG(std::optional<std::chrono::milliseconds>, timeout);
  /// When false, batches come as they are ready, and a position within an epoch cannot be saved.
  TORCH_ARG(bool, enforce_ordering) = true;
  /// Leaves out a last batch that is short.
  TORCH_ARG(bool, drop_last) = false;
};

/// The options with their defaults filled in.
struct FullDataLoaderOptions {
  explicit FullDataLoaderOptions(const DataLoaderOptions& options);

  size_t batch_size, workers, max_jobs;
  std::optional<std::chrono::milliseconds> timeout;
  bool enforce_ordering, drop_last;
};

namespace detail {

/// A dataset and its sampler, with their types erased.
class BatchSource {
 public:
  struct Request {
    size_t examples = 0;
    /// Makes the batch, or null at the end of a stateful dataset. It is empty once the sampler has run out.
    std::function<std::shared_ptr<void>(size_t worker)> make;
    /// The examples' places in the dataset, where the sampler gives those.
    std::vector<size_t> indices{};
  };

  virtual ~BatchSource() = default;
  virtual bool is_stateful() const = 0;
  virtual std::optional<size_t> size() const = 0;
  /// The sampler, if it is of this kind.
  virtual samplers::ShardedSampler* sharded() { return nullptr; }
  virtual void restart() = 0;
  virtual Request request(size_t batch_size) = 0;
};

template <class Dataset, class Sampler>
struct SampledSource final : BatchSource {
  SampledSource(Dataset dataset, Sampler sampler, size_t workers)
      : sampler(std::move(sampler)), known_size(dataset.size()) {
    // Even a lone worker gets a copy: the copy constructor is where a dataset opens what each worker needs.
    datasets.reserve(workers);
    if constexpr (std::is_copy_constructible_v<Dataset>)
      while (datasets.size() < workers) datasets.push_back(dataset);
    if (datasets.empty()) datasets.push_back(std::move(dataset));
  }
  bool is_stateful() const override { return false; }
  std::optional<size_t> size() const override { return known_size; }
  samplers::ShardedSampler* sharded() override {
    if constexpr (std::is_base_of_v<samplers::ShardedSampler, Sampler>) return &sampler;
    return nullptr;
  }
  void restart() override { sampler.reset(std::nullopt); }
  Request request(size_t batch_size) override {
    auto wanted = sampler.next(batch_size);
    if (!wanted) return {};
    const size_t examples = wanted->size();
    std::vector<size_t> indices;
    if constexpr (std::is_same_v<decltype(wanted), std::optional<std::vector<size_t>>>) indices = *wanted;
    return {examples,
            [this, wanted = std::move(*wanted)](size_t worker) mutable -> std::shared_ptr<void> {
              Dataset& dataset = datasets[worker % datasets.size()];
              return std::make_shared<typename Dataset::BatchType>(dataset.get_batch(std::move(wanted)));
            },
            std::move(indices)};
  }

  std::vector<Dataset> datasets;
  Sampler sampler;
  std::optional<size_t> known_size;
};

template <class Dataset>
struct StatefulSource final : BatchSource {
  explicit StatefulSource(Dataset dataset) : dataset(std::move(dataset)) {}
  bool is_stateful() const override { return true; }
  std::optional<size_t> size() const override { return std::nullopt; }
  void restart() override { dataset.reset(); }
  Request request(size_t batch_size) override {
    return {batch_size, [this, batch_size](size_t) -> std::shared_ptr<void> {
              auto batch = dataset.get_batch(batch_size);
              return batch ? std::make_shared<typename Dataset::BatchType::value_type>(std::move(*batch)) : nullptr;
            }};
  }

  Dataset dataset;
};

class Loader;
class Pass;

/// A place in one pass over a loader. The pass ends, and its workers with it, when its last cursor dies.
class Cursor {
 public:
  Cursor() = default;
  explicit Cursor(std::shared_ptr<Pass> pass) : pass_(std::move(pass)) {}
  bool at_end() const;
  void* batch() const;
  void advance() const;
  bool operator==(const Cursor& other) const { return pass_ == other.pass_ || (at_end() && other.at_end()); }

 private:
  std::shared_ptr<Pass> pass_;
};

/// All of a loader that does not depend on its types.
class LoaderHandle {
 public:
  LoaderHandle(const LoaderHandle&) = delete;
  virtual ~LoaderHandle();

  const FullDataLoaderOptions& options() const noexcept;
  /// Ends every pass, and waits for the workers.
  void join();
  /// The position. Saved inside the loop, it makes the first `begin` after a load go on with the next batch.
  void save(serialize::OutputArchive& archive) const;
  void load(serialize::InputArchive& archive);

 protected:
  LoaderHandle(std::unique_ptr<BatchSource> source, const DataLoaderOptions& options);
  Cursor start();
  BatchSource& source() const;

 private:
  std::shared_ptr<Loader> loader_;
};

/// Throws if there is none.
size_t required_size(std::optional<size_t> size);
/// Throws if there are too many.
size_t checked_workers(const DataLoaderOptions& options);

}  // namespace detail

/// A place in one epoch of a loader. Its copies move together.
template <class Batch>
class Iterator {
 public:
  using iterator_category = std::input_iterator_tag;
  using value_type = Batch;
  using difference_type = std::ptrdiff_t;
  using pointer = Batch*;
  using reference = Batch&;

  Iterator() = default;
  explicit Iterator(detail::Cursor cursor) : cursor_(std::move(cursor)) {}
  [[gnu::always_inline]] Batch& operator*() const { return *operator->(); }
  [[gnu::always_inline]] Batch* operator->() const { return static_cast<Batch*>(cursor_.batch()); }
  [[gnu::always_inline]] Iterator& operator++() { return cursor_.advance(), *this; }
  [[gnu::always_inline]] void operator++(int) { cursor_.advance(); }
  bool operator==(const Iterator& other) const { return cursor_ == other.cursor_; }

 private:
  detail::Cursor cursor_;
};

/// Batches for a range-based `for`. Their order, and what is drawn at random while they are made, follow from the seed
/// alone, whatever the number of workers. What a worker throws is rethrown in the loop, at its batch's turn.
template <class Dataset, class Batch, class BatchRequest>
class DataLoaderBase : public detail::LoaderHandle {
 public:
  using BatchType = Batch;
  using BatchRequestType = BatchRequest;

  /// Starts an epoch. An iterator of an earlier one goes on from its own place when it is next used.
  [[gnu::always_inline]] Iterator<Batch> begin() { return Iterator<Batch>(start()); }
  Iterator<Batch> end() { return {}; }

 protected:
  using LoaderHandle::LoaderHandle;
};

/// A loader whose sampler picks the examples.
template <class Dataset, class Sampler>
class StatelessDataLoader
    : public DataLoaderBase<Dataset, typename Dataset::BatchType, typename Sampler::BatchRequestType> {
  using Source = detail::SampledSource<Dataset, Sampler>;

 public:
  StatelessDataLoader(Dataset dataset, Sampler sampler, const DataLoaderOptions& options)
      : StatelessDataLoader::DataLoaderBase(
            std::make_unique<Source>(std::move(dataset), std::move(sampler), detail::checked_workers(options)),
            options) {}
  /// For calls between epochs, such as `set_epoch`.
  Sampler& sampler() { return static_cast<Source&>(this->source()).sampler; }
};

/// A loader over a `StatefulDataset`.
template <class Dataset>
class StatefulDataLoader
    : public DataLoaderBase<Dataset, typename Dataset::BatchType::value_type, typename Dataset::BatchRequestType> {
 public:
  StatefulDataLoader(Dataset dataset, const DataLoaderOptions& options)
      : StatefulDataLoader::DataLoaderBase(std::make_unique<detail::StatefulSource<Dataset>>(std::move(dataset)),
                                           options) {}
};

/// A loader with the given sampler.
template <class Dataset, class Sampler>
std::unique_ptr<StatelessDataLoader<Dataset, Sampler>> make_data_loader(Dataset dataset, Sampler sampler,
                                                                        DataLoaderOptions options) {
  return std::make_unique<StatelessDataLoader<Dataset, Sampler>>(std::move(dataset), std::move(sampler), options);
}

/// A loader with a `Sampler` over the dataset's `size()`.
template <class Sampler = samplers::RandomSampler, class Dataset>
std::enable_if_t<!Dataset::is_stateful && std::is_constructible_v<Sampler, size_t>,
                 std::unique_ptr<StatelessDataLoader<Dataset, Sampler>>>
make_data_loader(Dataset dataset, DataLoaderOptions options = {}) {
  Sampler sampler(detail::required_size(dataset.size()));
  return std::make_unique<StatelessDataLoader<Dataset, Sampler>>(std::move(dataset), std::move(sampler), options);
}

/// A loader for a dataset that needs no sampler.
template <class Dataset>
std::enable_if_t<Dataset::is_stateful, std::unique_ptr<StatefulDataLoader<Dataset>>> make_data_loader(
    Dataset dataset, DataLoaderOptions options = {}) {
  return std::make_unique<StatefulDataLoader<Dataset>>(std::move(dataset), options);
}

}  // namespace pullback::data
#pragma GCC visibility pop
