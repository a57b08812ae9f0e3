#pragma once

#include <string>
#include <string_view>
#include <typeinfo>

namespace pullback::nn {

/// The type as a program spells it, with `torch::` for the library's namespace. The string is never freed.
const std::string& name_of(const std::type_info& type);

inline bool is_library_class(const std::type_info& type) {
  return std::string_view(type.name()).starts_with("N8pullback");
}

}  // namespace pullback::nn
