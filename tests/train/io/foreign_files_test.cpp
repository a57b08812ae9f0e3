// The files are written by fixtures/make.py, which says what they hold.
#include "pullback/ops/ops.h"
#include "pullback/train/io/archive.h"
#include "pullback/train/io/checkpoint.h"
#include "pullback/train/io/pickle.h"
#include "pullback/train/nn/activations.h"
#include "pullback/train/nn/containers.h"
#include "pullback/train/nn/linear.h"
#include "pullback/train/nn/normalization.h"
#include "pullback/train/optim/optim.h"
#include "support/folder.h"
#include "support/standard_error.h"
#include "support/testing.h"

using namespace pullback;
using namespace pullback::serialize;
using namespace testing;

namespace {

using Named = std::map<std::string, Tensor>;

std::string fixture(const std::string& name) { return "tests/train/io/fixtures/" + name; }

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

// What libtorch sees of a .pt file of ours, which is all but the listing.
void hide_listing(const std::string& path) {
  std::string bytes = read_file(path);
  for (size_t at = 0; (at = bytes.find("pullback.pkl")) != std::string::npos;) bytes[at] = 'x';
  write_file(path, bytes);
}

IValue value_in(const std::string& path, const std::string& key) {
  InputArchive archive;
  IValue value;
  archive.load_from(path);
  archive.read(key, value);
  return value;
}

IValue unpickled(const std::string& bytes) { return pickle_load({bytes.begin(), bytes.end()}); }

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
  Tensor complex_ones;
  load(complex_ones, fixture("complex.npy"));
  CHECK(holds(view_as_real(complex_ones), {1, 0, 1, 0}));
}

TEST_CASE("a complex tensor that PyTorch has yet to conjugate or negate loads with its true values") {
  std::map<std::string, Tensor> views;
  load(views, fixture("complex_views.pt"));
  CHECK(holds(view_as_real(views["plain"]), {1, 2, 3, -4}));
  CHECK(holds(view_as_real(views["conjugate"]), {1, -2, 3, 4}));
  CHECK(holds(view_as_real(views["negated"]), {-1, -2, -3, 4}));
}

TEST_CASE("what stands beside the weights is an error only when it is asked for") {
  for (const char* name : {"company.pt", "company_legacy_0.pt", "company_legacy_1.pt", "company_legacy_2.pt",
                           "company_legacy_5.pt", "company.pkl"}) {
    INFO(name);
    nn::Sequential model = network();
    load(model, fixture(name), LoadOptions(LoadMode::Strict).prefix("state_dict"));
    CHECK(has_the_saved_weights(model));

    const StandardError log;
    Named tensors;
    const LoadReport report = load(tensors, fixture(name));
    CHECK((tensors.size() == 12 && report.surplus.size() == 10 && mentions(log.text(), {"10 entries", "others.path"})));
    for (const std::string array : {"numpy", "fortran", "noted", "negated"})
      CHECK((holds(tensors.at("arrays." + array), ramp(0, 6)) && tensors.at("arrays." + array).size(1) == 3));

    InputArchive archive;
    archive.load_from(fixture(name));
    std::string text, raw;
    std::vector<double> loss;
    std::vector<int64_t> recent;
    double best = 0;
    bool flag = false;
    archive.nested("plain").read(
        {{"text", text}, {"raw", raw}, {"history.loss", loss}, {"recent", recent}, {"best", best}, {"flag", flag}});
    CHECK((text == "größe\n\\重" && raw == std::string("\0\xff\n", 3) && best == 0.25 && flag));
    CHECK((loss == Values{0.5, 2} && recent == std::vector<int64_t>{-(int64_t{1} << 40), 7}));
    CHECK(archive.nested("plain.keys").keys() == std::vector<std::string>{"(1, a)", "None", "<key 2>"});
    const std::pair<const char*, const char*> others[] = {
        {"others.path", "PurePosixPath"}, {"others.seed", "int64"},   {"others.cycle.0", "contains itself"},
        {"others.sparse", "sparse"},      {"others.large", "uint64"}, {"others.model", "state_dict()"}};
    Tensor tensor;
    Tensor complex_ones;
    archive.read("others.complex", complex_ones);
    CHECK(holds(view_as_real(complex_ones), {1, 0, 1, 0}));
    for (const auto& other : others)
      CHECK_REFUSED(archive.read(other.first, tensor), FileError, other.first, other.second);
    CHECK_REFUSED(archive.read("others.model.weight", tensor), FileError, "ReLU");
    CHECK_REFUSED(load(model, fixture(name), LoadOptions().prefix("others.model")), FileError, "ReLU");
  }
}

