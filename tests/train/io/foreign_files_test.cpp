// The files are written by fixtures/make.py, which says what they hold.
#include "pullback/engine/ivalue.h"
#include "pullback/train/io/archive.h"
#include "pullback/train/nn/activations.h"
#include "pullback/train/nn/containers.h"
#include "pullback/train/nn/linear.h"
#include "pullback/train/nn/normalization.h"
#include "pullback/train/optim/first_order.h"
#include "support/folder.h"
#include "support/testing.h"

using namespace pullback;
using namespace pullback::serialize;
using namespace testing;

namespace {

std::string fixture(const char* name) { return std::string("tests/train/io/fixtures/") + name; }

Values ramp(double start, int64_t count, double factor = 1) {
  Values values;
  for (int64_t i = 0; i < count; ++i) values.push_back(factor * (start + static_cast<double>(i) / 4));
  return values;
}

nn::Sequential network() { return nn::Sequential(nn::Linear(3, 2), nn::ReLU(), nn::BatchNorm1d(2)); }

bool has_the_saved_weights(const nn::Sequential& model) {
  std::vector<Tensor> all = model->parameters();
  for (const Tensor& buffer : model->buffers()) all.push_back(buffer);
  for (size_t k = 0; k < 6; ++k)
    if (!holds(all[k], ramp(static_cast<double>(k), all[k].numel()))) return false;
  return holds(all[6], {9});
}

// A zip file of one stored member, without a checksum.
std::string zipped_pickle(const std::string& pickle) {
  const std::string name = "a/data.pkl";
  const auto number = [](size_t value, size_t bytes) {
    return std::string(reinterpret_cast<const char*>(&value), bytes);
  };
  const std::string common =
      std::string(14, '\0') + number(pickle.size(), 4) + number(pickle.size(), 4) + number(name.size(), 4);
  const std::string member = "PK\3\4" + common + name + pickle;
  const std::string directory = "PK\1\2" + number(0, 2) + common + std::string(14, '\0') + name;
  return member + directory + "PK\5\6" + number(0, 4) + number(1, 2) + number(1, 2) + number(directory.size(), 4) +
         number(member.size(), 4) + number(0, 2);
}

void read_everything(const std::string& bytes) {
  std::map<std::string, Tensor> tensors;
  load(tensors, bytes.data(), bytes.size());
}

}  // namespace

TEST_CASE("weights load from TorchScript archives and from Python's checkpoints") {
  nn::Sequential scripted = network(), model = network();
  load(scripted, fixture("script_module.pt"), LoadMode::Strict);
  CHECK(has_the_saved_weights(scripted));
  CHECK_REFUSED(load(model, fixture("python_checkpoint.pt")), FileError, "prefix(\"model.module.\")");
  load(model, fixture("python_checkpoint.pt"), LoadOptions().prefix("model.module."));
  CHECK(has_the_saved_weights(model));
}

TEST_CASE("Adam's state loads from libtorch's layout and from Python's") {
  for (const auto& file : {std::pair("script_adam.pt", ""), {"python_checkpoint.pt", "optimizer"}}) {
    optim::Adam optimizer(network()->parameters());
    load(optimizer, fixture(file.first), LoadOptions().prefix(file.second));
    CHECK(optimizer.param_groups()[0].options() == optim::AdamOptions(0.125).betas({0.75, 0.5}));
    double start = 1;
    for (const Tensor& parameter : optimizer.parameters()) {
      const auto& state = dynamic_cast<optim::AdamParamState&>(*optimizer.state().at(parameter.unsafeGetTensorImpl()));
      CHECK((state.step() == 1 && holds(state.exp_avg(), ramp(start++, parameter.numel(), 0.25))));
    }
  }
}

