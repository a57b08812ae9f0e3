#pragma once

/// \file
/// The macros that declare an op together with its in-place and `_out` forms.

#include <tuple>

#include "pullback/engine/tensor.h"

/// Declares the three forms of an elementwise op, given its parameters after `self`: `name` makes a new tensor, `name_`
/// writes into `self`, and `name_out` writes into `out`, which it resizes if need be and which takes no history.
#define PULLBACK_FORMS(name, ...)                                 \
  Tensor name(const Tensor& self __VA_OPT__(, ) __VA_ARGS__);     \
  Tensor& name##_(const Tensor& self __VA_OPT__(, ) __VA_ARGS__); \
  Tensor& name##_out(const Tensor& out, const Tensor& self __VA_OPT__(, ) __VA_ARGS__)

/// The three forms, for an op whose second operand is a tensor or a number.
#define PULLBACK_BINARY_FORMS(name)          \
  PULLBACK_FORMS(name, const Tensor& other); \
  PULLBACK_FORMS(name, const Scalar& other)

/// Declares an op with one, two or three results, and `name_out`, which takes a tensor for each result first. Those are
/// resized if need be, and take no history.
#define PULLBACK_WITH_OUT(name, ...) \
  Tensor name(__VA_ARGS__);          \
  Tensor& name##_out(const Tensor& out, __VA_ARGS__)
#define PULLBACK_PAIR_WITH_OUT(name, ...)       \
  std::tuple<Tensor, Tensor> name(__VA_ARGS__); \
  std::tuple<Tensor&, Tensor&> name##_out(const Tensor& out0, const Tensor& out1, __VA_ARGS__)
#define PULLBACK_TRIPLE_WITH_OUT(name, ...)                                                                    \
  std::tuple<Tensor, Tensor, Tensor> name(__VA_ARGS__);                                                        \
  std::tuple<Tensor&, Tensor&, Tensor&> name##_out(const Tensor& out0, const Tensor& out1, const Tensor& out2, \
                                                   __VA_ARGS__)

/// Declares an operator between two tensors, and between a tensor and a number on either side.
#define PULLBACK_OPERATOR(symbol)                           \
  Tensor operator symbol(const Tensor& a, const Tensor& b); \
  Tensor operator symbol(const Tensor& a, const Scalar& b); \
  Tensor operator symbol(const Scalar& a, const Tensor& b)
