#include "nn/slots.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "nn/clone.h"
#include "nn/type_names.h"

namespace pullback::nn::detail {
namespace {

// Threads may list one module's tensors at once, and the first of them updates its registry.
std::mutex registry_mutex;

}  // namespace

void Slots::for_each_module(const Module& root, bool recurse, FunctionRef<void(Module&)> visit) {
  visit(const_cast<Module&>(root));
  if (recurse)
    for (const auto& child : root.children_) for_each_module(*child.value(), true, visit);
}

void Slots::adopt_fields(Module& module, FunctionRef<bool(const Tensor&)> adopts_frozen) {
  // Until its `reset` ends, a clone's fields hold the original's tensors.
  if (Cloner::is_resetting(module)) return;
  module.visit_fields([&](const char* field_name, Tensor& field) {
    const std::string name = field_name;
    Tensor* const parameter = module.parameters_.find(name);
    Tensor* const registered = parameter ? parameter : module.buffers_.find(name);
    const std::lock_guard lock(registry_mutex);
    if (!registered || registered->unsafeGetTensorImpl() == field.unsafeGetTensorImpl()) return;
    // A computed weight may be cleared between calls, and the field of a user's class may be yet to be filled.
    const bool replaces = field.defined()
                              ? field.is_leaf() && (!parameter || field.requires_grad() || adopts_frozen(field))
                              : is_library_class(typeid(module)) && (!parameter || name.find("bias") != name.npos);
    if (!replaces) return;
    if (std::ranges::none_of(module.assigned_, [&](const auto& note) { return note.first == name; }))
      module.assigned_.emplace_back(name, registered->defined());
    *registered = field;
  });
}

// What is computed under a NoGradGuard is a leaf too. So a leaf that does not require grad replaces a parameter only if
// it is already a parameter of the tree, as a frozen embedding's table is.
void Slots::update(const Module& root, bool recurse) {
  std::vector<Module*> undecided;
  for_each_module(root, recurse, [&](Module& module) {
    adopt_fields(module, [&](const Tensor&) { return undecided.push_back(&module), false; });
  });
  if (undecided.empty()) return;
  std::unordered_map<const void*, Tensor> parameters;
  for_each_module(root, recurse, [&](Module& module) {
    const std::lock_guard lock(registry_mutex);
    for (const auto& item : module.parameters_) parameters.emplace(item->unsafeGetTensorImpl(), *item);
  });
  for (Module* module : undecided)
    adopt_fields(*module, [&](const Tensor& field) { return parameters.contains(field.unsafeGetTensorImpl()); });
}

Tensor* Slots::field(const Module& module, std::string_view name) {
  Tensor* found = nullptr;
  const_cast<Module&>(module).visit_fields([&](const char* field_name, Tensor& field) {
    if (name == field_name) found = &field;
  });
  return found;
}

std::vector<Slot> Slots::of(const Module& module) {
  auto& owner = const_cast<Module&>(module);
  std::vector<Slot> slots;
  for (auto* tensors : {&owner.parameters_, &owner.buffers_})
    for (auto& item : *tensors) {
      Slot::Origin origin = Slot::Origin::Registered;
      for (const auto& [name, replaced] : module.assigned_)
        if (name == item.key()) origin = replaced ? Slot::Origin::Replaced : Slot::Origin::Added;
      slots.push_back({item.key(), item.value(), field(module, item.key()), tensors == &owner.buffers_, origin});
    }
  return slots;
}

void move_data(const Tensor& tensor, const Tensor& data, bool non_blocking) {
  if (data.is_same(tensor)) return;
  const NoGradGuard no_grad;
  const bool has_grad = tensor.is_leaf() && tensor.grad().defined();
  const Tensor grad = has_grad ? tensor.grad().to(data.device(), data.scalar_type(), non_blocking) : Tensor();
  tensor.set_data(data);
  if (has_grad) tensor.mutable_grad() = grad;
}

}  // namespace pullback::nn::detail
