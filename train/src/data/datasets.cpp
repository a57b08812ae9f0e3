#include "pullback/train/data/datasets.h"

#include "data/examples.h"
#include "pullback/engine/internal/op.h"
#include "pullback/ops/shapes.h"

namespace pullback::data::datasets {

TensorDataset::TensorDataset(Tensor tensor) : tensor(std::move(tensor)) {}
TensorDataset::TensorDataset(const std::vector<Tensor>& tensors) : tensor(stack(tensors)) {}
std::optional<size_t> TensorDataset::size() const { return tensor.size(0); }

TensorExample TensorDataset::get(size_t index) {
  PULLBACK_OP("TensorDataset::get");
  return slice_at(tensor, index);
}

}  // namespace pullback::data::datasets
