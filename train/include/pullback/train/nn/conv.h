#pragma once

/// \file
/// Convolutions and their transposes in one to three dimensions, as modules and as functions.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "pullback/train/nn/layer.h"

#pragma GCC visibility push(default)
namespace pullback::nn {
namespace detail {

using conv_padding_mode_t =
    enumtype::OneOf<enumtype::kZeros, enumtype::kReflect, enumtype::kReplicate, enumtype::kCircular>;

/// An amount for each dimension, or `kValid` for none, or `kSame` for as much as keeps the input's size.
template <size_t D>
class ConvPadding : public ExpandingArray<D> {
 public:
  using ExpandingArray<D>::ExpandingArray;
  ConvPadding(const ExpandingArray<D>& amounts) : ExpandingArray<D>(amounts) {}
  ConvPadding(enumtype::kValid tag) : ExpandingArray<D>(0), tag_(tag.id) {}
  ConvPadding(enumtype::kSame tag) : ExpandingArray<D>(0), tag_(tag.id) {}

  /// `kConstant` for plain amounts.
  enumtype::Id tag() const { return tag_; }

 private:
  enumtype::Id tag_ = enumtype::Id::kConstant;
};
template <size_t D>
using conv_padding_t = ConvPadding<D>;

/// The options of a convolution in `D` dimensions, or of its transpose.
template <size_t D, bool kTransposed>
struct ConvNdOptions {
  using padding_t = ConvPadding<D>;
  using padding_mode_t = conv_padding_mode_t;

  ConvNdOptions(int64_t in_channels, int64_t out_channels, ExpandingArray<D> kernel_size)
      : in_channels_(in_channels), out_channels_(out_channels), kernel_size_(kernel_size) {}
  static constexpr bool transposed() { return kTransposed; }
  TORCH_ARG(int64_t, in_channels);
  TORCH_ARG(int64_t, out_channels);
  TORCH_ARG(ExpandingArray<D>, kernel_size);
  TORCH_ARG(ExpandingArray<D>, stride) = 1;
  TORCH_ARG(padding_t, padding) = 0;
  TORCH_ARG(ExpandingArray<D>, dilation) = 1;
  /// For transposed convolutions only.
  TORCH_ARG(ExpandingArray<D>, output_padding) = 0;
  TORCH_ARG(int64_t, groups) = 1;
  TORCH_ARG(bool, bias) = true;
  TORCH_ARG(padding_mode_t, padding_mode) = kZeros;
};

/// What convolutions and their transposes share.
template <class Derived, size_t D, bool kTransposed>
class ConvBase : public Cloneable<Derived> {
 public:
  [[gnu::always_inline]] explicit ConvBase(const ConvNdOptions<D, kTransposed>& given) : options(given) {
    ConvBase::reset();
  }
  [[gnu::always_inline]] ConvBase(int64_t in_channels, int64_t out_channels, ExpandingArray<D> kernel_size)
      : options(in_channels, out_channels, kernel_size) {
    ConvBase::reset();
  }
  void reset() override;
  void reset_parameters();
  void pretty_print(std::ostream& stream) const override;

  ConvNdOptions<D, kTransposed> options;
  Tensor weight;  ///< [out_channels, in_channels / groups, kernel...], or [in_channels, out_channels / groups, ...]
  Tensor bias;
};

}  // namespace detail

template <size_t D>
using ConvOptions = detail::ConvNdOptions<D, false>;
template <size_t D>
using ConvTransposeOptions = detail::ConvNdOptions<D, true>;

namespace functional {

template <size_t D>
struct ConvFuncOptions {
  using padding_t = detail::ConvPadding<D>;
  TORCH_ARG(Tensor, bias);
  TORCH_ARG(ExpandingArray<D>, stride) = 1;
  TORCH_ARG(padding_t, padding) = 0;
  TORCH_ARG(ExpandingArray<D>, dilation) = 1;
  TORCH_ARG(int64_t, groups) = 1;
};

template <size_t D>
struct ConvTransposeFuncOptions {
  TORCH_ARG(Tensor, bias);
  TORCH_ARG(ExpandingArray<D>, stride) = 1;
  TORCH_ARG(ExpandingArray<D>, padding) = 0;
  TORCH_ARG(ExpandingArray<D>, output_padding) = 0;
  TORCH_ARG(int64_t, groups) = 1;
  TORCH_ARG(ExpandingArray<D>, dilation) = 1;
};

}  // namespace functional

/// Conv2d, ConvTranspose2d, functional::conv2d, functional::conv_transpose2d and their options; likewise 1d and 3d.
/// A transposed convolution's `output_size` chooses its output padding.
#define PULLBACK_CONVOLUTIONS(D)                                                                        \
  using Conv##D##dOptions = ConvOptions<D>;                                                             \
  using ConvTranspose##D##dOptions = ConvTransposeOptions<D>;                                           \
                                                                                                        \
  namespace functional {                                                                                \
  using Conv##D##dFuncOptions = ConvFuncOptions<D>;                                                     \
  using ConvTranspose##D##dFuncOptions = ConvTransposeFuncOptions<D>;                                   \
  Tensor conv##D##d(const Tensor& input, const Tensor& weight, const ConvFuncOptions<D>& options = {}); \
  Tensor conv_transpose##D##d(const Tensor& input, const Tensor& weight,                                \
                              const ConvTransposeFuncOptions<D>& options = {});                         \
  }                                                                                                     \
                                                                                                        \
  class Conv##D##dImpl : public detail::ConvBase<Conv##D##dImpl, D, false> {                            \
   public:                                                                                              \
    using ConvBase::ConvBase;                                                                           \
    Tensor forward(Tensor input);                                                                       \
                                                                                                        \
   protected:                                                                                           \
    Tensor _conv_forward(const Tensor& input, const Tensor& weight);                                    \
  };                                                                                                    \
  using Conv##D##d = ModuleHolder<Conv##D##dImpl>;                                                      \
                                                                                                        \
  class ConvTranspose##D##dImpl : public detail::ConvBase<ConvTranspose##D##dImpl, D, true> {           \
   public:                                                                                              \
    using ConvBase::ConvBase;                                                                           \
    Tensor forward(Tensor input, const std::optional<IntArrayRef>& output_size = std::nullopt);         \
  };                                                                                                    \
  using ConvTranspose##D##d = ModuleHolder<ConvTranspose##D##dImpl>

PULLBACK_CONVOLUTIONS(1);
PULLBACK_CONVOLUTIONS(2);
PULLBACK_CONVOLUTIONS(3);
#undef PULLBACK_CONVOLUTIONS

}  // namespace pullback::nn

namespace std {

/// libtorch programs take a convolution's padding apart with these spellings.
template <class T, size_t D>
bool holds_alternative(const ::pullback::nn::detail::ConvPadding<D>& padding) {
  if constexpr (is_same_v<T, ::pullback::ExpandingArray<D>>)
    return padding.tag() == ::pullback::enumtype::Id::kConstant;
  else
    return padding.tag() == T::id;
}
template <class T, size_t D>
const T& get(const ::pullback::nn::detail::ConvPadding<D>& padding) {
  if (!holds_alternative<T>(padding)) throw ::pullback::ValueError("this padding is kValid or kSame, not an amount.");
  return padding;
}

}  // namespace std
#pragma GCC visibility pop
