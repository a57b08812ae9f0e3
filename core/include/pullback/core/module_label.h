#pragma once

#include <string>

#include "pullback/core/ref.h"

#pragma GCC visibility push(default)
namespace pullback {

/// A module's place in its network, for messages and pictures. Nodes share it, and may outlive the module.
class ModuleLabel : public Counted {
 public:
  static Ref<ModuleLabel> make() { return Ref<ModuleLabel>::adopt(new ModuleLabel); }
  static void destroy(const ModuleLabel* label) noexcept;

  /// Called when the module is registered in another. The first registration stands.
  void place(Ref<ModuleLabel> parent, std::string name);
  /// Such as `classifier.2`; empty for the outermost module.
  std::string path() const;

 private:
  ModuleLabel() = default;

  Ref<ModuleLabel> parent_;
  std::string name_;
};

}  // namespace pullback
#pragma GCC visibility pop
