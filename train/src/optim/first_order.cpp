#include "pullback/train/optim/first_order.h"

#include <cmath>
#include <optional>
#include <utility>

#include "io/entries.h"
#include "optim/checks.h"
#include "optim/row_steps.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/captured_state.h"
#include "pullback/engine/internal/sparse.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/complex_views.h"
#include "pullback/kernels/internal/optimizers.h"

namespace pullback::optim {
namespace {

using kernels::ParameterUpdate;
using serialize::Field;
using serialize::Fields;
using Rule = kernels::StepCoefficients::Rule;

// Takes back the changes to the state unless the step is taken, so that one which fails can be repeated.
class StateChanges {
 public:
  explicit StateChanges(Optimizer::StateMap& states) : states_(states) {}
  StateChanges(const StateChanges&) = delete;
  ~StateChanges() {
    for (auto& [tensor, earlier] : replaced_) *tensor = std::move(earlier);
    for (int64_t* count : counted_) --*count;
    for (const auto& [number, earlier] : multiplied_) *number = earlier;
    for (const auto key : added_) states_.erase(key);
  }

  template <class State>
  State& state_of(const Tensor& parameter) {
    const auto key = parameter.unsafeGetTensorImpl();
    if (!states_.contains(key)) added_.push_back(key);
    std::unique_ptr<OptimizerParamState>& state = states_[key];
    if (!state) state.reset(new State);
    return downcast<State>(*state);
  }
  void replace(Tensor& tensor, Tensor next) {
    replaced_.emplace_back(&tensor, tensor);
    tensor = std::move(next);
  }
  int64_t count(int64_t& steps) {
    counted_.push_back(&steps);
    return ++steps;
  }
  double multiply(double& number, double factor) {
    multiplied_.emplace_back(&number, number);
    return number *= factor;
  }
  void keep() { replaced_.clear(), counted_.clear(), multiplied_.clear(), added_.clear(); }

 private:
  Optimizer::StateMap& states_;
  std::vector<Optimizer::StateMap::key_type> added_;
  std::vector<std::pair<Tensor*, Tensor>> replaced_;
  std::vector<int64_t*> counted_;
  std::vector<std::pair<double*, double>> multiplied_;
};

// Describes one parameter's step to the kernel, which wants dense operands with equal strides.
class Step {
 public:
  // `scratch` keeps the copies until the kernel has been launched.
  Step(const Trained& trained, StateChanges& changes, std::vector<Tensor>& scratch)
      : parameter_(trained.parameter),
        gradient_(trained.gradient),
        changes_(changes),
        scratch_(scratch),
        dtype_(compute_dtype(parameter_.scalar_type())) {
    update.parameter = raw(parameter_);
    if (const Geometry& geometry = parameter_.geometry(); !geometry.is_dense()) {
      update.strided = raw(parameter_);
      update.parameter = raw(scratch.emplace_back(allocate(geometry.densified(geometry.dtype(), geometry.device()))));
    }
  }

  // Once the rule is known. A sparse gradient serves as it is if the rule leaves the other rows alone.
  void add_gradient(RowSteps& row_steps) {
    if (is_lazy || (gradient_.is_sparse() && ignores_zeros(update))) return row_steps.confine(update, gradient_);
    const Tensor& dense = gradient_.is_sparse() ? scratch_.emplace_back(gradient_.to_dense()) : gradient_;
    update.gradient = raw(conforms(dense, parameter_.scalar_type())
                              ? dense
                              : scratch_.emplace_back(allocate(update.parameter.geometry).copy_(dense)));
  }

  bool needs_master() const { return dtype_ != parameter_.scalar_type(); }

  template <class State>
  State& state() {
    auto& state = changes_.state_of<State>(parameter_);
    if (needs_master())
      update.master = buffer(state.master());
    else if (state.master().defined())
      changes_.replace(state.master(), {});
    return state;
  }

