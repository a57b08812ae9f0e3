// The product of a chain of matrices.

#include <limits>
#include <vector>

#include "pullback/engine/internal/op.h"
#include "pullback/ops/products.h"

namespace pullback {
namespace {

// The cheapest place to cut each run of the chain in two, found from those of the shorter runs.
class Chain {
 public:
  explicit Chain(TensorList matrices) : matrices_(matrices), runs_(matrices.size() * matrices.size()) {
    for (size_t span = 1; span < matrices.size(); ++span)
      for (size_t first = 0; first + span < matrices.size(); ++first) plan(first, first + span);
  }

  Tensor product(size_t first, size_t last) const {
    if (first == last) return matrices_[first];
    const size_t cut = runs_[at(first, last)].cut;
    const Tensor left = product(first, cut);
    return mm(left, product(cut + 1, last));
  }

 private:
  struct Run {
    double cost = 0;
    size_t cut = 0;  // The last matrix of the left part.
  };

  size_t at(size_t first, size_t last) const { return first * matrices_.size() + last; }

  void plan(size_t first, size_t last) {
    const double elements =
        static_cast<double>(matrices_[first].size(0)) * static_cast<double>(matrices_[last].size(1));
    Run& best = runs_[at(first, last)] = {std::numeric_limits<double>::infinity(), first};
    for (size_t cut = first; cut < last; ++cut) {
      const double cost = runs_[at(first, cut)].cost + runs_[at(cut + 1, last)].cost +
                          elements * static_cast<double>(matrices_[cut].size(1));
      if (cost < best.cost) best = {cost, cut};
    }
  }

  TensorList matrices_;
  std::vector<Run> runs_;
};

}  // namespace

Tensor linalg_multi_dot(TensorList tensors) {
  PULLBACK_OP("linalg_multi_dot", tensors);
  PULLBACK_CHECK(tensors.size() >= 2, ValueError, "it needs at least two tensors, not {}.", tensors.size());
  std::vector<Tensor> matrices = tensors.vec();
  const bool from_vector = tensors.front().dim() == 1, to_vector = tensors.back().dim() == 1;
  if (from_vector) matrices.front() = tensors.front().unsqueeze(0);
  if (to_vector) matrices.back() = tensors.back().unsqueeze(1);
  for (size_t i = 0; i < matrices.size(); ++i) {
    PULLBACK_CHECK(matrices[i].dim() == 2, ShapeError,
                   "tensor {} is {}, but must be a matrix or, at an end of the chain, a vector.", i, tensors[i]);
    PULLBACK_CHECK(i == 0 || matrices[i - 1].size(1) == matrices[i].size(0), ShapeError,
                   "tensors {} and {}, {} and {}, cannot be multiplied.", i - 1, i, tensors[i - 1], tensors[i]);
  }
  Tensor product = Chain(matrices).product(0, matrices.size() - 1);
  if (to_vector) product = product.squeeze(1);
  return from_vector ? product.squeeze(0) : product;
}

}  // namespace pullback
