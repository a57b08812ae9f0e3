#include "data/data_file.h"
#include "data/examples.h"
#include "pullback/train/data/datasets.h"
#include "pullback/train/io/archive.h"

namespace pullback::data::datasets {
namespace {

// The red, green and blue planes.
constexpr int64_t kPixels = int64_t{3} * 32 * 32;
constexpr int kClasses = 10;

struct Records {
  Bytes pixels, labels;
};

// A record is a label and then the pixels. They are read one by one, so that a foreign file is refused early.
void read_binary(const std::string& path, Records& records) {
  DataFile file(path);
  uint64_t count = 0;
  for (; file.append_to(records.labels, 1); ++count) {
    PULLBACK_CHECK(records.labels.back() < kClasses, FileError,
                   "\"{}\" is not in CIFAR-10's binary format: record {} has the label {}.", path, count,
                   records.labels.back());
    PULLBACK_CHECK(file.append_to(records.pixels, kPixels) == kPixels, FileError,
                   "\"{}\" is truncated: it ends within record {}. Download it again.", path, count);
    PULLBACK_CHECK(count < kMaxFileBytes / (1 + kPixels), FileError, "\"{}\" is over the limit of 4 GiB.", path);
  }
  PULLBACK_CHECK(count > 0, FileError, "\"{}\" is truncated: it is empty. Download it again.", path);
}

void read_pickle(const std::string& path, Records& records) {
  serialize::InputArchive batch;
  batch.load_from(path);
  Tensor pixels;
  std::vector<int64_t> labels;
  batch.read({{"data", pixels}, {"labels", labels}});
  const auto count = static_cast<int64_t>(labels.size());
  PULLBACK_CHECK(pixels.defined() && pixels.scalar_type() == kByte && pixels.sizes() == IntArrayRef({count, kPixels}),
                 FileError, "\"{}\" is not a batch of CIFAR-10: it has {} labels, but its data is {}.", path, count,
                 pixels);
  for (const int64_t label : labels) {
    PULLBACK_CHECK(label >= 0 && label < kClasses, FileError, "\"{}\" is not a batch of CIFAR-10: it has the label {}.",
                   path, label);
    records.labels.push_back(static_cast<uint8_t>(label));
  }
  pixels = pixels.contiguous();
  records.pixels.insert(records.pixels.end(), pixels.data_ptr<uint8_t>(), pixels.data_ptr<uint8_t>() + pixels.numel());
}

void read_part(const std::string& root, const std::string& name, Records& records) {
  if (const std::string path = find_file(root, {name + ".bin", "cifar-10-batches-bin/" + name + ".bin"}); !path.empty())
    return read_binary(path, records);
  for (const std::string& path : {root + "/" + name, root + "/cifar-10-batches-py/" + name})
    if (is_file(path)) return read_pickle(path, records);
  fail<FileError>(
      "there is no file {0}.bin or {0} in \"{1}\", or in its folder cifar-10-batches-bin or cifar-10-batches-py. Give "
      "the folder that holds the data set's files, unpacked.",
      name, root);
}

}  // namespace

CIFAR10::CIFAR10(const std::string& root, Mode mode) : mode_(mode) {
  PULLBACK_OP("CIFAR10");
  Records records;
  for (int part = 1; part <= (is_train() ? 5 : 1); ++part)
    read_part(root, is_train() ? message("data_batch_{}", part) : "test_batch", records);
  const auto count = static_cast<int64_t>(records.labels.size());
  all_ = {allocate({count, 3, 32, 32}, kFloat, kCPU), allocate(count, kLong, kCPU)};
  scale_pixels(records.pixels.data(), records.pixels.size(), all_.data.data_ptr<float>());
  std::copy(records.labels.begin(), records.labels.end(), all_.target.data_ptr<int64_t>());
}

std::optional<size_t> CIFAR10::size() const { return all_.data.size(0); }

Example<> CIFAR10::get(size_t index) {
  PULLBACK_OP("CIFAR10::get");
  return {slice_at(all_.data, index), slice_at(all_.target, index)};
}

}  // namespace pullback::data::datasets
