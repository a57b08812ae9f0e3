#include <cmath>
#include <complex>

#include "pullback/ops/ops.h"
#include "support/standard_error.h"
#include "support/testing.h"

namespace {

using namespace pullback;
using namespace testing;
using Z = std::complex<double>;

constexpr Z kI(0, 1);

Tensor complex_sample(IntArrayRef sizes, uint64_t seed = 1) {
  return complex(sample(sizes, seed), sample(sizes, seed + 50));
}

bool holds_pairs(const Tensor& z, const Values& pairs) { return holds(view_as_real(z), pairs); }

enum Count { kTwo = 2 };

}  // namespace

TEST_CASE("an unscoped enum is the integer that it stands for") {
  CHECK((Scalar(kTwo).type() == kLong && Scalar(kTwo).toLong() == 2));
  CHECK(holds(constant({3}) * kTwo, {6}));
}

TEST_CASE("complex dtypes promote as in libtorch") {
  const Tensor narrow = ones(2, kComplexFloat), wide_number = ones({}, kComplexDouble);
  CHECK((narrow * ones(2, kDouble)).scalar_type() == kComplexDouble);
  CHECK((narrow * ones({}, kDouble)).scalar_type() == kComplexFloat);
  CHECK((ones(2) + wide_number).scalar_type() == kComplexFloat);
  CHECK((ones(2, kLong) + wide_number).scalar_type() == kComplexDouble);
  CHECK((ones(2, kDouble) * kI).scalar_type() == kComplexDouble);
  CHECK((kI - ones(2, kLong)).scalar_type() == kComplexFloat);
  CHECK(full({2}, kI).scalar_type() == kComplexFloat);
  CHECK(narrow.abs().scalar_type() == kFloat);
  CHECK_REFUSED(ones(2).mul_(narrow), TypeError, "mul_", "complex64");
}

TEST_CASE("complex numbers go in and out of tensors") {
  const Tensor z = tensor({Z(1, 2), Z(3, -4)});
  CHECK((z.scalar_type() == kComplexDouble && z[1].item<Z>() == Z(3, -4) && z.data_ptr<Z>()[0] == Z(1, 2)));
  CHECK(holds_pairs(tensor(std::vector<Z>{kI}).to(kComplexFloat), {0, 1}));
  CHECK(holds_pairs(linspace(kI, 2, 3, kComplexDouble), {0, 1, 1, 0.5, 2, 0}));
  CHECK(holds_pairs(eye(2, kComplexFloat).fill_diagonal_(kI), {0, 1, 0, 0, 0, 0, 0, 1}));
  CHECK(holds(tensor({kI, Z()}).to(kBool), {1, 0}));
  CHECK(tensor(Z(5)).item<double>() == 5);
  std::ostringstream text;
  text << z;
  CHECK(text.str() == "Real parts:\n 1\n 3\nImaginary parts:\n 2\n-4\n[ CPUComplexDoubleType{2} ]");
  const Tensor draws = randn(20000, Generator(1), kComplexDouble);
  CHECK(holds(view_as_real(draws).var(0), {0.5, 0.5}, 0.03));
}

TEST_CASE("no imaginary part and no history is dropped in silence") {
  const Tensor z = tensor({Z(1, 2)}).requires_grad_();
  CHECK_REFUSED(z.item<double>(), ValueError, "1+2i");
  CHECK_REFUSED(ones(2).fill_(kI), ValueError, "0+1i");
  CHECK_REFUSED(ones(2).clamp_min(kI), Error, "clamp_min", "complex");
  CHECK_REFUSED(leaky_relu(ones(2), kI), TypeError, "leaky_relu", "complex");
  CHECK_REFUSED(ones(2).softmax(0, kComplexFloat), TypeError, "softmax", "complex64");
  CHECK_REFUSED(z.max(), TypeError, "max", "complex128");
  CHECK_REFUSED(z.div(z, "floor"), TypeError, "div", "complex128");
  CHECK_REFUSED(z.sum().backward(), AutogradError, "a loss is real");
  CHECK_REFUSED(z.backward(ones(1)), TypeError, "seed");
  CHECK_REFUSED(view_as_complex(ones({2, 3}).t()), ShapeError, "[1, 3]");
  const StandardError log;
  z.to(kDouble).sum().backward();
  CHECK(mentions(log.text(), {"discards the imaginary part"}));
  CHECK(holds_pairs(z.grad(), {1, 0}));
}

TEST_CASE("the elementary functions are accurate far out, near zero and on both sides of their cuts") {
  std::vector<Z> points;
  for (const double x : {0.0, 1e-9, 0.5, 3.0, 40.0, -1e-9, -0.5, -3.0, -40.0})
    for (const double y : {0.0, -0.0, 1e-9, -0.7, 2.0, -30.0})
      if (x != 0 || y != 0) points.emplace_back(x, y);
  const Tensor all = tensor(points);
  const auto check = [&](const char* name, const Tensor& actual, Z (*expected)(const Z&)) {
    for (size_t i = 0; i < points.size(); ++i) {
      const Z got = actual.data_ptr<Z>()[i], wanted = expected(points[i]);
      INFO(name << points[i] << " is " << got << " and should be " << wanted);
      CHECK(std::abs(got - wanted) <= 1e-14 * std::abs(wanted));
    }
  };
#define CHECK_FUNCTION(name) check(#name, all.name(), [](const Z& z) { return std::name(z); })
  CHECK_FUNCTION(exp), CHECK_FUNCTION(log), CHECK_FUNCTION(sqrt), CHECK_FUNCTION(sin), CHECK_FUNCTION(cos);
  CHECK_FUNCTION(tan), CHECK_FUNCTION(sinh), CHECK_FUNCTION(cosh), CHECK_FUNCTION(tanh), CHECK_FUNCTION(asin);
  CHECK_FUNCTION(acos), CHECK_FUNCTION(atan), CHECK_FUNCTION(asinh), CHECK_FUNCTION(acosh), CHECK_FUNCTION(atanh);
#undef CHECK_FUNCTION
  CHECK(holds_pairs(tensor(Z(3e200, 4e200)) / tensor(Z(4e200, -3e200)), {0, 1}));
  CHECK(holds_pairs(tensor({Z(-900, 1), Z(900, 1)}).sigmoid(), {0, 0, 1, 0}));
  CHECK(holds_pairs(tensor(Z(1e-20, 1e-20)).log1p().expm1() * 1e20, {1, 1}));
  CHECK(holds_pairs(tensor(Z()).pow(tensor({Z(), Z(2.5, 1)})), {1, 0, 0, 0}));
}

