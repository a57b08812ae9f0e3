#pragma once

/// \file
/// The bases of datasets, their adaptors, and the datasets that come with the library.

#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "pullback/train/data/example.h"
#include "pullback/train/io/field.h"

#pragma GCC visibility push(default)
namespace pullback::data::datasets {
namespace detail {

template <class T>
inline constexpr bool kIsOptional = false;
template <class T>
inline constexpr bool kIsOptional<std::optional<T>> = true;

template <class Source, class Transform>
using MappedBatch = std::conditional_t<Source::is_stateful, std::optional<typename Transform::OutputBatchType>,
                                       typename Transform::OutputBatchType>;

}  // namespace detail

template <class SourceDataset, class AppliedTransform>
class MapDataset;

/// A dataset that hands out whole batches. `Self` is the class that derives from it.
template <class Self, class Batch = std::vector<Example<>>, class BatchRequest = ArrayRef<size_t>>
class BatchDataset {
 public:
  using SelfType = Self;
  using BatchType = Batch;
  using BatchRequestType = BatchRequest;
  static constexpr bool is_stateful = detail::kIsOptional<Batch>;

  virtual ~BatchDataset() = default;
  virtual Batch get_batch(BatchRequest request) = 0;
  virtual std::optional<size_t> size() const = 0;

  /// A copy of this dataset whose batches pass through `transform`.
  template <class Transform>
  MapDataset<Self, Transform> map(Transform transform) & {
    return {static_cast<Self&>(*this), std::move(transform)};
  }
  template <class Transform>
  MapDataset<Self, Transform> map(Transform transform) && {
    return {static_cast<Self&&>(*this), std::move(transform)};
  }
};

/// A dataset of numbered examples. Each of a loader's workers calls `get` on a copy of its own.
template <class Self, class SingleExample = Example<>>
class Dataset : public BatchDataset<Self, std::vector<SingleExample>> {
 public:
  using ExampleType = SingleExample;

  virtual ExampleType get(size_t index) = 0;

  std::vector<ExampleType> get_batch(ArrayRef<size_t> indices) override {
    std::vector<ExampleType> examples;
    examples.reserve(indices.size());
    for (const size_t index : indices) {
      const data::detail::ExampleScope scope(examples.size());
      examples.push_back(get(index));
    }
    return examples;
  }
};

/// A dataset that is asked only for a number of examples.
template <class Self, class Batch = std::vector<Example<>>>
using StreamDataset = BatchDataset<Self, Batch, size_t>;

/// A dataset that picks its own examples, and ends an epoch by returning nothing. A loader's workers all share it.
template <class Self, class Batch = std::vector<Example<>>, class BatchRequest = size_t>
class StatefulDataset : public BatchDataset<Self, std::optional<Batch>, BatchRequest> {
 public:
  virtual void reset() = 0;
  virtual void save(serialize::OutputArchive& archive) const = 0;
  virtual void load(serialize::InputArchive& archive) = 0;
};

/// What `map` gives: a dataset whose batches pass through a transform.
template <class SourceDataset, class AppliedTransform>
class MapDataset : public BatchDataset<MapDataset<SourceDataset, AppliedTransform>,
                                       detail::MappedBatch<SourceDataset, AppliedTransform>,
                                       typename SourceDataset::BatchRequestType> {
 public:
  using DatasetType = SourceDataset;
  using TransformType = AppliedTransform;
  using BatchRequestType = typename SourceDataset::BatchRequestType;
  using OutputBatchType = detail::MappedBatch<SourceDataset, AppliedTransform>;

  MapDataset(SourceDataset dataset, AppliedTransform transform)
      : source_(std::move(dataset)), transform_(std::move(transform)) {}

  OutputBatchType get_batch(BatchRequestType request) override {
    auto batch = source_.get_batch(std::move(request));
    if constexpr (SourceDataset::is_stateful)
      return batch ? OutputBatchType(transform_.apply_batch(std::move(*batch))) : std::nullopt;
    else
      return transform_.apply_batch(std::move(batch));
  }
  std::optional<size_t> size() const override { return source_.size(); }
  void reset() { source_.reset(); }
  const SourceDataset& dataset() const noexcept { return source_; }
  const AppliedTransform& transform() const noexcept { return transform_; }

 private:
  SourceDataset source_;
  AppliedTransform transform_;
};

template <class Source, class Transform>
MapDataset<Source, Transform> map(Source dataset, Transform transform) {
  return {std::move(dataset), std::move(transform)};
}

/// A handle to one dataset, which all of a loader's workers then call at once.
template <class Shared>
class SharedBatchDataset
    : public BatchDataset<SharedBatchDataset<Shared>, typename Shared::BatchType, typename Shared::BatchRequestType> {
 public:
  SharedBatchDataset(std::shared_ptr<Shared> dataset) : shared_(std::move(dataset)) {}

  typename Shared::BatchType get_batch(typename Shared::BatchRequestType request) override {
    return shared_->get_batch(std::move(request));
  }
  std::optional<size_t> size() const override { return shared_->size(); }
  void reset() { shared_->reset(); }
  Shared& operator*() const { return *shared_; }
  Shared* operator->() const { return shared_.get(); }

 private:
  std::shared_ptr<Shared> shared_;
};

/// Constructs a dataset of which the workers make no copies.
template <class Shared, class... Arguments>
SharedBatchDataset<Shared> make_shared_dataset(Arguments&&... arguments) {
  return std::make_shared<Shared>(std::forward<Arguments>(arguments)...);
}

/// The slices of a tensor along its first dimension.
struct TensorDataset : Dataset<TensorDataset, TensorExample> {
  explicit TensorDataset(Tensor tensor);
  explicit TensorDataset(const std::vector<Tensor>& tensors);
  TensorExample get(size_t index) override;
  std::optional<size_t> size() const override;

