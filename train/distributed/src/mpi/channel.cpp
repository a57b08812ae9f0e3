#include "mpi/channel.h"

#include <numeric>
#include <utility>

#include "mpi/reports.h"
#include "pullback/engine/internal/op.h"

namespace pullback::distributed {
namespace {

using Kind = Collective::Kind;

// NCCL can deadlock unless every rank launches in the same order, across all communicators. So rank 0 numbers the
// launches, each once every rank has arrived at it.
uint64_t gpu_turns_given = 0, gpu_turns_taken = 0;

// Reductions come in four dtypes. Whatever is only copied goes as integers of its size.
MPI_Datatype datatype_of(ScalarType dtype) {
  if (dtype == kFloat) return MPI_FLOAT;
  if (dtype == kDouble) return MPI_DOUBLE;
  const size_t bytes = elementSize(dtype);
  return bytes == 1 ? MPI_INT8_T : bytes == 2 ? MPI_INT16_T : bytes == 4 ? MPI_INT32_T : MPI_INT64_T;
}

MPI_Op operation(ReduceOp op) {
  return op == ReduceOp::Product ? MPI_PROD : op == ReduceOp::Min ? MPI_MIN : op == ReduceOp::Max ? MPI_MAX : MPI_SUM;
}

void report(const Collective& collective, Instant start) {
  if (const auto observer = stream_observer.load())
    observer(Stream(kCPU), collective.site, start, Instant::clock::now());
}

}  // namespace

Channel::~Channel() {
  if (communicator_ != MPI_COMM_NULL) MPI_Comm_free(&communicator_);
}

bool Channel::advance() {
  retire_ended();
  bool moved = false;
  for (; !queue_.empty(); moved = true) {
    int done = 1;
    if (request_ != MPI_REQUEST_NULL) PULLBACK_MPI(MPI_Test, &request_, &done, MPI_STATUS_IGNORE);
    if (!done || !(this->*next_)(*queue_.front())) break;
  }
  return moved;
}

void Channel::retire_ended() {
  if (!in_flight_.empty()) gpu_->check_network();
  for (; !in_flight_.empty() && in_flight_.front()->end.query(); in_flight_.pop_front()) {
    report(*in_flight_.front(), std::exchange(flight_start_, Instant::clock::now()));
    time_in_flight_ = {};
  }
}

const Collective* Channel::overdue_after(std::chrono::milliseconds more) {
  if (in_flight_.empty()) return nullptr;
  return (time_in_flight_ += more) > in_flight_.front()->timeout ? in_flight_.front().get() : nullptr;
}

bool Channel::compare(Collective& collective) {
  PULLBACK_MPI(MPI_Comm_rank, communicator_, &rank_);
  PULLBACK_MPI(MPI_Comm_size, communicator_, &size_);
  hash_bits_[0] = std::hash<std::string>()(collective.statement);
  hash_bits_[1] = ~hash_bits_[0];
  PULLBACK_MPI(MPI_Iallreduce, MPI_IN_PLACE, hash_bits_, 2, MPI_UINT64_T, MPI_BAND, communicator_, &request_);
  return then(&Channel::decide);
}

bool Channel::decide(Collective& collective) {
  // The hashes are equal if each bit is set on every rank, or clear on every rank.
  if (hash_bits_[0] != ~hash_bits_[1]) {
    own_account_ = account_of(collective);
    length_ = static_cast<int>(own_account_.size());
    lengths_.resize(size_);
    PULLBACK_MPI(MPI_Iallgather, &length_, 1, MPI_INT, lengths_.data(), 1, MPI_INT, communicator_, &request_);
    return then(&Channel::gather_statements);
  }
  if (collective.kind == Kind::Duplicate)
    PULLBACK_MPI(MPI_Comm_idup, communicator_, &collective.duplicate->communicator_, &request_);
  if (collective.output.numel() == 0) return then(&Channel::finish);
  if (collective.output.is_cpu()) return then(&Channel::move_on_host);
  if (rank_ == 0) gpu_orders_.turn = gpu_turns_given++;
  if (rank_ == 0 && !gpu_) gpu_orders_.invitation = gpu_library().invite();
  PULLBACK_MPI(MPI_Ibcast, &gpu_orders_, sizeof gpu_orders_, MPI_BYTE, 0, communicator_, &request_);
  return then(&Channel::move_on_gpu);
}

bool Channel::gather_statements(Collective&) {
  offsets_.resize(size_);
  std::exclusive_scan(lengths_.begin(), lengths_.end(), offsets_.begin(), 0);
  accounts_.resize(offsets_.back() + lengths_.back());
  PULLBACK_MPI(MPI_Iallgatherv, own_account_.data(), length_, MPI_CHAR, accounts_.data(), lengths_.data(),
               offsets_.data(), MPI_CHAR, communicator_, &request_);
  return then(&Channel::explain);
}

bool Channel::explain(Collective& collective) {
  std::vector<std::string> accounts;
  for (int rank = 0; rank < size_; ++rank) accounts.push_back(accounts_.substr(offsets_[rank], lengths_[rank]));
  collective.disagreement = explain_disagreement(accounts);
  return then(&Channel::finish);
}

// The reductions are out of place, for which Open MPI has the algorithms that send the least.
bool Channel::move_on_host(Collective& collective) {
  if (!collective.ready.query()) return false;
  transfer_start_ = Instant::clock::now();
  void *from = raw(collective.input).data, *to = raw(collective.output).data;
  const auto sent = static_cast<int>(collective.input.numel());
  const MPI_Datatype type = datatype_of(collective.input.scalar_type());
  const MPI_Op op = operation(collective.op);
  if (collective.kind == Kind::AllReduce)
    PULLBACK_MPI(MPI_Iallreduce, from, to, sent, type, op, communicator_, &request_);
  else if (collective.kind == Kind::ReduceScatter)
    PULLBACK_MPI(MPI_Ireduce_scatter_block, from, to, sent / size_, type, op, communicator_, &request_);
  else if (collective.kind == Kind::AllGather)
    PULLBACK_MPI(MPI_Iallgather, from, sent, type, to, sent, type, communicator_, &request_);
  else
    PULLBACK_MPI(MPI_Ibcast, to, sent, type, collective.root, communicator_, &request_);
  return then(&Channel::report_transfer);
}

bool Channel::move_on_gpu(Collective& collective) {
  if (gpu_orders_.turn != gpu_turns_taken) return false;
  ++gpu_turns_taken;
  if (!gpu_) gpu_ = gpu_library().connect(gpu_orders_.invitation, rank_, size_, collective.output.device());
  if (in_flight_.empty()) flight_start_ = Instant::clock::now();
  gpu_->launch(collective);
  in_flight_.push_back(queue_.front());
  return then(collective.host_waits_for_end ? &Channel::await_gpu : &Channel::finish);
}

bool Channel::await_gpu(Collective&) { return in_flight_.empty() && then(&Channel::finish); }

bool Channel::report_transfer(Collective& collective) {
  report(collective, transfer_start_);
  return then(&Channel::finish);
}

bool Channel::finish(Collective& collective) {
  collective.finished = true;
  queue_.pop_front();
  return then(&Channel::compare);
}

}  // namespace pullback::distributed
