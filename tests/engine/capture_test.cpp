#include <torch/torch.h>

#include <functional>
#include <memory>
#include <vector>

#include "support/standard_error.h"
#include "support/testing.h"

using namespace torch;
using namespace testing;

namespace {

using Tensors = std::vector<Tensor>;

std::string here(int line) { return str("capture_test.cpp:", line); }
bool all_same(const Tensors& a, const Tensors& b) { return std::ranges::equal(a, b, same_bits); }

std::string stderr_of(const std::function<void()>& action) {
  const StandardError log;
  return action(), log.text();
}

struct Training {
  explicit Training(Device device) { net->to(device); }

  Tensor step(const Tensor& x, const Tensor& y) {
    ++runs;
    optimizer->zero_grad();
    Tensor loss = nn::functional::cross_entropy(net->forward(x), y);
    loss.backward();
    optimizer->step();
    return loss;
  }

  nn::Sequential net{nn::Conv1d(2, 3, 3), nn::BatchNorm1d(3), nn::Tanh(),
                     nn::Dropout(0.3),    nn::Flatten(),      nn::Linear(12, 4)};
  std::unique_ptr<optim::Optimizer> optimizer = std::make_unique<optim::Adam>(net->parameters(), 0.01);
  int runs = 0;
};

using Step = std::function<Tensor(Training&, const Tensor& x, const Tensor& y)>;
using Change = std::function<void(Training&, int step, Tensor& x, Tensor& y)>;

/// Checks that 60 steps end the same with and without capture, and says how often the captured one really ran.
int runs_of(const Change& change, const Step& step = &Training::step, Device device = kCPU) {
  Tensors outcomes[2];
  int runs = 0;
  for (const bool is_captured : {false, true}) {
    manual_seed(5);
    Training training(device);
    const auto plain = [&](const Tensor& x, const Tensor& y) { return step(training, x, y); };
    const auto captured = capture(plain);
    Tensors& outcome = outcomes[is_captured];
    for (int i = 0; i < 60; ++i) {
      Tensor x = sample({5, 2, 6}, i).to(device, kFloat), y = sample({5}, i, 0, 4).to(device, kLong);
      change(training, i, x, y);
      outcome.push_back((is_captured ? captured(x, y) : plain(x, y)).detach());
    }
    for (const Tensor& each : training.net->parameters())
      outcome.insert(outcome.end(), {each, each.grad().defined() ? each.grad() : tensor(0)});
    for (const Tensor& each : training.net->buffers()) outcome.push_back(each);
    outcome.insert(outcome.end(), {rand({3}), tensor(training.net->is_training())});
    runs = training.runs;
  }
  CHECK(all_same(outcomes[0], outcomes[1]));
  return runs;
}

void no_change(Training&, int, Tensor&, Tensor&) {}

/// What a function that cannot be replayed is warned of. It is given another tensor in each of 20 calls, and must run
/// in all of them.
std::string warnings_of(const std::function<Tensor(const Tensor&)>& function) {
  int runs = 0;
  const auto captured = capture([&](const Tensor& x) { return ++runs, function(x); });
  const std::string text = stderr_of([&] {
    for (int i = 0; i < 20; ++i) captured(sample({3}, i));
  });
  CHECK((runs == 20 && std::ranges::count(text, '\n') == 1 && mentions(captured.report(), {"cannot be replayed"})));
  return text;
}

}  // namespace

TEST_CASE("a training step is replayed to the same bits, and really runs on the audits alone") {
  for (const Device device : {Device(kCPU), Device(kSim)}) CHECK(runs_of(no_change, &Training::step, device) <= 9);

  std::vector<int> real;
  int call = 0;
  const Tensor x = sample({3});
  const auto captured = capture([&] { return real.push_back(call), x * 2; });
  for (call = 1; call <= 800; ++call) captured();
  CHECK(real == std::vector{1, 2, 3, 4, 8, 16, 32, 64, 128, 256, 512, 768});
}

