#include <map>
#include <thread>

#include "pullback/ops/ops.h"
#include "support/testing.h"

using namespace pullback;
using autograd::AutogradContext;
using autograd::variable_list;
using testing::close;
using testing::constant;
using testing::error_of;
using testing::holds;
using testing::mentions;
using testing::sample;

#define OF(...) [&](const Tensor& x) -> Tensor { return __VA_ARGS__; }

namespace {

using Map = std::function<Tensor(const Tensor&)>;

Tensor looped(const Map& f, const Tensor& batch) {
  variable_list results;
  for (const Tensor& example : batch.unbind(0)) results.push_back(f(example));
  return stack(results);
}

Tensor tangent_of(const Map& f, const Tensor& x, const Tensor& v) { return std::get<1>(func::jvp(f, x, v)); }

Tensor slope_of(const Tensor& y, const Tensor& x, bool create_graph = true) {
  return autograd::grad({y.sin().sum()}, {x}, {}, true, create_graph)[0];
}

// The most memory that `action` holds at once, beyond what was held before.
int64_t peak_of(FunctionRef<void()> action) {
  const testing::ThreadCount one(1);  // Each thread of a product has scratch memory, for as long as it happens to run.
  reset_peak_memory(kCPU);
  const int64_t before = memory_stats(kCPU).peak;
  action();
  return memory_stats(kCPU).peak - before;
}

// Its backward reads and writes through pointers.
struct HostDouble : autograd::Function<HostDouble> {
  static Tensor forward(AutogradContext*, const Tensor& x) { return x * 2; }
  static variable_list backward(AutogradContext*, variable_list grads) {
    const Tensor grad = grads[0].contiguous(), result = empty_like(grad);
    for (int64_t i = 0; i < grad.numel(); ++i) result.data_ptr<double>()[i] = 2 * grad.data_ptr<double>()[i];
    return {result};
  }
};

struct ScaledProduct : autograd::Function<ScaledProduct> {
  static Tensor forward(AutogradContext* context, const Tensor& a, double scale, const Tensor& b) {
    context->save_for_backward({a, b}), context->saved_data["scale"] = scale;
    return a * b * scale;
  }
  static variable_list backward(AutogradContext*, variable_list) { throw std::logic_error("backward ran"); }
  static variable_list jvp(AutogradContext* context, variable_list tangents) {
    const variable_list saved = context->get_saved_variables();
    return {(tangents[0] * saved[1] + saved[0] * tangents[2]) * context->saved_data["scale"].toDouble()};
  }
};

}  // namespace

TEST_CASE("vmap takes and returns trees") {
  const Tensor a = sample({4, 3}), b = sample({3, 4}, 2), shared = sample({3}, 3);
  using Named = std::map<std::string, Tensor>;
  const auto f = [](const Named& named, const variable_list& list, const Tensor& w, int power) {
    return std::tuple(named.at("a").pow(power) * w, variable_list{list[0] + named.at("a"), w, Tensor()});
  };
  const auto [first, rest] =
      func::vmap(f, {0, -1, std::nullopt, std::nullopt}, -1)(Named{{"a", a}}, variable_list{b}, shared, 2);
  CHECK(close(first, (a.square() * shared).t()));
  CHECK(close(rest[0], b + a.t()));
  CHECK(close(rest[1], shared.unsqueeze(1).expand({3, 4})));
  CHECK(!rest[2].defined());
}

TEST_CASE("vmap checks its arguments") {
  const Tensor a = sample({4, 3});
  const auto add = [](const Tensor& x, const Tensor& y) { return x + y; };
  CHECK_REFUSED(func::vmap(add)(a, a.t()), ShapeError, "vmap (func_test.cpp:", "argument 2", "3 examples", "has 4");
  CHECK_REFUSED(func::vmap(add, {0, 2})(a, a), IndexError, "no dimension 2");
  CHECK_REFUSED(func::vmap(add)(a, a.sum()), IndexError, "std::nullopt");
  CHECK_REFUSED(func::vmap(add, {0, 0, 0})(a, a), ValueError, "3 entries for 2");
  CHECK_REFUSED(func::vmap(add, {std::nullopt, std::nullopt})(a, a), ValueError, "no tensor is mapped");
  CHECK_REFUSED(func::vmap(add, 0, 2)(a, a), IndexError, "out_dim is 2");
  CHECK_REFUSED(func::vmap(add, 0, 0, 0)(a, a), ValueError, "chunk_size is 0");
  CHECK_REFUSED(func::vmap(add)(a, Tensor()), TypeError, "argument 2 is undefined");
}

