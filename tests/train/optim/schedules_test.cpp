// The rates themselves are in pytorch_values_test.cpp.

#include <sstream>

#include "pullback/pullback.h"
#include "support/testing.h"

using namespace pullback;
using namespace pullback::optim;
using namespace testing;

namespace {

std::vector<Tensor> one_weight() { return {leaf({1})}; }
double rate_of(Optimizer& optimizer) { return optimizer.param_groups()[0].options().get_lr(); }

}  // namespace

TEST_CASE("a sequence takes over named schedules, even one that starts at zero, and nests") {
  SGD sgd(one_weight(), 8);
  LinearLR rise(sgd, 0, 1, 2);
  const StepLR halves(sgd, 1, 0.5);
  const SequentialLR first(sgd, {rise, halves}, {2});
  SequentialLR whole(sgd, {first, MultiStepLR(sgd, {0}, 0.125)}, {6});
  Values rates;
  for (; rates.size() < 7; whole.step()) rates.push_back(rate_of(sgd));
  CHECK(rates == Values{0, 4, 8, 8, 4, 2, 1});
  CHECK_REFUSED(rise.step(), ValueError, "SequentialLR");
}

TEST_CASE("one cycle moves Adam's first beta, and refuses a step too many") {
  Adam adam(one_weight());
  OneCycleLR cycle(adam, OneCycleLROptions(1, 4).pct_start(0.5));
  const auto betas = [&] { return static_cast<AdamOptions&>(adam.param_groups()[0].options()).betas(); };
  CHECK(betas() == std::tuple(0.95, 0.999));
  cycle.step();
  CHECK((betas() == std::tuple(0.85, 0.999) && rate_of(adam) == 1));
  for (int step = 1; step < 4; ++step) cycle.step();
  CHECK_REFUSED(cycle.step(), ValueError, "step 5", "total_steps is 4");
  CHECK(close({rate_of(adam)}, {4e-6}, 1e-18));
}

TEST_CASE("a schedule with impossible settings is refused, and leaves the rate alone") {
  Adagrad optimizer(one_weight(), 0.5), other(one_weight());
  CHECK_REFUSED(ExponentialLR(optimizer, -1), ValueError, "ExponentialLR", "gamma");
  CHECK_REFUSED(MultiStepLR(optimizer, {2, -3}), ValueError, "-3");
  CHECK_REFUSED(LinearLR(optimizer, 0.5, 1, 0), ValueError, "total_iters");
  CHECK_REFUSED(CosineAnnealingWarmRestarts(optimizer, 5, 0), ValueError, "T_mult");
  CHECK_REFUSED(OneCycleLR(optimizer, 1, 10), ValueError, "OneCycleLR", "cycle_momentum");
  CHECK_REFUSED(OneCycleLR(optimizer, {1.0, 2.0}, 10), ValueError, "2 rates for 1");
  CHECK_REFUSED(OneCycleLR(optimizer, OneCycleLROptions(1, 10).anneal_strategy("sin")), ValueError, "sin");
  const ExponentialLR own(optimizer, 0.5), foreign(other, 0.5);
  CHECK_REFUSED(SequentialLR(optimizer, {own}, {1}), ValueError, "SequentialLR", "1 for 1");
  CHECK_REFUSED(SequentialLR(optimizer, {own, own, own}, {2, 1}), ValueError, "[2, 1]");
  CHECK_REFUSED(SequentialLR(optimizer, {own, foreign}, {1}), ValueError, "another optimizer");
  CHECK(rate_of(optimizer) == 0.5);
}

TEST_CASE("RAdam, NAdam and Adadelta refuse bad options and the files of their relatives") {
  CHECK_REFUSED(Adadelta(one_weight(), AdadeltaOptions().rho(2)), ValueError, "Adadelta", "rho");
  CHECK_REFUSED(NAdam(one_weight(), NAdamOptions().momentum_decay(-1)), ValueError, "momentum_decay");
  CHECK_REFUSED(RAdam(one_weight(), RAdamOptions().betas({0.9, 1})), ValueError, "betas");
  const auto load_as = [](const Optimizer& saved, Optimizer&& optimizer) {
    std::stringstream file;
    save(saved, file);
    load(optimizer, file);
  };
  CHECK_REFUSED(load_as(Adam(one_weight()), RAdam(one_weight())), FileError, "another kind");
  CHECK_REFUSED(load_as(RAdam(one_weight()), Adam(one_weight())), FileError, "another kind");
  CHECK_REFUSED(load_as(RAdam(one_weight()), NAdam(one_weight())), FileError, "another kind");
  CHECK_REFUSED(load_as(NAdam(one_weight()), RAdam(one_weight())), FileError, "momentum_decay");
}
