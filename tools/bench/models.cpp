// Training steps of GPT-2 and ResNet-50 under bfloat16 autocast, at sizes that fill a GPU. models.py has the same in
// PyTorch, with the same flags, weights and inputs. The last line has the first loss and gradient norm, the last loss,
// the median milliseconds of a step, those of its three phases, and the peak of the device's memory.
#include <torch/torch.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <memory>

namespace nn = torch::nn;
namespace F = torch::nn::functional;
using torch::Tensor;

namespace {

struct Flags {
  std::string device = "cuda";
  int steps = 10;
  struct {
    int64_t batch = 16, length = 1024, layers = 12, width = 768, heads = 12, words = 50304;
  } gpt2;
  struct {
    int64_t batch = 256, side = 224, width = 64, classes = 1000;
    std::vector<int> blocks = {3, 4, 6, 3};
  } resnet;
};

// Numbers that no library's generator decides, made on the device.
class Noise {
 public:
  explicit Noise(torch::Device device) : device_(device) {}

  Tensor below(int64_t bound, torch::IntArrayRef sizes) { return hashes(sizes).remainder(bound); }
  Tensor uniform(double deviation, torch::IntArrayRef sizes) {
    return hashes(sizes).to(torch::kFloat).mul(2.0 / kPrime).sub(1).mul(deviation * std::sqrt(3.0));
  }

 private:
  static constexpr int64_t kPrime = 2147483647;

  Tensor hashes(torch::IntArrayRef sizes) {
    int64_t count = 1;
    for (const int64_t size : sizes) count *= size;
    Tensor hash = torch::arange(count, torch::dtype(torch::kLong).device(device_)).mul(48271).remainder(kPrime);
    for (int round = 0; round < 2; ++round) hash = hash.mul(hash).add(++draws_ * 1000003).remainder(kPrime);
    return hash.view(sizes);
  }

  torch::Device device_;
  int64_t draws_ = 0;
};

struct Task {
  std::shared_ptr<nn::Module> model;
  std::function<Tensor()> loss;
  std::unique_ptr<torch::optim::Optimizer> optimizer;
  bool clips;
};

struct TransformerBlockImpl : nn::Module {
  TransformerBlockImpl(int64_t width, int64_t heads)
      : heads(heads),
        norm1(register_module("norm1", nn::LayerNorm(nn::LayerNormOptions({width})))),
        norm2(register_module("norm2", nn::LayerNorm(nn::LayerNormOptions({width})))),
        qkv(register_module("qkv", nn::Linear(width, 3 * width))),
        out(register_module("out", nn::Linear(width, width))),
        up(register_module("up", nn::Linear(width, 4 * width))),
        down(register_module("down", nn::Linear(4 * width, width))) {}

  Tensor forward(Tensor x) {
    auto parts = qkv(norm1(x)).split(x.size(2), 2);
    for (Tensor& part : parts) part = part.view({x.size(0), x.size(1), heads, -1}).transpose(1, 2);
    const Tensor mixed = torch::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0.0, true);
    x = x + out(mixed.transpose(1, 2).reshape(x.sizes()));
    return x + down(torch::gelu(up(norm2(x)), "tanh"));
  }

  int64_t heads;
  nn::LayerNorm norm1, norm2;
  nn::Linear qkv, out, up, down;
};
TORCH_MODULE(TransformerBlock);

// Matrices get noise, and biases zeros. The norms keep their scales.
void initialize(nn::Module& model, Noise& noise, const std::function<double(const Tensor&)>& deviation_of) {
  const torch::NoGradGuard no_grad;
  for (const auto& item : model.named_parameters()) {
    if (item->dim() > 1) item->copy_(noise.uniform(deviation_of(*item), item->sizes()));
    if (item.key().ends_with("bias")) item->zero_();
  }
}

Task gpt2(const Flags& flags, torch::Device device) {
  const auto& size = flags.gpt2;
  const auto model = std::make_shared<nn::Module>();
  nn::Embedding words = model->register_module("words", nn::Embedding(size.words, size.width));
  nn::Embedding places = model->register_module("places", nn::Embedding(size.length, size.width));
  nn::Sequential body = model->register_module("body", nn::Sequential());
  for (int64_t layer = 0; layer < size.layers; ++layer) body->push_back(TransformerBlock(size.width, size.heads));
  body->push_back(nn::LayerNorm(nn::LayerNormOptions({size.width})));
  model->to(device);

  Noise noise(device);
  initialize(*model, noise, [](const Tensor&) { return 0.02; });
  const Tensor tokens = noise.below(size.words, {size.batch, size.length});
  const Tensor targets = noise.below(size.words, {size.batch * size.length});
  const auto loss = [=]() mutable {
    const Tensor x = words(tokens) + places(torch::arange(tokens.size(1), tokens.options()));
    return F::cross_entropy(F::linear(body->forward(x), words->weight).flatten(0, 1), targets);
  };
  return {model, loss, std::make_unique<torch::optim::AdamW>(model->parameters(), 1e-4), true};
}

void push_convolution(nn::Sequential& to, int64_t in, int64_t out, int64_t kernel, int64_t stride, bool rectifies) {
  to->push_back(nn::Conv2d(nn::Conv2dOptions(in, out, kernel).stride(stride).padding(kernel / 2).bias(false)));
  to->push_back(nn::BatchNorm2d(out));
  if (rectifies) to->push_back(nn::ReLU(nn::ReLUOptions().inplace(true)));
}

