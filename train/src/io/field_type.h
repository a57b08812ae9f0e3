#pragma once

#include <functional>
#include <string>

#include "io/entries.h"

namespace pullback::serialize {

/// What can be done with a variable whose type has been erased.
struct FieldType {
  void (*write)(detail::Entries& entries, const std::string& key, const void* variable);
  /// Reads and checks the entry, and returns the action that assigns it.
  std::function<void()> (*stage)(detail::OpenFile& file, const std::string& key, void* variable);
  bool (*equal)(const void* a, const void* b);
  void (*copy)(void* to, const void* from);
};

}  // namespace pullback::serialize
