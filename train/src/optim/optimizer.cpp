#include "pullback/train/optim/optimizer.h"

#include <algorithm>
#include <cstring>

#include "io/field_type.h"
#include "optim/checks.h"
#include "optim/scheduled_rates.h"
#include "pullback/core/internal/log.h"
#include "pullback/core/internal/type_name.h"
#include "pullback/engine/internal/captured_state.h"
#include "pullback/engine/internal/leaf_grads.h"
#include "pullback/engine/internal/mistakes.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/engine/node.h"

namespace pullback::optim {
namespace {

using serialize::Fields;

std::string class_of(const OptimizerRecord& record) { return type_name(typeid(record)); }

// For reading only.
Fields fields_of(const OptimizerRecord& record) { return const_cast<OptimizerRecord&>(record).fields(); }

double& rate_of(const OptimizerOptions& options) {
  for (const serialize::Field& field : fields_of(options))
    if (std::strcmp(field.name, "lr") == 0 && field.type == &serialize::field_type<double>())
      return *static_cast<double*>(field.variable);
  fail<NotImplementedError>("{} must override get_lr and set_lr, or have a field named \"lr\".", class_of(options));
}

[[noreturn]] void throw_uncloneable(const OptimizerRecord& record, const char* base) {
  fail<NotImplementedError>("{0} cannot be copied. Derive it from {1}<{0}>.", class_of(record), base);
}

void check_leaf(const Tensor& parameter, size_t position) {
  PULLBACK_CHECK(parameter.defined(), TypeError, "parameter {} is undefined. Leave it out.", position);
  if (parameter.is_leaf()) return;
  const CallSite made = parameter.grad_fn()->site();
  fail<AutogradError>(
      "parameter {}, {}, is not a leaf: {} made it at {}, so backward gives it no gradient. Optimize the tensor "
      "that it came from, or make it a leaf there with `.detach().requires_grad_()`.",
      position, parameter, made.op ? made.op : parameter.grad_fn()->name(), made);
}

std::unordered_set<const void*> members_of(const std::vector<OptimizerParamGroup>& groups) {
  std::unordered_set<const void*> members;
  for (const OptimizerParamGroup& group : groups)
    for (const Tensor& parameter : group.params()) members.insert(parameter.unsafeGetTensorImpl());
  return members;
}

// Costs a step less than a hash set would.
bool has_repeats(const std::vector<Trained>& trained) {
  std::vector<const void*> keys(trained.size());
  for (size_t i = 0; i < keys.size(); ++i) keys[i] = trained[i].parameter.unsafeGetTensorImpl();
  std::sort(keys.begin(), keys.end(), std::less<>());
  return std::adjacent_find(keys.begin(), keys.end()) != keys.end();
}

}  // namespace

void throw_foreign(const OptimizerRecord& found, const std::type_info& wanted) {
  fail<TypeError>("this optimizer needs {}, not {}.", type_name(wanted), class_of(found));
}

std::vector<Trained> trained_by(Optimizer& optimizer) {
  std::vector<Trained> all;
  all.reserve(optimizer.size());
  for (OptimizerParamGroup& group : optimizer.param_groups())
    for (const Tensor& parameter : group.params())
      if (Tensor gradient = grad_of(parameter); gradient.defined())
        all.push_back({parameter, std::move(gradient), group});
  // The groups can be edited through their accessors.
  if (!has_repeats(all)) return all;
  std::vector<Trained> distinct;
  std::unordered_set<const void*> seen;
  for (const Trained& each : all)
    if (seen.insert(each.parameter.unsafeGetTensorImpl()).second) distinct.push_back(each);
  return distinct;
}

void check_gradients(const Optimizer& optimizer, const std::vector<Trained>& trained) {
  for (const Trained& each : trained) {
    PULLBACK_CHECK(each.gradient.sizes() == each.parameter.sizes(), ShapeError,
                   "a parameter is {}, but its gradient is {}. Call zero_grad after changing a shape.", each.parameter,
                   each.gradient);
    PULLBACK_CHECK(is_differentiable(each.parameter), TypeError, "a parameter must be floating, but one is {}.",
                   each.parameter);
  }
  mistakes::StepCheck check;
  for (const OptimizerParamGroup& group : optimizer.param_groups()) {
    const double rate = mistakes::reads_values() ? group.options().get_lr() : 0;
    for (const Tensor& parameter : group.params()) check.add(parameter, rate);
  }
  if (!check.finish() && trained.empty())
    logging::warn_once(
        "none of the {} parameters has a gradient, so this step changes nothing. Call backward() after zero_grad() and "
        "before step(); if you do, explain_grad(loss, parameter) says where the gradient is lost.",
        optimizer.size());
}

Tensor evaluate(const Optimizer::LossClosure& closure) {
  if (!closure) return {};
  const SiteScope users_code;
  const AutoGradMode recording(true);
  return closure();
}

OptimizerRecord::~OptimizerRecord() = default;
Fields OptimizerRecord::fields() { return {}; }
void OptimizerRecord::serialize(serialize::InputArchive& archive) { archive.read(fields()); }

void OptimizerRecord::serialize(serialize::OutputArchive& archive) const {
  const Fields all = fields_of(*this);
  if (all.empty()) logging::warn_once("{} is not saved. Override its fields() or its serialize().", class_of(*this));
  archive.write(all);
}

bool operator==(const OptimizerRecord& a, const OptimizerRecord& b) {
  if (typeid(a) != typeid(b)) return false;
  const Fields left = fields_of(a), right = fields_of(b);
  return std::equal(left.begin(), left.end(), right.begin(), right.end(), [](const auto& x, const auto& y) {
    return x.type == y.type && x.type->equal(x.variable, y.variable);
  });
}

std::unique_ptr<OptimizerParamState> OptimizerParamState::clone() const {
  throw_uncloneable(*this, "OptimizerCloneableParamState");
}

std::unique_ptr<OptimizerOptions> OptimizerOptions::clone() const {
  throw_uncloneable(*this, "OptimizerCloneableOptions");
}
double OptimizerOptions::get_lr() const { return rate_of(*this); }
void OptimizerOptions::validate() const {}
const OptimizerOptions* OptimizerOptions::untouched() const { return nullptr; }

void OptimizerOptions::set_lr(double lr) {
  PULLBACK_ENTRY();
  rate_of(*this) = lr;
  note_chosen("lr");
}

void OptimizerOptions::note_chosen(const char* name) {
  PULLBACK_ENTRY();
  note_effect("sets an optimizer's options, where that could be done between its calls");
  if (!was_chosen(name)) chosen_ += message("<{}>", name);
}

bool OptimizerOptions::was_chosen(const char* name) const {
  return chosen_.find(message("<{}>", name)) != std::string::npos;
}

void OptimizerOptions::inherit(const OptimizerOptions& defaults) {
  if (!untouched()) return;
  if (typeid(*this) != typeid(defaults)) throw_foreign(*this, typeid(defaults));
  const Fields own = fields(), inherited = fields_of(defaults), initial = fields_of(*untouched());
  // An assignment through a getter is not noted, but shows in the value.
  for (size_t i = 0; i < initial.size(); ++i)
    if (!was_chosen(own[i].name) && own[i].type->equal(own[i].variable, initial[i].variable))
      own[i].type->copy(own[i].variable, inherited[i].variable);
}

OptimizerParamGroup::OptimizerParamGroup(std::vector<Tensor> params) : params_(std::move(params)) {}
OptimizerParamGroup::OptimizerParamGroup(std::vector<Tensor> params, std::unique_ptr<OptimizerOptions> options)
    : params_(std::move(params)), options_(std::move(options)) {}
OptimizerParamGroup::OptimizerParamGroup(const OptimizerParamGroup& other)
    : params_(other.params_), options_(other.options_ ? other.options_->clone() : nullptr) {}
OptimizerParamGroup::OptimizerParamGroup(OptimizerParamGroup&&) noexcept = default;
OptimizerParamGroup& OptimizerParamGroup::operator=(OptimizerParamGroup&&) noexcept = default;
OptimizerParamGroup::~OptimizerParamGroup() = default;

bool OptimizerParamGroup::has_options() const { return options_ != nullptr; }
void OptimizerParamGroup::set_options(std::unique_ptr<OptimizerOptions> options) { options_ = std::move(options); }
OptimizerOptions& OptimizerParamGroup::options() {
  return const_cast<OptimizerOptions&>(std::as_const(*this).options());
}

const OptimizerOptions& OptimizerParamGroup::options() const {
  PULLBACK_CHECK(options_, ValueError, "this group has no options. It gets them when it joins an optimizer.");
  return *options_;
}

Optimizer::Optimizer(const std::vector<OptimizerParamGroup>& param_groups, std::unique_ptr<OptimizerOptions> defaults)
    : defaults_(std::move(defaults)) {
  PULLBACK_OP("Optimizer");
  PULLBACK_CHECK(defaults_, ValueError, "the default options are a null pointer.");
  defaults_->validate();
  for (const OptimizerParamGroup& group : param_groups) add_param_group(group);
}

Optimizer::Optimizer(std::vector<Tensor> parameters, std::unique_ptr<OptimizerOptions> defaults)
    : Optimizer(std::vector<OptimizerParamGroup>(), std::move(defaults)) {
  PULLBACK_OP("Optimizer");
  add_param_group(std::move(parameters));
}

Optimizer::Optimizer(Optimizer&&) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&&) noexcept = default;
Optimizer::~Optimizer() { capturing::note_end_of(this); }

