#pragma once

/// \file
/// Modules that hold other modules, parameters or a function.

#include <array>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "pullback/train/nn/any_module.h"

#pragma GCC visibility push(default)
namespace pullback::nn {
namespace detail {

/// False for the one argument of a copy constructor.
template <class Self, class... Arguments>
concept NotACopy = sizeof...(Arguments) > 1 || !(std::is_base_of_v<Self, std::remove_cvref_t<Arguments>> && ...);

template <class T>
concept HasOneForward = requires {
  &T::forward;
};
template <class T>
concept HasForward = HasOneForward<T> || requires(T& callee, Tensor input) {
  callee.forward(input);
};

/// The module in a holder or a pointer, or a copy of a bare one.
template <class T>
std::shared_ptr<Module> share(T&& module) {
  if constexpr (Holder<T>)
    return module.module_ptr();
  else if constexpr (BareModule<T>)
    return ModuleHolder<std::remove_cvref_t<T>>(std::forward<T>(module)).module_ptr();
  else
    return std::forward<T>(module);
}

/// A container whose submodules have positions. One that is added with `register_module` has none.
template <class Derived>
class ModuleSequence : public Cloneable<Derived> {
 public:
  size_t size() const noexcept { return position_names_.size(); }
  bool is_empty() const noexcept { return size() == 0; }
  /// These throw if the position is out of range, or holds no `T`.
  std::shared_ptr<Module> operator[](size_t index) const { return ptr(index); }
  std::shared_ptr<Module> ptr(size_t index) const {
    if (index >= size()) pullback::detail::throw_out_of_range("module container", index, size());
    return this->child_dict()[position_names_[index]];
  }
  template <class T>
  std::shared_ptr<T> ptr(size_t index) const {
    return {ptr(index), &at<T>(index)};
  }
  template <class T>
  T& at(size_t index) const {
    return module_as<T>(*ptr(index));
  }

  template <class Container>
  void extend(const Container& modules) {
    const std::vector added(modules.begin(), modules.end());  // `modules` may be this container.
    for (const auto& module : added) static_cast<Derived*>(this)->push_back(module);
  }

 private:
  friend Derived;

  /// `size()` if that submodule has no position.
  size_t position_of(const std::string& name) const {
    size_t position = 0;
    while (position < size() && position_names_[position] != name) ++position;
    return position;
  }

  std::vector<std::string> position_names_;
};

}  // namespace detail

/// Runs its modules in order, each on the result of the one before. They are named by position unless given names.
class SequentialImpl : public detail::ModuleSequence<SequentialImpl> {
 public:
  using Iterator = std::vector<AnyModule>::iterator;
  using ConstIterator = std::vector<AnyModule>::const_iterator;

  SequentialImpl();
  template <class... Modules>
  requires detail::NotACopy<SequentialImpl, Modules...>  //
  explicit SequentialImpl(Modules&&... modules) : SequentialImpl() { (push_back(std::forward<Modules>(modules)), ...); }
  explicit SequentialImpl(OrderedDict<std::string, AnyModule>&& modules);
  explicit SequentialImpl(std::initializer_list<NamedAnyModule> modules);

  template <class Result = Tensor, class... Inputs>
  [[gnu::always_inline]] Result forward(Inputs&&... inputs) {
    std::array<AnyValue, sizeof...(Inputs)> values{AnyValue(std::forward<Inputs>(inputs))...};
    detail::ModuleCall call(*this);
    Result result = std::move(run({values.data(), values.size()}, call).template as<Result>());
    call.run_hooks(result);
    return result;
  }

  /// Adds a holder, a `shared_ptr`, an AnyModule, or a copy of a bare module.
  void push_back(AnyModule module);
  void push_back(std::string name, AnyModule module);
  template <class T>
  [[gnu::always_inline]] void push_back(T&& module) {
    push_back(AnyModule(std::forward<T>(module)));
  }
  template <class T>
  [[gnu::always_inline]] void push_back(std::string name, T&& module) {
    push_back(std::move(name), AnyModule(std::forward<T>(module)));
  }

  /// `forward` runs the new module from now on. Through a plain `Module`, its class must be the old one's.
  template <class T>
  [[gnu::always_inline]] std::shared_ptr<T> replace_module(const std::string& name, std::shared_ptr<T> module) {
    if constexpr (detail::HasForward<T>)
      replace_step(name, AnyModule(module));
    else
      replace_child(name, module);
    return module;
  }
  template <class T>
  [[gnu::always_inline]] std::shared_ptr<T> replace_module(const std::string& name, const ModuleHolder<T>& holder) {
    return replace_module(name, holder.ptr());
  }

