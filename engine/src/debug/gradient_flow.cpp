#include "debug/gradient_flow.h"

#include <algorithm>

#include "debug/elements.h"
#include "debug/op_facts.h"

namespace pullback::debug {

void GradientFlow::send(uint32_t step, size_t edge, double largest, TensorList grads) {
  const autograd::Plan::Step& sender = plan_.steps[step];
  const uint32_t receiver = plan_.links[sender.first_link + edge];
  if (receiver == autograd::Plan::kNone) return;
  Arrival sent{largest, sender.rank, vanishing_at(step, largest, grads)};
  const std::lock_guard lock(mutex_);
  Arrival& known = arrivals_[receiver];
  if (!(largest <= known.largest) || (largest == known.largest && sender.rank < known.sender)) known = std::move(sent);
}

std::optional<Vanishing> GradientFlow::vanishing_at(uint32_t step, double largest, TensorList grads) const {
  // A saturated function leaves a gradient that is tiny, and need not be zero. One that only undoes a steep slope, as
  // a sigmoid does before a logarithm, leaves an ordinary one.
  constexpr double kShrinking = 1e-6, kTiny = 1e-6;
  if (!(largest < kTiny)) return std::nullopt;
  const Arrival& arrival = arrivals_[step];
  const autograd::Node& node = *plan_.steps[step].node;
  if (arrival.vanishing || arrival.largest <= 0 || !(largest < kShrinking * arrival.largest)) return arrival.vanishing;
  if (largest > 0 && !OpFacts(node.site().op).notes().vanishing) return std::nullopt;
  const auto is_zero = [](const Tensor& grad) { return grad.defined() && largest_magnitude(raw(grad)) == 0; };
  const bool cancelled = !grads.empty() && std::all_of(grads.begin(), grads.end(), is_zero);
  return Vanishing{{node.site(), Ref(node.module())}, cancelled ? 0 : arrival.largest, largest};
}

}  // namespace pullback::debug
