#pragma once

#include "pullback/engine/internal/mistakes.h"

namespace pullback::debug {

using mistakes::Mistake;

/// A call that may have to be named later.
struct Place {
  CallSite site;
  Ref<const ModuleLabel> module;

  /// The user's current call, with its stack.
  static Place here(const char* op = caller.site.op);
};

/// Warns once for the line of `place`, even if the check is suppressed by now.
void warn_at(const Place& place, Mistake mistake, const std::string& text);

}  // namespace pullback::debug
