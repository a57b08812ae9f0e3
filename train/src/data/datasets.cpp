#include "pullback/train/data/datasets.h"

#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "pullback/engine/internal/op.h"
#include "pullback/ops/shapes.h"

namespace pullback::data::datasets {
namespace {

using Bytes = std::vector<uint8_t>;

// Unpacked, in one file.
constexpr uint64_t kMostBytes = uint64_t{4} << 30;

bool is_file(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

// Reads a file from start to end, and unpacks it if it is gzipped.
class DataFile {
 public:
  // Opens the first of `names` that the folder has, as it is or with `.gz`.
  DataFile(const std::string& folder, std::initializer_list<std::string> names) {
    for (const std::string& name : names)
      for (const char* ending : {"", ".gz"})
        if (const std::string path = folder + "/" + name + ending; path_.empty() && is_file(path)) path_ = path;
    PULLBACK_CHECK(!path_.empty(), FileError,
                   "there is no file {0} or {0}.gz in \"{1}\". Give the folder that holds the data set's files.",
                   *names.begin(), folder);
    file_ = gzopen(path_.c_str(), "rbe");
    PULLBACK_CHECK(file_, FileError, "cannot open \"{}\": {}.", path_, std::strerror(errno));
    gzbuffer(file_, 1 << 17);
  }
  DataFile(const DataFile&) = delete;
  ~DataFile() { gzclose(file_); }

  const std::string& path() const { return path_; }

  // Appends up to `count` bytes, and returns how many. Memory grows with what is really there, not with `count`.
  size_t append_to(Bytes& bytes, size_t count) {
    const size_t start = bytes.size();
    for (size_t piece = 0, got = 0; got == piece && bytes.size() - start < count;) {
      piece = std::min<size_t>(count - (bytes.size() - start), 1 << 20);
      bytes.resize(bytes.size() + piece);
      got = std::max(gzread(file_, &bytes[bytes.size() - piece], static_cast<unsigned>(piece)), 0);
      bytes.resize(bytes.size() - piece + got);
    }
    int status = Z_OK;
    gzerror(file_, &status);
    PULLBACK_CHECK(status != Z_ERRNO, FileError, "cannot read \"{}\": {}.", path_, std::strerror(errno));
    PULLBACK_CHECK(status == Z_OK, FileError, "\"{}\" is {}. Download it again.", path_,
                   status == Z_BUF_ERROR ? "truncated: its compressed data ends early" : "damaged: it does not unpack");
    return bytes.size() - start;
  }

 private:
  std::string path_;
  gzFile file_;
};

struct IdxArray {
  std::string path;
  Dims sizes;
  Bytes bytes;
};

IdxArray read_idx(const std::string& folder, const std::string& stem, uint8_t rank) {
  DataFile file(folder, {message("{}-idx{}-ubyte", stem, rank), message("{}.idx{}-ubyte", stem, rank)});
  IdxArray array{file.path(), {}, {}};
  Bytes header;
  const size_t header_size = 4 + size_t{4} * rank;
  const bool is_whole = file.append_to(header, header_size) == header_size;
  const uint8_t magic[] = {0, 0, 8, rank};
  PULLBACK_CHECK(header.size() < 4 || std::equal(magic, magic + 4, header.begin()), FileError,
                 "\"{}\" is not an IDX file of {}.", array.path, rank == 1 ? "labels" : "images");
  PULLBACK_CHECK(is_whole, FileError, "\"{}\" is truncated: it ends within its header. Download it again.", array.path);

  double declared = 1;
  for (size_t i = 4; i < header_size; i += 4) {
    array.sizes.push_back(int64_t{header[i]} << 24 | header[i + 1] << 16 | header[i + 2] << 8 | header[i + 3]);
    declared *= static_cast<double>(std::max<int64_t>(array.sizes.back(), 1));
  }
  PULLBACK_CHECK(declared <= kMostBytes, FileError, "\"{}\" declares the shape {}, which is over the limit of 4 GiB.",
                 array.path, array.sizes);
  const auto wanted = static_cast<size_t>(checked_numel(array.sizes));
  const size_t found = file.append_to(array.bytes, wanted + 1);
  PULLBACK_CHECK(found >= wanted, FileError,
                 "\"{}\" is truncated: the shape {} needs {} bytes, and it has {}. Download it again.", array.path,
                 array.sizes, wanted, found);
  PULLBACK_CHECK(found == wanted, FileError, "\"{}\" is damaged: it is longer than its shape, {}, says.", array.path,
                 array.sizes);
  return array;
}

void scale_pixels(const uint8_t* pixels, size_t count, float* out) {
  float levels[256];
  for (int level = 0; level < 256; ++level) levels[level] = static_cast<float>(level) / 255;
  for (size_t i = 0; i < count; ++i) out[i] = levels[pixels[i]];
}

Tensor slice_at(const Tensor& all, size_t index) {
  PULLBACK_CHECK(index < static_cast<size_t>(all.size(0)), IndexError, "there is no example {}: the dataset has {}.",
                 index, all.size(0));
  return all.select(0, static_cast<int64_t>(index));
}

}  // namespace

TensorDataset::TensorDataset(Tensor tensor) : tensor(std::move(tensor)) {}
TensorDataset::TensorDataset(const std::vector<Tensor>& tensors) : tensor(stack(tensors)) {}
std::optional<size_t> TensorDataset::size() const { return tensor.size(0); }

TensorExample TensorDataset::get(size_t index) {
  PULLBACK_OP("TensorDataset::get");
  return slice_at(tensor, index);
}

MNIST::MNIST(const std::string& root, Mode mode) : mode_(mode) {
  PULLBACK_OP("MNIST");
  const std::string set = is_train() ? "train" : "t10k";
  const IdxArray images = read_idx(root, set + "-images", 3), labels = read_idx(root, set + "-labels", 1);
  PULLBACK_CHECK(images.sizes[0] == labels.sizes[0], FileError, "\"{}\" has {} images, but \"{}\" has {} labels.",
                 images.path, images.sizes[0], labels.path, labels.sizes[0]);
  all_ = {allocate({images.sizes[0], 1, images.sizes[1], images.sizes[2]}, kFloat, kCPU),
          allocate(labels.sizes, kLong, kCPU)};
  scale_pixels(images.bytes.data(), images.bytes.size(), all_.data.data_ptr<float>());
  std::copy(labels.bytes.begin(), labels.bytes.end(), all_.target.data_ptr<int64_t>());
}

std::optional<size_t> MNIST::size() const { return all_.data.size(0); }

Example<> MNIST::get(size_t index) {
  PULLBACK_OP("MNIST::get");
  return {slice_at(all_.data, index), slice_at(all_.target, index)};
}

CIFAR10::CIFAR10(const std::string& root, Mode mode) : mode_(mode) {
  PULLBACK_OP("CIFAR10");
  // A record is a label, then the red, green and blue planes.
  constexpr size_t kPixels = size_t{3} * 32 * 32, kRecord = 1 + kPixels;
  Bytes records;
  for (int part = 1; part <= (is_train() ? 5 : 1); ++part) {
    const std::string name = is_train() ? message("data_batch_{}.bin", part) : "test_batch.bin";
    DataFile file(root, {name, "cifar-10-batches-bin/" + name});
    // In pieces, so that a foreign file is refused before much of it is read.
    size_t found = 0;
    for (size_t got = kRecord; got == kRecord; found += got) {
      got = file.append_to(records, kRecord);
      PULLBACK_CHECK(got == 0 || records[records.size() - got] < 10, FileError,
                     "\"{}\" is not in CIFAR-10's binary format: record {} has the label {}.", file.path(),
                     found / kRecord, records[records.size() - got]);
      PULLBACK_CHECK(found <= kMostBytes, FileError, "\"{}\" is over the limit of 4 GiB.", file.path());
    }
    PULLBACK_CHECK(found > 0 && found % kRecord == 0, FileError,
                   "\"{}\" is truncated: its {} bytes are not a whole number of {}-byte records. Download it again.",
                   file.path(), found, kRecord);
  }
  const auto count = static_cast<int64_t>(records.size() / kRecord);
  all_ = {allocate({count, 3, 32, 32}, kFloat, kCPU), allocate(count, kLong, kCPU)};
  for (int64_t i = 0; i < count; ++i) {
    all_.target.data_ptr<int64_t>()[i] = records[i * kRecord];
    scale_pixels(&records[i * kRecord + 1], kPixels, all_.data.data_ptr<float>() + i * kPixels);
  }
}

std::optional<size_t> CIFAR10::size() const { return all_.data.size(0); }

Example<> CIFAR10::get(size_t index) {
  PULLBACK_OP("CIFAR10::get");
  return {slice_at(all_.data, index), slice_at(all_.target, index)};
}

}  // namespace pullback::data::datasets
