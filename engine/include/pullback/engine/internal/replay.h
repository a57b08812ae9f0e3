#pragma once

#include "pullback/allocator/internal/launch.h"
#include "pullback/core/function_ref.h"
#include "pullback/core/module_label.h"
#include "pullback/engine/modes.h"

namespace pullback {

/// The settings of a thread that decide what its ops compute and where, taken so that forward code can be run again
/// from inside backward.
class ForwardSettings {
 public:
  ForwardSettings();

  /// Runs the user's `code` with these settings and with recording on.
  void replay(FunctionRef<void()> code) const;

 private:
  detail::AutocastDtypes autocast_;
  StreamState streams_;
  Ref<const ModuleLabel> module_;
};

}  // namespace pullback
