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

namespace pullback::nn {

class AnyModule;

namespace detail {

struct DefaultArgument;
struct Hooks;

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
  /// A deep copy, in which `weight` and `bias` fields are tied as they are here. The module must derive from Cloneable.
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

  /// These list the tree, parents before children. Undefined tensors are left out. A module that no `shared_ptr` owns,
  /// being on the stack or under construction, is listed by a pointer that does not own it.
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
  /// Makes the parameters' gradients undefined, or fills them with zeros.
  virtual void zero_grad(bool set_to_none = true);

  /// Hooks run around a library module's `forward`, and around any module's when `operator()` or a container calls it.
  /// Each returns an id for `remove_hook`.
  unsigned register_forward_pre_hook(ForwardPreHook hook);
  unsigned register_forward_hook(ForwardHook hook);
  void remove_hook(unsigned id);

  virtual void save(serialize::OutputArchive& archive) const;
  virtual void load(serialize::InputArchive& archive);
  /// False for a module that files leave out.
  virtual bool is_serializable() const;

  /// Prints this module's own line. `<<` adds the children.
  virtual void pretty_print(std::ostream& stream) const;

 protected:
  void add_child(std::string name, std::shared_ptr<Module> child);
  virtual void replace_child(const std::string& name, std::shared_ptr<Module> child);
  void remove_children();
  const OrderedDict<std::string, std::shared_ptr<Module>>& child_dict() const { return children_; }
  /// Takes over `copy`, a shallow copy made with `new`, and empties it of tensors and submodules.
  static std::shared_ptr<Module> hollow(Module* copy);
  /// Ties the fields of `copy`, a finished clone, and of its submodules as this module's are tied.
  void copy_ties(Module& copy) const;

  OrderedDict<std::string, Tensor> parameters_;

 private:
  template <class Derived>
  friend class Cloneable;
  friend class AnyModule;
  friend class detail::ModuleCall;

  using Visitor = FunctionRef<void(const std::string& path, const std::shared_ptr<Module>& module)>;

  /// The fields by which people tie modules; null where the class has none.
  struct TieFields {
    Tensor *weight = nullptr, *bias = nullptr;
  };

  virtual TieFields tie_fields();
  /// Overridden by FORWARD_HAS_DEFAULT_ARGS.
  virtual std::vector<detail::DefaultArgument> forward_default_arguments();
  /// Becomes `source`, which is of this module's class.
  virtual void assign_from(const Module& source);
  /// Gives `copy`, which `reset` has rebuilt, the values of this module's tensors and clones of its children.
  void fill_clone(Module& copy, const std::optional<Device>& device) const;

  std::shared_ptr<Module> self() const;
  void visit_descendants(const std::string& prefix, Visitor visitor) const;
  void visit(const std::string& prefix, Visitor visitor) const;
  OrderedDict<std::string, Tensor> gather(OrderedDict<std::string, Tensor> Module::*tensors, bool recurse) const;
  void check_child(const std::string& name, const std::shared_ptr<Module>& child) const;
  void convert(std::optional<Device> device, std::optional<ScalarType> dtype, bool non_blocking);
  detail::Hooks& edit_hooks();

  OrderedDict<std::string, Tensor> buffers_;
  OrderedDict<std::string, std::shared_ptr<Module>> children_;
  std::string name_;
  Ref<ModuleLabel> label_;
  std::shared_ptr<const detail::Hooks> hooks_;
  bool is_training_ = true;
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
    const NoGradGuard no_grad;
    Cloneable* copy = new Derived(static_cast<const Derived&>(*this));
    std::shared_ptr<Module> owner = hollow(copy);
    copy->reset();
    fill_clone(*copy, device);
    return owner;
  }

 private:
  TieFields tie_fields() final {
    auto& self = static_cast<Derived&>(*this);
    TieFields fields;
    if constexpr (requires { fields.weight = &self.weight; }) fields.weight = &self.weight;
    if constexpr (requires { fields.bias = &self.bias; }) fields.bias = &self.bias;
    return fields;
  }
  void assign_from(const Module& source) final { static_cast<Derived&>(*this) = dynamic_cast<const Derived&>(source); }
};

}  // namespace pullback::nn