TEST_CASE("vmap takes batches of none and of one, and empty examples") {
  const Tensor w = sample({3, 3}).requires_grad_();
  for (const int64_t size : {0, 1}) {
    const Tensor batch = sample({size, 3}), y = func::vmap(OF(w.mv(x).softmax(0)))(batch);
    CHECK(close(y, batch.mm(w.t()).softmax(1)));
    CHECK(close(slope_of(y, w, false), slope_of(batch.mm(w.t()).softmax(1), w)));
  }
  CHECK(holds(func::vmap(OF(x.exp().sum() + cat({x, x.new_ones(1)})))(sample({2, 0})), {1, 1}));
}

TEST_CASE("a chunk size bounds the memory of vmap and changes no result") {
  const Tensor batch = sample({50, 64}).requires_grad_();
  const Map f = OF(outer(x, x).sin().sum());
  const Tensor whole = func::vmap(f)(batch), chunked = func::vmap(f, 0, 0, 8)(batch);
  CHECK(close(chunked, whole));
  CHECK(close(slope_of(chunked, batch), slope_of(whole, batch)));
  const NoGradGuard no_grad;
  CHECK(4 * peak_of([&] { func::vmap(f, 0, 0, 8)(batch); }) < peak_of([&] { func::vmap(f)(batch); }));
}

TEST_CASE("what the examples share gets the sum of their gradients, once and to the third order") {
  const Tensor batch = sample({4, 1, 5}).requires_grad_(), w = sample({2, 1, 3}, 2).requires_grad_();
  const Tensor derived = w.flatten(1).exp();
  int hook_calls = 0;
  derived.register_hook([&](const Tensor&) { ++hook_calls; });
  const Map f = OF(conv1d(x, w).mm(derived.t()).tanh() * w.sum());
  Tensor got = func::vmap(f)(batch), wanted = looped(f, batch);
  CHECK(close(slope_of(got, w, false), slope_of(wanted, w, false)));
  CHECK(hook_calls == 2);
  for (int order = 1; order <= 3; ++order) {
    CHECK(close(slope_of(got, batch, false), slope_of(wanted, batch, false), 1e-10));
    got = slope_of(got, w), wanted = slope_of(wanted, w);
    CHECK(close(got, wanted, 1e-10));
  }
}

TEST_CASE("backward through nested vmaps keeps no copy of a weight's gradient for each example") {
  const Tensor w = sample({128, 128}).requires_grad_(), batch = sample({10, 10, 128});
  const Tensor y = func::vmap(func::vmap(OF(w.mv(w.mv(x).tanh()))))(batch);
  CHECK(peak_of([&] { y.sin().sum().backward(); }) < 15 * static_cast<int64_t>(w.nbytes()));
  CHECK(close(w.grad(), slope_of(batch.matmul(w.t()).tanh().matmul(w.t()), w), 1e-10));
  CHECK_REFUSED(y.sum().backward(), AutogradError, "backward of vmap", "retain_graph");
}

TEST_CASE("anomaly mode changes no bit of the gradients of vmap") {
  const Tensor w = sample({7, 7}).requires_grad_(), batch = sample({50, 7}, 2);
  const auto gradient = [&] { return slope_of(func::vmap(OF(w.mv(x).tanh()))(batch), w, false); };
  const Tensor plain = gradient();
  const autograd::DetectAnomalyGuard anomaly;
  CHECK(testing::same_bits(gradient(), plain));
}

