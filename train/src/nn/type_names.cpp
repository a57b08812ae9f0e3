#include "nn/type_names.h"

#include <map>
#include <mutex>
#include <string_view>

#include "pullback/core/internal/global_mutex.h"
#include "pullback/core/internal/type_name.h"

namespace pullback::nn {

const std::string& name_of(const std::type_info& type) {
  static std::mutex& mutex = new_global_mutex();
  static auto& names = *new std::map<std::string, std::string>;
  const std::lock_guard lock(mutex);
  std::string& name = names[type.name()];
  if (!name.empty()) return name;
  name = type_name(type);
  const auto replace = [&](std::string_view from, std::string_view to) {
    for (size_t at; (at = name.find(from)) != std::string::npos;) name.replace(at, from.size(), to);
  };
  if (name.starts_with("pullback::nn::lazy::")) {
    replace("lazy::", "");
    replace("<void>", "");
  }
  replace("pullback::", "torch::");
  return name;
}

}  // namespace pullback::nn
