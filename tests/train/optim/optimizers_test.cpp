#include <cmath>
#include <functional>
#include <memory>
#include <sstream>

#include "pullback/train/io/archive.h"
#include "pullback/train/optim/optim.h"
#include "support/standard_error.h"
#include "support/testing.h"

using namespace pullback;
using namespace pullback::optim;
using namespace testing;

namespace {

using Tensors = std::vector<Tensor>;
using Make = std::function<std::unique_ptr<Optimizer>(Tensors)>;

// One element's parameter and state, and the textbook rule that steps them.
struct Element {
  double p, a = 0, b = 0, c = 0;
};
using Rule = void (*)(Element&, double g, int step);

struct Variant {
  const char* name;
  Make make;
  Rule rule;
};

template <class Kind, class Options>
Make maker(const Options& options) {
  return [options](Tensors parameters) { return std::make_unique<Kind>(std::move(parameters), options); };
}

double adam_direction(Element& e, double g, int step, bool amsgrad) {
  e.a = 0.8 * e.a + 0.2 * g;
  e.b = 0.6 * e.b + 0.4 * g * g;
  e.c = amsgrad ? std::max(e.c, e.b) : e.b;
  return e.a / (1 - std::pow(0.8, step)) / (std::sqrt(e.c / (1 - std::pow(0.6, step))) + 0.01);
}

std::vector<Variant> variants() {
  return {
      {"SGD", maker<SGD>(SGDOptions(0.1)), [](Element& e, double g, int) { e.p -= 0.1 * g; }},
      {"SGD, dampened", maker<SGD>(SGDOptions(0.1).momentum(0.9).dampening(0.25).weight_decay(0.5)),
       [](Element& e, double g, int step) {
         e.a = 0.9 * e.a + (step == 1 ? 1 : 0.75) * (g + 0.5 * e.p);
         e.p -= 0.1 * e.a;
       }},
      {"SGD, Nesterov", maker<SGD>(SGDOptions(0.1).momentum(0.9).nesterov(true)),
       [](Element& e, double g, int) { e.p -= 0.1 * (g + 0.9 * (e.a = 0.9 * e.a + g)); }},
      {"Adam", maker<Adam>(AdamOptions(0.1).betas({0.8, 0.6}).eps(0.01).weight_decay(0.5)),
       [](Element& e, double g, int step) { e.p -= 0.1 * adam_direction(e, g + 0.5 * e.p, step, false); }},
      {"AdamW, AMSGrad", maker<AdamW>(AdamWOptions(0.1).betas({0.8, 0.6}).eps(0.01).weight_decay(0.5).amsgrad(true)),
       [](Element& e, double g, int step) { e.p = 0.95 * e.p - 0.1 * adam_direction(e, g, step, true); }},
      {"RMSprop", maker<RMSprop>(RMSpropOptions(0.1).alpha(0.7).eps(0.01)),
       [](Element& e, double g, int) { e.p -= 0.1 * g / (std::sqrt(e.a = 0.7 * e.a + 0.3 * g * g) + 0.01); }},
      {"RMSprop, centred", maker<RMSprop>(RMSpropOptions(0.1).alpha(0.7).eps(0.01).centered(true).momentum(0.5)),
       [](Element& e, double g, int) {
         e.a = 0.7 * e.a + 0.3 * g * g;
         e.b = 0.7 * e.b + 0.3 * g;
         e.p -= 0.1 * (e.c = 0.5 * e.c + g / (std::sqrt(e.a - e.b * e.b) + 0.01));
       }},
      {"Adagrad", maker<Adagrad>(AdagradOptions(0.1).lr_decay(0.5).initial_accumulator_value(2).eps(0.01)),
       [](Element& e, double g, int step) {
         e.p -= 0.1 / (0.5 + 0.5 * step) * g / (std::sqrt(2 + (e.a += g * g)) + 0.01);
       }},
  };
}

void take_steps(Optimizer& optimizer, int first, int last) {
  for (int step = first; step <= last; ++step) {
    for (const Tensor& parameter : optimizer.parameters())
      parameter.mutable_grad() = sample(parameter.sizes(), step).to(parameter);
    optimizer.step();
  }
}

Tensor parameter_of(IntArrayRef sizes, ScalarType dtype = kDouble) {
  return sample(sizes, 99).to(dtype).requires_grad_();
}

template <class Options>
OptimizerParamGroup group_of(const Tensor& parameter, const Options& options) {
  return {{parameter}, std::make_unique<Options>(options)};
}

struct SignOptions : OptimizerCloneableOptions<SignOptions> {
  serialize::Fields fields() override { return {{"lr", lr}}; }
  double lr = 0.5;
};
struct SignState : OptimizerCloneableParamState<SignState> {
  serialize::Fields fields() override { return {{"total", total}}; }
  Tensor total;
};

// Steps by the sign of the sum of all the gradients so far.
struct SignDescent : Optimizer {
  explicit SignDescent(Tensors parameters) : Optimizer(std::move(parameters), std::make_unique<SignOptions>()) {}
  std::unique_ptr<OptimizerParamState> make_state() const override { return std::make_unique<SignState>(); }
  Tensor step(LossClosure) override {
    const NoGradGuard no_grad;
    for (const Tensor& parameter : parameters()) {
      auto& state = state_[parameter.unsafeGetTensorImpl()];
      if (!state) state = make_state();
      Tensor& total = static_cast<SignState&>(*state).total;
      total = total.defined() ? total.add(parameter.grad()) : parameter.grad();
      parameter.sub_(total.sign(), param_groups_[0].options().get_lr());
    }
    return {};
  }
};

Tensor descend(Optimizer& optimizer, const std::function<Tensor()>& loss_of) {
  return optimizer.step([&] {
    optimizer.zero_grad();
    const Tensor loss = loss_of();
    loss.backward();
    return loss;
  });
}

Tensor rosenbrock(const Tensor& x, const Tensor& y) {
  return y.sub(x.square()).square().mul(100).add(x.sub(1).square()).sum();
}

}  // namespace

