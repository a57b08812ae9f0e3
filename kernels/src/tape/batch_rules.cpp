// How a kernel's call for one example becomes its call for a batch. A kernel that is missing here runs in a loop.
#include "pullback/kernels/internal/arrange.h"
#include "pullback/kernels/internal/attention.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/check_indices.h"
#include "pullback/kernels/internal/contraction.h"
#include "pullback/kernels/internal/convolution.h"
#include "pullback/kernels/internal/distances.h"
#include "pullback/kernels/internal/eigen.h"
#include "pullback/kernels/internal/factorise.h"
#include "pullback/kernels/internal/fft.h"
#include "pullback/kernels/internal/functors.h"
#include "pullback/kernels/internal/grid_sample.h"
#include "pullback/kernels/internal/indexing.h"
#include "pullback/kernels/internal/losses.h"
#include "pullback/kernels/internal/max_pool.h"
#include "pullback/kernels/internal/normalize.h"
#include "pullback/kernels/internal/resample.h"
#include "pullback/kernels/internal/scan.h"
#include "pullback/kernels/internal/softmax.h"
#include "pullback/kernels/internal/sorting.h"
#include "tape/batch_layout.h"

namespace pullback::kernels {
namespace {

// Each group of rules returns whether one of them has made the call.
class Rules {
 public:
  Rules(KeptCall& call, BatchLayout& batch) : call_(call), batch_(batch) {}

  bool maps();
  bool products();
  bool lines();
  bool indexing();
  bool convolutions();
  bool normalisations();
  bool losses();
  bool batches();

 private:
  bool is_any_of(const auto&... kernels) const { return ((call_.kernel == &kernels) || ...); }
  bool dispatched() { return batch_.dispatch(), true; }
  void stack_all() {
    call_.for_each_operand([&](View& view, Role) { batch_.stack(view); });
  }
  void pack_all() {
    call_.for_each_operand([&](View& view, Role) { batch_.pack(view); });
  }
  void fold_all() {
    call_.for_each_operand([&](View& view, Role) { batch_.fold(view); });
  }
  // For a kernel whose first operand has the full shape, to which the others broadcast.
  void broadcast_all() {
    int64_t rank = -1;
    call_.for_each_operand([&](View& view, Role) {
      rank < 0 ? (rank = view.dim(), batch_.stack(view)) : batch_.stack_if_mapped(view, rank);
    });
  }
  // For a kernel whose first operand is dense, and whose others are like it or have a single element.
  void flatten_all() {
    Ref<const Geometry> like;
    call_.for_each_operand([&](View& view, Role) {
      if (!like) like = view.geometry;
      batch_.flatten(view, *like);
    });
  }
  DimMask shifted(DimMask dims, const View& in) const { return in.dim() == 0 ? 0 : dims << 1; }
  void add_batch_axis(View& out, View& a, View& b, ContractionAxes& axes);
  bool shares(const auto&... operands) const { return (!batch_.is_mapped(operands) && ...); }

