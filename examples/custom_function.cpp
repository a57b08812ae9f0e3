// An op with a gradient of its own, and the Catch2 tests that keep that gradient right.

#include <pullback/ops/catch_matchers.h>
#include <torch/torch.h>

using torch::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::HasCorrectGradients;
using torch::autograd::variable_list;

// x * sigmoid(beta * x). It keeps only its inputs for backward, where the composed ops would also keep the sigmoid.
struct Swish : torch::autograd::Function<Swish> {
  static Tensor forward(AutogradContext* context, const Tensor& x, const Tensor& beta) {
    context->save_for_backward({x, beta});
    return x * torch::sigmoid(beta * x);
  }

  // Everything here is computed from saved inputs by differentiable ops, so higher derivatives follow.
  static variable_list backward(AutogradContext* context, variable_list grads) {
    const variable_list saved = context->get_saved_variables();
    const Tensor &x = saved[0], &beta = saved[1];
    const Tensor gate = torch::sigmoid(beta * x), through_gate = grads[0] * x * gate * (1 - gate);
    return {context->needs_input_grad(0) ? grads[0] * gate + through_gate * beta : Tensor(),
            context->needs_input_grad(1) ? (through_gate * x).sum_to_size(beta.sizes()) : Tensor()};
  }
};

Tensor swish(const Tensor& x, const Tensor& beta) { return Swish::apply(x, beta); }

TEST_CASE("swish with a beta of one is SiLU") {
  const Tensor x = torch::randn({4, 3});
  REQUIRE(torch::allclose(swish(x, torch::ones({3})), torch::silu(x)));
}

TEST_CASE("swish has correct first and second derivatives") {
  const Tensor x = torch::randn({4, 3}, torch::kDouble), beta = torch::rand({3}, torch::kDouble);
  REQUIRE_THAT(swish, HasCorrectGradients(x, beta).order(2));
}
