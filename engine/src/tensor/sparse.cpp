// See Note [A sparse gradient].
#include "tensor/sparse.h"

#include <mutex>

#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/tracer.h"
#include "pullback/kernels/internal/arrange.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/functors.h"
#include "pullback/kernels/internal/indexing.h"
#include "pullback/kernels/internal/sorting.h"
#include "tensor/tensor_impl.h"

namespace pullback {
namespace sparse {
namespace {

std::vector<Rows>& terms_of(const Tensor& gradient) { return impl_of(gradient).grad_state->sparse_terms; }

std::mutex& mutex_of(const Tensor& gradient) { return impl_of(gradient).grad_state->mutex; }

Rows joined(ArrayRef<Rows> terms, const Geometry& matrix) {
  int64_t count = 0;
  for (const Rows& term : terms) count += term.indices.numel();
  const int64_t width = matrix.sizes()[1];
  Rows all{allocate(count, kLong, matrix.device()), allocate({count, width}, matrix.dtype(), matrix.device()),
           count == 0};
  int64_t start = 0;
  for (const Rows& term : terms) {
    const int64_t length = term.indices.numel();
    kernels::copy(raw(all.indices).restrided(length, 1, start), raw(term.indices));
    kernels::copy(raw(all.values).restrided({length, width}, {width, 1}, start * width), raw(term.values));
    start += length;
  }
  return all;
}

// Adds row `from[i]` of `values` to row `to[i]` of `height` rows of zeros.
Tensor summed_rows(const Tensor& values, const Tensor& from, const Tensor& to, int64_t height) {
  const Tensor wide = values.to(compute_dtype(values.scalar_type()));
  const Tensor sums = allocate({height, values.size(1)}, wide.scalar_type(), values.device());
  kernels::sum_rows(raw(sums), raw(to), raw(wide), raw(from), kAbsentView);
  return sums.to(values.scalar_type());
}

Tensor elements_at(const Tensor& vector, const Tensor& positions) {
  Tensor chosen = allocate_like(positions);
  kernels::gather(raw(chosen), raw(vector).restrided(positions.numel(), 0), raw(positions), 1);
  return chosen;
}

// Of a sorted vector that is not empty.
Tensor distinct_elements(const Tensor& sorted) {
  const int64_t count = sorted.numel();
  const Tensor starts_run = allocate(count, kBool, sorted.device());
  const StridedView earlier = raw(sorted).restrided(count - 1, 1), later = raw(sorted).restrided(count - 1, 1, 1);
  kernels::fill(raw(starts_run).restrided(1, 1), true);
  kernels::map(functors::kNe, kLong, raw(starts_run).restrided(count - 1, 1, 1), {{&earlier, 0}, {&later, 0}});
  const Tensor starts = allocate(kernels::count_true(raw(starts_run)), kLong, sorted.device());
  kernels::true_positions(raw(starts), raw(starts_run));
  return elements_at(sorted, starts);
}

Tensor dense_copy(const Tensor& gradient, const Rows& rows) {
  if (rows.values.numel() == 0) return allocate_zeros(raw(gradient).geometry);
  const Tensor in_order = allocate_like(rows.indices);
  kernels::sequence(raw(in_order), 0, 1, 0);
  return summed_rows(rows.values, in_order, rows.indices, gradient.size(0));
}

Rows checked_rows_of(const Tensor& tensor) {
  PULLBACK_CHECK(tensor.is_sparse(), TypeError,
                 "the tensor, {}, is not sparse. Only the gradient of a sparse embedding is, and only until an op has "
                 "taken it: test with is_sparse(), and give ops its to_dense().",
                 tensor);
  return rows_of(tensor);
}

void check_coalesced(const Tensor& tensor) {
  PULLBACK_CHECK(checked_rows_of(tensor).is_coalesced, ValueError,
                 "the sparse {} tensor may list a row several times. Call coalesce() first.", tensor);
}

}  // namespace

Tensor make(Rows rows, int64_t height) {
  const Tensor& values = rows.values;
  Tensor gradient =
      make_tensor(Ref(&values.storage()),
                  {nullptr, Geometry::packed({height, values.size(1)}, values.scalar_type(), values.device())});
  impl_of(gradient).ensure_grad_state().sparse_terms.push_back(std::move(rows));
  impl_of(gradient).is_sparse = true;
  return gradient;
}

Rows rows_of(const Tensor& gradient) {
  const std::lock_guard lock(mutex_of(gradient));
  return terms_of(gradient).front();
}

// The gradient shares the storage of its values, so that whatever counts its writes counts theirs.
void set_rows(const Tensor& gradient, Rows rows) {
  const std::lock_guard lock(mutex_of(gradient));
  if (!gradient.is_sparse()) return;
  TensorImpl& impl = impl_of(gradient);
  impl.storage = Ref(&rows.values.storage());
  impl.view.storage = impl.storage.get();
  terms_of(gradient).resize(1);
  terms_of(gradient).front() = std::move(rows);
}

Rows coalesced(const Rows& rows) {
  const int64_t count = rows.indices.numel();
  if (rows.is_coalesced || count <= 1) return {rows.indices, rows.values, true};
  const auto as_row = [](const Tensor& vector) {
    return raw(vector).restrided({1, vector.numel()}, {vector.numel(), 1});
  };
  const Tensor order = allocate_like(rows.indices), places = allocate_like(rows.indices);
  kernels::rank_positions(raw(order), raw(rows.indices), 0, {});
  const Tensor sorted = elements_at(rows.indices, order), distinct = distinct_elements(sorted);
  kernels::search_sorted(as_row(places), as_row(distinct), as_row(sorted), false);
  return {distinct, summed_rows(rows.values, order, places, distinct.numel()), true};
}

// The flag falls last, and tells other threads that the memory is there. The rows stay for those that saw it before.
void turn_dense(const Tensor& gradient) {
  const std::lock_guard lock(mutex_of(gradient));
  if (!gradient.is_sparse()) return;
  const Tensor dense = dense_copy(gradient, joined(terms_of(gradient), gradient.geometry()));
  TensorImpl& impl = impl_of(gradient);
  impl.storage = Ref(&dense.storage());
  impl.view.data = raw(dense).data, impl.view.storage = impl.storage.get();
  __atomic_store_n(&impl.is_sparse, false, __ATOMIC_RELEASE);
}

void add_term(Tensor& sum, Rows term, int64_t height) {
  if (sum.defined())
    terms_of(sum).push_back(std::move(term));
  else
    sum = make(std::move(term), height);
}

void join_terms(const Tensor& sum) { set_rows(sum, joined(terms_of(sum), sum.geometry())); }

// A gradient that is never cleared must not outgrow the dense one.
void add_into(const Tensor& sum, const Tensor& addend) {
  Rows all = joined({rows_of(sum), rows_of(addend)}, sum.geometry());
  set_rows(sum, all.indices.numel() > 2 * sum.size(0) ? coalesced(all) : std::move(all));
}

Tensor converted(const Tensor& gradient, Device device, ScalarType dtype) {
  const Rows rows = rows_of(gradient);
  return make(
      {rows.indices.to(device, kLong, false, true), rows.values.to(device, dtype, false, true), rows.is_coalesced},
      gradient.size(0));
}

void clear(const Tensor& gradient) {
  const Rows none = joined({}, gradient.geometry());
  none.values.zero_();  // Counts as the write that cleared it.
  set_rows(gradient, none);
}

}  // namespace sparse

void detail::refuse_sparse_layout() {
  PULLBACK_OP("layout");
  fail<ValueError>("a tensor cannot be made with the layout kSparse. Only the gradient of a sparse embedding has it.");
}

Tensor Tensor::to_dense() const {
  PULLBACK_OP("to_dense", sparse::stored_values(*this));
  return is_sparse() ? sparse::dense_copy(*this, sparse::rows_of(*this)) : *this;
}

Tensor Tensor::coalesce() const {
  PULLBACK_OP("coalesce");
  if (sparse::checked_rows_of(*this).is_coalesced) return *this;
  note_effect("coalesces a sparse gradient");
  const sparse::Rows rows = sparse::coalesced(sparse::rows_of(*this));
  return sparse::make({rows.indices, _nnz() == 1 ? rows.values.clone() : rows.values, true}, size(0));
}

bool Tensor::is_coalesced() const {
  PULLBACK_OP("is_coalesced");
  return sparse::checked_rows_of(*this).is_coalesced;
}

int64_t Tensor::_nnz() const {
  PULLBACK_OP("_nnz");
  return sparse::checked_rows_of(*this).indices.numel();
}

// A copy, since kernels trust the gradient's own.
Tensor Tensor::_indices() const {
  PULLBACK_OP("_indices");
  const Tensor indices = sparse::checked_rows_of(*this).indices;
  Tensor copy = allocate({1, indices.numel()}, kLong, device());
  kernels::copy(raw(copy), raw(indices));
  return copy;
}

Tensor Tensor::_values() const {
  PULLBACK_OP("_values");
  return alias_of(sparse::checked_rows_of(*this).values);
}

Tensor Tensor::indices() const {
  PULLBACK_OP("indices");
  return sparse::check_coalesced(*this), _indices();
}

Tensor Tensor::values() const {
  PULLBACK_OP("values");
  return sparse::check_coalesced(*this), _values();
}

}  // namespace pullback
