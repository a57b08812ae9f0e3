// Each check has a program that trips it, and sound programs that look like that one.

#include <thread>

#include "debug/lines.h"
#include "pullback/pullback.h"
#include "support/standard_error.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;
using autograd::DetectAnomalyGuard;
namespace F = nn::functional;

namespace {

std::string warnings_of(FunctionRef<void()> program) {
  const StandardError log;
  manual_seed(1);
  program();
  return log.text();
}

std::string watched(FunctionRef<void()> program) {
  return warnings_of([&] {
    const DetectAnomalyGuard anomalies;
    program();
  });
}

void expect_one(const std::string& log, const std::vector<std::string>& parts) {
  INFO(log);
  CHECK(mentions(log, parts));
  CHECK(std::count(log.begin(), log.end(), '\n') == 1);
}

// The log, with the line of the program that wrote it.
#define TOLD(check, program, ...) \
  expect_one(program, {std::string("[" check "]"), std::string(HERE) __VA_OPT__(, ) __VA_ARGS__})

Tensor batch() { return randn({8, 3}); }

void train(optim::Optimizer& optimizer, int steps, FunctionRef<Tensor()> loss) {
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    loss().square().mean().backward();
    optimizer.step();
  }
}

nn::Sequential stochastic_net() {
  return nn::Sequential(nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Dropout(), nn::Linear(4, 3));
}

struct TwoLayersImpl : nn::Module {
  nn::Linear body = register_module("body", nn::Linear(3, 3));
  nn::Linear head = register_module("head", nn::Linear(3, 2));
  Tensor forward(const Tensor& x) { return head(body(x).tanh()); }
};
TORCH_MODULE(TwoLayers);

// It registers neither `layer`, `block` nor `noise`.
template <int64_t kWidth = 3>
struct Forgetful : nn::Module {
  nn::Linear layer{3, kWidth};
  nn::Sequential block{nn::Linear(3, 3), nn::Tanh()};
  nn::Dropout noise;
  nn::Linear head = register_module("head", nn::Linear(3, 3));
  AT(
      line, Tensor forward(const Tensor& x) { return noise(head(block->forward(layer(x)))); });
};

struct DroppingImpl : nn::Module {
  explicit DroppingImpl(bool follows_mode) : follows_mode(follows_mode) {}
  bool follows_mode;
  nn::Linear layer = register_module("layer", nn::Linear(3, 3));
  AT(
      line, Tensor forward(const Tensor& x) { return dropout(layer(x), 0.5, !follows_mode || is_training()); });
};
TORCH_MODULE(Dropping);

}  // namespace

TEST_CASE("a layer that is in no module and no optimizer") {
  Forgetful model;
  optim::SGD optimizer(model.parameters(), 0.01);
  const std::string log = watched([&] { train(optimizer, 10, [&] { return model.forward(batch()); }); });
  INFO(log);
  CHECK(mentions(log, {"LinearImpl (" + model.line, "SequentialImpl (" + model.line, "[unregistered-layer]"}));
  CHECK(std::count(log.begin(), log.end(), '\n') == 2);
}

TEST_CASE("frozen layers, layers that the optimizer leaves out and hand-written updates are sound") {
  TwoLayers model;
  nn::Sequential features(nn::Linear(3, 3), nn::Tanh());
  nn::Linear frozen(3, 3), by_hand(3, 3);
  for (const Tensor& parameter : frozen->parameters()) parameter.requires_grad_(false);
  const Tensor points = batch().requires_grad_();
  optim::Adam optimizer(model->head->parameters());
  CHECK(watched([&] {
          train(optimizer, 10, [&] {
            for (const Tensor& parameter : by_hand->parameters())
              if (parameter.grad().defined()) parameter.data().sub_(parameter.grad(), 0.01), parameter.grad().zero_();
            return model(by_hand(frozen(features->forward(points))));
          });
        }).empty());
}