TEST_CASE("a write into a mapped argument reaches the batch") {
  const Tensor batch = sample({3, 2}), before = batch.clone();
  func::vmap(OF(x.mul_(2).sum()), 1)(batch);
  CHECK(close(batch, before * 2));

  const Tensor leaf = before.clone().requires_grad_(), copy = leaf.clone();
  func::vmap(OF(x[0].exp_()))(copy);
  CHECK(close(slope_of(copy, leaf), slope_of(stack({leaf.t()[0].exp(), leaf.t()[1]}, 1), leaf)));
  CHECK_REFUSED(func::vmap(OF(x.add_(1)))(leaf), AutogradError, "leaf");
  CHECK(close(leaf, before));
}

TEST_CASE("an out form grows a tensor that was made inside vmap") {
  const Tensor batch = sample({3, 2});
  const auto f = [](const Tensor& x) {
    Tensor out = empty({0}, x.options());
    return add_out(out, x, x);
  };
  CHECK(close(func::vmap(f)(batch), batch * 2));
}

TEST_CASE("backward notices writes into the arguments and the results of vmap") {
  const Tensor w = sample({2}).requires_grad_(), batch = sample({3, 2});
  const Tensor product = func::vmap(OF(x * w))(batch), exponential = func::vmap(OF((x + w).exp()))(batch);
  batch.zero_(), exponential.add_(1);
  CHECK_REFUSED(product.sum().backward(), AutogradError, "zero_ overwrote");
  CHECK_REFUSED(exponential.sum().backward(), AutogradError, "add_ overwrote");

  const auto [first, second] = func::vmap([](const Tensor& x) { return std::pair(x, x); })(batch);
  first.add_(1);
  CHECK(second.sum().item<double>() == 0);
  CHECK(batch.sum().item<double>() == 0);
}

TEST_CASE("what vmap refuses changes nothing") {
  const Tensor batch = sample({3, 2}), w = sample({2}).requires_grad_(), shared = constant({1, 2});
  const Tensor earlier = (w * shared).sum();
  CHECK_REFUSED(func::vmap(OF(x * x[0].item<double>()))(batch), BatchingError, "item (func_test.cpp:", "on the host");
  CHECK_REFUSED(func::vmap(OF(x * *x.data_ptr<double>()))(batch), BatchingError, "func_test.cpp:", "pointer");
  CHECK_REFUSED(func::vmap(OF(x.index({x > 0})))(batch), BatchingError, "shape from values");
  CHECK_REFUSED(func::vmap(OF(shared.copy_(x)))(batch), BatchingError, "copy_ (func_test.cpp:", "not made inside");
  CHECK_REFUSED(func::vmap(OF(shared.normal_() + x))(batch), BatchingError, "random numbers");
  CHECK_REFUSED(func::vmap(OF((x * w).sum().backward(), x))(batch), BatchingError, "autograd::grad");
  CHECK_REFUSED(func::vmap(OF(autograd::grad({x.sum()}, {w})[0]))(batch * w), BatchingError, "mapped argument");
  CHECK(!w.grad().defined());
  earlier.backward();
  CHECK(holds(w.grad(), {1, 2}));
  CHECK(close(func::vmap(OF(x * shared.sum().item<double>()))(batch), batch * 3));
}

TEST_CASE("each example may have its own index, which is checked") {
  const Tensor table = sample({4, 2});
  CHECK(close(func::vmap(OF(table.index({x})))(tensor({3, -1, 0})), table.index({tensor({3, 3, 0})})));
  CHECK_REFUSED(func::vmap(OF(table.index({x})))(tensor({3, 7, 0})), IndexError, "index 7");
  CHECK(close(func::vmap(OF(table[x][1]))(tensor({2, 0})), stack({table[2][1], table[0][1]})));
  CHECK(holds(func::vmap(OF(zeros({2}, kDouble).index_put_({x}, 5)))(tensor({1, 0})), {0, 5, 5, 0}));
  CHECK_REFUSED(func::vmap(OF(table.clone()[x].zero_()))(tensor({2, 0})), BatchingError, "not a view", "index_put_");
}

