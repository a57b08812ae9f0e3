// A kernel of one's own: a linear recurrence, as in a state-space model, with its gradient and its Catch2 tests.
// To build it against an installed pullback, link `pullback::torch` and `Catch2::Catch2WithMain`.

#include <pullback/ops/catch_matchers.h>
#include <torch/extension.h>

using torch::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::HasCorrectGradients;
using torch::autograd::variable_list;

// h[t] = a[t] h[t - 1] + x[t] along each row.
Tensor scan_kernel(const Tensor& a, const Tensor& x) {
  TORCH_CHECK_EQ(a.sizes(), x.sizes());
  const Tensor h = torch::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "scan", [&] {
    const auto factors = a.accessor<const scalar_t, 2>(), inputs = x.accessor<const scalar_t, 2>();
    const auto states = h.accessor<scalar_t, 2>();
    const int64_t steps = x.size(1);
    at::parallel_for(0, x.size(0), at::internal::GRAIN_SIZE / (steps + 1), [&](int64_t first, int64_t last) {
      for (int64_t row = first; row < last; ++row) {
        at::opmath_type<scalar_t> state = 0;
        for (int64_t t = 0; t < steps; ++t) states[row][t] = state = factors[row][t] * state + inputs[row][t];
      }
    });
  });
  return h;
}

// Each row a step later, with zero first.
Tensor delayed(const Tensor& x) { return torch::constant_pad_nd(x, {1, -1}); }

struct Scan : torch::autograd::Function<Scan> {
  static Tensor forward(AutogradContext* context, const Tensor& a, const Tensor& x) {
    const Tensor h = scan_kernel(a, x);
    context->save_for_backward({a, h});
    return h;
  }

  // The gradient is the same recurrence, from the end. Calling Scan, and not the kernel, gives higher derivatives.
  static variable_list backward(AutogradContext* context, variable_list grads) {
    const variable_list saved = context->get_saved_variables();
    const Tensor by_x = Scan::apply(delayed(saved[0].flip(1)), grads[0].flip(1)).flip(1);
    return {by_x * delayed(saved[1]), by_x};
  }
};

Tensor scan(const Tensor& a, const Tensor& x) { return Scan::apply(a, x); }

TEST_CASE("a scan with factors of one is a cumulative sum") {
  const Tensor x = torch::randn({3000, 50}, torch::kDouble);
  REQUIRE(torch::allclose(scan(torch::ones_like(x), x), x.cumsum(1)));
}

TEST_CASE("the scan has correct derivatives to the third order") {
  const Tensor a = torch::rand({2, 5}, torch::kDouble), x = torch::randn({2, 5}, torch::kDouble);
  REQUIRE_THAT(scan, HasCorrectGradients(a, x).order(3));
}
