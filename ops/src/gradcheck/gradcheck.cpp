#include "pullback/ops/gradcheck.h"

#include <algorithm>
#include <cmath>
#include <exception>

#include "gradcheck/subject.h"
#include "pullback/engine/internal/writes.h"

namespace pullback::autograd {
namespace {

using checking::Subject;
using Cause = GradcheckReport::Cause;
using Subset = std::vector<int64_t>;

constexpr int kHighestOrder = 8;
constexpr int64_t kMaxJacobianElements = int64_t{1} << 24;
// With more inputs than this, each is tried alone and each is left out.
constexpr size_t kMaxInputsForAllSubsets = 4;

// The caller's inputs, fit to be nudged one element at a time. Their values and flags are put back afterwards.
class BorrowedInputs {
 public:
  explicit BorrowedInputs(const variable_list& inputs) : tensors_(inputs) {
    const bool some_tracked = std::any_of(inputs.begin(), inputs.end(), is_tracked);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tensor& input = inputs[i];
      if (some_tracked ? !is_tracked(input) : !is_differentiable(input)) continue;
      const bool shared = std::any_of(inputs.begin(), inputs.end(), [&](const Tensor& other) {
        return &other != &input && other.defined() && may_overlap(input, other);
      });
      const Tensor copy = input.detach().clone();
      if (shared || !input.is_leaf() || input.is_inference() || input.geometry().repeats_elements())
        tensors_[i] = copy;
      else
        loans_.push_back({input, copy, input.requires_grad()});
      varied_.push_back(static_cast<int64_t>(i));
    }
  }
  BorrowedInputs(const BorrowedInputs&) = delete;
  ~BorrowedInputs() {
    for (const Loan& loan : loans_) {
      loan.tensor.data().copy_(loan.values);
      loan.tensor.requires_grad_(loan.required_grad);
    }
  }

  const Subset& varied() const { return varied_; }

  const variable_list& tracking(const Subset& subset) const {
    for (const int64_t i : varied_) tensors_[i].requires_grad_(std::count(subset.begin(), subset.end(), i) != 0);
    return tensors_;
  }

 private:
  struct Loan {
    Tensor tensor;
    Tensor values;
    bool required_grad;
  };

