#pragma once

#include <functional>

#include "pullback/engine/autograd.h"
#include "support/testing.h"

/// Helpers for the derivatives of functions of one tensor. They need the ops layer.
namespace testing {

using Function = std::function<Tensor(const Tensor&)>;

/// The gradient of `f(at).sum()`, summed and differentiated again up to `order`.
inline Tensor slope(const Function& f, const Tensor& at, int order = 1) {
  const Tensor x = at.detach().requires_grad_();
  Tensor y = f(x);
  for (int i = 1; i <= order; ++i) y = pullback::autograd::grad({y.sum()}, {x}, {}, true, i < order)[0];
  return y;
}

/// Whether `f` and a gradient of it have the same bits with 1, 2 and 8 threads.
inline bool same_at_any_thread_count(const Function& f, const Tensor& at) {
  const auto with = [&](int threads) {
    const ThreadCount count(threads);
    return std::pair(f(at), slope([&](const Tensor& x) { return f(x).square(); }, at));
  };
  const auto alone = with(1);
  for (const int threads : {2, 8}) {
    const auto together = with(threads);
    if (!same_bits(together.first, alone.first) || !same_bits(together.second, alone.second)) return false;
  }
  return true;
}

}  // namespace testing

/// A function of the tensor `x`.
#define AT(...) ::testing::Function([&](const ::pullback::Tensor& x) -> ::pullback::Tensor { return __VA_ARGS__; })
