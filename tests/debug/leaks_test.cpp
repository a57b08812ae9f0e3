#include <atomic>
#include <thread>

#include "debug/lines.h"
#include "pullback/engine/ivalue_containers.h"
#include "pullback/ops/ops.h"
#include "support/standard_error.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;
using autograd::AutogradContext;
using autograd::variable_list;

namespace {

struct KeptExp : autograd::Function<KeptExp> {
  static Tensor forward(AutogradContext* context, const Tensor& x) {
    Tensor y = x.exp();
    context->saved_data["result"] = y;
    context->saved_data["list"] = variable_list{x, y.view(-1)};
    Dict<std::string, Tensor> named;
    named.insert("y", y);
    context->saved_data["dict"] = named;
    return y;
  }
  static variable_list backward(AutogradContext* context, variable_list grads) {
    return {context->saved_data["result"].toTensor() * grads[0]};
  }
};

}  // namespace

TEST_CASE("graphs that never ran backward are counted by line, without their parameters") {
  const Tensor weight = ones({256, 256}).requires_grad_(), x = ones({1, 256}).requires_grad_();
  std::vector<Tensor> history;
  AT(kept, for (int i = 0; i < 1500; ++i) history.push_back(x.mm(weight).tanh().mean()));
  const std::string report = memory_report();
  INFO(report);
  CHECK(mentions(report, {"1,500 graphs from mean (" + kept + ") never ran backward and hold 2.", "MiB", "detach"}));
  CHECK_REFUSED(empty({int64_t{1} << 48}), OutOfMemoryError, "1,500 graphs");
  for (const Tensor& loss : history) loss.backward();
  CHECK(mentions(memory_report(), {"1,500 graphs from mean (" + kept + ") are kept after their backward"}));
  history.clear();
  CHECK_FALSE(mentions(memory_report(), {"graph"}));
}

TEST_CASE("a running total that keeps its history is named, and one that does not leaves nothing") {
  const Tensor weight = leaf({1});
  Tensor total = constant({0}), sound = constant({0});
  std::string added;
  for (int step = 0; step < 2000; ++step) {
    const Tensor loss = weight.square();
    loss.backward();
    sound += loss.detach();
    total += loss, added = HERE;
  }
  CHECK(mentions(memory_report(), {"A graph grows at add_ (" + added + ")", "2,000 times"}));
  total.reset();
  CHECK_FALSE(mentions(memory_report(), {"graph"}));
}

TEST_CASE("graphs are counted while other threads make, run and free them") {
  const Tensor weight = leaf({1});
  std::vector<Tensor> handed_over;
  std::thread([&] {
    for (int i = 0; i < 700; ++i) handed_over.push_back(weight.sin());
  }).join();
  std::atomic<bool> done{false};
  std::thread worker([&] {
    for (int i = 0; i < 3000; ++i) weight.exp().tanh().backward();
    done = true;
  });
  bool counted = true;
  do counted &= mentions(memory_report(), {"700 graphs from sin"});
  while (!done);
  worker.join();
  CHECK(counted);
}

TEST_CASE("a result in saved_data makes no cycle, and has its history in backward") {
  const Tensor x = leaf({0, 1});
  const int64_t before = memory_stats().in_use;
  {
    const StandardError log;
    const autograd::DetectAnomalyGuard anomalies;
    const Tensor slope = autograd::grad({KeptExp::apply(x).sum()}, {x}, {}, true, true)[0];
    CHECK(close(autograd::grad({slope.sum()}, {x})[0], x.exp()));
    CHECK(log.text().empty());
  }
  KeptExp::apply(x);
  CHECK(memory_stats().in_use == before);
}