TEST_CASE("a tensor that escapes from vmap has no values") {
  Tensor kept;
  std::string on_thread;
  const auto f = [&](const Tensor& x) {
    kept = x.sum();
    std::thread([&] { on_thread = error_of([&] { kept.item(); }); }).join();
    return x;
  };
  func::vmap(f)(sample({3, 2}));
  CHECK(mentions(on_thread, {"another thread"}));
  CHECK_REFUSED(kept.item(), BatchingError, "inside vmap", "Return it");
  CHECK((kept + 1).isnan().item<bool>());
}

TEST_CASE("examples draw their own numbers, and the rows of a Jacobian the same") {
  const Tensor draws = func::vmap(func::vmap(OF(x + rand({}, kDouble))))(zeros({5, 5}, kDouble));
  CHECK(std::get<0>(_unique2(draws)).numel() == 25);

  const Tensor x = sample({1, 1, 4, 3});
  const Map attention = OF(manual_seed(3), scaled_dot_product_attention(x, x, x, {}, 0.5));
  const Tensor by_rows = func::jacrev(attention, 0, 1)(x);
  CHECK(close(func::jacrev(attention)(x), by_rows));
  CHECK(close(func::jacfwd(attention)(x), by_rows));

  const Tensor leaf = x.clone().requires_grad_(), y = attention(leaf), seeds = eye(12, kDouble).view({12, 1, 1, 4, 3});
  CHECK(close(func::vmap(OF(autograd::grad({y}, {leaf}, {x}, true)[0]))(seeds).view(by_rows.sizes()), by_rows));

  // The kernel's dropout and the composite formula's agree for each example.
  const Tensor batch = sample({3, 1, 1, 4, 3}).requires_grad_(), mapped = func::vmap(attention)(batch);
  CHECK(close(slope_of(mapped, batch, false), slope_of(mapped, batch, true)));
}

TEST_CASE("a formula that is chosen by values suits every example") {
  const Tensor vectors = constant({1, 2, 3, 0, 5, 7}, {{2, 3}}),
               matrices = constant({1, 2, 3, 4, 1, 2, 2, 4}, {{2, 2, 2}});
  CHECK(holds(func::vmap(func::grad(OF(x.prod())))(vectors), {6, 3, 2, 35, 0, 0}));
  CHECK(holds(func::vmap(func::grad(OF(x.det())))(matrices), {4, -3, -2, 1, 4, -2, -2, 1}));
}

TEST_CASE("grad differentiates by the chosen arguments, and keeps a history only if it may be needed") {
  const Tensor a = constant({1, 2}), b = constant({3, 5});
  const auto energy = [](const Tensor& x, const Tensor& y) { return (x.square() * y).sum(); };
  CHECK(holds(func::grad(energy)(a, b), {6, 20}));
  CHECK(holds(func::grad(energy, 1)(a, b), {1, 4}));
  CHECK(holds(func::grad(energy, {1, 0})(a, a)[1], {2, 8}));
  const auto [grads, value] =
      func::grad_and_value([&](const variable_list& x) { return energy(x[0], x[1]); })(variable_list{a, b});
  CHECK((holds(value, {23}) && holds(grads[1], {1, 4})));
  CHECK((!value.requires_grad() && !grads[0].requires_grad()));
  CHECK(holds(func::grad(OF(x.mul_(x.clone()).sum()))(a.clone()), {2, 4}));
  CHECK(holds(func::grad(OF(b.sum() + x.size(0)))(a), {0, 0}));

  const Tensor w = b.clone().requires_grad_();
  CHECK(holds(autograd::grad({func::grad(energy)(a, w).sum()}, {w})[0], {2, 4}));
  const NoGradGuard no_grad;
  CHECK(!func::grad(energy)(a, w).requires_grad());
  CHECK_REFUSED(func::grad(OF(x))(a), ShapeError, "func::grad (func_test.cpp:", "one element");
  CHECK_REFUSED(func::grad(energy, 2)(a, b), IndexError, "argnum is 2");
  CHECK_REFUSED(func::grad(energy)(a.to(kLong), b), TypeError, "int64");
}

