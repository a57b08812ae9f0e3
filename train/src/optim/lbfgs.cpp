#include "pullback/train/optim/lbfgs.h"

#include <algorithm>
#include <cmath>

#include "optim/checks.h"
#include "optim/line_search.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/complex_views.h"
#include "pullback/engine/internal/op.h"
#include "pullback/ops/shapes.h"

namespace pullback::optim {
namespace {

using serialize::Field;

double largest_magnitude(const Tensor& vector) { return vector.abs().max().item<double>(); }
double dot(const Tensor& a, const Tensor& b) { return a.dot(b).item<double>(); }

// A complex number is two of the vector's elements.
int64_t count_reals(const Tensor& parameter) { return parameter.numel() * (parameter.is_complex() ? 2 : 1); }

int64_t count_elements(const std::vector<Tensor>& parameters) {
  int64_t count = 0;
  for (const Tensor& parameter : parameters) count += count_reals(parameter);
  return count;
}

// The group can be edited through its accessors.
std::vector<Tensor> distinct(std::vector<Tensor> parameters) {
  std::unordered_set<const void*> seen;
  std::erase_if(parameters, [&](const Tensor& each) { return !seen.insert(each.unsafeGetTensorImpl()).second; });
  return parameters;
}

void check_one_group(const Optimizer& optimizer) {
  PULLBACK_CHECK(optimizer.param_groups().size() == 1, ValueError,
                 "LBFGS treats all its parameters as one vector, so it takes one group, not {}.",
                 optimizer.param_groups().size());
}

int64_t most_evaluations(const LBFGSOptions& options) {
  return options.max_eval().value_or(options.max_iter() +
                                     std::min(options.max_iter() / 4, INT64_MAX - options.max_iter()));
}

std::unique_ptr<OptimizerOptions> with_max_eval(LBFGSOptions options) {
  options.validate();
  return options.max_eval(most_evaluations(options)).clone();
}

bool has_16_bits(const Tensor& parameter) { return isReducedFloatingType(parameter.scalar_type()); }

// The loss as a function of one flat vector.
class Objective {
 public:
  Objective(const std::vector<Tensor>& parameters, const Optimizer::LossClosure& closure, Tensor& master)
      : parameters_(parameters), closure_(closure), master_(master) {}

  Tensor evaluate_loss() {
    ++evaluations;
    Tensor loss = evaluate(closure_);
    PULLBACK_CHECK(loss.numel() == 1, ValueError, "the closure must return the loss, one number, not {}.", loss);
    return loss;
  }

  Tensor gradient() const {
    return flatten([](const Tensor& p, int64_t) { return p.grad().defined() ? p.grad() : p.new_zeros(p.sizes()); });
  }

  // The closure or the user may have written the parameters, so the master counts only where it rounds to them.
  Tensor position() const {
    return flatten([&](const Tensor& parameter, int64_t offset) {
      if (!master_.defined() || !has_16_bits(parameter)) return parameter;
      const Tensor unrounded = part_of(master_, parameter, offset).to(parameter.device());
      return unrounded.where(unrounded.to(parameter.scalar_type()).eq(parameter), parameter.to(unrounded));
    });
  }

  void move_to(const Tensor& point) {
    int64_t offset = 0;
    for (const Tensor& parameter : parameters_) {
      parameter.copy_(part_of(point, parameter, offset));
      offset += count_reals(parameter);
    }
    master_ = std::any_of(parameters_.begin(), parameters_.end(), has_16_bits) ? point : Tensor();
  }

  // Moves to the point that the search finds, and returns it.
  Probe search(const Probe& origin, const Tensor& direction, double first_distance, double resolution) {
    const Tensor start = position();
    Probe found = search_strong_wolfe(origin, first_distance, resolution, [&](double distance) {
      move_to(start.add(direction, distance));
      const auto loss = evaluate_loss().item<double>();
      const Tensor gradient_there = gradient();
      return Probe{distance, loss, dot(gradient_there, direction), gradient_there};
    });
    move_to(found.distance == 0 ? start : start.add(direction, found.distance));
    return found;
  }

  int64_t evaluations = 0;

 private:
  static Tensor part_of(const Tensor& vector, const Tensor& parameter, int64_t offset) {
    const Tensor part = vector.narrow(0, offset, count_reals(parameter));
    return (parameter.is_complex() ? complex_from(part.view({parameter.numel(), 2})) : part).reshape(parameter.sizes());
  }

