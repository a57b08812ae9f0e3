// libpullback_nccl.
#include <nccl.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "nccl/gpu_link.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/core/internal/log.h"
#include "pullback/engine/internal/op.h"

namespace pullback::distributed {
namespace {

using Kind = Collective::Kind;

static_assert(sizeof(ncclUniqueId) == sizeof(GpuLibrary::Invitation));

void check(ncclResult_t status, const char* call) {
  PULLBACK_CHECK(status == ncclSuccess, DeviceError, "{} failed: {}. {}", call, ncclGetErrorString(status),
                 ncclGetLastError(nullptr));
}

ncclDataType_t number_type(ScalarType dtype) {
  if (isReducedFloatingType(dtype)) return dtype == kHalf ? ncclFloat16 : ncclBfloat16;
  return dtype == kFloat ? ncclFloat32 : dtype == kDouble ? ncclFloat64 : dtype == kInt ? ncclInt32 : ncclInt64;
}

ncclRedOp_t operation(ReduceOp op) {
  return op == ReduceOp::Product ? ncclProd : op == ReduceOp::Min ? ncclMin : op == ReduceOp::Max ? ncclMax : ncclSum;
}

// All communicators share it, so their kernels run in the order of their launches. A process uses NCCL on one device.
Stream communication_stream(Device device) {
  static const Stream stream = stream_from_pool(device);
  return stream;
}

// The other ranks need this one's kernels, which would die with its context. Handlers run in the reverse order of their
// registration, so this one precedes those with which CUDA and NCCL shut down.
void drain_at_exit(Stream stream) {
  static const Stream drained = stream;
  static const pid_t owner = getpid();
  [[maybe_unused]] static const int registered = std::atexit([] {
    try {
      if (getpid() == owner) drained.synchronize();
    } catch (const Error& error) {
      logging::log(logging::Level::Error, "{}", error.what());
    }
  });
}

class NcclLink final : public GpuLink {
 public:
  NcclLink(const GpuLibrary::Invitation& invitation, int rank, int size, Device device)
      : stream_(communication_stream(device)) {
    ncclUniqueId id;
    std::memcpy(&id, invitation.data(), sizeof id);
    native_stream(stream_);  // NCCL takes the thread's current device.
    check(ncclCommInitRank(&communicator_, size, id, rank), "ncclCommInitRank");
    drain_at_exit(stream_);
  }
  NcclLink(const NcclLink&) = delete;
  // Ranks let go at different times, and this call does not wait for the others. Nothing is in flight.
  ~NcclLink() override { ncclCommAbort(communicator_); }

  void launch(Collective& collective) override {
    collective.ready.block(stream_);
    const auto stream = static_cast<cudaStream_t>(native_stream(stream_));
    const Tensor &input = collective.input, &output = collective.output;
    void *from = raw(input).data, *to = raw(output).data;
    const ncclDataType_t type = number_type(input.scalar_type());
    const ncclRedOp_t op = operation(collective.op);
    if (collective.kind == Kind::AllReduce)
      check(ncclAllReduce(from, to, output.numel(), type, op, communicator_, stream), "ncclAllReduce");
    else if (collective.kind == Kind::ReduceScatter)
      check(ncclReduceScatter(from, to, output.numel(), type, op, communicator_, stream), "ncclReduceScatter");
    else if (collective.kind == Kind::AllGather)
      check(ncclAllGather(from, to, input.nbytes(), ncclUint8, communicator_, stream), "ncclAllGather");
    else
      check(ncclBroadcast(from, to, input.nbytes(), ncclUint8, collective.root, communicator_, stream),
            "ncclBroadcast");
    collective.end.record(stream_);
  }

  void check_network() override {
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(communicator_, &state), "ncclCommGetAsyncError");
    if (state != ncclInProgress) check(state, "a collective of NCCL's");
  }

 private:
  const Stream stream_;
  ncclComm_t communicator_ = nullptr;
};

GpuLibrary::Invitation invite() {
  ncclUniqueId id;
  check(ncclGetUniqueId(&id), "ncclGetUniqueId");
  GpuLibrary::Invitation invitation;
  std::memcpy(invitation.data(), &id, sizeof id);
  return invitation;
}

std::unique_ptr<GpuLink> connect(const GpuLibrary::Invitation& invitation, int rank, int size, Device device) {
  return std::make_unique<NcclLink>(invitation, rank, size, device);
}

constexpr GpuLibrary kLibrary{invite, connect};

}  // namespace
}  // namespace pullback::distributed

const pullback::distributed::GpuLibrary* pullback_gpu_library() { return &pullback::distributed::kLibrary; }