TEST_CASE("each rule matches a plain loop, in any dtype, layout and device") {
  for (const Variant& variant : variants()) {
    const Tensor start = sample({7, 5}, 99);
    Values expected = values_of(start);
    for (size_t i = 0; i < expected.size(); ++i) {
      Element element{expected[i]};
      for (int step = 1; step <= 4; ++step) variant.rule(element, values_of(sample({7, 5}, step))[i], step);
      expected[i] = element.p;
    }
    const std::vector<std::pair<Tensor, double>> cases = {
        {start.clone(), 1e-12},
        {start.to(kFloat), 1e-5},
        {start.to(kBFloat16), 0.05},
        {start.to(Device(kSim, 0)), 1e-12},
        {start.t().contiguous().t(), 1e-12},
        {sample({7, 10}).slice(1, 0, 10, 2).copy_(start), 1e-12},
    };
    Tensors parameters;
    for (const auto& each : cases) parameters.push_back(each.first.detach().requires_grad_());
    take_steps(*variant.make(parameters), 1, 4);
    for (size_t i = 0; i < cases.size(); ++i) {
      INFO(variant.name << ", case " << i);
      CHECK(holds(parameters[i], expected, cases[i].second));
    }
  }
}

TEST_CASE("steps have the same bits at any thread count, also where a parameter is listed twice") {
  const StandardError log;
  for (const bool twice : {false, true}) {
    std::vector<Tensors> results;
    for (const int threads : {1, 3}) {
      const ThreadCount count(threads);
      Tensors parameters = {parameter_of({50'001}, kFloat), parameter_of({0}), parameter_of({3}),
                            parameter_of({20'003})};
      if (twice) parameters.push_back(parameters[0]);
      Adam optimizer(parameters, 0.1);
      take_steps(optimizer, 1, 2);
      results.push_back(parameters);
    }
    for (size_t i = 0; i < results[0].size(); ++i) CHECK(same_bits(results[0][i], results[1][i]));
  }
  CHECK(mentions(log.text(), {"listed twice"}));
}

TEST_CASE("large and small parameters that threads share are each updated once") {
  const ThreadCount count(3);
  Tensors together;
  for (const int64_t size : {700, 90'001, 1, 30'000, 32'768, 5'000, 257}) together.push_back(parameter_of({size}));
  SGD all(together, 0.1);
  take_steps(all, 1, 1);
  for (const Tensor& parameter : together)
    CHECK(parameter.allclose(parameter_of(parameter.sizes()).sub(parameter.grad(), 0.1)));
}

TEST_CASE("a saved optimizer goes on with the same bits") {
  std::vector<Variant> all = variants();
  all.push_back(
      {"the user's own", [](Tensors parameters) { return std::make_unique<SignDescent>(parameters); }, nullptr});
  for (const Variant& variant : all) {
    INFO(variant.name);
    const Tensor unbroken = parameter_of({9}, kFloat);
    const auto first = variant.make({unbroken});
    take_steps(*first, 1, 3);
    first->param_groups()[0].options().set_lr(1.0 / 30);
    std::stringstream file;
    save(*first, file);
    const Tensor resumed = unbroken.detach().clone().requires_grad_();
    const auto second = variant.make({resumed});
    load(*second, file);
    CHECK(second->param_groups()[0].options() == first->param_groups()[0].options());
    take_steps(*first, 4, 6);
    take_steps(*second, 4, 6);
    CHECK(same_bits(resumed, unbroken));
  }
}

TEST_CASE("the state of another optimizer or model is refused, and changes nothing") {
  Adam saved({parameter_of({3})}, 0.5), other_shape({parameter_of({4})}, 0.1),
      longer({parameter_of({3}), parameter_of({3})});
  SGD other_kind({parameter_of({3})}, 0.1);
  take_steps(saved, 1, 1);
  std::stringstream file;
  save(saved, file);
  CHECK_REFUSED(load(other_shape, file), FileError, "float64 [4]", "exp_avg is float64 [3]");
  CHECK_REFUSED(load(longer, file), FileError, "1 parameters in group 0");
  CHECK_REFUSED(load(other_kind, file), FileError, "param_groups.0.momentum");
  CHECK((other_shape.state().empty() && other_shape.param_groups()[0].options().get_lr() == 0.1));
}

TEST_CASE("a group inherits the options that it does not set") {
  AdamOptions assigned;
  assigned.eps() = 0.25;
  Adam optimizer({group_of(leaf({1}), AdamOptions(1e-3).weight_decay(0)), group_of(leaf({1}), assigned),
                  OptimizerParamGroup({leaf({1})})},
                 AdamOptions(0.5).weight_decay(0.1).eps(0.5));
  CHECK(optimizer.param_groups()[0].options() == AdamOptions(1e-3).eps(0.5));
  CHECK(optimizer.param_groups()[1].options() == AdamOptions(0.5).weight_decay(0.1).eps(0.25));
  CHECK(optimizer.param_groups()[2].options() == optimizer.defaults());
  CHECK_REFUSED(optimizer.add_param_group(group_of(leaf({1}), SGDOptions(1))), TypeError, "AdamOptions", "SGDOptions");
  CHECK_REFUSED(optimizer.add_param_group(group_of(leaf({1}), AdamOptions(-1))), ValueError, "lr", "-1");
  CHECK_REFUSED(optimizer.add_param_group(optimizer.param_groups()[1]), ValueError, "already");
  CHECK(optimizer.size() == 3);
}

TEST_CASE("state follows a parameter to another dtype, but not to another shape") {
  const Tensor w = parameter_of({3}), twin = parameter_of({3});
  Adam optimizer({w}, 0.1), twins_optimizer({twin}, 0.1);
  take_steps(optimizer, 1, 2);
  w.set_data(w.detach().to(Device(kSim, 0), kFloat));
  take_steps(optimizer, 3, 4);
  take_steps(twins_optimizer, 1, 4);
  CHECK(holds(w, values_of(twin), 1e-6));
  w.set_data(sample({4}));
  CHECK_REFUSED(take_steps(optimizer, 5, 5), ShapeError, "[4]", "[3]");
}

TEST_CASE("impossible options and parameters are refused") {
  const Tensors w = {leaf({1})};
  CHECK_REFUSED(SGD(w, SGDOptions(0.1).nesterov(true)), ValueError, "SGD", "nesterov");
  CHECK_REFUSED(Adam(w, NAN), ValueError, "lr", "nan");
  CHECK_REFUSED(AdamW(w, AdamWOptions().betas({1, 0.5})), ValueError, "betas");
  CHECK_REFUSED(Adagrad(w, AdagradOptions().lr_decay(-2)), ValueError, "lr_decay", "-2");
  CHECK_REFUSED(RMSprop(Tensors{Tensor()}), TypeError, "undefined");
  CHECK_REFUSED(LBFGS(w, LBFGSOptions().line_search_fn("armijo")), ValueError, "armijo");
  CHECK_REFUSED(LBFGS(w).step(nullptr), ValueError, "closure");
  CHECK_REFUSED(SGD({w[0].exp()}, 0.1), AutogradError, "not a leaf", "exp made it");
}

TEST_CASE("a step is a write that backward notices, and names") {
  const Tensor w = leaf({1, 2});
  SGD optimizer({w}, 0.1);
  const Tensor loss = w.mul(w).sum();
  loss.backward({}, true);
  optimizer.step();
  CHECK_REFUSED(loss.backward(), AutogradError, "SGD::step");
}

TEST_CASE("a step without any gradient warns once for its line") {
  const Tensor w = leaf({1});
  SGD optimizer({w}, SGDOptions(0.1).weight_decay(1));
  const StandardError log;
  for (int i = 0; i < 3; ++i) optimizer.step();
  const std::string text = log.text();
  CHECK(mentions(text, {"SGD::step", "none of the 1 parameters has a gradient"}));
  CHECK(text.find("none of") == text.rfind("none of"));
  CHECK(holds(w, {1}));
}

TEST_CASE("LBFGS finds the minimum of Rosenbrock's valley, also across a save") {
  const auto options = LBFGSOptions().max_iter(10).history_size(5).line_search_fn("strong_wolfe");
  const Tensor x = leaf({-1.2}), y = leaf({1});
  LBFGS optimizer({x, y, leaf({5})}, options);
  CHECK(holds(descend(optimizer, [&] { return rosenbrock(x, y); }), {24.2}));
  std::stringstream file;
  save(optimizer, file);
  const Tensor x2 = leaf(values_of(x)), y2 = leaf(values_of(y));
  LBFGS resumed({x2, y2, leaf({5})}), shorter({leaf({1, 2}), leaf({1}), leaf({1})});
  load(resumed, file);
  CHECK_REFUSED(load(shorter, file), FileError, "4 elements");
  for (int step = 0; step < 6; ++step) {
    descend(optimizer, [&] { return rosenbrock(x, y); });
    descend(resumed, [&] { return rosenbrock(x2, y2); });
  }
  CHECK((holds(x, {1}, 1e-4) && holds(y, {1}, 1e-4)));
  CHECK((same_bits(x, x2) && same_bits(y, y2)));
}

TEST_CASE("LBFGS solves a quadratic without a line search, and backs away from NaN with one") {
  const Tensor w = leaf({0, 0, 0}), target = constant({1, -2, 3});
  LBFGS plain({w});
  descend(plain, [&] { return w.sub(target).square().mul(constant({1, 2, 3})).sum(); });
  CHECK(close(w, target, 1e-4));

  const Tensor positive = leaf({3});
  LBFGS searching({positive}, LBFGSOptions(50).max_eval(200).line_search_fn("strong_wolfe"));
  descend(searching, [&] { return positive.sub(positive.log()).sum(); });
  CHECK(holds(positive, {1}, 1e-4));
}

TEST_CASE("schedules give their rates, and go on after a load") {
  using MakeSchedule = std::function<std::unique_ptr<LRScheduler>(Optimizer&)>;
  const std::vector<std::pair<MakeSchedule, Values>> cases = {
      {[](Optimizer& o) { return std::make_unique<StepLR>(o, 2, 0.5); }, {8, 8, 8, 4, 4, 2, 2}},
      {[](Optimizer& o) { return std::make_unique<WarmupLR>(o, 4); }, {2, 4, 6, 8, 8, 8, 8}},
      {[](Optimizer& o) { return std::make_unique<CosineAnnealingLR>(o, 5, 4, 2); }, {4, 8, 8, 7, 5, 4, 4}},
      {[](Optimizer& o) { return std::make_unique<LambdaLR>(o, [](unsigned n) { return n; }); },
       {0, 8, 16, 24, 32, 40, 48}},
  };
  for (const auto& [make, expected] : cases) {
    SGD optimizer({leaf({1})}, 8);
    std::unique_ptr<LRScheduler> schedule = make(optimizer);
    Values rates;
    for (int step = 0; step < 7; ++step, schedule->step()) {
      std::stringstream file, optimizers_file;
      save(*schedule, file);
      save(optimizer, optimizers_file);
      schedule = make(optimizer);
      load(*schedule, file);
      load(optimizer, optimizers_file);
      rates.push_back(schedule->get_current_lrs()[0]);
    }
    CHECK(close(rates, expected));
  }
  SGD optimizer({leaf({1})}, 8);
  CHECK_REFUSED(StepLR(optimizer, 0), ValueError, "step_size");
  CHECK_REFUSED(CosineAnnealingLR(optimizer, 3, 0, 3), ValueError, "warmup_steps");
}

TEST_CASE("a plateau lowers the rate after its patience, its cooldown, and no further than its floor") {
  SGD optimizer({leaf({1})}, 8);
  using Plateau = ReduceLROnPlateauScheduler;
  Plateau schedule(optimizer, Plateau::min, 0.5, 1, 0.1, Plateau::rel, 1, {3});
  Values rates;
  for (const float loss : {10.F, 5.F, 4.9F, NAN, 5.F, 5.F, 5.F, 5.F, 5.F, 5.F}) {
    schedule.step(loss);
    rates.push_back(optimizer.param_groups()[0].options().get_lr());
  }
  CHECK(close(rates, {8, 8, 8, 4, 4, 4, 3, 3, 3, 3}));
}

TEST_CASE("the scaler rescues float16 gradients, skips overflows, and adapts") {
  const Tensor w = constant({0}).to(kFloat).requires_grad_();
  SGD optimizer({w}, 1);
  GradScaler scaler(GradScalerOptions().init_scale(0x1p20).growth_interval(2));
  const auto iterate = [&](double slope) {
    optimizer.zero_grad();
    scaler.scale(w.to(kHalf).to(kFloat).mul(slope).sum()).backward();
    const bool stepped = scaler.step(optimizer);
    scaler.update();
    return stepped;
  };
  CHECK((iterate(0x1p-30) && holds(w, {-0x1p-30}, 0)));
  CHECK((!iterate(1) && holds(w, {-0x1p-30}, 0) && scaler.get_scale() == 0x1p19));
  CHECK((iterate(0) && scaler.get_scale() == 0x1p19 && iterate(0) && scaler.get_scale() == 0x1p20));
  CHECK_REFUSED(scaler.update(), ValueError, "step(optimizer)");
  scaler.unscale_(optimizer);
  CHECK_REFUSED(scaler.unscale_(optimizer), ValueError, "already unscaled");

  std::stringstream file;
  save(scaler, file);
  GradScaler loaded;
  load(loaded, file);
  CHECK(loaded.get_scale() == 0x1p20);
}
