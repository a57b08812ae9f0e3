#include "pullback/engine/function.h"
#include "pullback/ops/arithmetic.h"

using namespace pullback;
using autograd::variable_list;

namespace {

struct Triple : autograd::Function<Triple> {
  static Tensor forward(autograd::AutogradContext*, const Tensor& x) { return 3 * x; }
  static variable_list backward(autograd::AutogradContext*, const variable_list& grads) { return {3 * grads[0]}; }
};

}  // namespace

extern "C" void go_backward(const Tensor& x) { Triple::apply(x).backward(); }