TEST_CASE("an optimizer that holds replaced parameters") {
  TwoLayers model;
  optim::SGD optimizer(model->parameters(), 0.01);
  const auto run = [&](auto step) {
    for (int i = 0; i < 5; ++i) model->zero_grad(), model(batch()).sum().backward(), step();
  };
  AT(made, model->head = model->replace_module("head", nn::Linear(3, 5)));
  TOLD("replaced-parameter", warnings_of([&] { run([&] { optimizer.step(); }); }), made, "[2, 3]");
  const Tensor earlier = model->body->weight;
  AT(assigned, model->body->weight = ones({3, 3}).requires_grad_());
  TOLD("replaced-parameter", warnings_of([&] { run([&] { optimizer.step(); }); }), assigned, "add_param_group");
}

TEST_CASE("a new head that joins the optimizer, an unused layer and a fresh input each step are sound") {
  TwoLayers model;
  nn::Linear unused(3, 8);
  optim::SGD optimizer(model->parameters(), 0.01);
  optimizer.add_param_group(unused->parameters());
  model->head = model->replace_module("head", nn::Linear(3, 2));
  optimizer.add_param_group(model->head->parameters());
  CHECK(watched([&] { train(optimizer, 10, [&] { return model(batch().requires_grad_()); }); }).empty());
}

TEST_CASE("gradients that pile up across steps, with no mode on") {
  TwoLayers model;
  optim::Adam optimizer(model->parameters());
  const auto run = [&](auto step) {
    for (int i = 0; i < 6; ++i) {
      model(batch()).sum().backward();
      nn::utils::clip_grad_norm_(model->parameters(), 0.1);
      step();
    }
  };
  {
    const SuppressWarningsGuard quiet("dead-units, missing-zero-grad");
    CHECK(warnings_of([&] { run([&] { optimizer.step(); }); }).empty());
  }
  TOLD("missing-zero-grad", warnings_of([&] { run([&] { optimizer.step(); }); }), "4 of the 4", "zero_grad()");
}

TEST_CASE("gradients that pile up under a hand-written update, and one that clears them") {
  const auto run = [](bool clears, auto update) {
    const Tensor weight = ones({3}).requires_grad_();
    return watched([&] {
      for (int step = 0; step < 6; ++step) {
        weight.square().sum().backward();
        const NoGradGuard no_grad;
        update(weight);
        if (clears) weight.grad().zero_();
      }
    });
  };
  TOLD("missing-zero-grad", run(false, [](Tensor w) { w -= 0.01 * w.grad(); }), "grad().zero_()");
  CHECK(run(true, [](Tensor w) { w -= 0.01 * w.grad(); }).empty());
  CHECK(run(false, [](Tensor w) { w.lerp_(zeros({3}), 0.01); }).empty());
}

TEST_CASE("every way to clear gradients is sound, with accumulation and with a second loss after the step") {
  const std::function<void(const Tensor&)> ways[] = {
      [](const Tensor& p) { p.mutable_grad().reset(); }, [](const Tensor& p) { p.grad().zero_(); },
      [](const Tensor& p) { p.grad().data().zero_(); }, [](const Tensor& p) { p.mutable_grad() = zeros_like(p); },
      [](const Tensor& p) { std::fill_n(p.grad().data_ptr<float>(), p.numel(), 0); }};
  for (const auto& clear : ways) {
    TwoLayers model;
    optim::SGD optimizer(model->parameters(), 0.01);
    CHECK(watched([&] {
            for (int step = 0; step < 8; ++step) {
              for (int part = 0; part < 3; ++part) model(batch()).sum().backward();
              optimizer.step();
              model(batch()).sum().backward();
              for (const Tensor& parameter : model->parameters()) clear(parameter);
            }
          }).empty());
  }
}

TEST_CASE("a captured step is sound, however it clears its gradients") {
  for (const bool set_to_none : {true, false}) {
    TwoLayers model;
    optim::SGD optimizer(model->parameters(), 0.01);
    auto step = capture([&](const Tensor& x) {
      Tensor loss = model(x).square().mean();
      loss.backward();
      optimizer.step();
      optimizer.zero_grad(set_to_none);
      return loss.detach();
    });
    CHECK(warnings_of([&] {
            for (int i = 0; i < 40; ++i) step(randn({i < 20 ? 8 : 5, 3}));
          }).empty());
  }
}

