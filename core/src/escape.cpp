#include "pullback/core/internal/escape.h"

#include "pullback/core/internal/check.h"

namespace pullback {
namespace {

// The length of the character that starts `text`, or 0 if it is malformed.
size_t character_length(std::string_view text) {
  const unsigned char first = text[0];
  if (first < 0x80) return 1;
  const size_t length = first < 0xc2 ? 0 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : first < 0xf5 ? 4 : 0;
  if (length == 0 || text.size() < length) return 0;
  unsigned code = first & (0x7f >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3f);
  }
  const unsigned least = length == 2 ? 0x80 : length == 3 ? 0x800 : 0x10000;
  return code >= least && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff) ? length : 0;
}

}  // namespace

std::string valid_utf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const size_t length = character_length(text);
    valid += length ? text.substr(0, length) : "?";
    text.remove_prefix(length ? length : 1);
  }
  return valid;
}

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : valid_utf8(text)) {
    if (c == '"' || c == '\\') quoted += '\\';
    if (static_cast<unsigned char>(c) < ' ')
      quoted += message("\\u{:04x}", int{c});
    else
      quoted += c;
  }
  return quoted + '"';
}

std::string readable_bytes(double bytes) {
  if (bytes < 1024) return message("{:.0f} B", bytes);
  const char* unit = "KMGTPE";
  for (bytes /= 1024; bytes >= 1024 && unit[1]; ++unit) bytes /= 1024;
  return message("{:.1f} {}iB", bytes, *unit);
}

}  // namespace pullback
