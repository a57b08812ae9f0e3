#include "pullback/core/internal/escape.h"

#include <nlohmann/json.hpp>

#include "pullback/core/internal/check.h"

namespace pullback {

using Json = nlohmann::json;

std::string json_string(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string valid_utf8(std::string_view text) { return Json::parse(json_string(text)).get<std::string>(); }

bool is_utf8(std::string_view text) { return valid_utf8(text) == text; }

std::string readable_bytes(double bytes) {
  if (bytes < 1024) return message("{:.0f} B", bytes);
  const char* unit = "KMGTPE";
  for (bytes /= 1024; bytes >= 1024 && unit[1]; ++unit) bytes /= 1024;
  return message("{:.1f} {}iB", bytes, *unit);
}

}  // namespace pullback
