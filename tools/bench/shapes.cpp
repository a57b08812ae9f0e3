// Times convolutions and matrix products at the shapes of real networks, forward and backward. It uses libtorch's API
// alone, so compare_shapes.py builds the same program against libtorch.

#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace {

using torch::Tensor;

struct Convolution {
  const char* network;
  int64_t batch, side, in, out, taps, stride = 1, groups = 1;
  bool transposed = false;
};

constexpr Convolution kConvolutions[] = {
    {"resnet50", 8, 224, 3, 64, 7, 2},
    {"resnet50", 8, 56, 64, 64, 1},
    {"resnet50", 8, 56, 64, 64, 3},
    {"resnet50", 8, 56, 64, 256, 1},
    {"resnet50", 8, 56, 256, 64, 1},
    {"resnet50", 8, 56, 128, 128, 3, 2},
    {"resnet50", 8, 56, 256, 512, 1, 2},
    {"resnet50", 8, 28, 128, 128, 3},
    {"resnet50", 8, 28, 128, 512, 1},
    {"resnet50", 8, 28, 256, 256, 3, 2},
    {"resnet50", 8, 14, 256, 256, 3},
    {"resnet50", 8, 14, 1024, 256, 1},
    {"resnet50", 8, 14, 512, 512, 3, 2},
    {"resnet50", 8, 14, 1024, 2048, 1, 2},
    {"resnet50", 8, 7, 512, 512, 3},
    {"resnet50", 8, 7, 512, 2048, 1},
    {"resnet50", 1, 7, 512, 512, 3},
    {"mobilenetv2", 8, 224, 3, 32, 3, 2},
    {"mobilenetv2", 8, 112, 32, 32, 3, 1, 32},
    {"mobilenetv2", 8, 112, 32, 16, 1},
    {"mobilenetv2", 8, 112, 16, 96, 1},
    {"mobilenetv2", 8, 112, 96, 96, 3, 2, 96},
    {"mobilenetv2", 8, 56, 144, 144, 3, 1, 144},
    {"mobilenetv2", 8, 56, 144, 24, 1},
    {"mobilenetv2", 8, 28, 192, 192, 3, 2, 192},
    {"mobilenetv2", 8, 14, 384, 384, 3, 1, 384},
    {"mobilenetv2", 8, 14, 96, 576, 1},
    {"mobilenetv2", 8, 7, 960, 960, 3, 1, 960},
    {"mobilenetv2", 8, 7, 960, 160, 1},
    {"mobilenetv2", 1, 7, 320, 1280, 1},
    {"unet", 1, 128, 1, 64, 3},
    {"unet", 1, 128, 64, 64, 3},
    {"unet", 1, 64, 64, 128, 3},
    {"unet", 1, 32, 256, 256, 3},
    {"unet", 1, 16, 512, 512, 3},
    {"unet", 1, 8, 512, 1024, 3},
    {"unet", 1, 8, 1024, 512, 2, 2, 1, true},
    {"unet", 1, 64, 128, 64, 2, 2, 1, true},
    {"unet", 1, 64, 256, 128, 3},
    {"unet", 1, 128, 64, 2, 1},
};

/// `batch` products of m by k and k by n. As in a linear layer, the second operand may be stored as n by k.
struct Product {
  const char* network;
  int64_t m, n, k;
  bool transposed = true;
  int64_t batch = 1;
};

