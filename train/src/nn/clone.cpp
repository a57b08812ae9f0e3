#include "nn/clone.h"

#include "nn/computed_field.h"
#include "nn/slots.h"
#include "nn/type_names.h"
#include "pullback/engine/internal/op.h"
#include "pullback/train/nn/containers.h"

namespace pullback::nn {
namespace detail {
namespace {

using Pointer = std::shared_ptr<Module>;

/// Tensors that were made for a clone and have given way to the one that they are tied to.
class Dropped {
 public:
  void add(const Module& module, const std::string& name, const Tensor& tensor) {
    entries_.emplace(tensor.unsafeGetTensorImpl(), Entry{&module, name, tensor});
  }
  /// A field that still held one would be neither trained nor saved.
  void check_unused() const {
    for (const auto& [id, entry] : entries_)
      PULLBACK_CHECK(entry.tensor.use_count() == 1, ValueError,
                     "cannot clone {}: its '{}' is shared with another module, but a field would keep a tensor of its "
                     "own. Fill that field with what register_parameter returns, or show it in visit_fields().",
                     entry.module->name(), entry.name);
  }

 private:
  struct Entry {
    const Module* module;
    std::string name;
    Tensor tensor;
  };
  std::map<const void*, Entry> entries_;
};

/// A clone whose `reset` is running on this thread.
struct Resetting {
  Resetting(const Module& copy, const std::map<std::string, Tensor>& substitutes, Dropped& dropped)
      : copy(copy), substitutes(substitutes), dropped(dropped), outer(std::exchange(current, this)) {}
  Resetting(const Resetting&) = delete;
  ~Resetting() { current = outer; }