void Optimizer::append(OptimizerParamGroup& group, const std::vector<Tensor>& parameters) {
  // The groups can be edited through their accessors, so `ever_added_` only says when they are worth searching.
  std::unordered_set<const void*> members;
  for (size_t i = 0; i < parameters.size(); ++i) {
    check_leaf(parameters[i], i);
    const void* key = parameters[i].unsafeGetTensorImpl();
    if (members.empty() && ever_added_.contains(key)) members = members_of(param_groups_);
    PULLBACK_CHECK(!members.contains(key), ValueError,
                   "parameter {}, {}, is already in one of the optimizer's groups. Give it, or a weight that is tied "
                   "to it, to one group only.",
                   i, parameters[i]);
  }
  std::unordered_map<const void*, size_t> positions;
  for (const Tensor& parameter : parameters) {
    const auto [found, is_new] = positions.emplace(parameter.unsafeGetTensorImpl(), group.params_.size());
    ever_added_.insert(found->first);
    if (is_new) group.params_.push_back(parameter);
    group.listing_.push_back(found->second);
  }
  mistakes::note_optimized(parameters), capturing::note_end_of(this);
}

void Optimizer::add_param_group(const OptimizerParamGroup& param_group) {
  PULLBACK_OP("add_param_group");
  OptimizerParamGroup group({}, (param_group.has_options() ? param_group.options() : *defaults_).clone());
  group.options().inherit(*defaults_);
  group.options().validate();
  append(group, param_group.params());
  param_groups_.push_back(std::move(group));
}

