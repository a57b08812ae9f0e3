#include "pullback/ops/spatial.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "pullback/engine/autograd.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/pooling.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;

namespace {

Tensor gradient(const Tensor& output, const Tensor& input) { return autograd::grad({output.sum()}, {input})[0]; }

struct Window {
  int64_t kernel, stride, padding;
};

struct Pooled {
  Values maxima, positions, means;
};

// Square windows over `[planes, height, width]`. The means leave the padding out.
Pooled pool_by_loops(const Values& in, int64_t height, int64_t width, Window window) {
  Pooled out;
  for (size_t plane = 0; plane < in.size(); plane += height * width)
    for (int64_t top = -window.padding; top + window.kernel <= height + window.padding; top += window.stride)
      for (int64_t left = -window.padding; left + window.kernel <= width + window.padding; left += window.stride) {
        int64_t best = -1;
        double sum = 0, count = 0;
        for (int64_t y = std::max<int64_t>(top, 0); y < std::min(top + window.kernel, height); ++y)
          for (int64_t x = std::max<int64_t>(left, 0); x < std::min(left + window.kernel, width); ++x) {
            if (best < 0 || in[plane + y * width + x] > in[plane + best]) best = y * width + x;
            sum += in[plane + y * width + x], ++count;
          }
        out.maxima.push_back(in[plane + best]);
        out.positions.push_back(static_cast<double>(best));
        out.means.push_back(sum / count);
      }
  return out;
}

}  // namespace

TEST_CASE("pools equal plain loops at every width, layout and dtype, ties included") {
  for (const Window w : {Window{2, 2, 0}, Window{2, 1, 0}, Window{3, 2, 1}, Window{4, 3, 2}, Window{17, 5, 8}})
    for (const int64_t width : {2, 7, 16, 17, 70})
      for (const ScalarType dtype : {kFloat, kDouble})
        for (const MemoryFormat format : {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast}) {
          CAPTURE(w.kernel, w.stride, width, dtype, format);
          const Tensor x = sample({2, 3, 5, width}).mul(4).round().to(dtype).contiguous(format).requires_grad_();
          const Pooled expected = pool_by_loops(values_of(x), 5, width, w);
          const auto [maxima, positions] = max_pool2d_with_indices(x, w.kernel, w.stride, w.padding);
          const Tensor compact = max_pool2d(x, w.kernel, w.stride, w.padding);
          CHECK((holds(maxima, expected.maxima) && holds(positions, expected.positions) && same_bits(compact, maxima)));
          CHECK(same_bits(gradient(compact, x), gradient(maxima, x)));
          const Tensor means = avg_pool2d(x, w.kernel, w.stride, w.padding, false, false);
          CHECK((holds(means, expected.means, 1e-6) && means.is_contiguous(format) && maxima.is_contiguous(format)));
        }
}

TEST_CASE("a window of -infinity keeps its gradient inside the input, and NaN wins") {
  const Tensor x = sample({1, 3, 3}).fill_(-INFINITY).requires_grad_();
  CHECK(holds(gradient(max_pool2d(x, 3, 2, 1), x), {1, 1, 0, 1, 1, 0, 0, 0, 0}));
  CHECK(holds(max_pool1d(constant({1, NAN, NAN, 2, 3, 4}, {1, 6}), 2), {NAN, NAN, 4}));
}

TEST_CASE("an infinity reaches only the outputs that read it") {
  const Tensor x = sample({8, 1, 6}).fill_(1);
  x.select(2, 2).fill_(INFINITY);
  CHECK(holds(avg_pool1d(x, 2)[7], {1, INFINITY, 1}));
  CHECK(holds(upsample_nearest1d(x, 12)[0], {1, 1, 1, 1, INFINITY, INFINITY, 1, 1, 1, 1, 1, 1}));
}

