#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "cpu/gemm/gemm.h"
#include "cpu/simd/simd_choice.h"
#include "pullback/core/internal/check.h"
#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/contraction.h"
#include "pullback/kernels/internal/convolution.h"
#include "support/testing.h"

// The product and convolution kernels against plain loops, with random shapes and strides.
namespace {

using namespace pullback;
using kernels::View;
using Sizes = std::vector<int64_t>;
using testing::Values;

const std::string kNoFault;

class Dice {
 public:
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(engine_() % (high - low + 1)); }
  int64_t among(const Sizes& choices) { return choices[engine_() % choices.size()]; }
  bool one_in(int64_t odds) { return engine_() % odds == 0; }

  /// Contiguous, channels-last or shuffled, and now and then with gaps.
  Sizes strides_for(const Sizes& sizes) {
    const auto rank = static_cast<int64_t>(sizes.size());
    Sizes order(rank), strides(rank);
    std::iota(order.begin(), order.end(), 0);
    if (rank > 2 && one_in(4))
      std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    else if (one_in(2))
      for (int64_t i = 1; i < rank; ++i) std::swap(order[i], order[between(0, i)]);
    int64_t stride = one_in(8) ? 2 : 1;
    for (int64_t i = rank; i-- > 0;) {
      strides[order[i]] = stride;
      stride *= std::max<int64_t>(1, sizes[order[i]]) + one_in(8);
    }
    return strides;
  }

 private:
  std::mt19937_64 engine_{7};
};

/// Small whole numbers in row-major order, which every dtype sums exactly, with the strides to lay them out by.
struct Operand {
  Operand(Dice& dice, const Sizes& sizes)
      : sizes(sizes), strides(dice.strides_for(sizes)), values(checked_numel(sizes)) {
    for (double& value : values) value = static_cast<double>(dice.between(-3, 3));
    offsets.assign(values.empty() ? 0 : 1, 0);
    for (size_t dim = sizes.size(); dim-- > 0;)
      for (size_t inner = offsets.size(), i = inner; i < inner * sizes[dim]; ++i)
        offsets.push_back(offsets[i - inner] + strides[dim]);
  }

  Sizes sizes;
  Sizes strides;
  Values values;
  Sizes offsets;
};

/// An operand in memory of its own, of exactly its span, so that a sanitizer sees any access outside.
template <class T>
struct Placed {
  Placed(const Operand& operand, double scale)
      : offsets(operand.offsets), memory(offsets.empty() ? 0 : offsets.back() + 1, kGap) {
    for (size_t i = 0; i < offsets.size(); ++i) memory[offsets[i]] = static_cast<T>(operand.values[i] * scale);
    view = {memory.data(), Geometry::strided(operand.sizes, operand.strides, kDtypeOf<T>, kCPU)};
  }

  /// The elements, or nothing if a gap between them was written.
  Values read() const {
    Values values;
    std::vector<T> gaps = memory;
    for (const int64_t offset : offsets) values.push_back(static_cast<double>(std::exchange(gaps[offset], kGap)));
    return gaps == std::vector<T>(gaps.size(), kGap) ? values : Values();
  }

  static constexpr T kGap = 1 << 30;
  const Sizes& offsets;
  std::vector<T> memory;
  View view;
};

struct Problem {
  const Operand& out;
  const Operand& a;
  const Operand& b;
  const Operand* addend;
  FunctionRef<void(const View& out, const View& a, const View& b, const View& addend)> kernel;

  template <class T>
  Values solve(double scale = 1) const {
    const Placed<T> result(out, 1), left(a, scale), right(b, scale), added(addend ? *addend : out, 1);
    kernel(result.view, left.view, right.view, addend ? added.view : View());
    return result.read();
  }

  /// Empty if the kernel is right on each SIMD target, and gives the same bits with 1, 2 and 8 threads.
  std::string fault(const Values& expected, bool with_integers) const {
    std::string found;
    double largest = 1;
    for (const double value : expected) largest = std::max(largest, std::abs(value));
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      pullback::kernels::choose_simd_target(target);
      if (!testing::close(solve<double>(), expected, 1e-13 * largest))
        found += message("float64 with {}. ", hwy::TargetName(target));
      if (!testing::close(solve<float>(), expected, 1e-5 * largest))
        found += message("float32 with {}. ", hwy::TargetName(target));
    }
    pullback::kernels::choose_simd_target();
    if (with_integers && solve<int64_t>() != expected) found += "int64. ";
    const auto rounded_with = [&](int threads) {
      const testing::ThreadCount count(threads);
      return solve<float>(0.3);
    };
    const Values alone = rounded_with(1);
    if (rounded_with(2) != alone || rounded_with(8) != alone) found += "The bits depend on the threads.";
    return found;
  }
};