  inline static thread_local Resetting* current = nullptr;
  const Module& copy;
  const std::map<std::string, Tensor>& substitutes;
  Dropped& dropped;
  Resetting* outer;
};

struct Cloned {
  Tensor original, clone;
};

Tensor copy_of(const Tensor& tensor, const std::optional<Device>& device) {
  return tensor.detach().to(device.value_or(tensor.device()), tensor.scalar_type(), false, /*copy=*/true);
}

template <class Dict>
void check_rebuilt(const Module& module, const char* kind, const Dict& originals, const Dict& copies) {
  for (const auto& item : originals)
    PULLBACK_CHECK(
        copies.contains(item.key()), ValueError,
        "cannot clone {}: its reset() does not register the {} '{}'. Register it there, not in the constructor.",
        module.name(), kind, item.key());
  PULLBACK_CHECK(copies.size() == originals.size(), ValueError,
                 "cannot clone {}: its reset() registers {} {}s, but the module has {}.", module.name(), copies.size(),
                 kind, originals.size());
}

void clone_tensor(const Module& module, const Slot& slot, Tensor& copy, const std::optional<Device>& device) {
  const Tensor& original = slot.tensor;
  if (!original.defined()) {
    copy = Tensor();
    return;
  }
  PULLBACK_CHECK(copy.defined() ? !copy.is_same(original) : slot.origin == Slot::Origin::Added, ValueError,
                 "cannot clone {}: its reset() must make a new tensor for the {} '{}'.", module.name(),
                 slot.is_buffer ? "buffer" : "parameter", slot.name);
  if (copy.defined())
    copy.set_data(copy_of(original, device));
  else
    copy = copy_of(original, device);
  if (copy.is_leaf()) copy.set_requires_grad(original.requires_grad());
}

/// For a field that is not registered: the same view of a clone, as for a transposed weight, or else a copy.
Tensor clone_unregistered(const Tensor& field, const std::map<const void*, Cloned>& clones,
                          const std::optional<Device>& device) {
  if (!field.defined()) return {};
  for (const auto& [id, pair] : clones) {
    const auto& [original, clone] = pair;
    if (!field.is_alias_of(original) || field.scalar_type() != original.scalar_type()) continue;
    const int64_t start = field.storage_offset() - original.storage_offset();
    if (start < 0 || start + field.geometry().span() > original.geometry().span() ||
        !clone.geometry().same_strides(original.geometry()))
      continue;
    const AutoGradMode recording(true);
    return (field.requires_grad() ? clone : clone.detach())
        .as_strided(field.sizes(), field.strides(), clone.storage_offset() + start);
  }
  return copy_of(field, device);
}

}  // namespace

bool Cloner::is_resetting(const Module& module) { return Resetting::current && &Resetting::current->copy == &module; }

void Cloner::substitute(const Module& module, const std::string& name, Tensor& tensor) {
  if (!is_resetting(module)) return;
  const auto found = Resetting::current->substitutes.find(name);
  if (found == Resetting::current->substitutes.end()) return;
  if (tensor.defined()) Resetting::current->dropped.add(module, name, tensor);
  tensor = found->second;
}

void Cloner::rebuild(const Module& original, Module& copy, FunctionRef<void()> reset,
                     const std::optional<Device>& device) {
  const NoGradGuard no_grad;
  Slots::update(original);
  const std::vector<Slot> slots = Slots::of(original);

  // A submodule that shares a tensor with this module is cloned first, so that `reset` can be given that clone's.
  std::multimap<const void*, std::string> own_names;
  for (const Slot& slot : slots) own_names.emplace(slot.tensor.unsafeGetTensorImpl(), slot.name);
  std::map<std::string, Pointer> early_clones;
  std::map<std::string, Tensor> substitutes;
  if (!slots.empty())
    for (const auto& [name, child] : original.children_)
      for (const auto tensors : {&Module::parameters_, &Module::buffers_})
        for (const auto& [path, tensor] : child->gather(tensors, true))
          for (auto [own, end] = own_names.equal_range(tensor.unsafeGetTensorImpl()); own != end; ++own) {
            Pointer& clone = early_clones[name];
            if (!clone) clone = child->clone(device);
            substitutes.emplace(own->second, clone->gather(tensors, true)[path]);
          }

  Dropped dropped;
  {
    const Resetting resetting(copy, substitutes, dropped);
    reset();
  }
  ComputedField::prepare_clone(original, copy);
  check_rebuilt(original, "parameter", original.parameters_, copy.parameters_);
  check_rebuilt(original, "buffer", original.buffers_, copy.buffers_);
  check_rebuilt(original, "submodule", original.children_, copy.children_);
  for (const Slot& slot : slots)
    clone_tensor(original, slot, (slot.is_buffer ? copy.buffers_ : copy.parameters_)[slot.name], device);
  for (const auto& [name, child] : original.children_) {
    // The copy's own fields point at this object, so it is assigned to rather than replaced.
    Module& target = *copy.children_[name];
    const Module& source = *child;
    PULLBACK_CHECK(&target != &source, ValueError, "cannot clone {}: its reset() must make a new submodule for '{}'.",
                   original.name(), name);
    PULLBACK_CHECK(typeid(target) == typeid(source), TypeError,
                   "cannot clone {}: its submodule '{}' is a {}, but reset() makes a {}.", original.name(), name,
                   name_of(typeid(source)), name_of(typeid(target)));
    const Pointer early = std::exchange(early_clones[name], nullptr);
    target.assign_from(*(early ? early : source.clone(device)));
    target.label_->place(copy.label_, name);
  }
  copy_ties(original, copy, device);
  dropped.check_unused();
  ComputedField::refresh(copy, /*is_called=*/false);
}

// Lists each module with its clone, and on the way joins the clones of a module that is registered twice.
void Cloner::pair_modules(const Module& original, Module& copy, std::map<const Module*, Pointer>& first_clones,
                          Pairs& pairs) {
  pairs.emplace_back(&original, &copy);
  for (const auto& [name, child] : original.children_) {
    if (!copy.children_.contains(name)) continue;
    const Pointer clone = copy.children_[name];
    const auto [first, is_new] = first_clones.emplace(child.get(), clone);
    if (is_new) {
      pair_modules(*child, *clone, first_clones, pairs);
    } else if (clone == first->second) {
      continue;
    } else if (copy.as<SequentialImpl>() || copy.as<ModuleListImpl>() || copy.as<ModuleDictImpl>()) {
      copy.replace_child(name, first->second);
    } else {
      clone->assign_from(*first->second);
      pairs.emplace_back(child.get(), clone.get());
    }
  }
}

void Cloner::copy_ties(const Module& original, Module& copy, const std::optional<Device>& device) {
  Slots::update(original);
  Pairs pairs;
  std::map<const Module*, Pointer> first_clones;
  pair_modules(original, copy, first_clones, pairs);

  const auto for_each_slot = [&](FunctionRef<void(const Module&, const Slot&, Tensor&, bool)> visit) {
    for (const auto& [from, to] : pairs)
      for (const Slot& slot : Slots::of(*from))
        if (Tensor* cloned = (slot.is_buffer ? to->buffers_ : to->parameters_).find(slot.name);
            cloned && cloned->defined() && slot.tensor.defined())
          visit(*from, slot, *cloned, !is_library_class(typeid(*to)) && (!slot.field || slot.is_bypassed()));
  };
  std::map<const void*, Cloned> clones;
  for (const bool wanted : {true, false})
    for_each_slot([&](const Module&, const Slot& slot, Tensor& cloned, bool is_out_of_reach) {
      if (is_out_of_reach == wanted) clones.try_emplace(slot.tensor.unsafeGetTensorImpl(), Cloned{slot.tensor, cloned});
    });
  Dropped dropped;
  for_each_slot([&](const Module& module, const Slot& slot, Tensor& cloned, bool is_out_of_reach) {
    const Tensor& kept = clones.at(slot.tensor.unsafeGetTensorImpl()).clone;
    if (is_out_of_reach && !cloned.is_same(kept)) dropped.add(module, slot.name, cloned);
    cloned = kept;
  });

  for (const auto& pair : pairs) {
    const Module& from = *pair.first;
    pair.second->assigned_ = from.assigned_;
    pair.second->visit_fields([&](const char* name, Tensor& field) {
      const Tensor* source = Slots::field(from, name);
      if (!source) return;
      if (const auto found = clones.find(source->unsafeGetTensorImpl()); found != clones.end())
        field = found->second.clone;
      else if (from.parameters_.contains(name) || from.buffers_.contains(name))
        field = clone_unregistered(*source, clones, device);
    });
  }
  dropped.check_unused();
}

}  // namespace detail

std::shared_ptr<Module> Module::clone(const std::optional<Device>&) const {
  fail<NotImplementedError>(
      "{} cannot be cloned. Derive it from nn::Cloneable<itself>, and register its parts in reset().", name());
}

void Module::assign_from(const Module& source) { source.Module::clone(); }

std::shared_ptr<Module> Module::hollow(Module* copy) {
  std::shared_ptr<Module> owner(copy);
  copy->parameters_.clear();
  copy->buffers_.clear();
  copy->children_.clear();
  copy->label_ = ModuleLabel::make();
  return owner;
}

std::shared_ptr<Module> Module::rebuild(Module* copy, FunctionRef<void()> reset,
                                        const std::optional<Device>& device) const {
  std::shared_ptr<Module> owner = hollow(copy);
  detail::Cloner::rebuild(*this, *copy, reset, device);
  return owner;
}

}  // namespace pullback::nn
