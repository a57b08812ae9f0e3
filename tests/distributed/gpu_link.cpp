// NCCL with a single rank and no MPI. Nothing moves between GPUs, but every call, type and stream is the real one.
#include "nccl/gpu_link.h"

#include "pullback/ops/ops.h"
#include "support/testing.h"

using namespace pullback;
using namespace pullback::distributed;
using Kind = Collective::Kind;

namespace {

std::unique_ptr<GpuLink> connect() {
  const GpuLibrary& library = *pullback_gpu_library();
  return library.connect(library.invite(), 0, 1, Device(kCUDA, 0));
}

// The host never waits, so the values are right only if the streams do.
Tensor pass_through(GpuLink& link, Kind kind, ReduceOp op, const Tensor& values) {
  Collective collective;
  collective.kind = kind, collective.op = op;
  collective.input = values.clone();
  collective.output = kind == Kind::Broadcast ? collective.input : zeros_like(values);
  collective.ready.record(current_stream(values.device()));
  link.launch(collective);
  collective.end.block(current_stream(values.device()));
  return collective.output.clone();
}

}  // namespace

TEST_CASE("each collective of one rank gives its input back, in every dtype that NCCL is given") {
  const auto link = connect();
  for (const ScalarType dtype : {kFloat, kDouble, kHalf, kBFloat16, kInt, kLong})
    for (const Kind kind : {Kind::AllReduce, Kind::ReduceScatter, Kind::AllGather, Kind::Broadcast})
      for (const ReduceOp op : {ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min, ReduceOp::Max}) {
        CAPTURE(dtype, kind, op);
        const Tensor values = testing::sample({1001}, static_cast<uint64_t>(op), 1, 100).to(dtype);
        CHECK(pass_through(*link, kind, op, values.cuda()).cpu().equal(values));
      }
  CHECK_NOTHROW(link->check_network());
}

TEST_CASE("two links keep many collectives in flight, in order with the work between them") {
  const std::unique_ptr<GpuLink> links[] = {connect(), connect()};
  Tensor counts = zeros({4096}, kCUDA);
  for (int round = 0; round < 50; ++round)
    counts = pass_through(*links[round % 2], Kind::AllReduce, ReduceOp::Sum, counts + 1);
  CHECK(counts.cpu().equal(full({4096}, 50.0)));
}
