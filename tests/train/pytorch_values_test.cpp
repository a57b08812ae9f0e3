// What libtorch lacks, against the values that record_pytorch_values.py took from Python's PyTorch. Each run is also
// broken off, saved, and resumed in new objects.

#include <fstream>
#include <sstream>

#include "pullback/pullback.h"
#include "support/testing.h"

namespace {

using namespace pullback;
using namespace pullback::optim;
using namespace testing;
using Tensors = std::vector<Tensor>;

void check_recorded(const std::string& name, const Values& actual) {
  std::ifstream file("tests/train/pytorch_values.txt");
  Values expected;
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(name + ":")) continue;
    std::istringstream numbers(line.substr(name.size() + 1));
    for (double number = 0; numbers >> number;) expected.push_back(number);
  }
  CAPTURE(name, actual, expected);
  CHECK((!expected.empty() && close(actual, expected, 1e-12)));
}

Values joined(const Tensors& parts) {
  Values all;
  for (const Tensor& part : parts)
    for (const double value : values_of(part)) all.push_back(value);
  return all;
}

Tensor wave(IntArrayRef sizes, double phase = 0) {
  return (arange(empty(sizes).numel(), kDouble) * 1.7 + phase + 0.5).sin().view(sizes);
}

void fill(nn::ModuleRef module, double phase = 0) {
  module->to(kDouble);
  const NoGradGuard no_grad;
  for (const Tensors& tensors : {module->parameters(), module->buffers()})
    for (const Tensor& tensor : tensors)
      if (tensor.is_floating_point()) tensor.copy_(wave(tensor.sizes(), phase));
}

template <class T>
void copy_by_file(const T& from, T& to) {
  std::stringstream file;
  save(from, file);
  load(to, file);
}

template <class Kind, class Options>
void check_optimizer(const std::string& name, const Options& options) {
  const auto run = [&](const char* device, int resumed_at) {
    const Tensor w = wave(19).to(device).requires_grad_();
    Kind optimizer(Tensors{w}, options);
    for (int step = 0; step < 12; ++step) {
      if (step == resumed_at) {
        Kind resumed(Tensors{w});
        copy_by_file(optimizer, resumed);
        optimizer = std::move(resumed);
      }
      w.mutable_grad() = w.detach().square() - wave(19, step).to(device);
      optimizer.step();
    }
    return w.cpu();
  };
  const Tensor unbroken = run("cpu", -1);
  check_recorded(name, values_of(unbroken));
  CHECK((same_bits(run("cpu", 7), unbroken) && same_bits(run("sim", 2), unbroken)));
}

struct ScheduledRun {
  explicit ScheduledRun(const std::function<LRScheduler*(Optimizer&)>& make) {
    for (const double rate : {0.1, 0.5}) sgd.add_param_group({Tensors{leaf({1})}, std::make_unique<SGDOptions>(rate)});
    schedule.reset(make(sgd));
  }
  void go(int steps, Values& seen) {
    for (int step = 0; step < steps; ++step, schedule->step()) {
      for (const double rate : schedule->get_current_lrs()) seen.push_back(rate);
      seen.push_back(static_cast<SGDOptions&>(sgd.param_groups()[1].options()).momentum());
    }
  }

  SGD sgd{std::vector<OptimizerParamGroup>(), SGDOptions(1).momentum(0.5)};
  std::unique_ptr<LRScheduler> schedule;
};

void check_schedule(const std::string& name, const std::function<LRScheduler*(Optimizer&)>& make) {
  Values unbroken;
  ScheduledRun(make).go(14, unbroken);
  check_recorded(name, unbroken);
  for (int stop = 0; stop < 14; ++stop) {
    Values seen;
    ScheduledRun first(make), second(make);
    first.go(stop, seen);
    if (stop % 3 == 1) copy_by_file(first.sgd, second.sgd);
    copy_by_file(*first.schedule, *second.schedule);
    if (stop % 3 == 2) copy_by_file(first.sgd, second.sgd);
    second.go(14 - stop, seen);
    CAPTURE(name, stop);
    CHECK(seen == unbroken);
  }
}

template <class Make>
void check_module(const std::string& name, Make make, IntArrayRef sizes) {
  auto layer = make(), resumed = make();
  fill(layer);
  const Tensor x = wave(sizes, 1).requires_grad_(), first = layer(x), y = first + layer(x * 2).square();
  (y * wave(y.sizes(), 2)).sum().backward();
  Tensors results{y, x.grad()};
  for (const Tensor& parameter : layer->parameters()) results.push_back(parameter.grad());
  for (const Tensor& buffer : layer->buffers()) results.push_back(buffer);
  resumed->to(kDouble);
  copy_by_file(layer, resumed);
  resumed->eval();
  results.push_back(resumed(x));
  check_recorded(name, joined(results));
}