// A convolutional network's products are its classifier and its layers' im2col matrices.
constexpr Product kProducts[] = {
    {"gpt2", 512, 2304, 768},
    {"gpt2", 512, 768, 768},
    {"gpt2", 512, 3072, 768},
    {"gpt2", 512, 768, 3072},
    {"gpt2", 512, 2304, 768, false},
    {"gpt2", 512, 768, 3072, false},
    {"gpt2", 64, 3072, 768},
    {"gpt2", 64, 768, 3072, false},
    {"gpt2", 32, 50257, 768},
    {"gpt2", 8, 2304, 768},
    {"gpt2", 8, 768, 3072, false},
    {"gpt2", 1, 3072, 768},
    {"gpt2", 1, 3072, 768, false},
    {"gpt2", 1, 50257, 768},
    {"gpt2", 512, 512, 64, true, 12},
    {"gpt2", 512, 64, 512, false, 12},
    {"gpt2", 128, 128, 64, true, 48},
    {"gpt2", 1, 1024, 64, true, 12},
    {"resnet50", 32, 1000, 2048},
    {"resnet50", 1, 1000, 2048},
    {"resnet50", 64, 12544, 147, false},
    {"resnet50", 64, 3136, 576, false},
    {"resnet50", 256, 3136, 64, false},
    {"resnet50", 128, 784, 1152, false},
    {"resnet50", 256, 196, 2304, false},
    {"resnet50", 1024, 196, 256, false},
    {"resnet50", 512, 49, 4608, false},
    {"resnet50", 392, 2048, 512},
    {"mobilenetv2", 32, 1000, 1280},
    {"mobilenetv2", 12544, 32, 27},
    {"mobilenetv2", 12544, 96, 16},
    {"mobilenetv2", 3136, 24, 144},
    {"mobilenetv2", 192, 784, 32, false},
    {"mobilenetv2", 196, 96, 576},
    {"mobilenetv2", 160, 49, 960, false},
    {"unet", 64, 16384, 576, false},
    {"unet", 128, 4096, 1152, false},
    {"unet", 1024, 256, 2304},
    {"unet", 1024, 64, 4608, false},
    {"unet", 2, 16384, 64, false},
};

using Shape = std::vector<int64_t>;
using Op = std::function<Tensor(const Tensor&, const Tensor&)>;

void add(const std::string& name, const Shape& first, const Shape& second, const Op& op) {
  const auto forward = [=](benchmark::State& state) {
    const Tensor a = torch::rand(first), b = torch::rand(second);
    op(a, b);
    while (state.KeepRunning()) op(a, b);
  };
  const auto backward = [=](benchmark::State& state) {
    const std::vector<Tensor> inputs{torch::rand(first).requires_grad_(), torch::rand(second).requires_grad_()};
    const std::vector<Tensor> outputs{op(inputs[0], inputs[1])}, seeds{torch::rand_like(outputs[0])};
    torch::autograd::grad(outputs, inputs, seeds, /*retain_graph=*/true);
    while (state.KeepRunning()) torch::autograd::grad(outputs, inputs, seeds, /*retain_graph=*/true);
  };
  benchmark::RegisterBenchmark((name + "/forward").c_str(), forward)->Unit(benchmark::kMillisecond)->UseRealTime();
  benchmark::RegisterBenchmark((name + "/backward").c_str(), backward)->Unit(benchmark::kMillisecond)->UseRealTime();
}

std::string joined(const Shape& sizes) {
  std::string text;
  for (const int64_t size : sizes) text.append(text.empty() ? "" : "x").append(std::to_string(size));
  return text;
}

void add(const Convolution& c) {
  const Shape image{c.batch, c.in, c.side, c.side};
  const Shape weight =
      c.transposed ? Shape{c.in, c.out, c.taps, c.taps} : Shape{c.out, c.in / c.groups, c.taps, c.taps};
  std::string name = c.transposed ? "convolution/transposed/" : "convolution/";
  name.append(c.network).append("/").append(joined(image)).append("/").append(joined(weight));
  add(name.append("/stride").append(std::to_string(c.stride)), image, weight, [c](const Tensor& x, const Tensor& w) {
    return c.transposed ? torch::conv_transpose2d(x, w, {}, c.stride)
                        : torch::conv2d(x, w, {}, c.stride, c.taps / 2, 1, c.groups);
  });
}

void add(const Product& p) {
  Shape left{p.m, p.k}, right = p.transposed ? Shape{p.n, p.k} : Shape{p.k, p.n};
  if (p.batch > 1) left.insert(left.begin(), p.batch), right.insert(right.begin(), p.batch);
  std::string name = "product/";
  name.append(p.network).append("/").append(joined(left)).append("/").append(joined(right));
  add(name.append(p.transposed ? "T" : ""), left, right,
      [p](const Tensor& a, const Tensor& b) { return a.matmul(p.transposed ? b.transpose(-1, -2) : b); });
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  for (const Convolution& convolution : kConvolutions) add(convolution);
  for (const Product& product : kProducts) add(product);
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
