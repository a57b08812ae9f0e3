#include <dlpack/dlpack.h>
#include <sys/resource.h>

#include <cmath>
#include <csignal>

#include "pullback/allocator/memory.h"
#include "pullback/core/internal/allocation_faults.h"
#include "pullback/engine/ivalue.h"
#include "pullback/train/io/checkpoint.h"
#include "pullback/train/io/dlpack.h"
#include "pullback/train/optim/optim.h"
#include "support/folder.h"
#include "support/standard_error.h"
#include "support/testing.h"

using namespace pullback;
using namespace pullback::serialize;
using namespace testing;

namespace {

using Tensors = std::vector<Tensor>;
using Named = std::map<std::string, Tensor>;

struct Layer : nn::Module {
  explicit Layer(double value, int64_t width = 2)
      : weight(register_parameter("weight", constant(Values(width, value)))),
        count(register_buffer("count", constant({value}).to(kLong))) {}
  Tensor weight, count;
};

struct Net : nn::Module {
  explicit Net(double value, int64_t head_width = 2)
      : body(register_module("body", std::make_shared<Layer>(value))),
        head(register_module("head", std::make_shared<Layer>(value + 1, head_width))) {}
  Values values() const { return {values_of(body->weight)[1], values_of(body->count)[0], values_of(head->weight)[0]}; }
  std::shared_ptr<Layer> body, head;
};

std::string bytes_of(const auto& value) {
  std::ostringstream file;
  save(value, file);
  return file.str();
}

LoadReport load_bytes(auto& value, const std::string& bytes, const LoadOptions& options = {}) {
  return load(value, bytes.data(), bytes.size(), options);
}

std::string safetensors(const std::string& header, size_t data_bytes) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + std::string(data_bytes, '\2');
}

}  // namespace

TEST_CASE("tensors of every dtype and layout come back bit for bit, through paths and streams") {
  const Tensor grid = constant({NAN, -INFINITY, -0.0, 1e-320, 3, 0.1}, {2, 3});
  Tensors saved = {grid.t(),       grid.select(1, 2), grid[1][1].expand({2, 2}), grid[0][0],
                   sample({0, 3}), leaf({1}),         sample({300, 300})};
  for (const ScalarType dtype : {kBool, kByte, kChar, kUInt16, kShort, kInt, kLong, kHalf, kBFloat16, kFloat})
    saved.push_back(constant({0, 1, 99}).to(dtype));
  const Folder folder;
  save(saved, folder / "tensors");
  CHECK(read_file(folder / "tensors") == bytes_of(saved));
  Tensors from_path, from_stream;
  load(from_path, folder / "tensors");
  load(from_stream, *std::make_unique<std::ifstream>(folder / "tensors"));
  REQUIRE((from_path.size() == saved.size() && from_stream.size() == saved.size()));
  for (size_t i = 0; i < saved.size(); ++i) {
    INFO(i);
    CHECK((same_bits(from_path[i], saved[i]) && same_bits(from_stream[i], saved[i])));
    CHECK(from_path[i].requires_grad() == saved[i].requires_grad());
    Tensor array;
    save_npy(saved[i], folder / "array.npy");
    load(array, folder / "array.npy");
    CHECK(same_bits(array, saved[i].scalar_type() == kBFloat16 ? saved[i].to(kFloat) : saved[i]));
  }
  CHECK(folder.count() == 2);
}

TEST_CASE("a tensor keeps its identity and its device, unless another is asked for") {
  const Device sim(kSim, 0);
  Tensor target = constant({0}).to(sim), fresh;
  const Tensor handle = target;
  const std::string file = bytes_of(constant({1, 2}).to(sim));
  load_bytes(target, file);
  load_bytes(fresh, file);
  CHECK((holds(handle, {1, 2}) && handle.device() == sim && fresh.is_cpu()));
  Net net(0);
  load_bytes(net, bytes_of(Net(5)), sim);
  CHECK((net.values() == Values{5, 5, 6} && net.head->weight.device() == sim && net.head->weight.requires_grad()));
}