TEST_CASE("what the library owns may change between calls") {
  const Change changes[] = {
      [](Training&, int step, Tensor& x, Tensor& y) { x = x.slice(0, step % 7 == 6), y = y.slice(0, step % 7 == 6); },
      [](Training&, int step, Tensor& x, Tensor&) { x = step > 40 ? x.mT().contiguous().mT() : x; },
      [](Training&, int step, Tensor&, Tensor& y) { y.slice(0, 0, step % 3).fill_(-100); },
      [](Training& t, int step, Tensor&, Tensor&) { t.net[3]->train(step < 21 || step > 43); },
      [](Training& t, int step, Tensor&, Tensor&) { t.net->parameters()[0].requires_grad_(step < 27); },
      [](Training& t, int step, Tensor&, Tensor&) {
        t.optimizer->param_groups()[0].options().set_lr(0.1 / (step + 1));
      },
      [](Training& t, int step, Tensor&, Tensor&) {
        if (step == 27) t.net->parameters()[1].set_data(ones({3}));
      },
      [](Training& t, int step, Tensor&, Tensor&) {
        if (step == 27) t.optimizer = std::make_unique<optim::SGD>(t.net->parameters(), 0.1);
      },
      [](Training& t, int step, Tensor& x, Tensor&) {
        if (step == 27) t.net->to(kDouble);
        if (step >= 27) x = x.to(kDouble);
      },
      [](Training& t, int step, Tensor&, Tensor&) {
        if (step == 27) t.net->push_back(nn::Tanh());
      },
      [](Training& t, int step, Tensor&, Tensor&) {
        if (step == 27) t.net->at<nn::LinearImpl>(5).bias = ones({4});
      },
      [](Training& t, int step, Tensor&, Tensor&) {
        if (step == 0) t.optimizer = std::make_unique<optim::SGD>(t.net[5]->parameters(), 0.1);
        if (step == 27) t.optimizer->add_param_group(t.net[0]->parameters());
      },
      [](Training&, int step, Tensor&, Tensor&) { step == 27 ? manual_seed(9) : void(); },
  };
  for (const Change& change : changes) {
    CAPTURE(&change - changes);
    CHECK(runs_of(change) <= 20);
  }
}

TEST_CASE("gradients may pile up, be zeroed in place or last, and be clipped") {
  const auto backward = [](Training& t, const Tensor& x, const Tensor& y) {
    Tensor loss = nn::CrossEntropyLoss()(t.net->forward(x), y);
    return ++t.runs, loss.backward(), loss;
  };
  const auto step_outside = [](Training& t, int step, Tensor&, Tensor&) {
    if (step % 4 == 3) t.optimizer->step(), t.optimizer->zero_grad();
  };
  CHECK(runs_of(step_outside, backward) <= 18);
  const Step steps[] = {
      [&](Training& t, const Tensor& x, const Tensor& y) {
        Tensor loss = backward(t, x, y);
        return t.optimizer->step(), t.optimizer->zero_grad(), loss;
      },
      [&](Training& t, const Tensor& x, const Tensor& y) {
        t.net->train(), t.optimizer->zero_grad(false);
        Tensor loss = backward(t, x, y);
        nn::utils::detail::clip_grad_norm(t.net->parameters(), 0.1, 2, false);
        return t.optimizer->step(), t.net->eval(), loss;
      },
      [&](Training& t, const Tensor& x, const Tensor& y) {
        t.net->zero_grad();
        Tensor loss = backward(t, x, y);
        const NoGradGuard no_grad;
        for (const Tensor& parameter : t.net->parameters()) parameter.sub_(parameter.grad(), 0.1);
        return loss;
      },
  };
  for (const Step& step : steps) {
    CAPTURE(&step - steps);
    CHECK(runs_of(no_change, step) <= 12);
  }
}

TEST_CASE("a schedule may be stepped inside") {
  const Tensor w = zeros({1}, kDouble).requires_grad_();
  optim::SGD optimizer({w}, 1.0);
  optim::StepLR schedule(optimizer, 11, 0.5);
  const auto captured = capture([&] { optimizer.zero_grad(), w.sum().backward(), optimizer.step(), schedule.step(); });
  for (int i = 0; i < 33; ++i) captured();
  CHECK((holds(w, {-(12 + 11 * 0.5 + 10 * 0.25)}) && mentions(captured.report(), {"of which 26 were"})));
}

TEST_CASE("every kind of draw goes on along its generator's stream") {
  Tensors outcomes[2];
  for (const bool is_captured : {false, true}) {
    manual_seed(2);
    const Generator own(7);
    const Tensor x = sample({1, 2, 5, 4}, 1, 0.1, 1).requires_grad_();
    const auto plain = [&] {
      const Tensor p = x.detach(), attended = scaled_dot_product_attention(x, x, x, {}, 0.4, true);
      rand({2});
      return Tensors{autograd::grad({attended.sum()}, {x})[0],
                     randn({3}, own),
                     normal(p, p),
                     bernoulli(p),
                     poisson(p * 30),
                     multinomial(p[0][0], 2),
                     randint(9, {4}),
                     randperm(6)};
    };
    const auto captured = capture(plain);
    for (int i = 0; i < 12; ++i)
      for (const Tensor& draw : is_captured ? captured() : plain()) outcomes[is_captured].push_back(draw);
    CHECK((!is_captured || mentions(captured.report(), {"of which 7 were"})));
  }
  CHECK(all_same(outcomes[0], outcomes[1]));
}

