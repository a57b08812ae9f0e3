#pragma once

/// \file
/// The base of optimizers, with their groups, options and state.

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "pullback/engine/tensor.h"
#include "pullback/train/io/field.h"

/// `TORCH_ARG` for an optimizer's options. It notes that the option was chosen, so that a group inherits only the rest.
#define PULLBACK_OPTIMIZER_OPTION(Type, name)           \
 public:                                                \
  auto name(Type value)->decltype(*this) {              \
    this->note_chosen(#name);                           \
    name##_ = std::move(value);                         \
    return *this;                                       \
  }                                                     \
  const Type& name() const noexcept { return name##_; } \
  Type& name() noexcept { return name##_; }             \
                                                        \
 private:                                               \
  Type name##_

#pragma GCC visibility push(default)
namespace pullback::optim {

class ScheduledRates;

/// What options and per-parameter state share. Overriding `fields` gives saving, loading and `==`.
class OptimizerRecord {
 public:
  OptimizerRecord() = default;
  OptimizerRecord(const OptimizerRecord&) = default;
  OptimizerRecord& operator=(const OptimizerRecord&) = default;
  virtual ~OptimizerRecord();

  virtual serialize::Fields fields();
  virtual void serialize(serialize::InputArchive& archive);
  virtual void serialize(serialize::OutputArchive& archive) const;
};
bool operator==(const OptimizerRecord& a, const OptimizerRecord& b);

/// What an optimizer remembers about one parameter.
class OptimizerParamState : public OptimizerRecord {
 public:
  virtual std::unique_ptr<OptimizerParamState> clone() const;
};

/// Gives `Derived` a `clone`.
template <class Derived>
class OptimizerCloneableParamState : public OptimizerParamState {
 public:
  std::unique_ptr<OptimizerParamState> clone() const override {
    return std::unique_ptr<OptimizerParamState>(new Derived(static_cast<const Derived&>(*this)));
  }
};

/// The base of an optimizer's settings, of which each group has its own.
class OptimizerOptions : public OptimizerRecord {
 public:
  virtual std::unique_ptr<OptimizerOptions> clone() const;
  /// By default, the field named `lr`.
  virtual double get_lr() const;
  virtual void set_lr(double lr);
  /// Throws if a value is impossible. It is called when a group is added or loaded.
  virtual void validate() const;

 protected:
  void note_chosen(const char* name);
  /// Options on which nothing was set, or null if a group's options inherit nothing from the optimizer's.
  virtual const OptimizerOptions* untouched() const;

 private:
  friend class Optimizer;
  bool was_chosen(const char* name) const;
  void inherit(const OptimizerOptions& defaults);

  std::string chosen_;
};

/// Gives `Derived` a `clone`.
template <class Derived>
class OptimizerCloneableOptions : public OptimizerOptions {
 public:
  std::unique_ptr<OptimizerOptions> clone() const override {
    return std::unique_ptr<OptimizerOptions>(new Derived(static_cast<const Derived&>(*this)));
  }
};

/// Parameters that share their options. Whatever a group does not set, it takes from the optimizer that it joins.
class OptimizerParamGroup {
 public:
  OptimizerParamGroup(std::vector<Tensor> params);
  OptimizerParamGroup(std::vector<Tensor> params, std::unique_ptr<OptimizerOptions> options);
  OptimizerParamGroup(const OptimizerParamGroup& other);
  OptimizerParamGroup(OptimizerParamGroup&&) noexcept;
  OptimizerParamGroup& operator=(OptimizerParamGroup&&) noexcept;
  ~OptimizerParamGroup();

  bool has_options() const;
  OptimizerOptions& options();
  const OptimizerOptions& options() const;
  void set_options(std::unique_ptr<OptimizerOptions> options);
  std::vector<Tensor>& params() { return params_; }
  const std::vector<Tensor>& params() const { return params_; }

 protected:
  std::vector<Tensor> params_;
  std::unique_ptr<OptimizerOptions> options_;

 private:
  friend class Optimizer;
  /// For each tensor that the optimizer was given, repeats included, its position in `params_`.
  std::vector<size_t> listing_;
};

/// The base of optimizers. One of your own overrides `step`, and `make_state` if it keeps state that should load.
class Optimizer {
 public:
  using LossClosure = std::function<Tensor()>;
  /// Keyed by `parameter.unsafeGetTensorImpl()`.
  using StateMap = std::unordered_map<void*, std::unique_ptr<OptimizerParamState>>;

  explicit Optimizer(const std::vector<OptimizerParamGroup>& param_groups, std::unique_ptr<OptimizerOptions> defaults);
  explicit Optimizer(std::vector<Tensor> parameters, std::unique_ptr<OptimizerOptions> defaults);
  Optimizer(Optimizer&&) noexcept;
  Optimizer& operator=(Optimizer&&) noexcept;
  virtual ~Optimizer();

  /// Updates every parameter that has a gradient. A closure is run first, and its result returned.
  virtual Tensor step(LossClosure closure = nullptr) = 0;
  /// Makes the gradients undefined, or else fills them with zeros in place.
  void zero_grad(bool set_to_none = true);

  /// Refuses parameters that are not leaves, or that another group has. One that is listed twice is kept once.
  void add_param_group(const OptimizerParamGroup& param_group);
  std::vector<OptimizerParamGroup>& param_groups() noexcept { return param_groups_; }
  const std::vector<OptimizerParamGroup>& param_groups() const noexcept { return param_groups_; }
  OptimizerOptions& defaults() noexcept;
  const OptimizerOptions& defaults() const noexcept;
  StateMap& state() noexcept { return state_; }
  const StateMap& state() const noexcept { return state_; }

  /// These three concern the first group.
  void add_parameters(const std::vector<Tensor>& parameters);
  std::vector<Tensor>& parameters();
  const std::vector<Tensor>& parameters() const;
  /// The number of parameters in all groups.
  size_t size() const noexcept;

  /// Every group's options and every parameter's state. A load is all or nothing, and also understands the files of
  /// libtorch and PyTorch.
  virtual void save(serialize::OutputArchive& archive) const;
  virtual void load(serialize::InputArchive& archive);

 protected:
  /// An empty state for `load` to fill.
  virtual std::unique_ptr<OptimizerParamState> make_state() const;
  /// Says what is wrong with a loaded state, or nothing. By default its tensors must have the parameter's shape.
  virtual std::string misfit(OptimizerParamState& state, const Tensor& parameter) const;

  std::vector<OptimizerParamGroup> param_groups_;
  StateMap state_;
  std::unique_ptr<OptimizerOptions> defaults_;

 private:
  friend class ScheduledRates;
  void append(OptimizerParamGroup& group, const std::vector<Tensor>& parameters);

  std::unordered_set<const void*> ever_added_;
  std::unique_ptr<ScheduledRates> rates_;
};

}  // namespace pullback::optim
#pragma GCC visibility pop
