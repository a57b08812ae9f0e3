#include <cmath>
#include <utility>

#include "indexing/lookup.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/captured_state.h"
#include "pullback/engine/internal/direct_writes.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/views.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/shapes.h"
#include "value_checks.h"

namespace pullback {
namespace {

using lookup::Axes;

const Axes kRows = Axes::slices(0);

enum BagMode : int64_t { kSumOfBag, kMeanOfBag, kMaxOfBag };

Tensor checked_rows(const Tensor& weight, const Tensor& indices) {
  PULLBACK_CHECK(weight.dim() == 2, ShapeError, "the weight must be a matrix with a row for each index, not {}.",
                 weight);
  return lookup::checked_positions(indices, weight.size(0), weight);
}

Tensor counts_of(const Tensor& positions, int64_t size) {
  return lookup::spread(positions.new_ones({}), positions, kRows, size);
}

// `weight`, with each row's gradient divided by how often the row is used.
Tensor scaled_by_frequency(const Tensor& weight, const Tensor& rows) {
  return record("EmbeddingBackward0", make_view(weight, weight.sizes(), weight.strides()),
                wrt(weight, saving(rows), [](const Tensor& grad, const Tensor& used) {
                  return grad.div(counts_of(used, grad.size(0)).clamp_min_(1).unsqueeze(1));
                }));
}

// The chosen rows of a leaf, whose gradient is to be sparse. The row `padding` is left out of that.
Tensor read_sparsely(const Tensor& weight, const Tensor& rows, int64_t padding) {
  const auto as_rows = [padding, all = rows.flatten().clone(),
                        width = weight.size(1)](const Tensor& grad) -> sparse::Rows {
    // The sum may be on another stream than the read was.
    all.record_stream(current_stream(all.device()));
    const Tensor values = grad.reshape({all.numel(), width});
    if (padding < 0) return {all, values};
    const Tensor kept = lookup::positions_of_nonzero(all.ne(padding));
    return {lookup::gathered(all, kept, kRows), lookup::read("IndexBackward0", values, kept, kRows)};
  };
  const auto add = [as_rows](const Tensor& sum, const Tensor& grad) {
    const sparse::Rows terms = as_rows(grad);
    lookup::Write{"IndexPutBackward0", terms.indices, kRows, terms.values, lookup::Combine::Add}.into(sum);
  };
  return record_read("EmbeddingBackward0", weight, lookup::gathered(weight, rows, kRows), add, as_rows);
}

// A transform gets the dense gradient, whose shape does not depend on the indices.
bool may_be_sparse(const Tensor& table) {
  return records(table) && table.is_leaf() && (!innermost_tracer || capturing::is_recording());
}

// Adds row `from[i]` of `table`, times `scales[i]` if they are defined, to row `to[i]` of `count` rows of zeros, in
// float32 or float64. Its gradient is the same op the other way round.
Tensor sum_rows(const Tensor& table, const Tensor& from, const Tensor& to, const Tensor& scales, int64_t count) {
  const auto packed = [](const Tensor& tensor) { return tensor.defined() ? tensor.detach().contiguous() : tensor; };
  const ScalarType wide = compute_dtype(table.scalar_type());
  Tensor terms = table.detach(), places = from;
  // Where the kernel needs a copy, that is of the rows in use if they are fewer.
  if ((table.scalar_type() != wide || !table.is_contiguous()) && from.numel() < table.size(0))
    terms = lookup::gathered(table, from, kRows), places = arange(from.numel(), from.options());
  Tensor sums = allocate({count, table.size(1)}, wide, table.device());
  kernels::sum_rows(raw(sums), raw(packed(to)), raw(packed(terms.to(wide))), raw(packed(places)), raw(packed(scales)));
  return record("EmbeddingBagBackward0", std::move(sums),
                wrt(table, saving(from, to, scales),
                    [rows = table.size(0)](const Tensor& grad, const Tensor& from, const Tensor& to,
                                           const Tensor& scales) { return sum_rows(grad, to, from, scales, rows); }),
                wrt(scales, saving(table, from, to),
                    [](const Tensor& grad, const Tensor& table, const Tensor& from, const Tensor& to) {
                      return table.index_select(0, from).mul(grad.index_select(0, to)).sum(1);
                    }));
}

// For each bag and column, the maximum and the first row that holds it. Both are zero for a bag that `is_empty`.
Tensor::Pair maxima_of(const Tensor& table, const Tensor& rows, const Tensor& bags, const Tensor& is_empty) {
  const auto extremes = [&](const Tensor& terms, const Scalar& start, lookup::Combine combine) -> Tensor {
    return lookup::Write{"", bags, kRows, terms, combine}.into(
        terms.new_full({is_empty.size(0), table.size(1)}, start));
  };
  const Tensor values = lookup::gathered(table, rows, kRows),
               maxima = extremes(values, -INFINITY, lookup::Combine::Max);
  const Tensor wins = values.eq(lookup::gathered(maxima, bags, kRows)).logical_or_(values.isnan());
  // Places are counted in float32 while it is exact, which halves the memory to be passed over.
  const int64_t count = rows.numel();
  const Tensor places = arange(count, rows.options().dtype(count <= 1 << 24 ? kFloat : kLong)).unsqueeze(1);
  const Tensor firsts = extremes(places.where(wins, count), count, lookup::Combine::Min).to(kLong);
  const Tensor winners = lookup::gathered(cat({rows, rows.new_zeros(1)}), firsts, kRows);
  const auto formula = [input = raw(table).geometry](const Tensor& grad, const Tensor& at, const Tensor& empty) {
    return lookup::spread(grad.masked_fill(empty, 0), at, Axes::elements(0), input->sizes());
  };
  // The caller may write into the winners where no version counts it, and backward trusts its own.
  const Tensor kept = records(table) ? winners.clone() : winners;
  return {record("EmbeddingBagBackward0", maxima.masked_fill(is_empty, 0), wrt(table, saving(kept, is_empty), formula)),
          winners};
}

// How many indices each bag has.
Tensor lengths_from(const Tensor& offsets, int64_t index_count, bool include_last_offset) {
  PULLBACK_CHECK(offsets.scalar_type() == kLong || offsets.scalar_type() == kInt, TypeError,
                 "the offsets must be int64 or int32, not {}.", offsets);
  PULLBACK_CHECK(offsets.dim() == 1 && offsets.numel() >= include_last_offset, ShapeError,
                 "the offsets must be a vector{}, not {}.", include_last_offset ? " with at least the last one" : "",
                 offsets);
  const Tensor starts = offsets.to(kLong);
  if (starts.numel() == 0) return starts.clone();
  check_integers_within(starts[0], 0, 0,
                        [](int64_t first) { fail<ValueError>("the first offset must be 0, not {}.", first); });
  check_integers_within(starts, 0, index_count, [index_count](int64_t stray) {
    fail<IndexError>("the offset {} is outside the {} indices.", stray, index_count);
  });
  const Tensor edges = include_last_offset ? starts : cat({starts, starts.new_full(1, index_count)});
  const Tensor lengths = edges.slice(0, 1).sub(edges.slice(0, 0, -1));
  check_integers_within(lengths, 0, index_count, [](int64_t fall) {
    fail<ValueError>("the offsets must not fall, but one is {} below the one before it.", -fall);
  });
  return lengths;
}

}  // namespace

Tensor one_hot(const Tensor& labels, int64_t num_classes) {
  PULLBACK_OP("one_hot", labels);
  PULLBACK_CHECK(labels.scalar_type() == kLong, TypeError,
                 "the labels must be int64, not {}. Convert them with to(kLong).", labels);
  PULLBACK_CHECK(num_classes > 0 || (num_classes == -1 && labels.numel() > 0), ValueError,
                 "the number of classes must be positive, or -1 if there are labels to tell it from, not {}.",
                 num_classes);
  constexpr int64_t kMaxClasses = int64_t{1} << 59;
  const int64_t limit = num_classes == -1 ? kMaxClasses : num_classes;
  const bool deferred = !labels.is_cpu() && num_classes > 0;
  if (!deferred)
    check_integers_within(labels, 0, limit - 1, [limit](int64_t bad) {
      fail<IndexError>("the label {} is out of range: it must be at least 0 and below {}.", bad, limit);
    });
  Dims sizes(labels.sizes());
  sizes.push_back(num_classes == -1 ? labels.max().item<int64_t>() + 1 : num_classes);
  const Tensor checked = deferred ? lookup::checked_positions(labels, limit, labels) : labels;
  return lookup::spread(labels.new_ones({}), checked.unsqueeze(-1), Axes::elements(labels.dim()), sizes);
}

Tensor embedding(const Tensor& weight, const Tensor& indices, int64_t padding_idx, bool scale_grad_by_freq,
                 bool sparse) {
  PULLBACK_OP("embedding", weight, or_cpu(indices));
  const Tensor rows = checked_rows(weight, indices);
  PULLBACK_CHECK(padding_idx >= -1 && padding_idx < weight.size(0), IndexError,
                 "padding_idx {} must be a row of {}, or -1 for none.", padding_idx, weight);
  const Tensor table = scale_grad_by_freq ? scaled_by_frequency(weight, rows) : weight;
  if (sparse && may_be_sparse(table)) return read_sparsely(table, rows, padding_idx);
  if (records(table) && lookup::chooses_few(table, rows, kRows)) {
    Tensor words = lookup::read("EmbeddingBackward0", table, rows, kRows);
    return padding_idx < 0 ? words : words.where(rows.ne(padding_idx).unsqueeze(-1), words.detach());
  }
  const auto formula = [padding_idx, input = raw(weight).geometry](const Tensor& grad, const Tensor& used) {
    Tensor sums = lookup::spread(grad, used, kRows, input->sizes());
    if (padding_idx >= 0) sums.select(0, padding_idx).zero_();
    return sums;
  };
  return record("EmbeddingBackward0", lookup::gathered(weight, rows, kRows), wrt(table, saving(rows), formula));
}

Tensor& embedding_renorm_(const Tensor& weight, const Tensor& indices, double max_norm, double norm_type) {
  PULLBACK_OP("embedding_renorm_", weight, or_cpu(indices));
  PULLBACK_CHECK(max_norm >= 0, ValueError, "max_norm must be 0 or more, not {}.", max_norm);
  const NoGradGuard no_grad;
  const Tensor rows = checked_rows(weight, indices).flatten(), values = lookup::gathered(weight, rows, kRows);
  const Tensor norms = values.norm(norm_type, 1, true);
  const Tensor scales = norms.add(1e-7).reciprocal_().mul_(max_norm).where(norms.gt(max_norm), 1);
  return lookup::Write{"EmbeddingRenormBackward0", rows, kRows, values.mul_(scales)}.into(weight);
}

std::tuple<Tensor, Tensor, Tensor, Tensor> embedding_bag(const Tensor& weight, const Tensor& indices,
                                                         const Tensor& offsets, bool scale_grad_by_freq, int64_t mode,
                                                         bool sparse, const std::optional<Tensor>& per_sample_weights,
                                                         bool include_last_offset, std::optional<int64_t> padding_idx) {
  PULLBACK_OP("embedding_bag", weight, or_cpu(indices), or_cpu(offsets), per_sample_weights);
  Tensor rows = checked_rows(weight, indices).flatten(), scales = or_undefined(per_sample_weights);
  PULLBACK_CHECK(weight.is_floating_point(), TypeError, "the weight must be floating, not {}.", weight);
  PULLBACK_CHECK(mode >= kSumOfBag && mode <= kMaxOfBag, ValueError,
                 "the mode must be 0 for the sum, 1 for the mean or 2 for the maximum, not {}.", mode);
  PULLBACK_CHECK(!scales.defined() || mode == kSumOfBag, ValueError, "per_sample_weights need mode 0, the sum, not {}.",
                 mode);
  PULLBACK_CHECK(!scales.defined() || scales.numel() == rows.numel(), ShapeError,
                 "per_sample_weights {} must have one number for each of the indices {}.", scales, indices);
  PULLBACK_CHECK(!padding_idx || (*padding_idx >= -weight.size(0) && *padding_idx < weight.size(0)), IndexError,
                 "padding_idx {} must be a row of {}.", *padding_idx, weight);
  const Tensor lengths = lengths_from(offsets, rows.numel(), include_last_offset);
  const Tensor every_bag = lookup::repeated_positions(lengths).to(weight.device());
  const int64_t bag_count = offsets.numel() - include_last_offset;
  const ScalarType wide = compute_dtype(weight.scalar_type());

  Tensor bags = every_bag;
  rows = rows.narrow(0, 0, bags.numel());
  if (scales.defined()) scales = scales.flatten().narrow(0, 0, bags.numel()).to(wide);
  if (padding_idx) {
    const Tensor kept = lookup::positions_of_nonzero(rows.ne(*padding_idx + (*padding_idx < 0 ? weight.size(0) : 0)));
    rows = rows.take(kept), bags = bags.take(kept);
    if (scales.defined()) scales = scales.take(kept);
  }
  Tensor table = scale_grad_by_freq ? scaled_by_frequency(weight, rows) : weight;
  // The rows in use stand in for the table, so that backward passes over no others.
  Tensor used;
  sparse = sparse && may_be_sparse(table) && (mode != kMaxOfBag || rows.numel() > 0);
  if (sparse || (records(table) && rows.numel() > 0 && lookup::chooses_few(table, rows, kRows))) {
    table = sparse ? read_sparsely(table, rows, -1) : lookup::read("EmbeddingBackward0", table, rows, kRows);
    used = std::exchange(rows, arange(rows.numel(), rows.options()));
  }
  const Tensor sizes = padding_idx ? counts_of(bags, bag_count) : lengths.to(weight.device());
  if (mode == kMaxOfBag) {
    PULLBACK_CHECK(weight.size(0) > 0 || bag_count == 0, ShapeError, "the weight {} has no row to take a maximum from.",
                   weight);
    const Tensor is_empty = sizes.eq(0).unsqueeze(1);
    const auto [maxima, winners] = maxima_of(table, rows, bags, is_empty);
    return {maxima, every_bag, sizes,
            used.defined() ? lookup::gathered(used, winners, kRows).masked_fill_(is_empty, 0) : winners};
  }
  Tensor sums = sum_rows(table, rows, bags, scales, bag_count);
  if (mode == kMeanOfBag) sums = sums.div(sizes.clamp_min(1).to(wide).unsqueeze(1));
  return {sums.to(weight.scalar_type()), every_bag, sizes, sizes.new_zeros(bag_count)};
}

}  // namespace pullback
