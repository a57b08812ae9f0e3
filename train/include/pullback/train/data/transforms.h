#pragma once

/// \file
/// Transforms for `dataset.map`: their bases, stacking, resizing, normalisation and augmentation.

#include <functional>
#include <utility>
#include <vector>

#include "pullback/train/data/example.h"
#include "pullback/train/options.h"

#pragma GCC visibility push(default)
namespace pullback::data {

/// `{rows, columns}`, or one number: the length of the shorter side. By default, the image's own size.
struct ImageSize {
  ImageSize() = default;
  ImageSize(int64_t shorter_side) : lengths{shorter_side} {}
  ImageSize(int64_t rows, int64_t columns) : lengths{rows, columns} {}

  Dims lengths;
};

}  // namespace pullback::data

namespace pullback::data::transforms {
namespace detail {

Example<> stack(const std::vector<Example<>>& examples);
TensorExample stack(const std::vector<TensorExample>& examples);
/// As a float32 [C, 1, 1] tensor.
Tensor per_channel(ArrayRef<double> values);
Tensor normalize(const Tensor& image, const Tensor& mean, const Tensor& stddev);
Tensor random_flip(const Tensor& image, double probability);
Tensor random_crop(const Tensor& image, IntArrayRef size, int64_t padding);
Tensor center_crop(const Tensor& image, IntArrayRef size);
/// The rows and columns that `resize` gives an image of these.
Dims resized(int64_t rows, int64_t columns, const ImageSize& size);
Tensor resize(const Tensor& image, const ImageSize& size);

}  // namespace detail

/// What `dataset.map` takes.
template <class InputBatch, class OutputBatch>
class BatchTransform {
 public:
  using InputBatchType = InputBatch;
  using OutputBatchType = OutputBatch;

  virtual ~BatchTransform() = default;
  virtual OutputBatch apply_batch(InputBatch batch) = 0;
};

/// Changes one example at a time. Under a loader, its random draws come from that example's own stream.
template <class Input, class Output>
class Transform : public BatchTransform<std::vector<Input>, std::vector<Output>> {
 public:
  using InputType = Input;
  using OutputType = Output;

  virtual Output apply(Input input) = 0;

  std::vector<Output> apply_batch(std::vector<Input> batch) override {
    std::vector<Output> results;
    results.reserve(batch.size());
    for (auto&& input : batch) {
      const data::detail::ExampleScope scope(results.size());
      results.push_back(apply(std::move(input)));
    }
    return results;
  }
};

/// A function of a batch, as a transform.
template <class Input, class Output = Input>
class BatchLambda : public BatchTransform<Input, Output> {
 public:
  using FunctionType = std::function<Output(Input)>;
  explicit BatchLambda(FunctionType function) : function_(std::move(function)) {}
  Output apply_batch(Input batch) override { return function_(std::move(batch)); }

 private:
  FunctionType function_;
};

/// A function of an example, as a transform.
template <class Input, class Output = Input>
class Lambda : public Transform<Input, Output> {
 public:
  using FunctionType = std::function<Output(Input)>;
  explicit Lambda(FunctionType function) : function_(std::move(function)) {}
  Output apply(Input input) override { return function_(std::move(input)); }

 private:
  FunctionType function_;
};

/// Turns a batch of examples into one value.
template <class T, class BatchType = std::vector<T>>
using Collation = BatchTransform<BatchType, T>;
template <class T, class BatchType = std::vector<T>>
using Collate = BatchLambda<BatchType, T>;

/// Stacks a batch's data, and its targets, along a new first dimension. `T` is `Example<>` or `TensorExample`.
template <class T = Example<>>
struct Stack : Collation<T> {
  T apply_batch(std::vector<T> examples) override { return detail::stack(examples); }
};

/// Changes each example's data, and leaves its target alone.
template <class Target = Tensor>
class TensorTransform : public Transform<Example<Tensor, Target>, Example<Tensor, Target>> {
 public:
  using E = Example<Tensor, Target>;

  virtual Tensor operator()(Tensor input) = 0;

  E apply(E example) override {
    example.data = (*this)(std::move(example.data));
    return example;
  }
};

/// A function of an example's data, as a transform.
template <class Target = Tensor>
class TensorLambda : public TensorTransform<Target> {
 public:
  using FunctionType = std::function<Tensor(Tensor)>;
  explicit TensorLambda(FunctionType function) : function_(std::move(function)) {}
  Tensor operator()(Tensor input) override { return function_(std::move(input)); }

 private:
  FunctionType function_;
};

/// `(image - mean) / stddev` for a [C, H, W] image, with one number for all channels or one for each.
template <class Target = Tensor>
struct Normalize : TensorTransform<Target> {
  Normalize(ArrayRef<double> mean, ArrayRef<double> stddev)
      : mean(detail::per_channel(mean)), stddev(detail::per_channel(stddev)) {}
  Tensor operator()(Tensor input) override { return detail::normalize(input, mean, stddev); }

  Tensor mean, stddev;
};

/// Resizes the last two dimensions, bilinearly and with antialiasing. One number keeps the aspect ratio.
template <class Target = Tensor>
struct Resize : TensorTransform<Target> {
  explicit Resize(ImageSize size) : size(std::move(size)) {}
  Tensor operator()(Tensor input) override { return detail::resize(input, size); }

  ImageSize size;
};

/// Takes a window of `size` from the middle of the last two dimensions. What lies outside the image is zero.
template <class Target = Tensor>
struct CenterCrop : TensorTransform<Target> {
  explicit CenterCrop(ExpandingArray<2, int64_t> size) : size(size) {}
  Tensor operator()(Tensor input) override { return detail::center_crop(input, size); }

  ExpandingArray<2, int64_t> size;
};

/// Mirrors the last dimension, with the given probability.
template <class Target = Tensor>
struct RandomHorizontalFlip : TensorTransform<Target> {
  explicit RandomHorizontalFlip(double probability = 0.5) : probability(probability) {}
  Tensor operator()(Tensor input) override { return detail::random_flip(input, probability); }

  double probability;
};

/// Surrounds the last two dimensions with `padding` zeros, and takes a window of `size` from a random place.
template <class Target = Tensor>
struct RandomCrop : TensorTransform<Target> {
  explicit RandomCrop(ExpandingArray<2, int64_t> size, int64_t padding = 0) : size(size), padding(padding) {}
  Tensor operator()(Tensor input) override { return detail::random_crop(input, size, padding); }

  ExpandingArray<2, int64_t> size;
  int64_t padding;
};

}  // namespace pullback::data::transforms
#pragma GCC visibility pop