TEST_CASE("Python 2's pickles are read, as are PyTorch's first format, zip64 and the other byte order") {
  using namespace std::string_literals;
  const std::string array =
      "cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR(I1\n(L3L\ntcnumpy\n"
      "dtype\n(S'u1'\nI0\nI1\ntRI00\n";
  Named tensors;
  for (const std::string& file :
       {"(dp0\nS'data'\n" + array + "S'\\xff\\n\\''\ntbs.", "\x80\x02}U\4data" + array + "U\3\xff\n'tbs."}) {
    load(tensors, file.data(), file.size());
    CHECK(holds(tensors.at("data"), {255, '\n', '\''}));
  }
  load(tensors, fixture("first_format.pth"));
  CHECK(holds(tensors.at("weight"), ramp(0.5, 6)));
  load(tensors, fixture("zip64_big_endian.pt"));
  CHECK(holds(tensors.at("0"), ramp(0, 6)));
}

TEST_CASE("unsigned integers and 8-bit floats are widened exactly") {
  Named tensors;
  load(tensors, fixture("narrow.pt"));
  CHECK((tensors["uint32"].scalar_type() == kLong && holds(tensors["uint32"], {1, 0x1p32 - 1})));
  CHECK(tensors["uint64"].item<int64_t>() == int64_t{1} << 62);
  for (const std::string name : {"e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"}) {
    const Tensor got = tensors.at(name), wanted = tensors.at(name + "_widened");
    CHECK(got.isnan().equal(wanted.isnan()));
    CHECK(same_bits(got.masked_fill(got.isnan(), 0), wanted.masked_fill(got.isnan(), 0)));
  }
}

TEST_CASE("a frozen TorchScript module's weights are its constants") {
  Named tensors;
  load(tensors, fixture("frozen.pt"));
  CHECK((holds(tensors.at("CONSTANTS.c0"), ramp(0, 6)) && holds(tensors.at("CONSTANTS.c1"), ramp(1, 2))));
  nn::Linear model(3, 2);
  CHECK_REFUSED(load(model, fixture("frozen.pt")), FileError, "weight");
}

TEST_CASE("arrays and pickles in one stream come in turn") {
  std::stringstream stream;
  save_npy(constant({1, 2}), stream);
  save_npy(constant({3}), stream);
  const std::string two_arrays = stream.str();
  stream << read_file(fixture("company_legacy_2.pt"));
  Tensor first, second;
  nn::Sequential model = network();
  load(first, stream);
  load(second, stream);
  load(model, stream, LoadOptions().prefix("state_dict"));
  CHECK((holds(first, {1, 2}) && holds(second, {3}) && has_the_saved_weights(model)));
  CHECK_REFUSED(load(first, stream), FileError, "nothing more");

  std::vector<Tensor> both;
  load(both, two_arrays.data(), two_arrays.size());
  CHECK((both.size() == 2 && holds(both[1], {3})));

  std::stringstream one_file;
  save(constant({4}), one_file);
  load(first, one_file);
  load(second, one_file);
  CHECK((holds(first, {4}) && holds(second, {4})));
  for (const char* name : {"python_views.pt", "zip64_big_endian.pt"})
    CHECK_REFUSED(read_everything(read_file(fixture(name)) + read_file(fixture(name))), FileError, "in a row");
}

TEST_CASE("shards load by their index, or by their folder with or without one") {
  const Folder folder;
  const std::string first = "model-00001-of-00002.safetensors", second = "model-00002-of-00002.safetensors";
  const std::string index = folder / "model.safetensors.index.json";
  const auto write_index = [&](const std::string& file_of_bias) {
    write_file(index, R"({"weight_map": {"weight": ")" + first + R"(", "bias": ")" + file_of_bias + "\"}}");
  };
  const auto loads = [](const std::string& path) {
    nn::Linear model(1, 1);
    load(model, path, LoadMode::Strict);
    return holds(model->weight, {2}) && holds(model->bias, {3});
  };
  CHECK_REFUSED(loads(folder.path()), FileError, "folder without");
  save(Named{{"weight", constant({2}, {1, 1})}}, folder / first);
  CHECK_REFUSED(loads(folder.path()), FileError, "one of 2");
  save(Named{{"bias", constant({3})}}, folder / second);
  CHECK(loads(folder.path()));
  write_index(second);
  CHECK((loads(index) && loads(folder.path())));
  write_index(first);
  CHECK_REFUSED(loads(index), FileError, "\"bias\"", "lacks it");
  write_index("../" + second);
  CHECK_REFUSED(loads(index), FileError, "within its folder");
  write_index("absent");
  CHECK_REFUSED(loads(index), FileError, "absent");

  const Folder pickled;
  write_file(pickled / "pytorch_model-00001-of-00001.bin", read_file(fixture("narrow.pt")));
  write_file(pickled / "training_args.bin", read_file(fixture("python_object.pt")));
  Named tensors;
  load(tensors, pickled.path());
  CHECK(tensors.contains("uint32"));
}

