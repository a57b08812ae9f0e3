#include "io/spill.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "io/sink.h"
#include "pullback/engine/internal/op.h"

namespace pullback::serialize::detail {
namespace {

constexpr size_t kMaxSpilledPiece = 4 << 20;

// A file system in memory would hold the copy that this is to avoid, and passing the limit on files is a fatal signal.
bool has_room_to_spare(int descriptor, uint64_t bytes) {
  struct statfs disk {};
  rlimit limit{};
  return ::fstatfs(descriptor, &disk) == 0 && disk.f_type != TMPFS_MAGIC && disk.f_bavail * disk.f_bsize / 2 > bytes &&
         ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur > bytes;
}

// A dense tensor becomes contiguous, so that its pieces leave a device without a copy there.
Tensor in_memory_order(const Tensor& tensor) {
  Dims order(tensor.dim());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return tensor.stride(a) > tensor.stride(b); });
  return tensor.permute(order);
}

void cut_into_pieces(const Tensor& tensor, std::vector<Tensor>& pieces) {
  if (tensor.nbytes() <= kMaxSpilledPiece) return pieces.push_back(tensor);
  for (const Tensor& half : tensor.squeeze().chunk(2)) cut_into_pieces(half, pieces);
}

}  // namespace

std::unique_ptr<Spill> Spill::of(const std::vector<Tensor>& tensors) try {
  const char* chosen = secure_getenv("TMPDIR");
  const int descriptor = ::open(chosen && *chosen ? chosen : "/var/tmp", O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
  if (descriptor < 0) return nullptr;
  std::unique_ptr<Spill> spill(new Spill(descriptor));
  uint64_t bytes = 0;
  for (const Tensor& tensor : tensors) {
    cut_into_pieces(in_memory_order(tensor.data()), spill->pieces_);
    bytes += tensor.nbytes();
  }
  if (!has_room_to_spare(descriptor, bytes)) return nullptr;
  for (const Tensor& piece : spill->pieces_) {
    const Tensor values = piece.cpu().contiguous();
    if (!write_all(descriptor, {raw(values).as<char>(), values.nbytes()})) return nullptr;
  }
  return spill;
} catch (const OutOfMemoryError&) {
  return nullptr;
}

Spill::~Spill() { ::close(descriptor_); }

void Spill::restore() const {
  off_t position = 0;
  for (const Tensor& piece : pieces_) {
    const Tensor values = allocate(piece.sizes(), piece.scalar_type(), kCPU);
    const auto bytes = static_cast<ssize_t>(values.nbytes());
    PULLBACK_CHECK(::pread(descriptor_, raw(values).data, bytes, position) == bytes, FileError,
                   "the earlier weights cannot be read back from their temporary file. Load the module again.");
    piece.copy_(values);
    position += bytes;
  }
}

}  // namespace pullback::serialize::detail