TEST_CASE("results are the caller's to keep, in every form") {
  const Tensor w = sample({4}).requires_grad_();
  const auto function = [&](const Tensors& list, const Tensor& absent, double factor) {
    const Tensor loss = (w * list[0]).square().sum() * factor;
    const Tensor slope = autograd::grad({loss}, {w})[0];
    return std::tuple(loss, slope.slice(0, 1), list[1], absent, list[0].flip({0}).slice(0, 2), list[1].slice(0, 1));
  };
  const auto captured = capture(function);
  Tensors kept, expected;
  for (int i = 0; i < 40; ++i) {
    const Tensors list{sample({4}, i), sample({4}, i + 1)};
    const double factor = std::floor(i / 20.) + 1;
    const auto [loss, slope, same, absent, flipped, part] = captured(list, Tensor(), factor);
    CHECK((!loss.requires_grad() && same.is_same(list[1]) && !absent.defined() && part.is_alias_of(list[1])));
    const auto plain = function(list, Tensor(), factor);
    kept.insert(kept.end(), {loss, slope, flipped, part});
    expected.insert(expected.end(), {std::get<0>(plain), std::get<1>(plain), std::get<4>(plain), std::get<5>(plain)});
  }
  CHECK(all_same(kept, expected));
  CHECK(!mentions(captured.report(), {"of which 0 were"}));
}

TEST_CASE("an argument may come to share memory with another, or with the surroundings") {
  const Tensor outer = ones({3}), rows = arange(200.).view({50, 4});
  const auto add = capture([&](const Tensor& a, const Tensor& b) { return a.add_(1) * b + outer; });
  for (int i = 0; i < 40; ++i) {
    const Tensor a = i == 30 ? outer : ones({3}), b = i == 27 ? a : ones({3});
    CHECK(holds(add(a, b), Values(3, i == 27 ? 5 : i < 30 ? 3 : 4)));
    CHECK(a._version() > 0);
  }
  const Tensor first = rows[0];
  const auto pair = capture([&](const Tensor& x) { return x + first; });
  for (int i = 0; i < 50; ++i) CHECK(same_bits(pair(i < 20 ? first : rows[i]), (i < 20 ? first : rows[i]) + first));
  const auto shifted = capture([](const Tensor& x, const Tensor& y) { return x - y * 2; });
  for (int i = 0; i < 48; ++i) {
    const Tensor x = rows[i], y = i == 21 ? rows[i + 1].clone() : rows[i == 27 ? 3 : i + 1];
    CHECK(same_bits(shifted(x, y), x - y * 2));
  }
}

TEST_CASE("an argument gets its gradient, and the flag that the function gives it") {
  int runs = 0;
  const auto captured = capture([&](const Tensor& x) { ++runs, x.requires_grad_().square().sum().backward(); });
  for (int i = 0; i < 30; ++i) {
    const Tensor x = sample({3}, i);
    captured(x);
    CHECK((x.requires_grad() && same_bits(x.grad(), 2 * x)));
  }
  CHECK(runs <= 8);
}

TEST_CASE("what cannot be replayed just runs, with one warning that names the line") {
  const Tensor w = sample({3}).requires_grad_(), hooked = sample({3}).requires_grad_();
  hooked.register_hook([](const Tensor&) {});
  optim::SGD optimizer({w}, 0.1);
  Tensor state = sample({3});
  Tensors kept;
  double numbers[3] = {};
#define CHECK_WARNED(expression, reason) \
  CHECK(mentions(warnings_of([&]([[maybe_unused]] const Tensor& x) { return expression; }), {reason, here(__LINE__)}))
  CHECK_WARNED(x * x.sum().item<double>(), "reads a value");
  CHECK_WARNED(x.masked_select(x > 0), "reads a value");
  CHECK_WARNED(x * *x.data_ptr<double>(), "pointer");
  CHECK_WARNED(x * from_blob(numbers, {3}, kDouble), "from_blob");
  CHECK_WARNED(x * w, "still alive");
  CHECK_WARNED(state = state * x, "assigns");
  CHECK_WARNED(kept.emplace_back(x * 2) * 2, "keeps a tensor");
  CHECK_WARNED((optimizer.param_groups()[0].options().set_lr(1), x), "optimizer's options");
  CHECK_WARNED(x * nn::utils::clip_grad_norm_({w}, 1), "reads the norm");
  CHECK(mentions(warnings_of([&](const Tensor& x) { return (x * hooked).sum().backward(), x; }), {"hook"}));
  CHECK(mentions(warnings_of([&](const Tensor& x) { return manual_seed(1), rand_like(x); }), {"seeds"}));
}

