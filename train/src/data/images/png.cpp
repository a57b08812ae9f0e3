#include <png.h>

#include <cstdio>
#include <new>

#include "data/images/codecs.h"
#include "pullback/engine/internal/op.h"

namespace pullback::data::detail {
namespace {

// libpng's state for one file.
class Png {
 public:
  enum Direction { kRead, kWrite };

  explicit Png(Direction direction) : direction_(direction) {
    const auto on_error = [](png_structp png, const char* text) {
      auto* self = static_cast<Png*>(png_get_error_ptr(png));
      std::snprintf(self->error, sizeof self->error, "%s", text);
      std::longjmp(self->on_error_, 1);
    };
    // Its warnings are of things that change no pixel.
    const auto on_warning = [](png_structp, const char*) {};
    const auto create = direction == kRead ? png_create_read_struct : png_create_write_struct;
    if (!runs([&] { png = create(PNG_LIBPNG_VER_STRING, this, on_error, on_warning); }) || !png) throw std::bad_alloc();
    info = png_create_info_struct(png);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
  }
  Png(const Png&) = delete;
  ~Png() {
    direction_ == kRead ? png_destroy_read_struct(&png, &info, nullptr) : png_destroy_write_struct(&png, &info);
  }

  template <class Calls>
  bool runs(Calls calls) {
    return completes(on_error_, calls);
  }

  png_structp png = nullptr;
  png_infop info = nullptr;
  char error[128] = "";

 private:
  Direction direction_;
  std::jmp_buf on_error_;
};

struct Input {
  std::string_view rest;
  bool ran_out = false;
};

void read_bytes(png_structp png, png_bytep to, size_t count) {
  Input& input = *static_cast<Input*>(png_get_io_ptr(png));
  const auto require = [&](size_t bytes) {
    if ((input.ran_out = bytes > input.rest.size())) png_error(png, "truncated");
  };
  require(count);
  input.rest.remove_prefix(input.rest.copy(reinterpret_cast<char*>(to), count));
  // libpng allocates for some chunks as much as their headers claim.
  if (png_get_io_state(png) & PNG_IO_CHUNK_HDR) require(png_get_uint_32(to));
}

void write_bytes(png_structp png, png_bytep bytes, size_t count) {
  try {
    static_cast<std::string*>(png_get_io_ptr(png))->append(reinterpret_cast<const char*>(bytes), count);
    return;
  } catch (const std::bad_alloc&) {
    // No exception may cross libpng, and no longjmp may leave a handler.
  }
  png_error(png, "out of memory");
}

png_bytep row_of(const Tensor& pixels, int64_t row) {
  return static_cast<png_bytep>(raw(pixels).data) + row * pixels.size(1) * pixels.size(2) * pixels.element_size();
}

}  // namespace

Decoded decode_png(const Source& file, std::string_view bytes, int64_t max_pixels) {
  Png reader(Png::kRead);
  const png_structp png = reader.png;
  const png_infop info = reader.info;
  if (!info) throw std::bad_alloc();
  Input input{bytes};
  const auto run = [&](auto calls) {
    if (reader.runs(calls)) return;
    if (input.ran_out) file.refuse("is a truncated PNG file. Replace it or remove it.");
    file.refuse("is a damaged PNG file: {}. Replace it or remove it.", reader.error);
  };
  run([&] {
    png_set_read_fn(png, &input, read_bytes);
    // Text and colour profiles are skipped unread: they may unpack to any size.
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png, info);
  });
  const int64_t rows = png_get_image_height(png, info), columns = png_get_image_width(png, info);
  check_pixel_count(file, rows, columns, max_pixels);

  int passes = 1;
  run([&] {
    png_set_expand(png);  // A palette, a transparent colour, and fewer than 8 bits.
    png_set_swap(png);
    passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
  });
  Decoded image{allocate({rows, columns, png_get_channels(png, info)},
                         png_get_bit_depth(png, info) == 16 ? kUInt16 : kByte, kCPU)};
  run([&] {
    for (int pass = 0; pass < passes; ++pass)
      for (int64_t row = 0; row < rows; ++row) png_read_row(png, row_of(image.pixels, row), nullptr);
  });

  // The pixels are whole and checked. What follows them matters only if it is EXIF data.
  reader.runs([&] { png_read_end(png, info); });
  png_uint_32 length = 0;
  if (png_bytep exif = nullptr; png_get_eXIf_1(png, info, &length, &exif))
    image.orientation = exif_orientation({reinterpret_cast<const char*>(exif), length});
  return image;
}

std::string encode_png_pixels(const Tensor& pixels) {
  constexpr int kColorTypes[] = {PNG_COLOR_TYPE_GRAY, PNG_COLOR_TYPE_GRAY_ALPHA, PNG_COLOR_TYPE_RGB,
                                 PNG_COLOR_TYPE_RGB_ALPHA};
  Png writer(Png::kWrite);
  const png_structp png = writer.png;
  if (!writer.info) throw std::bad_alloc();
  std::string bytes;
  const bool written = writer.runs([&] {
    png_set_write_fn(png, &bytes, write_bytes, [](png_structp) {});
    png_set_IHDR(png, writer.info, pixels.size(1), pixels.size(0), 8 * static_cast<int>(pixels.element_size()),
                 kColorTypes[pixels.size(2) - 1], PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT,
                 PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, writer.info);
    png_set_swap(png);
    for (int64_t row = 0; row < pixels.size(0); ++row) png_write_row(png, row_of(pixels, row));
    png_write_end(png, nullptr);
  });
  PULLBACK_CHECK(written, FileError, "the image cannot be encoded: {}.", writer.error);
  return bytes;
}

}  // namespace pullback::data::detail