/// `out[batch, m, n]`, or `out[1, m, n]` summed over the batch, from `a[batch, m, k]` and `b[batch or 1, k, n]`.
void check_product(Dice& dice, int64_t batch, int64_t m, int64_t k, int64_t n) {
  const int64_t outs = dice.one_in(3) ? 1 : batch, rights = outs == batch && dice.one_in(3) ? 1 : batch;
  const Operand out(dice, {outs, m, n}), a(dice, {batch, m, k}), b(dice, {rights, k, n});
  const Operand addend(dice, {dice.one_in(2) ? 1 : m, dice.one_in(3) ? 1 : n});
  const bool adds = dice.one_in(2);
  const int64_t alpha = dice.among({1, 1, -2}), beta = dice.among({1, 3});

  Values expected(out.values.size());
  for (int64_t i = 0; adds && i < outs * m * n; ++i)
    expected[i] = beta * addend.values[i / n % m % addend.sizes[0] * addend.sizes[1] + i % addend.sizes[1]];
  for (int64_t row = 0; row < batch * m; ++row) {
    for (int64_t l = 0; l < k; ++l) {
      double* sums = expected.data() + row % (outs * m) * n;
      const double factor = alpha * a.values[row * k + l], *terms = b.values.data() + (row / m % rights * k + l) * n;
      for (int64_t j = 0; j < n; ++j) sums[j] += factor * terms[j];
    }
  }
  INFO(message("{} by {} = {} by {} times {} by {}", out.sizes, out.strides, a.sizes, a.strides, b.sizes, b.strides));
  const auto kernel = [&](const View& result, const View& left, const View& right, const View& added) {
    kernels::contract(result, left, right, {.out = 0b1011, .a = 0b0111, .b = 0b1101}, added, alpha, beta);
  };
  CHECK(Problem{out, a, b, adds ? &addend : nullptr, kernel}.fault(expected, true) == kNoFault);
}

struct Convolution {
  int64_t batch;
  int64_t ins;  // In each group.
  int64_t outs;
  Sizes image;
  Sizes kernel;
  kernels::ConvolutionSteps steps{{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, 1};
};

void check_convolution(Dice& dice, const Convolution& c) {
  const int64_t groups = c.steps.groups;
  Sizes input_sizes{c.batch, groups * c.ins}, weight_sizes{groups * c.outs, c.ins},
      output_sizes{c.batch, groups * c.outs};
  struct Term {
    int64_t in, tap, out;
  };
  std::vector<Term> terms{{0, 0, 0}};  // The positions that meet, for one pair of channels.
  Term area{1, 1, 1};
  for (size_t dim = 0; dim < c.image.size(); ++dim) {
    const int64_t in = c.image[dim], taps = c.kernel[dim], stride = c.steps.stride[dim];
    const int64_t padding = c.steps.padding[dim], dilation = c.steps.dilation[dim];
    const int64_t out = std::max<int64_t>(0, in + 2 * padding - (taps - 1) * dilation - 1) / stride + 1;
    input_sizes.push_back(in), weight_sizes.push_back(taps), output_sizes.push_back(out);
    area = {area.in * in, area.tap * taps, area.out * out};
    for (const Term& outer : std::exchange(terms, {}))
      for (int64_t o = 0; o < out; ++o)
        for (int64_t t = 0; t < taps; ++t)
          if (const int64_t i = o * stride + t * dilation - padding; i >= 0 && i < in)
            terms.push_back({outer.in * in + i, outer.tap * taps + t, outer.out * out + o});
  }

  const Operand x(dice, input_sizes), w(dice, weight_sizes), y(dice, output_sizes);
  const Operand x_bias(dice, {groups * c.ins}), y_bias(dice, {groups * c.outs});
  const bool adds = dice.one_in(2);
  Values new_x(x.values.size()), new_w(w.values.size()), new_y(y.values.size());
  for (size_t i = 0; adds && i < new_x.size(); ++i) new_x[i] = x_bias.values[i / area.in % x_bias.sizes[0]];
  for (size_t i = 0; adds && i < new_y.size(); ++i) new_y[i] = y_bias.values[i / area.out % y_bias.sizes[0]];
  for (int64_t plane = 0; plane < c.batch * groups * c.outs; ++plane) {
    for (int64_t i = 0; i < c.ins; ++i) {
      const Term at{(plane / c.outs * c.ins + i) * area.in, (plane % (groups * c.outs) * c.ins + i) * area.tap,
                    plane * area.out};
      const double *xs = x.values.data() + at.in, *ws = w.values.data() + at.tap, *ys = y.values.data() + at.out;
      double *dx = new_x.data() + at.in, *dw = new_w.data() + at.tap, *dy = new_y.data() + at.out;
      for (const Term *t = terms.data(), *end = t + terms.size(); t != end; ++t) {
        dy[t->out] += xs[t->in] * ws[t->tap];
        dx[t->in] += ys[t->out] * ws[t->tap];
        dw[t->tap] += xs[t->in] * ys[t->out];
      }
    }
  }

  INFO(message("input {} by {}, weight {} by {}, output {} by {}, stride {}, padding {}, dilation {}", x.sizes,
               x.strides, w.sizes, w.strides, y.sizes, y.strides, c.steps.stride, c.steps.padding, c.steps.dilation));
  const auto forward = [&](const View& out, const View& a, const View& b, const View& bias) {
    kernels::convolve(out, a, b, bias, c.steps);
  };
  const auto for_input = [&](const View& out, const View& a, const View& b, const View& bias) {
    kernels::convolve_for_input(out, a, b, bias, c.steps);
  };
  const auto for_weight = [&](const View& out, const View& a, const View& b, const View&) {
    kernels::convolve_for_weight(out, a, b, c.steps);
  };
  const bool is_small = terms.size() * c.ins * c.outs < 100'000;
  CHECK(Problem{y, x, w, adds ? &y_bias : nullptr, forward}.fault(new_y, is_small) == kNoFault);
  CHECK(Problem{x, y, w, adds ? &x_bias : nullptr, for_input}.fault(new_x, is_small) == kNoFault);
  CHECK(Problem{w, x, y, nullptr, for_weight}.fault(new_w, false) == kNoFault);
}

}  // namespace

