#include "pullback/core/module_label.h"

#include "pullback/core/internal/global_mutex.h"

namespace pullback {
namespace {

std::mutex& labels_mutex() {
  static std::mutex& mutex = new_global_mutex();
  return mutex;
}

}  // namespace

void ModuleLabel::destroy(const ModuleLabel* label) noexcept { delete label; }

void ModuleLabel::place(Ref<ModuleLabel> parent, std::string name) {
  const std::lock_guard lock(labels_mutex());
  if (parent_) return;
  for (const ModuleLabel* above = parent.get(); above; above = above->parent_.get())
    if (above == this) return;
  parent_ = std::move(parent);
  name_ = std::move(name);
}

std::string ModuleLabel::path() const {
  const std::lock_guard lock(labels_mutex());
  std::string path;
  for (const ModuleLabel* label = this; label->parent_; label = label->parent_.get())
    path.insert(0, path.empty() ? label->name_ : label->name_ + ".");
  return path;
}

}  // namespace pullback
