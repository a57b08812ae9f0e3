#include "optim/row_steps.h"

#include "pullback/engine/internal/sparse.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/indexing.h"

namespace pullback::optim {
namespace {

sparse::Rows nonzero_rows(const Tensor& gradient) {
  PULLBACK_CHECK(gradient.dim() == 2, ShapeError,
                 "it trains embeddings' tables, which are matrices, but a parameter is {}. Give the others to Adam.",
                 gradient);
  const Tensor indices = gradient.ne(0).any(1).nonzero().flatten();
  return {indices, gradient.index_select(0, indices), true};
}

}  // namespace

bool ignores_zeros(const kernels::ParameterUpdate& update) {
  using Rule = kernels::StepCoefficients::Rule;
  const kernels::StepCoefficients& c = update.coefficients;
  return c.weight_decay == 0 && (c.rule == Rule::Adagrad || (c.rule == Rule::Sgd && !update.velocity));
}

void RowSteps::confine(kernels::ParameterUpdate& update, const Tensor& gradient) {
  if (update.strided) update.parameter = std::exchange(update.strided, {});
  const Device device = update.parameter.device();
  // Plain descent is linear, so its terms need no sorting: each is a step from zero, which is then added to its row.
  // A GPU would sort them all the same, in memory that might run out when the step is half taken.
  const bool adds = device.is_cpu() && !update.squares && !update.master;
  sparse::Rows rows = gradient.is_sparse() ? sparse::rows_of(gradient) : nonzero_rows(gradient);
  if (!adds) rows = sparse::coalesced(rows);
  const int64_t count = rows.indices.numel(), width = gradient.size(1);
  const kernels::View index = raw(gradients_.emplace_back(rows.indices.to(device))).restrided({count, 1}, {1, 1});
  update.gradient = raw(gradients_.emplace_back(rows.values.to(device, update.parameter.dtype()).contiguous()));

  for (kernels::View* table : {&update.parameter, &update.velocity, &update.squares, &update.master}) {
    if (!*table) continue;
    const Copy& copy = copies_.emplace_back(Copy{*table, table->restrided({count, width}, {0, table->stride(1)}), index,
                                                 allocate({count, width}, table->dtype(), device), adds});
    *table = raw(copy.rows);
    adds ? kernels::fill(*table, 0) : kernels::gather(*table, copy.origins, index, copy.table.stride(0));
  }
}

void RowSteps::write_back() const {
  for (const auto& [table, origins, index, rows, adds] : copies_) {
    if (adds)
      kernels::scatter(origins, index, table.stride(0), raw(rows), kernels::Combine::Add);
    else
      kernels::put_rows(table, index, raw(rows));
  }
}

}  // namespace pullback::optim