TEST_CASE("products of every width and height of tile match plain loops") {
  Dice dice;
  for (int64_t n = 0; n <= 84; ++n)
    for (int repeat = 0; repeat < 4; ++repeat)
      check_product(dice, dice.among({1, 1, 3}), dice.between(1, 19), dice.between(0, 40), n);
}

TEST_CASE("products that are packed, streamed or split match plain loops") {
  Dice dice;
  const std::vector<Sizes> shapes{{1, 53, 400, 150}, {1, 3, 300, 500},  {1, 500, 9, 259},  {1, 1, 9000, 1},
                                  {1, 7, 4500, 3},   {1, 20, 5000, 18}, {40, 20, 130, 17}, {2, 200, 70, 2},
                                  {1, 2100, 40, 45}, {1, 520, 390, 20}, {1, 60, 60, 1100}, {300, 2, 3, 2},
                                  {0, 3, 4, 5}};
  for (const Sizes& shape : shapes)
    for (int repeat = 0; repeat < 3; ++repeat) check_product(dice, shape[0], shape[1], shape[2], shape[3]);
}

TEST_CASE("serial_gemm reads its result only if beta is not zero") {
  const std::vector<float> ones(20 * 20, 1);
  std::vector<float> c(20 * 20, std::numeric_limits<float>::quiet_NaN());
  kernels::serial_gemm<float>(20, 20, 20, 2, {ones.data(), 20, 1}, {ones.data(), 1, 20}, 0, c.data(), 20);
  CHECK(c == std::vector<float>(c.size(), 40));
  kernels::serial_gemm<float>(20, 20, 20, 1, {ones.data(), 1, 20}, {ones.data(), 20, 1}, 0.5f, c.data(), 20);
  CHECK(c == std::vector<float>(c.size(), 40));
}

TEST_CASE("convolutions with any steps match plain loops") {
  Dice dice;
  for (int repeat = 0; repeat < 200; ++repeat) {
    const int64_t rank = dice.between(1, 3);
    Convolution c{dice.among({0, 1, 1, 1, 2, 2, 3}), dice.among({1, 1, 2, 3, 9}), dice.among({1, 1, 2, 5, 17}), {}, {}};
    c.steps.groups = c.ins * c.outs == 1 ? dice.among({1, 5, 37}) : dice.among({1, 1, 2});
    for (int64_t dim = 0; dim < rank; ++dim) {
      c.image.push_back(dice.between(1, rank == 1 ? 70 : rank == 2 ? 11 : 5));
      c.kernel.push_back(dice.between(1, rank == 3 ? 3 : 4));
      c.steps.stride[dim] = dice.among({1, 1, 2, 2, 3, 4});
      c.steps.padding[dim] = dice.among({0, 0, 1, 1, 2, 5});
      c.steps.dilation[dim] = dice.among({1, 1, 1, 2, 3, 6});
    }
    check_convolution(dice, c);
  }
}