TEST_CASE("archives hold values, nested archives and notes") {
  const std::string odd_text("\"q\\\n\xff\0", 6);
  OutputArchive out, inner, empty;
  inner.write("rate", -INFINITY);
  inner.write("a.b", Tensors{constant({1}), constant({2})});
  out.write("step", INT64_MIN);
  out.write("inner \"ü\"", inner);
  out.write("empty", empty);
  out.write("dotted.name", constant({3}));
  out.write("text", "replaced");
  out.write("text", odd_text);
  out.write("reals", std::vector<double>{0.1, 5e-324});
  out.set_metadata("note", "a \"note\"");
  InputArchive in, nested;
  {
    std::stringstream file;
    out.save_to(file);
    in.load_from(file);
  }
  CHECK(in.keys() == std::vector<std::string>{"step", "inner \"ü\"", "empty", "dotted.name", "text", "reals"});
  CHECK((in.metadata("note") == "a \"note\"" && in.metadata("pullback.version") == "1"));
  const auto value_of = [](InputArchive& archive, const char* key) {
    IValue value;
    archive.read(key, value);
    return value;
  };
  CHECK((value_of(in, "step").toInt() == INT64_MIN && value_of(in, "text").toStringRef() == odd_text));
  CHECK(value_of(in, "reals").toDoubleVector() == std::vector<double>{0.1, 5e-324});
  CHECK((in.try_read("empty", nested) && nested.keys().empty() && !in.try_read("absent", nested)));
  in.read("inner \"ü\"", nested);
  CHECK(
      (value_of(nested, "rate").toDouble() == -INFINITY && holds(value_of(nested, "a.b").toTensorVector().at(1), {2})));

  Tensor tensor;
  int small = 7;
  std::string text = "kept";
  CHECK_REFUSED(in.read("absent", tensor), FileError, "\"absent\"", "It holds \"step\"");
  CHECK_REFUSED(in.read("text", tensor), FileError, "a tensor is needed");
  CHECK_REFUSED(in.read({{"text", text}, {"step", small}}), FileError, "range");
  CHECK(text == "kept");
  CHECK_REFUSED(bytes_of(Named{{"\xff", tensor}}), ValueError, "UTF-8");
}

TEST_CASE("no truncation and no flipped bit gets past a load") {
  const std::string whole = bytes_of(Net(5));
  Net net(0);
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string flipped = whole;
    flipped[i] = static_cast<char>(flipped[i] ^ 1 << i % 8);
    INFO("byte " << i);
    CHECK_THROWS_AS(load_bytes(net, flipped), FileError);
    CHECK_REFUSED(load_bytes(net, whole.substr(0, i)), FileError, "truncated");
  }
  CHECK(net.values() == Values{0, 0, 1});
}

TEST_CASE("a load that runs out of memory says so, and does not blame the file") {
  static int64_t allowed;
  std::stringstream file;
  save(Named{{"a", sample({3, 2})}, {"b", sample({5})}}, file);
  const std::string bytes = file.str();
  Named loaded;
  int64_t refusals = 0;
  for (; loaded.empty(); ++refusals) {
    empty_cache(kCPU);
    allowed = refusals;
    allocation_faults::choose_with([]() noexcept { return allowed-- <= 0; });
    const std::string error = error_of([&] { load(loaded, bytes.data(), bytes.size()); });
    allocation_faults::choose_with(nullptr);
    INFO(error);
    REQUIRE(!mentions(error, {"damaged"}));
    REQUIRE(loaded.size() == (error.empty() ? 2 : 0));
  }
  CHECK(refusals > 2);
}

