#include "pullback/kernels/internal/strided_iterator.h"

#include <algorithm>

#include "pullback/kernels/internal/parallel.h"

namespace pullback::kernels {

StridedIterator::StridedIterator(ArrayRef<const View*> views, Order order)
    : operands_(static_cast<int>(views.size())), numel_(views[0]->numel()) {
  const View& first = *views[0];
  Dims dims;
  for (int64_t dim = first.dim() - 1; dim >= 0; --dim)
    if (first.size(dim) != 1) dims.push_back(dim);
  if (order == Order::Memory && !first.is_contiguous())
    std::sort(dims.begin(), dims.end(),
              [&](int64_t a, int64_t b) { return std::pair(first.stride(a), b) < std::pair(first.stride(b), a); });

  for (const int64_t dim : dims) {
    int64_t strides[kMaxOperands];
    bool merges = !sizes_.empty();
    for (int i = 0; i < operands_; ++i) {
      const View& view = *views[i];
      const int64_t own = dim - (first.dim() - view.dim());
      strides[i] = own < 0 || view.size(own) == 1 ? 0 : view.stride(own) * elementSize(view.dtype());
      merges = merges && strides[i] == strides_[i].back() * sizes_.back();
    }
    if (merges) {
      sizes_.back() *= first.size(dim);
      continue;
    }
    sizes_.push_back(first.size(dim));
    for (int i = 0; i < operands_; ++i) strides_[i].push_back(strides[i]);
  }

  for (int i = 0; i < operands_; ++i) {
    data_[i] = views[i]->as<char>();
    if (dims.empty()) strides_[i].push_back(static_cast<int64_t>(elementSize(views[i]->dtype())));
  }
  if (dims.empty()) sizes_.push_back(1);
}

void StridedIterator::for_each(int64_t first, int64_t last, Body body) const {
  if (first >= last) return;
  Run run;
  for (int i = 0; i < operands_; ++i) run.data[i] = data_[i], run.strides[i] = strides_[i][0];
  Dims index(sizes_.size());
  const auto advance = [&](int64_t dim, int64_t steps) {
    index[dim] += steps;
    for (int i = 0; i < operands_; ++i) run.data[i] += steps * strides_[i][dim];
  };
  for (int64_t dim = 0, rest = first; rest > 0; rest /= sizes_[dim++]) advance(dim, rest % sizes_[dim]);

  for (run.position = first;;) {
    run.count = std::min(sizes_[0] - index[0], last - run.position);
    body(run);
    if ((run.position += run.count) == last) return;
    if (index[0] != 0) advance(0, -index[0]);
    int64_t dim = 1;
    for (; index[dim] + 1 == sizes_[dim]; ++dim) advance(dim, -index[dim]);
    advance(dim, 1);
  }
}

void StridedIterator::parallel_for_each(int64_t grain, Body body) const {
  if (numel_ < 2 * grain) return for_each(body);
  parallel_for(0, numel_, grain, [&](int64_t first, int64_t last) { for_each(first, last, body); });
}

}  // namespace pullback::kernels
