// Variances and standard deviations.
#include <algorithm>

#include "complex/parts.h"
#include "pullback/core/internal/log.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/op_notes.h"
#include "pullback/engine/internal/record.h"
#include "pullback/ops/reductions.h"
#include "reductions/reduced_dims.h"
#include "remedies.h"

namespace pullback {
namespace {

using Pair = Tensor::Pair;

struct Statistic {
  const char* node;
  bool root;
  bool with_mean;
};

Pair spread_and_mean(Statistic statistic, const Tensor& self, const ReducedDims& dims, double correction) {
  if (self.is_complex()) {
    const auto [real, imag] = complexes::parts_of(self);
    const Statistic of_part{statistic.node, false, statistic.with_mean};
    const auto [along, real_mean] = spread_and_mean(of_part, real, dims, correction);
    const auto [across, imag_mean] = spread_and_mean(of_part, imag, dims, correction);
    const Tensor variance = along.add(across), is_zero = variance.eq(0);
    return {statistic.root ? variance.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0) : variance,
            statistic.with_mean ? complexes::joined(real_mean, imag_mean) : Tensor()};
  }
  check_floating(self);
  const auto count = static_cast<double>(dims.count(self));
  const double freedom = std::max(0.0, count - correction);
  Tensor spread = allocate(dims.result_sizes(self), self.scalar_type(), self.device());
  Tensor mean = statistic.with_mean ? allocate_like(spread) : Tensor();
  if (freedom == 0 && spread.numel() > 0)
    logging::warn_once(
        "{} element(s) are too few for a correction of {}, so the result is not finite. Pass a smaller "
        "correction, or unbiased = false.",
        count, correction);
  kernels::moments(raw(spread), raw(mean), raw(self), dims.mask(), {freedom, statistic.root});

  const auto slope = [dims, freedom](const Tensor& grad, const Tensor& x) {
    return centred(x, dims.list()).mul(dims.restore(grad.div(freedom)));
  };
  if (statistic.root)
    spread = record(statistic.node, std::move(spread),
                    wrt(self, saving(self, kResult), [slope](const Tensor& grad, const Tensor& x, const Tensor& y) {
                      return slope(grad.div(infinite_where_zero(y)), x);
                    }));
  else
    spread =
        record(statistic.node, std::move(spread),
               wrt(self, saving(self), [slope](const Tensor& grad, const Tensor& x) { return slope(grad.mul(2), x); }));
  if (statistic.with_mean)
    mean = record(statistic.node, std::move(mean),
                  wrt(self, [dims, count, input = raw(self).geometry](const Tensor& grad) {
                    return dims.restore(grad.div(count)).expand(input->sizes());
                  }));
  return {std::move(spread), std::move(mean)};
}

Tensor spread_alone(Statistic statistic, const Tensor& self, const ReducedDims& dims, double correction) {
  return std::get<0>(spread_and_mean(statistic, self, dims, correction));
}

std::optional<Scalar> correction_for(bool unbiased) { return Scalar(int{unbiased}); }

}  // namespace

Tensor centred(const Tensor& self, IntArrayRef dims) {
  // The first mean is rounded, and the second takes off what that left.
  Tensor deviations = self.sub(self.detach().mean(dims, true, compute_dtype(self.scalar_type())));
  const Tensor remainder = deviations.mean(dims, true);
  return records(self) ? deviations.sub(remainder) : deviations.sub_(remainder);
}

#define DEFINE_FUNCTIONS(Result, name, compute, ...)                                                                 \
  Result name(const Tensor& self, OptionalIntArrayRef dims, const std::optional<Scalar>& correction, bool keepdim) { \
    PULLBACK_OP(#name, self);                                                                                        \
    return compute({__VA_ARGS__}, self, ReducedDims(self, *dims, keepdim), correction.value_or(1).toDouble());       \
  }                                                                                                                  \
  Result name(const Tensor& self, OptionalIntArrayRef dims, bool unbiased, bool keepdim) {                           \
    PULLBACK_FORWARD(name(self, dims, correction_for(unbiased), keepdim));                                           \
  }                                                                                                                  \
  Result name(const Tensor& self, bool unbiased) { PULLBACK_FORWARD(name(self, std::nullopt, unbiased)); }           \
  Result name(const Tensor& self, int64_t dim) { PULLBACK_FORWARD(name(self, dim, true)); }                          \
  Result name(const Tensor& self, int dim) { PULLBACK_FORWARD(name(self, int64_t{dim})); }

DEFINE_FUNCTIONS(Tensor, var, spread_alone, .node = "VarBackward0", .root = false, .with_mean = false)
DEFINE_FUNCTIONS(Tensor, std, spread_alone, .node = "StdBackward0", .root = true, .with_mean = false)
DEFINE_FUNCTIONS(Pair, var_mean, spread_and_mean, .node = "VarMeanBackward0", .root = false, .with_mean = true)
DEFINE_FUNCTIONS(Pair, std_mean, spread_and_mean, .node = "StdMeanBackward0", .root = true, .with_mean = true)

#define DEFINE_METHODS(name)                                                                                   \
  Tensor Tensor::name(bool unbiased) const { PULLBACK_FORWARD(pullback::name(*this, unbiased)); }              \
  Tensor Tensor::name(int dim) const { PULLBACK_FORWARD(pullback::name(*this, dim)); }                         \
  Tensor Tensor::name(int64_t dim) const { PULLBACK_FORWARD(pullback::name(*this, dim)); }                     \
  Tensor Tensor::name(OptionalIntArrayRef dims, bool unbiased, bool keepdim) const {                           \
    PULLBACK_FORWARD(pullback::name(*this, dims, unbiased, keepdim));                                          \
  }                                                                                                            \
  Tensor Tensor::name(OptionalIntArrayRef dims, const std::optional<Scalar>& correction, bool keepdim) const { \
    PULLBACK_FORWARD(pullback::name(*this, dims, correction, keepdim));                                        \
  }

DEFINE_METHODS(var)
DEFINE_METHODS(std)

PULLBACK_OP_NOTES(("var", "std"), .nan = remedies::kTooFewElements);
PULLBACK_OP_NOTES(("std"), .slope = remedies::kRootAtZero);

}  // namespace pullback