  KeptCall& call_;
  BatchLayout& batch_;
};

bool Rules::maps() {
  if (auto* arguments = call_.arguments_of(map_dense)) {
    auto& [functor, out, inputs] = *arguments;
    broadcast_all();
    bool is_dense = out.geometry->is_dense();
    for (const View& input : inputs.views) is_dense &= !input || input.geometry->same_strides(*out.geometry);
    return is_dense ? map_dense(functor, out, inputs) : map(functor, out.dtype(), out, inputs), true;
  }
  if (is_any_of(map, copy, fill, fold_positions)) return broadcast_all(), dispatched();
  if (is_any_of(add_serially)) return stack_all(), dispatched();
  if (auto* arguments = call_.arguments_of(copy_across)) {
    std::get<2>(*arguments) = false;  // The batch's memory is not pinned.
    return flatten_all(), dispatched();
  }
  if (auto* arguments = call_.arguments_of(flip)) {
    for (int64_t& dim : std::get<2>(*arguments)) ++dim;
    return stack_all(), dispatched();
  }
  if (auto* arguments = call_.arguments_of(keep_band))
    return batch_.pack(std::get<0>(*arguments)), batch_.stack(std::get<1>(*arguments)), dispatched();
  return is_any_of(verify) && (pack_all(), dispatched());
}

// The batch is the first axis. An operand that the examples share lacks it, so their products are one larger product.
void Rules::add_batch_axis(View& out, View& a, View& b, ContractionAxes& axes) {
  const bool in_out = batch_.is_mapped(out), in_b = batch_.is_mapped(b), in_a = batch_.is_mapped(a) || !in_b;
  if (in_out) batch_.stack(out);
  if (in_a) batch_.stack(a);
  if (in_b) batch_.stack(b);
  axes = {.out = axes.out << 1 | in_out, .a = axes.a << 1 | in_a, .b = axes.b << 1 | in_b};
}

bool Rules::products() {
  if (auto* arguments = call_.arguments_of(contract)) {
    auto& [out, a, b, axes, addend, alpha, beta] = *arguments;
    batch_.stack_if_mapped(addend, out.dim());
    return add_batch_axis(out, a, b, axes), dispatched();
  }
  auto* arguments = call_.arguments_of(add_contraction);
  if (!arguments) return false;
  auto& [out, a, b, axes] = *arguments;
  add_batch_axis(out, a, b, axes);
  return out.geometry->is_dense() ? add_contraction(out, a, b, axes) : contract(out, a, b, axes, out, 1, 1), true;
}

bool Rules::lines() {
  if (auto* arguments = call_.arguments_of(reduce)) {
    auto& [fold, out, in, dims, finish] = *arguments;
    return dims = shifted(dims, in), stack_all(), dispatched();
  }
  if (auto* arguments = call_.arguments_of(moments)) {
    auto& [spread, mean, in, dims, finish] = *arguments;
    return dims = shifted(dims, in), batch_.pack(spread), batch_.pack(mean), batch_.stack(in), dispatched();
  }
  const auto along = [&](const View& in, int64_t& dim) { return in.dim() > 0 && (++dim, pack_all(), dispatched()); };
  if (auto* given = call_.arguments_of(softmax)) return along(std::get<2>(*given), std::get<3>(*given));
  if (auto* given = call_.arguments_of(softmax_backward)) return along(std::get<2>(*given), std::get<4>(*given));
  if (auto* given = call_.arguments_of(scan)) return along(std::get<2>(*given), std::get<4>(*given));
  if (auto* given = call_.arguments_of(locate_extremes)) return along(std::get<3>(*given), std::get<4>(*given));
  if (auto* given = call_.arguments_of(rank_positions)) return along(std::get<1>(*given), std::get<2>(*given));
  return false;
}

bool Rules::indexing() {
  if (auto* arguments = call_.arguments_of(gather)) {
    auto& [out, from, index, step] = *arguments;
    return batch_.stack_if_mapped(index, out.dim()), batch_.stack(out), batch_.stack(from), dispatched();
  }
  if (is_any_of(scatter)) return broadcast_all(), dispatched();
  if (is_any_of(check_positions)) return flatten_all(), dispatched();
  auto* arguments = call_.arguments_of(check_labels);
  if (!arguments) return false;
  auto& [out, count, labels, classes, ignored] = *arguments;
  const Ref<const Geometry> like = out.geometry;
  batch_.stack(count);
  const View counts = std::exchange(count, batch_.allocate({}, kLong, out.device()));
  batch_.flatten(out, *like), batch_.flatten(labels, *like), batch_.dispatch();
  const View counted = batch_.allocate({batch_.count(), like->numel()}, kBool, out.device());
  const View rows = out.restrided(counted.sizes(), counted.strides());
  map(functors::kNe, kLong, counted, {{&rows, {}}, {nullptr, ignored}});
  return reduce(ReduceOp::CountNonzero, counts, counted, 0b10, {}), true;
}

// Examples that share a weight are more images. With weights of their own they are more groups.
bool Rules::convolutions() {
  auto* arguments = call_.arguments_of(convolve);
  if (!arguments) arguments = call_.arguments_of(convolve_for_input);
  if (arguments) {
    auto& [result, image, weight, bias, steps] = *arguments;
    if (shares(weight, bias)) return batch_.fold(result), batch_.fold(image), dispatched();
    batch_.fold(result, 1), batch_.fold(image, 1), batch_.fold(weight), batch_.fold(bias);
    return steps.groups *= batch_.count(), dispatched();
  }
  auto* for_weight = call_.arguments_of(convolve_for_weight);
  if (!for_weight) return false;
  auto& [weight, input, output, steps] = *for_weight;
  if (shares(weight)) return batch_.fold(input), batch_.fold(output), dispatched();
  batch_.fold(weight), batch_.fold(input, 1), batch_.fold(output, 1);
  return steps.groups *= batch_.count(), dispatched();
}

// Only with shared parameters, and where a sample's statistics are its own or frozen.
bool Rules::normalisations() {
  const auto join_samples = [&](const Normalization& how, auto&... images) {
    const bool has_samples = how.kind == Normalization::Batch || how.kind == Normalization::Group;
    ((has_samples ? batch_.fold(images) : batch_.pack(images)), ...);
  };
  if (auto* arguments = call_.arguments_of(normalize)) {
    auto& [how, out, statistics, in, weight, bias] = *arguments;
    if (how.kind == Normalization::Batch || !shares(weight, bias)) return false;
    return join_samples(how, out, in), batch_.fold(statistics, 1), dispatched();
  }
  if (auto* arguments = call_.arguments_of(normalize_frozen)) {
    auto& [how, out, statistics, in, weight, bias] = *arguments;
    return shares(statistics, weight, bias) && (join_samples(how, out, in), dispatched());
  }
  auto* arguments = call_.arguments_of(normalize_backward);
  if (!arguments) return false;
  auto& [how, in_grad, weight_grad, bias_grad, grad, statistics, in, weight] = *arguments;
  if (weight_grad || bias_grad || !shares(weight)) return false;
  if (how.kind == Normalization::Batch && !(how.frozen && shares(statistics))) return false;
  if (!how.frozen) batch_.fold(statistics, 1);
  return join_samples(how, in_grad, grad, in), dispatched();
}

bool Rules::losses() {
  if (is_any_of(loss_terms, loss_slopes)) return flatten_all(), dispatched();
  if (auto* arguments = call_.arguments_of(place_at_labels)) {
    auto& [scores, grad, labels, ignored] = *arguments;
    return batch_.flatten(grad, *labels.geometry), batch_.fold(scores), batch_.fold(labels), dispatched();
  }
  if (auto* arguments = call_.arguments_of(cross_entropy)) {
    auto& [terms, statistics, logits, labels, ignored] = *arguments;
    return batch_.fold(terms), batch_.fold(statistics, 1), batch_.fold(logits), batch_.fold(labels), dispatched();
  }
  auto* arguments = call_.arguments_of(cross_entropy_backward);
  if (!arguments) return false;
  auto& [out, grad, statistics, logits, labels, ignored] = *arguments;
  batch_.fold(out), batch_.fold(grad), batch_.fold(statistics, 1), batch_.fold(logits), batch_.fold(labels);
  return dispatched();
}

// Kernels whose operands all start with batch dimensions already.
bool Rules::batches() {
  if (is_any_of(solve, solve_triangular, determinant, cholesky, lu, qr, eigh, eig, svd, pivots_to_permutation, fft,
                multiply_lines))
    return stack_all(), dispatched();
  if (auto* arguments = call_.arguments_of(resample))
    return std::get<3>(*arguments) ? fold_all() : pack_all(), dispatched();
  if (!is_any_of(max_pool, scatter_to_winners, gather_winners, pick_labels, attend, attend_backward, distances,
                 weighted_differences, sample_grid, splat_grid, search_sorted))
    return false;
  return fold_all(), dispatched();
}

}  // namespace

bool apply_batching_rule(KeptCall& call, BatchLayout& batch) {
  Rules rules(call, batch);
  return rules.maps() || rules.products() || rules.lines() || rules.indexing() || rules.convolutions() ||
         rules.normalisations() || rules.losses() || rules.batches();
}

}  // namespace pullback::kernels
