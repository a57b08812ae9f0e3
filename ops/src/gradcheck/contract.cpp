// What every backward promises, whatever its formula.

#include <algorithm>
#include <cmath>
#include <exception>

#include "gradcheck/subject.h"
#include "pullback/engine/internal/record.h"

namespace pullback::autograd::checking {
namespace {

using Cause = GradcheckReport::Cause;

GradcheckReport fault(Cause cause, std::string text) {
  GradcheckReport report;
  report.cause = cause;
  report.message = std::move(text);
  return report;
}

// The first position at which two runs disagree, or -1. Values that are not finite are left to the comparison with
// differences, which can explain them.
int64_t first_difference(const Numbers& actual, const Numbers& expected, const GradcheckOptions& tolerance) {
  for (size_t i = 0; i < actual.size(); ++i)
    if (std::isfinite(expected[i]) && !within_tolerance(actual[i], expected[i], tolerance))
      return static_cast<int64_t>(i);
  return -1;
}

// Stands in for `output`, and sends it an undefined gradient.
Tensor muted(const Tensor& output) {
  return record("UndefinedGradBackward", allocate_like(output), wrt(output, [](const Tensor&) { return Tensor(); }));
}

class Contract {
 public:
  Contract(const Subject& subject, const GradcheckOptions& options)
      : subject_(subject),
        options_(options),
        repeat_tolerance_(GradcheckOptions().atol(options.nondet_tol()).rtol(0)),
        seed_(random_direction(subject.range().size(), 3)) {}

  GradcheckReport check() {
    for (const auto step :
         {&Contract::forward_repeats, &Contract::writes_nothing, &Contract::backward_repeats, &Contract::is_linear,
          &Contract::ignores_create_graph, &Contract::ignores_other_inputs, &Contract::takes_undefined_for_zero})
      if (GradcheckReport report = (this->*step)(); !report) return report;
    return {};
  }

 private:
  GradcheckReport compare(const Numbers& actual, const Numbers& expected, const GradcheckOptions& tolerance,
                          Cause cause, const std::string& when, const char* advice) const {
    const int64_t position = first_difference(actual, expected, tolerance);
    if (position < 0) return {};
    GradcheckReport report =
        fault(cause, message("{}, the gradient for {} is {:.9g} and should be {:.9g}. {}", when,
                             subject_.describe_input(position), actual[position], expected[position], advice));
    report.input = static_cast<int64_t>(subject_.domain().slot_of(position));
    report.input_element = subject_.domain().element_of(position);
    report.analytical = actual[position];
    report.numerical = expected[position];
    return report;
  }

  // Zero times an infinite derivative is NaN, through no fault of backward's.
  Numbers scaled_gradient(double factor) const {
    Numbers scaled = gradient_;
    for (double& number : scaled) number *= factor;
    return scaled;
  }

  GradcheckReport forward_repeats() {
    const Numbers again = subject_.evaluate(subject_.point());
    const int64_t position = first_difference(again, subject_.value(), repeat_tolerance_);
    if (position < 0) return {};
    return fault(Cause::NotRepeatable,
                 message("{} was {:.17g} and then {:.17g} for the same inputs. Remove the function's hidden state, or "
                         "set nondet_tol.",
                         subject_.describe_output(position), subject_.value()[position], again[position]));
  }

  GradcheckReport writes_nothing() {
    const variable_list seeds = subject_.range().unpack(seed_);
    variable_list watched = subject_.inputs();
    watched.insert(watched.end(), seeds.begin(), seeds.end());
    std::vector<Numbers> before;
    for (const Tensor& tensor : watched) before.push_back(numbers_of(tensor));

    gradient_ = subject_.domain().pack(pull_back(subject_.outputs(), subject_.inputs(), seeds, false));
    const size_t inputs = subject_.inputs().size();
    for (size_t i = 0; i < watched.size(); ++i)
      if (!same_bits(before[i], numbers_of(watched[i])))
        return fault(Cause::Mutation,
                     message("backward wrote into {}, which other nodes may read. Use an op that is not in place.",
                             i < inputs ? message("input {}", i) : "the seed of " + subject_.output_name(i - inputs)));
    return {};
  }

