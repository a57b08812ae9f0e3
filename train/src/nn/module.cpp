#include "pullback/train/nn/module.h"

#include <ostream>
#include <unordered_map>

#include "nn/clone.h"
#include "nn/computed_field.h"
#include "nn/conversion.h"
#include "nn/slots.h"
#include "nn/type_names.h"
#include "pullback/engine/internal/captured_state.h"
#include "pullback/engine/internal/leaf_grads.h"
#include "pullback/engine/internal/op.h"
#include "pullback/train/io/archive.h"
#include "pullback/train/nn/any_value.h"

namespace pullback::nn {
namespace {

using Tensors = OrderedDict<std::string, Tensor>;
using Pointer = std::shared_ptr<Module>;

std::string join(const std::string& prefix, const std::string& name) {
  return prefix.empty() ? name : prefix + "." + name;
}

void check_name(const char* kind, const std::string& name) {
  PULLBACK_CHECK(!name.empty(), ValueError, "a {}'s name must not be empty.", kind);
  PULLBACK_CHECK(name.find('.') == std::string::npos, ValueError,
                 "a {}'s name must not contain a dot, since dots separate the steps of a path, but got '{}'.", kind,
                 name);
}

void print_tree(std::ostream& stream, const Module& module, const std::string& indent) {
  module.pretty_print(stream);
  const auto children = module.named_children();
  if (children.is_empty()) return;
  stream << "(\n";
  for (const auto& child : children) {
    stream << indent << "  (" << child.key() << "): ";
    print_tree(stream, *child.value(), indent + "  ");
    stream << '\n';
  }
  stream << indent << ')';
}

}  // namespace

Module::Module() : Module(std::string()) {}
Module::Module(std::string name)
    : parameters_("Parameter"),
      buffers_("Buffer"),
      children_("Submodule"),
      name_(std::move(name)),
      label_(ModuleLabel::make()) {}
Module::Module(const Module&) = default;
Module::Module(Module&&) noexcept = default;
Module& Module::operator=(const Module&) = default;
Module& Module::operator=(Module&&) noexcept = default;
Module::~Module() { capturing::note_end_of(this); }

const std::string& Module::name() const noexcept { return name_.empty() ? name_of(typeid(*this)) : name_; }
std::string Module::path() const { return label_->path(); }
std::vector<detail::DefaultArgument> Module::forward_default_arguments() { return {}; }
void Module::visit_fields(FieldVisitor) {}

// Building the tree

Tensor& Module::register_parameter(std::string name, Tensor tensor, bool requires_grad) {
  PULLBACK_OP("register_parameter");
  check_name("parameter", name);
  if (parameters_.contains(name)) pullback::detail::throw_bad_key("Parameter", name, "is already defined");
  if (tensor.defined() && tensor.requires_grad() != requires_grad) tensor.set_requires_grad(requires_grad);
  detail::Cloner::substitute(*this, name, tensor);
  return parameters_.insert(std::move(name), std::move(tensor));
}

Tensor& Module::register_buffer(std::string name, Tensor tensor) {
  PULLBACK_OP("register_buffer");
  check_name("buffer", name);
  detail::Cloner::substitute(*this, name, tensor);
  return buffers_.insert(std::move(name), std::move(tensor));
}

void Module::check_child(const std::string& name, const Pointer& child) const {
  check_name("submodule", name);
  PULLBACK_CHECK(child, ValueError, "the submodule '{}' is a null pointer. Construct it first.", name);
  child->visit({}, [&](const std::string&, const Pointer& below) {
    PULLBACK_CHECK(below.get() != this, ValueError, "'{}' contains this module, which cannot be part of itself.", name);
  });
}

// A tape need not have seen the parent, whose `forward` may be called directly.
static void note_change(const Module& parent, const std::shared_ptr<Module>* child) {
  capturing::note_end_of(&parent);
  if (child) capturing::note_end_of(child->get());
}

void Module::add_child(std::string name, Pointer child) {
  PULLBACK_OP("register_module");
  check_child(name, child);
  capturing::note_end_of(this);
  children_.insert(name, std::move(child))->label_->place(label_, name);
}

void Module::replace_child(const std::string& name, Pointer child) {
  PULLBACK_OP("replace_module");
  check_child(name, child);
  note_change(*this, children_.find(name));
  (children_[name] = std::move(child))->label_->place(label_, name);
}

void Module::unregister_module(const std::string& name) {
  PULLBACK_OP("unregister_module");
  note_change(*this, children_.find(name));
  children_.erase(name);
}

void Module::remove_children() { capturing::note_end_of(this), children_.clear(); }

// Reading it

Pointer Module::self() const {
  Module* module = const_cast<Module*>(this);
  return {module->weak_from_this().lock(), module};
}

void Module::visit_descendants(const std::string& prefix, Visitor visitor) const {
  // By position and by value, since the visitor may add or replace submodules.
  for (size_t position = 0; position < children_.size(); ++position) {
    const std::string path = join(prefix, children_[position].key());
    const Pointer child = children_[position].value();
    visitor(path, child);
    child->visit_descendants(path, visitor);
  }
}

void Module::visit(const std::string& prefix, Visitor visitor) const {
  visitor(prefix, self());
  visit_descendants(prefix, visitor);
}

Tensors Module::gather(Tensors Module::*tensors, bool recurse) const {
  Tensors found((this->*tensors).key_description());
  std::unordered_map<const void*, size_t> positions;
  std::vector<std::pair<std::string, size_t>> repeats;
  const auto add = [&](const std::string& path, const Module& module) {
    for (const auto& [name, tensor] : module.*tensors) {
      if (!tensor.defined()) continue;
      if (const auto [first, is_new] = positions.emplace(tensor.unsafeGetTensorImpl(), found.size()); is_new)
        found.insert(join(path, name), tensor);
      else
        repeats.emplace_back(join(path, name), first->second);
    }
  };
  detail::Slots::update(*this, recurse);
  add({}, *this);
  if (recurse) visit_descendants({}, [&](const std::string& path, const Pointer& module) { add(path, *module); });
  for (auto& [name, position] : repeats) found.add_alias(std::move(name), position);
  return found;
}

Tensors Module::named_parameters(bool recurse) const { return gather(&Module::parameters_, recurse); }
Tensors Module::named_buffers(bool recurse) const { return gather(&Module::buffers_, recurse); }
std::vector<Tensor> Module::parameters(bool recurse) const { return named_parameters(recurse).values(); }
std::vector<Tensor> Module::buffers(bool recurse) const { return named_buffers(recurse).values(); }

OrderedDict<std::string, Pointer> Module::named_modules(const std::string& name_prefix, bool include_self) const {
  OrderedDict<std::string, Pointer> found("Submodule");
  if (include_self) found.insert(name_prefix, self());
  visit_descendants(name_prefix, [&](const std::string& path, const Pointer& module) { found.insert(path, module); });
  return found;
}

std::vector<Pointer> Module::modules(bool include_self) const { return named_modules({}, include_self).values(); }
OrderedDict<std::string, Pointer> Module::named_children() const { return children_; }
std::vector<Pointer> Module::children() const { return children_.values(); }

void Module::apply(const ModuleApplyFunction& function) {
  visit({}, [&](const std::string&, const Pointer& module) { function(*module); });
}
void Module::apply(const ConstModuleApplyFunction& function) const {
  visit({}, [&](const std::string&, const Pointer& module) { function(*module); });
}
void Module::apply(const NamedModuleApplyFunction& function, const std::string& name_prefix) {
  visit(name_prefix, [&](const std::string& path, const Pointer& module) { function(path, *module); });
}
void Module::apply(const ConstNamedModuleApplyFunction& function, const std::string& name_prefix) const {
  visit(name_prefix, [&](const std::string& path, const Pointer& module) { function(path, *module); });
}
void Module::apply(const ModulePointerApplyFunction& function) const {
  visit({}, [&](const std::string&, const Pointer& module) { function(module); });
}
void Module::apply(const NamedModulePointerApplyFunction& function, const std::string& name_prefix) const {
  visit(name_prefix, function);
}

// State. Children are reached through their virtual functions, which users override.

void Module::train(bool on) {
  for (const auto& child : children_) child.value()->train(on);
  is_training_ = on;
  capturing::note_flag_written(this, is_training_);
}

void Module::eval() { train(false); }
bool Module::is_training() const noexcept { return capturing::note_flag_read(this, is_training_), is_training_; }
bool Module::is_serializable() const { return true; }

void Module::to(Device device, ScalarType dtype, bool non_blocking) {
  PULLBACK_ENTRY();
  detail::Conversion::run([&] {
    convert(device, dtype, non_blocking);
    for (const auto& child : children_) child.value()->to(device, dtype, non_blocking);
  });
}

void Module::to(ScalarType dtype, bool non_blocking) {
  PULLBACK_ENTRY();
  detail::Conversion::run([&] {
    convert(std::nullopt, dtype, non_blocking);
    for (const auto& child : children_) child.value()->to(dtype, non_blocking);
  });
}

void Module::to(Device device, bool non_blocking) {
  PULLBACK_ENTRY();
  detail::Conversion::run([&] {
    convert(device, std::nullopt, non_blocking);
    for (const auto& child : children_) child.value()->to(device, non_blocking);
  });
}

void Module::convert(std::optional<Device> device, std::optional<ScalarType> dtype, bool non_blocking) {
  PULLBACK_CHECK(!dtype || isDifferentiableType(*dtype), TypeError,
                 "a module converts only to a floating or complex dtype, not to {}. Convert single tensors instead.",
                 *dtype);
  const ModuleScope scope(label_.get());
  const NoGradGuard no_grad;
  const auto convert_one = [&](const Tensor& tensor) {
    if (!tensor.defined()) return;
    // A complex tensor takes the precision alone, and keeps its imaginary part.
    const ScalarType type = !dtype || !is_differentiable(tensor) ? tensor.scalar_type()
                            : tensor.is_complex()                ? toComplexType(*dtype)
                                                                 : *dtype;
    detail::Conversion::convert(tensor, device.value_or(tensor.device()), type, non_blocking);
  };
  detail::Slots::update(*this);
  for (const detail::Slot& slot : detail::Slots::of(*this)) {
    convert_one(slot.tensor);
    // A constant goes along. A view would stop following its base.
    if (slot.is_bypassed() && slot.field->is_leaf() && !slot.field->is_view()) convert_one(*slot.field);
  }
}

void Module::zero_grad(bool set_to_none) {
  PULLBACK_OP("zero_grad");
  for (const auto& child : children_) child.value()->zero_grad(set_to_none);
  detail::Slots::update(*this, /*recurse=*/false);
  for (const auto& item : parameters_)
    if (item->defined()) clear_grad(*item, set_to_none);
}

Module& Module::requires_grad_(bool on) {
  PULLBACK_OP("requires_grad_");
  for (const Tensor& parameter : parameters())
    if (is_differentiable(parameter)) parameter.requires_grad_(on);
  return *this;
}

ModuleRef::ModuleRef(Module* module) : module_(module) {
  PULLBACK_CHECK(module, ValueError, "the module is a null pointer. Construct it first.");
}

// Streams and archives

void Module::pretty_print(std::ostream& stream) const { stream << name(); }

std::ostream& operator<<(std::ostream& stream, const Module& module) {
  print_tree(stream, module, "");
  return stream;
}

serialize::OutputArchive& operator<<(serialize::OutputArchive& archive, const Pointer& module) {
  PULLBACK_CHECK(module, ValueError, "cannot save a null module.");
  module->save(archive);
  return archive;
}

serialize::InputArchive& operator>>(serialize::InputArchive& archive, const Pointer& module) {
  PULLBACK_CHECK(module, ValueError, "cannot load into a null module. Construct it first.");
  return archive >> *module;
}

namespace detail {

void ModuleOwner::adopt(Module* module) { owner_.reset(module); }

void ModuleOwner::throw_empty() {
  fail<ValueError>("this module holder is empty. Assign it a module first, as in `layer = nn::Linear(3, 4)`.");
}

std::ostream& operator<<(std::ostream& stream, const ModuleOwner& holder) {
  return nn::operator<<(stream, *holder.module_ptr());
}
serialize::OutputArchive& operator<<(serialize::OutputArchive& archive, const ModuleOwner& holder) {
  return nn::operator<<(archive, holder.module_ptr());
}
serialize::InputArchive& operator>>(serialize::InputArchive& archive, const ModuleOwner& holder) {
  return nn::operator>>(archive, holder.module_ptr());
}

}  // namespace detail
}  // namespace pullback::nn
