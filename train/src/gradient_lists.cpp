#include "gradient_lists.h"

#include <algorithm>
#include <cmath>

#include "pullback/engine/internal/sparse.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/kernels/internal/complex_views.h"
#include "pullback/kernels/internal/functors.h"
#include "pullback/kernels/internal/tensor_lists.h"
#include "pullback/ops/shapes.h"

namespace pullback {
namespace {

/// Calls `body(places)` with where in the list each device's tensors are.
template <class Body>
void for_each_device(TensorList tensors, Body body) {
  std::vector<Device> seen;
  for (const Tensor& tensor : tensors) {
    if (std::ranges::find(seen, tensor.device()) != seen.end()) continue;
    seen.push_back(tensor.device());
    std::vector<size_t> places;
    for (size_t i = 0; i < tensors.size(); ++i)
      if (tensors[i].device() == tensor.device()) places.push_back(i);
    body(places);
  }
}

/// In float64, on the tensors' one device.
Tensor queue_norms(std::vector<Tensor> tensors, double p) {
  if (p != 1 && p != 2 && p != INFINITY) {
    for (Tensor& tensor : tensors) tensor = tensor.to(kDouble).norm(p);
    return stack(tensors);
  }
  std::vector<StridedView> views;
  for (Tensor& tensor : tensors) {
    if (!tensor.is_non_overlapping_and_dense()) tensor = tensor.contiguous();
    views.push_back(raw(tensor));
  }
  using kernels::ReduceOp;
  const Tensor totals = allocate({std::ssize(tensors)}, kDouble, tensors[0].device());
  kernels::reduce_each(p == 1 ? ReduceOp::AbsSum : p == 2 ? ReduceOp::SquareSum : ReduceOp::AbsMax, raw(totals), views);
  return p == 2 ? totals.sqrt() : totals;
}

/// For a norm whose powers overflow even float64.
double scaled_norm(const Tensor& tensor, double p) {
  const double largest = tensor.abs().max().item<double>();
  return std::isinf(largest) ? largest : largest * tensor.to(kDouble).div(largest).norm(p).item<double>();
}

}  // namespace

std::vector<double> norm_of_each(TensorList gradients, double p) {
  const NoGradGuard no_grad;
  std::vector<double> norms(gradients.size());
  for_each_device(gradients, [&](const std::vector<size_t>& places) {
    std::vector<Tensor> own;
    for (const size_t place : places) {
      const Tensor values =
          gradients[place].is_complex() ? gradients[place].abs() : sparse::distinct_values(gradients[place]);
      // The rows that a sparse gradient lacks are zeros, which only a negative `p` notices.
      own.push_back(values.numel() == 0 || (p < 0 && values.numel() < gradients[place].numel()) ? values.new_zeros(1)
                                                                                                : values);
    }
    const Tensor found = queue_norms(own, p).cpu();
    for (size_t i = 0; i < own.size(); ++i) {
      const double norm = found.const_data_ptr<double>()[i];
      const bool may_fit = std::isinf(norm) && p != INFINITY && (p > 2 || own[i].scalar_type() == kDouble);
      norms[places[i]] = may_fit ? scaled_norm(own[i], p) : norm;
    }
  });
  return norms;
}

void scale_each(TensorList given, double factor) {
  const NoGradGuard no_grad;
  std::vector<Tensor> gradients;
  for (const Tensor& each : given)
    if (Tensor values = sparse::stored_values(each); values.numel() > 0) gradients.push_back(std::move(values));
  std::vector<std::vector<StridedView>> dense_by_device;
  std::vector<StridedView> others;
  for_each_device(gradients, [&](const std::vector<size_t>& places) {
    std::vector<StridedView>& views = dense_by_device.emplace_back();
    for (const size_t place : places)
      (gradients[place].is_non_overlapping_and_dense() ? views : others)
          .push_back(kernels::pairs_of(raw(gradients[place])));
  });
  for (const Tensor& gradient : gradients) begin_write(gradient);
  for (const std::vector<StridedView>& views : dense_by_device) kernels::scale_each(views, factor);
  for (const StridedView& view : others)
    kernels::map(functors::kMul, view.dtype(), view, {{&view, {}}, {nullptr, factor}});
}

}  // namespace pullback
