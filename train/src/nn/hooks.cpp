#include <algorithm>
#include <list>

#include "nn/type_names.h"
#include "pullback/engine/anomaly.h"
#include "pullback/engine/internal/captured_state.h"
#include "pullback/engine/internal/mistakes.h"
#include "pullback/train/nn/module.h"

namespace pullback::nn {
namespace detail {

/// Copied on every change, so a running call keeps the list that it started with.
struct Hooks {
  struct Entry {
    unsigned id;
    Module::ForwardPreHook before;
    Module::ForwardHook after;
  };
  std::vector<std::shared_ptr<const Entry>> entries;
  unsigned next_id = 0;

  unsigned add(Module::ForwardPreHook before, Module::ForwardHook after) {
    capturing::forget_tapes();
    entries.emplace_back(new Entry{next_id, std::move(before), std::move(after)});
    return next_id++;
  }
};

namespace {

/// Tensors that hooks may replace, and the places that they go back to.
struct Exchange {
  std::vector<Tensor*> places;
  std::vector<Tensor> values;

  void add(Tensor& tensor) {
    places.push_back(&tensor);
    values.push_back(tensor);
  }
  void write_back(const char* what) const {
    PULLBACK_CHECK(values.size() == places.size(), ValueError,
                   "a hook left {} {} where there were {}. It may assign to them, but not add or remove any.",
                   values.size(), what, places.size());
    for (size_t i = 0; i < places.size(); ++i) *places[i] = values[i];
  }
};

}  // namespace

struct ModuleCall::Hooked {
  Module& module;
  std::shared_ptr<const Hooks> hooks;
  Exchange inputs{}, outputs{};
  std::list<Tensor> stand_ins{};
};

ModuleCall::ModuleCall(Module& module) : outer_(caller.module), outer_trains_(mistakes::module_modes.running) {
  if (outer_ == module.label_.get()) return;
  if (watch::active() && autograd::AnomalyMode::is_enabled() && GradMode::is_enabled()) [[unlikely]]
    show_parameters(module, outer_ != nullptr);
  if (module.hooks_ && !module.hooks_->entries.empty()) hooked_ = new Hooked{module, module.hooks_};
  if (hooked_) note_effect("calls a module that has a hook");
  if (innermost_tracer) [[unlikely]]
    module.visit_fields([&](const char*, const Tensor& field) { capturing::note_field_read(&module, field); });
  caller.module = module.label_.get();
  mistakes::ModuleModes& modes = mistakes::module_modes;
  const bool trains = module.is_training();
  modes = {trains, trains, modes.running ? modes.running : modes.latest};
}

void ModuleCall::show_parameters(const Module& module, bool nested) {
  for (const auto& item : module.parameters_) mistakes::note_use(*item, module.is_training());
  if (!module.path().empty()) return;
  const bool is_part = nested || (module.children_.is_empty() && is_library_class(typeid(module)));
  const char* type = name_of(typeid(module)).c_str();
  const auto show = [&](const auto& self, const Module& part) -> void {
    for (const auto& item : part.parameters_) mistakes::note_unregistered(*item, type, is_part);
    for (const auto& child : part.children_) self(self, *child.value());
  };
  show(show, module);
}

ModuleCall::~ModuleCall() {
  caller.module = outer_;
  mistakes::module_modes.running = outer_trains_;
  delete hooked_;
}

void ModuleCall::add_input(Tensor& input) { hooked_->inputs.add(input); }

Tensor& ModuleCall::add_stand_in(const Tensor& input) {
  add_input(hooked_->stand_ins.emplace_back(input));
  return hooked_->stand_ins.back();
}

void ModuleCall::add_outputs(Tensor& output) { hooked_->outputs.add(output); }

void ModuleCall::add_outputs(std::vector<Tensor>& outputs) {
  for (Tensor& output : outputs) add_outputs(output);
}

void ModuleCall::run_pre_hooks() {
  for (const auto& entry : hooked_->hooks->entries) {
    const SiteScope users_code;
    if (entry->before) entry->before(hooked_->module, hooked_->inputs.values);
  }
  hooked_->inputs.write_back("inputs");
}

void ModuleCall::run_hooks() {
  if (!hooked_) return;
  for (const auto& entry : hooked_->hooks->entries) {
    const SiteScope users_code;
    if (entry->after) entry->after(hooked_->module, hooked_->inputs.values, hooked_->outputs.values);
  }
  hooked_->outputs.write_back("outputs");
}

}  // namespace detail

detail::Hooks& Module::edit_hooks() {
  auto* copy = hooks_ ? new detail::Hooks(*hooks_) : new detail::Hooks;
  hooks_.reset(copy);
  return *copy;
}

unsigned Module::register_forward_pre_hook(ForwardPreHook hook) {
  PULLBACK_OP("register_forward_pre_hook");
  PULLBACK_CHECK(hook, ValueError, "the hook is an empty function.");
  return edit_hooks().add(std::move(hook), {});
}

unsigned Module::register_forward_hook(ForwardHook hook) {
  PULLBACK_OP("register_forward_hook");
  PULLBACK_CHECK(hook, ValueError, "the hook is an empty function.");
  return edit_hooks().add({}, std::move(hook));
}

void Module::remove_hook(unsigned id) {
  PULLBACK_OP("remove_hook");
  const size_t removed = std::erase_if(edit_hooks().entries, [id](const auto& entry) { return entry->id == id; });
  PULLBACK_CHECK(removed, ValueError, "{} has no hook with the id {}.", name(), id);
}

}  // namespace pullback::nn
