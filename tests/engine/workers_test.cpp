// The rules of docs/engine.md on threads and devices.
#include <oneapi/tbb/task_arena.h>
#include <sys/wait.h>
#include <unistd.h>

#include <set>

#include "engine/fixtures.h"
#include "pullback/allocator/accelerator.h"
#include "pullback/engine/parallel.h"
#include "pullback/ops/checkpoint.h"
#include "pullback/ops/shapes.h"

using namespace pullback;
using namespace testing;

namespace {

const Device kFirst(kSim, 0), kSecond(kSim, 1);

Tensor large_leaf() { return sample({40'000}).requires_grad_(); }

// Adds 1 to the gradient for each of `depth` passes, one inside the other.
Tensor through_nested_passes(const Tensor& g, int depth) {
  if (depth == 0) return g;
  const AutoGradMode recording(true);
  const Rule deeper = [depth](const Tensor& inner) { return through_nested_passes(inner, depth - 1) + 1; };
  const Tensor x = leaf({0});
  return grad({Tap::apply(x, deeper)}, {x}, {g})[0];
}

struct Refusal : std::runtime_error {
  Refusal() : std::runtime_error("refused") {}
};

}  // namespace

// tests.cmake also runs the cases tagged [overlap] in a process that is pinned to one core.
TEST_CASE("each device's nodes run on that device's own thread, and two devices overlap", "[overlap]") {
  std::set<std::thread::id> threads[3];
  Rendezvous both(2);
  std::vector<Rule> rules;
  for (int place = 0; place < 3; ++place)
    rules.emplace_back([&, place](const Tensor& g) { return threads[place].insert(std::this_thread::get_id()), g; });
  const Rule meet = [&](const Tensor& g) { return both.arrive(), g; };

  const Tensor x = leaf({1});
  Tensor loss = Tap::apply(x, rules[2]);
  for (const Device device : {kFirst, kSecond}) {
    Tensor y = x.to(device);
    for (int i = 0; i < 20; ++i) y = Tap::apply(y, rules[device.index()]);
    loss = loss + Tap::apply(y, meet).cpu();
  }
  loss.backward();
  CHECK(both.met());
  CHECK(holds(x.grad(), {3}));
  CHECK(threads[2] == std::set{std::this_thread::get_id()});
  std::set<std::thread::id> all;
  for (const auto& of_device : threads) {
    CHECK(of_device.size() == 1);
    all.insert(of_device.begin(), of_device.end());
  }
  CHECK(all.size() == 3);
}

TEST_CASE("two costly CPU branches meet inside one backward", "[overlap]") {
  const ThreadCount threads(2);
  Rendezvous both(2);
  const Rule meet = [&](const Tensor& g) { return both.arrive(), g; };
  const Tensor x = large_leaf();
  (Tap::apply(x.sin(), meet, true).sum() + Tap::apply(x.cos(), meet, true).sum()).backward();
  CHECK(both.met());
  CHECK(close(x.grad(), x.cos() - x.sin()));
}

TEST_CASE("the nodes of four branches, or of four devices, run at once as tasks of four threads", "[overlap]") {
  const ThreadCount threads(4);
  for (const bool on_devices : {false, true}) {
    Rendezvous all(4);
    std::mutex mutex;
    std::set<std::thread::id> seen;
    std::atomic<int> in_arenas{0};
    const Rule meet = [&](const Tensor& g) {
      all.arrive();
      in_arenas += tbb::this_task_arena::current_thread_index() >= 0;
      const std::lock_guard lock(mutex);
      return seen.insert(std::this_thread::get_id()), g;
    };
    const Tensor x = large_leaf();
    Tensor loss = constant({0});
    for (int i = 0; i < 4; ++i)
      loss = loss + Tap::apply((on_devices ? x.to(Device(kSim, i)) : x).sin(), meet, !on_devices).sum().cpu();
    loss.backward();
    CHECK((all.met() && seen.size() == 4 && in_arenas == 4));
    if (on_devices) CHECK_FALSE(seen.contains(std::this_thread::get_id()));
    CHECK(close(x.grad(), 4 * x.cos()));
  }
}

TEST_CASE("a loop's body runs in its caller's modes") {
  const ThreadCount threads(3);
  Rendezvous all(3);
  std::atomic<int> as_caller{0};
  const NoGradGuard no_grad;
  const AutocastGuard autocast;
  parallel_for(0, 3, 1, [&](int64_t, int64_t) {
    all.arrive();
    as_caller += !GradMode::is_enabled() && AutocastGuard::is_enabled();
  });
  CHECK((all.met() && as_caller == 3));
}

TEST_CASE("a graph that was built in a loop has the same gradient at any thread count, also in a checkpoint") {
  const Tensor weight = sample({32}).to(kFloat).requires_grad_(), rows = sample({64, 32}, 2).to(kFloat);
  const auto loss = [&](const Tensor& w) {
    variable_list terms(64);
    const Tensor shared = w.sin();
    parallel_for(0, 64, 1, [&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; ++i) terms[i] = (rows[i] * shared).tanh().sum(), std::this_thread::yield();
    });
    return stack(terms).sum() + shared.square().sum();
  };
  const auto gradient = [&](int count, bool checkpointed) {
    const ThreadCount threads(count);
    return grad({checkpointed ? checkpoint(loss, weight) : loss(weight)}, {weight})[0];
  };
  const Tensor alone = gradient(1, false);
  for (const int count : {2, 3, 8, 2, 3, 8}) CHECK(same_bits(gradient(count, false), alone));
  CHECK(same_bits(gradient(3, true), alone));
}

TEST_CASE("a backward that waits under a lock takes no piece of another thread's loop") {
  const ThreadCount threads(2);
  std::mutex model;
  std::atomic<int> rounds{0};
  const std::jthread trainer([&] {
    for (const Tensor x = large_leaf(); rounds < 50; ++rounds, std::this_thread::yield()) {
      const std::lock_guard lock(model);
      (x.sin().sin().sum() + x.cos().cos().cos().sum() + x.to(kFirst).exp().sum().cpu()).backward();
    }
  });
  std::atomic<int> on_trainer{0};
  while (rounds < 50)
    parallel_for(0, 32, 1, [&](int64_t, int64_t) {
      if (std::this_thread::get_id() == trainer.get_id()) return void(++on_trainer);
      const std::lock_guard lock(model);
    });
  CHECK(on_trainer == 0);
}

TEST_CASE("rule 21: the user's code runs on the caller, in the order that one thread would give") {
  const ThreadCount threads(4);
  const auto caller = std::this_thread::get_id();
  const Tensor x = large_leaf();
  std::vector<int> order;
  Tensor loss = x.sum();
  for (int i = 0; i < 12; ++i) {
    Tensor y = x.sin();
    y.register_hook([&, i](const Tensor&) { order.push_back(std::this_thread::get_id() == caller ? i : -1); });
    for (int extra = 0; extra < i; ++extra) y = y.tanh();
    loss = loss + y.sum();
  }
  loss.backward();
  CHECK(order == std::vector{11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0});
}

TEST_CASE("rule 21: the caller's modes travel with each node, and are restored after it") {
  const Tensor x = leaf({1});
  for (const bool create_graph : {false, true}) {
    std::vector<bool> as_expected;
    const Rule meddle = [&](const Tensor& g) {
      as_expected.push_back(GradMode::is_enabled() == create_graph && AutocastGuard::is_enabled());
      GradMode::set_enabled(!create_graph);
      return g;
    };
    const Tensor y = Tap::apply(Tap::apply(Tap::apply(x, meddle).to(kFirst), meddle), meddle);
    const AutocastGuard autocast;
    grad({y}, {x}, {}, true, create_graph);
    CHECK(as_expected == std::vector<bool>(3, true));
    CHECK(GradMode::is_enabled());
  }
}

TEST_CASE("rule 22: nesting is not limited by one stack") {
#ifdef __SANITIZE_THREAD__
  constexpr int kDepth = 100;  // It keeps whole stacks, so its memory grows with the square of the depth.
#else
  constexpr int kDepth = 4000;
#endif
  CHECK(holds(through_nested_passes(constant({0}), kDepth), {kDepth}));
}

TEST_CASE("rule 22: workers that nest into each other's devices, holding a lock, do not deadlock") {
  Rendezvous both(2);
  std::mutex mutex;
  const Rule visit_other = [&](const Tensor& g) {
    both.arrive();
    const std::lock_guard lock(mutex);
    const AutoGradMode recording(true);
    const Tensor x = leaf({3}).to(g.device() == kFirst ? kSecond : kFirst);
    return g * grad({x * x}, {x})[0].to(g.device());
  };
  const Tensor x = leaf({1});
  (Tap::apply(x.to(kFirst), visit_other).cpu() + Tap::apply(x.to(kSecond), visit_other).cpu()).backward();
  CHECK(both.met());
  CHECK(holds(x.grad(), {12}));
}

TEST_CASE("rule 22: two checkpointed branches that each span both devices do not deadlock") {
  const auto across = [](Device there, Device back) {
    return [=](const Tensor& t) { return t.to(there).sin().to(back).exp().to(there).tanh(); };
  };
  const Tensor x = sample({8}).requires_grad_();
  const Tensor expected = grad({2 * x.sin().exp().tanh().sum()}, {x})[0];
  for (int round = 0; round < 20; ++round) {
    const Tensor y = checkpoint(across(kFirst, kSecond), x).cpu() + checkpoint(across(kSecond, kFirst), x).cpu();
    REQUIRE(close(grad({y.sum()}, {x})[0], expected));
  }
}

TEST_CASE("a loop's body that waits in backward is not entered again on its thread") {
  const ThreadCount threads(2);
  const Rule dawdle = [](const Tensor& g) { return std::this_thread::sleep_for(std::chrono::milliseconds(5)), g; };
  std::atomic<bool> reentered{false};
  parallel_for(0, 32, 1, [&](int64_t, int64_t) {
    thread_local int depth = 0;
    if (++depth > 1) reentered = true;
    Tap::apply(leaf({1}).to(kFirst), dawdle).backward();
    --depth;
  });
  CHECK_FALSE(reentered);
}

TEST_CASE("rule 23: an exception keeps its type, and comes only after every worker has left") {
  Rendezvous both(2);
  std::atomic<bool> thrown{false}, slow_one_left{false};
  const Rule fail = [&](const Tensor&) -> Tensor {
    both.arrive();
    thrown = true;
    throw Refusal();
  };
  const Rule dawdle = [&](const Tensor& g) {
    both.arrive();
    while (!thrown) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    slow_one_left = true;
    return g;
  };
  const Tensor x = leaf({1});
  const Tensor loss = Tap::apply(x.to(kFirst), fail).cpu() + Tap::apply(x.to(kSecond), dawdle).cpu();
  CHECK_THROWS_AS(loss.backward(), Refusal);
  CHECK(slow_one_left);
  CHECK_FALSE(x.grad().defined());
  CHECK(holds(grad({x.to(kFirst) * 2}, {x})[0], {2}));
}

TEST_CASE("rule 24: a node runs on its forward stream, and the caller's stream waits for the result") {
  sim::set_delays(300, 1);
  const Stream own = current_stream(kFirst), side = stream_from_pool(kFirst);
  const Tensor x = sample({256}).to(kFirst).requires_grad_();
  for (int round = 0; round < 10; ++round) {
    std::optional<Stream> seen;
    const Rule note = [&](const Tensor& g) { return seen = current_stream(kFirst), g; };
    const Tensor inner = x * round;
    Tensor y;
    side.wait_stream(own);
    {
      const StreamGuard guard(side);
      inner.record_stream(side);
      y = Tap::apply(inner, note).sin();
    }
    own.wait_stream(side);
    y.record_stream(own);
    x.mutable_grad().reset();
    (y + inner).sum().backward();
    CHECK((seen == side && current_stream(kFirst) == own));
    CHECK(close(x.grad(), (inner.cos() + 1) * round));
  }
  sim::set_delays(0);
}

TEST_CASE("rule 25: a forked child goes backward on its own", "[fork]") {
  const ThreadCount threads(3);
  const Tensor x = large_leaf();
  const auto gradient = [&] { return grad({x.sin().sin().sum() + x.cos().cos().sum() + x.exp().sum()}, {x})[0]; };
  const Tensor expected = gradient();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(same_bits(gradient(), expected) ? 0 : 1);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}

TEST_CASE("rule 25: graphs may die after main, and after their threads") {
  static Tensor kept;
  std::thread([] { kept = large_leaf().to(kFirst).exp().sum(); }).join();
  kept.backward({}, true);
  CHECK(kept.item<double>() > 0);
}

TEST_CASE("mixed devices are refused before any kernel runs, and the next call works") {
  const Tensor here = constant({1, 2}), there = constant({3, 4}).to(kFirst);
  CHECK_REFUSED(there.add_(here), DeviceError, "add_", "on cpu", "on sim:0", ".to(\"sim:0\")");
  CHECK_REFUSED(there * there.to(kSecond), DeviceError, "mul", "sim:0", "sim:1");
  CHECK_REFUSED(there.data_ptr<double>(), DeviceError, "sim:0", ".cpu()");
  if (device_count(kCUDA) == 0) CHECK_REFUSED(here.cuda(), DeviceError, "cuda");

  const Tensor number = leaf({2}, IntArrayRef()), target = zeros({2, 2}, TensorOptions(kFloat).device(kSecond));
  target.t().copy_((there * number).index_select(0, constant({1, 0}).to(kLong)));
  CHECK(holds(target, {8, 8, 6, 6}));
  CHECK(same_bits(grad({target.sum()}, {number})[0], constant({14}, IntArrayRef())));
}
