#include "data/images/codecs.h"

namespace pullback::data::detail {

int exif_orientation(std::string_view exif) {
  constexpr uint64_t kEntryBytes = 12, kOrientationTag = 0x112, kLongType = 4;
  const bool big_endian = exif.starts_with("MM");
  if (!big_endian && !exif.starts_with("II")) return 1;
  // Zero past the end.
  const auto number = [&](uint64_t offset, uint64_t bytes) {
    uint64_t value = 0;
    for (uint64_t i = 0; i < bytes && offset + bytes <= exif.size(); ++i)
      value = value << 8 | static_cast<uint8_t>(exif[offset + (big_endian ? i : bytes - 1 - i)]);
    return value;
  };
  // The first directory is a count and its entries, each a tag, a type, a length and a value.
  const uint64_t directory = number(4, 4);
  for (uint64_t i = 0, count = number(directory, 2); i < count; ++i) {
    const uint64_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) != kOrientationTag) continue;
    const uint64_t value = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

}  // namespace pullback::data::detail
