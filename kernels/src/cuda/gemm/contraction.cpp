// Turns a sum of products over any axes into one batched GEMM. An operand is copied only if its strides rule that out.

#include "pullback/kernels/internal/contraction.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <vector>

#include "cuda/common/library_handle.h"
#include "cuda/common/trial.h"
#include "cuda/gemm/gemm.h"
#include "cuda/gemm/product_operands.h"
#include "pullback/kernels/internal/functors.h"

namespace pullback::kernels::gpu {
namespace {

enum Operand { kOut, kA, kB };

struct Axis {
  int64_t size = 1;
  std::array<int64_t, 3> strides = {};
  std::array<bool, 3> present = {};
};

/// Axes that act as one of a GEMM's, outermost first.
class Group {
 public:
  void add(const Axis& axis, Operand ordered_by) {
    const auto is_inner = [&](const Axis& other) { return other.strides[ordered_by] < axis.strides[ordered_by]; };
    axes_.insert(std::find_if(axes_.begin(), axes_.end(), is_inner), axis);
    size_ *= axis.size;
  }

  void move_outermost_to(Group& other) {
    other.add(axes_.front(), kOut);
    size_ /= axes_.front().size;
    axes_.erase(axes_.begin());
  }

  const std::vector<Axis>& axes() const { return axes_; }
  int64_t size() const { return size_; }

  /// The one stride that walks all the axes, if there is one.
  std::optional<int64_t> stride(Operand operand) const {
    for (size_t i = 1; i < axes_.size(); ++i)
      if (axes_[i - 1].strides[operand] != axes_[i].size * axes_[i].strides[operand]) return std::nullopt;
    return axes_.empty() ? 0 : axes_.back().strides[operand];
  }

 private:
  std::vector<Axis> axes_;
  int64_t size_ = 1;
};

struct Groups {
  Group batch, rows, columns, summed;
};

// An axis that only one of the three has is shared with another, which repeats its elements along it.
Groups groups_of(const std::array<const View*, 3>& views, ContractionAxes masks) {
  std::vector<Axis> axes(std::bit_width(masks.out | masks.a | masks.b));
  for (const Operand operand : {kOut, kA, kB}) {
    const View& view = *views[operand];
    uint64_t bits = std::array{masks.out, masks.a, masks.b}[operand];
    for (int64_t dim = view.dim(); dim-- > 0; bits ^= std::bit_floor(bits)) {
      if (view.size(dim) == 1) continue;
      Axis& axis = axes[std::bit_width(bits) - 1];
      axis.size = view.size(dim);
      axis.strides[operand] = view.stride(dim);
      axis.present[operand] = true;
    }
  }

  Groups groups;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    if (!axis.present[kOut])
      groups.summed.add(axis, kA);
    else
      (axis.present[kA] == axis.present[kB] ? groups.batch
       : axis.present[kA]                   ? groups.rows
                                            : groups.columns)
          .add(axis, kOut);
  }
  // A matrix times a batch of them, say: the shared operand then has a batch stride of zero.
  for (const auto& [group, operand] : {std::pair(&groups.rows, kA), std::pair(&groups.columns, kB)})
    if (groups.batch.size() == 1 && !(group->stride(kOut) && group->stride(operand)))
      group->move_outermost_to(groups.batch);
  return groups;
}

/// An operand as a batch of matrices: where it lies if that suits BLAS, and otherwise in a packed stand-by.
class Placed {
 public:
  Placed(const View& view, Operand operand, const Group& batch, const Group& rows, const Group& columns) {
    const auto batch_stride = batch.stride(operand), row_stride = rows.stride(operand),
               column_stride = columns.stride(operand);
    if (batch_stride && row_stride && column_stride) {
      matrices_ = {view.data, rows.size(), columns.size(), *batch_stride, *row_stride, *column_stride};
      if (matrices_.suits_blas()) return;
    }
    const bool is_shared = batch_stride == 0;
    Dims sizes, strides;
    for (const Group* group : {&batch, &rows, &columns}) {
      if (group == &batch && is_shared) continue;
      for (const Axis& axis : group->axes()) sizes.push_back(axis.size), strides.push_back(axis.strides[operand]);
    }
    original_ = view.restrided(sizes, strides);
    packed_.emplace(sizes, view.dtype(), view.device());
    matrices_ = {
        packed_->data, rows.size(), columns.size(), is_shared ? 0 : rows.size() * columns.size(), columns.size(), 1};
  }

  const Matrices& matrices() const { return matrices_; }
  void pack() const {
    if (packed_) kernels::copy(*packed_, original_);
  }
  void unpack() const {
    if (packed_) kernels::copy(original_, *packed_);
  }

 private:
  Matrices matrices_{};
  View original_;
  std::optional<Temporary> packed_;
};

/// Whether the addend is one packed row, which is added to each row of `out`.
bool is_bias(const View& addend, const View& out, const Scalar& beta) {
  return addend.dim() > 0 && addend.sizes().back() == addend.numel() && addend.numel() == out.sizes().back() &&
         addend.is_contiguous() && out.is_contiguous() && addend.dtype() == out.dtype() && out.dtype() != kLong &&
         beta.toDouble() == 1;
}

void multiply(const View& out, const View& a, const View& b, ContractionAxes axes, const View& addend,
              const Scalar& alpha, const Scalar& beta) {
  const auto [batch, rows, columns, summed] = groups_of({&out, &a, &b}, axes);
  const Placed result(out, kOut, batch, rows, columns), left(a, kA, batch, rows, summed),
      right(b, kB, batch, summed, columns);
  left.pack(), right.pack();
  const Gemm gemm{out.device(),    out.dtype(),      batch.size(), result.matrices(),
                  left.matrices(), right.matrices(), alpha,        addend ? beta : Scalar(0)};
  if (addend) {
    const bool is_in_place = gemm.c.data == out.data;
    if (is_on_trial(Trial::kBias) && is_in_place && is_bias(addend, out, beta) &&
        gemm_and_bias_with_cublas(gemm, addend))
      return;
    kernels::copy(out, addend);
    result.pack();
  }
  out.dtype() == kLong ? gemm_of_integers(gemm) : gemm_with_cublas(gemm);
  result.unpack();
}

}  // namespace

void contract(const View& out, const View& a, const View& b, ContractionAxes axes, const View& addend,
              const Scalar& alpha, const Scalar& beta) {
  if (out.numel() == 0) return;
  if (out.dtype() != kLong && !libraries_take(out.dtype(), out.device())) {
    const Temporary wide = float32_like(out);
    gpu::contract(wide, float32_copy(a), float32_copy(b), axes, addend, alpha, beta);
    return kernels::copy(out, wide);
  }
  if (a.numel() == 0 || b.numel() == 0) {
    const Input terms[] = {{&addend, {}}, {nullptr, beta}};
    return addend ? kernels::map(functors::kMul, out.dtype(), out, terms) : kernels::fill(out, 0);
  }
  multiply(out, a, b, axes, addend, alpha, beta);
}
PULLBACK_CUDA_KERNEL(contract);

}  // namespace pullback::kernels::gpu