TEST_CASE("ceil_mode, divisors and adaptive windows") {
  const Tensor x = constant({1, 2, 3, 4, 5}, {1, 5});
  CHECK(holds(max_pool1d(x, 2, 2, 0, 1, true), {2, 4, 5}));
  CHECK(holds(max_pool1d(x, 2, 2, 1, 1, true), {1, 3, 5}));
  CHECK(holds(avg_pool1d(x, 3, 3, 1, true, true), {1, 4}));
  CHECK(holds(avg_pool1d(x, 2, 2, 0, true, true), {1.5, 3.5, 5}));
  CHECK(holds(avg_pool2d(x.unsqueeze(0), {1, 2}, 1, 0, false, true, 10), {0.3, 0.5, 0.7, 0.9}));
  CHECK(holds(adaptive_avg_pool1d(x, 3), {1.5, 3, 4.5}));
  CHECK(holds(std::get<1>(adaptive_max_pool1d(x, 3)), {1, 3, 4}));
  CHECK(holds(max_pool1d(x.to(kByte), 2), {2, 4}));
  CHECK(holds(max_unpool2d(constant({7, 8}, {1, 1, 2}), constant({3, 0}, {1, 1, 2}).to(kLong), {2, 2}), {8, 0, 0, 7}));
}

TEST_CASE("every padding mode, with cropping, in floats and integers") {
  for (const ScalarType dtype : {kDouble, kHalf, kInt}) {
    const Tensor x = constant({1, 2, 3, 4}, {1, 4}).to(dtype);
    CHECK(holds(pad(x, {2, -1}, "constant", 9), {9, 9, 1, 2, 3}));
    CHECK(holds(pad(x, {2, 3}, "reflect"), {3, 2, 1, 2, 3, 4, 3, 2, 1}));
    CHECK(holds(pad(x, {-1, 2}, "replicate"), {2, 3, 4, 4, 4}));
    CHECK(holds(pad(x, {1, 2}, "circular"), {4, 1, 2, 3, 4, 1, 2}));
    CHECK(holds(pad(x, {-1, 2}, "circular"), {2, 3, 4, 2, 3}));
  }
  CHECK(std::signbit(values_of(replication_pad1d(sample({8, 3}).fill_(-0.0), {1, 1}))[0]));
}

TEST_CASE("interpolation") {
  const Tensor line = constant({0, 4, 8}, {1, 1, 3}), image = line.unsqueeze(0);
  CHECK(holds(upsample_nearest1d(line, 4), {0, 0, 4, 8}));
  CHECK(holds(_upsample_nearest_exact1d(line, 4), {0, 4, 4, 8}));
  CHECK(holds(upsample_linear1d(line, 6, false), {0, 1, 3, 5, 7, 8}));
  CHECK(holds(upsample_linear1d(line, 5, true), {0, 2, 4, 6, 8}));
  CHECK(holds(upsample_linear1d(line, std::nullopt, false, std::vector{1.6}), {0, 1.75, 4.25, 6.75}));
  CHECK(holds(upsample_bicubic2d(image, {1, 5}, true), {0, 1.625, 4, 6.375, 8}));
  CHECK(holds(_upsample_bilinear2d_aa(constant({0, 7, 14, 21}, {1, 1, 1, 4}), {1, 2}, false), {5, 16}));
}

TEST_CASE("grid sampling outside the image, and at points that are not finite") {
  const Tensor image = constant({1, 2, 4}, {1, 1, 1, 3});
  const Tensor grid = constant({0.5, 0, 1.5, 0, -2.5, 0}, {1, 1, 3, 2});
  CHECK(holds(grid_sampler(image, grid, 0, 0, true), {3, 2, 0}));
  CHECK(holds(grid_sampler(image, grid, 0, 1, true), {3, 4, 1}));
  CHECK(holds(grid_sampler(image, grid, 0, 2, true), {3, 3, 3}));
  CHECK(holds(grid_sampler(image, grid, 1, 0, true), {4, 4, 0}));
  const Tensor wild = constant({NAN, 0, INFINITY, 0, 0, -1e300}, {1, 1, 3, 2});
  for (const int64_t mode : {0, 1, 2}) CHECK(holds(grid_sampler(image, wild, mode, 0, false), {0, 0, 0}));
}

TEST_CASE("the identity grid samples an image unchanged") {
  const Tensor image = sample({1, 2, 9, 11}), identity = constant({1, 0, 0, 0, 1, 0}, {1, 2, 3});
  for (const bool corners : {false, true})
    for (const int64_t mode : {0, 1, 2})
      CHECK(
          close(grid_sampler(image, affine_grid_generator(identity, image.sizes(), corners), mode, 1, corners), image));
}

