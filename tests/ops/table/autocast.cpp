// Each row of the op table states what autocast does to it. Here that is compared with casting its inputs by hand.

#include <algorithm>

#include "ops/table/harness.h"
#include "pullback/engine/internal/op.h"

namespace table {
namespace {

using namespace pullback;

constexpr double kBFloat16Tolerance = 8 * 0x1p-7;

bool has(const Tensors& tensors, ScalarType dtype) {
  return std::ranges::any_of(tensors, [&](const Tensor& tensor) { return tensor.scalar_type() == dtype; });
}

Tensors cast_by_hand(const Tensors& inputs, Autocast policy) {
  if (policy == Autocast::Unchanged || has(inputs, kDouble)) return inputs;
  const bool widens = policy == Autocast::Float32 || (policy == Autocast::Promote && has(inputs, kFloat));
  return map(inputs, cast_to(widens ? kFloat : kBFloat16));
}

// The first input is in `first`, and the others in `rest`.
Fault check_autocast(const Row& row, ScalarType first, ScalarType rest, uint64_t draw) {
  Tensors inputs = map(map(sample_inputs(row, row.shapes, draw), cast_to(kBFloat16)), cast_to(rest));
  inputs[0] = inputs[0].to(first);
  const Tensors by_hand = cast_by_hand(inputs, row.under_autocast);
  Outcome expected;
  const std::string refusal = testing::error_of([&] { expected = run(row, by_hand, 1); });
  if (!refusal.empty()) return has(by_hand, kFloat) && has(by_hand, kBFloat16) ? Fault() : refusal;

  const AutocastGuard autocast(kBFloat16);
  const Outcome actual = run(row, inputs, 1);
  const std::string circumstance = message("Under autocast with {} and {}", first, rest);
  if (actual.value.scalar_type() != expected.value.scalar_type())
    return message("{}, the result is {} and should be {}. ", circumstance, actual.value, expected.value);
  const bool rounds = has(inputs, kBFloat16) || has(by_hand, kBFloat16);
  return compare(actual, expected, rounds ? kBFloat16Tolerance : 0, circumstance);
}

}  // namespace

TEST_CASE("autocast casts each op's operands as its row says", "[autocast]") {
  check_each_row([](const Row& row) {
    constexpr std::pair<ScalarType, ScalarType> kDtypes[] = {
        {kFloat, kFloat}, {kBFloat16, kBFloat16}, {kBFloat16, kFloat}, {kFloat, kBFloat16}, {kDouble, kDouble}};
    Fault faults;
    for (const auto& [first, rest] : kDtypes) {
      if (first != rest && row.shapes.size() == 1) continue;
      faults += first_agreement(
          [&, first = first, rest = rest](uint64_t draw) { return check_autocast(row, first, rest, draw); });
    }
    return faults;
  });
}

}  // namespace table
