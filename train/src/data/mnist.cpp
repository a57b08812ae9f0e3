#include <algorithm>

#include "data/data_file.h"
#include "data/examples.h"
#include "pullback/train/data/datasets.h"

namespace pullback::data::datasets {
namespace {

constexpr std::string_view kSplits[] = {"byclass", "bymerge", "balanced", "letters", "digits", "mnist"};
constexpr const char* kSplitNames = "byclass, bymerge, balanced, letters, digits or mnist";

struct IdxArray {
  Dims sizes;
  Bytes bytes;
};

IdxArray read_idx(const std::string& path, uint8_t rank) {
  DataFile file(path);
  IdxArray array;
  Bytes header;
  const size_t header_size = 4 + size_t{4} * rank;
  const bool is_whole = file.append_to(header, header_size) == header_size;
  const uint8_t magic[] = {0, 0, 8, rank};
  PULLBACK_CHECK(header.size() < 4 || std::equal(magic, magic + 4, header.begin()), FileError,
                 "\"{}\" is not an IDX file of {}.", path, rank == 1 ? "labels" : "images");
  PULLBACK_CHECK(is_whole, FileError, "\"{}\" is truncated: it ends within its header. Download it again.", path);

  double declared = 1;
  for (size_t i = 4; i < header_size; i += 4) {
    array.sizes.push_back(int64_t{header[i]} << 24 | header[i + 1] << 16 | header[i + 2] << 8 | header[i + 3]);
    declared *= static_cast<double>(std::max<int64_t>(array.sizes.back(), 1));
  }
  PULLBACK_CHECK(declared <= kMaxFileBytes, FileError,
                 "\"{}\" declares the shape {}, which is over the limit of 4 GiB.", path, array.sizes);
  const auto wanted = static_cast<size_t>(checked_numel(array.sizes));
  const size_t found = file.append_to(array.bytes, wanted + 1);
  PULLBACK_CHECK(found >= wanted, FileError,
                 "\"{}\" is truncated: the shape {} needs {} bytes, and it has {}. Download it again.", path,
                 array.sizes, wanted, found);
  PULLBACK_CHECK(found == wanted, FileError, "\"{}\" is damaged: it is longer than its shape, {}, says.", path,
                 array.sizes);
  return array;
}

// Where a set's training or test files may be.
struct Place {
  std::string folder;
  std::string_view split;  // EMNIST's, or empty.
  bool is_train;

  std::string stem() const {
    return split.empty() ? (is_train ? "train" : "t10k") : message("emnist-{}-{}", split, is_train ? "train" : "test");
  }
  // Some archivers put a dot in the name, and some unpack a file into a folder of its own name.
  std::string find(const char* content, int rank) const {
    const std::string name = message("{}-{}-idx{}-ubyte", stem(), content, rank);
    const std::string dotted = message("{}-{}.idx{}-ubyte", stem(), content, rank);
    return find_file(folder, {name, dotted, name + "/" + name, name + "/" + dotted});
  }
  std::string images() const { return find("images", 3); }
  std::string labels() const { return find("labels", 1); }
};

// torchvision keeps a set in `<name>/raw`, and EMNIST's own archive unpacks to `gzip`.
std::optional<Place> find_set(const std::string& root, const std::string& name, std::string_view split, bool is_train) {
  for (const std::string& folder : {root, root + "/" + name})
    for (const char* inner : {"", "/raw", "/gzip", "/raw/gzip"})
      if (Place place{folder + inner, split, is_train}; !place.images().empty()) return place;
  return std::nullopt;
}

std::optional<Place> find_only_other_set(const std::string& root, bool is_train) {
  std::vector<Place> places;
  std::string names;
  const auto look_for = [&](const char* name, std::string_view split) {
    const std::optional<Place> place = find_set(root, name, split, is_train);
    if (!place) return;
    places.push_back(*place);
    names += message("{}{}{}{}", names.empty() ? "" : ", ", name, split.empty() ? "" : " ", split);
  };
  for (const char* name : {"FashionMNIST", "KMNIST"}) look_for(name, "");
  for (const std::string_view split : kSplits) look_for("EMNIST", split);
  PULLBACK_CHECK(
      places.size() <= 1, FileError,
      "\"{}\" holds no MNIST, and {} sets like it: {}. Choose one with the class FashionMNIST, KMNIST or EMNIST.", root,
      places.size(), names);
  return places.empty() ? std::nullopt : std::optional(places[0]);
}

void transpose_each(IdxArray& images) {
  const int64_t rows = images.sizes[2], columns = images.sizes[1];
  Bytes stored;
  for (auto image = images.bytes.begin(); image != images.bytes.end(); image += rows * columns) {
    stored.assign(image, image + rows * columns);
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t column = 0; column < columns; ++column) image[row * columns + column] = stored[column * rows + row];
  }
  std::swap(images.sizes[1], images.sizes[2]);
}

Example<> read_set(const std::string& name, const std::string& root, const std::string& split, bool is_train) {
  PULLBACK_CHECK(name != "EMNIST" || std::ranges::count(kSplits, split), ValueError,
                 "the split must be {}, not \"{}\".", kSplitNames, split);
  std::optional<Place> place = find_set(root, name, split, is_train);
  if (!place && name == "MNIST") place = find_only_other_set(root, is_train);
  PULLBACK_CHECK(
      place, FileError,
      "there is no file {}-images-idx3-ubyte, plain or with .gz, in \"{}\" or in its folder {}/raw. Give the "
      "folder that holds the data set's files.",
      Place{root, split, is_train}.stem(), root, name);
  const std::string images_path = place->images(), labels_path = place->labels();
  PULLBACK_CHECK(!labels_path.empty(), FileError,
                 "there is no file {}-labels-idx1-ubyte, plain or with .gz, beside \"{}\". Download it.", place->stem(),
                 images_path);

  IdxArray images = read_idx(images_path, 3);
  const IdxArray labels = read_idx(labels_path, 1);
  PULLBACK_CHECK(images.sizes[0] == labels.sizes[0], FileError, "\"{}\" has {} images, but \"{}\" has {} labels.",
                 images_path, images.sizes[0], labels_path, labels.sizes[0]);
  if (!place->split.empty()) transpose_each(images);
  Example<> all{allocate({images.sizes[0], 1, images.sizes[1], images.sizes[2]}, kFloat, kCPU),
                allocate(labels.sizes, kLong, kCPU)};
  scale_pixels(images.bytes.data(), images.bytes.size(), all.data.data_ptr<float>());
  std::copy(labels.bytes.begin(), labels.bytes.end(), all.target.data_ptr<int64_t>());
  return all;
}

}  // namespace

MNIST::MNIST(const std::string& root, Mode mode) : mode_(mode) {
  PULLBACK_OP("MNIST");
  all_ = read_set("MNIST", root, "", is_train());
}

MNIST::MNIST(const char* name, const std::string& root, const std::string& split, Mode mode) : mode_(mode) {
  PULLBACK_OP(name);
  all_ = read_set(name, root, split, is_train());
}

std::optional<size_t> MNIST::size() const { return all_.data.size(0); }

Example<> MNIST::get(size_t index) {
  PULLBACK_OP("MNIST::get");
  return {slice_at(all_.data, index), slice_at(all_.target, index)};
}

}  // namespace pullback::data::datasets
