#include "pullback/ops/ops.h"
#include "support/results.h"

using namespace pullback;
using namespace testing;

TEST_CASE("an _out form resizes its outputs, fills them and returns them") {
  const Tensor x = constant({3, 1, 2, 6, 5, 4}, {{2, 3}}), values = empty(0, kDouble), positions = empty(0, kLong);
  const auto [first, second] = topk_out(values, positions, x, 2);
  CHECK((first.is_same(values) && second.is_same(positions)));
  const Tensor u = empty(0, kDouble), s = empty(0, kDouble), v = empty(0, kDouble), in_place = x.clone();
  linalg_svd_out(u, s, v, x, false);
  check_results({{values, {2, 2}, {3, 2, 6, 5}},
                 {positions, {2, 2}, {0, 2, 0, 1}},
                 {u.mul(s).mm(v), {2, 3}, values_of(x)},
                 {flip_out(in_place, in_place, 1), {2, 3}, {2, 1, 3, 4, 5, 6}},
                 {var_out(empty(0), x, 1), {2}, {1, 1}},
                 {index_select_out(empty(0, kDouble), x, 1, tensor({2})), {2, 1}, {2, 4}}});
}

TEST_CASE("layers, losses and special functions have _out forms") {
  const Tensor image = constant({1, 4, 3, 2}, {{1, 1, 2, 2}}), peak = empty(0, kDouble), place = empty(0, kLong);
  max_pool2d_with_indices_out(peak, place, image, 2);
  check_results({{peak, {1, 1, 1, 1}, {4}},
                 {place, {1, 1, 1, 1}, {1}},
                 {upsample_nearest2d_out(empty(0, kDouble), image, {1, 4}), {1, 1, 1, 4}, {1, 1, 4, 4}},
                 {mse_loss_out(empty(0, kDouble), image, ones_like(image)), {}, {3.5}},
                 {special_hermite_polynomial_he_out(empty(0, kDouble), image, 2), {1, 1, 2, 2}, {0, 15, 8, 3}},
                 {full_like_out(empty(0, kInt), image[0][0], 7), {2, 2}, {7, 7, 7, 7}}});
}

TEST_CASE("factories and reductions take their dtype from the output") {
  check_results({{arange_out(empty(0, kInt), 3), {3}, {0, 1, 2}},
                 {linspace_out(empty(0, kDouble), 0, 0.2, 3), {3}, {0, 0.1, 0.2}},
                 {prod_out(empty(0, kDouble), full(2, 0x1p100)), {}, {0x1p200}}},
                1e-15);
  CHECK(same_bits(randn_out(empty(0, kDouble), {5}, Generator(1)), randn(5, Generator(1), kDouble)));
  CHECK(eye_out(empty(0, Device(kSim, 0)), 2).device() == Device(kSim, 0));
}

TEST_CASE("an _out form that is refused writes to none of its outputs") {
  const Tensor x = constant({2, 1}), values = zeros(2, kDouble);
  check_refusals({{CALL(sort_out(values, empty(2, kBool), x)), "sort_out"},
                  {CALL(sort_out(values, values, x)), "one tensor"},
                  {CALL(sort_out(values, empty(1, kLong).expand(2), x)), "share memory"},
                  {CALL(sort_out(values, empty(2, kLong), leaf({2, 1}))), "requires grad"},
                  {CALL(sort_out(values, empty(2, kLong), x, 3)), "sort_out"},
                  {CALL(zeros_out(Tensor(), 2)), "zeros_out"}});
  CHECK(holds(values, {0, 0}));
}

TEST_CASE("an _out form that outgrows its output takes the output's views along") {
  const Tensor out = zeros(2, kDouble), first = out[0], x = constant({1, 2, 3});
  add_out(out, x, x);
  CHECK(holds(first, {2}));
}

TEST_CASE("autocast leaves in-place and _out forms alone") {
  const Tensor x = sample({3, 3}).to(kFloat), expected = x.mm(x), narrow = x.to(kBFloat16);
  Tensor out = empty(0);
  const AutocastGuard autocast;
  CHECK(same_bits(mm_out(out, x, x), expected));
  CHECK(same_bits(narrow.clone().exp_(), narrow.exp().to(kBFloat16)));
}