struct BottleneckImpl : nn::Module {
  BottleneckImpl(int64_t in, int64_t width, int64_t stride) {
    push_convolution(body, in, width, 1, 1, true);
    push_convolution(body, width, width, 3, stride, true);
    push_convolution(body, width, 4 * width, 1, 1, false);
    // At a scale of one, the first gradients explode, and rounding decides their norm.
    body->at<nn::BatchNorm2dImpl>(body->size() - 1).weight.detach().fill_(0.1);
    if (stride != 1 || in != 4 * width) push_convolution(shortcut, in, 4 * width, 1, stride, false);
    register_module("body", body), register_module("shortcut", shortcut);
  }

  Tensor forward(const Tensor& x) {
    return (body->forward(x) + (shortcut->is_empty() ? x : shortcut->forward(x))).relu_();
  }

  nn::Sequential body, shortcut;
};
TORCH_MODULE(Bottleneck);

Task resnet50(const Flags& flags, torch::Device device) {
  const auto& size = flags.resnet;
  nn::Sequential model;
  push_convolution(model, 3, size.width, 7, 2, true);
  model->push_back(nn::MaxPool2d(nn::MaxPool2dOptions(3).stride(2).padding(1)));
  int64_t channels = size.width;
  for (size_t stage = 0; stage < size.blocks.size(); ++stage)
    for (int block = 0; block < size.blocks[stage]; ++block) {
      model->push_back(Bottleneck(channels, size.width << stage, stage > 0 && block == 0 ? 2 : 1));
      channels = 4 * size.width << stage;
    }
  model->push_back(nn::AdaptiveAvgPool2d(1));
  model->push_back(nn::Flatten());
  model->push_back(nn::Linear(channels, size.classes));
  model->to(device);
  for (const Tensor& weight : model->parameters())
    if (weight.dim() == 4) weight.set_data(weight.detach().contiguous(torch::MemoryFormat::ChannelsLast));

  Noise noise(device);
  initialize(*model, noise, [](const Tensor& weight) { return std::sqrt(2.0 * weight.size(0) / weight.numel()); });
  const Tensor images =
      noise.uniform(1, {size.batch, 3, size.side, size.side}).contiguous(torch::MemoryFormat::ChannelsLast);
  const Tensor labels = noise.below(size.classes, {size.batch});
  return {model.ptr(), [=]() mutable { return F::cross_entropy(model->forward(images), labels); },
          std::make_unique<torch::optim::SGD>(model->parameters(), torch::optim::SGDOptions(0.01).momentum(0.9)),
          false};
}

void measure(const Task& task, torch::Device device, int steps) {
  const std::vector<Tensor> parameters = task.model->parameters();
  Tensor loss;
  const auto forward = [&] {
    task.optimizer->zero_grad();
    const torch::AutocastGuard autocast(torch::kBFloat16);
    loss = task.loss();
  };
  const auto backward = [&] { loss.backward(); };
  const auto update = [&] {
    if (task.clips) nn::utils::clip_grad_norm_(parameters, 1);
    task.optimizer->step();
  };
  const auto milliseconds = [&](const std::function<void()>& work) {
    const auto start = std::chrono::steady_clock::now();
    work(), torch::synchronize(device);
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  };

  forward(), backward();
  const double first_loss = loss.item<double>();
  double squares = 0;
  for (const Tensor& parameter : parameters) squares += parameter.grad().square().sum().item<double>();
  milliseconds(update);

  torch::reset_peak_memory(device);
  std::vector<double> times;
  for (int step = 1; step <= steps; ++step) {
    times.push_back(milliseconds([&] { forward(), backward(), update(); }));
    std::printf("step %d: %.2f ms, loss %.5g\n", step, times.back(), loss.item<double>());
    std::fflush(stdout);
  }
  std::sort(times.begin(), times.end());
  const double phases[] = {milliseconds(forward), milliseconds(backward), milliseconds(update)};
  std::printf("loss=%.7g gradient=%.7g last_loss=%.7g step=%.3f forward=%.3f backward=%.3f update=%.3f MiB=%.0f\n",
              first_loss, std::sqrt(squares), loss.item<double>(), times[steps / 2], phases[0], phases[1], phases[2],
              static_cast<double>(torch::memory_stats(device).peak) / (1 << 20));
}

}  // namespace

int main(int argc, char** argv) try {
  Flags flags;
  CLI::App app("Times a training step under bfloat16 autocast.");
  app.option_defaults()->always_capture_default();
  app.require_subcommand(1)->fallthrough();
  app.add_option("--device", flags.device);
  const auto add_size = [](CLI::App* to, const char* name, auto& size) {
    to->add_option(name, size)->check(CLI::PositiveNumber);
  };
  add_size(&app, "--steps", flags.steps);

  CLI::App* const text = app.add_subcommand("gpt2", "GPT-2, with AdamW and clipping");
  add_size(text, "--batch", flags.gpt2.batch), add_size(text, "--length", flags.gpt2.length);
  add_size(text, "--layers", flags.gpt2.layers), add_size(text, "--width", flags.gpt2.width);
  add_size(text, "--heads", flags.gpt2.heads), add_size(text, "--words", flags.gpt2.words);
  CLI::App* const images = app.add_subcommand("resnet50", "ResNet-50, with channels last and SGD");
  add_size(images, "--batch", flags.resnet.batch), add_size(images, "--side", flags.resnet.side);
  add_size(images, "--blocks", flags.resnet.blocks), add_size(images, "--width", flags.resnet.width);
  add_size(images, "--classes", flags.resnet.classes);
  CLI11_PARSE(app, argc, argv);

  const torch::Device device(flags.device);
  measure(text->parsed() ? gpt2(flags, device) : resnet50(flags, device), device, flags.steps);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
