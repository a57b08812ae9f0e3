#include "nn/computed_field.h"

#include <algorithm>
#include <mutex>

#include "nn/clone.h"
#include "nn/slots.h"
#include "pullback/core/internal/global_mutex.h"
#include "pullback/engine/internal/op.h"

namespace pullback::nn::detail {
namespace {

// Threads may run one module at once to infer. They all compute the same value, which only the first then assigns.
void assign_computed(Tensor& field, Tensor value) {
  static std::mutex& mutex = new_global_mutex();
  const std::lock_guard lock(mutex);
  const bool is_current = !innermost_tracer && value.is_cpu() && !value.requires_grad() && field.defined() &&
                          !field.requires_grad() && (value.is_inference() || !field.is_inference()) &&
                          field.type() == value.type() && field.equal(value);
  if (!is_current) field = std::move(value);
}

}  // namespace

Tensor ComputedField::compute(const Module& module, bool trains) const {
  std::vector<Tensor> sources;
  for (const std::string& source : parameters) sources.push_back(module.parameters_[source]);
  for (const std::string& source : buffers) sources.push_back(module.buffers_[source]);
  const AutocastGuard weights_keep_their_dtype(kBFloat16, /*enabled=*/false);
  return formula(sources, trains);
}

Tensor ComputedField::parameter_of(Module& module, const std::string& name) {
  Slots::update(module, /*recurse=*/false);
  const Tensor* parameter = module.parameters_.find(name);
  const auto computed = std::ranges::find(module.computed_, name, &ComputedField::name);
  PULLBACK_CHECK(parameter || computed == module.computed_.end(), ValueError, "'{}' of {} already has a {}.", name,
                 module.name(), computed->kind);
  PULLBACK_CHECK(parameter && parameter->defined(), ValueError, "{} has no parameter '{}' of its own.", module.name(),
                 name);
  PULLBACK_CHECK(Slots::field(module, name), ValueError,
                 "{} has no field for '{}' that the library can assign to. In a module of your own, show it in "
                 "visit_fields().",
                 module.name(), name);
  PULLBACK_CHECK(parameter->is_floating_point() && parameter->dim() > 0 && parameter->numel() > 0, ValueError,
                 "'{}' must be floating, with dimensions and elements, but is {}.", name, *parameter);
  return *parameter;
}

void ComputedField::add(Module& module, const char* kind, const std::string& name, const std::vector<Source>& sources,
                        Formula formula) {
  ComputedField added{kind, name, {}, {}, std::move(formula)};
  for (const Source& source : sources) {
    PULLBACK_CHECK(!module.parameters_.contains(source.name) && !module.buffers_.contains(source.name), ValueError,
                   "{} already has a tensor named '{}'.", module.name(), source.name);
    (source.is_buffer ? added.buffers : added.parameters).push_back(source.name);
  }
  module.parameters_.erase(name);
  for (const Source& source : sources)
    (source.is_buffer ? module.buffers_ : module.parameters_).insert(source.name, source.tensor);
  // A clone that adds one in its `reset` has the original's already.
  if (std::ranges::find(module.computed_, name, &ComputedField::name) == module.computed_.end()) {
    added.hook =
        module.computed_.empty()
            ? module.register_forward_pre_hook([](Module& called, std::vector<Tensor>&) { refresh(called, true); })
            : module.computed_[0].hook;
    module.computed_.push_back(std::move(added));
  }
  if (!Cloner::is_resetting(module)) refresh(module, /*is_called=*/false);
}

void ComputedField::remove(Module& module, const char* kind, const std::string& name) {
  const auto found = std::ranges::find(module.computed_, name, &ComputedField::name);
  PULLBACK_CHECK(found != module.computed_.end() && found->kind == kind, ValueError, "'{}' of {} has no {}.", name,
                 module.name(), kind);
  const Tensor value = found->compute(module, /*trains=*/false).detach();
  const bool trains = module.parameters_[found->parameters.back()].requires_grad();
  for (const std::string& source : found->parameters) module.parameters_.erase(source);
  for (const std::string& source : found->buffers) module.buffers_.erase(source);
  if (module.computed_.size() == 1) module.remove_hook(found->hook);
  module.computed_.erase(found);
  *Slots::field(module, name) = module.register_parameter(name, value, trains);
}

void ComputedField::refresh(Module& module, bool is_called) {
  // Outside a call, a value without history would silently keep its reader from training the sources.
  const AutoGradMode recording(GradMode::is_enabled() || (!is_called && !InferenceMode::is_enabled()));
  for (const ComputedField& each : module.computed_)
    assign_computed(*Slots::field(module, each.name), each.compute(module, is_called && module.is_training()));
}

void ComputedField::prepare_clone(const Module& original, Module& copy) {
  for (const ComputedField& each : original.computed_) {
    if (!copy.parameters_.contains(each.name)) continue;
    copy.parameters_.erase(each.name);
    for (const std::string& source : each.parameters)
      copy.parameters_.insert(source, original.parameters_[source].new_empty({0}));
    for (const std::string& source : each.buffers)
      copy.buffers_.insert(source, original.buffers_[source].new_empty({0}));
  }
}

}  // namespace pullback::nn::detail
