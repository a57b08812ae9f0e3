#include <algorithm>
#include <charconv>
#include <cmath>

#include "io/formats.h"
#include "pullback/engine/internal/op.h"

namespace pullback {
namespace serialize::detail {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr uint32_t kMaxNpyHeaderBytes = 1 << 20;

// The header is a Python dict: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class Header {
 public:
  Header(const Source& file, std::string text) : file_(file), text_(std::move(text)) {}

  // The text from the start of a key's value.
  std::string_view value_of(std::string_view key) const {
    size_t at = text_.find(key);
    if (at != std::string::npos) at = text_.find_first_not_of("'\": ", at + key.size());
    if (at == std::string::npos) refuse();
    return std::string_view(text_).substr(at);
  }

  std::vector<int64_t> shape() const {
    std::string_view text = value_of("shape");
    if (text[0] != '(' || text.find(')') == std::string_view::npos) refuse();
    std::vector<int64_t> sizes;
    // Python 2 wrote an L after each number.
    for (text.remove_prefix(1); text.remove_prefix(text.find_first_not_of(", L")), text[0] != ')';) {
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), sizes.emplace_back());
      if (error != std::errc()) refuse();
      text.remove_prefix(end - text.data());
    }
    return sizes;
  }

  bool is_fortran_order() const {
    const std::string_view text = value_of("fortran_order");
    if (!text.starts_with("True") && !text.starts_with("False")) refuse();
    return text[0] == 'T';
  }

 private:
  [[noreturn]] void refuse() const { file_.refuse("is damaged: its header, {}, is not NumPy's.", in_quotes(text_)); }

  const Source& file_;
  std::string text_;
};

void write_npy(const Tensor& given, Sink sink) {
  const Tensor tensor = given.scalar_type() == kBFloat16 ? given.detach().to(kFloat) : given;
  std::string shape;
  for (const int64_t size : tensor.sizes()) shape += message("{}, ", size);
  std::string header = message("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                               tensor.element_size() == 1 ? '|' : '<', element_type(tensor.scalar_type()).numpy, shape);
  // The data starts at a multiple of 64 bytes, after the magic, the version, the length and the header's newline.
  header.append(-(kMagic.size() + 4 + header.size() + 1) % 64, ' ') += '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  sink(std::string(kMagic) + std::string(version_and_length, 4) + header);
  write_elements(tensor, sink);
}

// The bytes in an array that cannot be read, or more than any file has if its header does not say.
double bytes_of_unsupported(const Header& header, std::string_view type) {
  uint32_t width = 0;
  if (type.size() < 3 || type[1] == 'O' ||
      std::from_chars(type.data() + 2, type.data() + type.size(), width).ec != std::errc())
    return HUGE_VAL;
  double bytes = type[1] == 'U' ? 4.0 * width : width;
  for (const int64_t size : header.shape()) bytes *= static_cast<double>(size);
  return bytes >= 0 ? bytes : HUGE_VAL;
}

}  // namespace

Value read_npy(const SourcePtr& file, uint64_t& position) {
  const std::string start = file->read_text(position, kMagic.size() + 2);
  if (!start.starts_with(kMagic)) file->refuse("is not an .npy file.");
  const int version = start[kMagic.size()];
  if (version < 1 || version > 3) file->refuse("has the unknown .npy version {}.", version);
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  file->read(position += start.size(), &length, length_bytes);
  if (length > kMaxNpyHeaderBytes) file->refuse("declares a header of {} bytes, over the limit of 1 MiB.", length);
  const Header header(*file, file->read_text(position += length_bytes, length));
  position += length;

  std::string_view name = header.value_of("descr");
  name = name.starts_with('[') ? "structured" : name.substr(0, name.find_first_of("'\""));
  const ElementType* type =
      name.find_first_of("<>|=") == 0 ? element_type(&ElementType::numpy, name.substr(1)) : nullptr;
  if (!type) {
    position += static_cast<uint64_t>(
        std::min(bytes_of_unsupported(header, name), static_cast<double>(file->size() - position)));
    return {.kind = Kind::Unreadable, .text = "an array of the unsupported dtype " + in_quotes(name)};
  }
  const std::vector<int64_t> sizes = header.shape();
  const int64_t count = declared_count(*file, "the array", sizes, *type);
  auto blob = std::make_shared<Blob>(Blob{file, position, count, type, name[0] == '>'});
  position += count * type->width;
  return value_of(packed_tensor("the array", std::move(blob), sizes, header.is_fortran_order()));
}

}  // namespace serialize::detail

void save_npy(const Tensor& tensor, const std::string& path) {
  PULLBACK_OP("save_npy", tensor);
  serialize::detail::AtomicFile file(path);
  serialize::detail::write_npy(tensor, file);
  file.commit();
}

void save_npy(const Tensor& tensor, std::ostream& stream) {
  PULLBACK_OP("save_npy", tensor);
  serialize::detail::write_stream(stream,
                                  [&](serialize::detail::Sink sink) { serialize::detail::write_npy(tensor, sink); });
}

}  // namespace pullback
