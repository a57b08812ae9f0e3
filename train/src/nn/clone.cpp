// Deep copies of modules. Cloneable makes a shallow copy, hollows it and lets `reset` rebuild it; the rest is here.
#include <map>

#include "nn/type_names.h"
#include "pullback/engine/internal/op.h"
#include "pullback/train/nn/module.h"

namespace pullback::nn {
namespace {

using Tensors = OrderedDict<std::string, Tensor>;
using Pointer = std::shared_ptr<Module>;

void check_rebuilt(const Module& module, const char* kind, const std::vector<std::string>& original,
                   FunctionRef<bool(const std::string&)> in_copy, size_t copy_size) {
  for (const std::string& name : original)
    PULLBACK_CHECK(
        in_copy(name), ValueError,
        "cannot clone {}: its reset() does not register the {} '{}'. Register it there, not in the constructor.",
        module.name(), kind, name);
  PULLBACK_CHECK(copy_size == original.size(), ValueError,
                 "cannot clone {}: its reset() registers {} {}s, but the module has {}.", module.name(), copy_size,
                 kind, original.size());
}

void clone_tensors(const Module& module, const char* kind, const Tensors& originals, Tensors& copies,
                   const std::optional<Device>& device) {
  check_rebuilt(
      module, kind, originals.keys(), [&](const std::string& name) { return copies.contains(name); }, copies.size());
  for (const auto& item : originals) {
    const Tensor &original = item.value(), &copy = copies[item.key()];
    if (!original.defined()) continue;
    PULLBACK_CHECK(copy.defined() && !copy.is_same(original), ValueError,
                   "cannot clone {}: its reset() must make a new tensor for the {} '{}'.", module.name(), kind,
                   item.key());
    copy.set_data(original.to(device.value_or(original.device()), original.scalar_type(), false, /*copy=*/true));
    if (copy.is_leaf()) copy.set_requires_grad(original.requires_grad());
  }
}

}  // namespace

Pointer Module::clone(const std::optional<Device>&) const {
  fail<NotImplementedError>(
      "{} cannot be cloned. Derive it from nn::Cloneable<itself>, and register its parts in reset().", name());
}

void Module::assign_from(const Module& source) { source.Module::clone(); }

Pointer Module::hollow(Module* copy) {
  Pointer owner(copy);
  copy->parameters_.clear();
  copy->buffers_.clear();
  copy->children_.clear();
  copy->label_ = ModuleLabel::make();
  return owner;
}

void Module::fill_clone(Module& copy, const std::optional<Device>& device) const {
  clone_tensors(*this, "parameter", parameters_, copy.parameters_, device);
  clone_tensors(*this, "buffer", buffers_, copy.buffers_, device);
  check_rebuilt(
      *this, "submodule", children_.keys(), [&](const std::string& name) { return copy.children_.contains(name); },
      copy.children_.size());
  for (const auto& child : children_) {
    // The copy's own fields point at this object, so it is assigned to rather than replaced.
    Module& target = *copy.children_[child.key()];
    PULLBACK_CHECK(&target != child.value().get(), ValueError,
                   "cannot clone {}: its reset() must make a new submodule for '{}'.", name(), child.key());
    const Module& original = *child.value();
    PULLBACK_CHECK(typeid(target) == typeid(original), TypeError,
                   "cannot clone {}: its submodule '{}' is a {}, but reset() makes a {}.", name(), child.key(),
                   name_of(typeid(original)), name_of(typeid(target)));
    target.assign_from(*original.clone(device));
    target.label_->place(copy.label_, child.key());
  }
  copy_ties(copy);
}

Module::TieFields Module::tie_fields() { return {}; }

void Module::copy_ties(Module& copy) const {
  // A parameter that is registered twice has two clones, and the first stands for both.
  std::map<const void*, Tensor> clones;
  const Tensors copied_parameters = copy.named_parameters();
  for (const auto& item : named_parameters())
    if (const Tensor* clone = copied_parameters.find(item.key())) clones.emplace(item->unsafeGetTensorImpl(), *clone);

  const auto copied_modules = copy.named_modules();
  visit({}, [&](const std::string& path, const Pointer& original) {
    const Pointer* target = copied_modules.find(path);
    if (!target) return;
    const auto tie = [&](const Tensor* field, Tensor* copied_field) {
      const auto clone = field && copied_field ? clones.find(field->unsafeGetTensorImpl()) : clones.end();
      if (clone == clones.end()) return;
      *copied_field = clone->second;
      for (const auto& item : original->parameters_)
        if (item->is_same(*field)) (*target)->parameters_[item.key()] = clone->second;
    };
    const TieFields fields = original->tie_fields(), copied_fields = (*target)->tie_fields();
    tie(fields.weight, copied_fields.weight);
    tie(fields.bias, copied_fields.bias);
  });
}

}  // namespace pullback::nn