  Tensor flatten(FunctionRef<Tensor(const Tensor& parameter, int64_t offset)> pick) const {
    std::vector<Tensor> parts;
    int64_t offset = 0;
    for (const Tensor& parameter : parameters_) {
      const Tensor numbers = as_pairs(pick(parameter, offset)).reshape(count_reals(parameter));
      parts.push_back(numbers.to(compute_dtype(toRealValueType(parameter.scalar_type()))));
      offset += count_reals(parameter);
    }
    return cat(parts);
  }

  const std::vector<Tensor>& parameters_;
  const Optimizer::LossClosure& closure_;
  Tensor& master_;
};

// Adds the last step to the history, unless it shows no positive curvature.
void remember_step(LBFGSParamState& state, const Tensor& gradient, int64_t history_size) {
  const Tensor change = gradient.sub(state.prev_flat_grad()), step = state.d().mul(state.t());
  const Tensor curvature = change.dot(step);
  if (!(curvature.item<double>() > 1e-10)) return;
  state.old_dirs().push_back(change);
  state.old_stps().push_back(step);
  state.ro().push_back(curvature.reciprocal());
  state.H_diag(curvature.div(change.dot(change)));
  for (std::deque<Tensor>* history : {&state.old_dirs(), &state.old_stps(), &state.ro()})
    while (std::ssize(*history) > history_size) history->pop_front();
}

// The two-loop recursion: minus the gradient, times the history's estimate of the inverse Hessian.
Tensor descent_direction(const LBFGSParamState& state, const Tensor& gradient) {
  Tensor direction = gradient.neg();
  std::vector<double> weights(state.ro().size());
  for (size_t i = weights.size(); i-- > 0;) {
    weights[i] = dot(state.old_stps()[i], direction) * state.ro()[i].item<double>();
    direction.add_(state.old_dirs()[i], -weights[i]);
  }
  direction.mul_(state.H_diag().item());
  for (size_t i = 0; i < weights.size(); ++i)
    direction.add_(state.old_stps()[i],
                   weights[i] - dot(state.old_dirs()[i], direction) * state.ro()[i].item<double>());
  return direction;
}

// The state follows the parameters to another dtype or device.
void match(LBFGSParamState& state, const Tensor& gradient) {
  for (Tensor* vector : {&state.d(), &state.prev_flat_grad()})
    if (vector->defined()) *vector = vector->to(gradient);
  for (std::deque<Tensor>* history : {&state.old_dirs(), &state.old_stps()})
    for (Tensor& vector : *history) vector = vector.to(gradient);
}

void iterate(Objective& objective, LBFGSParamState& state, const LBFGSOptions& options, double loss) {
  Tensor gradient = objective.gradient();
  match(state, gradient);
  if (!state.H_diag().defined()) state.H_diag(gradient.new_ones({}));
  for (int64_t iteration = 1; iteration <= options.max_iter(); ++iteration) {
    if (largest_magnitude(gradient) <= options.tolerance_grad()) return;
    const bool is_first = state.n_iter()++ == 0;
    if (!is_first) remember_step(state, gradient, options.history_size());
    const Tensor direction = descent_direction(state, gradient);
    state.d(direction).prev_flat_grad(gradient).prev_loss(loss);
    state.t(options.lr() * (is_first ? std::min(1.0, 1 / gradient.abs().sum().item<double>()) : 1));
    const double slope = dot(gradient, direction), reach = largest_magnitude(direction);
    if (slope > -options.tolerance_change()) return;

    if (options.line_search_fn()) {
      const Probe found =
          objective.search({0, loss, slope, gradient}, direction, state.t(), options.tolerance_change() / reach);
      state.t(found.distance);
      loss = found.loss;
      gradient = found.gradient;
    } else {
      objective.move_to(objective.position().add(direction, state.t()));
      if (iteration == options.max_iter()) return;
      loss = objective.evaluate_loss().item<double>();
      gradient = objective.gradient();
    }
    if (objective.evaluations >= most_evaluations(options) ||
        reach * std::abs(state.t()) <= options.tolerance_change() ||
        std::abs(loss - state.prev_loss()) < options.tolerance_change())
      return;
  }
}

}  // namespace

LBFGSOptions::LBFGSOptions() = default;
LBFGSOptions::LBFGSOptions(double rate) { lr(rate); }

const OptimizerOptions* LBFGSOptions::untouched() const {
  static const LBFGSOptions options;
  return &options;
}

serialize::Fields LBFGSOptions::fields() {
  return {{"lr", lr_},
          {"max_iter", max_iter_},
          {"max_eval", max_eval_},
          {"tolerance_grad", tolerance_grad_},
          {"tolerance_change", tolerance_change_},
          {"history_size", history_size_},
          {"line_search_fn", line_search_fn_}};
}

void LBFGSOptions::validate() const {
  check_not_negative("lr", lr_);
  check_not_negative("max_iter", static_cast<double>(max_iter_));
  PULLBACK_CHECK(history_size_ > 0, ValueError, "history_size must be at least 1, not {}.", history_size_);
  PULLBACK_CHECK(!line_search_fn_ || line_search_fn_ == "strong_wolfe", ValueError,
                 "line_search_fn must be \"strong_wolfe\" or unset, not \"{}\".", *line_search_fn_);
}

LBFGSParamState::LBFGSParamState() = default;
LBFGSParamState::LBFGSParamState(const LBFGSParamState&) = default;
LBFGSParamState& LBFGSParamState::operator=(const LBFGSParamState&) = default;
LBFGSParamState::~LBFGSParamState() = default;

serialize::Fields LBFGSParamState::fields() {
  return {{"func_evals", func_evals_},
          {"n_iter", n_iter_},
          Field::optional("t", t_),
          Field::optional("prev_loss", prev_loss_),
          Field::optional("d", d_),
          Field::optional("H_diag", H_diag_),
          Field::optional("prev_flat_grad", prev_flat_grad_),
          Field::optional("old_dirs", old_dirs_),
          Field::optional("old_stps", old_stps_),
          Field::optional("ro", ro_),
          Field::optional("master", master_)};
}

LBFGS::LBFGS(const std::vector<OptimizerParamGroup>& param_groups, const LBFGSOptions& defaults)
    : Optimizer(param_groups, (PULLBACK_CONSTRUCTING("LBFGS"), with_max_eval(defaults))) {
  PULLBACK_OP("LBFGS");
  check_one_group(*this);
}

LBFGS::LBFGS(std::vector<Tensor> params, const LBFGSOptions& defaults)
    : Optimizer(std::move(params), (PULLBACK_CONSTRUCTING("LBFGS"), with_max_eval(defaults))) {}

std::unique_ptr<OptimizerParamState> LBFGS::make_state() const { return std::make_unique<LBFGSParamState>(); }

std::string LBFGS::misfit(OptimizerParamState& any_state, const Tensor& /*parameter*/) const {
  const auto& state = downcast<LBFGSParamState>(any_state);
  if (state.old_dirs().size() != state.ro().size() || state.old_stps().size() != state.ro().size())
    return "the lists of its history differ in length";
  std::vector<Tensor> vectors(state.old_dirs().begin(), state.old_dirs().end());
  vectors.insert(vectors.end(), state.old_stps().begin(), state.old_stps().end());
  if (state.n_iter() != 0) vectors.insert(vectors.end(), {state.d(), state.prev_flat_grad()});
  if (state.master().defined()) vectors.push_back(state.master());
  const int64_t count = count_elements(distinct(parameters()));
  for (const Tensor& vector : vectors)
    if (vector.sizes() != IntArrayRef(count))
      return message("the group has {} elements and its history is {}", count, vector);
  return "";
}

Tensor LBFGS::step(LossClosure closure) {
  PULLBACK_OP("LBFGS::step");
  PULLBACK_CHECK(closure, ValueError, "LBFGS needs a closure that computes the loss and its gradients.");
  check_one_group(*this);
  const NoGradGuard no_grad;
  // A copy, since the closure may change the optimizer's.
  const LBFGSOptions options = downcast<LBFGSOptions>(param_groups_[0].options());
  options.validate();
  const std::vector<Tensor> parameters = distinct(this->parameters());
  if (count_elements(parameters) == 0) return evaluate(closure);

  // The step works on a copy of the state, whose tensors it replaces and never writes.
  const auto key = parameters[0].unsafeGetTensorImpl();
  const auto found = state_.find(key);
  auto state = std::make_unique<LBFGSParamState>();
  if (found != state_.end() && found->second) *state = downcast<LBFGSParamState>(*found->second);
  Objective objective(parameters, closure, state->master());
  Tensor loss = objective.evaluate_loss();
  check_gradients(*this, trained_by(*this));

  std::vector<Tensor> start;
  start.reserve(parameters.size());
  for (const Tensor& parameter : parameters) start.push_back(parameter.clone());
  try {
    iterate(objective, *state, options, loss.item<double>());
    state->func_evals() += objective.evaluations;
    state_[key] = std::move(state);
  } catch (...) {
    for (size_t i = 0; i < start.size(); ++i) parameters[i].copy_(start[i]);
    throw;
  }
  return loss;
}

}  // namespace pullback::optim