void check_average(const std::string& name, const swa_utils::AveragedModelOptions& options) {
  const nn::Sequential model(nn::Linear(2, 2), nn::BatchNorm1d(2));
  fill(model, 9);
  swa_utils::AveragedModel average(model, options), resumed(model, options);
  for (int step = 0; step < 4; ++step) {
    if (step == 2) copy_by_file(average, resumed);
    fill(model, step);
    (step < 2 ? average : resumed).update_parameters(model);
  }
  resumed.copy_to(model);
  check_recorded(name,
                 joined({nn::utils::parameters_to_vector(model->parameters()), constant(joined(model->buffers()))}));
}

}  // namespace

TEST_CASE("RAdam, NAdam and Adadelta take PyTorch's steps") {
  check_optimizer<RAdam>("RAdam", RAdamOptions());
  check_optimizer<RAdam>("RAdam/decay", RAdamOptions(0.1).betas({0.8, 0.9}).eps(1e-3).weight_decay(0.1));
  check_optimizer<RAdam>("RAdam/decoupled", RAdamOptions(0.1).weight_decay(0.1).decoupled_weight_decay(true));
  check_optimizer<NAdam>("NAdam", NAdamOptions());
  check_optimizer<NAdam>("NAdam/decay",
                         NAdamOptions(0.1).betas({0.8, 0.9}).eps(1e-3).weight_decay(0.1).momentum_decay(0.5));
  check_optimizer<NAdam>("NAdam/decoupled",
                         NAdamOptions(0.1).betas({0, 0.9}).weight_decay(0.1).decoupled_weight_decay(true));
  check_optimizer<Adadelta>("Adadelta", AdadeltaOptions());
  check_optimizer<Adadelta>("Adadelta/decay", AdadeltaOptions(0.5).rho(0.7).eps(1e-3).weight_decay(0.1));
}

TEST_CASE("the schedules give PyTorch's rates") {
  check_schedule("ExponentialLR", [](Optimizer& o) { return new ExponentialLR(o, 0.9); });
  check_schedule("MultiStepLR", [](Optimizer& o) { return new MultiStepLR(o, {9, 3, 3}, 0.5); });
  check_schedule("LinearLR", [](Optimizer& o) { return new LinearLR(o); });
  check_schedule("LinearLR/falling", [](Optimizer& o) { return new LinearLR(o, 1, 0, 10); });
  check_schedule("WarmRestarts", [](Optimizer& o) { return new CosineAnnealingWarmRestarts(o, 4); });
  check_schedule("WarmRestarts/growing", [](Optimizer& o) { return new CosineAnnealingWarmRestarts(o, 2, 2, 0.01); });
  check_schedule("OneCycleLR", [](Optimizer& o) { return new OneCycleLR(o, 2, 14); });
  check_schedule("OneCycleLR/three phases", [](Optimizer& o) {
    return new OneCycleLR(
        o, OneCycleLROptions({1.0, 3.0}, 14).pct_start(0.25).anneal_strategy("linear").three_phase(true));
  });
  check_schedule("OneCycleLR/rates alone", [](Optimizer& o) {
    return new OneCycleLR(o, OneCycleLROptions(2, 20).cycle_momentum(false).div_factor(4));
  });
  check_schedule("SequentialLR", [](Optimizer& o) {
    return new SequentialLR(o, {LinearLR(o, 0.1, 1, 3), ExponentialLR(o, 0.5), CosineAnnealingLR(o, 8)}, {3, 7});
  });
}

TEST_CASE("RMSNorm, and weight and spectral normalisation, give PyTorch's values and gradients") {
  using nn::utils::spectral_norm, nn::utils::weight_norm;
  check_module("RMSNorm", [] { return nn::RMSNorm(nn::RMSNormOptions({2, 3})); }, {2, 2, 3});
  check_module("RMSNorm/plain", [] { return nn::RMSNorm(nn::RMSNormOptions({3}).eps(0.1).elementwise_affine(false)); },
               {2, 3});
  check_module("weight_norm", [] { return weight_norm(nn::Linear(3, 2)); }, {2, 3});
  check_module("weight_norm/columns", [] { return weight_norm(nn::Conv1d(2, 3, 2), "weight", 1); }, {1, 2, 3});
  check_module("weight_norm/whole", [] { return weight_norm(nn::Linear(3, 2), "weight", std::nullopt); }, {2, 3});
  check_module("spectral_norm", [] { return spectral_norm(nn::Linear(3, 2)); }, {2, 3});
  check_module("spectral_norm/transposed", [] { return spectral_norm(nn::ConvTranspose1d(2, 3, 2), "weight", 2); },
               {1, 2, 3});
}

TEST_CASE("averages of weights are PyTorch's") {
  check_average("AveragedModel", {});
  check_average("AveragedModel/decay", swa_utils::AveragedModelOptions(0.75).use_buffers(true));
}
