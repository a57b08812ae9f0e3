#include <climits>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <sstream>

#include "pullback/allocator/accelerator.h"
#include "pullback/allocator/memory.h"
#include "pullback/engine/ivalue.h"
#include "pullback/ops/ops.h"
#include "pullback/train/io/checkpoint.h"
#include "pullback/train/nn/containers.h"
#include "pullback/train/nn/linear.h"
#include "pullback/train/nn/normalization.h"
#include "pullback/train/optim/optim.h"
#include "support/standard_error.h"
#include "support/testing.h"

using namespace pullback;
using namespace pullback::serialize;
using namespace testing;

namespace {

using Names = std::vector<std::string>;
using Named = std::map<std::string, Tensor>;

std::string bytes_of(const auto& value) {
  std::ostringstream file;
  save(value, file);
  return file.str();
}

LoadReport load_bytes(auto& value, const std::string& bytes, const LoadOptions& options = {}) {
  return load(value, bytes.data(), bytes.size(), options);
}

// Square layers without a bias, each filled with one value.
nn::Sequential layers(const Values& values, int64_t width = 1) {
  nn::Sequential net;
  for (const double value : values) {
    const nn::Linear layer(nn::LinearOptions(width, width).bias(false));
    layer->weight.detach().fill_(value);
    net->push_back(layer);
  }
  return net;
}

Tensor& weight(const nn::Sequential& net, size_t position) {
  return net->children()[position]->as<nn::Linear>()->weight;
}

Values firsts(const nn::Module& module) {
  Values values;
  for (const auto& [name, tensor] : module.state_dict()) values.push_back(tensor.flatten()[0].item<double>());
  return values;
}

struct Budget {
  explicit Budget(size_t bytes) { empty_cache(Device("sim:0")), sim::set_memory_budget(bytes); }
  ~Budget() { sim::set_memory_budget(size_t{4} << 30); }
};

// Sets TMPDIR while it lives.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const std::string& path) { setenv("TMPDIR", path.c_str(), 1); }
  ~TemporaryFolder() { outer_.empty() ? unsetenv("TMPDIR") : setenv("TMPDIR", outer_.c_str(), 1); }

 private:
  std::string outer_ = std::getenv("TMPDIR") ? std::getenv("TMPDIR") : "";
};

// Reads a number and tensors of its own, and changes its weight.
struct Doubling : nn::Module {
  explicit Doubling(int64_t value) : age(value), noted(constant({0}) + value) { weight.detach().fill_(value); }
  void save(OutputArchive& archive) const override {
    Module::save(archive);
    archive.write("age", age);
    archive.write("noted", noted);
  }
  void load(InputArchive& archive) override {
    Module::load(archive);
    seen = values_of(weight)[0];
    weight.detach().mul_(2);
    IValue number;
    Tensor read;
    archive.read("age", number);
    archive.read("noted", read);
    archive.try_read("unsaved", unsaved);
    age = number.toInt();
    noted.copy_(read);
    if (age == 13) throw std::runtime_error("unlucky");
  }
  Values state() const {
    return {values_of(weight)[0], static_cast<double>(age), values_of(noted)[0], values_of(unsaved)[0]};
  }

  Tensor weight = register_parameter("weight", constant({0}));
  int64_t age;
  Tensor noted, unsaved = constant({-1});
  double seen = 0;
};

}  // namespace

TEST_CASE("a tied weight loads from where it was registered, whichever side of it the stale entry lies") {
  for (const size_t owner : {0, 1}) {
    const size_t assigned = 1 - owner;
    nn::Sequential net = layers({0, 0});
    weight(net, assigned) = weight(net, owner);
    const auto copy = net->clone();
    Named file{{std::to_string(owner) + ".weight", full({1, 1}, 2.0)},
               {std::to_string(assigned) + ".weight", full({7}, 9.0)}};
    load_bytes(net, bytes_of(file), LoadMode::Strict);
    copy->load_state_dict(file);
    CHECK((firsts(*net) == Values{2, 2} && firsts(*copy) == Values{2, 2}));

    for (const size_t only : {0, 1}) {
      load_bytes(net, bytes_of(Named{{std::to_string(only) + ".weight", full({1, 1}, 5.0 + only)}}), LoadMode::Strict);
      CHECK(firsts(*net) == Values(2, 5.0 + only));
    }
  }
}

