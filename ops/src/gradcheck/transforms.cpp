// The transforms against backward, which has been checked by now.
#include "pullback/engine/internal/transforms.h"

#include <numeric>

#include "derivatives/pull_back.h"
#include "gradcheck/subject.h"
#include "pullback/ops/shapes.h"

namespace pullback::autograd::checking {
namespace {

variable_list defined_among(variable_list tensors) {
  std::erase_if(tensors, [](const Tensor& tensor) { return !tensor.defined(); });
  return tensors;
}

// A batch for each tensor that takes part, of one example from each of `examples`.
variable_list batches_of(const Packing& packing, const std::vector<Numbers>& examples) {
  variable_list batches;
  for (size_t slot = 0; slot < packing.slots(); ++slot) {
    variable_list parts;
    for (const Numbers& example : examples) parts.push_back(packing.unpack(example, slot));
    if (packing.has(slot)) batches.push_back(stack(parts));
  }
  return batches;
}

Numbers example_in(const Packing& packing, variable_list batches, int64_t example) {
  for (Tensor& batch : batches) batch = batch.defined() ? batch[example] : batch;
  return packing.pack(batches);
}

// `find` says what is wrong, or nothing.
GradcheckReport report_of(GradcheckReport::Cause cause, const char* when, FunctionRef<std::string()> find) {
  std::string problem;
  try {
    problem = find();
  } catch (const std::exception& error) {
    problem = message("an exception was thrown:\n{}", error.what());
  }
  GradcheckReport report;
  if (!problem.empty()) report.cause = cause, report.order = 1, report.message = message("{}, {}", when, problem);
  return report;
}

std::string first_difference(const Numbers& actual, const Numbers& expected, const GradcheckOptions& options,
                             FunctionRef<std::string(int64_t)> name) {
  for (size_t i = 0; i < actual.size(); ++i)
    if (!within_tolerance(actual[i], expected[i], options))
      return message("{} is {:.9g} and should be {:.9g}.", name(static_cast<int64_t>(i)), actual[i], expected[i]);
  return {};
}

double dot_product(const Numbers& a, const Numbers& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

GradcheckReport check_forward_mode(const Subject& subject, const GradcheckOptions& options) {
  return report_of(GradcheckReport::Cause::ForwardMode, "in forward mode", [&] {
    const Packing &domain = subject.domain(), &range = subject.range();
    const Numbers direction = random_direction(domain.size(), 5);
    const Numbers tangent = range.pack(func::push_forward([&](const variable_list& x) { return subject.run_on(x); },
                                                          defined_among(domain.unpack(subject.point())),
                                                          defined_among(domain.unpack(direction)))
                                           .second);
    const Numbers weights = random_direction(range.size(), 6);
    if (options.fast_mode() &&
        within_tolerance(dot_product(weights, tangent), dot_product(subject.pull(weights), direction), options))
      return std::string();
    Numbers expected(tangent.size()), seed(tangent.size());
    for (size_t i = 0; i < seed.size(); seed[i++] = 0)
      seed[i] = 1, expected[i] = dot_product(subject.pull(seed), direction);
    return first_difference(tangent, expected, options,
                            [&](int64_t at) { return "the tangent of " + subject.describe_output(at); });
  });
}

GradcheckReport check_batching(const Subject& subject, const GradcheckOptions& options) {
  return report_of(GradcheckReport::Cause::Batching, "under vmap", [&] {
    const Packing &domain = subject.domain(), &range = subject.range();
    // The second point is near enough to be in the function's domain.
    std::vector<Numbers> points{subject.point(), random_direction(domain.size(), 7)};
    for (size_t i = 0; i < points[1].size(); ++i) points[1][i] = points[0][i] + options.eps() * points[1][i];
    const std::vector<Numbers> seeds{random_direction(range.size(), 8), random_direction(range.size(), 9)};
    const auto forward = [&](const variable_list& x) { return subject.run_on(x); };
    const auto backward = [&](const variable_list& given) {
      variable_list all(range.slots());
      for (size_t slot = 0, next = 0; slot < all.size(); ++slot)
        if (range.has(slot)) all[slot] = given[next++];
      return pull_back(subject.outputs(), subject.inputs(), all, /*create_graph=*/false);
    };
    const variable_list values = func::map_examples(forward, batches_of(domain, points), func::Draws::Same);
    const variable_list grads = func::map_examples(backward, batches_of(range, seeds), func::Draws::Same);
    std::string problem;
    for (size_t i = 0; i < points.size() && problem.empty(); ++i) {
      const auto example = static_cast<int64_t>(i);
      problem = first_difference(example_in(range, values, example), subject.evaluate(points[i]), options,
                                 [&](int64_t at) { return subject.describe_output(at); });
      if (problem.empty())
        problem = first_difference(example_in(domain, grads, example), subject.pull(seeds[i]), options,
                                   [&](int64_t at) { return "the gradient for " + subject.describe_input(at); });
    }
    return problem;
  });
}

}  // namespace pullback::autograd::checking
