#include "fuzz/targets.h"

#include <torch/torch.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "support/folder.h"

namespace fuzz {
namespace {

using Inputs = std::vector<std::string>;
using torch::Tensor;

std::string fixture(const std::string& name) { return testing::read_file("tests/train/io/fixtures/" + name); }

template <class Refusal>
bool accepts(pullback::FunctionRef<void()> work) {
  try {
    work();
    return true;
  } catch (const torch::OutOfMemoryError&) {
    throw;  // No small input has a right to much memory.
  } catch (const Refusal&) {
    return false;
  }
}

std::string little_endian(uint64_t number, size_t bytes) { return {reinterpret_cast<const char*>(&number), bytes}; }

// Files of tensors

torch::nn::Sequential network() {
  return torch::nn::Sequential(torch::nn::Linear(3, 2), torch::nn::ReLU(), torch::nn::BatchNorm1d(2));
}

// Opens a file, and offers it to each kind of thing that can be loaded. Whatever takes it must then work.
bool loads(const std::string& file) {
  torch::serialize::InputArchive archive;
  const auto options = torch::serialize::LoadOptions().max_unpacked_bytes(1 << 20);
  if (!accepts<torch::FileError>([&] { archive.load_from(file.data(), file.size(), options); })) return false;
  std::map<std::string, Tensor> tensors;
  accepts<torch::Error>([&] { archive >> tensors; });
  for (const std::string& key : archive.keys())
    accepts<torch::Error>([&] {
      torch::IValue value;
      archive.read(key, value);
    });
  torch::nn::Sequential model = network();
  torch::optim::Adam optimizer(model->parameters());
  accepts<torch::Error>([&] { archive >> *model; });
  accepts<torch::Error>([&] {
    archive >> optimizer;
    for (const Tensor& parameter : model->parameters()) parameter.mutable_grad() = torch::ones_like(parameter);
    optimizer.step();
  });
  return true;
}

template <class Value>
std::string saved(const Value& value) {
  std::ostringstream bytes;
  torch::save(value, bytes);
  return bytes.str();
}

Inputs safetensors_seeds() {
  torch::nn::Sequential model = network();
  torch::optim::Adam optimizer(model->parameters());
  model->forward(torch::eye(3)).sum().backward();
  optimizer.step();
  const std::string header = R"({"a":{"dtype":"BOOL","shape":[2,1],"data_offsets":[0,2]},"__metadata__":{"b":"c"}})";
  return {fixture("version_1.safetensors"), saved(model), saved(optimizer),
          little_endian(header.size(), 8) + header + std::string(2, '\1')};
}

// Mends the header's length and the checksum, which would otherwise stop nearly every mutation at the door.
std::string sealed(std::string file) {
  constexpr size_t kLengthBytes = 8, kSumOffset = 43, kSumDigits = 8;
  if (file.size() < kSumOffset + kSumDigits) return file;
  size_t end = kLengthBytes;
  for (int depth = 0; end < file.size() && (depth > 0 || end == kLengthBytes || file[end] == ' '); ++end)
    depth += (file[end] == '{') - (file[end] == '}');
  file.replace(0, kLengthBytes, little_endian(end - kLengthBytes, kLengthBytes));
  if (file.find("pullback.crc32") > kSumOffset) return file;
  file.replace(kSumOffset, kSumDigits, kSumDigits, '0');
  char digits[17];
  std::snprintf(digits, sizeof digits, "%08lx", crc32_z(0, reinterpret_cast<const Bytef*>(file.data()), file.size()));
  return file.replace(kSumOffset, kSumDigits, digits);
}

bool parse_safetensors(const std::string& input) {
  const bool as_it_is = loads(input);
  return loads(sealed(input)) || as_it_is;
}

Inputs fixtures(std::initializer_list<const char*> names) {
  Inputs seeds;
  for (const char* name : names) seeds.push_back(fixture(name));
  return seeds;
}

// An optimizer and a few values, as a path that ends in .pt gets them.
std::string own_archive() {
  const testing::Folder folder;
  torch::serialize::OutputArchive archive;
  archive << torch::optim::Adam(network()->parameters());
  archive.write("pair", std::tuple("text", torch::eye(2)));
  archive.set_metadata("note", "text");
  archive.save_to(folder / "a.pt");
  return testing::read_file(folder / "a.pt");
}

Inputs archive_seeds() {
  Inputs seeds =
      fixtures({"python_checkpoint.pt", "python_views.pt", "python_cycle.pt", "python_object.pt", "script_adam.pt",
                "script_module.pt", "arrays.npz", "company.pt", "narrow.pt", "frozen.pt", "zip64_big_endian.pt"});
  seeds.push_back(own_archive());
  return seeds;
}

// Whatever `pickle_load` gives must save again, unless it is opaque, and then load.
bool unpickles(const std::string& file) {
  torch::IValue value;
  if (!accepts<torch::FileError>([&] { value = torch::pickle_load({file.begin(), file.end()}); })) return false;
  // Saving would expand a tensor whose strides are zero.
  if (std::vector<char> again; file.find("_rebuild") == std::string::npos && file.find("ustar") == std::string::npos &&
                               accepts<torch::Error>([&] { again = torch::pickle_save(value); }))
    torch::pickle_load(again);
  return true;
}

// Uncompressed, and with the zero checksums that PyTorch may write.
std::string zipped(const std::map<std::string, std::string>& members) {
  std::string body, directory;
  for (const auto& [name, bytes] : members) {
    const std::string size = little_endian(bytes.size(), 4);
    const std::string record = std::string(14, '\0').append(size).append(size) + little_endian(name.size(), 4);
    directory.append("PK\1\2").append(2, '\0').append(record).append(10, '\0');
    directory.append(little_endian(body.size(), 4)).append(name);
    body.append("PK\3\4").append(record).append(name).append(bytes);
  }
  const std::string count = little_endian(members.size(), 2);
  return (body + directory)
      .append("PK\5\6")
      .append(4, '\0')
      .append(count + count + little_endian(directory.size(), 4) + little_endian(body.size(), 6));
}

// The pickle of that name, if the file has it uncompressed.
std::string pickle_in(const std::string& file, const char* name) {
  const size_t start = file.find('\x80', file.find(name));
  return start == std::string::npos ? "" : file.substr(start, file.find("PK", start) - start);
}

Inputs pickle_seeds() {
  Inputs seeds;
  for (const std::string& file : archive_seeds()) seeds.push_back(pickle_in(file, "data.pkl"));
  return seeds;
}

// Of a zip archive, past its checksums.
std::string with_storages(std::map<std::string, std::string> members) {
  for (int key = 0; key < 20; ++key) members[std::string("a/data/").append(std::to_string(key))].assign(256, '\1');
  return zipped(members);
}

bool parse_pickle(const std::string& input) {
  const std::string file = with_storages({{"a/data.pkl", input}});
  unpickles(file);
  return loads(file);
}

Inputs listing_seeds() { return {pickle_in(own_archive(), "pullback.pkl")}; }

bool parse_listing(const std::string& input) {
  return loads(with_storages({{"a/data.pkl", "N."}, {"a/extra/pullback.pkl", input}}));
}

Inputs legacy_seeds() {
  Inputs seeds = fixtures({"company_legacy_0.pt", "company_legacy_1.pt", "company_legacy_2.pt", "company_legacy_5.pt",
                           "company.pkl", "first_format.pth"});
  seeds.emplace_back("(dp0\nS'a\\x00'\np1\n(lp2\nF0.5\naL7L\naI01\nag1\nasV\\u00fc\n(I1\nNtp3\ns.");
  return seeds;
}

bool parse_legacy(const std::string& input) {
  // A zip file may unpack to more than the fuzzer's memory, which is no fault.
  if (!input.starts_with("PK")) unpickles(input);
  return loads(input);
}

Inputs index_seeds() {
  return {R"({"metadata": {"total_size": 8}, "weight_map": {"a": "1.safetensors", "b": "./2.bin"}})",
          R"({"weight_map": {"b": "2.bin"}})"};
}

bool parse_index(const std::string& input) {
  static const testing::Folder folder;
  using Named = std::map<std::string, Tensor>;
  const std::vector<char> pickled = torch::pickle_save([] {
    c10::Dict<std::string, Tensor> dict;
    return dict.insert("b", torch::ones({1})), dict;
  }());
  testing::write_file(folder / "1.safetensors", saved(Named{{"a", torch::ones({1})}}));
  testing::write_file(folder / "2.bin", {pickled.begin(), pickled.end()});
  testing::write_file(folder / "model.safetensors.index.json", input);
  Named tensors;
  return accepts<torch::FileError>([&] { torch::load(tensors, folder.path()); });
}

Inputs npy_seeds() {
  Inputs seeds{fixture("complex.npy")};
  for (const Tensor& array : {torch::eye(2), torch::ones({}, torch::kBool), torch::ones({3, 0}, torch::kLong)}) {
    std::ostringstream bytes;
    torch::save_npy(array, bytes);
    seeds.push_back(bytes.str());
  }
  seeds.push_back(seeds[1] + seeds[0] + seeds[3]);
  return seeds;
}

// As one file, and as a stream of several.
bool parse_npy(const std::string& input) {
  std::istringstream stream(input);
  const auto options = torch::serialize::LoadOptions().max_unpacked_bytes(1 << 20);
  for (int count = 0; count < 3; ++count)
    accepts<torch::FileError>([&] { torch::serialize::InputArchive().load_from(stream, options); });
  return loads(input);
}

// Data sets

template <class Dataset>
bool reads_dataset(const std::map<std::string, std::string>& files) {
  const testing::Folder folder;
  for (const auto& [name, bytes] : files) testing::write_file(folder / name, bytes);
  return accepts<torch::FileError>([&] {
    Dataset dataset(folder.path(), Dataset::Mode::kTest);
    if (const size_t size = *dataset.size()) dataset.get(size - 1).data.sum();
  });
}

constexpr std::string_view kBetweenFiles = "<labels>";

Inputs idx_seeds() {
  using namespace std::string_literals;
  return {fixture("t10k-images-idx3-ubyte.gz").append(kBetweenFiles) + fixture("t10k-labels-idx1-ubyte"),
          "\0\0\10\3\0\0\0\1\0\0\0\2\0\0\0\1ab<labels>\0\0\10\1\0\0\0\1\7"s};
}

bool parse_idx(const std::string& input) {
  const size_t cut = std::min(input.find(kBetweenFiles), input.size());
  // EMNIST's names take the files through every step that MNIST's do, and a transposition.
  return reads_dataset<torch::data::datasets::MNIST>(
      {{"emnist-digits-test-images-idx3-ubyte", input.substr(0, cut)},
       {"emnist-digits-test-labels-idx1-ubyte", input.substr(std::min(cut + kBetweenFiles.size(), input.size()))}});
}

Inputs cifar_seeds() {
  constexpr size_t kRecord = 3073;
  return {std::string(kRecord, '\3'), std::string(2 * kRecord, '\11'), fixture("t10k-images-idx3-ubyte.gz")};
}

bool parse_cifar(const std::string& input) {
  return reads_dataset<torch::data::datasets::CIFAR10>({{"test_batch.bin", input}});
}

std::string data_fixture(const std::string& name) { return testing::read_file("tests/train/data/fixtures/" + name); }

Inputs cifar_pickle_seeds() { return {data_fixture("test_batch")}; }

bool parse_cifar_pickle(const std::string& input) {
  return reads_dataset<torch::data::datasets::CIFAR10>({{"test_batch", input}});
}

// Images

bool decodes(const std::string& input) {
  const auto options = torch::data::ImageOptions(torch::data::ImageMode::kUnchanged).max_pixels(1 << 16);
  Tensor image;
  if (!accepts<torch::FileError>([&] { image = torch::data::decode_image(input, options); })) return false;
  if (!image.equal(torch::data::decode_image(input, options))) throw std::logic_error("some pixels were never written");
  return true;
}

Inputs png_seeds() {
  Inputs seeds;
  for (const char* name : {"gray_2", "gray_alpha_8", "rgba_16", "palette", "interlaced", "annotated", "orientation_6"})
    seeds.push_back(data_fixture(std::string(name) + ".png"));
  return seeds;
}

// Mends each chunk's checksum, as `sealed` does.
bool parse_png(const std::string& input) {
  std::string file = input;
  const auto* bytes = reinterpret_cast<const Bytef*>(file.data());
  for (size_t chunk = 8, length = 0; chunk + 12 <= file.size(); chunk += 12 + length) {
    length = size_t{bytes[chunk]} << 24 | bytes[chunk + 1] << 16 | bytes[chunk + 2] << 8 | bytes[chunk + 3];
    if (length > file.size() - chunk - 12) break;
    file.replace(chunk + 8 + length, 4, little_endian(__builtin_bswap32(crc32_z(0, bytes + chunk + 4, 4 + length)), 4));
  }
  const bool as_it_is = decodes(input);
  return decodes(file) || as_it_is;
}

Inputs jpeg_seeds() {
  using namespace std::string_literals;
  const std::string exif = "\xff\xe1\0\42Exif\0\0II*\0\10\0\0\0\1\0\22\1\3\0\1\0\0\0\6\0\0\0\0\0\0\0"s;
  return {data_fixture("baseline.jpg").insert(2, exif), data_fixture("progressive.jpg"), data_fixture("gray.jpg"),
          data_fixture("cmyk.jpg")};
}

// Logs

Inputs csv_seeds() {
  return {"step,loss\n1,0.5\n", "\xef\xbb\xbf\"step\",\"loss\",note\r\n1,\"0,5\",\"a\"\"\nb\"",
          "sep=;\r Loss ;step;\r5,5E-05;1.000;\r;;\r", "step\tloss\n1\tcaf\xe9\n\x1a"};
}

// A refused log is unchanged, and one that was appended to is in order for the next writer.
bool parse_csv(const std::string& input) {
  static const testing::Folder folder;
  const std::string path = folder / "log.csv";
  const auto open = [&] { return torch::logging::CsvWriter(path, {"step", "loss"}, true); };
  testing::write_file(path, input);
  const bool is_accepted = accepts<torch::FileError>([&] { open().add_row({"a;b,\"c", 0.25}); });
  const std::string expected = is_accepted ? testing::read_file(path) : input;
  if (is_accepted) open();
  if (testing::read_file(path) != expected) throw std::logic_error("a log was changed without cause");
  return is_accepted;
}

// Strings

Inputs einsum_seeds() { return {"ab,bc->ac", "aa", "...ab, ...bX -> ...Xa", "a,a,b->", "abb,c...->ba", ",a"}; }

// The operands fit the equation, so that it gets past the checks of shapes. Few letters are long, so results are small.
bool parse_einsum(const std::string& equation) {
  std::vector<std::vector<int64_t>> shapes(1);
  for (const char letter : equation.substr(0, equation.find('-'))) {
    if (letter == ',') shapes.emplace_back();
    if (shapes.back().size() > 8) continue;
    if (letter == '.' && shapes.back().size() < 2) shapes.back().push_back(shapes.size() % 2 ? 2 : 1);
    if (std::isalpha(static_cast<unsigned char>(letter)))
      shapes.back().push_back(letter == 'z' ? 0 : letter >= 'a' && letter <= 'e' ? 2 + letter % 2 : 1);
  }
  std::vector<Tensor> operands;
  for (const auto& shape : shapes) operands.push_back(torch::ones(shape, torch::requires_grad()));
  Tensor result;
  if (!accepts<torch::Error>([&] { result = torch::einsum(equation, operands); })) return false;
  result.sum().backward();
  return true;
}

Inputs device_seeds() { return {"cpu", "cpu:0", "cuda", "cuda:1", "sim:15", "mps"}; }

bool parse_device(const std::string& text) {
  std::optional<torch::Device> device;
  if (!accepts<torch::Error>([&] { device.emplace(text); })) return false;
  if (torch::Device(device->str()) != *device) throw std::logic_error("a device's name does not lead back to it");
  return true;
}

constexpr Target kTargets[] = {{"safetensors", safetensors_seeds, parse_safetensors},
                               {"archive", archive_seeds, loads},
                               {"pickle", pickle_seeds, parse_pickle},
                               {"listing", listing_seeds, parse_listing},
                               {"legacy", legacy_seeds, parse_legacy},
                               {"index", index_seeds, parse_index},
                               {"npy", npy_seeds, parse_npy},
                               {"idx", idx_seeds, parse_idx},
                               {"cifar", cifar_seeds, parse_cifar},
                               {"cifar_pickle", cifar_pickle_seeds, parse_cifar_pickle},
                               {"png", png_seeds, parse_png},
                               {"jpeg", jpeg_seeds, decodes},
                               {"csv", csv_seeds, parse_csv},
                               {"einsum", einsum_seeds, parse_einsum},
                               {"device", device_seeds, parse_device}};

}  // namespace

std::span<const Target> targets() { return kTargets; }

}  // namespace fuzz
