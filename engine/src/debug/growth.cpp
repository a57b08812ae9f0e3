#include "debug/growth.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include "debug/elements.h"
#include "debug/leaf_record.h"
#include "debug/report.h"

namespace pullback::debug {
namespace {

constexpr size_t kRememberedSteps = 256;
constexpr double kWeightGrowth = 10, kLossGrowth = 100;
// Weights that start at zero have not diverged by becoming ordinary.
constexpr double kOrdinaryWeight = 0.5;

constinit std::atomic<double> latest_loss{NAN};

// A NaN is as far gone as an infinity.
double largest_weight(const Tensor& weight) {
  const double largest = largest_magnitude(raw(weight));
  return std::isnan(largest) ? INFINITY : largest;
}

}  // namespace

class Trend {
 public:
  /// The weight and the loss are those before the step.
  struct Step {
    uint32_t number;
    CallSite site;
    double rate, weight, loss;
  };

  void add(Step step, TensorList parameters) {
    const std::lock_guard lock(mutex_);
    if (steps_.size() == kRememberedSteps) steps_.pop_front();
    steps_.push_back(step);
    sinks_.clear();
    for (const Tensor& parameter : parameters) sinks_.push_back(impl_of(parameter).grad_state->sink);
  }

  std::string explain() {
    const std::lock_guard lock(mutex_);
    if (steps_.empty()) return "";
    double weight = 0;
    for (const Ref<autograd::GradSink>& sink : sinks_) weight = std::max(weight, largest_weight(sink->tensor()));
    const Step *weights = last_before_weights_grew(weight), *losses = last_before_loss_grew();
    if (!weights && !losses) return "";

    const Step &first = weights ? *weights : *losses, &last = steps_.back();
    std::string evidence =
        weights ? message("the largest weight grew from {:.3g} to {:.3g}", first.weight, weight) : "";
    if (&first != &last && last.loss > kLossGrowth * std::abs(first.loss))
      evidence +=
          message("{} from {:.3g} to {:.3g}", weights ? " and the loss" : "the loss grew", first.loss, last.loss);
    return message(
        "\nThe run had diverged before that: {} {}. Step {} was {}, with a learning rate of {:g}. Lower the rate, warm "
        "it up, or clip the gradients.",
        evidence,
        &first == &last ? message("in step {}", first.number)
                        : message("over steps {} to {}", first.number, last.number),
        first.number, title_of(first.site), first.rate);
  }

 private:
  const Step* last_before_weights_grew(double now) const {
    double least = INFINITY;
    for (const Step& step : steps_) least = std::min(least, std::max(step.weight, kOrdinaryWeight));
    // One step that turns ordinary weights into infinities was given a bad gradient, whatever its rate.
    const double reached = std::isfinite(now) ? now : steps_.back().weight;
    if (!std::isfinite(least) || reached < kWeightGrowth * least) return nullptr;
    return &*std::find_if(steps_.rbegin(), steps_.rend(), [&](const Step& step) { return step.weight <= 2 * least; });
  }

  // Losses are noisy, so they must have risen at every step, and for several.
  const Step* last_before_loss_grew() const {
    size_t first = steps_.size() - 1;
    while (first > 0 && steps_[first - 1].loss < steps_[first].loss) --first;
    const bool grew = steps_.size() - first > 3 && steps_.back().loss > kLossGrowth * std::abs(steps_[first].loss);
    return grew ? &steps_[first] : nullptr;
  }

  std::mutex mutex_;
  std::deque<Step> steps_;
  std::vector<Ref<autograd::GradSink>> sinks_;
};

void note_loss(double loss) { latest_loss = loss; }

void note_step(TensorList parameters, double rate) {
  Trend::Step step{0, caller.site, rate, 0, latest_loss};
  std::shared_ptr<Trend> trend;
  for (const Tensor& parameter : parameters) {
    step.weight = std::max(step.weight, largest_weight(parameter));
    GradState& state = *impl_of(parameter).grad_state;
    const std::lock_guard lock(state.mutex);
    std::shared_ptr<Trend>& own = state.loop.ensure_record().trend;
    if (!trend) trend = own ? own : std::make_shared<Trend>();
    own = trend;
    step.number = std::max(step.number, state.loop.steps);
  }
  trend->add(step, parameters);
}

std::string explain_growth(ArrayRef<autograd::Node*> graph) {
  std::set<std::shared_ptr<Trend>> asked;
  for (autograd::Node* node : graph) {
    std::shared_ptr<Trend> trend;
    with_leaf(*node,
              [&](const Tensor&, GradState& state) { trend = state.loop.record ? state.loop.record->trend : nullptr; });
    if (!trend || !asked.insert(trend).second) continue;
    if (std::string text = trend->explain(); !text.empty()) return text;
  }
  return "";
}

}  // namespace pullback::debug
