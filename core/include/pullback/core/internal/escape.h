#pragma once

#include <string>
#include <string_view>

namespace pullback {

/// `text` as a JSON string, with its quotes.
std::string json_string(std::string_view text);

/// `text` with each byte that is no part of valid UTF-8 replaced by a question mark.
std::string valid_utf8(std::string_view text);

/// Such as `1.5 MiB`.
std::string readable_bytes(double bytes);

}  // namespace pullback