TEST_CASE("gradients that are zeroed between backward and the step") {
  TwoLayers model;
  optim::SGD optimizer(model->parameters(), 0.01);
  model(batch()).sum().backward();
  AT(dropped, optimizer.zero_grad());
  TOLD("early-zero-grad", warnings_of([&] { optimizer.step(); }), dropped);
  model(batch()).sum().backward();
  AT(zeroed, model->zero_grad(/*set_to_none=*/false));
  TOLD("early-zero-grad", warnings_of([&] { optimizer.step(); }), zeroed);
}

TEST_CASE("a closure, and clearing some of the gradients, are sound") {
  TwoLayers model;
  const Tensor x = batch();
  optim::LBFGS lbfgs(model->parameters(), optim::LBFGSOptions().max_iter(3));
  optim::SGD sgd(model->parameters(), 0.01);
  const auto closure = [&] {
    lbfgs.zero_grad(/*set_to_none=*/false);
    Tensor loss = (model(x) - 1).square().mean();
    return loss.backward(), loss;
  };
  CHECK(watched([&] {
          for (int step = 0; step < 6; ++step) lbfgs.step(closure);
          for (int step = 0; step < 6; ++step) closure(), model->body->zero_grad(), sgd.step();
        }).empty());
}

TEST_CASE("evaluation in training mode") {
  nn::Sequential net = stochastic_net(), dropping(nn::Linear(3, 3), nn::Dropout());
  const NoGradGuard no_grad;
  TOLD("missing-eval", watched([&] { net->forward(batch()).argmax(1); }), "batch_norm", "in 1", "eval()");
  Tensor kept;
  TOLD("missing-eval", watched([&] { kept = dropping->forward(batch()); }), "dropout", "eval()");

  Forgetful model;
  model.eval();
  expect_one(watched([&] { model.forward(batch()); }), {"[missing-eval]", model.line, "register_module"});
}

TEST_CASE("evaluation in eval mode, Monte Carlo dropout, a target network and a GAN's samples are sound") {
  nn::Sequential net = stochastic_net(), target = stochastic_net();
  optim::Adam optimizer(net->parameters());
  CHECK(watched([&] {
          train(optimizer, 5, [&] {
            Tensor fake, choice;
            {
              const NoGradGuard no_grad;
              fake = target->forward(batch());
              choice = (target->forward(batch()) + net->forward(batch())).argmax(1, true);
            }
            return net->forward(fake).gather(1, choice);
          });
          net->eval();
          const NoGradGuard no_grad;
          net->forward(batch());
          net[1]->train(), net[2]->train();
          net->forward(batch());
        }).empty());
}

TEST_CASE("training in eval mode") {
  nn::Sequential net = stochastic_net();
  optim::SGD optimizer(net->parameters(), 0.01);
  net->eval();
  const auto backward = [&] { net->forward(batch()).sum().backward(); };
  TOLD("missing-train", watched([&] { backward(), optimizer.step(); }), "dropout", "train()");
}

TEST_CASE("frozen statistics, a critic in eval mode and optimizing an input are sound") {
  nn::Sequential net = stochastic_net(), critic = stochastic_net();
  const Tensor image = batch().requires_grad_();
  optim::SGD optimizer(net->parameters(), 0.01), for_image({image}, 0.01);
  net[1]->eval();
  critic->eval();
  CHECK(watched([&] {
          train(optimizer, 5, [&] { return critic->forward(net->forward(batch())); });
          train(for_image, 5, [&] { return critic->forward(image); });
        }).empty());
}

TEST_CASE("functional dropout that ignores eval()") {
  Dropping model(/*follows_mode=*/false);
  model->eval();
  expect_one(warnings_of([&] { model(batch()); }), {"[functional-dropout]", model->line, "is_training()"});
  TOLD("functional-dropout", watched([&] { F::dropout(model->layer(batch())); }));
}

TEST_CASE("functional dropout that follows the mode, or that trains after a frozen backbone, is sound") {
  Dropping model(/*follows_mode=*/true);
  nn::Linear head(3, 1);
  optim::SGD optimizer(head->parameters(), 0.01);
  model->eval();
  CHECK(watched([&] { train(optimizer, 5, [&] { return head(F::dropout(model(batch()))); }); }).empty());
}

