#pragma once

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string>

#include "pullback/core/internal/check.h"

namespace pullback::debug {

inline void write_file(const std::string& path, const std::string& text) {
  std::FILE* file = std::fopen(path.c_str(), "w");
  const bool written = file && std::fwrite(text.data(), 1, text.size(), file) == text.size();
  const bool closed = file && std::fclose(file) == 0;
  PULLBACK_CHECK(written && closed, FileError, "cannot write {}: {}.", path, std::strerror(errno));
}

}  // namespace pullback::debug
