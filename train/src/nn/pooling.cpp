#include "pullback/train/nn/pooling.h"

#include <algorithm>

#include "nn/layer.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/pooling.h"
#include "pullback/ops/random.h"

namespace pullback::nn {
namespace {

using Pair = std::tuple<Tensor, Tensor>;

/// The sizes of the last `dims` dimensions, which follow the channels and perhaps a batch.
IntArrayRef pooled_sizes(const Tensor& input, size_t dims) {
  const size_t rank = input.sizes().size();
  PULLBACK_CHECK(rank == dims + 1 || rank == dims + 2, ShapeError,
                 "the input must have {} dimensions, or {} with a batch, but is {}.", dims + 1, dims + 2, input);
  return input.sizes().slice(rank - dims);
}

template <size_t D>
Tensor average(const Tensor& input, const AvgPoolOptions<D>& options) {
  const IntArrayRef kernel = options.kernel_size(), stride = options.stride(), padding = options.padding();
  const bool ceil = options.ceil_mode(), count_padding = options.count_include_pad();
  const std::optional<int64_t> divisor = options.divisor_override();
  if (D == 3) return avg_pool3d(input, kernel, stride, padding, ceil, count_padding, divisor);
  if (D == 2) return avg_pool2d(input, kernel, stride, padding, ceil, count_padding, divisor);
  if (!divisor) return avg_pool1d(input, kernel, stride, padding, ceil, count_padding);
  return avg_pool2d(input.unsqueeze(-1), {kernel[0], 1}, {stride[0], 1}, {padding[0], 0}, ceil, count_padding, divisor)
      .squeeze(-1);
}

template <size_t D>
Tensor power_mean(const Tensor& input, const LPPoolOptions<D>& options) {
  const double p = options.norm_type();
  PULLBACK_CHECK(p != 0, ValueError, "norm_type must not be 0.");
  const Tensor sums =
      average(input.pow(p),
              AvgPoolOptions<D>(options.kernel_size()).stride(options.stride()).ceil_mode(options.ceil_mode())) *
      checked_numel(options.kernel_size());
  // This is the identity, but its gradient at a window of zeros is zero, where the root's is infinite.
  return (sums.sign() * sums.abs().relu()).pow(1 / p);
}

template <size_t D>
Dims adaptive_sizes(const Tensor& input, const AdaptivePoolOptions<D>& options) {
  Dims sizes = pooled_sizes(input, D);
  for (size_t i = 0; i < D; ++i) sizes[i] = std::optional<int64_t>((*options.output_size())[i]).value_or(sizes[i]);
  return sizes;
}

/// The size that a max pool shrank to the input's, or the one asked for if it can have been.
Dims unpooled_sizes(const Tensor& input, IntArrayRef kernel, IntArrayRef stride, IntArrayRef padding,
                    const std::optional<std::vector<int64_t>>& asked) {
  const size_t dims = kernel.size();
  Dims sizes = pooled_sizes(input, dims);
  PULLBACK_CHECK(!asked || (asked->size() >= dims && asked->size() <= dims + 2), ShapeError,
                 "output_size must have {} entries, or {} with the batch and the channels, but is {}.", dims, dims + 2,
                 IntArrayRef(*asked));
  for (size_t i = 0; i < dims; ++i) {
    check_at_least("kernel_size", kernel[i], 1);
    check_at_least("stride", stride[i], 1);
    const int64_t usual = (sizes[i] - 1) * stride[i] + kernel[i] - 2 * padding[i];
    sizes[i] = asked ? (*asked)[asked->size() - dims + i] : usual;
    PULLBACK_CHECK(sizes[i] >= usual - stride[i] && sizes[i] <= usual + stride[i], ShapeError,
                   "output_size asks for {} in spatial dimension {}, where the input {} allows {} to {}.", sizes[i], i,
                   input, usual - stride[i], usual + stride[i]);
  }
  return sizes;
}

template <size_t D>
Tensor unpool(const Tensor& input, const Tensor& indices, const MaxUnpoolOptions<D>& options) {
  const Dims sizes =
      unpooled_sizes(input, options.kernel_size(), options.stride(), options.padding(), options.output_size());
  if (D == 3) return max_unpool3d(input, indices, sizes, options.stride(), options.padding());
  if (D == 2) return max_unpool2d(input, indices, sizes);
  return max_unpool2d(input.unsqueeze(-1), indices.unsqueeze(-1), {sizes[0], 1}).squeeze(-1);
}

template <size_t D>
Pair fractional_pool(const Tensor& input, const FractionalMaxPoolOptions<D>& options) {
  PULLBACK_CHECK(options.output_size().has_value() != options.output_ratio().has_value(), ValueError,
                 "give exactly one of output_size and output_ratio.");
  Dims sizes = pooled_sizes(input, D);
  if (options.output_size()) sizes = IntArrayRef(*options.output_size());
  for (size_t i = 0; options.output_ratio() && i < D; ++i) {
    const double ratio = (**options.output_ratio())[i];
    PULLBACK_CHECK(ratio > 0 && ratio < 1, ValueError, "output_ratio must be between 0 and 1, but is {}.", ratio);
    sizes[i] = static_cast<int64_t>(static_cast<double>(sizes[i]) * ratio);
  }
  Tensor samples = options._random_samples();
  if (!samples.defined())
    samples = rand({input.dim() == D + 2 ? input.size(0) : 1, input.size(-1 - int64_t{D}), D},
                   input.options().dtype(kDouble));
  return D == 2 ? pullback::fractional_max_pool2d(input, options.kernel_size(), sizes, samples)
                : pullback::fractional_max_pool3d(input, options.kernel_size(), sizes, samples);
}

}  // namespace

// A pool's function, from its result in terms of `input` and `options`, and its module, from what it prints.
#define DEFINE_POOL(Pool, pool, result, ...)                                   \
  Tensor functional::pool(const Tensor& input, const Pool##Options& options) { \
    PULLBACK_OP(#pool, input);                                                 \
    return result;                                                             \
  }                                                                            \
  PULLBACK_DEFINE_LAYER(Pool, functional::pool(input, options), __VA_ARGS__)

#define DEFINE_WITH_INDICES(Pool, pool, result)                                             \
  Pair functional::pool##_with_indices(const Tensor& input, const Pool##Options& options) { \
    PULLBACK_OP(#pool, input);                                                              \
    return result;                                                                          \
  }                                                                                         \
  PULLBACK_LAYER_MEMBER(Pair, Pool)::forward_with_indices(Tensor input) {                   \
    PULLBACK_CALL(input);                                                                   \
    return call.finish(functional::pool##_with_indices(input, options));                    \
  }

#define DEFINE_UNPOOL(Pool, pool)                                                                                   \
  Tensor functional::pool(const Tensor& input, const Tensor& indices, const Pool##Options& options) {               \
    PULLBACK_OP(#pool, input, indices);                                                                             \
    return unpool(input, indices, options);                                                                         \
  }                                                                                                                 \
  PULLBACK_LAYER_MEMBER(Tensor, Pool)::forward(Tensor input, Tensor indices,                                        \
                                               const std::optional<std::vector<int64_t>>& output_size) {            \
    PULLBACK_CALL(input, indices);                                                                                  \
    return call.finish(                                                                                             \
        functional::pool(input, indices, output_size ? Pool##Options(options).output_size(output_size) : options)); \
  }                                                                                                                 \
  PULLBACK_FINISH_LAYER(Pool, POOL_WINDOW.field("padding", options.padding()))

// clang-format off
#define POOL_WINDOW .field("kernel_size", options.kernel_size()).field("stride", options.stride())
#define MAX_POOL(op) \
  pullback::op(input, options.kernel_size(), options.stride(), options.padding(), options.dilation(), options.ceil_mode())
#define ADAPTIVE_POOL(op) pullback::op(input, adaptive_sizes(input, options))

#define DEFINE_POOLS(D)                                                                                             \
  DEFINE_POOL(AvgPool##D##d, avg_pool##D##d, average(input, options), POOL_WINDOW.field("padding", options.padding()));  \
  DEFINE_POOL(LPPool##D##d, lp_pool##D##d, power_mean(input, options),                                              \
              .field("norm_type", options.norm_type()) POOL_WINDOW.field("ceil_mode", options.ceil_mode()));             \
  DEFINE_WITH_INDICES(MaxPool##D##d, max_pool##D##d, MAX_POOL(max_pool##D##d_with_indices))                         \
  DEFINE_POOL(MaxPool##D##d, max_pool##D##d, MAX_POOL(max_pool##D##d),                                              \
              POOL_WINDOW.field("padding", options.padding()).field("dilation", options.dilation())                      \
                    .field("ceil_mode", options.ceil_mode()));                                                      \
  DEFINE_POOL(AdaptiveAvgPool##D##d, adaptive_avg_pool##D##d, ADAPTIVE_POOL(adaptive_avg_pool##D##d),               \
              .field("output_size", options.output_size()));                                                        \
  DEFINE_WITH_INDICES(AdaptiveMaxPool##D##d, adaptive_max_pool##D##d, ADAPTIVE_POOL(adaptive_max_pool##D##d))       \
  DEFINE_POOL(AdaptiveMaxPool##D##d, adaptive_max_pool##D##d, std::get<0>(ADAPTIVE_POOL(adaptive_max_pool##D##d)),  \
              .field("output_size", options.output_size()));                                                        \
  DEFINE_UNPOOL(MaxUnpool##D##d, max_unpool##D##d)
// clang-format on

DEFINE_POOLS(1);
DEFINE_POOLS(2);
DEFINE_POOLS(3);

DEFINE_WITH_INDICES(FractionalMaxPool2d, fractional_max_pool2d, fractional_pool(input, options))
DEFINE_POOL(FractionalMaxPool2d, fractional_max_pool2d, std::get<0>(fractional_pool(input, options)));
DEFINE_WITH_INDICES(FractionalMaxPool3d, fractional_max_pool3d, fractional_pool(input, options))
DEFINE_POOL(FractionalMaxPool3d, fractional_max_pool3d, std::get<0>(fractional_pool(input, options)));

}  // namespace pullback::nn