TEST_CASE("a hook that is added later runs") {
  int hooked = 0;
  const auto on_weight = [&](Training& t, int step, Tensor&, Tensor&) {
    if (step == 21) t.net->parameters()[0].register_hook([&](const Tensor&) { ++hooked; });
  };
  const auto on_module = [&](Training& t, int step, Tensor&, Tensor&) {
    if (step == 21) t.net[2]->register_forward_hook([&](auto&&...) { ++hooked; });
  };
  stderr_of([&] { runs_of(on_weight), runs_of(on_module); });
  CHECK(hooked == 4 * 39);
}

TEST_CASE("a change that the library cannot see is thrown by the next audit") {
  double factor = 2;
  Tensor handle = ones({2});
  const Tensor first = handle, x = ones({2});
  const auto captured = capture([&] { return x.mul(factor).add(handle).sub(tensor({factor / 2, 0.})); });
  const auto until_audit = [&] {
    for (int i = 0; i < 10; ++i) captured();
  };
  until_audit(), factor = 3;
  CHECK_REFUSED(until_audit(), ValueError, "mul", here(__LINE__ - 5), "something else");
  until_audit(), handle = zeros({2});
  CHECK_REFUSED(until_audit(), ValueError, "add");
  CHECK(holds(captured(), {1.5, 3}));
}

TEST_CASE("an error in a replay names its line, and moves no weight") {
  for (const Device device : {Device(kCPU), Device(kSim)}) {
    nn::Embedding table(5, 2);
    table->to(device);
    optim::SGD optimizer(table->parameters(), 0.1);
    const auto captured = capture(
        [&](const Tensor& rows) { optimizer.zero_grad(), table(rows).square().sum().backward(), optimizer.step(); });
    for (int i = 0; i < 20; ++i) captured(tensor({i % 5, 1}).to(device));
    const Tensor before = table->weight.detach().cpu().clone();
    CHECK_REFUSED((captured(tensor({5, 1}).to(device)), before.to(device).cpu()), IndexError, "index 5",
                  here(__LINE__ - 4));
    CHECK(same_bits(table->weight.cpu(), before));
    captured(tensor({0, 1}).to(device));
    CHECK(!same_bits(table->weight.cpu(), before));
  }
}

TEST_CASE("a replay's writes are noticed by a graph that saved the old values") {
  const Tensor x = sample({3}), w = sample({3}).requires_grad_();
  const auto captured = capture([&] { x.mul_(0.5); });
  for (int i = 0; i < 5; ++i) captured();
  const Tensor loss = (w * x).sum();
  captured();
  CHECK_REFUSED(loss.backward(), AutogradError, "mul_", here(__LINE__ - 4));
}

TEST_CASE("the report and the profiler tell what was fused, and anomaly mode runs every call") {
  int runs = 0;
  const int first_line = __LINE__ + 1;
  const auto captured = capture([&](const Tensor& x) {
    ++runs, x.exp();
    return (x.slice(1, 1) * x.slice(1, 0, -1) + x[0].slice(0, 1)).tanh();
  });
  const Tensor x = sample({40, 33});
  for (int i = 0; i < 5; ++i) captured(x);
  CHECK(mentions(captured.report(),
                 {"5 calls, of which 1 were replays", "[40, 33]",
                  "4 kernel calls: 1 dropped as dead, 3 fused into 1 loops", "4 temporaries", "3 of"}));
  ProfilerGuard profiler;
  captured(x);
  profiler.stop();
  CHECK(mentions(profiler.table(), {"tanh", here(first_line + 2)}));
  const autograd::DetectAnomalyGuard anomalies;
  for (int i = 0; i < 3; ++i) captured(x);
  CHECK(runs == 7);
}

TEST_CASE("independent products run side by side, to the same bits") {
  const Tensor x = sample({64, 64}).to(kFloat), weights = sample({6, 64, 64}, 2).to(kFloat).requires_grad_();
  const auto function = [&] {
    Tensor total = zeros({64, 64});
    for (const Tensor& weight : weights.unbind(0)) total = total + x.mm(weight).tanh().mm(weight);
    return autograd::grad({total.square().sum()}, {weights})[0];
  };
  const auto captured = capture(function);
  const ThreadCount threads(4);
  for (int i = 0; i < 12; ++i) CHECK(same_bits(captured(), function()));
  CHECK(!mentions(captured.report(), {" 0 run beside"}));
}

TEST_CASE("a seed from outside is read afresh by each replay") {
  const Tensor a = sample({4, 4}).requires_grad_(), b = sample({4, 4}, 2), seed = sample({4, 4}, 3);
  int runs = 0;
  const auto captured = capture([&] { return ++runs, autograd::grad({a.mm(b)}, {a}, {seed})[0]; });
  for (int i = 0; i < 12; ++i) {
    seed.add_(1);
    CHECK(same_bits(captured(), autograd::grad({a.mm(b)}, {a}, {seed})[0]));
  }
  CHECK(runs < 12);
}
