#pragma once

/// \file
/// `Module`, the base of networks, and `Cloneable`.

#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "pullback/core/function_ref.h"
#include "pullback/core/module_label.h"
#include "pullback/engine/tensor.h"
#include "pullback/train/nn/module_holder.h"
#include "pullback/train/ordered_dict.h"

#pragma GCC visibility push(default)
namespace pullback::nn {

class AnyModule;

namespace detail {

class Cloner;
struct ComputedField;
struct DefaultArgument;
struct Hooks;
class Slots;

/// A module's class, from itself or from its holder.
template <class T>
struct Unwrapped {
  using type = T;
};
template <Holder T>
struct Unwrapped<T> {
  using type = typename T::ContainedType;
};
template <class T>
using ImplOf = typename Unwrapped<T>::type;

}  // namespace detail

/// Tensors by their dotted names. `save` and `load` take one.
using StateDict = OrderedDict<std::string, Tensor>;

/// The names that `Module::load_state_dict` passed over.
struct IncompatibleKeys {
  std::vector<std::string> missing_keys, unexpected_keys;
};

/// The base of every network and layer: a tree of named parameters, buffers and submodules.
class Module : public std::enable_shared_from_this<Module> {
 public:
  using ModuleApplyFunction = std::function<void(Module&)>;
  using ConstModuleApplyFunction = std::function<void(const Module&)>;
  using NamedModuleApplyFunction = std::function<void(const std::string&, Module&)>;
  using ConstNamedModuleApplyFunction = std::function<void(const std::string&, const Module&)>;
  using ModulePointerApplyFunction = std::function<void(const std::shared_ptr<Module>&)>;
  using NamedModulePointerApplyFunction = std::function<void(const std::string&, const std::shared_ptr<Module>&)>;
  /// Hooks see the tensors among `forward`'s arguments and in its result, and may assign to them.
  using ForwardPreHook = std::function<void(Module&, std::vector<Tensor>& inputs)>;
  using ForwardHook = std::function<void(Module&, const std::vector<Tensor>& inputs, std::vector<Tensor>& outputs)>;

  Module();
  explicit Module(std::string name);
  /// A copy shares the original's tensors and submodules. `clone` makes new ones.
  Module(const Module&);
  Module(Module&&) noexcept;
  Module& operator=(const Module&);
  Module& operator=(Module&&) noexcept;
  virtual ~Module();

  /// The name given to the constructor, or else the class's.
  const std::string& name() const noexcept;
  /// Where the module was first registered, such as `classifier.2`.
  std::string path() const;
  /// A deep copy, in which tensors and submodules are shared as they are here. The module must derive from Cloneable.
  virtual std::shared_ptr<Module> clone(const std::optional<Device>& device = std::nullopt) const;

  /// This module as a `T`, which is a module or a holder, or null if it is none.
  template <class T>
  detail::ImplOf<T>* as() noexcept {
    return dynamic_cast<detail::ImplOf<T>*>(this);
  }
  template <class T>
  const detail::ImplOf<T>* as() const noexcept {
    return dynamic_cast<const detail::ImplOf<T>*>(this);
  }

  /// These build the tree. A name must be new, not empty and free of dots. An undefined tensor only reserves its name.
  Tensor& register_parameter(std::string name, Tensor tensor, bool requires_grad = true);
  Tensor& register_buffer(std::string name, Tensor tensor);
  template <class T>
  [[gnu::always_inline]] std::shared_ptr<T> register_module(std::string name, std::shared_ptr<T> module) {
    add_child(std::move(name), module);
    return module;
  }
  template <class T>
  [[gnu::always_inline]] std::shared_ptr<T> register_module(std::string name, const ModuleHolder<T>& holder) {
    add_child(std::move(name), holder.module_ptr());
    return holder.ptr();
  }
  template <class T>
  [[gnu::always_inline]] std::shared_ptr<T> replace_module(const std::string& name, std::shared_ptr<T> module) {
    replace_child(name, module);
    return module;
  }
  template <class T>
  [[gnu::always_inline]] std::shared_ptr<T> replace_module(const std::string& name, const ModuleHolder<T>& holder) {
    return replace_module(name, holder.ptr());
  }
  void unregister_module(const std::string& name);

