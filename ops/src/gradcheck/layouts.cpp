// Code that reads memory through pointers is right for contiguous tensors first, and often for those alone.

#include <algorithm>
#include <cmath>
#include <optional>

#include "gradcheck/subject.h"
#include "pullback/engine/internal/views.h"

namespace pullback::autograd::checking {
namespace {

enum class Arrangement { Transposed, Sliced, Expanded };

const char* name_of(Arrangement arrangement) {
  return arrangement == Arrangement::Transposed ? "transposed"
         : arrangement == Arrangement::Sliced   ? "sliced"
                                                : "expanded";
}

// The same values, but for an expanded tensor, which repeats the first ones. Its memory is as large as a contiguous
// tensor's, so code that ignores the strides reads wrong numbers and does not crash. Undefined if nothing would change.
Tensor arranged(const Tensor& tensor, Arrangement arrangement) {
  if (!tensor.defined() || tensor.numel() < 2) return {};
  const Tensor packed = tensor.detach().clone(MemoryFormat::Contiguous);
  Dims strides(packed.strides());
  if (arrangement == Arrangement::Expanded) {
    const auto sizes = packed.sizes();
    strides[std::find_if(sizes.begin(), sizes.end(), [](int64_t size) { return size > 1; }) - sizes.begin()] = 0;
    return make_view(packed, sizes, strides).detach();
  }
  for (int64_t dim = 0, step = 1; dim < packed.dim(); step *= packed.size(dim++))
    strides[dim] = arrangement == Arrangement::Sliced ? 2 * strides[dim] : step;
  const Tensor memory = allocate_zeros({2 * packed.numel()}, packed.scalar_type(), packed.device());
  const Tensor view = make_view(memory, packed.sizes(), strides, arrangement == Arrangement::Sliced).detach();
  return view.is_contiguous() ? Tensor() : view.copy_(packed);
}

Tensor packed_copy(const Tensor& tensor) { return tensor.detach().clone(MemoryFormat::Contiguous); }

class Layouts {
 public:
  Layouts(const Subject& subject, const GradcheckOptions& options)
      : subject_(subject),
        options_(options),
        seeds_(subject.range().unpack(random_direction(subject.range().size(), 4))) {}

  GradcheckReport check() const {
    for (const Arrangement arrangement : {Arrangement::Transposed, Arrangement::Sliced, Arrangement::Expanded}) {
      for (size_t slot = 0; slot < subject_.inputs().size(); ++slot)
        if (GradcheckReport report = try_input(slot, arrangement); !report) return report;
      for (size_t slot = 0; slot < seeds_.size(); ++slot)
        if (GradcheckReport report = try_seed(slot, arrangement); !report) return report;
    }
    return {};
  }

 private:
  static GradcheckReport fault(const std::string& when, const std::string& problem) {
    GradcheckReport report;
    report.cause = GradcheckReport::Cause::Layout;
    report.message = message(
        "when {}, {}\nLikely cause: a tensor is read as if it were contiguous. Call contiguous() on it before taking "
        "its pointer or a view, or follow its strides; and make a result with empty(sizes), since empty_like keeps "
        "the strides.",
        when, problem);
    return report;
  }

  // An expanded matrix is singular, where rounding decides the huge numbers.
  std::optional<int64_t> first_mismatch(const Numbers& actual, const Numbers& expected) const {
    constexpr double kHuge = 1e8;
    if (std::any_of(expected.begin(), expected.end(), [](double x) { return std::isfinite(x) && std::abs(x) > kHuge; }))
      return std::nullopt;
    for (size_t i = 0; i < actual.size(); ++i)
      if (std::isfinite(expected[i]) && !within_tolerance(actual[i], expected[i], options_))
        return static_cast<int64_t>(i);
    return std::nullopt;
  }

  GradcheckReport compare_gradients(const Subject& subject, const variable_list& seeds, const Numbers& expected,
                                    const std::string& when) const {
    Numbers actual;
    try {
      actual = subject.domain().pack(pull_back(subject.outputs(), subject.inputs(), seeds, false));
    } catch (const std::exception& error) {
      return fault(when, message("backward threw:\n{}", error.what()));
    }
    const std::optional<int64_t> at = first_mismatch(actual, expected);
    if (!at) return {};
    GradcheckReport report = fault(when, message("the gradient for {} is {:.9g} and should be {:.9g}.",
                                                 subject.describe_input(*at), actual[*at], expected[*at]));
    report.input = static_cast<int64_t>(subject.domain().slot_of(*at));
    report.input_element = subject.domain().element_of(*at);
    report.analytical = actual[*at];
    report.numerical = expected[*at];
    return report;
  }

  GradcheckReport try_input(size_t slot, Arrangement arrangement) const {
    const Tensor& input = subject_.inputs()[slot];
    // Repeating a constant's elements could break what the function asks of it, as of a permutation.
    const Tensor strided =
        arrangement != Arrangement::Expanded || is_tracked(input) ? arranged(input, arrangement) : Tensor();
    if (!strided.defined()) return {};
    std::optional<Subject> plain, other;
    Numbers expected;
    try {
      plain = subject_.with_input(slot, packed_copy(strided).requires_grad_(input.requires_grad()));
      other = subject_.with_input(slot, strided.requires_grad_(input.requires_grad()));
      expected = plain->domain().pack(pull_back(plain->outputs(), plain->inputs(), seeds_, false));
    } catch (const std::exception&) {
      return {};  // A forward may refuse a layout, and a function may refuse repeated values.
    }
    const std::string when =
        message("input {} is {}, with the strides {}", slot, name_of(arrangement), strided.strides());
    if (other->value().size() != plain->value().size()) return fault(when, "the outputs have other sizes.");
    if (const std::optional<int64_t> at = first_mismatch(other->value(), plain->value()))
      return fault(when, message("{} is {:.9g} and should be {:.9g}.", plain->describe_output(*at), other->value()[*at],
                                 plain->value()[*at]));
    return compare_gradients(*other, seeds_, expected, when);
  }

  GradcheckReport try_seed(size_t slot, Arrangement arrangement) const {
    const Tensor strided = arranged(seeds_[slot], arrangement);
    if (!strided.defined()) return {};
    variable_list seeds = seeds_;
    seeds[slot] = packed_copy(strided);
    const Numbers expected = subject_.pull(subject_.range().pack(seeds));
    seeds[slot] = strided;
    return compare_gradients(subject_, seeds, expected,
                             message("the incoming gradient for {} is {}, with the strides {}",
                                     subject_.output_name(slot), name_of(arrangement), strided.strides()));
  }

  const Subject& subject_;
  const GradcheckOptions& options_;
  const variable_list seeds_;
};

}  // namespace

GradcheckReport check_layouts(const Subject& subject, const GradcheckOptions& options) {
  return Layouts(subject, options).check();
}

}  // namespace pullback::autograd::checking
