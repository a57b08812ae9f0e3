#include "pullback/ops/convolution.h"

#include <algorithm>
#include <utility>

#include "complex/parts.h"
#include "products/operands.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/kernels/internal/convolution.h"

namespace pullback {
namespace {

using kernels::ConvolutionSteps;

/// A convolution ties three tensors together, and is linear in each. Any two give the third, and the gradients of that
/// are the other two ways round.
enum class Role { Input, Weight, Output };

/// The roles of the two tensors that give `role`, in the order that the kernels take them.
constexpr std::pair<Role, Role> sources_of(Role role) {
  if (role == Role::Output) return {Role::Input, Role::Weight};
  return role == Role::Input ? std::pair(Role::Output, Role::Weight) : std::pair(Role::Input, Role::Output);
}

Tensor solve_for(Role role, Ref<const Geometry> geometry, const Tensor& a, const Tensor& b, const Tensor& bias,
                 const ConvolutionSteps& steps);

/// A gradient is contiguous or channels-last, like its tensor.
Ref<const Geometry> gradient_geometry(const Ref<const Geometry>& like) {
  if (like->is_contiguous()) return like;
  return Geometry::packed(like->sizes(), like->dtype(), like->device(), like->suggest_memory_format());
}

/// The formula for the operand in `role`, which receives the other operand.
auto gradient_of(const Tensor& operand, Role role, Role result, const ConvolutionSteps& steps) {
  const bool grad_leads = sources_of(role).first == result;
  return [geometry = raw(operand).geometry, role, grad_leads, steps](const Tensor& grad, const Tensor& other) {
    return solve_for(role, gradient_geometry(geometry), grad_leads ? grad : other, grad_leads ? other : grad, {},
                     steps);
  };
}

/// The same as a node's formula.
auto formula_for(const Tensor& operand, Role role, Role result, const ConvolutionSteps& steps) {
  const bool may_sum = role == Role::Weight && !isReducedFloatingType(operand.scalar_type());
  return [gradient = gradient_of(operand, role, result, steps), may_sum](const Tensor& grad, const Tensor& other) {
    return may_sum ? func::summed_if_shared([&] { return gradient(grad, other); }) : gradient(grad, other);
  };
}

Tensor sum_per_channel(const Tensor& image) {
  Dims others{0};
  for (int64_t dim = 2; dim < image.dim(); ++dim) others.push_back(dim);
  return image.sum(others);
}

Tensor solve_for(Role role, Ref<const Geometry> geometry, const Tensor& a, const Tensor& b, const Tensor& bias,
                 const ConvolutionSteps& steps) {
  Tensor out = products::compute(
      std::move(geometry), kernels::stored_dtype(a.scalar_type(), a.device()), a, b, bias,
      [&](const StridedView& result, const StridedView& first, const StridedView& second, const StridedView& addend) {
        if (role == Role::Output)
          kernels::convolve(result, first, second, addend, steps);
        else if (role == Role::Input)
          kernels::convolve_for_input(result, first, second, addend, steps);
        else
          kernels::convolve_for_weight(result, first, second, steps);
      });
  return record("ConvolutionBackward0", std::move(out),
                wrt(a, saving(b), formula_for(a, sources_of(role).first, role, steps)),
                wrt(b, saving(a), formula_for(b, sources_of(role).second, role, steps)),
                wrt(bias, [](const Tensor& grad) { return sum_per_channel(grad); }));
}

/// A convolution's arguments as the user gave them.
struct Settings {
  IntArrayRef stride;
  IntArrayRef padding;
  IntArrayRef dilation;
  int64_t groups;
  bool transposed = false;
  IntArrayRef output_padding = {};
  bool keeps_size = false;
};

constexpr int64_t kLargestStep = (int64_t{1} << 31) - 1;
constexpr int64_t kLargestReach = int64_t{1} << 60;
constexpr int64_t kNoPadding = 0;

std::array<int64_t, 3> per_dimension(const char* name, IntArrayRef values, size_t count, int64_t least) {
  PULLBACK_CHECK(values.size() == 1 || values.size() == count, ValueError,
                 "the {} {} must be one number, or one for each of the {} spatial dimensions.", name, values, count);
  std::array<int64_t, 3> result{};
  for (size_t i = 0; i < count; ++i) {
    result[i] = values[values.size() == 1 ? 0 : i];
    PULLBACK_CHECK(result[i] >= least && result[i] <= kLargestStep, ValueError, "the {} {} must be from {} to {}.",
                   name, values, least, kLargestStep);
  }
  return result;
}

/// How many positions `count` points cover when they are `step` apart.
int64_t reach_of(int64_t count, int64_t step) {
  PULLBACK_CHECK(count <= kLargestReach / step, ValueError,
                 "{} positions, {} apart, span too many elements. Use a smaller stride or dilation.", count, step);
  return (count - 1) * step + 1;
}

/// Returns the number of output channels.
int64_t check_channels(const Tensor& input, const Tensor& weight, const Tensor& bias, const Settings& settings) {
  const int64_t groups = settings.groups;
  PULLBACK_CHECK(groups >= 1 && groups <= kLargestStep, ValueError, "groups is {}, but must be from 1 to {}.", groups,
                 kLargestStep);
  PULLBACK_CHECK(weight.size(0) >= groups && weight.size(0) % groups == 0, ShapeError,
                 "the first size of the weight {} must be a positive multiple of groups, which is {}.", weight, groups);
  const int64_t grouped = checked_numel({weight.size(1), groups});
  const int64_t ins = settings.transposed ? weight.size(0) : grouped,
                outs = settings.transposed ? grouped : weight.size(0);
  PULLBACK_CHECK(input.size(1) == ins, ShapeError,
                 "the input {} has {} channels, but the weight {} with groups = {} takes {}. Put the channels before "
                 "the spatial dimensions, or change the layer's size.",
                 input, input.size(1), weight, groups, ins);
  PULLBACK_CHECK(!bias.defined() || (bias.dim() == 1 && bias.size(0) == outs), ShapeError,
                 "the bias {} must be [{}], one number for each output channel.", bias, outs);
  return outs;
}

struct Checked {
  ConvolutionSteps steps;
  Dims sizes;  ///< Of the result.
};

Checked check(const Tensor& input, const Tensor& weight, const Tensor& bias, const Settings& settings) {
  PULLBACK_CHECK(weight.dim() >= 3 && weight.dim() <= 5 && input.dim() == weight.dim(), ShapeError,
                 "the input {} and the weight {} must both have 3, 4 or 5 dimensions. Use `unsqueeze` to add a batch.",
                 input, weight);
  products::check_dtypes(input, weight, bias);
  const int64_t spatial = weight.dim() - 2;
  Checked result{
      {per_dimension("stride", settings.stride, spatial, 1), per_dimension("padding", settings.padding, spatial, 0),
       per_dimension("dilation", settings.dilation, spatial, 1), settings.groups},
      {input.size(0), check_channels(input, weight, bias, settings)}};
  const auto extra =
      per_dimension("output_padding", settings.transposed ? settings.output_padding : kNoPadding, spatial, 0);

  for (int64_t i = 0; i < spatial; ++i) {
    const int64_t size = input.size(2 + i), stride = result.steps.stride[i], dilation = result.steps.dilation[i];
    int64_t& padding = result.steps.padding[i];
    PULLBACK_CHECK(weight.size(2 + i) > 0, ShapeError, "the weight {} has an empty kernel. Give it at least one tap.",
                   weight);
    PULLBACK_CHECK(size > 0 || input.size(0) == 0 || input.size(1) == 0, ShapeError,
                   "the input {} has an empty spatial dimension. Only the batch and the channels may be empty.", input);
    const int64_t kernel = reach_of(weight.size(2 + i), dilation);
    if (settings.keeps_size) {
      PULLBACK_CHECK(stride == 1, ValueError,
                     "padding \"same\" needs a stride of 1, not {}. Give the padding as numbers.", settings.stride);
      padding = (kernel - 1) / 2;
      result.sizes.push_back(size);
    } else if (settings.transposed) {
      PULLBACK_CHECK(extra[i] < std::max(stride, dilation), ValueError,
                     "the output_padding {} must be less than the stride {} or the dilation {}.",
                     settings.output_padding, settings.stride, settings.dilation);
      result.sizes.push_back(reach_of(size, stride) + kernel - 1 + extra[i] - 2 * padding);
      PULLBACK_CHECK(
          result.sizes.back() > 0 || (size == 0 && result.sizes.back() == 0), ShapeError,
          "the padding {} leaves nothing of the result for the input {} and the weight {}. Use less padding.",
          settings.padding, input, weight);
    } else {
      const int64_t padded = reach_of(size, 1) + 2 * padding;
      PULLBACK_CHECK(kernel <= padded, ShapeError,
                     "the kernel of the weight {} spans {} positions along dimension {}, but the padded input {} has "
                     "only {}. Use more padding, or a smaller kernel or dilation.",
                     weight, kernel, 2 + i, input, padded);
      result.sizes.push_back((padded - kernel) / stride + 1);
    }
  }
  return result;
}

Tensor convolve_batch(const Tensor& given_input, const Tensor& given_weight, const Tensor& given_bias,
                      const Settings& settings) {
  const Tensor input = autocast_down(given_input), weight = autocast_down(given_weight);
  const Tensor bias = products::autocast_addend(given_bias);
  const Checked checked = check(input, weight, bias, settings);
  if (input.is_complex()) {
    const Tensor out = complexes::bilinear(
        input, weight, [&](const Tensor& x, const Tensor& w) { return convolve_batch(x, w, {}, settings); });
    return bias.defined() ? out.movedim(1, -1).add(bias).movedim(-1, 1) : out;
  }
  MemoryFormat format = input.suggest_memory_format();
  if (format == MemoryFormat::Contiguous) format = weight.suggest_memory_format();
  return solve_for(settings.transposed ? Role::Input : Role::Output,
                   Geometry::packed(checked.sizes, input.scalar_type(), input.device(), format), input, weight, bias,
                   checked.steps);
}

Tensor convolve(int64_t spatial, const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
                const Settings& settings) {
  PULLBACK_CHECK(input.dim() == spatial + 2 || input.dim() == spatial + 1, ShapeError,
                 "the input {} must have {} dimensions, or {} without a batch. Use `unsqueeze` or `view`.", input,
                 spatial + 2, spatial + 1);
  PULLBACK_CHECK(weight.dim() == spatial + 2, ShapeError,
                 "the weight {} must have {} dimensions: two of channels, then the kernel's.", weight, spatial + 2);
  if (input.dim() == weight.dim()) return convolve_batch(input, weight, or_undefined(bias), settings);
  return convolve_batch(input.unsqueeze(0), weight, or_undefined(bias), settings).squeeze(0);
}

bool is_same(std::string_view padding) {
  PULLBACK_CHECK(padding == "same" || padding == "valid", ValueError,
                 "the padding \"{}\" is unknown. Use \"same\", \"valid\" or numbers.", padding);
  return padding == "same";
}

}  // namespace

#define CONVOLUTIONS(N)                                                                                                \
  Tensor conv##N##d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias, IntArrayRef stride,  \
                    IntArrayRef padding, IntArrayRef dilation, int64_t groups) {                                       \
    PULLBACK_OP("conv" #N "d", input, weight, bias);                                                                   \
    return convolve(N, input, weight, bias, {stride, padding, dilation, groups});                                      \
  }                                                                                                                    \
  Tensor conv##N##d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias, IntArrayRef stride,  \
                    detail::PaddingName padding, IntArrayRef dilation, int64_t groups) {                               \
    PULLBACK_OP("conv" #N "d", input, weight, bias);                                                                   \
    return convolve(N, input, weight, bias, {stride, kNoPadding, dilation, groups, false, {}, is_same(padding.text)}); \
  }                                                                                                                    \
  Tensor conv_transpose##N##d(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,            \
                              IntArrayRef stride, IntArrayRef padding, IntArrayRef output_padding, int64_t groups,     \
                              IntArrayRef dilation) {                                                                  \
    PULLBACK_OP("conv_transpose" #N "d", input, weight, bias);                                                         \
    return convolve(N, input, weight, bias, {stride, padding, dilation, groups, true, output_padding});                \
  }

CONVOLUTIONS(1)
CONVOLUTIONS(2)
CONVOLUTIONS(3)

Tensor convolution(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias, IntArrayRef stride,
                   IntArrayRef padding, IntArrayRef dilation, bool transposed, IntArrayRef output_padding,
                   int64_t groups) {
  PULLBACK_OP("convolution", input, weight, bias);
  return convolve_batch(input, weight, or_undefined(bias),
                        {stride, padding, dilation, groups, transposed, output_padding});
}

std::tuple<Tensor, Tensor, Tensor> convolution_backward(const Tensor& grad, const Tensor& input, const Tensor& weight,
                                                        OptionalIntArrayRef /*bias_sizes*/, IntArrayRef stride,
                                                        IntArrayRef padding, IntArrayRef dilation, bool transposed,
                                                        IntArrayRef output_padding, int64_t groups,
                                                        std::array<bool, 3> wanted) {
  PULLBACK_OP("convolution_backward", grad, input, weight);
  const Checked checked = check(input, weight, {}, {stride, padding, dilation, groups, transposed, output_padding});
  products::check_dtypes(grad, input, {});
  PULLBACK_CHECK(grad.is_floating_point(), TypeError, "the gradient {} must be floating. Convert it with `.to(...)`.",
                 grad);
  PULLBACK_CHECK(checked.sizes == grad.sizes(), ShapeError, "the gradient {} must have the convolution's shape, {}.",
                 grad, checked.sizes);
  const Role result = transposed ? Role::Input : Role::Output;
  return {wanted[0] ? gradient_of(input, sources_of(result).first, result, checked.steps)(grad, weight) : Tensor(),
          wanted[1] ? gradient_of(weight, Role::Weight, result, checked.steps)(grad, input) : Tensor(),
          wanted[2] ? sum_per_channel(grad) : Tensor()};
}

}  // namespace pullback