TEST_CASE("a file may lack a batch norm's counter, and what an assignment added") {
  nn::BatchNorm1d norm(1);
  norm->num_batches_tracked.fill_(3);
  const Named file{{"weight", ones({1})}, {"bias", ones({1})}, {"running_mean", ones({1})}, {"running_var", ones({1})}};
  CHECK(load_bytes(norm, bytes_of(file), LoadMode::Strict).missing.empty());
  CHECK(firsts(*norm) == Values{1, 1, 1, 1, 3});

  nn::Sequential net = layers({0});
  net[0]->as<nn::Linear>()->bias = ones({1}).requires_grad_();
  const StandardError log;
  CHECK(load_bytes(net, bytes_of(layers({4}))).missing == Names{"0.bias"});
  CHECK((firsts(*net) == Values{4, 1} && mentions(log.text(), {"0.bias"})));
}

TEST_CASE("a load error leads with a count and the remedy, and lists three names") {
  nn::Sequential net = layers(Values(40, 1));
  nn::Module wrapped;
  wrapped.register_module("module", net);
  const std::string error = error_of([&] { load_bytes(net, bytes_of(wrapped)); });
  INFO(error);
  CHECK(mentions(error.substr(0, error.find('\n')), {"40 missing, 40 surplus", "prefix(\"module.\")"}));
  CHECK((mentions(error, {"\"2.weight\" and 37 more"}) && !mentions(error, {"3.weight"})));
}

TEST_CASE("a load onto a device that fills up changes nothing, in a module or in a checkpoint") {
  struct Run {
    explicit Run(double value) : net(layers(Values(6, value), 1024)), best(constant({value})), epoch(value) {
      all.add("best", best).add("optimizer", optimizer).add("net", net).add("epoch", epoch);
    }
    nn::Sequential net;
    Tensor best;
    double epoch;
    optim::SGD optimizer{net->parameters(), epoch};
    Checkpoint all;
  } saved(2), run(1);
  const Tensor grad = weight(run.net, 0).mutable_grad() = ones({1024, 1024});
  const Device device("sim:0");
  {
    const Budget budget(22 << 20);
    CHECK_REFUSED(load_bytes(run.net, bytes_of(saved.net), device), OutOfMemoryError, "sim:0");
    CHECK_REFUSED(load_bytes(run.all, bytes_of(saved.all), device), OutOfMemoryError, "sim:0");
  }
  for (const Tensor& parameter : run.net->parameters()) CHECK(parameter.is_cpu());
  CHECK((firsts(*run.net) == Values(6, 1) && weight(run.net, 0).grad().is_same(grad) && grad.is_cpu()));
  CHECK((run.best.is_cpu() && holds(run.best, {1}) && run.epoch == 1));
  CHECK(run.optimizer.param_groups()[0].options().get_lr() == 1);

  load_bytes(run.all, bytes_of(saved.all), device);
  CHECK((firsts(*run.net) == Values(6, 2) && weight(run.net, 0).grad().device() == device));
}

TEST_CASE("a module that does not fit a device stays as it was") {
  const Device device("sim:0");
  nn::Sequential net = layers({1, 2, 3, 4}, 2048);
  const Tensor grad = weight(net, 0).mutable_grad() = ones({2048, 2048});
  const auto is = [&](Device place, ScalarType dtype) {
    const auto fits = [&](const Tensor& tensor) { return tensor.device() == place && tensor.scalar_type() == dtype; };
    return std::ranges::all_of(net->parameters(), fits) && fits(weight(net, 0).grad()) &&
           firsts(*net) == Values{1, 2, 3, 4};
  };
  {
    const Budget three_weights(50 << 20);
    CHECK_REFUSED(net->to(device), OutOfMemoryError, "sim:0");
    CHECK((is(kCPU, kFloat) && weight(net, 0).grad().is_same(grad) && memory_stats(device).in_use == 0));
  }
  const Budget nine_weights(146 << 20);
  net->to(device);
  CHECK_REFUSED(net->to(kDouble), OutOfMemoryError, "sim:0");
  CHECK(is(device, kFloat));

  // There is room for a tensor and its gradient in both dtypes, but not for the whole module.
  const Budget tight(102 << 20);
  net->to(kHalf);
  CHECK(is(device, kHalf));
}

TEST_CASE("a load into a full device converts on the CPU") {
  nn::Sequential half = layers({3, 4}, 1024), net = layers({0, 0}, 1024);
  half->to(kHalf);
  net->to(Device("sim:0"));
  {
    const Budget budget(1);
    load_bytes(net, bytes_of(half));
  }
  CHECK(firsts(*net) == Values{3, 4});
}

