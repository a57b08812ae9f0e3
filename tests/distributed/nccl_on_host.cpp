// Stands in for NCCL's collectives, between processes that use the CUDA harness. They meet in shared memory. Like the
// real ones, they are queued on a stream, touch only the device's memory, and hang if the ranks' orders differ.
#include <fcntl.h>
#include <harness.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>

#include "pullback/core/half.h"

namespace {

constexpr size_t kMaxRanks = 4, kMaxBytes = 1 << 16;

struct Meeting {
  std::atomic<int64_t> arrivals;
  alignas(double) char sent[kMaxRanks][kMaxBytes];
};

size_t size_of(ncclDataType_t type) {
  if (type == ncclFloat16 || type == ncclBfloat16) return 2;
  return type == ncclUint8 ? 1 : type == ncclFloat32 || type == ncclInt32 ? 4 : 8;
}

template <class T, class Wide = T>
void combine(void* results, const void* terms, size_t count, ncclRedOp_t op) {
  auto* result = static_cast<T*>(results);
  std::transform(result, result + count, static_cast<const T*>(terms), result, [op](Wide a, Wide b) -> T {
    return op == ncclSum ? a + b : op == ncclProd ? a * b : op == ncclMin ? std::min(a, b) : std::max(a, b);
  });
}

}  // namespace

struct ncclComm {
  void barrier() {
    ++meeting->arrivals;
    for (expected += size; meeting->arrivals < expected;) usleep(50);
  }

  // `receive` runs once every rank's bytes are in the meeting.
  ncclResult_t exchange(const void* from, size_t sent, void* to, size_t received, cudaStream_t stream,
                        const std::function<void()>& receive) {
    HARNESS_REQUIRE(harness::current_device() == device && harness::is_current(stream), ncclInvalidUsage);
    HARNESS_REQUIRE(harness::on_device(from, sent) && harness::on_device(to, received), ncclInvalidArgument);
    HARNESS_REQUIRE(sent <= kMaxBytes, ncclInternalError);
    harness::enqueue(stream, [=, this] {
      std::memcpy(meeting->sent[rank], from, sent);
      barrier();
      receive();
      barrier();
    });
    return ncclSuccess;
  }

  ncclResult_t reduce(const void* from, size_t total, void* to, size_t first, size_t count, ncclDataType_t type,
                      ncclRedOp_t op, cudaStream_t stream) {
    const size_t width = size_of(type);
    HARNESS_REQUIRE(width > 1, ncclInvalidArgument);
    if (width == 2) harness::count_call("16-bit reduction");
    const auto add = type == ncclFloat32    ? combine<float>
                     : type == ncclFloat64  ? combine<double>
                     : type == ncclFloat16  ? combine<pullback::Half, float>
                     : type == ncclBfloat16 ? combine<pullback::BFloat16, float>
                     : type == ncclInt32    ? combine<int32_t>
                                            : combine<int64_t>;
    return exchange(from, total * width, to, count * width, stream, [=, this] {
      std::memcpy(to, meeting->sent[0] + first * width, count * width);
      for (int other = 1; other < size; ++other) add(to, meeting->sent[other] + first * width, count, op);
    });
  }

  Meeting* meeting;
  int rank, size, device;
  int64_t expected = 0;
};

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int made = 0;
  std::snprintf(id->internal, sizeof id->internal, "/pullback-nccl-%d-%d", getpid(), made++);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* communicator, int size, ncclUniqueId id, int rank) {
  HARNESS_REQUIRE(rank >= 0 && rank < size && size <= int{kMaxRanks}, ncclInvalidArgument);
  const int file = shm_open(id.internal, O_CREAT | O_RDWR, 0600);
  HARNESS_REQUIRE(file >= 0 && ftruncate(file, sizeof(Meeting)) == 0, ncclSystemError);
  void* memory = mmap(nullptr, sizeof(Meeting), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  HARNESS_REQUIRE(memory != MAP_FAILED, ncclSystemError);
  *communicator = new ncclComm{static_cast<Meeting*>(memory), rank, size, harness::current_device()};
  // A real GPU works on while its host waits here. The harness does not, and another rank may be waiting in a
  // collective that this one has queued.
  harness::drain_all();
  (*communicator)->barrier();
  if (rank == 0) shm_unlink(id.internal), std::puts("connected by the stand-in for NCCL");
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t communicator) {
  munmap(communicator->meeting, sizeof(Meeting));
  delete communicator;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* state) { return *state = ncclSuccess; }

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t communicator, cudaStream_t stream) {
  return communicator->reduce(from, count, to, 0, count, type, op, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t communicator, cudaStream_t stream) {
  return communicator->reduce(from, count * communicator->size, to, count * communicator->rank, count, type, op,
                              stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t communicator,
                           cudaStream_t stream) {
  const size_t bytes = count * size_of(type);
  return communicator->exchange(from, bytes, to, bytes * communicator->size, stream, [=] {
    for (int rank = 0; rank < communicator->size; ++rank)
      std::memcpy(static_cast<char*>(to) + rank * bytes, communicator->meeting->sent[rank], bytes);
  });
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t communicator, cudaStream_t stream) {
  const size_t bytes = count * size_of(type);
  return communicator->exchange(from, bytes, to, bytes, stream,
                                [=] { std::memcpy(to, communicator->meeting->sent[root], bytes); });
}