TEST_CASE("a loss that is given the wrong kind of number") {
  const Tensor logits = batch().requires_grad_(), labels = zeros({8}, kLong), shares = batch().softmax(1);
  AT(squashed, const Tensor probabilities = logits.softmax(1));
  TOLD("loss-input", warnings_of([&] { F::cross_entropy(probabilities, labels); }), squashed);
  TOLD("loss-input", warnings_of([&] { F::binary_cross_entropy_with_logits(logits.sigmoid(), shares); }), "sigmoid");
  TOLD("loss-input", warnings_of([&] { F::nll_loss(probabilities, labels); }), "log_softmax");
  TOLD("loss-input", warnings_of([&] { kl_div(probabilities, shares); }), "log_softmax");
  TOLD("loss-input", watched([&] { F::cross_entropy((probabilities + shares) / 2, labels); }), "add up to 1");
  TOLD("loss-input", watched([&] { F::nll_loss(logits, labels); }), "never above 0");
}

TEST_CASE("losses that are given what they take are sound") {
  const Tensor logits = batch().requires_grad_(), labels = zeros({8}, kLong), shares = batch().softmax(1);
  CHECK(watched([&] {
          const Tensor boxes = randn({8, 6});
          boxes.slice(1, 3).sigmoid_(), F::cross_entropy(boxes.slice(1, 0, 3), labels);
          F::cross_entropy(logits, shares), F::cross_entropy(logits.log_softmax(1), labels);
          F::cross_entropy(logits * 0 + 1.0 / 3, labels), F::cross_entropy(logits.softmax(1).log(), labels);
          F::nll_loss((logits.mul(100).softmax(1) + 1e-6).log(), labels), kl_div(logits.log_softmax(1), shares);
          F::binary_cross_entropy(logits.sigmoid(), shares), F::binary_cross_entropy_with_logits(logits, shares);
        }).empty());
}

TEST_CASE("a draw that cuts a path") {
  nn::Linear encoder(3, 2), decoder(2, 3);
  const auto learn = [&](auto draw) {
    const Tensor x = batch(), mean = encoder(x);
    ((decoder(draw(mean)) - x).square().sum(1) + mean.square().sum(1)).mean().backward();
  };
  nn::Linear square(2, 2);
  const Tensor mean = encoder(batch());
  TOLD("cut-by-draw", watched([&] { (square(normal(mean, 1.0)).abs() + mean.square()).sum().backward(); }));
  TOLD("cut-by-draw", watched([&] { learn([](const Tensor& mean) { return normal(mean, 1.0); }); }), "randn_like");
  TOLD("cut-by-draw", watched([&] { learn([](const Tensor& x) { return bernoulli(x.sigmoid()); }); }), "detach");
}

TEST_CASE("reparameterisation, policy gradients and straight-through samples are sound") {
  nn::Linear policy(3, 2), decoder(2, 3);
  CHECK(watched([&] {
          const Tensor mean = policy(batch()), p = mean.sigmoid(), action = normal(mean, 1.0), flips = bernoulli(p);
          const Tensor reward = -(action - 3).square().sum(1);
          const Tensor gaussian = (action - mean).square().sum(1) * reward;
          const Tensor coins = flips * p.log() + (1 - flips) * (1 - p).log();
          const Tensor decoded = decoder(mean + randn_like(mean)) + decoder(flips + p - p.detach());
          (gaussian.mean() + coins.mean() + decoded.mean()).backward();
        }).empty());
}

TEST_CASE("dead units, of a linear layer and of a convolution") {
  nn::Linear hidden(3, 8), head(8, 1);
  nn::Conv2d first(1, 20, 3), second(20, 2, 3);
  optim::SGD optimizer(nn::ModuleList(hidden, head, first, second)->parameters(), 0.001);
  train(optimizer, 7, [&] { return head(hidden(batch()).relu()); });
  nn::init::constant_(hidden->bias, -50);
  nn::init::constant_(first->bias.slice(0, 1), -50);
  const auto run = [&](auto loss) { return watched([&] { train(optimizer, 60, loss); }); };
  TOLD("dead-units", run([&] { return head(hidden(batch()).relu()); }), "8 of its 8", "since step 8,");
  TOLD("dead-units", run([&] { return second(first(randn({2, 1, 6, 6})).relu_()); }), "19 of its 20");
}

