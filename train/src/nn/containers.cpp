#include "pullback/train/nn/containers.h"

#include <dlfcn.h>

#include "nn/clone.h"
#include "nn/layer.h"
#include "nn/type_names.h"

namespace pullback::nn {
namespace {

using Pointer = std::shared_ptr<Module>;

bool is_library_function(const void* code) {
  Dl_info found;
  return code && dladdr(code, &found) && found.dli_sname && found.dli_saddr == code &&
         std::string_view(found.dli_sname).starts_with("_ZN8pullback");
}

/// The call site for code that a container runs: the user's code notes its own lines, and ours keeps the caller's.
CallSite site_for(bool is_users_code) { return is_users_code ? CallSite() : caller.site; }

void show_to_pre_hooks(detail::ModuleCall& call, detail::AnyArguments arguments) {
  if (!call.is_hooked()) return;
  for (size_t i = 0; i < arguments.count; ++i)
    if (Tensor* tensor = arguments.values[i].try_get<Tensor>()) call.add_input(*tensor);
  call.run_pre_hooks();
}

void print_parameters(std::ostream& stream, const char* name, const OrderedDict<std::string, Tensor>& parameters) {
  stream << "torch::nn::" << name << "(\n";
  for (const auto& item : parameters)
    stream << '(' << item.key() << "): Parameter containing: [" << item->scalar_type() << " of size " << item->sizes()
           << "]\n";
  stream << ')';
}

}  // namespace

// AnyModule

void AnyValue::throw_other_type(const std::type_info& wanted) const {
  fail<TypeError>("expected a value of type {}, but got one of type {}. A container converts nothing.", name_of(wanted),
                  name_of(type_info()));
}

void detail::throw_too_few_arguments(const Module& module, size_t given) {
  fail<TypeError>("the forward() of {} needs more arguments than the {} that it got.", module.name(), given);
}

void detail::throw_other_module(const Module& module, const std::type_info& wanted) {
  fail<TypeError>("this module is a {}, not a {}.", name_of(typeid(module)), name_of(wanted));
}

AnyModule::AnyModule(Pointer module, detail::AnyForward forward)
    : module_(std::move(module)), forward_(forward), is_users_code_(!is_library_class(*forward.declaring_class)) {}

const Pointer& AnyModule::ptr() const {
  PULLBACK_CHECK(module_, ValueError, "this AnyModule is empty. Assign it a module first.");
  return module_;
}

const std::type_info& AnyModule::type_info() const {
  const Module& module = *ptr();
  return typeid(module);
}

AnyModule AnyModule::clone(std::optional<Device> device) const {
  if (!module_) return {};
  AnyModule copy(module_->clone(device), forward_);
  PULLBACK_CHECK(copy.type_info() == type_info(), TypeError,
                 "the clone of a {} is only a {}. Override clone() in the derived class.", name_of(type_info()),
                 name_of(copy.type_info()));
  return copy;
}

AnyValue AnyModule::call(detail::AnyArguments arguments) const {
  PULLBACK_ENTRY();
  Module& module = *ptr();
  detail::ModuleCall call(module);
  PULLBACK_CHECK(arguments.count <= forward_.parameter_count, TypeError,
                 "the forward() of {} takes at most {} arguments, but got {}.", module.name(), forward_.parameter_count,
                 arguments.count);
  std::vector<AnyValue> completed;
  if (arguments.count < forward_.parameter_count) {
    completed.assign(arguments.values, arguments.values + arguments.count);
    for (detail::DefaultArgument& fallback : module.forward_default_arguments())
      if (fallback.position == completed.size()) completed.push_back(std::move(fallback.value));
    arguments = {completed.data(), completed.size()};
  }
  show_to_pre_hooks(call, arguments);
  const SiteScope site(site_for(is_users_code_));
  return forward_.invoke(module, arguments, call);
}

// Sequential

SequentialImpl::SequentialImpl() = default;

SequentialImpl::SequentialImpl(OrderedDict<std::string, AnyModule>&& modules) {
  for (auto& item : modules) push_back(item.key(), std::move(item.value()));
}

SequentialImpl::SequentialImpl(std::initializer_list<NamedAnyModule> modules) {
  for (const NamedAnyModule& entry : modules) push_back(entry.name(), entry.module());
}

Sequential::Sequential(std::initializer_list<NamedAnyModule> modules) {
  PULLBACK_ENTRY();
  for (const NamedAnyModule& entry : modules) impl_->push_back(entry.name(), entry.module());
}

void SequentialImpl::push_back(AnyModule module) {
  PULLBACK_FORWARD(push_back(std::to_string(modules_.size()), std::move(module)));
}

void SequentialImpl::push_back(std::string name, AnyModule module) {
  PULLBACK_ENTRY();
  add_child(name, module.ptr());
  modules_.push_back(std::move(module));
  position_names_.push_back(std::move(name));
}

void SequentialImpl::replace_step(const std::string& name, AnyModule module) {
  PULLBACK_OP("replace_module");
  Module::replace_child(name, module.module_);
  if (const size_t position = position_of(name); position < size()) modules_[position] = std::move(module);
}

// Nothing here says how to call the child, unless it is called as the old module was.
void SequentialImpl::replace_child(const std::string& name, Pointer child) {
  PULLBACK_OP("replace_module");
  const size_t position = position_of(name);
  if (position == size() || !child) return Module::replace_child(name, std::move(child));
  const Module& module = *child;
  PULLBACK_CHECK(typeid(module) == modules_[position].type_info(), TypeError,
                 "'{}' of this Sequential is a {}, and its replacement is a {}. To change the class, call "
                 "replace_module on the Sequential itself, with the new module's own holder.",
                 name, name_of(modules_[position].type_info()), name_of(typeid(module)));
  replace_step(name, AnyModule(std::move(child), modules_[position].forward_));
}

AnyValue SequentialImpl::run(detail::AnyArguments inputs, detail::ModuleCall& call) {
  PULLBACK_ENTRY();
  PULLBACK_CHECK(!modules_.empty(), ValueError, "this Sequential is empty. Add a module, if only nn::Identity.");
  show_to_pre_hooks(call, inputs);
  AnyValue value = modules_.front().call(inputs);
  for (size_t i = 1; i < modules_.size(); ++i) value = modules_[i].call({&value, 1});
  return value;
}

Pointer SequentialImpl::clone(const std::optional<Device>& device) const {
  auto* copy = new SequentialImpl(*this);
  Pointer owner = hollow(copy);
  copy->modules_.clear();
  copy->position_names_.clear();
  for (size_t i = 0; i < size(); ++i) copy->push_back(position_names_[i], modules_[i].clone(device));
  detail::Cloner::copy_ties(*this, *copy, device);
  return owner;
}

SequentialImpl::Iterator SequentialImpl::begin() { return modules_.begin(); }
SequentialImpl::Iterator SequentialImpl::end() { return modules_.end(); }
SequentialImpl::ConstIterator SequentialImpl::begin() const { return modules_.begin(); }
SequentialImpl::ConstIterator SequentialImpl::end() const { return modules_.end(); }
void SequentialImpl::reset() {}
void SequentialImpl::pretty_print(std::ostream& stream) const { stream << "torch::nn::Sequential"; }

// ModuleList

ModuleListImpl::ModuleListImpl() = default;

void ModuleListImpl::insert(size_t index, Pointer module) {
  PULLBACK_ENTRY();
  if (index > size()) pullback::detail::throw_out_of_range("ModuleList::insert", index, size());
  if (index == size()) {
    add_child(std::to_string(index), module);
  } else {
    Module::replace_child(std::to_string(index), module);
    for (size_t i = index + 1; i < modules_.size(); ++i) Module::replace_child(std::to_string(i), modules_[i - 1]);
    add_child(std::to_string(modules_.size()), modules_.back());
  }
  modules_.insert(modules_.begin() + index, std::move(module));
  position_names_.push_back(std::to_string(size()));
}

void ModuleListImpl::replace_child(const std::string& name, Pointer child) {
  PULLBACK_ENTRY();
  Module::replace_child(name, child);
  if (const size_t position = position_of(name); position < size()) modules_[position] = std::move(child);
}

Pointer ModuleListImpl::clone(const std::optional<Device>& device) const {
  auto* copy = new ModuleListImpl(*this);
  Pointer owner = hollow(copy);
  copy->modules_.clear();
  copy->position_names_.clear();
  for (const Pointer& module : modules_) copy->push_back(module->clone(device));
  detail::Cloner::copy_ties(*this, *copy, device);
  return owner;
}

ModuleListImpl::Iterator ModuleListImpl::begin() { return modules_.begin(); }
ModuleListImpl::Iterator ModuleListImpl::end() { return modules_.end(); }
ModuleListImpl::ConstIterator ModuleListImpl::begin() const { return modules_.begin(); }
ModuleListImpl::ConstIterator ModuleListImpl::end() const { return modules_.end(); }
void ModuleListImpl::reset() {}
void ModuleListImpl::pretty_print(std::ostream& stream) const { stream << "torch::nn::ModuleList"; }

// ModuleDict

ModuleDictImpl::ModuleDictImpl() = default;
ModuleDictImpl::ModuleDictImpl(const Pairs& modules) {
  PULLBACK_ENTRY();
  update(modules);
}
ModuleDictImpl::ModuleDictImpl(const Dict& modules) {
  PULLBACK_ENTRY();
  update(modules);
}

void ModuleDictImpl::insert(const std::string& key, Pointer module) {
  PULLBACK_FORWARD(contains(key) ? replace_child(key, std::move(module)) : add_child(key, std::move(module)));
}

void ModuleDictImpl::update(const Pairs& modules) {
  PULLBACK_ENTRY();
  for (const auto& [key, module] : modules) insert(key, module);
}

Pointer ModuleDictImpl::pop(const std::string& key) {
  Pointer module = (*this)[key];
  unregister_module(key);
  return module;
}

Pointer ModuleDictImpl::clone(const std::optional<Device>& device) const {
  auto* copy = new ModuleDictImpl(*this);
  Pointer owner = hollow(copy);
  for (const auto& item : *this) copy->insert(item.key(), item.value()->clone(device));
  detail::Cloner::copy_ties(*this, *copy, device);
  return owner;
}

void ModuleDictImpl::clear() { remove_children(); }
Pointer ModuleDictImpl::operator[](const std::string& key) const { return child_dict()[key]; }
bool ModuleDictImpl::contains(const std::string& key) const noexcept { return child_dict().contains(key); }
size_t ModuleDictImpl::size() const noexcept { return child_dict().size(); }
bool ModuleDictImpl::empty() const noexcept { return size() == 0; }
ModuleDictImpl::Pairs ModuleDictImpl::items() const { return child_dict().pairs(); }
std::vector<std::string> ModuleDictImpl::keys() const { return child_dict().keys(); }
std::vector<Pointer> ModuleDictImpl::values() const { return children(); }
ModuleDictImpl::Iterator ModuleDictImpl::begin() const { return child_dict().begin(); }
ModuleDictImpl::Iterator ModuleDictImpl::end() const { return child_dict().end(); }
void ModuleDictImpl::reset() {}
void ModuleDictImpl::pretty_print(std::ostream& stream) const { stream << "torch::nn::ModuleDict"; }

// ParameterList and ParameterDict

template <class Derived>
Pointer detail::ParameterContainer<Derived>::clone(const std::optional<Device>& device) const {
  const NoGradGuard no_grad;
  Pointer copy = Module::hollow(new Derived(static_cast<const Derived&>(*this)));
  for (const auto& item : *this)
    copy->register_parameter(
        item.key(),
        item->defined() ? item->to(device.value_or(item->device()), item->scalar_type(), false, true) : *item,
        item->requires_grad());
  Cloner::copy_ties(*this, *copy, device);
  return copy;
}
template class detail::ParameterContainer<ParameterListImpl>;
template class detail::ParameterContainer<ParameterDictImpl>;

void ParameterListImpl::append(const Tensor& parameter) {
  PULLBACK_ENTRY();
  register_parameter(std::to_string(size()), parameter, parameter.requires_grad());
}

void ParameterListImpl::append(const OrderedDict<std::string, Tensor>::Item& item) { PULLBACK_FORWARD(append(*item)); }
Tensor& ParameterListImpl::at(size_t index) { return *parameters_[index]; }
const Tensor& ParameterListImpl::at(size_t index) const { return *parameters_[index]; }
bool ParameterListImpl::is_empty() const noexcept { return size() == 0; }
void ParameterListImpl::pretty_print(std::ostream& stream) const {
  print_parameters(stream, "ParameterList", parameters_);
}

ParameterDictImpl::ParameterDictImpl() = default;
ParameterDictImpl::ParameterDictImpl(const OrderedDict<std::string, Tensor>& parameters) {
  PULLBACK_ENTRY();
  for (const auto& [name, parameter] : parameters) insert(name, parameter);
}

Tensor& ParameterDictImpl::insert(const std::string& key, const Tensor& parameter) {
  PULLBACK_FORWARD(register_parameter(key, parameter, parameter.requires_grad()));
}

Tensor ParameterDictImpl::pop(const std::string& key) {
  Tensor parameter = get(key);
  parameters_.erase(key);
  return parameter;
}

void ParameterDictImpl::clear() { parameters_.clear(); }
Tensor& ParameterDictImpl::get(const std::string& key) { return parameters_[key]; }
const Tensor& ParameterDictImpl::get(const std::string& key) const { return parameters_[key]; }
bool ParameterDictImpl::contains(const std::string& key) const noexcept { return parameters_.contains(key); }
bool ParameterDictImpl::empty() const noexcept { return size() == 0; }
std::vector<std::string> ParameterDictImpl::keys() const { return parameters_.keys(); }
std::vector<Tensor> ParameterDictImpl::values() const { return parameters_.values(); }
void ParameterDictImpl::pretty_print(std::ostream& stream) const {
  print_parameters(stream, "ParameterDict", parameters_);
}

// Functional

FunctionalImpl::FunctionalImpl(Function function, Address address)
    : function_(std::move(function)), is_users_code_(!is_library_function(address.code)) {}

Tensor FunctionalImpl::apply_function(Tensor input) const {
  const SiteScope site(site_for(is_users_code_));
  return function_(std::move(input));
}

Tensor FunctionalImpl::forward(Tensor input) {
  PULLBACK_CALL(input);
  return call.finish(apply_function(std::move(input)));
}

void FunctionalImpl::reset() {}
bool FunctionalImpl::is_serializable() const { return false; }
PULLBACK_DEFINE_PRINT(Functional);

}  // namespace pullback::nn
