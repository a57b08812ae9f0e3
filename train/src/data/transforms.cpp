#include "pullback/train/data/transforms.h"

#include <algorithm>

#include "data/randomness.h"
#include "pullback/engine/internal/op.h"
#include "pullback/ops/random.h"
#include "pullback/ops/shapes.h"
#include "pullback/ops/spatial.h"

/// `PULLBACK_OP` for a transform. A loader's worker has none of the user's code on its stack, so the line is the
/// loop's.
#define PULLBACK_TRANSFORM(...)                                            \
  const EntryScope in_loop(data::detail::BatchRandomness::current_loop()); \
  PULLBACK_OP(__VA_ARGS__)

namespace pullback::data::transforms::detail {
namespace {

template <class AnyExample>
Tensor stack_member(const std::vector<AnyExample>& examples, Tensor AnyExample::*member, const char* name) {
  std::vector<Tensor> tensors;
  tensors.reserve(examples.size());
  const auto name_example = [&](size_t slot) {
    const ArrayRef<size_t> indices = data::detail::BatchRandomness::current_indices();
    return indices.size() == examples.size() ? message("the dataset's example {}", indices[slot])
                                             : message("the batch's example {}", slot);
  };
  for (const AnyExample& example : examples) {
    const Tensor &tensor = example.*member, &first = examples[0].*member;
    PULLBACK_CHECK(tensor.sizes() == first.sizes(), ShapeError,
                   "the {} of {} is {}, but that of {} is {}. Resize or pad the "
                   "examples to one shape, or leave out Stack.",
                   name, name_example(0), first, name_example(tensors.size()), tensor);
    tensors.push_back(tensor);
  }
  return pullback::stack(tensors);
}

void check_image(const Tensor& image) {
  PULLBACK_CHECK(image.dim() >= 2, ShapeError, "the image must have rows and columns, but it is {}.", image);
}

Dims with_size(const Tensor& image, IntArrayRef size) {
  Dims sizes = image.sizes();
  std::copy(size.begin(), size.end(), sizes.end() - 2);
  return sizes;
}

// A copy of a window that starts at this row and column, with zeros where it is outside the image.
Tensor window(const Tensor& image, const int64_t (&starts)[2], IntArrayRef size) {
  Tensor crop = image.new_zeros(with_size(image, size)), to = crop, from = image;
  for (const int64_t dim : {-2, -1}) {
    const int64_t start = starts[dim + 2], first = std::max<int64_t>(start, 0);
    const int64_t count = std::min(start + crop.size(dim), image.size(dim)) - first;
    if (count <= 0) return crop;
    from = from.narrow(dim, first, count);
    to = to.narrow(dim, first - start, count);
  }
  to.copy_(from);
  return crop;
}

}  // namespace

Example<> stack(const std::vector<Example<>>& examples) {
  PULLBACK_TRANSFORM("Stack");
  return {stack_member(examples, &Example<>::data, "data"), stack_member(examples, &Example<>::target, "target")};
}

TensorExample stack(const std::vector<TensorExample>& examples) {
  PULLBACK_TRANSFORM("Stack");
  return stack_member(examples, &TensorExample::data, "data");
}

Tensor per_channel(ArrayRef<double> values) {
  Tensor tensor = allocate({static_cast<int64_t>(values.size()), 1, 1}, kFloat, kCPU);
  std::copy(values.begin(), values.end(), tensor.data_ptr<float>());
  return tensor;
}

Tensor normalize(const Tensor& image, const Tensor& mean, const Tensor& stddev) {
  PULLBACK_TRANSFORM("Normalize", image, or_cpu(mean), or_cpu(stddev));
  return image.sub(mean.to(image.device())).div(stddev.to(image.device()));
}

Tensor random_flip(const Tensor& image, double probability) {
  PULLBACK_TRANSFORM("RandomHorizontalFlip", image);
  PULLBACK_CHECK(probability >= 0 && probability <= 1, ValueError, "the probability must be from 0 to 1, not {}.",
                 probability);
  return rand({}, kDouble).item<double>() < probability ? image.flip(-1) : image;
}

Tensor random_crop(const Tensor& image, IntArrayRef size, int64_t padding) {
  PULLBACK_TRANSFORM("RandomCrop", image);
  check_image(image);
  PULLBACK_CHECK(padding >= 0 && padding <= INT32_MAX, ValueError, "the padding cannot be {}.", padding);
  int64_t starts[2];
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t length = image.size(axis - 2);
    PULLBACK_CHECK(size[axis] > 0 && size[axis] <= length + 2 * padding, ShapeError,
                   "a window of {} does not fit in the image {} with a padding of {}.", size, image, padding);
    starts[axis] = randint(-padding, length + padding - size[axis] + 1, {}).item<int64_t>();
  }
  return window(image, starts, size);
}

Tensor center_crop(const Tensor& image, IntArrayRef size) {
  PULLBACK_TRANSFORM("CenterCrop", image);
  check_image(image);
  int64_t starts[2];
  for (int axis = 0; axis < 2; ++axis) {
    PULLBACK_CHECK(size[axis] > 0, ValueError, "the size to crop to must be positive, not {}.", size);
    // An odd margin is split as torchvision splits it.
    const int64_t margin = image.size(axis - 2) - size[axis];
    starts[axis] = margin / 2 + (margin % 4 == 3);
  }
  return window(image, starts, size);
}

Dims resized(int64_t rows, int64_t columns, const ImageSize& size) {
  if (size.lengths.empty()) return {rows, columns};
  for (const int64_t length : size.lengths)
    PULLBACK_CHECK(length > 0 && length <= INT32_MAX, ValueError, "an image cannot be resized to {}.", size.lengths);
  if (size.lengths.size() == 2) return size.lengths;
  const int64_t shorter = std::min(rows, columns);
  return {checked_numel({size.lengths[0], rows}) / shorter, checked_numel({size.lengths[0], columns}) / shorter};
}

Tensor resize(const Tensor& image, const ImageSize& size) {
  PULLBACK_TRANSFORM("Resize", image);
  check_image(image);
  PULLBACK_CHECK(image.numel() > 0, ShapeError, "the image is empty: it is {}.", image);
  const int64_t rows = image.size(-2), columns = image.size(-1);
  const Dims wanted = resized(rows, columns, size);
  if (wanted[0] == rows && wanted[1] == columns) return image;
  if (!image.is_floating_point())
    return resize(image.to(image.element_size() > 2 ? kDouble : kFloat), size).round().to(image.scalar_type());
  return _upsample_bilinear2d_aa(image.reshape({1, -1, rows, columns}), IntArrayRef(wanted), false)
      .reshape(with_size(image, wanted));
}

}  // namespace pullback::data::transforms::detail