  Iterator begin();
  Iterator end();
  ConstIterator begin() const;
  ConstIterator end() const;

  std::shared_ptr<Module> clone(const std::optional<Device>& device = std::nullopt) const override;
  void reset() override;
  void pretty_print(std::ostream& stream) const override;

 private:
  AnyValue run(detail::AnyArguments inputs, detail::ModuleCall& call);
  void replace_step(const std::string& name, AnyModule module);
  void replace_child(const std::string& name, std::shared_ptr<Module> child) override;

  std::vector<AnyModule> modules_;
};

/// The holder of SequentialImpl. It also takes `{{"name", module}, ...}`.
class Sequential : public ModuleHolder<SequentialImpl> {
 public:
  using ModuleHolder::ModuleHolder;
  Sequential() = default;
  Sequential(std::initializer_list<NamedAnyModule> modules);
};

/// Registers modules by position, and leaves calling them to you.
class ModuleListImpl : public detail::ModuleSequence<ModuleListImpl> {
 public:
  using Iterator = std::vector<std::shared_ptr<Module>>::iterator;
  using ConstIterator = std::vector<std::shared_ptr<Module>>::const_iterator;

  ModuleListImpl();
  template <class... Modules>
  requires detail::NotACopy<ModuleListImpl, Modules...>  //
  explicit ModuleListImpl(Modules&&... modules) : ModuleListImpl() { (push_back(std::forward<Modules>(modules)), ...); }

  /// Add a holder, a `shared_ptr` or a copy of a bare module.
  void insert(size_t index, std::shared_ptr<Module> module);
  template <class T>
  [[gnu::always_inline]] void insert(size_t index, T&& module) {
    insert(index, detail::share(std::forward<T>(module)));
  }
  template <class T>
  [[gnu::always_inline]] void push_back(T&& module) {
    insert(size(), detail::share(std::forward<T>(module)));
  }

  Iterator begin();
  Iterator end();
  ConstIterator begin() const;
  ConstIterator end() const;

  std::shared_ptr<Module> clone(const std::optional<Device>& device = std::nullopt) const override;
  void reset() override;
  void pretty_print(std::ostream& stream) const override;

 private:
  void replace_child(const std::string& name, std::shared_ptr<Module> child) override;

  std::vector<std::shared_ptr<Module>> modules_;
};
using ModuleList = ModuleHolder<ModuleListImpl>;

/// Registers modules by name, and leaves calling them to you.
class ModuleDictImpl : public Cloneable<ModuleDictImpl> {
  using Dict = OrderedDict<std::string, std::shared_ptr<Module>>;
  using Pairs = std::vector<std::pair<std::string, std::shared_ptr<Module>>>;

 public:
  using Iterator = Dict::ConstIterator;
  using ConstIterator = Dict::ConstIterator;

  ModuleDictImpl();
  explicit ModuleDictImpl(const Pairs& modules);
  explicit ModuleDictImpl(const Dict& modules);

  /// Add modules, or replace those whose names are taken.
  void insert(const std::string& key, std::shared_ptr<Module> module);
  void update(const Pairs& modules);
  template <class Container>
  void update(const Container& modules) {
    for (const auto& item : modules) insert(item.key(), detail::share(item.value()));
  }
  std::shared_ptr<Module> pop(const std::string& key);
  void clear();

  std::shared_ptr<Module> operator[](const std::string& key) const;
  template <class T>
  T& at(const std::string& key) const {
    return detail::module_as<T>(*(*this)[key]);
  }
  bool contains(const std::string& key) const noexcept;
  size_t size() const noexcept;
  bool empty() const noexcept;
  Pairs items() const;
  std::vector<std::string> keys() const;
  std::vector<std::shared_ptr<Module>> values() const;
  Iterator begin() const;
  Iterator end() const;

  std::shared_ptr<Module> clone(const std::optional<Device>& device = std::nullopt) const override;
  void reset() override;
  void pretty_print(std::ostream& stream) const override;
};
using ModuleDict = ModuleHolder<ModuleDictImpl>;

namespace detail {

/// A container of parameters. Each keeps its own `requires_grad`.
template <class Derived>
class ParameterContainer : public Cloneable<Derived> {
 public:
  using Iterator = OrderedDict<std::string, Tensor>::Iterator;
  using ConstIterator = OrderedDict<std::string, Tensor>::ConstIterator;