  /// These list the tree, parents before children. Undefined tensors are left out. A tensor that has several names is
  /// listed once, under the first, and can be looked up by any. A module that no `shared_ptr` owns, being on the stack
  /// or under construction, is listed by a pointer that does not own it.
  std::vector<Tensor> parameters(bool recurse = true) const;
  OrderedDict<std::string, Tensor> named_parameters(bool recurse = true) const;
  std::vector<Tensor> buffers(bool recurse = true) const;
  OrderedDict<std::string, Tensor> named_buffers(bool recurse = true) const;
  std::vector<std::shared_ptr<Module>> modules(bool include_self = true) const;
  OrderedDict<std::string, std::shared_ptr<Module>> named_modules(const std::string& name_prefix = {},
                                                                  bool include_self = true) const;
  std::vector<std::shared_ptr<Module>> children() const;
  OrderedDict<std::string, std::shared_ptr<Module>> named_children() const;

  /// Call `function` on this module and on all below it.
  void apply(const ModuleApplyFunction& function);
  void apply(const ConstModuleApplyFunction& function) const;
  void apply(const NamedModuleApplyFunction& function, const std::string& name_prefix = {});
  void apply(const ConstNamedModuleApplyFunction& function, const std::string& name_prefix = {}) const;
  void apply(const ModulePointerApplyFunction& function) const;
  void apply(const NamedModulePointerApplyFunction& function, const std::string& name_prefix = {}) const;

  virtual void train(bool on = true);
  void eval();
  virtual bool is_training() const noexcept;

  /// Moves parameters, their gradients and buffers, under all their handles. Only floating tensors change dtype.
  virtual void to(Device device, ScalarType dtype, bool non_blocking = false);
  virtual void to(ScalarType dtype, bool non_blocking = false);
  virtual void to(Device device, bool non_blocking = false);
  /// Makes the parameters' gradients undefined, or fills them with zeros in place.
  virtual void zero_grad(bool set_to_none = true);
  /// Freezes or thaws every floating parameter of this module and of those below it.
  Module& requires_grad_(bool on = true);

  /// Hooks run around a library module's `forward`, and around any module's when `operator()` or a container calls it.
  /// Each returns an id for `remove_hook`.
  unsigned register_forward_pre_hook(ForwardPreHook hook);
  unsigned register_forward_hook(ForwardHook hook);
  void remove_hook(unsigned id);

  /// The tensors that `save` writes, under all their names. They share the module's memory, and have no history.
  StateDict state_dict() const;
  /// Copies the values in, all or nothing. A wrong shape is an error, and so is a missing or unexpected name if
  /// `strict`.
  IncompatibleKeys load_state_dict(const StateDict& state, bool strict = true);
  /// The same from any map of names to tensors.
  template <class Map>
  [[gnu::always_inline]] IncompatibleKeys load_state_dict(const Map& tensors, bool strict = true) {
    StateDict state;
    for (const auto& item : tensors) {
      if constexpr (requires { item.key().toStringRef(); })
        state.insert(item.key().toStringRef(), item.value().toTensor());
      else if constexpr (requires { item.key(); })
        state.insert(item.key(), item.value());
      else
        state.insert(item.first, item.second);
    }
    return load_state_dict(state, strict);
  }

  virtual void save(serialize::OutputArchive& archive) const;
  virtual void load(serialize::InputArchive& archive);
  /// False for a module that files leave out.
  virtual bool is_serializable() const;

  /// Prints this module's own line. `<<` adds the children.
  virtual void pretty_print(std::ostream& stream) const;

 protected:
  using FieldVisitor = FunctionRef<void(const char* name, Tensor& field)>;

  /// Shows `visit` each field that holds a parameter or a buffer, with its registered name. A leaf that is assigned to
  /// such a field then replaces the registered tensor. Cloneable shows `weight` and `bias`.
  virtual void visit_fields(FieldVisitor visit);

  void add_child(std::string name, std::shared_ptr<Module> child);
  virtual void replace_child(const std::string& name, std::shared_ptr<Module> child);
  void remove_children();
  const OrderedDict<std::string, std::shared_ptr<Module>>& child_dict() const { return children_; }
  /// Takes over `copy`, a shallow copy made with `new`, and empties it of tensors and submodules.
  static std::shared_ptr<Module> hollow(Module* copy);

