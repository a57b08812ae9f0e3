// Backward against central differences, and the search for why they differ.

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <utility>

#include "gradcheck/subject.h"
#include "pullback/core/internal/check.h"

namespace pullback::autograd::checking {
namespace {

using Cause = GradcheckReport::Cause;

// Fast mode explains a difference with at most this many rows and columns of the Jacobian.
constexpr int64_t kMaxExplained = 512;

// Equal infinities, as in a masked score, have not moved.
double change(double from, double to) { return from == to ? 0 : to - from; }

double dot(const Numbers& a, const Numbers& b, Span span) {
  double sum = 0;
  for (int64_t i = span.first; i < span.last; ++i) sum += a[i] * b[i];
  return sum;
}

Numbers restricted(const Numbers& numbers, Span span) {
  Numbers part(numbers.size());
  std::copy_n(numbers.begin() + span.first, span.size(), part.begin() + span.first);
  return part;
}

// The product of the Jacobian and `direction`, by central differences.
Numbers push(const Subject& subject, const Numbers& direction, double eps) {
  Numbers ahead = subject.point(), behind = ahead;
  for (size_t i = 0; i < direction.size(); ++i) ahead[i] += eps * direction[i], behind[i] -= eps * direction[i];
  Numbers slopes = subject.evaluate(ahead);
  const Numbers before = subject.evaluate(behind);
  for (size_t i = 0; i < slopes.size(); ++i) slopes[i] = change(before[i], slopes[i]) / (2 * eps);
  return slopes;
}

// Halves `span` towards the larger error until it is short.
Span narrow_down(Span span, const std::function<double(Span)>& error_within) {
  while (span.size() > kMaxExplained) {
    const int64_t middle = span.first + span.size() / 2;
    const Span low{span.first, middle}, high{middle, span.last};
    const double low_error = std::abs(error_within(low));
    span = std::isnan(low_error) || low_error >= std::abs(error_within(high)) ? low : high;
  }
  return span;
}

struct Entry {
  int64_t row;
  int64_t column;
  double analytical = 0;
  double numerical = 0;
  double bend = 0;  // The slope ahead less the slope behind.

  bool at_kink() const { return std::abs(bend) > std::abs(analytical - numerical) / 2; }
};

// Some rows (outputs) and columns (inputs) of the Jacobian.
std::vector<Entry> jacobian(const Subject& subject, Span rows, Span columns, double eps) {
  std::vector<Entry> entries;
  entries.reserve(rows.size() * columns.size());
  for (int64_t row = rows.first; row < rows.last; ++row) {
    Numbers seed(subject.range().size());
    seed[row] = 1;
    const Numbers gradient = subject.pull(seed);
    for (int64_t column = columns.first; column < columns.last; ++column)
      entries.push_back({row, column, gradient[column]});
  }
  for (int64_t j = 0; j < columns.size(); ++j) {
    Numbers at = subject.point();
    const double centre = at[columns.first + j];
    at[columns.first + j] = centre + eps;
    const Numbers ahead = subject.evaluate(at);
    at[columns.first + j] = centre - eps;
    const Numbers behind = subject.evaluate(at);
    for (int64_t i = 0; i < rows.size(); ++i) {
      Entry& entry = entries[i * columns.size() + j];
      const double here = subject.value()[entry.row];
      entry.numerical = change(behind[entry.row], ahead[entry.row]) / (2 * eps);
      entry.bend = (change(here, ahead[entry.row]) - change(behind[entry.row], here)) / eps;
    }
  }
  return entries;
}

// The derivatives of one output for one input.
class Block {
 public:
  Block(const Subject& subject, const std::vector<Entry>& entries, const Entry& member, const GradcheckOptions& options)
      : options_(options) {
    const Span rows = subject.range().span(subject.range().slot_of(member.row));
    const Span columns = subject.domain().span(subject.domain().slot_of(member.column));
    for (const Entry& entry : entries) {
      if (entry.row < rows.first || entry.row >= rows.last) continue;
      if (entry.column < columns.first || entry.column >= columns.last) continue;
      analytical_.push_back(entry.analytical);
      numerical_.push_back(entry.numerical);
    }
  }