  // A tensor of the state. It is made on first use, and follows its parameter to another dtype, device or layout.
  const kernels::View& buffer(Tensor& tensor, double first_value = 0) const {
    if (!tensor.defined()) {
      changes_.replace(tensor, allocate_buffer());
      kernels::fill(kernels::pairs_of(raw(tensor)), first_value);
    } else if (!conforms(tensor, dtype_)) {
      PULLBACK_CHECK(tensor.sizes() == parameter_.sizes(), ShapeError,
                     "a parameter is now {}, but its state is {}. Make a new optimizer after changing shapes.",
                     parameter_, tensor);
      changes_.replace(tensor, allocate_buffer().copy_(tensor));
    }
    return raw(begin_write(tensor));
  }

  // Returns the number of this step, from 1.
  double count(int64_t& steps) { return static_cast<double>(changes_.count(steps)); }
  double multiply(double& number, double factor) { return changes_.multiply(number, factor); }
  // For state that was made before the first step, when the parameter may have had another shape.
  void drop_if_misshapen(Tensor& tensor) const {
    if (tensor.defined() && tensor.sizes() != parameter_.sizes()) changes_.replace(tensor, {});
  }

  ParameterUpdate update;
  bool is_lazy = false;  // The rule is for the rows that have a gradient, whatever it would do to the others.

 private:
  Tensor allocate_buffer() const { return allocate(update.parameter.geometry->densified(dtype_, parameter_.device())); }
  bool conforms(const Tensor& tensor, ScalarType dtype) const {
    const Geometry &wanted = *update.parameter.geometry, &found = tensor.geometry();
    return found.dtype() == dtype && found.device() == wanted.device() && found.same_strides(wanted);
  }