TEST_CASE("a long vocabulary is read, and plain data beyond the limits does not keep the weights out") {
  std::string pickle = "\x80\x02}(";
  for (int i = 100'000; i < 400'000; ++i) pickle.append("U\6").append(std::to_string(i)).append("K\7");
  InputArchive archive;
  archive.load_from((pickle + "u.").data(), pickle.size() + 2);
  int last = 0;
  archive.read({{"399999", last}});
  CHECK(last == 7);
  archive.load_from(fixture("python_doubling.pt"));
  IValue value;
  CHECK_REFUSED(archive.read("0", value), FileError, "limit");
}

TEST_CASE("a pickle without data is refused, and nothing in it is run") {
  const auto file = [](const char* name) { return read_file(fixture(name)); };
  const std::pair<std::string, const char*> cases[] = {
      {file("python_object.pt"), "state_dict()"},
      {file("python_cycle.pt"), "contains itself"},
      {zipped_pickle("cbuiltins\nprint\n)R."), "\"builtins.print\""},
      {zipped_pickle("\x8c\x04math\x8c\x04sqrt\x93."), "\"math.sqrt\""},
      {zipped_pickle("(imath\nsqrt\n."), "\"math.sqrt\""},
      {zipped_pickle("ctorch._utils\n_rebuild_tensor_v2\n)R."), "unknown layout"},
      {zipped_pickle("X\xff\xff\xff\x7f."), "truncated"},
      {zipped_pickle("h\x05."), "damaged"},
      {zipped_pickle("Nr\xff\xff\xff\x7f."), "damaged"},
      {zipped_pickle("N" + std::string(100'000, '\x85') + "."), "nested"},
  };
  for (const auto& each : cases) CHECK_REFUSED(read_everything(each.first), FileError, each.second);
  const std::string legacy = file("company_legacy_2.pt");
  for (size_t size = 0; size < legacy.size(); size += 7)
    CHECK_REFUSED(read_everything(legacy.substr(0, size)), FileError, "truncated");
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
      const StandardError log;
      LoadReport report;
      try {
        report = load(loaded, flipped.data(), flipped.size());
      } catch (const FileError&) {
        continue;
      }
      CHECK(loaded.size() + report.surplus.size() == expected.size());
      // A zip file has no checksum of its names.
      for (const auto& [key, tensor] : expected) CHECK((!loaded.contains(key) || loaded[key].equal(tensor)));
    }
  }
}

TEST_CASE("a path that ends in .pt or .pth gets libtorch's archive, with its parameters and buffers") {
  const Folder folder;
  nn::Sequential saved = network();
  load(saved, fixture("script_module.pt"));
  for (const std::string& path : {folder / "net.pt", folder / "net.pth"}) {
    save(saved, path);
    CHECK(read_file(path).starts_with("PK"));
    CHECK(
        mentions(read_file(path), {R"(__parameters__ = ["weight", "bias", ])", R"(__buffers__ = ["running_mean", )"}));
    for (int pass = 0; pass < 2; ++pass, hide_listing(path)) {
      nn::Sequential model = network();
      load(model, path, LoadMode::Strict);
      CHECK(has_the_saved_weights(model));
    }
  }
}

TEST_CASE("files of format version 1 open, under either name") {
  const Folder folder;
  write_file(folder / "old.pt", read_file(fixture("version_1.safetensors")));
  CHECK(value_in(folder / "old.pt", "name").toStringRef() == "first");
  CHECK(value_in(fixture("version_1.pt"), "t") == IValue(std::tuple(1, "x")));
  CHECK(holds(value_in(fixture("version_1.pt"), "in.b").toTensor(), {1, 1}));
}

TEST_CASE("an optimizer in a .pt file has libtorch's layout, wherever it lies") {
  const Folder folder;
  const std::string path = folder / "run.pt";
  optim::Adam saved(network()->parameters());
  load(saved, fixture("script_adam.pt"));
  save(Checkpoint().add("adam", saved), path);
  for (int pass = 0; pass < 2; ++pass, hide_listing(path)) {
    optim::Adam optimizer(network()->parameters());
    load(optimizer, path, LoadOptions().prefix("adam"));
    CHECK(optimizer.param_groups()[0].options() == saved.param_groups()[0].options());
    for (size_t i = 0; i < saved.size(); ++i)
      CHECK(*optimizer.state().at(optimizer.parameters()[i].unsafeGetTensorImpl()) ==
            *saved.state().at(saved.parameters()[i].unsafeGetTensorImpl()));
  }
  CHECK(value_in(path, "adam.pytorch_version").toStringRef() == "1.5.0");
  CHECK(value_in(path, "adam.param_groups.param_groups/0.params/3").toStringRef() == "3");
  CHECK(value_in(path, "adam.param_groups.param_groups/0.options.betas").isTuple());
  CHECK_REFUSED(value_in(path, "adam.state.0.max_exp_avg_sq"), FileError, "no entry");
}

TEST_CASE("an archive comes back whole under any name") {
  Dict<int64_t, std::string> labels;
  labels.insert(7, "seven");
  Dict<std::string, IValue> mixed;
  mixed.insert("a.b", std::tuple(1, 2));
  mixed.insert("labels", labels);
  mixed.insert("0", std::vector<IValue>{"x", 0.5, {}, impl::GenericDict()});
  const std::pair<std::string, IValue> values[] = {{"odd \"name\"\n", std::string("\xff\0", 2)},
                                                   {"", INT64_MIN},
                                                   {"dotted.name", std::vector<double>{0.1, -INFINITY}},
                                                   {"words", std::vector<std::string>{"ü", ""}},
                                                   {"none", {}},
                                                   {"mixed", mixed}};
  const Tensor tied = leaf({1, 2});
  const Folder folder;
  for (const std::string& path : {folder / "values.pt", folder / "values"}) {
    OutputArchive out;
    for (const auto& [key, value] : values) out.write(key, value);
    out.write("tensors", std::vector<Tensor>{tied, {}, tied, sample({3, 2}).t().to(kBFloat16), sample({0, 2})});
    out.set_metadata("note", "text");
    out.save_to(path);
    for (const auto& [key, value] : values) CHECK(value_in(path, key) == value);
    const std::vector<Tensor> tensors = value_in(path, "tensors").toTensorVector();
    CHECK((holds(tensors.at(2), {1, 2}) && tensors[0].requires_grad() && !tensors[1].defined()));
    CHECK((same_bits(tensors.at(3), sample({3, 2}).t().to(kBFloat16)) && tensors.at(4).size(1) == 2));
    InputArchive in;
    in.load_from(path);
    CHECK((in.metadata("note") == "text" && in.keys().size() == 7));
  }
  OutputArchive out;
  mixed.insert("labels.7", 1);
  CHECK_REFUSED(out.write("mixed", mixed), ValueError, "labels.7");
}

TEST_CASE("a .pt file is as checked as any, also with zip64's records") {
  const Folder folder;
  save(constant({1, 2, 3}), folder / "tensor.pt");
  const std::string whole = read_file(folder / "tensor.pt");
  for (size_t i = 0; i < whole.size(); ++i) {
    INFO("byte " << i);
    CHECK_REFUSED(read_everything(whole.substr(0, i)), FileError, "truncated");
    std::string flipped = whole;
    flipped[i] = static_cast<char>(flipped[i] ^ 1 << i % 8);
    Tensor tensor = constant({1, 2, 3});
    error_of([&] { load(tensor, flipped.data(), flipped.size()); });
    CHECK(holds(tensor, {1, 2, 3}));
  }
  constexpr int64_t kMembers = 1 << 16;
  const std::vector<char> bytes = pickle_save(arange(kMembers).unbind());
  CHECK(mentions({bytes.end() - 100, bytes.end()}, {"PK\6\6"}));
  CHECK(holds(pickle_load(bytes).toTensorVector().at(kMembers - 1), {kMembers - 1}));
}

TEST_CASE("a map of tensors in a .pt file is Python's dict") {
  const Folder folder;
  save(Named{{"a.b", constant({1, 2}).to(kUInt16)}, {"c", constant({3})}}, folder / "map.pt");
  const auto dict = unpickled(read_file(folder / "map.pt")).to<Dict<std::string, Tensor>>();
  CHECK((dict.size() == 2 && dict.at("a.b").scalar_type() == kUInt16 && holds(dict.at("a.b"), {1, 2})));
  Named loaded;
  load(loaded, folder / "map.pt");
  CHECK((loaded.size() == 2 && holds(loaded["c"], {3})));
  save(network()->state_dict(), folder / "state.pt");
  CHECK(unpickled(read_file(folder / "state.pt")).toGenericDict().contains("2.running_mean"));
}

TEST_CASE("pickle_load gives back what pickle_save took, and reads Python's files") {
  impl::GenericDict plain;
  plain.insert("numbers", std::tuple(true, 255, -1, int64_t{1} << 40, 0.1, std::nullopt));
  plain.insert(std::tuple(1, "key"), List<std::string>{"größe", std::string("\xff\0", 2)});
  plain.insert(2, std::vector<IValue>{kHalf, Device("cuda:1"), List<int64_t>()});
  CHECK(pickle_load(pickle_save(plain)) == IValue(plain));
  const Tensor tensor = pickle_load(pickle_save(leaf({1, 2}))).toTensor();
  CHECK((holds(tensor, {1, 2}) && tensor.requires_grad()));

  for (const char* name : {"company.pt", "company_legacy_0.pt", "company.pkl"}) {
    const impl::GenericDict file = unpickled(read_file(fixture(name))).toGenericDict();
    CHECK(holds(file.at("state_dict").toGenericDict().at("0.bias").toTensor(), ramp(1, 2)));
    CHECK(file.at("plain").toGenericDict().at("keys").toGenericDict().at(std::tuple(1, "a")).toInt() == 2);
    const IValue path = file.at("others").toGenericDict().at("path");
    CHECK_REFUSED(path.toStringRef(), TypeError, "PurePosixPath", "others.path");
    CHECK_REFUSED(pickle_save(path), TypeError, "PurePosixPath");
  }
  CHECK_REFUSED(unpickled(read_file(fixture("python_object.pt"))), FileError, "state_dict()");
  CHECK_REFUSED(unpickled(read_file(fixture("python_doubling.pt"))), FileError, "limit");
  CHECK_REFUSED(unpickled(read_file(fixture("arrays.npz"))), FileError, "torch::load");
  const impl::GenericList cycle;
  cycle.push_back(cycle);
  CHECK_REFUSED(pickle_save(cycle), ValueError, "contains itself");
  cycle.clear();
}

TEST_CASE("lists, dicts and tuples share their items with an IValue") {
  const Dict<std::string, int64_t> dict;
  const IValue held = dict;
  for (const char* key : {"c", "a", "b"}) dict.insert(key, key[0] - 'a');
  CHECK((!dict.insert("a", 9).second && dict.at("a") == 0 && dict.insert_or_assign("b", 5).first->value() == 5));
  const auto copy = dict.copy();
  CHECK((dict.erase("c") == 1 && dict.erase("c") == 0 && dict.at("b") == 5 && copy.begin()->key() == "c"));
  CHECK(str(held) == "{a: 0, b: 5}");
  CHECK_REFUSED(dict.at("z"), IndexError, "z");
  CHECK_REFUSED(held.toList(), TypeError, "a dict", "a list");
  CHECK_REFUSED(held.toGenericDict().insert(held, 1), TypeError, "key");

  const impl::GenericList mixed{"text", constant({1})};
  const std::string& text = mixed.get(0).toStringRef();
  const Tensor& tensor = mixed.get(1).toTensor();
  CHECK((&text == &mixed.get(0).toStringRef() && holds(tensor, {1})));

  const List<int64_t> list{1, 2};
  const IValue numbers = list;
  list.push_back(3);
  list.set(0, 4);
  CHECK((numbers.isIntList() && numbers.toIntList() == IntArrayRef{4, 2, 3} && list[1] == 2));
  CHECK_REFUSED(list.get(3), IndexError, "3");

  const IValue tuple = ivalue::Tuple::create(1, "a");
  CHECK((tuple.toTuple()->elements()[1].toStringRef() == "a" &&
         tuple.to<std::tuple<int, std::string>>() == std::tuple(1, "a")));
  CHECK_REFUSED(tuple.to<std::tuple<int>>(), TypeError, "2 items");
}