TEST_CASE("a safetensors header is checked against its file") {
  const auto one = [](const std::string& dtype, const std::string& shape, const std::string& place) {
    return R"({"x":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" + place + "}}";
  };
  Tensor tensor;
  load_bytes(tensor, safetensors(one("BOOL", "[2]", "[0,2]"), 2));
  CHECK(holds(tensor.view(kByte), {1, 1}));
  const std::pair<std::string, const char*> cases[] = {
      {safetensors(one("F32", "[1000000000000]", "[0,4]"), 4), "truncated"},
      {safetensors(one("F32", "[4611686018427387904,8]", "[0,0]"), 0), "impossible"},
      {safetensors(one("F32", "[-1]", "[0,4]"), 4), "impossible"},
      {safetensors(one("F32", "[1.5]", "[0,4]"), 4), "integer"},
      {safetensors(one("F32", "[2]", "[0,4]"), 4), "has 4 bytes"},
      {safetensors(one("F32", "[1]", "[4,8]"), 8), "does not start"},
      {safetensors(one("F32", "[1]", "[0,4]"), 5), "follow"},
      {safetensors(one("F4", "[1]", "[0,8]"), 8), "F4"},
      {safetensors(R"({"x":3})", 0), "damaged"},
      {safetensors("{\"x\":" + std::string(100'000, '['), 0), "nested"},
      {safetensors(R"({"__metadata__":{"pullback.version":"2"}})", 0), "newer"},
      {std::string("\0\0\0\x40\0\0\0\0{}", 10), "limit"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
      {"<html>\x1b[2J sign in</html>", "<html>\\x1b"},
  };
  for (const auto& each : cases) CHECK_REFUSED(load_bytes(tensor, each.first), FileError, each.second);
}

TEST_CASE("one message lists all that does not fit a module, and nothing is loaded") {
  Named entries;
  load_bytes(entries, bytes_of(Net(5, 3)));
  entries.erase("head.count");
  entries["tail.weight"] = constant({1});
  Net net(0);
  CHECK_REFUSED(load_bytes(net, bytes_of(entries)), FileError, "1 missing", "\"head.count\"",
                "\"head.weight\" is float64 [3] in the file and float64 [2] in the module", "\"tail.weight\"",
                "Lenient");
  CHECK((net.values() == Values{0, 0, 1} && net.body->weight._version() == 0));

  const StandardError log;
  const LoadReport report = load_bytes(net, bytes_of(entries), LoadMode::Lenient);
  CHECK(net.values() == Values{5, 5, 1});
  CHECK(
      (report.missing.at(0) == "head.count" && report.misshapen.at(0) == "head.weight" && report.surplus.size() == 1));
  CHECK(mentions(log.text(), {"head.count", "head.weight", "tail.weight"}));
  CHECK_REFUSED(load_bytes(net, bytes_of(constant({1})), LoadMode::Lenient), FileError, "4 missing");
}

TEST_CASE("surplus entries warn, or fail a strict load; prefixes are pointed out") {
  Net whole(5), net(0);
  whole.register_buffer("extra", constant({1}));
  CHECK_REFUSED(load_bytes(net, bytes_of(whole), LoadMode::Strict), FileError, "1 surplus", "\"extra\"");
  CHECK(net.values() == Values{0, 0, 1});
  const StandardError log;
  load_bytes(net, bytes_of(whole));
  CHECK((net.values() == Values{5, 5, 6} && mentions(log.text(), {"\"extra\""})));

  Layer layer(0);
  CHECK_REFUSED(load_bytes(layer, bytes_of(whole)), FileError, "prefix(\"body.\")");
  CHECK_REFUSED(load_bytes(net, bytes_of(layer)), FileError, "lack the prefix \"body.\"");
  load_bytes(layer, bytes_of(whole), LoadOptions().prefix("head"));
  CHECK(holds(layer.weight, {6, 6}));
}

TEST_CASE("a module's load converts in pieces, resizes placeholders, and accepts tied weights once") {
  const Tensor large = sample({1100, 1000});
  nn::Module module;
  const Tensor converted = module.register_parameter("converted", large.new_zeros({1000, 1100}, kFloat).t());
  module.register_parameter("tied", converted);
  const Tensor placeholder = module.register_buffer("placeholder", sample({0}));
  load_bytes(module, bytes_of(Named{{"converted", large}, {"placeholder", constant({1, 2}).to(kLong)}}));
  CHECK((converted.equal(large.to(kFloat)) && converted.stride(0) == 1));
  CHECK((holds(placeholder, {1, 2}) && placeholder.scalar_type() == kLong));
}

TEST_CASE("an override of load adds entries, and finds its weights in place") {
  struct Caching : Layer {
    using Layer::Layer;
    void save(OutputArchive& archive) const override { Layer::save(archive), archive.write("age", 12); }
    void load(InputArchive& archive) override {
      Layer::load(archive);
      archive.read({{"age", age}});
      cached = values_of(weight)[0];
    }
    int age = 0;
    double cached = 0;
  };
  nn::Module saved, loaded;
  saved.register_module("inner", std::make_shared<Caching>(4));
  const auto inner = loaded.register_module("inner", std::make_shared<Caching>(0));
  load_bytes(loaded, bytes_of(saved));
  CHECK((inner->age == 12 && inner->cached == 4));
}

TEST_CASE("a failed save leaves the earlier file, and nothing else") {
  const Folder folder;
  save(constant({1}), folder / "file");
  const std::string earlier = read_file(folder / "file");
  rlimit usual{};
  ::getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight{1000, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &tight);
  const std::string error = error_of([&] { save(sample({500}), folder / "file"); });
  ::setrlimit(RLIMIT_FSIZE, &usual);
  CHECK(mentions(error, {"cannot write", folder / "file"}));
  for (const char* name : {"absent/file", "file/file", "."})
    CHECK_REFUSED(save(constant({2}), folder / name), FileError, "cannot write");
  CHECK((read_file(folder / "file") == earlier && folder.count() == 1));
  std::ofstream unopened;
  CHECK_REFUSED(save(constant({2}), unopened), FileError, "stream");
}

TEST_CASE("a save keeps links and permissions, and an open archive notices only a write in place") {
  namespace fs = std::filesystem;
  const Folder folder;
  save(constant({1}), folder / "file");
  fs::permissions(folder / "file", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("file", folder / "link");
  InputArchive before, after;
  before.load_from(folder / "link");
  save(constant({2}), folder / "link");
  after.load_from(folder / "file");
  Tensor first, second;
  before >> first;
  after >> second;
  CHECK((holds(first, {1}) && holds(second, {2}) && fs::is_symlink(folder / "link")));
  CHECK(fs::status(folder / "file").permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  write_file(folder / "file", "overwritten");
  CHECK_REFUSED(after >> second, FileError, "written to after it was opened");
}

TEST_CASE("a checkpoint that does not fit changes none of its parts") {
  struct Run {
    Run(double value, int64_t width) : net(value, width), optimizer(net.body->parameters(), value), epoch(value) {
      all.add("optimizer", optimizer).add("epoch", epoch).add("noise", noise).add("net", net);
    }
    Net net;
    optim::SGD optimizer;
    double epoch;
    Tensors noise = {constant({epoch})};
    Checkpoint all;
  };
  manual_seed(11);
  const std::string file = bytes_of(Run(5, 2).all);
  manual_seed(22);
  const auto state_of = [](Run& run) {
    return Values{run.net.values()[0], run.optimizer.param_groups()[0].options().get_lr(), run.epoch,
                  values_of(run.noise.back())[0], static_cast<double>(default_generator().current_seed())};
  };
  Run wider(1, 3), same(1, 2);
  CHECK_REFUSED(load_bytes(wider.all, file), FileError, "net.head.weight");
  CHECK(state_of(wider) == Values{1, 1, 1, 1, 22});
  load_bytes(same.all, file);
  CHECK((state_of(same) == Values{5, 5, 5, 5, 11} && same.noise.size() == 1));
  CHECK_REFUSED(same.all.add("epoch", same.epoch), ValueError, "already");
}

TEST_CASE("a checkpoint of format version 1 still loads") {
  Net net(0);
  optim::Adam optimizer(net.parameters());
  optim::CosineAnnealingLR schedule(optimizer, 3);
  std::string name;
  Checkpoint run;
  run.add("model", net).add("optimizer", optimizer).add("schedule", schedule).add("name", name);
  // Saved with the seed 7, after one step from Net(5) with gradients of 2, a rate of 0.5 and no eps.
  load(run, "tests/train/io/fixtures/version_1.safetensors", LoadMode::Strict);
  CHECK((close(net.values(), {4.5, 5, 5.5}) && name == "first" && default_generator().current_seed() == 7));
  for (const Tensor& parameter : net.parameters()) parameter.mutable_grad() = constant({2, 2});
  optimizer.step();
  schedule.step();
  CHECK(close(net.values(), {4.125, 5, 5.125}));
  CHECK(close(schedule.get_current_lrs(), {0.125}));
}

TEST_CASE("DLPack shares memory both ways, for as long as it is needed") {
  for (const ScalarType dtype : {kBool, kUInt16, kChar, kLong, kHalf, kBFloat16, kDouble}) {
    const Tensor original = sample({3, 4}, 1, 0, 9).to(dtype).t().slice(0, 1);
    const Tensor shared = fromDLPack(toDLPack(original));
    CHECK((shared.data_ptr() == original.data_ptr() && shared.strides() == original.strides() &&
           same_bits(shared, original)));
  }
  float values[] = {0, 1, 2};
  int64_t size = 2, backwards = -1;
  int releases = 0;
  DLManagedTensor managed{{values, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, nullptr, sizeof(float)},
                          &releases,
                          [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  Tensor last = fromDLPack(&managed)[1];
  CHECK((holds(last, {2}) && releases == 0));
  last.reset();
  managed.dl_tensor.strides = &backwards;
  CHECK_REFUSED(fromDLPack(&managed), ValueError, "-1");
  managed.dl_tensor.dtype.code = kDLOpaqueHandle;
  CHECK_REFUSED(fromDLPack(&managed), TypeError, "code 3");
  CHECK(releases == 1);
  CHECK_REFUSED(toDLPack(constant({1}).to(Device(kSim, 0))), DeviceError, "cpu()");
}