TEST_CASE("a few dead units, and a hinge that is met, are sound") {
  nn::Linear hidden(3, 8), head(8, 4);
  nn::init::constant_(hidden->bias.slice(0, 4), -50);
  optim::SGD optimizer(nn::ModuleList(hidden, head)->parameters(), 0.001);
  CHECK(watched([&] {
          train(optimizer, 80, [&] {
            const Tensor scores = head(hidden(batch()).relu());
            return scores + (scores - 100).relu() + head->weight.square().sum();
          });
        }).empty());
}

TEST_CASE("a scaler that skips every step") {
  const Tensor weight = zeros({1}).requires_grad_();
  optim::SGD optimizer({weight}, 0.1);
  optim::GradScaler scaler;
  const auto run = [&](auto update) {
    for (int step = 0; step < 40; ++step) {
      optimizer.zero_grad();
      scaler.scale((weight * weight).sqrt().sum()).backward();
      scaler.step(optimizer);
      update();
    }
  };
  TOLD("skipped-steps", warnings_of([&] { run([&] { scaler.update(); }); }), "PULLBACK_ANOMALY");

  const DetectAnomalyGuard anomalies;
  CHECK_REFUSED(optim::GradScaler().scale((weight * weight).sqrt().sum()).backward(), autograd::AnomalyError, "sqrt",
                "GradScaler::scale", "not an overflow");
}

TEST_CASE("a scaler that overflows until it finds its scale is sound, in anomaly mode too") {
  TwoLayers model;
  optim::SGD optimizer(model->parameters(), 0.001);
  optim::GradScaler scaler(optim::GradScalerOptions().init_scale(0x1p40));
  int steps = 0;
  CHECK(warnings_of([&] {
          const DetectAnomalyGuard anomalies({.stop_on_infinity = true, .stop_in_forward = true});
          for (int step = 0; step < 40; ++step) {
            optimizer.zero_grad();
            const AutocastGuard autocast(kHalf);
            scaler.scale(F::mse_loss(model(batch()), full({8, 2}, 20.0f))).backward();
            steps += scaler.step(optimizer);
            scaler.update();
          }
        }).empty());
  CHECK((steps > 5 && steps < 20));
}

TEST_CASE("an overflow is traced to the step at which the run began to diverge") {
  const DetectAnomalyGuard anomalies;
  const Tensor weight = ones({2}).requires_grad_();
  optim::SGD optimizer({weight}, 0.01);
  train(optimizer, 5, [&] { return weight - 0.9; });
  optimizer.param_groups()[0].options().set_lr(250);
  CHECK_REFUSED(train(optimizer, 100, [&] { return weight - 0.9; }), autograd::AnomalyError, "largest weight grew",
                "and the loss from", "Step 6 was SGD::step", "learning rate of 250");
}

TEST_CASE("a NaN in a steady run is not blamed on the rate") {
  const DetectAnomalyGuard anomalies;
  const Tensor weight = zeros({2}).requires_grad_();
  optim::SGD optimizer({weight}, 0.1);
  train(optimizer, 50, [&] { return weight - 2; });
  const std::string text = explain_nan((weight * 1000).exp() * 0);
  CHECK((mentions(text, {"exp"}) && !mentions(text, {"learning rate"})));
}

TEST_CASE("checks are suppressed by name on every thread, and an unknown name is refused") {
  const auto mistake = [] { F::binary_cross_entropy_with_logits(batch().sigmoid(), zeros({8, 3})); };
  {
    const SuppressWarningsGuard quiet("all");
    CHECK(warnings_of([&] { std::thread(mistake).join(); }).empty());
  }
  CHECK_REFUSED(SuppressWarningsGuard("loss-input,dead_units"), ValueError, "\"dead_units\"", "dead-units");
  expect_one(warnings_of([&] { mistake(), mistake(); }), {"[loss-input]"});
}