  const Tensor &parameter_, &gradient_;
  StateChanges& changes_;
  std::vector<Tensor>& scratch_;
  ScalarType dtype_;
};

using Describe = void (*)(OptimizerOptions& options, Step& step);
using Updates = std::vector<ParameterUpdate>;

Updates& updates_on(Device device, std::vector<Updates>& by_device, size_t capacity) {
  for (Updates& updates : by_device)
    if (updates[0].parameter.device() == device) return updates;
  // Only a GPU's launch can fail, so it goes first.
  Updates& added = *by_device.emplace(device.is_cuda() ? by_device.begin() : by_device.end());
  added.reserve(capacity);
  return added;
}

// As in PyTorch's Python optimizers, each part of a complex number is a parameter of its own.
void split_into_parts(ParameterUpdate& update) {
  for (kernels::View* view :
       {&update.parameter, &update.gradient, &update.velocity, &update.squares, &update.extra, &update.strided})
    *view = kernels::pairs_of(*view);
}

// Whatever can fail comes before the first write to a parameter.
void fused_step(Optimizer& optimizer, Describe describe_step) {
  // Rates and counts change from step to step, so a replay takes the step itself.
  std::optional<capturing::RepeatedStep> repeated;
  if (capturing::is_recording()) {
    std::vector<Tensor> parameters;
    for (const OptimizerParamGroup& group : optimizer.param_groups())
      parameters.insert(parameters.end(), group.params().begin(), group.params().end());
    repeated.emplace(&optimizer, parameters, "",
                     [&optimizer, describe_step](TensorList) { fused_step(optimizer, describe_step); });
  }
  note_effect("steps an optimizer inside a transform");
  const NoGradGuard no_grad;
  const std::vector<Trained> trained = trained_by(optimizer);
  check_gradients(optimizer, trained);

  StateChanges changes(optimizer.state());
  std::vector<Tensor> scratch;
  RowSteps row_steps;
  std::vector<Updates> by_device;
  for (const Trained& each : trained) {
    if (each.parameter.numel() == 0) continue;
    Step step(each, changes, scratch);
    describe_step(each.group.options(), step);
    step.add_gradient(row_steps);
    if (step.update.parameter.numel() == 0) continue;
    if (each.parameter.is_complex()) split_into_parts(step.update);
    updates_on(each.parameter.device(), by_device, trained.size()).push_back(std::move(step.update));
  }
  for (const Trained& each : trained) begin_write(each.parameter);
  for (const Updates& updates : by_device) kernels::update_parameters(updates);
  row_steps.write_back();
  changes.keep();
}

void describe_sgd(OptimizerOptions& group_options, Step& step) {
  const auto& options = downcast<SGDOptions>(group_options);
  auto& c = step.update.coefficients;
  c = {.rule = Rule::Sgd, .rate = options.lr(), .weight_decay = options.weight_decay(), .momentum = options.momentum()};
  if (options.momentum() == 0 && !step.needs_master()) return;
  Tensor& velocity = step.state<SGDParamState>().momentum_buffer();
  if (options.momentum() == 0) return;
  // The first gradient is not dampened.
  if (velocity.defined()) c.gradient_share = 1 - options.dampening();
  c.nesterov = options.nesterov();
  step.update.velocity = step.buffer(velocity);
}

bool decouples(const auto& options) { return options.decoupled_weight_decay(); }
bool decouples(const AdamWOptions&) { return true; }

// Describes a step of plain Adam, which its relatives then change. Returns the step's number.
double describe_moments(const auto& options, auto& state, Step& step) {
  step.update.velocity = step.buffer(state.exp_avg());
  step.update.squares = step.buffer(state.exp_avg_sq());
  const double count = step.count(state.step());
  const auto [beta1, beta2] = options.betas();
  const bool decoupled = decouples(options);
  step.update.coefficients = {.rule = Rule::Adam,
                              .rate = options.lr() / (1 - std::pow(beta1, count)),
                              .weight_decay = decoupled ? 0 : options.weight_decay(),
                              .shrink = decoupled ? 1 - options.lr() * options.weight_decay() : 1,
                              .momentum = beta1,
                              .gradient_share = 1 - beta1,
                              .square_decay = beta2,
                              .root_scale = 1 / std::sqrt(1 - std::pow(beta2, count)),
                              .eps = options.eps()};
  return count;
}

template <class Options>
void describe_adam(OptimizerOptions& group_options, Step& step) {
  const auto& options = downcast<Options>(group_options);
  auto& state = step.state<AdamParamState>();
  describe_moments(options, state, step);
  if (options.amsgrad()) step.update.extra = step.buffer(state.max_exp_avg_sq());
}

void describe_sparse_adam(OptimizerOptions& group_options, Step& step) {
  const auto& options = downcast<SparseAdamOptions>(group_options);
  describe_moments(AdamOptions(options.lr()).betas(options.betas()).eps(options.eps()), step.state<AdamParamState>(),
                   step);
  // As in PyTorch, eps is added before the root's bias is corrected.
  auto& c = step.update.coefficients;
  c.rate /= std::exchange(c.root_scale, 1);
  step.is_lazy = true;
}

void describe_radam(OptimizerOptions& group_options, Step& step) {
  const double count = describe_moments(downcast<RAdamOptions>(group_options), step.state<AdamParamState>(), step);
  auto& c = step.update.coefficients;
  // The length of the plain average that the squares' average is like: now, and in the limit.
  const double kept = std::pow(c.square_decay, count), limit = 2 / (1 - c.square_decay) - 1;
  const double length = limit - 2 * count * kept / (1 - kept);
  if (length > 5) {
    c.rate *= std::sqrt((1 - kept) * (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length));
    c.root_scale = 1;
  } else {
    c.root_scale = 0, c.eps = 1;
  }
}

void describe_nadam(OptimizerOptions& group_options, Step& step) {
  const auto& options = downcast<NAdamOptions>(group_options);
  auto& state = step.state<NAdamParamState>();
  const double count = describe_moments(options, state, step);
  auto& c = step.update.coefficients;
  const auto momentum_at = [&](double n) {
    return c.momentum * (1 - std::pow(0.96, n * options.momentum_decay()) / 2);
  };
  const double now = momentum_at(count), next = momentum_at(count + 1),
               product = step.multiply(state.mu_product(), now);
  const double of_gradient = (1 - now) / (1 - product), of_mean = next / (1 - product * next);
  c.rate = options.lr() * (of_gradient + of_mean);
  c.lookahead = of_gradient / (of_gradient + of_mean);
}

void describe_adadelta(OptimizerOptions& group_options, Step& step) {
  const auto& options = downcast<AdadeltaOptions>(group_options);
  auto& state = step.state<AdadeltaParamState>();
  step.update.squares = step.buffer(state.square_avg());
  step.update.extra = step.buffer(state.acc_delta());
  step.count(state.step());
  step.update.coefficients = {.rule = Rule::Adadelta,
                              .rate = options.lr(),
                              .weight_decay = options.weight_decay(),
                              .square_decay = options.rho(),
                              .eps = options.eps()};
}

void describe_rmsprop(OptimizerOptions& group_options, Step& step) {
  const auto& options = downcast<RMSpropOptions>(group_options);
  auto& state = step.state<RMSpropParamState>();
  step.update.squares = step.buffer(state.square_avg());
  if (options.momentum() > 0) step.update.velocity = step.buffer(state.momentum_buffer());
  if (options.centered()) step.update.extra = step.buffer(state.grad_avg());
  step.count(state.step());
  step.update.coefficients = {.rule = Rule::RmsProp,
                              .rate = options.lr(),
                              .weight_decay = options.weight_decay(),
                              .momentum = options.momentum(),
                              .square_decay = options.alpha(),
                              .eps = options.eps()};
}

void describe_adagrad(OptimizerOptions& group_options, Step& step) {
  const auto& options = downcast<AdagradOptions>(group_options);
  auto& state = step.state<AdagradParamState>();
  if (state.step() == 0) step.drop_if_misshapen(state.sum());
  step.update.squares = step.buffer(state.sum(), options.initial_accumulator_value());
  step.update.coefficients = {.rule = Rule::Adagrad,
                              .rate = options.lr() / (1 + (step.count(state.step()) - 1) * options.lr_decay()),
                              .weight_decay = options.weight_decay(),
                              .eps = options.eps()};
}

void make_first_state(Optimizer&) {}

// Programs read or edit it before the first step.
void make_first_state(Adagrad& optimizer) {
  PULLBACK_OP("Adagrad");
  for (OptimizerParamGroup& group : optimizer.param_groups())
    for (const Tensor& parameter : group.params()) {
      if (!is_differentiable(parameter)) continue;
      auto state = std::make_unique<AdagradParamState>();
      state->sum(allocate_like(parameter, compute_dtype(parameter.scalar_type())));
      kernels::fill(kernels::pairs_of(raw(state->sum())),
                    downcast<AdagradOptions>(group.options()).initial_accumulator_value());
      optimizer.state()[parameter.unsafeGetTensorImpl()] = std::move(state);
    }
}

// Every number of these optimizers' options is zero or more.
void check_numbers(const OptimizerOptions& options) {
  for (const Field& field : const_cast<OptimizerOptions&>(options).fields())
    if (field.type == &serialize::field_type<double>())
      check_not_negative(field.name, *static_cast<const double*>(field.variable));
}

template <class Options>
Fields adam_fields(Options& options) {
  return {{"lr", options.lr()},
          {"betas", options.betas()},
          {"eps", options.eps()},
          {"weight_decay", options.weight_decay()},
          {"amsgrad", options.amsgrad()}};
}

void check_betas(std::tuple<double, double> betas) {
  const auto [beta1, beta2] = betas;
  PULLBACK_CHECK(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1, ValueError,
                 "each of the betas must be at least 0 and below 1, but they are {} and {}.", beta1, beta2);
}

template <class Options>
const Options& untouched_options() {
  if constexpr (std::is_default_constructible_v<Options>) {
    static const Options options;
    return options;
  } else {
    static const Options options(0);
    return options;
  }
}

}  // namespace

#define PULLBACK_DEFINE_OPTIMIZER(Name, describe_step)                                      \
  Name::Name(const std::vector<OptimizerParamGroup>& groups, const Name##Options& defaults) \
      : Optimizer(groups, (PULLBACK_CONSTRUCTING(#Name), defaults.clone())) {               \
    PULLBACK_ENTRY();                                                                       \
    make_first_state(*this);                                                                \
  }                                                                                         \
  Name::Name(std::vector<Tensor> params, const Name##Options& defaults)                     \
      : Optimizer(std::move(params), (PULLBACK_CONSTRUCTING(#Name), defaults.clone())) {    \
    PULLBACK_ENTRY();                                                                       \
    make_first_state(*this);                                                                \
  }                                                                                         \
  Tensor Name::step(LossClosure closure) {                                                  \
    Tensor loss = evaluate(closure);                                                        \
    PULLBACK_OP(#Name "::step");                                                            \
    fused_step(*this, describe_step);                                                       \
    return loss;                                                                            \
  }                                                                                         \
  std::unique_ptr<OptimizerParamState> Name::make_state() const {                           \
    return std::unique_ptr<OptimizerParamState>(new Name##ParamState);                      \
  }                                                                                         \
  Name##Options::Name##Options(double rate) { lr(rate); }                                   \
  const OptimizerOptions* Name##Options::untouched() const { return &untouched_options<Name##Options>(); }

PULLBACK_DEFINE_OPTIMIZER(SGD, describe_sgd)
PULLBACK_DEFINE_OPTIMIZER(Adam, describe_adam<AdamOptions>)
PULLBACK_DEFINE_OPTIMIZER(AdamW, describe_adam<AdamWOptions>)
PULLBACK_DEFINE_OPTIMIZER(SparseAdam, describe_sparse_adam)
PULLBACK_DEFINE_OPTIMIZER(RMSprop, describe_rmsprop)
PULLBACK_DEFINE_OPTIMIZER(Adagrad, describe_adagrad)
PULLBACK_DEFINE_OPTIMIZER(RAdam, describe_radam)
PULLBACK_DEFINE_OPTIMIZER(NAdam, describe_nadam)
PULLBACK_DEFINE_OPTIMIZER(Adadelta, describe_adadelta)

Fields SGDOptions::fields() {
  return {{"lr", lr_},
          {"momentum", momentum_},
          {"dampening", dampening_},
          {"weight_decay", weight_decay_},
          {"nesterov", nesterov_}};
}
void SGDOptions::validate() const {
  check_numbers(*this);
  PULLBACK_CHECK(!nesterov_ || (momentum_ > 0 && dampening_ == 0), ValueError,
                 "nesterov needs a momentum above 0 and no dampening, but they are {} and {}.", momentum_, dampening_);
}
Fields SGDParamState::fields() {
  return {Field::optional("momentum_buffer", momentum_buffer_), Field::optional("master", master_)};
}

AdamOptions::AdamOptions() = default;
Fields AdamOptions::fields() {
  Fields all = adam_fields(*this);
  all.push_back(Field::optional("decoupled_weight_decay", decoupled_weight_decay_));
  return all;
}
void AdamOptions::validate() const { check_numbers(*this), check_betas(betas_); }
AdamWOptions::AdamWOptions() = default;
Fields AdamWOptions::fields() { return adam_fields(*this); }
void AdamWOptions::validate() const { check_numbers(*this), check_betas(betas_); }

// As in PyTorch, the entry tells AdamW's files from Adam's.
void AdamWOptions::serialize(serialize::OutputArchive& archive) const {
  OptimizerOptions::serialize(archive);
  bool decoupled = true;
  archive.write({{"decoupled_weight_decay", decoupled}});
}

void AdamWOptions::serialize(serialize::InputArchive& archive) {
  AdamWOptions loaded = *this;
  bool decoupled = true;
  Fields all = loaded.fields();
  all.push_back(Field::optional("decoupled_weight_decay", decoupled));
  archive.read(all);
  if (!decoupled && loaded.weight_decay() != 0)
    archive.file().source->refuse(
        "has a weight_decay of {} with decoupled_weight_decay false, which AdamW cannot go on with. Load it into Adam.",
        loaded.weight_decay());
  *this = loaded;
}

SparseAdamOptions::SparseAdamOptions() = default;
Fields SparseAdamOptions::fields() { return {{"lr", lr_}, {"betas", betas_}, {"eps", eps_}}; }
void SparseAdamOptions::validate() const { check_numbers(*this), check_betas(betas_); }

// The files of Adam and its relatives have all of SparseAdam's entries, and this one more.
void SparseAdamOptions::serialize(serialize::InputArchive& archive) {
  if (archive.file().entries.find(archive.prefix() + "weight_decay"))
    archive.file().source->refuse("holds another kind of optimizer, with a weight_decay, and not SparseAdam.");
  OptimizerOptions::serialize(archive);
}

Fields AdamParamState::fields() {
  return {{"step", step_},
          {"exp_avg", exp_avg_},
          {"exp_avg_sq", exp_avg_sq_},
          Field::optional("max_exp_avg_sq", max_exp_avg_sq_),
          Field::optional("master", master_)};
}

RMSpropOptions::RMSpropOptions() = default;
Fields RMSpropOptions::fields() {
  return {{"lr", lr_},
          {"alpha", alpha_},
          {"eps", eps_},
          {"weight_decay", weight_decay_},
          {"momentum", momentum_},
          {"centered", centered_}};
}
void RMSpropOptions::validate() const { check_numbers(*this); }
Fields RMSpropParamState::fields() {
  return {{"step", step_},
          {"square_avg", square_avg_},
          Field::optional("momentum_buffer", momentum_buffer_),
          Field::optional("grad_avg", grad_avg_),
          Field::optional("master", master_)};
}

AdagradOptions::AdagradOptions() = default;
Fields AdagradOptions::fields() {
  return {{"lr", lr_},
          {"lr_decay", lr_decay_},
          {"weight_decay", weight_decay_},
          {"initial_accumulator_value", initial_accumulator_value_},
          {"eps", eps_}};
}
void AdagradOptions::validate() const { check_numbers(*this); }
Fields AdagradParamState::fields() { return {{"step", step_}, {"sum", sum_}, Field::optional("master", master_)}; }

RAdamOptions::RAdamOptions() = default;
Fields RAdamOptions::fields() {
  return {{"lr", lr_},
          {"betas", betas_},
          {"eps", eps_},
          {"weight_decay", weight_decay_},
          Field::optional("decoupled_weight_decay", decoupled_weight_decay_)};
}
void RAdamOptions::validate() const { check_numbers(*this), check_betas(betas_); }

// Adam's files have all of RAdam's entries, and this one more.
void RAdamOptions::serialize(serialize::InputArchive& archive) {
  if (archive.file().entries.find(archive.prefix() + "amsgrad"))
    archive.file().source->refuse("holds another kind of optimizer: Adam or AdamW, and not RAdam.");
  OptimizerOptions::serialize(archive);
}

NAdamOptions::NAdamOptions() = default;
Fields NAdamOptions::fields() {
  return {{"lr", lr_},
          {"betas", betas_},
          {"eps", eps_},
          {"weight_decay", weight_decay_},
          {"momentum_decay", momentum_decay_},
          Field::optional("decoupled_weight_decay", decoupled_weight_decay_)};
}
void NAdamOptions::validate() const { check_numbers(*this), check_betas(betas_); }
Fields NAdamParamState::fields() {
  return {{"step", step_},
          {"mu_product", mu_product_},
          {"exp_avg", exp_avg_},
          {"exp_avg_sq", exp_avg_sq_},
          Field::optional("master", master_)};
}

AdadeltaOptions::AdadeltaOptions() = default;
Fields AdadeltaOptions::fields() {
  return {{"lr", lr_}, {"rho", rho_}, {"eps", eps_}, {"weight_decay", weight_decay_}};
}
void AdadeltaOptions::validate() const {
  check_numbers(*this);
  PULLBACK_CHECK(rho_ <= 1, ValueError, "rho must be from 0 to 1, not {}.", rho_);
}
Fields AdadeltaParamState::fields() {
  return {{"step", step_}, {"square_avg", square_avg_}, {"acc_delta", acc_delta_}, Field::optional("master", master_)};
}

}  // namespace pullback::optim
