#include <algorithm>
#include <cmath>
#include <numbers>
#include <string_view>
#include <tuple>

#include "optim/checks.h"
#include "pullback/train/optim/schedules.h"

namespace pullback::optim {
namespace {

// Where a quantity is after `steps`, if it goes from `first` to `peak` and then to `last`.
double along_cycle(const OneCycleLROptions& options, unsigned steps, double first, double peak, double last) {
  const double final_step = options.total_steps() - 1, rise = options.pct_start() * options.total_steps() - 1;
  const double step = std::min<double>(steps, final_step);
  const auto between = [&](double start, double end, double from, double to) {
    const double share = end > start ? (step - start) / (end - start) : 1;
    return std::lerp(from, to,
                     options.anneal_strategy() == "cos" ? (1 - std::cos(std::numbers::pi * share)) / 2 : share);
  };
  if (step <= rise) return between(0, rise, first, peak);
  if (!options.three_phase()) return between(rise, final_step, peak, last);
  return step <= 2 * rise ? between(rise, 2 * rise, peak, first) : between(2 * rise, final_step, first, last);
}

double& momentum_of(OptimizerOptions& options) {
  using Betas = std::tuple<double, double>;
  for (const serialize::Field& field : options.fields()) {
    if (field.name == std::string_view("betas") && field.type == &serialize::field_type<Betas>())
      return std::get<0>(*static_cast<Betas*>(field.variable));
    if (field.name == std::string_view("momentum") && field.type == &serialize::field_type<double>())
      return *static_cast<double*>(field.variable);
  }
  fail<ValueError>("this optimizer has neither a momentum nor betas. Set cycle_momentum(false).");
}

void check_cycle(const OneCycleLROptions& options, std::vector<OptimizerParamGroup>& groups) {
  check_length("total_steps", options.total_steps(), 1);
  PULLBACK_CHECK(options.max_lr().size() == 1 || options.max_lr().size() == groups.size(), ValueError,
                 "max_lr has {} rates for {} groups of parameters.", options.max_lr().size(), groups.size());
  for (const double rate : options.max_lr())
    PULLBACK_CHECK(rate >= 0 && std::isfinite(rate), ValueError, "max_lr must be finite and zero or more, not {}.",
                   rate);
  PULLBACK_CHECK(options.pct_start() >= 0 && options.pct_start() <= 1, ValueError,
                 "pct_start must be from 0 to 1, not {}.", options.pct_start());
  PULLBACK_CHECK(options.anneal_strategy() == "cos" || options.anneal_strategy() == "linear", ValueError,
                 R"(anneal_strategy must be "cos" or "linear", not "{}".)", options.anneal_strategy());
  PULLBACK_CHECK(options.div_factor() > 0 && std::isfinite(options.div_factor()) && options.final_div_factor() > 0,
                 ValueError, "div_factor and final_div_factor must be positive numbers, but are {} and {}.",
                 options.div_factor(), options.final_div_factor());
  if (!options.cycle_momentum()) return;
  for (const double momentum : {options.base_momentum(), options.max_momentum()})
    PULLBACK_CHECK(momentum >= 0 && momentum < 1, ValueError, "a momentum must be at least 0 and below 1, not {}.",
                   momentum);
  for (OptimizerParamGroup& group : groups) momentum_of(group.options());
}

// Sets the first rates, of which all the later ones are multiples.
std::function<double(unsigned, double)> start_cycle(Optimizer& optimizer, const OneCycleLROptions& options) {
  std::vector<OptimizerParamGroup>& groups = optimizer.param_groups();
  check_cycle(options, groups);
  for (size_t i = 0; i < groups.size(); ++i)
    groups[i].options().set_lr(options.max_lr()[std::min(i, options.max_lr().size() - 1)] / options.div_factor());
  return [options](unsigned steps, double first) {
    PULLBACK_CHECK(steps <= options.total_steps(), ValueError, "this is step {} of a cycle whose total_steps is {}.",
                   steps, options.total_steps());
    return along_cycle(options, steps, first, first * options.div_factor(), first / options.final_div_factor());
  };
}

}  // namespace

OneCycleLR::OneCycleLR(Optimizer& optimizer, const OneCycleLROptions& options)
    : ClosedFormLR(optimizer, (PULLBACK_CONSTRUCTING("OneCycleLR"), start_cycle(optimizer, options))),
      options_(options) {
  set_momentum(0);
}

std::vector<double> OneCycleLR::get_lrs() {
  std::vector<double> rates = ClosedFormLR::get_lrs();
  set_momentum(step_count_ + 1);
  return rates;
}

void OneCycleLR::load(serialize::InputArchive& archive) {
  PULLBACK_ENTRY();
  ClosedFormLR::load(archive);
  set_momentum(step_count_);
}

std::function<double(unsigned, double)> OneCycleLR::closed_form() const { return {}; }

void OneCycleLR::set_momentum(unsigned steps) {
  if (!options_.cycle_momentum()) return;
  for (OptimizerParamGroup& group : optimizer_.param_groups())
    momentum_of(group.options()) =
        along_cycle(options_, steps, options_.max_momentum(), options_.base_momentum(), options_.max_momentum());
}

}  // namespace pullback::optim