TEST_CASE("vjp gives a function that may be called again, and mapped") {
  const Tensor a = constant({1, 2}), b = constant({3, 5});
  const auto [y, pull] = func::vjp([](const Tensor& x, const Tensor& z) { return x * z; }, {a, b});
  CHECK(holds(y, {3, 10}));
  CHECK(holds(pull(constant({1, -1}))[0], {3, -5}));
  CHECK(holds(func::vmap(pull)(eye(2, kDouble))[1], {1, 0, 0, 2}));
  CHECK_REFUSED(pull(sample({3})), ShapeError, "gradient 1");
}

TEST_CASE("Jacobians and Hessians have a block for each result and argument") {
  const Tensor a = sample({2}), b = sample({3}, 2);
  const auto f = [](const Tensor& x, const Tensor& y) { return std::tuple(outer(x, y).sin(), x.exp()); };
  const auto wanted = autograd::functional::jacobian(f, {a, b});
  const auto reverse = func::jacrev(f, {0, 1}, 4)(a, b), forward = func::jacfwd(f, {0, 1})(a, b);
  const auto g = [](const Tensor& x, const Tensor& y) { return outer(x, y).sin().sum(); };
  const auto second = func::hessian(g, {0, 1})(a, b);
  for (int i = 0; i < 2; ++i)
    for (int j = 0; j < 2; ++j) {
      CHECK(close(reverse[i][j], wanted[i][j]));
      CHECK(close(forward[i][j], wanted[i][j]));
      CHECK(close(second[i][j], autograd::functional::hessian(g, {a, b})[i][j]));
    }
}

TEST_CASE("the transforms compose in every order") {
  const Tensor w = sample({3, 3}, 2).requires_grad_(), x = sample({3});
  const Map f = OF(w.mv(x.sin()).tanh() * x);
  using Transform = std::function<Map(Map)>;
  const Transform transforms[] = {[](Map g) { return func::jacrev(g); }, [](Map g) { return func::jacfwd(g); },
                                  [](Map g) {
                                    return [=](const Tensor& y) { return func::vmap(g)(stack({y, y.cos()})); };
                                  }};
  const Transform references[] = {[](Map g) { return [=](const Tensor& y) { return func::jacrev(g, 0, 1)(y); }; },
                                  [](Map g) { return [=](const Tensor& y) { return func::jacrev(g, 0, 1)(y); }; },
                                  [](Map g) {
                                    return [=](const Tensor& y) { return looped(g, stack({y, y.cos()})); };
                                  }};
  for (int choice = 0; choice < 27; ++choice) {
    Map got = f, wanted = f;
    for (int digits = choice, depth = 0; depth < 3; ++depth, digits /= 3)
      got = transforms[digits % 3](got), wanted = references[digits % 3](wanted);
    INFO("choice " << choice);
    const Tensor expected = wanted(x);
    CHECK(close(got(x), expected, 1e-10));
    CHECK(close(slope_of(got(x), w, false), slope_of(expected, w, false), 1e-9));
    const NoGradGuard no_grad;
    CHECK(close(got(x), expected, 1e-10));
  }
}

TEST_CASE("jvp takes lists, and checks them") {
  const Tensor a = constant({1, 2}), b = constant({3, 5}), ones = ones_like(a);
  const auto f = [](const Tensor& x, const Tensor& y) { return std::tuple(x * y, x, y.argmax()); };
  const auto [values, tangents] = func::jvp(f, {a, b}, {ones, a});
  CHECK((holds(std::get<0>(values), {3, 10}) && !std::get<0>(values).requires_grad()));
  CHECK(holds(std::get<0>(tangents), {4, 9}));
  CHECK((holds(std::get<1>(tangents), {1, 1}) && !std::get<1>(tangents).is_alias_of(ones)));
  CHECK(holds(std::get<2>(tangents), {0}));
  CHECK_REFUSED(func::jvp(f, {a, b}, {a}), ValueError, "1 tangents for 2");
  CHECK_REFUSED(func::jvp(OF(x), a, sample({3})), ShapeError, "jvp (func_test.cpp:", "tangent 1");
  CHECK_REFUSED(func::jvp(OF(x), a, a.to(kFloat)), TypeError, "float32");
}