void Optimizer::add_parameters(const std::vector<Tensor>& parameters) {
  PULLBACK_OP("add_parameters");
  PULLBACK_CHECK(!param_groups_.empty(), ValueError, "the optimizer has no group of parameters.");
  append(param_groups_[0], parameters);
}

void Optimizer::zero_grad(bool set_to_none) {
  PULLBACK_OP("zero_grad");
  capturing::note_owner(this);
  for (const OptimizerParamGroup& group : param_groups_)
    for (const Tensor& parameter : group.params()) clear_grad(parameter, set_to_none);
}

PULLBACK_OP_NOTES(("zero_grad"), .traits = kZeros);

OptimizerOptions& Optimizer::defaults() noexcept { return *defaults_; }
const OptimizerOptions& Optimizer::defaults() const noexcept { return *defaults_; }
std::vector<Tensor>& Optimizer::parameters() {
  return const_cast<std::vector<Tensor>&>(std::as_const(*this).parameters());
}

const std::vector<Tensor>& Optimizer::parameters() const {
  PULLBACK_CHECK(!param_groups_.empty(), ValueError, "the optimizer has no group of parameters.");
  return param_groups_[0].params();
}

size_t Optimizer::size() const noexcept {
  size_t count = 0;
  for (const OptimizerParamGroup& group : param_groups_) count += group.params().size();
  return count;
}

}  // namespace pullback::optim
