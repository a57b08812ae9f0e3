// Takes a tensor of any dtype, layout and device to the transport and back.
#include <climits>

#include "group.h"
#include "nccl/gpu_link.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/internal/tracer.h"
#include "pullback/ops/comparison.h"
#include "pullback/ops/factories.h"

namespace pullback::distributed {

struct Work::State {
  ProcessGroup group;
  std::shared_ptr<Collective> collective;
  ScalarType dtype = ScalarType::Undefined;
  Stream stream{kCPU};  ///< The input's, at the start.
  Tensor destination = {}, result = {};
};

namespace {

using Kind = Collective::Kind;

bool reduces(Kind kind) { return kind == Kind::AllReduce || kind == Kind::ReduceScatter; }

// MPI has no 16-bit floats, and whether its narrow integers wrap around depends on the processor.
ScalarType reduction_dtype(ScalarType dtype) {
  return elementSize(dtype) >= 4 ? dtype : isFloatingType(dtype) ? kFloat : kInt;
}

// MPI and NCCL drop a NaN or keep it as the order of the ranks has it. So the extremes of floats are taken among
// integers of the same order, in which a NaN lies beyond every number. Flipping the bits twice gives the floats back.
bool takes_extreme(const Collective& collective) {
  return reduces(collective.kind) && (collective.op == ReduceOp::Min || collective.op == ReduceOp::Max);
}

int64_t largest_of(const Tensor& bits) { return bits.element_size() == 4 ? INT32_MAX : INT64_MAX; }

Tensor flip_negatives(const Tensor& bits) { return where(bits.lt(0), bits.bitwise_xor(largest_of(bits)), bits); }

Tensor as_ordered_integers(const Tensor& floats, ReduceOp op) {
  const Tensor bits = floats.view(floats.scalar_type() == kFloat ? kInt : kLong);
  return flip_negatives(bits).masked_fill(floats.isnan(), op == ReduceOp::Max ? largest_of(bits) : ~largest_of(bits));
}

const char* name_of(ReduceOp op) {
  constexpr const char* kNames[] = {"Sum", "Mean", "Product", "Min", "Max"};
  const auto index = static_cast<size_t>(op);
  PULLBACK_CHECK(index < std::size(kNames), ValueError, "{} is not a ReduceOp.", static_cast<int>(op));
  return kNames[index];
}

// NCCL adds and multiplies 16-bit floats as they are. It has no integers of that width, which extremes need.
bool stays_narrow(const Collective& collective, ScalarType dtype, Device place) {
  return !place.is_cpu() && isReducedFloatingType(dtype) && !takes_extreme(collective);
}

// A sum of float16 could overflow where the mean does not.
bool divides_first(const Collective& collective, ScalarType travelling) {
  return collective.op == ReduceOp::Mean && travelling == kHalf;
}

void check_request(const Request& request, const Tensor& input, int ranks) {
  PULLBACK_CHECK(input.numel() <= INT_MAX, ShapeError,
                 "the {} tensor has more than the {} elements that MPI can count. Send it in pieces.", input, INT_MAX);
  PULLBACK_CHECK(request.root >= 0 && request.root < ranks, ValueError, "the root must be a rank from 0 to {}, not {}.",
                 ranks - 1, request.root);
  PULLBACK_CHECK(request.kind != Kind::ReduceScatter || (input.dim() > 0 && input.size(0) % ranks == 0), ShapeError,
                 "the {} tensor cannot be cut along dimension 0 into equal parts for {} ranks. Pad it.", input, ranks);
  PULLBACK_CHECK(request.op != ReduceOp::Mean || input.is_floating_point(), TypeError,
                 "Mean needs a floating tensor, not {}. Convert it, or use Sum.", input);
}

Dims result_sizes(Kind kind, const Tensor& input, int ranks) {
  Dims sizes = input.sizes();
  if (kind == Kind::AllGather && input.dim() == 0) return {ranks};
  if (kind == Kind::AllGather) sizes[0] *= ranks;
  if (kind == Kind::ReduceScatter) sizes[0] /= ranks;
  return sizes;
}

void submit(const ProcessGroup& group, const std::shared_ptr<Collective>& collective) {
  collective->site = caller.site;
  collective->timeout = group.timeout();
  if (is_alone(group))
    collective->finished = true;
  else
    group.state().transport->submit(group.state().channel, collective);
}

void complete(const ProcessGroup& group, const Collective& collective) {
  if (!collective.finished) group.state().transport->await(collective, group.timeout());
  if (!collective.disagreement.empty()) throw DistributedError(collective.disagreement);
}

std::shared_ptr<Collective> run_without_data(const ProcessGroup& group, Kind kind, std::string statement) {
  auto collective = std::make_shared<Collective>();
  collective->kind = kind;
  collective->statement = std::move(statement);
  submit(group, collective);
  complete(group, *collective);
  return collective;
}

// Gives the collective its two buffers, where the transport can reach them.
void stage(Collective& collective, const Tensor& input, Device place, const Membership& own) {
  Tensor values = input.detach();
  if (reduces(collective.kind) && !stays_narrow(collective, input.scalar_type(), place))
    values = values.to(reduction_dtype(input.scalar_type()));
  if (divides_first(collective, values.scalar_type())) values = values.div(own.size);
  if (takes_extreme(collective) && input.is_floating_point()) values = as_ordered_integers(values, collective.op);
  const ScalarType dtype = values.scalar_type();
  const bool travels = place != input.device();
  const bool sends = collective.kind != Kind::Broadcast || collective.root == own.rank;
  if (sends) collective.input = values.contiguous().to(place, dtype, /*non_blocking=*/true);
  if (collective.kind == Kind::Broadcast && sends)
    collective.output = collective.input;
  else
    collective.output = empty(result_sizes(collective.kind, input, own.size),
                              TensorOptions(dtype).device(place).pinned_memory(travels));
  if (!sends) collective.input = collective.output;
  if (!input.is_cpu()) collective.ready.record(current_stream(input.device()));
}

}  // namespace

std::string purpose_of(const Request& request) {
  if (!request.purpose.empty()) return request.purpose;
  if (request.kind == Kind::Broadcast) return message("calls broadcast from rank {}", request.root);
  if (request.kind == Kind::AllGather) return "calls all_gather";
  return message("calls {} ({})", request.kind == Kind::AllReduce ? "all_reduce" : "reduce_scatter",
                 name_of(request.op));
}

std::string outline_of(const Tensor& tensor) {
  const std::string outline = message("{} {}", tensor.scalar_type(), tensor.sizes());
  return tensor.is_cpu() ? outline : message("{} on {}", outline, Device(tensor.device().type()));
}

Work start(const ProcessGroup& group, const Request& request, const Tensor& input, const Tensor& destination) {
  const std::string purpose = purpose_of(request);
  check_request(request, input, group.size());
  note_host_access(input, "takes part in a collective");
  const NoGradGuard no_grad;
  auto collective = std::make_shared<Collective>();
  collective->kind = request.kind;
  collective->op = request.op;
  collective->root = request.root;
  if (is_alone(group)) {
    collective->output = input.clone(MemoryFormat::Contiguous).view(result_sizes(request.kind, input, 1));
  } else {
    const bool direct = input.is_cuda() && goes_by_nccl(input.device());
    collective->statement = message("{} with {}{}", purpose, outline_of(input), direct ? ", by NCCL" : "");
    stage(*collective, input, direct ? input.device() : kCPU, group.state().membership);
  }
  submit(group, collective);
  return Work(std::make_shared<Work::State>(
      Work::State{group, std::move(collective), input.scalar_type(), current_stream(input.device()), destination}));
}

void agree(const ProcessGroup& group, std::string statement) {
  run_without_data(group, Kind::Barrier, std::move(statement));
}

std::shared_ptr<Channel> duplicate_channel(const ProcessGroup& group) {
  return run_without_data(group, Kind::Duplicate, "duplicates the group")->duplicate;
}

bool Work::is_completed() const {
  const Collective& collective = *state_->collective;
  return collective.finished || state_->group.state().transport->has_finished(collective);
}

Tensor Work::wait() const {
  PULLBACK_OP("wait");
  State& state = *state_;
  if (state.result.defined()) return state.result;
  Collective& collective = *state.collective;
  complete(state.group, collective);

  const Stream reader = current_stream(state.stream.device());
  if (collective.end.was_marked_for_recording()) {
    // The buffers go back to the stream that they came from, so that waits too.
    collective.end.block(state.stream);
    if (reader != state.stream) collective.end.block(reader), collective.output.record_stream(reader);
  }

  const NoGradGuard no_grad;
  Tensor result = collective.output.to(reader.device(), collective.output.scalar_type(), /*non_blocking=*/true);
  if (isFloatingType(state.dtype) && !result.is_floating_point())
    result = flip_negatives(result).view(reduction_dtype(state.dtype));
  if (collective.op == ReduceOp::Mean && !divides_first(collective, result.scalar_type()))
    result = std::move(result).div(state.group.size());
  result = result.to(state.dtype);
  state.result = state.destination.defined() ? state.destination.copy_(result) : result;
  collective.input.reset(), collective.output.reset();
  return state.result;
}

}  // namespace pullback::distributed
