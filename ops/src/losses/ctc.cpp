// Connectionist temporal classification.
#include <algorithm>
#include <limits>
#include <vector>

#include "losses/common.h"
#include "losses/inputs.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/autograd.h"
#include "pullback/engine/internal/record.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/kernels/internal/losses.h"
#include "pullback/ops/shapes.h"

namespace pullback {
namespace {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

/// Integers on the host, in row-major order.
std::vector<int64_t> integers_of(const Tensor& tensor, const char* role) {
  PULLBACK_CHECK(isIntegralType(tensor.scalar_type(), false), TypeError,
                 "the {} must be integers, not {}. Convert them with .to(kLong).", role, tensor);
  const Tensor host = in_dtype(tensor.cpu(), kLong).contiguous();
  return {host.data_ptr<int64_t>(), host.data_ptr<int64_t>() + host.numel()};
}

int64_t checked_longest(IntArrayRef lengths, int64_t batch, int64_t limit, const char* role) {
  PULLBACK_CHECK(static_cast<int64_t>(lengths.size()) == batch, ShapeError,
                 "there are {} {} lengths for a batch of {}. Give one for each sequence.", lengths.size(), role, batch);
  int64_t longest = 0;
  for (const int64_t length : lengths) {
    PULLBACK_CHECK(length >= 0 && length <= limit, ValueError,
                   "the {} length {} is out of range. Pass lengths from 0 to {}.", role, length, limit);
    longest = std::max(longest, length);
  }
  return longest;
}

/// The targets as `[N, longest]` on the host, padded with blanks.
Tensor padded_labels(const Tensor& targets, IntArrayRef lengths, int64_t batch, int64_t classes, int64_t blank) {
  const bool joined = targets.dim() == 1;
  PULLBACK_CHECK(joined || (targets.dim() == 2 && targets.size(0) == batch), ShapeError,
                 "the targets {} do not fit a batch of {}. Pass [N, S], or join the sequences end to end.", targets,
                 batch);
  const int64_t longest = checked_longest(lengths, batch, targets.size(-1), "target");
  const std::vector<int64_t> given = integers_of(targets, "targets");
  Tensor labels = allocate({batch, longest}, kLong, kCPU);
  kernels::write_constants(raw(labels), [&] {
    std::fill_n(labels.data_ptr<int64_t>(), labels.numel(), blank);
    for (int64_t n = 0, start = 0; n < batch; start += joined ? lengths[n] : targets.size(1), ++n) {
      PULLBACK_CHECK(start + lengths[n] <= targets.numel(), ShapeError,
                     "the target lengths {} add up to more than the targets {} hold. Correct the lengths.", lengths,
                     targets);
      std::copy_n(given.begin() + start, lengths[n], labels.data_ptr<int64_t>() + n * longest);
    }
  });
  check_classes(labels, classes, std::nullopt);
  return labels;
}

/// The kernel's recursion, written with differentiable ops.
Tensor composite_losses(const Tensor& log_probs, const Tensor& labels, const Tensor& lengths, int64_t blank) {
  const int64_t batch = labels.size(0), states = 2 * labels.size(1) + 1;
  const Tensor symbols = labels.new_full({batch, states}, blank);
  symbols.slice(1, 1, states, 2).copy_(labels);
  const Tensor no_skip = symbols.eq(shifted(shifted(symbols, 1, blank), 1, blank));
  Tensor reached = log_probs.new_full({batch, states}, kImpossible);
  reached.select(1, 0).zero_();
  for (int64_t t = 0; t < log_probs.size(0); ++t) {
    const Tensor step = shifted(reached, 1, kImpossible),
                 skip = shifted(step, 1, kImpossible).masked_fill(no_skip, kImpossible);
    const Tensor next = stack({reached, step, skip}).logsumexp(0).add(log_probs[t].gather(1, symbols));
    reached = next.where(lengths[0].gt(t).unsqueeze(1), reached);
  }
  const Tensor last = lengths[1].mul(2).unsqueeze(1);
  return cat({reached.gather(1, last), shifted(reached, 1, kImpossible).gather(1, last)}, 1).logsumexp(1).neg();
}

Tensor sequence_losses(const Tensor& log_probs, const Tensor& labels, const Tensor& lengths, int64_t blank) {
  Tensor losses = allocate(log_probs.size(1), log_probs.scalar_type(), log_probs.device());
  const Tensor slopes = records(log_probs) ? allocate_like(log_probs) : Tensor();
  kernels::ctc(raw(losses), raw(slopes), raw(log_probs), raw(labels), raw(lengths), blank);
  const auto formula = [blank](const Tensor& grad, const Tensor& slopes, const Tensor& x, const Tensor& labels,
                               const Tensor& lengths) {
    if (!GradMode::is_enabled() || x.numel() == 0) return slopes.mul(grad.unsqueeze(1));
    // A new node, so that the inner pass stops there and runs none of the input's hooks.
    const Tensor input = x.alias();
    return autograd::grad({composite_losses(input, labels, lengths, blank)}, {input}, {grad}, true, true)[0];
  };
  return record("CtcLossBackward0", std::move(losses),
                wrt(log_probs, saving(slopes, log_probs, labels, lengths), formula));
}

}  // namespace

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, IntArrayRef input_lengths, IntArrayRef target_lengths,
                int64_t blank, int64_t reduction, bool zero_infinity) {
  PULLBACK_OP("ctc_loss", log_probs, or_cpu(targets));
  check_floating(log_probs);
  check_reduction(reduction);
  PULLBACK_CHECK(log_probs.dim() == 2 || log_probs.dim() == 3, ShapeError,
                 "the log-probabilities {} must be [T, N, C] or [T, C]. Put time first.", log_probs);
  loss_input::expect_log_probabilities(log_probs);
  const Tensor input = autocast_up(log_probs.dim() == 3 ? log_probs : log_probs.unsqueeze(1));
  const int64_t batch = input.size(1), classes = input.size(2);
  PULLBACK_CHECK(blank >= 0 && blank < classes, IndexError,
                 "the blank {} is not one of the input's {} classes. Number the classes from 0.", blank, classes);
  checked_longest(input_lengths, batch, input.size(0), "input");
  const Tensor labels = padded_labels(targets, target_lengths, batch, classes, blank).to(input.device());
  Tensor lengths = allocate({2, batch}, kLong, kCPU);
  kernels::write_constants(raw(lengths), [&] {
    std::copy_n(target_lengths.begin(), batch, std::copy_n(input_lengths.begin(), batch, lengths.data_ptr<int64_t>()));
  });
  lengths = lengths.to(input.device());

  Tensor losses =
      sequence_losses(in_dtype(input, compute_dtype(input.scalar_type())).contiguous(), labels, lengths, blank);
  if (zero_infinity) losses = losses.masked_fill(losses.isposinf(), 0);
  if (reduction == Reduction::Mean) losses = losses.div(lengths[1].clamp_min(1));
  return in_dtype(reduce_terms(log_probs.dim() == 3 ? losses : losses.squeeze(0), reduction), input.scalar_type());
}

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, int64_t blank, int64_t reduction, bool zero_infinity) {
  PULLBACK_OP("ctc_loss", log_probs, or_cpu(targets), or_cpu(input_lengths), or_cpu(target_lengths));
  return ctc_loss(log_probs, targets, integers_of(input_lengths, "input lengths"),
                  integers_of(target_lengths, "target lengths"), blank, reduction, zero_infinity);
}

}  // namespace pullback
