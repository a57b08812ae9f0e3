#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fuzz {

/// One of the library's parsers.
struct Target {
  std::string_view name;
  /// Inputs to start from. They are read relative to the project's root.
  std::vector<std::string> (*seeds)();
  /// Returns whether the input was accepted. A refusal of the wrong kind is thrown on, as a fault.
  bool (*parse)(const std::string& input);
};

std::span<const Target> targets();

}  // namespace fuzz
