#include "pullback/distributed/process_group.h"

#include <cstdio>
#include <cstdlib>

#include "group.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/writes.h"

namespace pullback::distributed {
namespace {

using Kind = Collective::Kind;
using std::chrono::milliseconds;

constinit std::atomic<milliseconds> process_timeout{};

milliseconds checked(milliseconds timeout) {
  PULLBACK_CHECK(timeout.count() > 0, ValueError, "the timeout must be positive, not {} ms.", timeout.count());
  return timeout;
}

Tensor run_in_place(const ProcessGroup& group, const Request& request, const Tensor& tensor) {
  return write_in_place(tensor, [&] { return run_recorded(group, request, tensor); });
}

Work start_unrecorded(const ProcessGroup& group, const Request& request, const Tensor& tensor) {
  PULLBACK_CHECK(!records(tensor), AutogradError,
                 "the {} tensor requires grad, and this form records nothing. Detach it, or use the form that waits.",
                 tensor);
  const bool in_place = request.kind == Kind::AllReduce || request.kind == Kind::Broadcast;
  return start(group, request, tensor, in_place ? begin_write(tensor) : Tensor());
}

}  // namespace

ProcessGroup init(milliseconds timeout) {
  PULLBACK_OP("distributed::init");
  checked(timeout);
  // Never destroyed, since the transport's thread runs until the very end.
  static const ProcessGroup& world = *[&] {
    process_timeout = timeout;
    ProcessGroup::State state;
    if ((state.transport = join_job(timeout))) {
      state.channel = state.transport->world();
      state.membership = state.transport->membership();
    }
    return new ProcessGroup(std::make_shared<ProcessGroup::State>(std::move(state)));
  }();
  check_launcher(world.size());
  return world;
}

int ProcessGroup::rank() const { return state_->membership.rank; }
int ProcessGroup::size() const { return state_->membership.size; }
int ProcessGroup::local_rank() const { return state_->membership.local_rank; }
int ProcessGroup::local_size() const { return state_->membership.local_size; }

milliseconds ProcessGroup::timeout() const { return process_timeout; }

void ProcessGroup::set_timeout(milliseconds timeout) const {
  PULLBACK_OP("set_timeout");
  process_timeout = checked(timeout);
}

Tensor ProcessGroup::all_reduce(const Tensor& tensor, ReduceOp op) const {
  PULLBACK_OP("all_reduce", tensor);
  return run_in_place(*this, {Kind::AllReduce, op}, tensor);
}

Tensor ProcessGroup::broadcast(const Tensor& tensor, int root) const {
  PULLBACK_OP("broadcast", tensor);
  return run_in_place(*this, {.kind = Kind::Broadcast, .root = root}, tensor);
}

Tensor ProcessGroup::all_gather(const Tensor& tensor) const {
  PULLBACK_OP("all_gather", tensor);
  return run_recorded(*this, {Kind::AllGather}, tensor);
}

Tensor ProcessGroup::reduce_scatter(const Tensor& tensor, ReduceOp op) const {
  PULLBACK_OP("reduce_scatter", tensor);
  return run_recorded(*this, {Kind::ReduceScatter, op}, tensor);
}

void ProcessGroup::barrier() const {
  PULLBACK_OP("barrier");
  agree(*this, "calls barrier");
}

Work ProcessGroup::all_reduce_async(const Tensor& tensor, ReduceOp op) const {
  PULLBACK_OP("all_reduce", tensor);
  return start_unrecorded(*this, {Kind::AllReduce, op}, tensor);
}

Work ProcessGroup::broadcast_async(const Tensor& tensor, int root) const {
  PULLBACK_OP("broadcast", tensor);
  return start_unrecorded(*this, {.kind = Kind::Broadcast, .root = root}, tensor);
}

Work ProcessGroup::all_gather_async(const Tensor& tensor) const {
  PULLBACK_OP("all_gather", tensor);
  return start_unrecorded(*this, {Kind::AllGather}, tensor);
}

Work ProcessGroup::reduce_scatter_async(const Tensor& tensor, ReduceOp op) const {
  PULLBACK_OP("reduce_scatter", tensor);
  return start_unrecorded(*this, {Kind::ReduceScatter, op}, tensor);
}

ProcessGroup ProcessGroup::duplicate() const {
  PULLBACK_OP("duplicate");
  return ProcessGroup(std::make_shared<State>(State{state_->transport, duplicate_channel(*this), state_->membership}));
}

void ProcessGroup::abort(const std::string& reason) const {
  if (state_->transport) state_->transport->end_job(reason);
  std::fprintf(stderr, "%s\n", reason.c_str());
  std::fflush(nullptr);
  std::_Exit(1);
}

}  // namespace pullback::distributed
