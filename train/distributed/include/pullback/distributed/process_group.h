#pragma once

/// \file
/// The processes of a job, and the collectives between them.

#include <chrono>
#include <memory>
#include <string>

#include "pullback/engine/tensor.h"

namespace pullback {

/// The ranks disagree, or one of them has left. No data has moved, and the group stays usable.
struct DistributedError : Error {
  using Error::Error;
};

}  // namespace pullback

namespace pullback::distributed {

/// How the ranks' tensors are combined. `Mean` needs a floating dtype.
enum class ReduceOp { Sum, Mean, Product, Min, Max };

/// A collective that has started. Its tensor must not be written to until `wait` has returned.
class [[nodiscard]] Work {
 public:
  struct State;
  explicit Work(std::shared_ptr<State> state) : state_(std::move(state)) {}

  /// Whether `wait` would return, or throw, at once.
  bool is_completed() const;
  /// Blocks until the collective has ended, and gives its result. With NCCL it blocks only until the launch, and the
  /// current stream waits for the end.
  Tensor wait() const;

 private:
  std::shared_ptr<State> state_;
};

/// A handle to the processes of one job. All of them must make the same calls in the same order, on tensors of the same
/// shape, dtype and kind of device; where they do not, each throws a DistributedError that names two of them.
///
/// The collectives that wait are differentiable, to any order, as parts of the sum of all the ranks' losses. Of the
/// reductions, that holds for Sum and Mean.
class ProcessGroup {
 public:
  struct State;
  explicit ProcessGroup(std::shared_ptr<State> state) : state_(std::move(state)) {}

  int rank() const;
  int size() const;
  /// Among the ranks on this host.
  int local_rank() const;
  int local_size() const;

  /// How long a rank waits for a collective before it ends the job. It holds for every group of the process.
  std::chrono::milliseconds timeout() const;
  void set_timeout(std::chrono::milliseconds timeout) const;

  /// Replaces `tensor` with the reduction of all the ranks' tensors, and returns it.
  Tensor all_reduce(const Tensor& tensor, ReduceOp op = ReduceOp::Sum) const;
  /// Replaces `tensor` with `root`'s, and returns it.
  Tensor broadcast(const Tensor& tensor, int root = 0) const;
  /// The ranks' tensors, joined in their order along dimension 0. Scalars make a vector.
  Tensor all_gather(const Tensor& tensor) const;
  /// This rank's part of the reduction, which is cut into equal parts along dimension 0.
  Tensor reduce_scatter(const Tensor& tensor, ReduceOp op = ReduceOp::Sum) const;
  /// Waits for every rank's host to get here.
  void barrier() const;

  /// The four collectives on tensors, without waiting and without history.
  Work all_reduce_async(const Tensor& tensor, ReduceOp op = ReduceOp::Sum) const;
  Work broadcast_async(const Tensor& tensor, int root = 0) const;
  Work all_gather_async(const Tensor& tensor) const;
  Work reduce_scatter_async(const Tensor& tensor, ReduceOp op = ReduceOp::Sum) const;

  /// A group of the same ranks whose collectives have an order of their own, as another thread's need. A collective.
  ProcessGroup duplicate() const;
  /// Prints this rank's number and `reason`, and ends every rank with status 1.
  [[noreturn]] void abort(const std::string& reason) const;

  /// For the library.
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

/// Joins the processes that `mpirun` or `srun` started; without a launcher, the group is this process alone. It also
/// lowers the number of threads to this rank's share of the host's cores, unless you have chosen one. Later calls give
/// the same group, and change nothing. A program that calls MPI itself must initialise it first.
ProcessGroup init(std::chrono::milliseconds timeout = std::chrono::minutes(10));

}  // namespace pullback::distributed
