#include "sparse_mean.h"

#include <algorithm>
#include <vector>

#include "group.h"
#include "pullback/engine/internal/sparse.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/shapes.h"

namespace pullback::distributed::detail {

void average_sparse_gradient(const ProcessGroup& group, const Tensor& table, const std::string& purpose) {
  constexpr int64_t kDense = -1;
  const auto run = [&](Collective::Kind kind, ReduceOp op, const Tensor& tensor) {
    return start(group, {kind, op, 0, purpose}, tensor).wait();
  };
  const auto gathered = [&](const Tensor& tensor) { return run(Collective::Kind::AllGather, ReduceOp::Sum, tensor); };

  Tensor& grad = table.mutable_grad();
  const TensorOptions numbers = table.options(), positions = numbers.dtype(kLong);
  const sparse::Rows own = grad.is_sparse() ? sparse::coalesced(sparse::rows_of(grad))
                                            : sparse::Rows{empty(0, positions), empty({0, table.size(1)}, numbers)};
  const Tensor lengths = gathered(full(1, grad.defined() && !grad.is_sparse() ? kDense : own.indices.numel(), kLong));
  const IntArrayRef counts(lengths.const_data_ptr<int64_t>(), group.size());
  if (std::ranges::count(counts, kDense) > 0) {
    if (!grad.defined()) grad = zeros_like(table);
    grad.detach().copy_(
        run(Collective::Kind::AllReduce, ReduceOp::Mean, grad.detach().clone(MemoryFormat::Contiguous)));
    return;
  }

  // Every rank must send as much, and each then adds the same terms in the same order.
  const int64_t longest = std::ranges::max(counts);
  const auto of_all_ranks = [&](const Tensor& part) {
    Dims sizes(part.sizes());
    sizes[0] = longest - part.size(0);
    const Tensor padded = gathered(cat({part, part.new_zeros(sizes)}));
    std::vector<Tensor> parts;
    for (int rank = 0; rank < group.size(); ++rank) parts.push_back(padded.narrow(0, rank * longest, counts[rank]));
    return cat(parts);
  };
  sparse::Rows mean = sparse::coalesced(
      longest == 0 ? own : sparse::Rows{of_all_ranks(own.indices), of_all_ranks(own.values).div_(group.size())});
  if (grad.defined())
    sparse::set_rows(grad, std::move(mean));
  else
    grad = sparse::make(std::move(mean), table.size(0));
}

}  // namespace pullback::distributed::detail
