#include "indexing/lookup.h"

#include <optional>
#include <utility>

#include "factories/creation.h"
#include "pullback/allocator/storage.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/direct_writes.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/engine/internal/writes.h"
#include "pullback/kernels/internal/check_indices.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/sorting.h"
#include "value_checks.h"

namespace pullback::lookup {
namespace {

// The distance between neighbouring positions, if the chosen dimensions space them evenly.
std::optional<int64_t> even_step(const Tensor& self, Axes axes) {
  if (self.dim() == 0 || self.numel() == 0) return 0;
  int64_t step = 0, covered = 1;
  for (int64_t dim = axes.dim + axes.count - 1; dim >= axes.dim; covered *= self.sizes()[dim--]) {
    if (covered == 1) step = self.strides()[dim];
    if (self.sizes()[dim] != 1 && self.strides()[dim] != step * covered) return std::nullopt;
  }
  return step;
}

// The operands of `kernels::gather` and `kernels::scatter`.
struct Addresses {
  Addresses(const Tensor& self, const Tensor& positions, Axes axes) : index(raw(positions)) {
    if (const std::optional<int64_t> even = even_step(self, axes)) {
      step = *even;
    } else {
      offsets = allocate_like(positions);
      kernels::offsets_of(raw(offsets), index, self.sizes().slice(axes.dim, axes.count),
                          self.strides().slice(axes.dim, axes.count));
      index = raw(offsets);
    }
    Dims strides;
    if (axes.per_element) {
      strides = self.dim() == positions.dim() ? Dims(self.strides()) : Dims(positions.sizes().size());
      if (!strides.empty()) strides[axes.dim] = 0;
    } else {
      const IntArrayRef trailing = self.strides().slice(axes.dim + axes.count);
      strides = self.strides().slice(0, axes.dim);
      strides.resize(axes.dim + positions.dim(), 0);
      strides.append(trailing);
      if (!trailing.empty()) index = with_trailing_ones(index, trailing.size());
    }
    origins = raw(self).restrided(selected_sizes(self, positions, axes), strides);
  }

  static StridedView with_trailing_ones(const StridedView& view, size_t count) {
    Dims sizes(view.sizes()), strides(view.strides());
    sizes.resize(sizes.size() + count, 1), strides.resize(sizes.size(), 1);
    return view.restrided(sizes, strides);
  }