  size_t size() const { return analytical_.size(); }
  size_t count_differences(double factor = 1) const {
    size_t count = 0;
    for (size_t i = 0; i < size(); ++i) count += !within_tolerance(analytical_[i], factor * numerical_[i], options_);
    return count;
  }
  bool is_multiple(double factor) const { return std::isfinite(factor) && count_differences(factor) == 0; }
  bool is_zero() const {
    return std::all_of(analytical_.begin(), analytical_.end(), [](double value) { return value == 0; });
  }
  double best_factor() const {
    const Span all{0, static_cast<int64_t>(size())};
    return dot(analytical_, numerical_, all) / dot(numerical_, numerical_, all);
  }
  bool is_rearranged() const {
    Block sorted = *this;
    for (Numbers* numbers : {&sorted.analytical_, &sorted.numerical_}) {
      if (std::any_of(numbers->begin(), numbers->end(), [](double value) { return std::isnan(value); })) return false;
      std::sort(numbers->begin(), numbers->end());
    }
    return sorted.is_multiple(1);
  }

 private:
  const GradcheckOptions& options_;
  Numbers analytical_;
  Numbers numerical_;
};

// The input, if any, whose gradient backward gives for this one, and the other way round.
std::optional<size_t> swapped_with(const Subject& subject, size_t slot, const GradcheckOptions& options) {
  const Packing& domain = subject.domain();
  const Span rows{0, subject.range().size()};
  const Numbers seed = random_direction(rows.size(), 1), gradient = subject.pull(seed);
  const Numbers weights = random_direction(domain.span(slot).size(), 2);
  const auto along = [&](size_t input) {
    Numbers direction(domain.size());
    std::copy(weights.begin(), weights.end(), direction.begin() + domain.span(input).first);
    return direction;
  };
  const auto is_gradient_of = [&](size_t given, size_t input) {
    return within_tolerance(dot(gradient, along(given), domain.span(given)),
                            dot(seed, push(subject, along(input), options.eps()), rows), options);
  };
  for (size_t other = 0; other < domain.slots(); ++other)
    if (other != slot && domain.span(other).size() == domain.span(slot).size() && is_gradient_of(slot, other) &&
        is_gradient_of(other, slot) && !is_gradient_of(slot, slot))
      return other;
  return std::nullopt;
}

std::pair<Cause, std::string> likely_cause(const Subject& subject, const Entry& entry, const Block& block,
                                           const GradcheckOptions& options) {
  for (const Packing* packing : {&subject.domain(), &subject.range()})
    if (packing->coarsest_dtype() != kDouble)
      return {Cause::LowPrecision,
              message("an {} is {}, which is too coarse for finite differences. Check in float64.",
                      packing == &subject.domain() ? "input" : "output", packing->coarsest_dtype())};
  if (!std::isfinite(entry.analytical) || !std::isfinite(entry.numerical))
    return {Cause::NotFinite,
            "a value is not finite. Move the inputs inside the function's domain, and look for a "
            "division by zero in backward."};
  if (entry.at_kink())
    return {Cause::Kink, message("a kink or a jump, with slope {:.6g} just below the input and {:.6g} just above. Move "
                                 "the input away from it.",
                                 entry.numerical - entry.bend / 2, entry.numerical + entry.bend / 2)};
  const size_t slot = subject.domain().slot_of(entry.column);
  if (const auto other = subject.order() == 1 ? swapped_with(subject, slot, options) : std::nullopt)
    return {Cause::Swapped,
            message("the gradients of inputs {} and {} are swapped. Return them in the order of forward's arguments.",
                    slot, *other)};
  if (subject.order() > 1 && block.is_zero())
    return {Cause::NotDifferentiable,
            "backward is not itself differentiable. Write it with differentiable ops on saved "
            "inputs and outputs, without detach, raw data or NoGradGuard."};
  if (block.is_zero())
    return {Cause::Detached,
            subject.outputs()[subject.range().slot_of(entry.row)].requires_grad()
                ? "no gradient reaches this input. Look for a detach, or a backward that leaves it out."
                : "this output is cut from the graph. Look for a detach, a NoGradGuard or "
                  "mark_non_differentiable."};
  if (block.is_multiple(-1)) return {Cause::Sign, "a wrong sign; backward gives the negative of every derivative."};
  if (block.is_rearranged())
    return {Cause::Transpose, "a missing or extra transpose; backward gives the right numbers in the wrong places."};
  if (const double factor = block.best_factor(); block.size() > 1 && block.is_multiple(factor))
    return {Cause::Factor, message("a wrong factor; backward gives {:.6g} times every derivative.", factor)};
  if (subject.order() > 1)
    return {Cause::NotDifferentiable,
            "part of backward is not itself differentiable. Look for a value that forward "
            "computed and saved, which has no history, and compute it again in backward."};
  return {Cause::Formula, "a wrong formula; the difference is not a sign, a factor or a transpose."};
}

GradcheckReport compare_elements(const Subject& subject, Span rows, Span columns, const GradcheckOptions& options) {
  const std::vector<Entry> entries = jacobian(subject, rows, columns, options.eps());
  // A difference where the function is smooth says more than one at a kink.
  const Entry* wrong = nullptr;
  for (const Entry& entry : entries)
    if (!within_tolerance(entry.analytical, entry.numerical, options))
      if (!wrong || (wrong->at_kink() && !entry.at_kink())) wrong = &entry;
  if (!wrong) return {};

  const Block block(subject, entries, *wrong, options);
  const auto [cause, advice] = likely_cause(subject, *wrong, block, options);
  GradcheckReport report;
  report.cause = cause;
  report.message = message(
      "the derivative of {} with respect to {} is {:.9g} by backward and {:.9g} by central differences. Of {} compared "
      "between these two tensors, {} differ. Likely cause: {}",
      subject.describe_output(wrong->row), subject.describe_input(wrong->column), wrong->analytical, wrong->numerical,
      block.size(), block.count_differences(), advice);
  report.input = static_cast<int64_t>(subject.domain().slot_of(wrong->column));
  report.output = static_cast<int64_t>(subject.range().slot_of(wrong->row));
  report.input_element = subject.domain().element_of(wrong->column);
  report.output_element = subject.range().element_of(wrong->row);
  report.analytical = wrong->analytical;
  report.numerical = wrong->numerical;
  return report;
}

}  // namespace

GradcheckReport compare_with_differences(const Subject& subject, const GradcheckOptions& options) {
  const Span all_rows{0, subject.range().size()}, all_columns{0, subject.domain().size()};
  if (all_rows.size() == 0 || all_columns.size() == 0) return {};
  if (!options.fast_mode()) return compare_elements(subject, all_rows, all_columns, options);

  const Numbers seed = random_direction(all_rows.size(), 1), direction = random_direction(all_columns.size(), 2);
  const Numbers gradient = subject.pull(seed);
  const auto slope_along = [&](Span columns) { return push(subject, restricted(direction, columns), options.eps()); };
  const auto error_in_columns = [&](Span columns) {
    return dot(gradient, direction, columns) - dot(seed, slope_along(columns), all_rows);
  };
  // One wrong element must show in the sum, so this is far stricter than the test of an element, which has the last
  // word.
  const double allowed = options.atol() / 4 + options.rtol() / 1000 * std::abs(dot(gradient, direction, all_columns));
  if (std::isfinite(allowed) && std::abs(error_in_columns(all_columns)) <= allowed) return {};

  const Span columns = narrow_down(all_columns, error_in_columns);
  const Numbers slopes = slope_along(columns);
  const Span rows = narrow_down(all_rows, [&](Span part) {
    return dot(subject.pull(restricted(seed, part)), direction, columns) - dot(seed, slopes, part);
  });
  return compare_elements(subject, rows, columns, options);
}

}  // namespace pullback::autograd::checking
