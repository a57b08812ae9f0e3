#pragma once

#include <string>
#include <string_view>

namespace pullback {

/// `valid_utf8(text)` as a JSON string, with its quotes.
std::string json_string(std::string_view text);

/// `text` with whatever is not UTF-8 replaced by U+FFFD.
std::string valid_utf8(std::string_view text);

bool is_utf8(std::string_view text);

/// Such as `1.5 MiB`.
std::string readable_bytes(double bytes);

}  // namespace pullback