TEST_CASE("forward mode's memory does not grow with the length of the function") {
  const Tensor start = sample({32, 512}), w = sample({512, 512}, 2, -0.05, 0.05);
  const auto growth = [&](const Map& step, bool nests) {
    const auto run = [&](int steps) {
      const Map f = [&](Tensor y) {
        for (int i = 0; i < steps; ++i) y = step(y);
        return y;
      };
      return peak_of([&] { tangent_of(nests ? Map(OF(tangent_of(f, x, start))) : f, start, start); });
    };
    return static_cast<double>(run(60)) / static_cast<double>(run(20));
  };
  CHECK(growth(OF((x.mm(w) + x).tanh_()), false) <= 1);
  CHECK(growth(OF(func::vmap([](const Tensor& row) { return row.sin(); })(x)), false) <= 1);
  CHECK(growth(OF(x.sin()), true) <= 1);
  w.requires_grad_();
  const NoGradGuard no_grad;
  CHECK(growth(OF(x.mm(w).tanh()), false) <= 1);
}

TEST_CASE("forward mode mixes with backward in either order") {
  const Tensor x = sample({3}), v = sample({3}, 2), w = sample({3}, 3).requires_grad_();
  const Map f = OF((x.sin() * w).exp().sum());
  const Tensor product = autograd::functional::hessian(f, x).mv(v);
  CHECK(close(tangent_of(func::grad(f), x, v), product));
  CHECK(close(func::grad(OF(tangent_of(f, x, v)))(x), product));
  CHECK(close(tangent_of(OF(x.requires_grad_(), autograd::grad({f(x)}, {x})[0]), x, v), product));
  CHECK_REFUSED(tangent_of(OF(autograd::grad({f(x)}, {x})[0]), x, v), AutogradError, "requires_grad_()");

  // The way from the result to `x` has been spent, and backward passes it by.
  const Tensor mixed = tangent_of(OF(autograd::grad({f(x)}, {w})[0]), x, v);
  tangent_of(OF(f(x.narrow(0, 0, 3))), x, v).backward();
  CHECK(close(w.grad(), mixed));

  const Tensor direction = v.clone().requires_grad_();
  tangent_of(OF(x.sin().sin()), x, direction).sum().backward();
  CHECK(close(direction.grad(), x.sin().cos() * x.cos()));
}

TEST_CASE("a checkpoint works inside the transforms") {
  const Tensor batch = sample({3, 2}).requires_grad_();
  const Map f =
      OF(autograd::checkpoint([](const variable_list& y) { return variable_list{y[0].sin().exp()}; }, {x})[0]);
  CHECK(close(slope_of(func::vmap(f)(batch), batch), slope_of(f(batch), batch)));
  CHECK(close(func::jacfwd(f)(batch), func::jacrev(f)(batch)));
}

TEST_CASE("a Function gives its own jvp, or needs a backward that can be differentiated") {
  const Tensor a = constant({1, 2}), b = constant({3, 5});
  CHECK(holds(tangent_of(OF(ScaledProduct::apply(x, 2.0, b)), a, a), {6, 20}));
  CHECK(holds(func::jacfwd(func::jacfwd(OF(ScaledProduct::apply(x, 2.0, x).sum())))(a), {4, 0, 0, 4}));
  CHECK_REFUSED(tangent_of(OF(HostDouble::apply(x)), a, a), AutogradError, "HostDouble", "without history");
}

TEST_CASE("jacobian runs one pass where it can, and otherwise one for each row") {
  const Tensor x = sample({5});
  CHECK(close(autograd::functional::jacobian(OF(HostDouble::apply(x.sin())), x), (2 * x.cos()).diag()));
  variable_list seen;
  const auto hooked = [&](const Tensor& y) {
    const Tensor z = y.sin();
    z.register_hook([&](const Tensor& grad) { seen.push_back(grad); });
    return z;
  };
  autograd::functional::jacobian(hooked, x);
  CHECK(close(stack(seen), eye(5, kDouble)));
}

