#pragma once

#include <string>

#include "pullback/core/call_site.h"

namespace pullback {

/// How errors and warnings begin: `op (file:line, in module): `.
struct Heading {
  CallSite site;
  std::string module_path;

  static Heading here();
  std::string before(const std::string& text) const;
};

}  // namespace pullback
