#include <atomic>
#include <cmath>
#include <functional>
#include <map>
#include <memory>
#include <sstream>
#include <thread>

#include "pullback/allocator/accelerator.h"
#include "pullback/allocator/memory.h"
#include "pullback/engine/ivalue.h"
#include "pullback/train/io/archive.h"
#include "pullback/train/optim/optim.h"
#include "support/folder.h"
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
        {sample({7, 10}).to(Device(kSim, 1), kHalf).slice(1, 0, 10, 2).copy_(start), 0.01},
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

TEST_CASE("steps have the same bits at any thread count, also where two parameters share memory") {
  for (const bool shared : {false, true}) {
    std::vector<Tensors> results;
    for (const int threads : {1, 3}) {
      const ThreadCount count(threads);
      Tensors parameters = {parameter_of({50'001}, kFloat), parameter_of({0}), parameter_of({3}),
                            parameter_of({20'003}), parameter_of({40'001}, kBFloat16)};
      if (shared) parameters.push_back(parameters[0].detach().requires_grad_());
      Adam optimizer(parameters, 0.1);
      take_steps(optimizer, 1, 2);
      results.push_back(parameters);
    }
    for (size_t i = 0; i < results[0].size(); ++i) CHECK(same_bits(results[0][i], results[1][i]));
  }
}

TEST_CASE("a parameter with gaps in any number of dimensions is stepped, and its gaps are not") {
  for (const Dims& sizes : {Dims{6}, Dims{2, 3, 4, 6}}) {
    const Tensor whole = sample(sizes), expected = whole.clone();
    const Tensor w = whole.slice(-1, 0, 6, 2).transpose(0, -1).detach().requires_grad_();
    SGD optimizer({w}, 0.5);
    take_steps(optimizer, 1, 1);
    expected.slice(-1, 0, 6, 2).transpose(0, -1).sub_(w.grad(), 0.5);
    CHECK(same_bits(whole, expected));
  }
}

TEST_CASE("a tensor that is listed twice is stepped once") {
  for (const Variant& variant : variants()) {
    const Tensor once = parameter_of({3}), twice = parameter_of({3}), pushed = parameter_of({3});
    take_steps(*variant.make({once}), 1, 2);
    const auto optimizer = variant.make({twice, pushed, twice});
    CHECK(optimizer->size() == 2);
    optimizer->parameters().push_back(pushed);
    take_steps(*optimizer, 1, 2);
    CHECK((same_bits(twice, once) && same_bits(pushed, once)));
  }
}

TEST_CASE("a 16-bit weight is the rounding of the float32 one that has the same gradients") {
  const ScalarType dtype = GENERATE(kBFloat16, kHalf);
  const Device device = GENERATE(Device(kCPU), Device(kSim, 0));
  for (const Variant& variant : variants()) {
    INFO(variant.name);
    const Tensor start = sample({2'500}, 99, 1, 2).to(device, dtype);
    const Tensor narrow = start.clone().requires_grad_(), wide = start.to(kFloat).requires_grad_();
    std::unique_ptr<Optimizer> optimizer;
    const auto restart = [&] { optimizer = variant.make({narrow, wide}); };
    restart();
    optimizer->param_groups()[0].options().set_lr(3e-3);
    const auto step = [&] {
      narrow.mutable_grad() = start, wide.mutable_grad() = start.to(kFloat);
      optimizer->step();
    };
    for (int i = 0; i < 30; ++i) step();
    CHECK((same_bits(narrow, wide.to(dtype)) && !narrow.equal(start)));

    // What the user writes counts, even through data(), and the other elements lose nothing. Nor does a load.
    narrow.data().slice(0, 1000, 1100).fill_(0.25), wide.data().slice(0, 1000, 1100).fill_(0.25);
    std::stringstream file;
    save(*optimizer, file);
    restart();
    load(*optimizer, file);
    for (int i = 0; i < 30; ++i) step();
    CHECK(same_bits(narrow, wide.to(dtype)));
  }
}

TEST_CASE("LBFGS's small steps move a 16-bit weight, from wherever the user puts it") {
  const Tensor w = constant({1, 1}).to(kBFloat16).requires_grad_();
  LBFGS optimizer({w}, LBFGSOptions(1e-3).max_iter(1));
  const auto descend_by_a_tenth = [&] {
    for (int step = 0; step < 100; ++step) descend(optimizer, [&] { return w.sum(); });
  };
  descend_by_a_tenth();
  CHECK(holds(w, {0.9, 0.9}, 0.003));
  w.data()[1] = 0.5;
  descend_by_a_tenth();
  CHECK(holds(w, {0.8, 0.4}, 0.003));
}

TEST_CASE("a step that a device has no room for changes nothing on any device") {
  const Device full(kSim, 2);
  const Tensors weights = {parameter_of({3}), parameter_of({3}, kBFloat16),
                           sample({1 << 21}).to(full, kBFloat16).requires_grad_()};
  Tensors before;
  for (const Tensor& w : weights) before.push_back(w.detach().cpu().clone()), w.mutable_grad() = w.detach().clone();
  Adam optimizer(weights, 0.5);
  empty_cache(full);
  sim::set_memory_budget(0, full);
  CHECK_THROWS_AS(optimizer.step(), OutOfMemoryError);
  sim::set_memory_budget(size_t{4} << 30, full);
  CHECK(optimizer.state().empty());
  for (size_t i = 0; i < weights.size(); ++i) CHECK(weights[i].cpu().equal(before[i]));
}

TEST_CASE("LBFGS takes its whole step back if the closure throws") {
  for (const auto& options : {LBFGSOptions(0.1), LBFGSOptions().line_search_fn("strong_wolfe")}) {
    const Tensor x = leaf({-1.2}), y = leaf({1});
    LBFGS optimizer({x, y}, options);
    descend(optimizer, [&] { return rosenbrock(x, y); });
    const Values before = {values_of(x)[0], values_of(y)[0]};
    const auto state = optimizer.state().begin()->second->clone();
    int calls = 0;
    CHECK_THROWS_AS(descend(optimizer, [&] { return ++calls < 5 ? rosenbrock(x, y) : x.view({2}); }), ShapeError);
    CHECK((holds(x, {before[0]}, 0) && holds(y, {before[1]}, 0) && *state == *optimizer.state().begin()->second));
  }
}

TEST_CASE("zero_grad(false) keeps the gradient's handle, and drops its history") {
  const Tensor w = leaf({1, 2});
  SGD optimizer({w}, 0.1);
  w.square().sum().backward({}, true, /*create_graph=*/true);
  const Tensor gradient = w.grad();
  optimizer.zero_grad(false);
  CHECK((gradient.is_same(w.grad()) && holds(gradient, {0, 0}) && !gradient.requires_grad()));
}

// On a simulated device the kernels run on one stream, so only the library's own bookkeeping could race.
TEST_CASE("threads train shared weights without locks") {
  const bool set_to_none = GENERATE(false, true), is_deep = GENERATE(false, true);
  const StandardError log;
  const Tensor shared = constant({1, 2}).to(Device(kSim, 0)).requires_grad_();
  std::atomic<int> errors = 0;
  const auto train = [&] {
    // Where backward needs the weight itself, each thread has its own handle to the memory.
    const Tensor w = is_deep ? shared.data().requires_grad_() : shared;
    SGD optimizer({w}, 1e-4);
    for (int step = 0; step < 300; ++step)
      errors += !error_of([&] {
                   optimizer.zero_grad(set_to_none);
                   (is_deep ? w.mul(w) : w).sum().backward();
                   optimizer.step();
                 }).empty();
  };
  { const std::jthread threads[] = {std::jthread(train), std::jthread(train), std::jthread(train)}; }
  CHECK(errors == 0);
  CHECK(values_of(shared)[0] < 1);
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

TEST_CASE("libtorch's layout holds the whole state, master copies included") {
  const Folder folder;
  std::vector<Variant> all = variants();
  all.push_back({"LBFGS", maker<LBFGS>(LBFGSOptions(0.1).max_iter(2)), nullptr});
  all.push_back({"Adam, decoupled", maker<Adam>(AdamOptions().decoupled_weight_decay(true)), nullptr});
  for (const Variant& variant : all) {
    INFO(variant.name);
    const Tensor w = parameter_of({9}, kBFloat16);
    const auto saved = variant.make({w}), loaded = variant.make({w});
    for (int step = 0; step < 2; ++step) descend(*saved, [&] { return w.square().sum(); });
    saved->param_groups()[0].options().set_lr(1.0 / 30);
    save(*saved, folder / "optimizer.pt");
    load(*loaded, folder / "optimizer.pt");
    CHECK(loaded->param_groups()[0].options() == saved->param_groups()[0].options());
    CHECK(*loaded->state().at(w.unsafeGetTensorImpl()) == *saved->state().at(w.unsafeGetTensorImpl()));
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
  CHECK_REFUSED(load(other_kind, file), FileError, "another kind of optimizer", "param_groups.0.momentum");
  CHECK((other_shape.state().empty() && other_shape.param_groups()[0].options().get_lr() == 0.1));
}

TEST_CASE("an option or a state that is not known is refused by name, unless no step depends on it") {
  for (const Variant& variant : variants()) {
    const auto optimizer = variant.make({parameter_of({3})});
    take_steps(*optimizer, 1, 1);
    const auto load_with = [&](const std::string& key, const IValue& value) {
      serialize::OutputArchive archive;
      optimizer->save(archive);
      archive.write(key, value);
      std::stringstream file;
      archive.save_to(file);
      load(*optimizer, file);
    };
    for (const std::string name : {"maximize", "cautious"}) {
      load_with("param_groups.0." + name, false);
      CHECK_REFUSED(load_with("param_groups.0." + name, true), FileError, name.c_str());
    }
    load_with("param_groups.0.fused", true), load_with("param_groups.0.initial_lr", 0.5);
    load_with("param_groups.0.name", std::string("head")), load_with("param_groups.0.correct_bias", true);
    CHECK_REFUSED(load_with("param_groups.0.correct_bias", false), FileError, "correct_bias");
    CHECK_REFUSED(load_with("param_groups.0.momentum_decay", 0.004), FileError, "momentum_decay", "0.004");
    CHECK_REFUSED(load_with("state.0.slow_buffer", sample({3})), FileError, "state.0.slow_buffer");
  }
}

TEST_CASE("Adam goes on from AdamW's file, and AdamW refuses a decay that is not decoupled") {
  const Tensor w = parameter_of({3});
  AdamW decoupled({w}, AdamWOptions(0.1).weight_decay(0.5));
  take_steps(decoupled, 1, 2);
  std::stringstream file, coupled;
  save(decoupled, file);
  const Tensor resumed = leaf(values_of(w));
  Adam adam({resumed});
  load(adam, file);
  take_steps(decoupled, 3, 4), take_steps(adam, 3, 4);
  CHECK(same_bits(resumed, w));
  save(Adam({w}, AdamOptions().weight_decay(0.5)), coupled);
  CHECK_REFUSED(load(decoupled, coupled), FileError, "decoupled_weight_decay");
}

namespace {

// A word spells a list of parameters, a letter for each: `v` to `z` are vectors and the rest matrices. A capital is
// frozen, and `-` is the stale tensor of a matrix that was replaced.
struct Spelled {
  Tensor& operator[](char letter) {
    Tensor& tensor = tensors[letter];
    if (!tensor.defined())
      tensor = sample(std::tolower(letter) >= 'v' ? Dims{2} : Dims{3, 2}, letter).requires_grad_(!std::isupper(letter));
    return tensor;
  }
  Tensors list(std::string_view word) {
    Tensors all;
    for (const char letter : word) all.push_back(letter == '-' ? parameter_of({3, 2}) : (*this)[letter]);
    return all;
  }
  // `y` and `z` have the same gradients, as a recurrent layer's two biases do.
  void train(Optimizer& optimizer) {
    descend(optimizer, [&] {
      Tensor loss = constant({0}).sum();
      for (const auto& [letter, tensor] : tensors)
        if (letter != 'z')
          loss = loss.add((letter == 'y' ? tensor.add((*this)['z']) : tensor).mul(letter / 50.0).cos().sum());
      return loss;
    });
  }

  std::map<char, Tensor> tensors;
};

// Saves a run that lists `then`, repeats included, and goes on with one that lists `now`.
bool resumes(const Make& make, std::string_view then, std::string_view now) {
  Spelled unbroken, resumed;
  const auto first = make({unbroken[then[0] == '-' ? now[0] : then[0]]});
  first->parameters() = unbroken.list(then);
  unbroken.train(*first), unbroken.train(*first);
  std::stringstream file;
  save(*first, file);
  for (const auto& [letter, tensor] : unbroken.tensors) resumed[letter].data().copy_(tensor.detach());
  const auto second = make(resumed.list(now));
  load(*second, file);
  unbroken.train(*first), resumed.train(*second);
  return std::ranges::all_of(now, [&](char letter) { return resumed[letter].allclose(unbroken[letter], 1e-9); });
}

}  // namespace

TEST_CASE("a file that counts stale or repeated tensors gives each parameter its own state") {
  for (const Variant& variant : variants()) {
    for (const auto& [then, now] : {std::pair("va-w", "vaw"),
                                    {"avb-", "avb"},
                                    {"-vaw", "avw"},
                                    {"-vaw", "avaw"},
                                    {"--va", "av"},
                                    {"avavbw", "avbw"},
                                    {"avavbw", "avavbw"},
                                    {"av-wbx", "avwbx"},
                                    {"aB-Vw", "aBVw"},
                                    {"AbV-w", "AbVw"},
                                    {"-Bva", "aBv"},
                                    {"ayz-w", "ayzw"},
                                    {"-ba", "aba"}}) {
      INFO(variant.name << ": " << then << " as " << now);
      CHECK(resumes(variant.make, then, now));
    }
  }
  const Make adam = maker<Adam>(AdamOptions(0.1)), lbfgs = maker<LBFGS>(LBFGSOptions(0.1).max_iter(3));
  CHECK_REFUSED(resumes(adam, "-ba", "ab"), FileError, "not clear", "parameter 0", "in every place");
  CHECK_REFUSED(resumes(adam, "avb", "av"), FileError, "3 parameters in group 0", "do not account");
  CHECK((resumes(lbfgs, "va-w", "vaw") && resumes(lbfgs, "aB-w", "aBw") && resumes(lbfgs, "-vaw", "avaw")));
  CHECK_REFUSED(resumes(lbfgs, "-vaw", "avw"), FileError, "not clear");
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
  const Tensors removed = optimizer.param_groups()[2].params();
  optimizer.param_groups().pop_back();
  optimizer.add_parameters(removed);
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

namespace {

using Plateau = ReduceLROnPlateauScheduler;

// A schedule of any class, and what it multiplies the rate by after a number of steps.
struct Scheduled {
  std::shared_ptr<serialize::Stateful> state;
  std::function<void()> step;
};
struct Plan {
  std::function<Scheduled(Optimizer&)> make;
  double (*factor)(int steps);
};

template <class Schedule, class... Arguments>
auto planned(Arguments... arguments) {
  return [=](Optimizer& optimizer) -> Scheduled {
    const auto schedule = std::make_shared<Schedule>(optimizer, arguments...);
    if constexpr (std::is_same_v<Schedule, Plateau>)
      return {schedule, [=] { schedule->step(-3); }};
    else
      return {schedule, [=] { schedule->step(); }};
  };
}

std::vector<Plan> plans() {
  return {
      {planned<StepLR>(2U, 0.5), [](int n) { return std::pow(0.5, std::max(n - 1, 0) / 2); }},
      {planned<Plateau>(Plateau::min, 0.25F, 2), [](int n) { return std::pow(0.25, std::max(n - 1, 0) / 3); }},
      {planned<WarmupLR>(3U), [](int n) { return std::min(n + 1, 3) / 3.0; }},
      {planned<CosineAnnealingLR>(6U, 0.03), [](int n) { return 0.55 + 0.45 * std::cos(M_PI * std::min(n, 6) / 6); }},
      {planned<LambdaLR>([](unsigned n) { return n % 5 / 4.0; }), [](int n) { return n % 5 / 4.0; }},
  };
}

double rate_of(const Optimizer& optimizer) { return optimizer.param_groups()[0].options().get_lr(); }

template <class Part>
std::string saved(const Part& part) {
  std::stringstream file;
  save(part, file);
  return file.str();
}

template <class Part>
void restore(Part& part, const std::string& bytes) {
  load(part, bytes.data(), bytes.size());
}

}  // namespace

TEST_CASE("every two schedules, and a rate set by hand, multiply") {
  for (const Plan& a : plans()) {
    for (const Plan& b : plans()) {
      SGD optimizer({leaf({1})}, 0.3);
      const Scheduled first = a.make(optimizer), second = b.make(optimizer);
      Values rates, expected;
      for (int n = 0; n < 9; ++n, first.step(), second.step()) {
        if (n == 2) optimizer.param_groups()[0].options().set_lr(7 * rate_of(optimizer));
        rates.push_back(rate_of(optimizer));
        expected.push_back(0.3 * a.factor(n) * b.factor(n) * (n < 2 ? 1 : 7));
      }
      CHECK(close(rates, expected));
    }
  }
}

TEST_CASE("a run resumes with the same rates in whichever order its parts are made and loaded") {
  // A capital makes a schedule, a small letter loads it, and `o` loads the optimizer.
  const std::string_view order = GENERATE("ABoab", "ABbao", "AaoBb", "oAaBb", "oABba", "AoBab", "ABab");
  for (const Plan& a : plans()) {
    for (const Plan& b : plans()) {
      for (const int stop : {0, 2, 5}) {
        SGD unbroken({leaf({1})}, 0.3), resumed({leaf({1})}, 9);
        const Scheduled before[] = {a.make(unbroken), b.make(unbroken)};
        for (int n = 0; n < stop; ++n) before[0].step(), before[1].step();
        if (stop == 2) unbroken.param_groups()[0].options().set_lr(0.011);
        Scheduled after[2];
        for (const char letter : order) {
          if (letter == 'o')
            restore(resumed, saved(unbroken));
          else if (letter < 'a')
            after[letter - 'A'] = (letter == 'A' ? a : b).make(resumed);
          else
            restore(*after[letter - 'a'].state, saved(*before[letter - 'a'].state));
        }
        Values rates, expected;
        for (int n = 0; n < 4; ++n, before[0].step(), before[1].step(), after[0].step(), after[1].step())
          rates.push_back(rate_of(resumed)), expected.push_back(rate_of(unbroken));
        INFO(order << " after " << stop);
        CHECK(rates == expected);
      }
    }
  }
}

TEST_CASE("a schedule's file without rates takes them from the optimizer's, or else from its own course") {
  // As format version 1 wrote a warm-up of four steps from 8, after one of them.
  serialize::OutputArchive archive;
  archive.write("step_count", int64_t{1}), archive.write("base_lrs", Values{8});
  std::stringstream file;
  archive.save_to(file);
  for (const std::string_view order : {"Aoa", "Aao", "oAa", "Aa"}) {
    SGD optimizer({leaf({1})}, 9);
    std::optional<WarmupLR> warmup;
    for (const char letter : order) {
      if (letter == 'A') warmup.emplace(optimizer, 4);
      if (letter == 'a') restore(*warmup, file.str());
      if (letter == 'o') restore(optimizer, saved(SGD({leaf({1})}, 2)));  // A plateau has halved it.
    }
    const double cut = order == "Aa" ? 1 : 0.5;
    CHECK(rate_of(optimizer) == 4 * cut);
    warmup->step();
    CHECK(rate_of(optimizer) == 6 * cut);
  }
}

TEST_CASE("a schedule that is left out of a load never takes the rate above its peak") {
  SGD optimizer({leaf({1})}, 8);
  CosineAnnealingLR replayed(optimizer, 4, 0, 2);
  restore(optimizer, saved(SGD({leaf({1})}, 4)));
  for (int step = 0; step < 3; ++step) replayed.step();
  CHECK(close({rate_of(optimizer)}, Values{4}));

  SGD other({leaf({1})}, 8), earlier({leaf({1})}, 2);
  WarmupLR warmup(other, 100);
  Plateau plateau(other);
  restore(other, saved(earlier)), restore(plateau, saved(Plateau(earlier)));
  for (int step = 0; step < 100; ++step) warmup.step();
  CHECK(rate_of(other) == 2);
}

TEST_CASE("schedules follow one another, and take in later groups") {
  SGD optimizer({leaf({1})}, 8);
  CosineAnnealingLR first(optimizer, 2);
  first.step(), first.step();
  optimizer.param_groups()[0].options().set_lr(3);
  first.step();
  CHECK(rate_of(optimizer) == 3);
  CosineAnnealingLR second(optimizer, 2, 1);
  optimizer.add_param_group(group_of(leaf({1}), SGDOptions(5)));
  second.step();
  CHECK(close(second.get_current_lrs(), {2, 3}));
  second.step();
  CHECK(second.get_current_lrs() == Values{1, 1});
}

TEST_CASE("a negative metric that stands still is a plateau, and one that improves is not") {
  for (const auto mode : {Plateau::min, Plateau::max}) {
    SGD optimizer({leaf({1})}, 8);
    Plateau schedule(optimizer, mode, 0.5, 0);
    schedule.step(-3), schedule.step(-3);
    CHECK(rate_of(optimizer) == 4);
    schedule.step(mode == Plateau::min ? -4 : -2);
    CHECK(rate_of(optimizer) == 4);
  }
}

TEST_CASE("a plateau lowers the rate after its patience, its cooldown, and no further than its floor") {
  SGD optimizer({leaf({1})}, 8);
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

TEST_CASE("the scaler unscales a gradient that optimizers share once for each backward") {
  const Tensor w = leaf({0});
  SGD first({w}, 1), second({w}, 1);
  GradScaler scaler;
  scaler.scale(w.mul(4).sum()).backward();
  scaler.unscale_(first);
  w.grad().mul_(0.5);
  CHECK((scaler.step(first) && scaler.step(second) && holds(w, {-4}, 0)));
  scaler.update();

  const Tensor losses[] = {scaler.scale(w.sum()), scaler.scale(w.mul(2).sum())};
  first.zero_grad(false), losses[0].backward(), scaler.step(first);
  second.zero_grad(false), losses[1].backward(), scaler.step(second);
  CHECK(holds(w, {-7}, 0));
}

TEST_CASE("the scaler's step that fails leaves the gradients scaled, and can be repeated") {
  const Tensor w = leaf({0});
  SGD optimizer({w}, 1);
  GradScaler scaler;
  scaler.scale(w.sum()).backward();
  optimizer.param_groups()[0].set_options(std::make_unique<AdamOptions>());
  CHECK_THROWS_AS(scaler.step(optimizer), TypeError);
  CHECK(holds(w.grad(), {65536}, 0));
  optimizer.param_groups()[0].set_options(std::make_unique<SGDOptions>(1));
  CHECK((scaler.step(optimizer) && holds(w, {-1}, 0)));
}