TEST_CASE("convolutions large enough for Winograd tiles, slices and boxes match plain loops") {
  Dice dice;
  const std::vector<Convolution> cases{
      {3, 17, 33, {13, 14}, {3, 3}},
      {2, 24, 19, {13, 12}, {5, 5}},
      {2, 70, 50, {13, 11}, {3, 3}},
      {1, 30, 30, {21, 22}, {5, 5}},
      {1, 29, 31, {51, 60}, {3, 3}, {{1, 1}, {0, 3}, {1, 1}, 1}},
      {2, 30, 30, {13, 10}, {4, 4}},
      {3, 48, 48, {14, 14}, {2, 2}},
      {1, 16, 16, {4, 230}, {3, 3}},
      {1, 131, 16, {12, 16}, {3, 3}},
      {1, 24, 24, {2, 12, 16}, {1, 3, 3}, {{1, 1, 1}, {0, 1, 1}, {1, 1, 1}, 1}},
      {1, 140, 135, {3, 3}, {3, 3}},
      {7, 3, 20, {30, 31}, {3, 3}, {{2, 2}, {1, 1}, {1, 1}, 1}},
      {5, 1, 1, {30, 33}, {3, 3}, {{1, 1}, {1, 1}, {1, 1}, 40}},
      {3, 1, 1, {31, 30}, {3, 3}, {{2, 2}, {1, 1}, {1, 1}, 20}},
      {5, 9, 10, {20, 23}, {1, 1}, {{1, 1}, {0, 0}, {1, 1}, 2}},
      {2, 2, 3, {4}, {2}, {{1 << 30}, {1 << 30}, {1 << 30}, 1}},
  };
  for (const Convolution& c : cases) check_convolution(dice, c);
}

TEST_CASE("convolutions with too few channels to fill a vector match plain loops") {
  Dice dice;
  const std::vector<Convolution> cases{
      {2, 19, 1, {30, 33}, {3, 3}},
      {1, 2, 2, {11, 210}, {2, 5}, {{1, 1}, {0, 3}, {6, 2}, 2}},
      {1, 3, 8, {3, 9, 12}, {3, 3, 3}, {{2, 1, 1}, {1, 0, 1}, {1, 1, 1}, 2}},
      {2, 2, 5, {900}, {7}, {{1}, {40}, {3}, 1}},
      {1, 2, 11, {25, 27}, {4, 3}, {{2, 2}, {1, 1}, {1, 1}, 1}},
      {1, 1, 1, {24, 45}, {15, 17}, {{1, 1}, {7, 8}, {1, 1}, 1}},
      {1, 2, 2, {2, 70}, {3, 3}, {{3, 1}, {1, 1}, {1, 1}, 1}},
  };
  // The method is for packed rows, which the dice give to some operands only.
  for (const Convolution& c : cases)
    for (int repeat = 0; repeat < 5; ++repeat) check_convolution(dice, c);
}

TEST_CASE("convolutions whose weights outweigh their images match plain loops") {
  Dice dice;
  const std::vector<Convolution> cases{
      {1, 131, 133, {6, 6}, {3, 3}, {{1, 1}, {14, 14}, {1, 1}, 1}},
      {1, 103, 130, {3}, {25}, {{2}, {12}, {1}, 1}},
      {1, 300, 290, {5}, {1}, {{2}, {0}, {1}, 2}},
      {3, 320, 129, {3}, {1}, {{2}, {107}, {1}, 1}},
  };
  for (const Convolution& c : cases) check_convolution(dice, c);
}

TEST_CASE("convolutions into many channels with long strides match plain loops") {
  Dice dice;
  const std::vector<Convolution> cases{
      {2, 3, 97, {17, 13}, {4, 4}, {{4, 4}, {0, 0}, {1, 1}, 1}},
      {3, 1, 96, {70}, {20}, {{6}, {25}, {1}, 2}},
      {2, 2, 100, {9, 11}, {3, 4}, {{5, 3}, {2, 7}, {3, 2}, 1}},
      {1, 9, 256, {5, 4, 6}, {3, 2, 2}, {{2, 2, 3}, {1, 0, 1}, {1, 1, 1}, 1}},
      // Its patches are added up in several boxes.
      {2, 1, 96, {650}, {4100}, {{5}, {2050}, {1}, 1}},
  };
  for (const Convolution& c : cases) check_convolution(dice, c);
}