TEST_CASE("many channels are sampled as each is alone") {
  const Tensor image = sample({2, 11, 9, 10}).requires_grad_(), grid = sample({2, 9, 9, 2}, 2, -1.2, 1.2);
  const Tensor together = grid_sampler(image, grid, 2, 0, false), pulled = gradient(together.square(), image);
  for (int64_t channel = 0; channel < 11; ++channel) {
    const Tensor plane = image.narrow(1, channel, 1), alone = grid_sampler(plane, grid, 2, 0, false);
    CHECK(close(together.narrow(1, channel, 1), alone));
    CHECK(close(pulled.narrow(1, channel, 1), gradient(alone.square(), plane)));
  }
}

TEST_CASE("col2im is the transpose of im2col on a large image") {
  const Tensor x = sample({2, 3, 30, 31}), columns = im2col(x, {3, 2}, {1, 2}, {1, 0}, {2, 1});
  const Tensor weights = sample(columns.sizes(), 2);
  CHECK(close(col2im(weights, {30, 31}, {3, 2}, {1, 2}, {1, 0}, {2, 1}).mul(x).sum(), columns.mul(weights).sum()));
}

TEST_CASE("rearrangements") {
  const Tensor x = constant({1, 2, 3, 4, 5, 6}, {1, 2, 3}), columns = im2col(x, {2, 2}, {1, 1}, {0, 0}, {1, 1});
  CHECK(close(columns, constant({1, 2, 2, 3, 4, 5, 5, 6}, {4, 2})));
  CHECK(holds(col2im(columns, {2, 3}, {2, 2}, {1, 1}, {0, 0}, {1, 1}), {1, 4, 3, 4, 10, 6}));
  const Tensor deep = constant({1, 2, 3, 4, 5, 6, 7, 8}, {1, 4, 1, 2});
  CHECK(holds(pixel_shuffle(deep, 2), {1, 3, 2, 4, 5, 7, 6, 8}));
  CHECK(close(pixel_unshuffle(pixel_shuffle(deep, 2), 2), deep));
  CHECK(holds(channel_shuffle(deep, 2), {1, 2, 5, 6, 3, 4, 7, 8}));
}

TEST_CASE("empty batches and empty results go forward and backward") {
  const Tensor none = sample({0, 4, 4, 4}).requires_grad_(), some = sample({1, 2, 3, 3}).requires_grad_();
  for (const Tensor& y : {max_pool2d(none, 2), avg_pool2d(none, 2), reflection_pad2d(none, {1, 1, 1, 1}),
                          pixel_shuffle(none, 2), im2col(none, 2, 1, 1, 1), upsample_bicubic2d(none, {5, 5}, false),
                          grid_sampler(none, sample({0, 2, 2, 2}), 0, 0, false)})
    CHECK((y.size(0) == 0 && gradient(y, none).sizes() == none.sizes()));
  for (const Tensor& y : {adaptive_avg_pool2d(some, {0, 2}), std::get<0>(adaptive_max_pool2d(some, {2, 0})),
                          constant_pad_nd(some, {-1, -2}), grid_sampler(some, sample({1, 0, 2, 2}), 0, 0, false)})
    CHECK((y.numel() == 0 && holds(gradient(y, some), Values(18))));
}

TEST_CASE("the thread count changes no bit") {
  const auto run = [](int threads) {
    const ThreadCount count(threads);
    const Tensor x = sample({2, 3, 150, 133}).to(kFloat).requires_grad_(), grid = sample({2, 70, 70, 2}).to(kFloat);
    const Tensor y = grid_sampler(upsample_bicubic2d(max_pool2d(x, 3, 1, 1), {201, 99}, false), grid, 0, 1, false);
    return gradient(avg_pool2d(y, 3, 2).square(), x);
  };
  CHECK(same_bits(run(1), run(5)));
}