TEST_CASE("grad takes a batch of seeds") {
  const Tensor x = sample({3}).requires_grad_(), unused = sample({2}).requires_grad_(), seeds = sample({4, 3}, 2);
  const variable_list grads =
      autograd::grad({x.sin()}, {x, unused}, {seeds}, true, true, true, /*is_grads_batched=*/true);
  CHECK(close(grads[0], seeds * x.cos()));
  CHECK(!grads[1].defined());
  CHECK(close(slope_of(grads[0], x), slope_of(seeds * x.cos(), x)));
  CHECK_REFUSED(autograd::grad({x.sin()}, {x}, {seeds[0]}, true, false, false, true), ShapeError, "batch of seeds");
}

TEST_CASE("the transforms are captured and replayed") {
  const Tensor w = sample({3, 3}).requires_grad_();
  int calls = 0;
  const auto step = [&](const Tensor& points) {
    ++calls;
    const Map u = OF(dropout(w.mv(x), 0.3, true).tanh().sum());
    const Tensor loss = func::vmap(OF(func::hessian(u)(x).trace() + tangent_of(u, x, x)))(points).square().sum();
    return autograd::grad({loss}, {w})[0];
  };
  const auto captured = capture(step);
  for (uint64_t seed = 1; seed <= 6; ++seed) {
    const Tensor points = sample({5, 3}, seed);
    manual_seed(seed);
    const Tensor replayed = captured(points);
    manual_seed(seed);
    CHECK(testing::same_bits(replayed, step(points)));
  }
  INFO(captured.report());
  CHECK(calls < 12);
}

TEST_CASE("anomaly mode names the example in which a NaN arose") {
  const Tensor batch = constant({1, 2, 3, 4, 5, -6, 7, 8}, {{2, 2, 2}}).requires_grad_();
  const autograd::DetectAnomalyGuard anomaly;
  CHECK_REFUSED(func::vmap(OF(x.log().sum()))(batch.view({4, 2})).sum().backward(), autograd::AnomalyError,
                "log (func_test.cpp:", "example 2 of vmap", "-6");
  CHECK_REFUSED(func::vmap(func::vmap(OF(x.log().sum())))(batch).sum().backward(), autograd::AnomalyError,
                "example [1, 0] of");
  CHECK_REFUSED(func::vmap(OF(((x - 7).square().sqrt()).sum()))(batch.view({4, 2})).sum().backward(),
                autograd::AnomalyError, "example 3 of vmap");
  CHECK_REFUSED(func::vmap(func::grad(OF(((x - 7).square().sqrt()).sum())))(batch.view({4, 2})), autograd::AnomalyError,
                "example 3 of vmap");
  CHECK_REFUSED(func::vmap(OF(x.log()), 0, 0, 3)(batch.flatten()).sum().backward(), autograd::AnomalyError,
                "example 5 of");
  CHECK(close(func::vmap(func::jacfwd(func::grad(OF(x.pow(3).sum()))))(batch[0]), (6 * batch[0]).diag_embed()));
}

TEST_CASE("gradcheck checks forward mode and batching if asked") {
  using Cause = autograd::GradcheckReport::Cause;
  struct WrongJvp : autograd::Function<WrongJvp> {
    static Tensor forward(AutogradContext*, const Tensor& x) { return x * 2; }
    static variable_list backward(AutogradContext*, variable_list grads) { return {grads[0] * 2}; }
    static variable_list jvp(AutogradContext*, variable_list tangents) { return {tangents[0] * 3}; }
  };
  const Tensor x = sample({3});
  const auto both = autograd::GradcheckOptions().check_forward_ad(true).check_batched_grad(true);
  CHECK(autograd::check_gradients(OF(dropout(x.sin(), 0.5, true).cumsum(0)), {x}, both));
  CHECK(autograd::check_gradients(OF(WrongJvp::apply(x)), {x}));
  CHECK(autograd::check_gradients(OF(WrongJvp::apply(x)), {x}, both).cause == Cause::ForwardMode);
  CHECK(autograd::check_gradients(OF(HostDouble::apply(x)), {x}, autograd::GradcheckOptions().check_batched_grad(true))
            .cause == Cause::Batching);
}
