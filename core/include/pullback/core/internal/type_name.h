#pragma once

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <string>
#include <typeinfo>

namespace pullback {

/// A class's name as its source spells it.
inline std::string type_name(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr),
                                                     std::free);
  return plain ? plain.get() : type.name();
}

}  // namespace pullback
