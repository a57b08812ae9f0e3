#include "pullback/train/nn/conv.h"

#include <algorithm>

#include "nn/layer.h"
#include "pullback/ops/convolution.h"
#include "pullback/ops/spatial.h"

namespace pullback::nn {
namespace {

using enumtype::Id;

/// A module's options, whatever its number of dimensions.
struct ConvSettings {
  template <size_t D, bool kTransposed>
  ConvSettings(const detail::ConvNdOptions<D, kTransposed>& options)
      : name((kTransposed ? kTransposedNames : kNames)[D - 1]),
        transposed(kTransposed),
        in_channels(options.in_channels()),
        out_channels(options.out_channels()),
        groups(options.groups()),
        kernel_size(options.kernel_size()),
        stride(options.stride()),
        padding(options.padding()),
        dilation(options.dilation()),
        output_padding(options.output_padding()),
        padding_tag(options.padding().tag()),
        padding_mode(options.padding_mode().id()) {}

  static constexpr const char* kNames[] = {"Conv1d", "Conv2d", "Conv3d"};
  static constexpr const char* kTransposedNames[] = {"ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"};

  const char* name;
  bool transposed;
  int64_t in_channels, out_channels, groups;
  IntArrayRef kernel_size, stride, padding, dilation, output_padding;
  Id padding_tag, padding_mode;
};

bool all_equal(IntArrayRef values, int64_t expected) {
  return std::all_of(values.begin(), values.end(), [expected](int64_t value) { return value == expected; });
}

void check(const ConvSettings& settings) {
  check_at_least("in_channels", settings.in_channels, 0);
  check_at_least("out_channels", settings.out_channels, 0);
  check_at_least("groups", settings.groups, 1);
  for (size_t i = 0; i < settings.kernel_size.size(); ++i) {
    check_at_least("kernel_size", settings.kernel_size[i], 1);
    check_at_least("stride", settings.stride[i], 1);
    check_at_least("dilation", settings.dilation[i], 1);
    check_at_least("padding", settings.padding[i], 0);
  }
  PULLBACK_CHECK(settings.in_channels % settings.groups == 0 && settings.out_channels % settings.groups == 0,
                 ValueError, "groups, {}, must divide both in_channels, {}, and out_channels, {}.", settings.groups,
                 settings.in_channels, settings.out_channels);
  PULLBACK_CHECK(settings.padding_tag != Id::kSame || all_equal(settings.stride, 1), ValueError,
                 "a padding of kSame needs a stride of 1, not {}. Give the padding as numbers.", settings.stride);
  if (settings.transposed)
    PULLBACK_CHECK(settings.padding_tag != Id::kSame && settings.padding_mode == Id::kZeros, ValueError,
                   "a transposed convolution takes its padding as numbers, and no padding_mode but kZeros.");
  else
    PULLBACK_CHECK(all_equal(settings.output_padding, 0), ValueError,
                   "only a transposed convolution has an output_padding, but got {}.", settings.output_padding);
}

Dims weight_sizes(const ConvSettings& settings) {
  Dims sizes = settings.transposed ? Dims{settings.in_channels, settings.out_channels / settings.groups}
                                   : Dims{settings.out_channels, settings.in_channels / settings.groups};
  sizes.append(settings.kernel_size);
  return sizes;
}

/// Pads in the module's mode, for a convolution that then adds none.
Tensor padded(const Tensor& input, const ConvSettings& settings) {
  Dims amounts;
  for (size_t i = settings.padding.size(); i-- > 0;) {
    const int64_t total = settings.padding_tag == Id::kSame ? settings.dilation[i] * (settings.kernel_size[i] - 1)
                                                            : 2 * settings.padding[i];
    amounts.append({total / 2, total - total / 2});
  }
  const Id mode = settings.padding_mode;
  return pad(input, amounts, mode == Id::kReflect ? "reflect" : mode == Id::kReplicate ? "replicate" : "circular");
}

/// The output padding that gives `output_size`, which may list the batch and the channels too.
Dims output_padding_for(const Tensor& input, const ConvSettings& settings, std::optional<IntArrayRef> output_size) {
  if (!output_size) return settings.output_padding;
  PULLBACK_OP(settings.name, input);
  const size_t dims = settings.kernel_size.size(), rank = input.sizes().size();
  PULLBACK_CHECK(rank > dims && (output_size->size() == dims || output_size->size() == rank), ShapeError,
                 "output_size must have {} entries, or one for each dimension of the input {}, but is {}.", dims, input,
                 *output_size);
  Dims padding;
  for (size_t i = 0; i < dims; ++i) {
    const int64_t least = (input.sizes()[rank - dims + i] - 1) * settings.stride[i] - 2 * settings.padding[i] +
                          settings.dilation[i] * (settings.kernel_size[i] - 1) + 1;
    const int64_t wanted = (*output_size)[output_size->size() - dims + i], most = least + settings.stride[i] - 1;
    PULLBACK_CHECK(wanted >= least && wanted <= most, ShapeError,
                   "output_size asks for {} in spatial dimension {}, where the input {} allows {} to {}.", wanted, i,
                   input, least, most);
    padding.push_back(wanted - least);
  }
  return padding;
}

}  // namespace

template <class Derived, size_t D, bool kTransposed>
void detail::ConvBase<Derived, D, kTransposed>::reset() {
  const ConvSettings settings = options;
  PULLBACK_OP(settings.name);
  check(settings);
  weight = add_parameter(*this, "weight", weight_sizes(settings));
  bias = add_parameter(*this, "bias", options.out_channels(), options.bias());
  reset_parameters();
}

template <class Derived, size_t D, bool kTransposed>
void detail::ConvBase<Derived, D, kTransposed>::reset_parameters() {
  PULLBACK_FORWARD(fill_by_fan({weight, bias}, checked_numel(weight.sizes().slice(1))));
}

template <class Derived, size_t D, bool kTransposed>
void detail::ConvBase<Derived, D, kTransposed>::pretty_print(std::ostream& stream) const {
  const ConvSettings settings = options;
  const ExpandingArray<D>& padding = options.padding();
  PrintedLine(stream, settings.name)
      .value(options.in_channels())
      .value(options.out_channels())
      .field("kernel_size", options.kernel_size())
      .field("stride", options.stride())
      .field_if(settings.padding_tag != Id::kConstant, "padding",
                settings.padding_tag == Id::kSame ? "'same'" : "'valid'")
      .field_if(!all_equal(padding, 0), "padding", padding)
      .field_if(!all_equal(options.dilation(), 1), "dilation", options.dilation())
      .field_if(!all_equal(options.output_padding(), 0), "output_padding", options.output_padding())
      .field_if(options.groups() != 1, "groups", options.groups())
      .field_if(!options.bias(), "bias", false)
      .field_if(settings.padding_mode != Id::kZeros, "padding_mode", options.padding_mode());
}

/// The op `conv` with the stride, padding, dilation and groups of `options`.
#define CONVOLVE(conv, bias)                                                                                       \
  (options.padding().tag() == Id::kSame                                                                            \
       ? pullback::conv(input, weight, bias, options.stride(), "same", options.dilation(), options.groups())       \
       : pullback::conv(input, weight, bias, options.stride(), IntArrayRef(options.padding()), options.dilation(), \
                        options.groups()))

#define DEFINE_CONVOLUTIONS(D)                                                                                     \
  template class detail::ConvBase<Conv##D##dImpl, D, false>;                                                       \
  template class detail::ConvBase<ConvTranspose##D##dImpl, D, true>;                                               \
                                                                                                                   \
  Tensor functional::conv##D##d(const Tensor& input, const Tensor& weight, const ConvFuncOptions<D>& options) {    \
    PULLBACK_FORWARD(CONVOLVE(conv##D##d, options.bias()));                                                        \
  }                                                                                                                \
  Tensor Conv##D##dImpl::_conv_forward(const Tensor& input, const Tensor& weight) {                                \
    PULLBACK_ENTRY();                                                                                              \
    if (options.padding_mode() == kZeros) return CONVOLVE(conv##D##d, bias);                                       \
    return conv##D##d(padded(input, options), weight, bias, options.stride(), 0, options.dilation(),               \
                      options.groups());                                                                           \
  }                                                                                                                \
  Tensor Conv##D##dImpl::forward(Tensor input) {                                                                   \
    PULLBACK_CALL(input);                                                                                          \
    return call.finish(_conv_forward(input, weight));                                                              \
  }                                                                                                                \
                                                                                                                   \
  Tensor functional::conv_transpose##D##d(const Tensor& input, const Tensor& weight,                               \
                                          const ConvTransposeFuncOptions<D>& options) {                            \
    PULLBACK_FORWARD(pullback::conv_transpose##D##d(input, weight, options.bias(), options.stride(),               \
                                                    options.padding(), options.output_padding(), options.groups(), \
                                                    options.dilation()));                                          \
  }                                                                                                                \
  Tensor ConvTranspose##D##dImpl::forward(Tensor input, const std::optional<IntArrayRef>& output_size) {           \
    PULLBACK_CALL(input);                                                                                          \
    return call.finish(conv_transpose##D##d(input, weight, bias, options.stride(), options.padding(),              \
                                            output_padding_for(input, options, output_size), options.groups(),     \
                                            options.dilation()));                                                  \
  }

DEFINE_CONVOLUTIONS(1)
DEFINE_CONVOLUTIONS(2)
DEFINE_CONVOLUTIONS(3)

}  // namespace pullback::nn
