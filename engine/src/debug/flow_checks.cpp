#include "debug/flow_checks.h"

#include <algorithm>

#include "debug/elements.h"
#include "debug/leaf_record.h"
#include "debug/node_record.h"
#include "debug/op_facts.h"
#include "graph/saved_tensor.h"

namespace pullback {
namespace debug {
namespace {

using autograd::Node;
using autograd::Plan;

// Healthy networks have dead units too, and units that wake up again.
constexpr double kDeadShare = 0.9;
constexpr int64_t kDeadSteps = 50, kMinUnits = 4;
// How often a large layer that was healthy is looked at again.
constexpr int64_t kStepsBetweenLooks = 10, kLargeLayer = 1 << 16;

Place place_of(const Node& node) { return {node.site(), Ref(node.module())}; }

// The steps that a step's edges lead to.
pool::Vector<uint32_t> operands_of(const Plan& plan, uint32_t step) {
  const auto first = plan.links.begin() + plan.steps[step].first_link;
  pool::Vector<uint32_t> operands(first, first + plan.steps[step].node->num_outputs());
  std::erase(operands, Plan::kNone);
  return operands;
}

int64_t size_of_result(const Node& node) {
  return node.num_inputs() > 0 && node.input_geometry(0) ? node.input_geometry(0)->numel() : 0;
}

// A policy gradient scores its sample under the distribution that gave it, and wants no gradient through the sample. So
// does a straight-through estimator. Both combine the sample with the distribution's parameters, which a decoder does
// not. This looks for a way from the sample to the loss on which that never happens.
bool reaches_loss_alone(const Plan& plan, uint32_t draw) {
  enum class Source : uint8_t { Other, Sample, Decoded, Parameters };  // Decoded: the sample, after other weights.
  std::vector<Source> sources(plan.steps.size());
  sources[draw] = Source::Sample;
  // Logits and log-deviations count as parameters too.
  for (const uint32_t operand : operands_of(plan, draw))
    for (pool::Vector<uint32_t> above{operand}; above.size() == 1; above = operands_of(plan, above[0]))
      sources[above[0]] = Source::Parameters;

  for (auto step = plan.order.rbegin(); step != plan.order.rend(); ++step) {
    if (sources[*step] != Source::Other) continue;
    const pool::Vector<uint32_t> operands = operands_of(plan, *step);
    const auto has = [&](Source source) {
      return std::any_of(operands.begin(), operands.end(),
                         [&](uint32_t operand) { return sources[operand] == source; });
    };
    const Node& node = *plan.steps[*step].node;
    const bool is_sum = node.name() == "AddBackward0" || node.name() == "SubBackward0";
    const bool adds_losses =
        *step == 0 ||
        (is_sum && (has(Source::Decoded) || size_of_result(node) < size_of_result(*plan.steps[draw].node)));
    if ((has(Source::Sample) || has(Source::Decoded)) && (!has(Source::Parameters) || adds_losses))
      sources[*step] = has(Source::Decoded) || has(Source::Other) ? Source::Decoded : Source::Sample;
    else if (has(Source::Parameters))
      sources[*step] = Source::Parameters;
  }
  return sources[0] == Source::Sample || sources[0] == Source::Decoded;
}

// The first leaf within a few edges of the node, such as the weight of its layer.
Node* leaf_near(Node& start) {
  constexpr size_t kMaxVisited = 16;
  pool::Vector<Node*> nodes{&start};
  for (size_t next = 0; next < std::min(nodes.size(), kMaxVisited); ++next) {
    if (nodes[next]->kind() == Node::Kind::Accumulator) return nodes[next];
    for (const autograd::Edge& edge : nodes[next]->next_edges())
      if (edge.is_valid()) nodes.push_back(edge.function.get());
  }
  return nullptr;
}

// A hinge or a penalty is meant to become zero. A hidden layer is known by the matrix or the filters that follow it.
bool feeds_weights(const Plan& plan, uint32_t rectifier) {
  std::vector<bool> follows(plan.steps.size());
  follows[rectifier] = true;
  for (auto step = plan.order.rbegin(); step != plan.order.rend(); ++step) {
    const pool::Vector<uint32_t> operands = operands_of(plan, *step);
    if (std::none_of(operands.begin(), operands.end(), [&](uint32_t operand) { return follows[operand]; })) continue;
    const Node& node = *plan.steps[*step].node;
    if (size_of_result(node) == 0 || node.input_geometry(0)->dim() == 0) continue;
    follows[*step] = true;
    if (OpFacts(node.site().op).has(OpNotes::kElementwise)) continue;
    for (uint32_t operand : operands) {
      if (follows[operand]) continue;
      // It may have been transposed or cast.
      for (auto above = operands_of(plan, operand); above.size() == 1; above = operands_of(plan, operand))
        operand = above[0];
      const Node& source = *plan.steps[operand].node;
      if (source.kind() == Node::Kind::Accumulator && source.input_geometry(0)->dim() >= 2) return true;
    }
  }
  return false;
}

// Channels, unless the weight shows a layer that works along the last dimension.
int64_t unit_dim(const Tensor& values, const Tensor& weight) {
  const int64_t last = values.dim() - 1, units = weight.dim() > 0 ? weight.size(0) : 0;
  if (last < 2 || (values.size(last) == units && (last == 2 ? weight.dim() < 3 : values.size(1) != units))) return last;
  return 1;
}

}  // namespace

void check_draws(const Plan& plan) {
  // A loop over time draws at one line again and again, and each look is a pass over the graph.
  std::vector<const void*> judged;
  for (const uint32_t step : plan.order) {
    const Node& node = *plan.steps[step].node;
    const char* remedy = record_of(node) ? record_of(node)->draw_remedy : nullptr;
    if (!remedy || !plan.steps[step].applies || std::count(judged.begin(), judged.end(), node.site().address)) continue;
    judged.push_back(node.site().address);
    if (mistakes::is_checked(Mistake::CutByDraw) && reaches_loss_alone(plan, step))
      warn_at(place_of(node), Mistake::CutByDraw,
              message("the loss depends on this sample, but a draw has no slope, so no gradient passes through it to "
                      "its operands, which require one. {}; if none should pass, detach the sample.",
                      remedy));
  }
}

void check_units(const Plan& plan, uint32_t step) {
  Node& node = *plan.steps[step].node;
  Node* const leaf = mistakes::is_checked(Mistake::DeadUnits) ? leaf_near(node) : nullptr;
  if (!leaf || node.saved().empty() || !node.saved()[0].is_current()) return;
  with_leaf(*leaf, [&](const Tensor& weight, GradState& state) {
    // Steps are told by their writes, so that a hand-written update counts too.
    UnitRecord& units = state.loop.ensure_record().units;
    const uint32_t version = weight.storage().version();
    const bool moved = std::exchange(units.weight_version, version) != version;
    units.steps = std::max<int64_t>(units.steps + (moved || units.steps == 0), state.loop.steps + 1);
    if (units.steps < units.next_look) return;

    const Tensor values = node.saved()[0].unpack(node, false);
    if (values.dim() == 0 || values.numel() == 0) return;
    const std::vector<double> peaks = peaks_along(raw(values), unit_dim(values, weight));
    if (units.dead.size() != peaks.size()) units.dead.assign(peaks.size(), true), units.dead_since = units.steps;
    for (size_t unit = 0; unit < peaks.size(); ++unit) units.dead[unit] = units.dead[unit] && peaks[unit] <= 0;
    const int64_t dead = std::count(units.dead.begin(), units.dead.end(), true);
    const bool ailing =
        dead >= kMinUnits && static_cast<double>(dead) >= kDeadShare * static_cast<double>(peaks.size());
    if (ailing && units.steps - units.dead_since < kDeadSteps) return;
    if (ailing && feeds_weights(plan, step))
      warn_at(place_of(node), Mistake::DeadUnits,
              message("{} of its {} units have been zero for every example since step {}, and this is step {}, so the "
                      "weights before them get no gradient. Check the bias and the initialisation, lower the learning "
                      "rate, or use leaky_relu.",
                      dead, peaks.size(), units.dead_since, units.steps));
    units.dead.clear();
    units.next_look = units.steps + (ailing || values.numel() > kLargeLayer ? kStepsBetweenLooks : 1);
  });
}

}  // namespace debug

Tensor mistakes::noted_as_draw(Tensor sample, const char* remedy) {
  if (debug::NodeRecord* record = node_of(sample) ? debug::record_of(*node_of(sample)) : nullptr)
    record->draw_remedy = remedy;
  return sample;
}

}  // namespace pullback
