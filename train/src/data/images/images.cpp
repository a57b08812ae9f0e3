#include "pullback/train/data/images.h"

#include <algorithm>
#include <utility>

#include "data/images/codecs.h"
#include "io/sink.h"
#include "pullback/core/internal/log.h"
#include "pullback/engine/internal/op.h"
#include "pullback/ops/shapes.h"

namespace pullback::data {
namespace detail {

std::string_view format_of(std::string_view bytes) {
  using namespace std::string_view_literals;
  struct Signature {
    std::string_view format;
    size_t offset;
    std::string_view bytes;
  };
  constexpr Signature kSignatures[] = {{"PNG", 0, "\x89PNG"},
                                       {"JPEG", 0, "\xff\xd8\xff"},
                                       {"GIF", 0, "GIF8"},
                                       {"WebP", 8, "WEBP"},
                                       {"BMP", 0, "BM"},
                                       {"TIFF", 0, "II*\0"sv},
                                       {"TIFF", 0, "MM\0*"sv},
                                       {"AVIF", 4, "ftypavi"},
                                       {"HEIF", 4, "ftyphei"},
                                       {"HEIF", 4, "ftypmif1"},
                                       {"HTML or XML", 0, "<"},
                                       {"Photoshop", 0, "8BPS"},
                                       {"Git LFS pointer", 0, "version https:"}};
  for (const Signature& each : kSignatures)
    if (bytes.size() >= each.offset && bytes.substr(each.offset).starts_with(each.bytes)) return each.format;
  return {};
}

void check_pixel_count(const Source& file, int64_t rows, int64_t columns, int64_t max_pixels) {
  if (rows > max_pixels / columns)
    file.refuse(
        "would have {} rows of {} pixels, which is over the limit of {} pixels. Raise ImageOptions' max_pixels.", rows,
        columns, max_pixels);
}

namespace {

Decoded decode(const Source& file, int64_t max_pixels) {
  // More than the pixels of the largest image take uncompressed, with room for what stands beside them.
  constexpr uint64_t kMaxBytesPerPixel = 10, kMaxOtherBytes = 256 << 20;
  if (file.size() == 0) file.refuse("is empty. Replace it or remove it.");
  const std::string_view format = format_of(file.read_text(0, std::min<uint64_t>(file.size(), kSignatureBytes)));
  if (format.empty()) file.refuse("is not a PNG or JPEG file.");
  if (format != "PNG" && format != "JPEG") file.refuse("is not a PNG or JPEG file: its format is {}.", format);
  if (file.size() > kMaxOtherBytes && std::cmp_greater((file.size() - kMaxOtherBytes) / kMaxBytesPerPixel, max_pixels))
    file.refuse("has {} bytes, too many for the limit of {} pixels. Raise ImageOptions' max_pixels.", file.size(),
                max_pixels);
  return (format == "PNG" ? decode_png : decode_jpeg)(file, file.read_text(0, file.size()), max_pixels);
}

// Orientations 1 to 4 mirror nothing, the columns, both and the rows. 5 to 8 do the same to the transpose.
Tensor upright(const Decoded& image) {
  const Tensor pixels = image.orientation > 4 ? image.pixels.transpose(0, 1) : image.pixels;
  const Dims mirrored[] = {{}, {1}, {0, 1}, {0}};
  const Dims& dims = mirrored[(image.orientation - 1) % 4];
  return dims.empty() ? pixels : pixels.flip(dims);
}

Tensor read(const Source& file, const ImageOptions& options) {
  PULLBACK_CHECK(options.max_pixels() > 0, ValueError, "max_pixels must be positive, not {}.", options.max_pixels());
  const Decoded decoded = decode(file, options.max_pixels());
  const Tensor pixels = options.apply_exif_orientation() ? upright(decoded) : decoded.pixels;
  const Dims size = transforms::detail::resized(pixels.size(0), pixels.size(1), options.resize());
  check_pixel_count(file, size[0], size[1], options.max_pixels());

  // One channel at a time, so that a large photograph is never in memory as floats.
  const auto channel = [&](int64_t index) {
    const Tensor levels = allocate({pixels.size(0), pixels.size(1)}, kFloat, kCPU).copy_(pixels.select(2, index));
    return transforms::detail::resize(levels, options.resize()).div_(pixels.scalar_type() == kByte ? 255 : 65535);
  };
  const bool has_color = pixels.size(2) >= 3, has_alpha = pixels.size(2) % 2 == 0;
  const ImageMode mode = options.mode();
  const bool is_unchanged = mode == ImageMode::kUnchanged;
  std::vector<Tensor> channels{channel(0)};
  if (is_unchanged ? has_color : mode == ImageMode::kRGB || mode == ImageMode::kRGBA) {
    for (const int64_t index : {1, 2}) channels.push_back(has_color ? channel(index) : channels[0]);
  } else if (has_color) {
    // ITU-R BT.601's luma, in a form that leaves a grey pixel exactly as it is.
    const Tensor green = channel(1);
    channels[0] = green.add(channels[0].sub(green), 0.299).add_(channel(2).sub_(green), 0.114);
  }
  if (is_unchanged ? has_alpha : mode == ImageMode::kRGBA || mode == ImageMode::kGrayAlpha)
    channels.push_back(has_alpha ? channel(pixels.size(2) - 1) : allocate(size, kFloat, kCPU).fill_(1));

  const Tensor image = stack(channels).clamp_(0, 1);  // A filter's weights sum to 1 only within rounding.
  const Dims& crop = options.center_crop().lengths;
  return crop.empty() ? image : transforms::detail::center_crop(image, {crop[0], crop.back()});
}

// As uint8 or uint16.
Tensor levels_of(const Tensor& image) {
  const ScalarType dtype = image.scalar_type();
  if (dtype == kByte || dtype == kUInt16) return image;
  PULLBACK_CHECK(dtype == kBool || image.is_floating_point(), TypeError,
                 "the image is {}, which has no usual range. Convert it to uint8, or to float32 from 0 to 1.", image);
  const Tensor values = image.to(kFloat);
  PULLBACK_CHECK(!values.isnan().any().item<bool>(), ValueError, "the image has NaNs. Replace them with nan_to_num.");
  const Tensor levels = values.mul(255).round_();
  if (levels.min().item<float>() < 0 || levels.max().item<float>() > 255)
    logging::warn_once("the image's values run from {} to {}, and are clamped to 0 to 1. Scale or clamp them first.",
                       values.min().item<float>(), values.max().item<float>());
  return levels.clamp_(0, 255).to(kByte);
}

}  // namespace
}  // namespace detail

Tensor load_image(const std::string& path, const ImageOptions& options) {
  PULLBACK_OP("load_image");
  return detail::read(*serialize::detail::open_file(path), options);
}

Tensor decode_image(std::string_view bytes, const ImageOptions& options) {
  PULLBACK_OP("decode_image");
  const auto copy = [&](uint64_t position, void* to, size_t count) {
    return bytes.copy(static_cast<char*>(to), count, position);
  };
  return detail::read(*serialize::detail::borrow_function("the buffer", bytes.size(), copy), options);
}

std::string encode_png(const Tensor& image) {
  PULLBACK_OP("encode_png", image);
  PULLBACK_CHECK(image.dim() == 2 || (image.dim() == 3 && image.size(0) <= 4), ShapeError,
                 "the image is {}, but must be [rows, columns], or [channels, rows, columns] with 1 to 4 channels.",
                 image);
  PULLBACK_CHECK(image.numel() > 0 && std::max(image.size(-2), image.size(-1)) <= INT32_MAX, ShapeError,
                 "the image is {}, but a PNG has from 1 to {} rows and columns.", image, INT32_MAX);
  const Tensor levels = detail::levels_of(image.detach().to(kCPU));
  return detail::encode_png_pixels((image.dim() == 2 ? levels.unsqueeze(2) : levels.permute({1, 2, 0})).contiguous());
}

void save_png(const Tensor& image, const std::string& path) {
  PULLBACK_OP("save_png", image);
  const std::string bytes = encode_png(image);
  serialize::detail::AtomicFile file(path);
  file(bytes);
  file.commit();
}

}  // namespace pullback::data
