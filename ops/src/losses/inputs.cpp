#include "losses/inputs.h"

#include <cmath>

#include "pullback/allocator/storage.h"
#include "pullback/engine/internal/mistakes.h"
#include "pullback/engine/internal/transforms.h"

namespace pullback::loss_input {
namespace {

using mistakes::Mistake;

// Leaves room for `log(p + epsilon)`, and for 16-bit sums.
constexpr double kSlack = 0.01;

std::string maker_of(const Tensor& input) {
  const CallSite maker = input.storage().last_write();
  return message("{} ({})", maker.op, maker);
}

bool may_read(const Tensor& input) {
  return mistakes::reads_values() && mistakes::is_checked(Mistake::LossInput) && input.is_floating_point() &&
         input.numel() > 0 && !func::is_mapped(input);
}

bool sums_to_one(const Tensor& rows, int64_t dim) {
  return rows.min().item<double>() >= 0 && rows.sum(dim, false, kDouble).sub(1).abs().max().item<double>() < kSlack / 4;
}

// Logits that a network computed do not happen to be distributions, unless they are all alike or very few. The first
// sample is tried first, which spares a pass over the rest.
bool are_distributions(const Tensor& input, int64_t dim) {
  if (input.is_leaf() || input.numel() < 4 * input.size(dim)) return false;
  const NoGradGuard no_grad;
  const Tensor first = dim == 0 ? input : input.narrow(0, 0, 1);
  return sums_to_one(first, dim) && first.min().item<double>() < first.max().item<double>() && sums_to_one(input, dim);
}

}  // namespace

void expect_logits(const Tensor& input, std::optional<int64_t> class_dim) {
  const char* cost = class_dim ? "This loss takes logits and applies softmax itself, so it cannot fall far."
                               : "This loss takes logits and applies sigmoid itself, so it cannot fall far.";
  if (mistakes::holds_probabilities(input)) {
    if (mistakes::is_checked(Mistake::LossInput))
      mistakes::warn(Mistake::LossInput,
                     message("the input holds probabilities, from {}. {} Leave that op out.", maker_of(input), cost));
  } else if (class_dim && may_read(input) && are_distributions(input, *class_dim)) {
    mistakes::warn(Mistake::LossInput,
                   message("the input holds probabilities: none is negative, and each sample's add up to 1. {} Pass "
                           "the logits, or the logarithm of the probabilities.",
                           cost));
  }
}

void expect_log_probabilities(const Tensor& input) {
  if (mistakes::holds_probabilities(input))
    return mistakes::warn(Mistake::LossInput,
                          message("the input holds probabilities, from {}, and this loss takes their logarithms. Use "
                                  "log_softmax there.",
                                  maker_of(input)));
  if (!may_read(input)) return;
  const NoGradGuard no_grad;
  if (const double largest = input.max().item<double>(); largest > kSlack && std::isfinite(largest))
    mistakes::warn(Mistake::LossInput,
                   message("the input holds {:.3g}, and this loss takes log-probabilities, which are never above 0. "
                           "Apply log_softmax to logits first, and log to probabilities.",
                           largest));
}

}  // namespace pullback::loss_input