TEST_CASE("impossible windows, paddings and sizes are refused") {
  const Tensor x = sample({1, 2, 4, 4});
  CHECK_REFUSED(max_pool2d(x, 5), ShapeError, "max_pool2d", "spatial_test.cpp", "[1, 2, 4, 4]");
  CHECK_REFUSED(max_pool2d(x, 2, 0), ValueError, "stride is [0]");
  CHECK_REFUSED(max_pool2d(x, 2, 1, 1, 5), ShapeError, "dilation [5]");
  CHECK_REFUSED(max_pool2d(x, INT64_MAX), ValueError, "kernel_size");
  CHECK_REFUSED(avg_pool2d(x, 2, 2, 2), ValueError, "half");
  CHECK_REFUSED(avg_pool2d(x.to(kInt), 2), TypeError, "int32");
  CHECK_REFUSED(max_unpool2d(x, x.to(kLong).fill_(64), {8, 8}), IndexError, "64");
  CHECK_REFUSED(constant_pad_nd(x, {-3, -2}), ShapeError, "crops");
  CHECK_REFUSED(constant_pad_nd(x, {INT64_MAX, 1}), ValueError, "out of range");
  CHECK_REFUSED(reflection_pad2d(x, {4, 0, 0, 0}), ShapeError, "at most 3");
  CHECK_REFUSED(pad(x, {1, 1}, "mirror"), ValueError, "mirror");
  CHECK_REFUSED(upsample_nearest2d(x, {8, 0}), ValueError, "[8, 0]");
  CHECK_REFUSED(upsample_nearest2d(x, {INT32_MAX, INT32_MAX}), Error);
  CHECK_REFUSED(upsample_nearest2d(x, std::nullopt, std::vector<double>{NAN, 2}), ValueError, "nan");
  CHECK_REFUSED(grid_sampler(x, x, 0, 0, false), ShapeError, "[N, h, w, 2]");
  CHECK_REFUSED(col2im(x[0], {4, 4}, 2, 1, 0, 1), ShapeError, "9 windows");
  CHECK_REFUSED(pixel_shuffle(x, 2), ShapeError, "multiple");
}

// libtorch fails its own gradcheck in both of these, so they are checked against their definitions.
TEST_CASE("antialiased resizing to a width of one is the transpose of that to a height of one") {
  const Tensor x = sample({1, 2, 4, 6});
  for (const int64_t height : {3, 4, 6}) {
    CHECK(close(_upsample_bilinear2d_aa(x, {height, 1}, false),
                _upsample_bilinear2d_aa(x.mT(), {1, height}, false).mT()));
    CHECK(close(_upsample_bicubic2d_aa(x, {height, 1}, true), _upsample_bicubic2d_aa(x.mT(), {1, height}, true).mT()));
  }
  const Tensor squares = arange(24, kDouble).view({1, 1, 4, 6}).square();
  CHECK(holds(_upsample_bilinear2d_aa(squares, {3, 1}, false), {28.522222, 143.722222, 359.722222}, 1e-6));
}

TEST_CASE("circular padding repeats what cropping leaves, and its gradient counts the copies") {
  const Tensor x = leaf({1, 2, 3, 4, 5, 6, 7, 8}, {{1, 1, 2, 4}}), padded = pad(x, {-2, 3, -1, 1}, "circular");
  CHECK(holds(padded, {7, 8, 7, 8, 7, 7, 8, 7, 8, 7}));
  padded.sum().backward();
  CHECK(holds(x.grad(), {0, 0, 0, 0, 0, 0, 6, 4}));
}

TEST_CASE("wide averages, and pads of many rows, agree with reductions and selections") {
  const Tensor x = sample({3, 5, 7, 37});
  CHECK(close(adaptive_avg_pool1d(x[0].slice(2, 1), 2), x[0].slice(2, 1).unflatten(2, {2, 18}).mean(3)));
  const Tensor rows = arange(-2, 8).clamp(0, 6), columns = arange(-3, 36).abs();
  CHECK(same_bits(replication_pad2d(reflection_pad2d(x, {3, -1, 0, 0}), {0, 0, 2, 1}),
                  x.index_select(2, rows).index_select(3, columns)));
}

TEST_CASE("a few wide windows have the maxima of tall ones, and the same winners with indices or without") {
  const Tensor x = sample({2, 3, 5, 50}).mul(4).round().requires_grad_();
  const Tensor wide = max_pool2d(x, {2, 20}, {1, 15}, {1, 3}, {2, 1});
  const Tensor tall = max_pool2d(x.mT(), {20, 2}, {15, 1}, {3, 1}, {1, 2}).mT();
  const auto [values, positions] = max_pool2d_with_indices(x, {2, 20}, {1, 15}, {1, 3}, {2, 1});
  CHECK((close(wide, tall) && close(wide, x.flatten(2).gather(2, positions.flatten(2)).view_as(wide))));
  CHECK(close(autograd::grad({wide.sum()}, {x})[0], autograd::grad({values.sum()}, {x})[0]));
}