TEST_CASE("Python's plain data and views are read") {
  InputArchive archive;
  archive.load_from(fixture("python_checkpoint.pt"));
  CHECK(archive.keys() == std::vector<std::string>{"model", "optimizer", "epoch", "best", "flags"});
  int epoch = 0;
  double best = 0;
  std::string name, device;
  std::vector<int64_t> sizes;
  std::optional<std::string> resume = "set";
  archive.read({{"epoch", epoch}, {"best", best}});
  archive.nested("flags").read({{"name", name}, {"sizes", sizes}, {"device", device}, {"resume", resume}});
  CHECK((epoch == 70000 && best == 0.1 && name == "größe" && device == "cuda:1" && !resume));
  CHECK(sizes == std::vector<int64_t>{3, -5});

  std::vector<Tensor> views;
  load(views, fixture("python_views.pt"));
  REQUIRE(views.size() == 5);
  CHECK((holds(views[0].t(), ramp(0, 12)) && holds(views[1], {1, 1.5, 2, 2.5}) && holds(views[2], Values(4, 2.25))));
  CHECK(views[1].is_alias_of(views[0]));
  CHECK((views[3].scalar_type() == kBFloat16 && holds(views[3], {1, 1.25})));
  CHECK((views[4].scalar_type() == kUInt16 && holds(views[4], {1, 65535})));
}

TEST_CASE("NumPy's orders, byte orders and compression are read") {
  std::map<std::string, Tensor> arrays;
  load(arrays, fixture("arrays.npz"));
  CHECK((arrays["fortran"].scalar_type() == kHalf && holds(arrays["fortran"], ramp(0, 6))));
  CHECK((holds(arrays["big_endian"], ramp(0, 6)) && holds(arrays["mask"], {0, 0, 0, 1, 1, 1})));
  CHECK((arrays["scalar"].dim() == 0 && holds(arrays["scalar"], {-7}) && arrays["empty"].size(0) == 2));
  CHECK(holds(arrays["long"].slice(0, -3), {2, 3, 4}));
  CHECK_REFUSED(load(arrays, fixture("arrays.npz"), LoadOptions().max_unpacked_bytes(400'000)), FileError,
                "max_unpacked_bytes");
  CHECK_REFUSED(load(arrays, fixture("complex.npy")), FileError, "<c8");
}

TEST_CASE("pickles of anything but data are refused") {
  const auto file = [](const char* name) { return read_file(fixture(name)); };
  const std::pair<std::string, const char*> cases[] = {
      {file("python_object.pt"), "state_dict()"},
      {file("python_cycle.pt"), "contains itself"},
      {file("python_doubling.pt"), "limit"},
      {zipped_pickle("cbuiltins\nprint\n)R."), "\"builtins.print\""},
      {zipped_pickle("\x8c\x04math\x8c\x04sqrt\x93."), "\"math.sqrt\""},
      {zipped_pickle("(imath\nsqrt\n."), "opcode 0x69"},
      {zipped_pickle("ctorch._utils\n_rebuild_tensor_v2\n)R."), "lacks an argument"},
      {zipped_pickle("X\xff\xff\xff\x7f."), "truncated"},
      {zipped_pickle("h\x05."), "damaged"},
      {zipped_pickle("N" + std::string(100'000, '\x85') + "."), "nested"},
  };
  for (const auto& each : cases) CHECK_REFUSED(read_everything(each.first), FileError, each.second);
}

TEST_CASE("a damaged foreign file is refused, or reads as before") {
  for (const char* name : {"python_views.pt", "arrays.npz"}) {
    const std::string whole = read_file(fixture(name));
    std::map<std::string, Tensor> expected;
    load(expected, fixture(name));
    for (size_t i = 0; i < whole.size(); i += 3) {
      INFO(name << ", byte " << i);
      CHECK_REFUSED(read_everything(whole.substr(0, i)), FileError, "truncated");
      std::string flipped = whole;
      flipped[i] = static_cast<char>(flipped[i] ^ 1 << i % 8);
      std::map<std::string, Tensor> loaded;
      try {
        load(loaded, flipped.data(), flipped.size());
      } catch (const FileError&) {
        continue;
      }
      CHECK(loaded.size() == expected.size());
      // A zip file has no checksum of its names.
      for (const auto& [key, tensor] : expected) CHECK((!loaded.contains(key) || loaded[key].equal(tensor)));
    }
  }
}