  Tensor tensor;
};

/// IDX files with MNIST's names, plain or gzipped, in `root` or where torchvision puts them under it. Without MNIST, it
/// takes the one set of that kind that is there. An example is a float32 [1, rows, columns] image with values from 0 to
/// 1, and an int64 label.
class MNIST : public Dataset<MNIST> {
 public:
  enum class Mode { kTrain, kTest };

  explicit MNIST(const std::string& root, Mode mode = Mode::kTrain);
  Example<> get(size_t index) override;
  std::optional<size_t> size() const override;
  bool is_train() const noexcept { return mode_ == Mode::kTrain; }
  const Tensor& images() const { return all_.data; }
  const Tensor& targets() const { return all_.target; }

 protected:
  /// `name` is the set's folder in torchvision's layout, and `split` is empty but for EMNIST.
  MNIST(const char* name, const std::string& root, const std::string& split, Mode mode);

 private:
  Mode mode_;
  Example<> all_;
};

/// Fashion-MNIST, in `root` or in its folder `FashionMNIST/raw`.
struct FashionMNIST : MNIST {
  explicit FashionMNIST(const std::string& root, Mode mode = Mode::kTrain) : MNIST("FashionMNIST", root, "", mode) {}
};

/// Kuzushiji-MNIST, in `root` or in its folder `KMNIST/raw`.
struct KMNIST : MNIST {
  explicit KMNIST(const std::string& root, Mode mode = Mode::kTrain) : MNIST("KMNIST", root, "", mode) {}
};

/// The split `byclass`, `bymerge`, `balanced`, `letters`, `digits` or `mnist` of EMNIST, in `root` or in its folder
/// `EMNIST/raw`. The images, which the files hold transposed, are upright.
struct EMNIST : MNIST {
  EMNIST(const std::string& root, const std::string& split, Mode mode = Mode::kTrain)
      : MNIST("EMNIST", root, split, mode) {}
};

/// CIFAR-10, in `root` or in its folder `cifar-10-batches-bin` or `cifar-10-batches-py`. An example is a float32
/// [3, 32, 32] image with values from 0 to 1, and an int64 label.
class CIFAR10 : public Dataset<CIFAR10> {
 public:
  using Mode = MNIST::Mode;

  explicit CIFAR10(const std::string& root, Mode mode = Mode::kTrain);
  Example<> get(size_t index) override;
  std::optional<size_t> size() const override;
  bool is_train() const noexcept { return mode_ == Mode::kTrain; }
  const Tensor& images() const { return all_.data; }
  const Tensor& targets() const { return all_.target; }

 private:
  Mode mode_;
  Example<> all_;
};

}  // namespace pullback::data::datasets

namespace pullback::data {
using datasets::BatchDataset;
using datasets::Dataset;
}  // namespace pullback::data
#pragma GCC visibility pop
