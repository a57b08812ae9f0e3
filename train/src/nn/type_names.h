#pragma once

#include <string>
#include <typeinfo>

namespace pullback::nn {

/// The type as a program spells it, with `torch::` for the library's namespace. The string is never freed.
const std::string& name_of(const std::type_info& type);

}  // namespace pullback::nn