TEST_CASE("a large load, beside an override, allocates no second copy of the weights") {
  nn::Sequential net = layers({1, 2, 3}, 2048);
  net->register_module("small", std::make_shared<Doubling>(1));
  const std::string file = bytes_of(net);
  reset_peak_memory(kCPU);
  const auto before = memory_stats(kCPU).peak;
  load_bytes(net, file);
  CHECK(memory_stats(kCPU).peak - before < 1 << 20);
}

TEST_CASE("a source that fails at any read changes nothing") {
  const std::string file = bytes_of(layers({4, 5, 6}));
  nn::Sequential net = layers({1, 2, 3});
  int allowed = 0;
  for (;; ++allowed) {
    int reads = 0;
    const auto read = [&](uint64_t position, void* to, size_t count) -> size_t {
      return reads++ < allowed ? file.copy(static_cast<char*>(to), count, position) : 0;
    };
    if (error_of([&] { load(net, read, [&] { return file.size(); }); }).empty()) break;
    REQUIRE(firsts(*net) == Values{1, 2, 3});
  }
  CHECK((allowed > 3 && firsts(*net) == Values{4, 5, 6}));
}

TEST_CASE("a source that fails at its last read leaves a large module as it was, or else says that it may not be") {
  const std::string file = bytes_of(layers({4, 5, 6}, 2048));
  const Device device = GENERATE(Device(kCPU), Device("sim:0"));
  nn::Sequential net = layers({1, 2, 3}, 2048);
  net->to(device);
  int reads = 0, allowed = INT_MAX;
  const auto read = [&](uint64_t position, void* to, size_t count) -> size_t {
    return reads++ < allowed ? file.copy(static_cast<char*>(to), count, position) : 0;
  };
  const auto load_net = [&] { reads = 0, load(net, read, [&] { return file.size(); }); };
  weight(net, 1).set_data(weight(net, 1).detach().t());
  load_net();
  allowed = reads - 1;

  const Tensor earlier = rand({3, 2048, 2048});
  for (const int index : {0, 1, 2}) weight(net, index).detach().copy_(earlier[index]);
  {
    const TemporaryFolder here(std::filesystem::current_path());
    CHECK_FALSE(mentions(error_of(load_net), {"overwritten"}));
  }
  for (const int index : {0, 1, 2}) CHECK(weight(net, index).cpu().equal(earlier[index]));

  const TemporaryFolder nowhere("/nonexistent");
  CHECK_REFUSED(load_net(), FileError, "may have been overwritten");
  allowed = INT_MAX;
  load_net();
  CHECK(firsts(*net) == Values{4, 5, 6});
}

TEST_CASE("an override finds its weights in every mode, and a failure undoes all that it did") {
  struct Net : nn::Module {
    Net(int64_t first, int64_t last)
        : plain(register_module("plain", layers({static_cast<double>(first)}))),
          early(register_module("early", std::make_shared<Doubling>(first))),
          late(register_module("late", std::make_shared<Doubling>(last))) {}
    nn::Sequential plain;
    std::shared_ptr<Doubling> early, late;
  } net(1, 2);
  const auto is_as_it_was = [&] {
    return firsts(*net.plain) == Values{1} && net.early->state() == Values{1, 1, 1, -1} &&
           net.late->state() == Values{2, 2, 2, -1};
  };
  Net unlucky(5, 13);
  unlucky.late->register_buffer("unsaved", constant({7}));
  CHECK(error_of([&] { load_bytes(net, bytes_of(unlucky)); }) == "unlucky");
  CHECK(is_as_it_was());

  int epoch = 3;
  Checkpoint saved, run;
  saved.add("epoch", epoch).add("net", unlucky);
  run.add("epoch", epoch).add("net", net);
  const std::string checkpoint = bytes_of(saved);
  epoch = 0;
  CHECK(error_of([&] { load_bytes(run, checkpoint); }) == "unlucky");
  CHECK((is_as_it_was() && epoch == 0));

  Net shorter(5, 6);
  shorter.unregister_module("plain");
  CHECK_REFUSED(load_bytes(net, bytes_of(shorter)), FileError, "1 missing");
  CHECK(is_as_it_was());
  const StandardError log;
  load_bytes(net, bytes_of(shorter), LoadMode::Lenient);
  CHECK((net.early->seen == 5 && net.late->state() == Values{12, 6, 6, -1}));
  load_bytes(net, bytes_of(Net(7, 8)), LoadMode::Strict);
  CHECK((net.late->seen == 8 && firsts(*net.plain) == Values{7}));
}