  variable_list tensors_;
  Subset varied_;
  std::vector<Loan> loans_;
};

// The whole set comes first.
std::vector<Subset> subsets_of(const Subset& all) {
  std::vector<Subset> subsets;
  if (all.size() <= kMaxInputsForAllSubsets) {
    for (unsigned members = (1u << all.size()) - 1; members != 0; --members) {
      subsets.emplace_back();
      for (size_t i = 0; i < all.size(); ++i)
        if (members >> i & 1) subsets.back().push_back(all[i]);
    }
    return subsets;
  }
  subsets.push_back(all);
  for (const int64_t member : all) {
    subsets.push_back({member});
    subsets.push_back(all);
    std::erase(subsets.back(), member);
  }
  return subsets;
}

void check_options(const GradcheckOptions& options) {
  PULLBACK_CHECK(options.order() >= 1 && options.order() <= kHighestOrder, ValueError,
                 "order is {}, but must be from 1 to {}.", options.order(), kHighestOrder);
  PULLBACK_CHECK(options.eps() > 0 && std::isfinite(options.eps()), ValueError,
                 "eps is {}, but must be positive and finite.", options.eps());
  PULLBACK_CHECK(options.atol() >= 0 && options.rtol() >= 0 && options.nondet_tol() >= 0, ValueError,
                 "atol, rtol and nondet_tol are {}, {} and {}, but none may be negative.", options.atol(),
                 options.rtol(), options.nondet_tol());
}

void check_size(const Subject& subject, const GradcheckOptions& options) {
  const auto& outputs = subject.outputs();
  PULLBACK_CHECK(std::any_of(outputs.begin(), outputs.end(), is_differentiable), TypeError,
                 "the function returned no floating tensor, so there is no gradient to check.");
  // Past the first order, the elements of the inputs are rows as well as columns.
  const double columns = subject.domain().size(), rows = subject.range().size();
  const double elements = options.order() == 1 ? rows * columns : (rows + columns) * columns;
  PULLBACK_CHECK(options.fast_mode() || elements <= kMaxJacobianElements, ValueError,
                 "the Jacobian would have {:.0f} elements, and the limit is {}. Use smaller inputs, or fast_mode.",
                 elements, kMaxJacobianElements);
}

// A thorough check also differentiates with respect to the seeds. The other kind keeps them constant, as a gradient
// penalty does.
GradcheckReport check_each_order(Subject subject, const GradcheckOptions& options, bool thorough) {
  GradcheckReport report;
  for (int order = 1; order <= options.order(); ++order) {
    try {
      if (order > 1) subject = subject.derivative(/*seeds_require_grad=*/thorough);
      // Only the user's own kernels read and write through pointers, and `as_strided` depends on strides by design.
      const bool has_kernel = thorough && subject.has_custom_function();
      if (thorough) report = check_contract(subject, options);
      // Unwritten memory passes for many other faults, and by luck for none.
      if (has_kernel && report.cause != Cause::Mutation)
        if (GradcheckReport unwritten = find_unwritten(subject); !unwritten) report = std::move(unwritten);
      if (report) report = compare_with_differences(subject, options);
      if (report && has_kernel && order == 1 && options.check_layouts()) report = check_layouts(subject, options);
      if (report.cause == Cause::NotDifferentiable)
        if (const std::string reason = find_saved_intermediate(subject); !reason.empty())
          report.message += "\nThe " + reason;
    } catch (const std::exception& error) {
      report.cause = Cause::Exception;
      report.message = message("an exception was thrown:\n{}", error.what());
    }
    if (report) continue;
    report.order = order;
    report.message = message("at order {}, {}", order, report.message);
    break;
  }
  return report;
}

GradcheckReport check_subsets(const TensorFunction& function, const BorrowedInputs& inputs, GradcheckOptions options) {
  options.fast_mode(true);
  for (const Subset& subset : subsets_of(inputs.varied())) {
    const bool whole = subset == inputs.varied();
    if (whole && options.order() == 1) continue;
    GradcheckReport report = check_each_order(Subject(function, inputs.tracking(subset)), options, /*thorough=*/false);
    if (report) continue;
    report.cause = Cause::Subset;
    report.message = message("when only the inputs {} require grad{}, {}", IntArrayRef(subset),
                             report.order > 1 ? " and the seeds do not" : "", report.message);
    return report;
  }
  return {};
}

// Runs the user's code, whose own calls must be noted.
template <class Action>
auto as_user(const Action& action) {
  const SiteScope users_own_sites;
  return action();
}

}  // namespace

GradcheckReport check_gradients(const TensorFunction& function, const variable_list& inputs,
                                const GradcheckOptions& options) {
  PULLBACK_OP("gradcheck");
  check_options(options);
  PULLBACK_CHECK(!InferenceMode::is_enabled(), AutogradError,
                 "nothing is recorded under InferenceMode. Check gradients outside it.");
  const AutoGradMode recording(true);
  const BorrowedInputs borrowed(inputs);
  PULLBACK_CHECK(!borrowed.varied().empty(), TypeError,
                 "none of the {} inputs is floating, so there is no gradient to check.", inputs.size());

  const Subject subject = as_user([&] { return Subject(function, borrowed.tracking(borrowed.varied())); });
  check_size(subject, options);
  return as_user([&] {
    GradcheckReport report = check_each_order(subject, options, /*thorough=*/true);
    if (report && options.check_forward_ad()) report = check_forward_mode(subject, options);
    if (report && options.check_batched_grad()) report = check_batching(subject, options);
    return report && options.check_subsets() ? check_subsets(function, borrowed, options) : report;
  });
}

bool gradcheck(const TensorFunction& function, const variable_list& inputs, const GradcheckOptions& options) {
  PULLBACK_OP("gradcheck");
  const GradcheckReport report = check_gradients(function, inputs, options);
  if (!report && options.raise_exception()) throw GradcheckError(report.message);
  return static_cast<bool>(report);
}

bool gradgradcheck(const TensorFunction& function, const variable_list& inputs, const GradcheckOptions& options) {
  PULLBACK_OP("gradgradcheck");
  return gradcheck(function, inputs, GradcheckOptions(options).order(std::max(options.order(), 2)));
}

}  // namespace pullback::autograd