  GradcheckReport backward_repeats() {
    return compare(subject_.pull(seed_), gradient_, repeat_tolerance_, Cause::NotRepeatable,
                   "on a second backward through the same graph",
                   "Look for a write into a saved value, or set nondet_tol if sums have no fixed order.");
  }

  GradcheckReport is_linear() {
    for (const double factor : {0.0, -2.0}) {
      Numbers seed = seed_;
      for (double& number : seed) number *= factor;
      GradcheckReport report =
          compare(subject_.pull(seed), scaled_gradient(factor), options_, Cause::NotLinear,
                  message("with the incoming gradient multiplied by {}", factor),
                  "Backward must be linear in the incoming gradient: multiply by it exactly once.");
      if (!report) return report;
    }
    return {};
  }

  GradcheckReport ignores_create_graph() {
    return compare(subject_.pull(seed_, /*create_graph=*/true), gradient_, options_, Cause::CreateGraph,
                   "with create_graph", "The branch of backward that runs in grad mode differs from the other.");
  }

  GradcheckReport ignores_other_inputs() {
    const Packing& domain = subject_.domain();
    const variable_list seeds = subject_.range().unpack(seed_);
    Numbers separately(domain.size());
    for (size_t slot = 0; slot < domain.slots(); ++slot) {
      const Span span = domain.span(slot);
      if (span.size() == domain.size()) return {};
      if (span.size() == 0) continue;
      const Numbers alone = numbers_of(pull_back(subject_.outputs(), {subject_.inputs()[slot]}, seeds, false)[0]);
      std::copy(alone.begin(), alone.end(), separately.begin() + span.first);
    }
    return compare(separately, gradient_, options_, Cause::Subset, "when it is the only one asked for",
                   "Check that backward tests needs_input_grad with the right index.");
  }

  // Sends an undefined gradient to the outputs in `silent`, and expects the effect of zeros.
  GradcheckReport try_undefined(const std::vector<bool>& silent, const std::string& which) const {
    constexpr const char* kAdvice = "An undefined gradient means zero: test defined() before using one.";
    const std::string when = "with an undefined gradient for " + which;
    variable_list outputs = subject_.outputs();
    Numbers seed = seed_;
    for (size_t slot = 0; slot < outputs.size(); ++slot) {
      if (!silent[slot] || !subject_.range().has(slot)) continue;
      const Span span = subject_.range().span(slot);
      std::fill_n(seed.begin() + span.first, span.size(), 0);
      outputs[slot] = muted(outputs[slot]);
    }
    const Numbers expected = subject_.pull(seed);
    try {
      const variable_list gradients = pull_back(outputs, subject_.inputs(), subject_.range().unpack(seed), false);
      return compare(subject_.domain().pack(gradients), expected, options_, Cause::UndefinedSeed, when, kAdvice);
    } catch (const std::exception& error) {
      return fault(Cause::UndefinedSeed, message("{}, backward threw. {}\n{}", when, kAdvice, error.what()));
    }
  }

  GradcheckReport takes_undefined_for_zero() {
    if (!options_.check_undefined_grad()) return {};
    const Packing& range = subject_.range();
    std::vector<size_t> floating;
    for (size_t slot = 0; slot < range.slots(); ++slot)
      if (range.has(slot)) floating.push_back(slot);

    GradcheckReport report = try_undefined(std::vector<bool>(range.slots(), true), "every output");
    if (floating.size() < 2) return report;
    for (const size_t slot : floating) {
      std::vector<bool> silent(range.slots(), false);
      silent[slot] = true;
      if (report) report = try_undefined(silent, subject_.output_name(slot));
      silent.flip();
      if (report && floating.size() > 2) report = try_undefined(silent, "all but " + subject_.output_name(slot));
    }
    return report;
  }

  const Subject& subject_;
  const GradcheckOptions& options_;
  const GradcheckOptions repeat_tolerance_;
  const Numbers seed_;
  Numbers gradient_;  // For `seed_`; set by `writes_nothing`.
};

}  // namespace

GradcheckReport check_contract(const Subject& subject, const GradcheckOptions& options) {
  return Contract(subject, options).check();
}

}  // namespace pullback::autograd::checking