TEST_CASE("a checkpoint undoes a part of the user's that loads in place, or that holds a module") {
  struct Average {
    void save(OutputArchive& archive) const { archive << net, archive.write("sum", sum); }
    void load(InputArchive& archive) {
      Tensor read;
      archive >> net;
      archive.read("sum", read);
      sum.copy_(read);
      seen = firsts(*net)[0];
    }
    nn::Sequential net;
    Tensor sum;
    double seen = 0;
  } saved{layers({5}), constant({5})}, average{layers({1}), constant({1})};
  nn::Sequential absent = layers({0});
  Checkpoint from, to;
  from.add("average", saved);
  to.add("average", average);
  CHECK_REFUSED(load_bytes(Checkpoint(to).add("net", absent), bytes_of(from)), FileError, "net.0.weight");
  CHECK((firsts(*average.net) == Values{1} && holds(average.sum, {1}) && average.seen == 1));
  load_bytes(to, bytes_of(from));
  CHECK((holds(average.sum, {5}) && average.seen == 5));
}

TEST_CASE("a state dict shares the module's memory, in PyTorch's order, and goes through a file") {
  const nn::Sequential net(nn::BatchNorm1d(1), nn::Linear(1, 1));
  const nn::StateDict state = net->state_dict();
  CHECK(state.keys() ==
        Names{"0.weight", "0.bias", "0.running_mean", "0.running_var", "0.num_batches_tracked", "1.weight", "1.bias"});
  CHECK((state["1.weight"].is_alias_of(weight(net, 1)) && !state.at("1.weight").requires_grad()));
  nn::StateDict ordered;
  load_bytes(ordered, bytes_of(state));
  CHECK(ordered.keys() == state.keys());
  Named sorted;
  load_bytes(sorted, bytes_of(state));
  nn::Sequential other(nn::BatchNorm1d(1), nn::Linear(1, 1));
  other->to(Device("sim:0"), kDouble);
  other->load_state_dict(sorted);
  CHECK((firsts(*other) == firsts(*net) && weight(other, 1).is_sim() && weight(other, 1).requires_grad()));

  Doubling target(1);
  target.load_state_dict(Doubling(4).state_dict());
  CHECK(target.state() == Values{8, 1, 4, -1});
}

TEST_CASE("load_state_dict is strict unless told otherwise, and all or nothing") {
  nn::Sequential net = layers({1, 2});
  const Named partial{{"0.weight", full({1, 1}, 5.0)}, {"extra", ones({1})}};
  CHECK_REFUSED(net->load_state_dict(partial), ValueError, "1 missing, 1 surplus", "strict = false", "\"extra\"");
  CHECK_REFUSED(net->load_state_dict({{"0.weight", ones({1, 1})}, {"1.weight", ones({2})}}, false), ValueError,
                "\"1.weight\" is float32 [2]");
  CHECK_REFUSED(net->load_state_dict({{"0.weight", Tensor()}}, false), ValueError, "None");
  CHECK(firsts(*net) == Values{1, 2});
  const StandardError log;
  const auto [missing, unexpected] = net->load_state_dict(partial, false);
  CHECK((missing == Names{"1.weight"} && unexpected == Names{"extra"} && firsts(*net) == Values{5, 2}));
  CHECK((net->load_state_dict(Named(), false).missing_keys.size() == 2 && log.text().empty()));
}

TEST_CASE("a module takes its own state dict, edited") {
  nn::Sequential net = layers({1, 2}, 2);
  weight(net, 0).detach()[0][1].fill_(7);
  nn::StateDict state = net->state_dict();
  std::swap(state["0.weight"], state["1.weight"]);
  net->load_state_dict(state);
  CHECK(firsts(*net) == Values{2, 1});
  net->load_state_dict({{"1.weight", weight(net, 1).t()}}, false);
  CHECK(holds(weight(net, 1), {1, 1, 7, 1}));

  weight(net, 1) = weight(net, 0);
  for (const size_t edited : {0, 1}) {
    state = net->state_dict();
    state[edited].value() = full({2, 2}, 8.0 + edited);
    net->load_state_dict(state);
    CHECK(firsts(*net) == Values(2, 8.0 + edited));
  }
}
