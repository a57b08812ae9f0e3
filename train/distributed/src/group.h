#pragma once

#include <string>

#include "transport.h"

/// What the parts of this library build on.
namespace pullback::distributed {

struct ProcessGroup::State {
  Transport* transport = nullptr;  ///< Null without a launcher.
  std::shared_ptr<Channel> channel;
  Membership membership;
};

inline bool is_alone(const ProcessGroup& group) { return !group.state().transport; }

/// A collective, apart from its tensor.
struct Request {
  Collective::Kind kind;
  ReduceOp op = ReduceOp::Sum;
  int root = 0;
  std::string purpose = {};  ///< Words that can follow "rank 3".
};

/// Its own or else, for example, "calls all_gather".
std::string purpose_of(const Request& request);

/// Starts a collective whose result is a new tensor without history. `wait` copies that into `destination`, if any.
Work start(const ProcessGroup& group, const Request& request, const Tensor& input, const Tensor& destination = {});
/// Runs it, and records its gradient.
Tensor run_recorded(const ProcessGroup& group, const Request& request, const Tensor& input);
/// For a result whose node runs a collective: makes every rank reach such nodes in the same order.
void keep_in_order(const Tensor& result);
/// Throws on every rank unless all of them make the same statement.
void agree(const ProcessGroup& group, std::string statement);
/// A new channel.
std::shared_ptr<Channel> duplicate_channel(const ProcessGroup& group);

/// Such as "float32 [2, 3] on cuda". It leaves out the device's index, in which ranks may differ.
std::string outline_of(const Tensor& tensor);

}  // namespace pullback::distributed
