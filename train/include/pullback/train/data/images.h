#pragma once

/// \file
/// Reading PNG and JPEG images, one at a time or as a folder of classes, and writing PNG.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "pullback/train/data/datasets.h"
#include "pullback/train/data/transforms.h"
#include "pullback/train/options.h"

#pragma GCC visibility push(default)
namespace pullback::data {

/// The channels that an image is given. Alpha that is not asked for is dropped, and alpha that a file lacks is 1.
enum class ImageMode { kRGB, kRGBA, kGray, kGrayAlpha, kUnchanged };

/// How an image becomes a tensor. The steps are taken in this order.
struct ImageOptions {
  ImageOptions(ImageMode mode = ImageMode::kRGB) : mode_(mode) {}

  /// Turns the image as its EXIF orientation says, so that it is as a viewer shows it.
  TORCH_ARG(bool, apply_exif_orientation) = true;
  TORCH_ARG(ImageMode, mode);
  /// As `transforms::Resize`.
  TORCH_ARG(ImageSize, resize);
  /// As `transforms::CenterCrop`. One number means a square.
  TORCH_ARG(ImageSize, center_crop);
  /// An image with more, in its file or once resized, is refused.
  TORCH_ARG(int64_t, max_pixels) = int64_t{1} << 28;
};

/// A float32 [channels, rows, columns] image with values from 0 to 1. The content tells PNG from JPEG, not the name.
Tensor load_image(const std::string& path, const ImageOptions& options = {});
/// The same, from a file's bytes.
Tensor decode_image(std::string_view bytes, const ImageOptions& options = {});

/// Writes a [rows, columns] or [channels, rows, columns] image: grey, grey and alpha, RGB or RGBA. Floating values run
/// from 0 to 1, and are clamped with a warning. uint8, bool, and uint16 for 16 bits are also taken. The save is atomic.
void save_png(const Tensor& image, const std::string& path);
/// The same, as a file's bytes.
std::string encode_png(const Tensor& image);

namespace datasets {

/// Which files an `ImageFolder` takes, and how it reads them. `ImageOptions` convert to it.
struct ImageFolderOptions {
  ImageFolderOptions(const ImageOptions& image = {}) : image_(image) {}

  TORCH_ARG(ImageOptions, image);
  /// The classes in the order of their labels, such as a training set's. Unless given, the folders' names, sorted.
  TORCH_ARG(std::vector<std::string>, classes);
  /// Leaves out each file for whose path it is false.
  TORCH_ARG(std::function<bool(const std::string&)>, is_valid_file);
};

/// The images in `root`'s folders, each of which is a class. An example is `load_image`'s result and an int64 label.
class ImageFolder : public Dataset<ImageFolder> {
 public:
  explicit ImageFolder(const std::string& root, const ImageFolderOptions& options = {});
  Example<> get(size_t index) override;
  std::optional<size_t> size() const override;
  const std::vector<std::string>& classes() const;
  /// Of every example.
  const std::vector<std::string>& paths() const;
  const Tensor& targets() const;

 private:
  struct Listing;

  std::shared_ptr<const Listing> listing_;
  ImageOptions options_;
};

}  // namespace datasets
}  // namespace pullback::data
#pragma GCC visibility pop
