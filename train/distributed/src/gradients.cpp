// The gradient of each collective is another collective.
#include "group.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/node.h"
#include "pullback/ops/factories.h"

namespace pullback::distributed {
namespace {

using Kind = Collective::Kind;

Tensor gradient_of(const ProcessGroup& group, const Request& forward, const Tensor& grad, const Dims& input_sizes) {
  const auto run = [&](Kind kind, ReduceOp op = ReduceOp::Sum) {
    return run_recorded(group, {kind, op, 0, message("goes backward from where it {}", purpose_of(forward))}, grad);
  };
  switch (forward.kind) {
    case Kind::AllGather:
      return run(Kind::ReduceScatter).reshape(input_sizes);
    case Kind::ReduceScatter:
      return run(Kind::AllGather).div(forward.op == ReduceOp::Mean ? group.size() : 1);
    case Kind::Broadcast:
      // The other ranks' zeros keep their history, since a second backward needs every rank too.
      return run(Kind::AllReduce)
          .masked_fill(full({}, group.rank() != forward.root, TensorOptions(kBool).device(grad.device())), 0);
    default:
      return run(Kind::AllReduce, forward.op);
  }
}

}  // namespace

Tensor run_recorded(const ProcessGroup& group, const Request& request, const Tensor& input) {
  if (!records(input)) return start(group, request, input).wait();
  PULLBACK_CHECK(request.op == ReduceOp::Sum || request.op == ReduceOp::Mean, AutogradError,
                 "only Sum and Mean have gradients, and the {} tensor requires grad. Detach it.", input);
  // A view made under no-grad could not take a history.
  Tensor result = record("CollectiveBackward", start(group, request, input).wait().data(),
                         wrt(input, [group, request, sizes = Dims(input.sizes())](const Tensor& grad) {
                           return gradient_of(group, request, grad, sizes);
                         }));
  keep_in_order(result);
  return result;
}

// The user's code runs one node at a time, in an order that the graph alone decides.
void keep_in_order(const Tensor& result) { result.grad_fn()->mark_as_user_code(); }

}  // namespace pullback::distributed