  size_t size() const noexcept { return this->parameters_.size(); }
  Iterator begin() { return this->parameters_.begin(); }
  Iterator end() { return this->parameters_.end(); }
  ConstIterator begin() const { return this->parameters_.begin(); }
  ConstIterator end() const { return this->parameters_.end(); }

  std::shared_ptr<Module> clone(const std::optional<Device>& device = std::nullopt) const override;
  void reset() override {}
};

}  // namespace detail

/// Registers parameters by position.
class ParameterListImpl : public detail::ParameterContainer<ParameterListImpl> {
 public:
  template <class... Tensors>
  requires(std::is_convertible_v<Tensors, Tensor>&&...) explicit ParameterListImpl(Tensors&&... parameters) {
    (append(parameters), ...);
  }

  void append(const Tensor& parameter);
  void append(const OrderedDict<std::string, Tensor>::Item& item);
  template <class Container>
  void extend(const Container& parameters) {
    const std::vector added(parameters.begin(), parameters.end());  // `parameters` may be this container.
    for (const auto& parameter : added) append(parameter);
  }
  template <class Container>
  ParameterListImpl& operator+=(const Container& parameters) {
    extend(parameters);
    return *this;
  }

  Tensor& at(size_t index);
  const Tensor& at(size_t index) const;
  Tensor& operator[](size_t index) { return at(index); }
  const Tensor& operator[](size_t index) const { return at(index); }
  bool is_empty() const noexcept;

  void pretty_print(std::ostream& stream) const override;
};
using ParameterList = ModuleHolder<ParameterListImpl>;

/// Registers parameters by name.
class ParameterDictImpl : public detail::ParameterContainer<ParameterDictImpl> {
 public:
  ParameterDictImpl();
  explicit ParameterDictImpl(const OrderedDict<std::string, Tensor>& parameters);

  /// Throws if the name is taken.
  Tensor& insert(const std::string& key, const Tensor& parameter);
  /// Replaces parameters. Throws, and changes none, if a name is new.
  template <class Container>
  void update(const Container& parameters) {
    for (const auto& item : parameters) get(item.key());
    for (const auto& item : parameters) get(item.key()) = item.value();
  }
  Tensor pop(const std::string& key);
  void clear();

  Tensor& get(const std::string& key);
  const Tensor& get(const std::string& key) const;
  Tensor& operator[](const std::string& key) { return get(key); }
  const Tensor& operator[](const std::string& key) const { return get(key); }
  bool contains(const std::string& key) const noexcept;
  bool empty() const noexcept;
  std::vector<std::string> keys() const;
  std::vector<Tensor> values() const;

  void pretty_print(std::ostream& stream) const override;
};
using ParameterDict = ModuleHolder<ParameterDictImpl>;

/// A function as a module: `Functional(torch::relu)`, or with its later arguments, `Functional(torch::elu, 0.5, 1, 1)`.
class FunctionalImpl : public Cloneable<FunctionalImpl> {
 public:
  using Function = std::function<Tensor(Tensor)>;

  template <class Callable, class... Bound>
  requires detail::NotACopy<FunctionalImpl, Callable, Bound...>  //
  explicit FunctionalImpl(Callable function, Bound... bound)
      : FunctionalImpl(Function([function, bound...](Tensor input) mutable -> Tensor {
                         if constexpr (std::is_invocable_v<Callable&, Tensor&, Bound&...>)
                           return std::invoke(function, input, bound...);
                         else
                           return std::invoke(function, std::move(input), bound...);
                       }),
                       Address{address_of(function)}) {}

  Tensor forward(Tensor input);
  [[gnu::always_inline]] Tensor operator()(Tensor input) { return forward(std::move(input)); }

  void reset() override;
  bool is_serializable() const override;
  void pretty_print(std::ostream& stream) const override;

 private:
  friend class activation_t;

  struct Address {
    const void* code;
  };
  template <class Callable>
  static const void* address_of([[maybe_unused]] const Callable& function) {
    if constexpr (std::is_function_v<std::remove_pointer_t<Callable>>)
      return reinterpret_cast<const void*>(function);
    else
      return nullptr;
  }
  FunctionalImpl(Function function, Address address);
  Tensor apply_function(Tensor input) const;

  Function function_;
  bool is_users_code_;
};
using Functional = ModuleHolder<FunctionalImpl>;

}  // namespace pullback::nn
#pragma GCC visibility pop
