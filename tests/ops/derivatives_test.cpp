#include "pullback/ops/derivatives.h"

#include "pullback/ops/gradcheck.h"
#include "support/testing.h"

using namespace pullback;
using namespace pullback::autograd;
using namespace pullback::autograd::functional;
using namespace testing;

namespace {

// The sum of x^2 y.
Tensor energy(const Tensor& x, const Tensor& y) { return x.square().mul(y).sum(); }
Tensor cube(const Tensor& x) { return x.pow(3); }
Tensor sum_of_cubes(const Tensor& x) { return cube(x).sum(); }

}  // namespace

TEST_CASE("products with the Jacobian of a linear map") {
  const Tensor matrix = constant({1, 2, 3, 4, 5, 6}, {2, 3}), x = constant({1, 0, -1});
  const auto map = [&](const Tensor& input) { return matrix.mv(input); };
  const auto [value, pulled] = vjp(map, x, constant({1, 10}));
  CHECK((holds(value, {-2, -2}) && holds(pulled, {41, 52, 63})));
  CHECK(holds(std::get<1>(jvp(map, x, constant({1, 10, 100}))), {321, 654}));
  CHECK(close(jacobian(map, x), matrix));
  CHECK_FALSE((value.requires_grad() || pulled.requires_grad() || x.requires_grad()));
}

TEST_CASE("the Jacobian has a block for each output and input, zero where they are unrelated") {
  const auto f = [](const Tensor& a, const Tensor& b) { return std::tuple(a.mul(b), b.square()); };
  const auto blocks = jacobian(f, {constant({2, 3}), constant({5}, IntArrayRef())});
  CHECK(close(blocks[0][0], constant({5, 0, 0, 5}, {2, 2})));
  CHECK(close(blocks[0][1], constant({2, 3})));
  CHECK(close(blocks[1][0], constant({0, 0})));
  CHECK(holds(blocks[1][1], {10}));
  CHECK(jacobian(cube, sample({0, 2})).sizes() == IntArrayRef({0, 2, 0, 2}));
}

TEST_CASE("second derivatives") {
  const Tensor x = leaf({1, 2}), y = leaf({3, 4});
  const auto blocks = hessian(energy, {x, y});
  CHECK((holds(blocks[0][0], {6, 0, 0, 8}) && holds(blocks[0][1], {2, 0, 0, 4}) && holds(blocks[1][1], {0, 0, 0, 0})));
  const auto [value, products] = hvp(energy, {x, y}, {constant({1, 1}), constant({10, 10})});
  CHECK((holds(value, {19}) && holds(products[0], {26, 48}) && holds(products[1], {2, 4})));
  CHECK(holds(hessian([](const Tensor& a) { return a.sum(); }, x), {0, 0, 0, 0}));
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("derivatives stay partial when one tensor is passed twice, and work under NoGradGuard") {
  const Tensor x = leaf({3});
  for (const bool create_graph : {false, true}) {
    const NoGradGuard no_grad;
    const variable_list slopes = std::get<1>(vjp(energy, {x, x}, {}, create_graph));
    CHECK((holds(slopes[0], {18}) && holds(slopes[1], {9})));
  }
}

TEST_CASE("with create_graph every result is differentiable") {
  const auto all = [](const Tensor& x, const Tensor& v) {
    return variable_list{std::get<1>(vjp(cube, x, v, true)), std::get<1>(jvp(cube, x, v, true)),
                         jacobian(cube, x, true), hessian(sum_of_cubes, x, true),
                         std::get<1>(hvp(sum_of_cubes, x, v, true))};
  };
  CHECK(gradcheck(all, {sample({2}), sample({2}, 2)}));
}

TEST_CASE("functional derivatives refuse what does not fit") {
  const Tensor x = sample({2});
  CHECK_REFUSED(vjp(cube, x), ShapeError, "vjp", "derivatives_test.cpp", "output 0");
  CHECK_REFUSED(jvp(cube, x, sample({3})), ShapeError, "[3]", "[2]");
  CHECK_REFUSED(hessian(cube, x), ShapeError, "one element");
  CHECK_REFUSED(jacobian(cube, x.to(kLong)), TypeError, "int64");
  CHECK_REFUSED(jacobian([](const Tensor& a) { return std::tuple(a, a); }, x), ValueError, "2 tensors");
}
