#pragma once

#include <csetjmp>
#include <string>
#include <string_view>

#include "io/source.h"
#include "pullback/engine/tensor.h"

namespace pullback::data::detail {

using serialize::detail::Source;

/// What a file holds.
struct Decoded {
  /// uint8 or uint16 [rows, columns, channels]: grey, grey and alpha, RGB or RGBA.
  Tensor pixels;
  /// EXIF's, from 1 to 8.
  int orientation = 1;
};

/// `bytes` are `file`'s, which is there for messages.
Decoded decode_png(const Source& file, std::string_view bytes, int64_t max_pixels);
Decoded decode_jpeg(const Source& file, std::string_view bytes, int64_t max_pixels);
/// `pixels` are as in `Decoded`, and contiguous.
std::string encode_png_pixels(const Tensor& pixels);

/// How many of a file's first bytes `format_of` looks at.
constexpr size_t kSignatureBytes = 16;
/// "PNG", "JPEG", the name of a format that is not read, or nothing.
std::string_view format_of(std::string_view bytes);

/// From EXIF data, which starts with a TIFF header. Like a viewer, it gives 1 for what is absent or damaged.
int exif_orientation(std::string_view exif);

void check_pixel_count(const Source& file, int64_t rows, int64_t columns, int64_t max_pixels);

/// libpng and libjpeg report an error by a `longjmp`, which makes this false. `calls` must own nothing to destroy.
template <class Calls>
[[gnu::noinline]] bool completes(std::jmp_buf& on_error, Calls calls) {
  if (setjmp(on_error)) return false;
  calls();
  return true;
}

}  // namespace pullback::data::detail
