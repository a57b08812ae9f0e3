// A Wasserstein GAN with a gradient penalty. It learns to draw Fashion-MNIST, and writes a sheet of samples as a PGM.
#include <torch/torch.h>

#include <CLI/CLI.hpp>
#include <fstream>

namespace nn = torch::nn;
using torch::Tensor;

constexpr int64_t kNoise = 64, kSide = 28, kSheet = 8;

nn::Sequential make_generator(int64_t width) {
  const auto doubling = [](int64_t in, int64_t out) {
    return nn::ConvTranspose2d(nn::ConvTranspose2dOptions(in, out, 4).stride(2).padding(1));
  };
  return nn::Sequential(nn::Linear(kNoise, 2 * width * 7 * 7), nn::Unflatten(nn::UnflattenOptions(1, {-1, 7, 7})),
                        nn::BatchNorm2d(2 * width), nn::ReLU(), doubling(2 * width, width), nn::BatchNorm2d(width),
                        nn::ReLU(), doubling(width, 1), nn::Sigmoid());
}

/// It has no batch norm, since the penalty is about each image on its own.
nn::Sequential make_critic(int64_t width) {
  const auto halving = [](int64_t in, int64_t out) {
    return nn::Sequential(nn::Conv2d(nn::Conv2dOptions(in, out, 4).stride(2).padding(1)),
                          nn::LeakyReLU(nn::LeakyReLUOptions().negative_slope(0.2)));
  };
  return nn::Sequential(halving(1, width), halving(width, 2 * width), nn::Flatten(), nn::Linear(2 * width * 7 * 7, 1));
}

/// How far the critic's slope is from 1, at random points between real and fake images.
Tensor gradient_penalty(nn::Sequential& critic, const Tensor& real, const Tensor& fake) {
  const Tensor between = real.lerp(fake, torch::rand({real.size(0), 1, 1, 1}, real.device())).requires_grad_();
  const Tensor slope =
      torch::autograd::grad({critic(between).sum()}, {between}, {}, /*retain_graph=*/true, /*create_graph=*/true)[0];
  return (slope.flatten(1).norm(2, 1) - 1).square().mean();
}

void descend(torch::optim::Optimizer& optimizer, const Tensor& loss) {
  optimizer.zero_grad();
  loss.backward({}, {}, /*create_graph=*/false, optimizer.param_groups()[0].params());
  optimizer.step();
}

void write_sheet(std::ofstream& file, nn::Sequential& generator, torch::Device device) {
  const torch::NoGradGuard no_grad;
  generator->eval();
  const Tensor tiles = generator(torch::randn({kSheet * kSheet, kNoise}, device)).view({kSheet, kSheet, kSide, kSide});
  const Tensor pixels = (255 * tiles.transpose(1, 2)).round().to(torch::kCPU, torch::kByte).contiguous();
  file << "P5\n" << kSheet * kSide << ' ' << kSheet * kSide << "\n255\n";
  file.write(static_cast<const char*>(pixels.data_ptr()), pixels.numel()).flush();
}

int main(int argc, char** argv) try {
  std::string folder = "/usr/share/datasets/fashion-mnist", output = "samples.pgm", device_name = "cpu";
  int64_t steps = 2000, critic_steps = 3, batch_size = 64, width = 32;
  uint64_t seed = 1;
  CLI::App app("A WGAN-GP on Fashion-MNIST");
  app.option_defaults()->always_capture_default();
  app.add_option("--data", folder, "The folder of the IDX files");
  app.add_option("--output", output, "The picture to write");
  app.add_option("--steps", steps, "The generator's steps")->check(CLI::PositiveNumber);
  app.add_option("--critic-steps", critic_steps, "The critic's steps for each of those")->check(CLI::PositiveNumber);
  app.add_option("--batch-size", batch_size)->check(CLI::PositiveNumber);
  app.add_option("--width", width)->check(CLI::PositiveNumber);
  app.add_option("--seed", seed);
  app.add_option("--device", device_name, "cpu, cuda, cuda:N or sim");
  CLI11_PARSE(app, argc, argv);

  const torch::Device device(device_name);
  const Tensor images = torch::data::datasets::MNIST(folder).images().to(device);
  std::ofstream file(output, std::ios::binary);
  TORCH_CHECK(file, "cannot write ", output);

  torch::manual_seed(seed);
  nn::Sequential generator = make_generator(width), critic = make_critic(width);
  generator->to(device), critic->to(device);
  const auto adam = torch::optim::AdamOptions(1e-3).betas({0.5, 0.9});
  torch::optim::Adam generator_optimizer(generator->parameters(), adam), critic_optimizer(critic->parameters(), adam);
  const auto draw = [&] { return generator(torch::randn({batch_size, kNoise}, device)); };

  torch::logging::ProgressBar progress(torch::logging::ProgressBarOptions(steps).unit("steps"));
  for (int64_t step = 0; step < steps; ++step) {
    Tensor distance;
    for (int64_t i = 0; i < critic_steps; ++i) {
      const Tensor chosen = torch::randint(images.size(0), {batch_size}, torch::dtype(torch::kLong).device(device));
      const Tensor real = images.index_select(0, chosen), fake = draw().detach();
      distance = critic(real).mean() - critic(fake).mean();
      descend(critic_optimizer, 10 * gradient_penalty(critic, real, fake) - distance);
    }
    descend(generator_optimizer, -critic(draw()).mean());
    progress.advance(1, {{"distance", distance.item<double>()}});
  }
  progress.finish();

  write_sheet(file, generator, device);
  TORCH_CHECK(file, "cannot write ", output);
  std::cout << "wrote " << output << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