  OrderedDict<std::string, Tensor> parameters_;

 private:
  template <class Derived>
  friend class Cloneable;
  friend class AnyModule;
  friend class detail::Cloner;
  friend struct detail::ComputedField;
  friend class detail::ModuleCall;
  friend class detail::Slots;

  using Visitor = FunctionRef<void(const std::string& path, const std::shared_ptr<Module>& module)>;

  /// Overridden by FORWARD_HAS_DEFAULT_ARGS.
  virtual std::vector<detail::DefaultArgument> forward_default_arguments();
  /// Becomes `source`, which is of this module's class.
  virtual void assign_from(const Module& source);
  /// Makes a clone of `copy`, a shallow copy made with `new`, whose `reset` registers new tensors and submodules.
  std::shared_ptr<Module> rebuild(Module* copy, FunctionRef<void()> reset, const std::optional<Device>& device) const;

  std::shared_ptr<Module> self() const;
  void visit_descendants(const std::string& prefix, Visitor visitor) const;
  void visit(const std::string& prefix, Visitor visitor) const;
  OrderedDict<std::string, Tensor> gather(OrderedDict<std::string, Tensor> Module::*tensors, bool recurse) const;
  void check_child(const std::string& name, const std::shared_ptr<Module>& child) const;
  void convert(std::optional<Device> device, std::optional<ScalarType> dtype, bool non_blocking);
  detail::Hooks& edit_hooks();

  OrderedDict<std::string, Tensor> buffers_;
  OrderedDict<std::string, std::shared_ptr<Module>> children_;
  /// The names whose tensors came by assignment to a field, and whether each replaced a defined one.
  std::vector<std::pair<std::string, bool>> assigned_;
  std::vector<detail::ComputedField> computed_;
  std::string name_;
  Ref<ModuleLabel> label_;
  std::shared_ptr<const detail::Hooks> hooks_;
  bool is_training_ = true;
};

/// A parameter that takes a module, its holder or a pointer to it.
class ModuleRef {
 public:
  ModuleRef(Module& module) : module_(&module) {}
  ModuleRef(const detail::ModuleOwner& holder) : module_(holder.module_ptr().get()) {}
  ModuleRef(Module* module);
  template <class T>
  ModuleRef(const std::shared_ptr<T>& module) : ModuleRef(module.get()) {}

  Module& operator*() const { return *module_; }
  Module* operator->() const { return module_; }

 private:
  Module* module_;
};

/// Prints the tree as libtorch does.
std::ostream& operator<<(std::ostream& stream, const Module& module);
serialize::OutputArchive& operator<<(serialize::OutputArchive& archive, const std::shared_ptr<Module>& module);
serialize::InputArchive& operator>>(serialize::InputArchive& archive, const std::shared_ptr<Module>& module);

/// Gives `Derived` a `clone`. It must register its tensors and submodules in `reset`, and call that in its constructor.
template <class Derived>
class Cloneable : public Module {
 public:
  using Module::Module;

  virtual void reset() = 0;

  std::shared_ptr<Module> clone(const std::optional<Device>& device = std::nullopt) const override {
    Cloneable* copy = new Derived(static_cast<const Derived&>(*this));
    return rebuild(
        copy, [copy] { copy->reset(); }, device);
  }

 protected:
  void visit_fields([[maybe_unused]] FieldVisitor visit) override {
    [[maybe_unused]] auto& self = static_cast<Derived&>(*this);
    if constexpr (requires { requires std::is_same_v<decltype(self.weight), Tensor>; }) visit("weight", self.weight);
    if constexpr (requires { requires std::is_same_v<decltype(self.bias), Tensor>; }) visit("bias", self.bias);
  }

 private:
  void assign_from(const Module& source) final { static_cast<Derived&>(*this) = dynamic_cast<const Derived&>(source); }
};

}  // namespace pullback::nn

namespace pullback::serialize {

OutputArchive& operator<<(OutputArchive& archive, const nn::StateDict& tensors);
/// Every tensor in the archive, by its dotted path, in the file's order.
InputArchive& operator>>(InputArchive& archive, nn::StateDict& tensors);

}  // namespace pullback::serialize
#pragma GCC visibility pop