  StridedView origins;
  StridedView index;
  int64_t step = 1;
  Tensor offsets;
};

// Without history.
Tensor converted(const Tensor& tensor, ScalarType dtype) {
  return tensor.scalar_type() == dtype ? tensor : tensor.detach().to(dtype);
}

ScalarType working_dtype(ScalarType dtype, Combine combine) {
  return combine == Combine::Assign ? dtype : isDifferentiableType(dtype) ? compute_dtype(dtype) : kLong;
}

void scatter_into(const Tensor& target, const Tensor& positions, Axes axes, const Tensor& values, Combine combine) {
  const Addresses at(target, positions, axes);
  kernels::scatter(at.origins, at.index, at.step, raw(converted(values, target.scalar_type())), combine);
}

Tensor read_again(const Tensor& self, const Tensor& positions, Axes axes) {
  return read(axes.per_element ? "GatherBackward0" : "IndexBackward0", self, positions, axes);
}

// Ties share the gradient evenly.
void differentiate_extreme(const JointBackward& backward, Axes axes, bool target_competes) {
  const Tensor &self = backward.saved(0), &values = backward.saved(1), &positions = backward.saved(2);
  const Tensor result = backward.saved(3).detach();
  const Tensor self_wins = self.eq(result).to(self.scalar_type());
  if (!target_competes) scatter_into(self_wins, positions, axes, self_wins.new_zeros({}), Combine::Assign);
  const Tensor value_wins = values.eq(gathered(result, positions, axes)).to(self.scalar_type());
  const Tensor share = backward.grad_or_zeros().div(spread(value_wins, positions, axes, self.sizes()).add_(self_wins));
  if (backward.wants(0)) backward.set(0, share.mul(self_wins));
  if (backward.wants(1)) backward.set(1, read_again(share, positions, axes).mul(value_wins));
}

// A factor's slope is the product of the others. Zeros are set aside, so that nothing is divided by one; a lone zero
// among the others comes back as a factor, which gives it its second derivative.
// Zeros that stand for the products of two or more zero factors, as do their derivatives `exact_orders` times over.
Tensor products_of_zeros(const Tensor& factors, const Tensor& other_zeros, int exact_orders) {
  const auto next = [exact_orders](const Tensor&, const Tensor& factors, const Tensor& other_zeros) {
    PULLBACK_CHECK(exact_orders > 0 || !func::across_examples(other_zeros).gt(1).any().item<bool>(), AutogradError,
                   "a scattered product has several factors that are zero, where its third derivative is not "
                   "available. Write that product with prod.");
    return exact_orders > 0 ? products_of_zeros(factors, other_zeros, exact_orders - 1) : Tensor();
  };
  return record("ScatterReduceBackward0", factors.new_zeros(factors.sizes()),
                wrt(factors, saving(factors, other_zeros), next));
}

void differentiate_product(const JointBackward& backward, Axes axes) {
  const Tensor &self = backward.saved(0), &positions = backward.saved(2), grad = backward.grad_or_zeros();
  const Tensor values = backward.saved(1).expand(selected_sizes(self, positions, axes));
  const auto times = [&](const Tensor& start, const Tensor& factors) {
    return Write{"ScatterReduceBackward0", positions, axes, factors, Combine::Multiply}.into_copy_of(start);
  };
  if (backward.wants(0)) backward.set(0, times(grad, values));
  if (!backward.wants(1)) return;
  const auto sum_of_others = [&](const Tensor& terms) {
    return read_again(spread(terms, positions, axes, self.sizes()), positions, axes).sub(terms);
  };
  const Tensor is_zero = values.eq(0), nonzero = values.masked_fill(is_zero, 1);
  const Tensor other_zeros = sum_of_others(is_zero.to(compute_dtype(self.scalar_type())));
  Tensor lone_zero = sum_of_others(values.where(is_zero, 0)).mul(other_zeros.eq(1));
  if (records(values)) lone_zero = lone_zero.add(products_of_zeros(values, other_zeros, 1));
  backward.set(
      1,
      read_again(times(grad.mul(self), nonzero), positions, axes).div(nonzero).mul(lone_zero.add(other_zeros.eq(0))));
}

// The target's gradient in an assignment.
Tensor cleared(const char* node, const Tensor& grad, const Tensor& positions, Axes axes) {
  const Write zeros{node, positions, axes, grad.new_zeros({}), Combine::Assign, MemoryFormat::Preserve};
  return may_overwrite(grad) ? zeros.into(grad) : zeros.into_copy_of(grad);
}

// Records an assignment or a sum, whose gradients need neither the target nor the result.
Tensor record_linear(const Write& write, const Tensor& self, Tensor result) {
  const auto chosen = [axes = write.axes](const Tensor& grad, const Tensor& at) { return read_again(grad, at, axes); };
  if (write.combine == Combine::Add)
    return record(write.node, std::move(result), wrt(self, [](const Tensor& grad) { return grad; }),
                  wrt(write.values, saving(write.positions), chosen));
  const auto others = [node = write.node, axes = write.axes](const Tensor& grad, const Tensor& at) {
    return cleared(node, grad, at, axes);
  };
  // The target comes last, since its formula may consume the gradient.
  return record(write.node, std::move(result), wrt(write.values, saving(write.positions), chosen),
                wrt(self, saving(write.positions), others));
}

// The same write, choosing slices. Single elements are counted through the whole of `self`.
Write in_slices(Write write, const Tensor& self) {
  if (!write.axes.per_element) return write;
  const Tensor given = write.positions.dim() == self.dim() ? write.positions : write.positions.flatten();
  Tensor flat = given.new_zeros({});
  for (int64_t dim = 0; dim < given.dim(); ++dim) {
    Dims line(given.dim() - dim, 1);
    line[0] = given.size(dim);
    flat = (dim == write.axes.dim ? given : arange(line[0], given.options()).view(line)).add(flat, extent(self, dim));
  }
  write.positions = flat.view(write.positions.sizes());
  write.axes = Axes::slices(0, self.dim());
  return write;
}

// An assignment with the effect of `update`, which runs on a copy of the chosen slices alone. Slices that are chosen
// several times are copied as often, so that no shape depends on the positions and no device is waited for. The last of
// those copies takes all their values, and is the one that stays.
Write as_assignment(const Write& given, const Tensor& self, Write::Update update) {
  Write write = in_slices(given, self);
  const Axes axes = std::exchange(write.axes, Axes::slices(write.axes.dim));
  if (write.values.is_alias_of(self)) write.values = write.values.clone();  // The update may save them.
  const Tensor sorted = msort(write.positions.flatten());
  write.positions = searchsorted(sorted, write.positions, false, /*right=*/true).sub_(1);
  Tensor slices = read("IndexBackward0", self, sorted, axes);
  if (records(slices)) {
    Dims line(slices.dim() - axes.dim, 1);
    line[0] = sorted.numel();
    const Tensor uses = spread(sorted.new_ones({}), write.positions, Axes::slices(0), sorted.numel());
    slices = slices.masked_fill(uses.eq(0).view(line), 0);
  }
  return {write.node, sorted, axes, update(slices, write)};
}

}  // namespace

Tensor safe_to_save(Tensor positions) {
  if (positions.storage().is_borrowed() && GradMode::is_enabled()) return positions.clone();
  return positions;
}

Tensor checked_positions(const Tensor& index, int64_t size, const Tensor& self, Negative negative) {
  PULLBACK_CHECK(index.scalar_type() == kLong || index.scalar_type() == kInt, TypeError,
                 "the index must be int64 or int32, not {}. Convert it with to(kLong).", index);
  Tensor positions = converted(index, kLong);
  if (!positions.is_cpu() && !self.is_cpu() && size > 0) {
    if (!positions.geometry().is_dense()) positions = positions.contiguous();
    const Tensor checked = allocate_like(positions);
    kernels::check_positions(raw(checked), raw(positions), size, negative == Negative::FromTheEnd);
    return checked.to(self.device());
  }
  positions = safe_to_save(std::move(positions));
  // What is observed may run again on other values.
  const bool is_known_to_fit =
      !kernels::KernelObserver::innermost && !kernels::index_outside(raw(positions), 0, size - 1);
  const bool wraps = !is_known_to_fit && negative == Negative::FromTheEnd;
  if (const int64_t lowest = wraps ? -size : 0; !is_known_to_fit)
    check_integers_within(positions, lowest, size - 1, [=, whole = raw(self).geometry](int64_t bad) {
      fail<IndexError>("index {} is out of range for {}: it must be at least {} and below {}.", bad, *whole, lowest,
                       size);
    });
  if (wraps) {
    const Tensor given = std::exchange(positions, allocate_like(positions));
    kernels::fold_positions(raw(positions), raw(given.new_zeros({})), raw(given), size);
  }
  return positions.device() == self.device() ? positions : positions.to(self.device());
}

Tensor positions_of_nonzero(const Tensor& mask) {
  const Tensor flags = (mask.scalar_type() == kBool ? mask : mask.ne(0)).contiguous();
  Tensor positions = allocate(kernels::count_true(raw(flags)), kLong, flags.device());
  kernels::true_positions(raw(positions), raw(flags));
  return positions;
}

Tensor repeated_positions(const Tensor& counts) {
  if (counts.numel() == 0) return allocate(0, kLong, counts.device());
  const int64_t most = (int64_t{1} << 59) / counts.numel();
  const std::optional<int64_t> bad = kernels::index_outside(raw(counts), 0, most);
  PULLBACK_CHECK(!bad, ValueError, "a count must be from 0 to {}, not {}.", most, *bad);
  // The position rises by one wherever a run ends.
  const Tensor ends = counts.cumsum(0);
  const int64_t total = ends[-1].item<int64_t>();
  return spread(counts.new_ones({}), ends, Axes::slices(0), total + 1).narrow(0, 0, total).cumsum(0);
}

Dims selected_sizes(const Tensor& self, const Tensor& positions, Axes axes) {
  if (axes.per_element) return positions.sizes();
  Dims sizes(self.sizes().slice(0, axes.dim));
  sizes.append(positions.sizes());
  sizes.append(self.sizes().slice(axes.dim + axes.count));
  return sizes;
}

bool chooses_few(const Tensor& self, const Tensor& positions, Axes axes) {
  constexpr int64_t kElementsPerCall = 1 << 14, kElementsPerPosition = 64, kElementsPerChosen = 4;
  if (self.numel() <= kElementsPerCall) return false;
  const int64_t chosen = checked_numel(selected_sizes(self, positions, axes));
  return chosen < self.numel() &&
         kElementsPerCall + kElementsPerPosition * positions.numel() + kElementsPerChosen * chosen < self.numel();
}

Tensor gathered(const Tensor& self, const Tensor& positions, Axes axes, MemoryFormat format) {
  // Working out an uneven offset costs several times as much as copying an element.
  if (!even_step(self, axes) && positions.numel() > self.numel() / 8)
    return gathered(self.detach().contiguous(), positions, axes);
  const Addresses at(self, positions, axes);
  const bool ordered = format == MemoryFormat::Preserve && !self.is_contiguous() && at.origins.numel() > 0;
  Tensor result = !ordered           ? allocate(at.origins.sizes(), self.scalar_type(), self.device())
                  : axes.per_element ? allocate_like(positions, self.scalar_type())
                                     : allocate(at.origins.geometry->densified(self.scalar_type(), self.device()));
  kernels::gather(raw(result), at.origins, at.index, at.step);
  return result;
}

Tensor read(const char* node, const Tensor& self, const Tensor& positions, Axes axes, MemoryFormat format) {
  if (records(self) && chooses_few(self, positions, axes))
    return record_read(
        node, self, gathered(self, positions, axes, format),
        [axes, at = positions.clone()](const Tensor& sum, const Tensor& grad) {
          // The sum may be on another stream than the read was.
          at.record_stream(current_stream(at.device()));
          Write{axes.per_element ? "ScatterAddBackward0" : "IndexPutBackward0", at, axes, grad, Combine::Add}.into(sum);
        });
  return record(node, gathered(self, positions, axes, format),
                wrt(self, saving(positions), [axes, input = raw(self).geometry](const Tensor& grad, const Tensor& at) {
                  return spread(grad, at, axes, input->sizes());
                }));
}

Tensor spread(const Tensor& values, const Tensor& positions, Axes axes, IntArrayRef sizes) {
  const Tensor sum = allocate_zeros(sizes, working_dtype(values.scalar_type(), Combine::Add), values.device());
  scatter_into(sum, positions, axes, values, Combine::Add);
  return record(axes.per_element ? "ScatterAddBackward0" : "IndexPutBackward0", converted(sum, values.scalar_type()),
                wrt(values, saving(positions),
                    [axes](const Tensor& grad, const Tensor& at) { return read_again(grad, at, axes); }));
}

Tensor Write::into_copy_of(const Tensor& self) const {
  Tensor result = creation::blank_like(self, working_dtype(self.scalar_type(), combine), format);
  kernels::copy(raw(result), raw(self));
  scatter_into(result, positions, axes, values, combine);
  result = converted(result, self.scalar_type());

  if (combine == Combine::Assign || combine == Combine::Add) return record_linear(*this, self, std::move(result));
  const bool product = combine == Combine::Multiply;
  record_joint(node, result, {self, values}, {self, values, positions, product ? Tensor() : result},
               [axes = axes, product, competes = target_competes](const JointBackward& backward) {
                 product ? differentiate_product(backward, axes) : differentiate_extreme(backward, axes, competes);
               });
  return result;
}

Tensor& Write::into(const Tensor& self) const {
  const auto copying = [](const Tensor& target, const Write& write) { return write.into_copy_of(target); };
  const bool recorded = records(self, values),
             widens = working_dtype(self.scalar_type(), combine) != self.scalar_type();
  const bool is_linear = combine == Combine::Assign || combine == Combine::Add;
  if ((recorded && !is_linear) || (widens && !chooses_few(self, positions, axes))) return into(self, copying);

  const Write direct = [&] {
    const NoGradGuard no_grad;
    if (widens) return as_assignment(*this, self, copying);
    const auto apart = [&](const Tensor& operand) { return may_overlap(operand, self) ? operand.clone() : operand; };
    return Write{node, apart(positions), axes, apart(values), combine};
  }();
  const Addresses at(self, direct.positions, direct.axes);
  const auto write = [&] { kernels::scatter(at.origins, at.index, at.step, raw(direct.values), direct.combine); };
  if (recorded)
    return write_directly(
        self, [&](Tensor result) { return record_linear(*this, self, std::move(result)); }, write);
  begin_write(self), write();
  return as_result(self);
}

Tensor& Write::into(const Tensor& self, Update update) const {
  if (chooses_few(self, positions, axes)) return as_assignment(*this, self, update).into(self);
  return write_in_place(self, [&] { return update(self, *this); });
}

void check_same_dtype(const Tensor& self, const Tensor& source) {
  PULLBACK_CHECK(self.scalar_type() == source.scalar_type(), TypeError,
                 "the source {} must have the dtype of the destination {}. Convert it with to.", source, self);
}

}  // namespace pullback::lookup
