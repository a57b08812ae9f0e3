// Trains an Inception network with an L1 penalty on its input gradient, so every step differentiates a backward pass.
// The task is made up: which quarter of a noisy image is brighter?
#include <torch/torch.h>

#include <CLI/CLI.hpp>

namespace nn = torch::nn;
using torch::Tensor;

constexpr int64_t kSide = 16, kClasses = 4;

nn::Sequential unit(int64_t in, int64_t out, int64_t kernel) {
  return nn::Sequential(nn::Conv2d(nn::Conv2dOptions(in, out, kernel).padding(torch::kSame)),
                        nn::PReLU(nn::PReLUOptions().num_parameters(out)));
}

/// Four branches that see different distances, side by side.
struct InceptionImpl : nn::Module {
  InceptionImpl(int64_t in, int64_t each) {
    branches->push_back(unit(in, each, 1));
    branches->push_back(nn::Sequential(unit(in, each, 1), unit(each, each, 3)));
    branches->push_back(nn::Sequential(unit(in, each, 1), unit(each, each, 5)));
    branches->push_back(nn::Sequential(unit(in, each, 1), nn::ZeroPad2d(nn::ZeroPad2dOptions({0, 1, 0, 1})),
                                       nn::AvgPool2d(nn::AvgPool2dOptions(2).stride(1))));
  }

  Tensor forward(const Tensor& x) {
    std::vector<Tensor> parts;
    for (const auto& branch : *branches) parts.push_back(branch->as<nn::Sequential>()->forward(x));
    return torch::cat(parts, 1);
  }

  nn::ModuleList branches = register_module("branches", nn::ModuleList());
};
TORCH_MODULE(Inception);

Tensor images_of(const Tensor& labels) {
  const Tensor quarters = torch::one_hot(labels, kClasses).to(torch::kFloat).view({-1, 1, 2, 2});
  const Tensor signal = torch::upsample_nearest2d(quarters, {kSide, kSide});
  return 0.5 * signal + torch::randn_like(signal);
}

int main(int argc, char** argv) try {
  int64_t steps = 300, batch_size = 32;
  double strength = 0.1;
  uint64_t seed = 1;
  std::string device_name = "cpu";
  CLI::App app("An Inception network with a penalty on its input gradient");
  app.option_defaults()->always_capture_default();
  app.add_option("--steps", steps)->check(CLI::PositiveNumber);
  app.add_option("--batch-size", batch_size)->check(CLI::PositiveNumber);
  app.add_option("--penalty", strength, "The penalty's weight")->check(CLI::NonNegativeNumber);
  app.add_option("--seed", seed);
  app.add_option("--device", device_name, "cpu, cuda, cuda:N or sim");
  CLI11_PARSE(app, argc, argv);

  const torch::Device device(device_name);
  torch::manual_seed(seed);
  nn::Sequential net(unit(1, 8, 3), Inception(8, 4), nn::AvgPool2d(2), Inception(16, 8), nn::AvgPool2d(2),
                     nn::Flatten(), nn::Linear(32 * (kSide / 4) * (kSide / 4), kClasses));
  net->to(device);
  torch::optim::Adam optimizer(net->parameters(), 3e-3);

  for (int64_t step = 1; step <= steps; ++step) {
    const Tensor labels = torch::randint(kClasses, {batch_size}, torch::dtype(torch::kLong).device(device));
    const Tensor images = images_of(labels).requires_grad_();
    const Tensor scores = net(images), loss = nn::functional::cross_entropy(scores, labels);
    const Tensor slope = torch::autograd::grad({loss}, {images}, {}, /*retain_graph=*/true, /*create_graph=*/true)[0];
    const Tensor penalty = slope.abs().sum();

    optimizer.zero_grad();
    (loss + strength * penalty).backward();
    optimizer.step();
    if (step % 50 == 0 || step == steps)
      std::printf("step %4d  loss %.4f  input gradient %.4f  accuracy %.0f%%\n", static_cast<int>(step),
                  loss.item<double>(), penalty.item<double>(),
                  100 * scores.argmax(1).eq(labels).to(torch::kFloat).mean().item<double>());
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