TEST_CASE("a product has the same bits in every layout, and at any thread count") {
  const Tensor a = complex_sample({3, 700, 37}).to(kComplexFloat);
  for (const Tensor& b : {a.flip(0), a[1], a[1].narrow(0, 5, 1)}) {
    const Tensor strided = a.numpy_T().contiguous().numpy_T() * b;
    for (const int threads : {1, 3}) {
      const ThreadCount count(threads);
      CHECK(same_bits(view_as_real(a * b), view_as_real(strided)));
    }
  }
}

TEST_CASE("the magnitude, the angle and the sign have no slope at zero") {
  const Tensor z = zeros(1, kComplexDouble).requires_grad_();
  (z.abs() + z.angle() + real(z.sgn()) + z.norm()).sum().backward();
  CHECK(holds_pairs(z.grad(), {0, 0}));
}

TEST_CASE("in-place and _out forms, and writes through the parts, keep values and history") {
  const Tensor z = tensor({Z(1, 2)}), out = empty(0, kComplexDouble);
  z.mul_(z).add_(kI);
  imag(z).neg_();
  CHECK(holds_pairs(sub_out(out, z, 1), {-4, -5}));
  CHECK(autograd::gradgradcheck(
      [](const Tensor& w, const Tensor& x) {
        const Tensor y = w.clone();
        y.mul_(y.exp());
        imag(y).slice(0, 1).copy_(x.slice(0, 1));
        y.index_put_({0}, x[0]);
        return y.sqrt_();
      },
      {complex_sample({3}).requires_grad_(), sample({3}, 4, 1, 2).requires_grad_()}));
  const Tensor w = complex_sample({2}).requires_grad_(), saved = w.exp();
  real(saved.detach()).zero_();
  CHECK_REFUSED(saved.abs().sum().backward(), AutogradError, "zero_");
}

TEST_CASE("eigenvectors solve their equations, and any loss of them has a gradient") {
  const Tensor a = complex_sample({2, 5, 5}), h = a + a.mH(), turn = constant({0, -1, 1, 0}, {2, 2});
  for (const Tensor& matrix : {a, real(a), turn, eye(7, kDouble).roll(1, 0), ones({4, 4}, kDouble).triu(),
                               zeros({3, 3}, kDouble), complex_sample({60, 60})}) {
    const auto [values, vectors] = linalg_eig(matrix);
    CHECK(allclose(matrix.to(kComplexDouble).matmul(vectors), vectors * values.unsqueeze(-2), 0, 1e-12));
  }
  CHECK(holds_pairs(linalg_eigvals(turn), {0, 1, 0, -1}));
  CHECK(holds(real(linalg_eigvals(constant({1, 1e14, 4e-14, 1}, {2, 2}))).msort(), {-1, 3}));
  const Tensor spectrum = linalg_eigvals(sample({31, 31}));
  CHECK(equal(imag(spectrum).msort(), (-imag(spectrum)).msort()));
  const auto [values, vectors] = linalg_eigh(h.triu(), "U");
  CHECK(allclose(h.matmul(vectors), vectors * values.unsqueeze(-2), 0, 1e-12));
  const Tensor b = complex_sample({3, 3}).requires_grad_();
  CHECK(autograd::gradgradcheck([](const Tensor& m) { return linalg_eig(m); }, {b}));
  CHECK(autograd::gradgradcheck([](const Tensor& m) { return linalg_eigh(m + m.mH()); }, {b}));
  CHECK(autograd::gradgradcheck([](const Tensor& m) { return linalg_cholesky(m.matmul(m.mH()) + eye(3), true); }, {b}));
  CHECK(linalg_eigvals(zeros({0, 0})).numel() == 0);
  CHECK_REFUSED(linalg_eig(full({2, 2}, NAN)), LinAlgError, "linalg_eig", "NaN");
  CHECK_REFUSED(inverse(ones({2, 2}, kComplexFloat)), LinAlgError, "pivot 2");
}

TEST_CASE("gradcheck finds a forgotten conjugate") {
  struct Square : autograd::Function<Square> {
    static Tensor forward(autograd::AutogradContext* context, const Tensor& z) {
      context->save_for_backward({z});
      return z * z;
    }
    static autograd::variable_list backward(autograd::AutogradContext* context, autograd::variable_list grads) {
      return {2 * grads[0] * context->get_saved_variables()[0]};
    }
  };
  const auto square = [](const Tensor& z) { return Square::apply(z); };
  CHECK(!autograd::check_gradients(square, {complex_sample({2}).requires_grad_()}));
}

TEST_CASE("anomaly mode names the op that made a NaN in either part") {
  const autograd::DetectAnomalyGuard guard;
  const Tensor z = tensor({Z(1, 0), Z()}).requires_grad_();
  CHECK(mentions(error_of([&] { imag(z / z).sum().backward(); }), {"NaN", "div", "[1]"}));
}
