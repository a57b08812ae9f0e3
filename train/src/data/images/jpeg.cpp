#include <cstdio>
#include <vector>

#include "data/images/codecs.h"
#include "pullback/engine/internal/op.h"

// libjpeg's headers need <cstdio> before them, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace pullback::data::detail {
namespace {

// Each is a pass over the whole image, however few bytes it has. Encoders write about ten.
constexpr int kMaxScans = 100;
constexpr int kExifMarker = JPEG_APP0 + 1;

// libjpeg's state for one file.
class Decompressor {
 public:
  explicit Decompressor(const Source& file) : file_(file) {
    info.err = jpeg_std_error(&errors_);
    info.client_data = this;
    errors_.error_exit = stop;
    errors_.emit_message = on_message;
    progress_.progress_monitor = [](j_common_ptr common) {
      if (of(common).info.input_scan_number > kMaxScans) stop(common);
    };
    run([&] { jpeg_create_decompress(&info); });
    info.progress = &progress_;
  }
  Decompressor(const Decompressor&) = delete;
  ~Decompressor() { jpeg_destroy_decompress(&info); }

  template <class Calls>
  void run(Calls calls) {
    if (!completes(on_error_, calls)) refuse();
  }

  // A single scan of Huffman codes that stops short is an error in itself, so such a file may lack its end marker.
  void check_whole() {
    if (ran_out_ && (info.arith_code || jpeg_has_multiple_scans(&info))) refuse();
  }

  jpeg_decompress_struct info{};

 private:
  static Decompressor& of(j_common_ptr common) { return *static_cast<Decompressor*>(common->client_data); }
  [[noreturn]] static void stop(j_common_ptr common) { std::longjmp(of(common).on_error_, 1); }

  // After most warnings libjpeg makes pixels up. These few are quirks of cameras and editors, and cost none.
  static void on_message(j_common_ptr common, int level) {
    if (level >= 0) return;
    const int code = common->err->msg_code;
    if (code == JWRN_JPEG_EOF)
      of(common).ran_out_ = true;
    else if (code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR && code != JWRN_NOT_SEQUENTIAL &&
             code != JWRN_ADOBE_XFORM)
      stop(common);
  }

  [[noreturn]] void refuse() {
    if (ran_out_) file_.refuse("is a truncated JPEG file. Replace it or remove it.");
    if (info.input_scan_number > kMaxScans) file_.refuse("is a JPEG file with over {} scans, the limit.", kMaxScans);
    char text[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info), text);
    file_.refuse("is a JPEG file that cannot be decoded: {}. Replace it or remove it.", text);
  }

  const Source& file_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf on_error_;
  bool ran_out_ = false;
};

int orientation_of(const jpeg_decompress_struct& info) {
  // XMP shares the marker.
  constexpr std::string_view kExifName("Exif\0\0", 6);
  for (jpeg_saved_marker_ptr marker = info.marker_list; marker; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with(kExifName)) return exif_orientation(data.substr(kExifName.size()));
  }
  return 1;
}

// Files hold 255 for no ink, as Photoshop writes them.
void cmyk_to_rgb(const std::vector<uint8_t>& inks, uint8_t* rgb) {
  for (size_t i = 0; i < inks.size(); i += 4)
    for (size_t ink = 0; ink < 3; ++ink) *rgb++ = static_cast<uint8_t>((inks[i + ink] * inks[i + 3] + 127) / 255);
}

}  // namespace

Decoded decode_jpeg(const Source& file, std::string_view bytes, int64_t max_pixels) {
  Decompressor decompressor(file);
  jpeg_decompress_struct& info = decompressor.info;
  decompressor.run([&] {
    jpeg_mem_src(&info, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    jpeg_save_markers(&info, kExifMarker, 0xffff);
    jpeg_read_header(&info, TRUE);
  });
  const int64_t rows = info.image_height, columns = info.image_width;
  check_pixel_count(file, rows, columns, max_pixels);
  const bool is_cmyk = info.out_color_space == JCS_CMYK;
  const int64_t channels = info.out_color_space == JCS_GRAYSCALE ? 1 : 3;
  if (!is_cmyk && channels == 3 && info.out_color_space != JCS_RGB)
    file.refuse("is a JPEG file of {} channels, which are not grey, RGB or CMYK.", info.num_components);

  Decoded image{allocate({rows, columns, channels}, kByte, kCPU), orientation_of(info)};
  uint8_t* const pixels = image.pixels.data_ptr<uint8_t>();
  std::vector<uint8_t> inks(is_cmyk ? 4 * columns : 0);
  decompressor.run([&] {
    jpeg_start_decompress(&info);
    for (int64_t row = 0; row < rows; ++row) {
      uint8_t* const out = pixels + row * columns * channels;
      JSAMPROW samples = is_cmyk ? inks.data() : out;
      jpeg_read_scanlines(&info, &samples, 1);
      if (is_cmyk) cmyk_to_rgb(inks, out);
    }
  });
  decompressor.check_whole();
  return image;
}

}  // namespace pullback::data::detail
