// A Fourier neural operator (Li et al., 2021) learns where Burgers' equation, u_t + u u_x = v u_xx on a circle, takes a
// wave in one unit of time. Its weights belong to frequencies and not to points, so it also works on a finer grid than
// it was trained on.
#include <torch/torch.h>

#include <CLI/CLI.hpp>
#include <numbers>

namespace fft = torch::fft;
namespace nn = torch::nn;
using std::numbers::pi;
using torch::Tensor;

constexpr double kViscosity = 0.02;

/// Smooth random waves, `[count, points]`.
Tensor random_waves(int64_t count, int64_t points, torch::Device device) {
  const Tensor frequencies = fft::rfftfreq(points, 1.0 / static_cast<double>(points), device);
  const Tensor spectra = torch::randn({count, points / 2 + 1}, torch::dtype(torch::kComplexFloat).device(device));
  return fft::irfft(spectra * (frequencies > 0) / (frequencies.square() + 2), points, -1, "forward");
}

/// By Heun's method on the spectrum, with the diffusion solved exactly.
Tensor simulate(const Tensor& waves) {
  const int64_t points = waves.size(-1), steps = 2 * points;
  const double dt = 1.0 / static_cast<double>(steps);
  const Tensor k = 2 * pi * fft::rfftfreq(points, 1.0 / static_cast<double>(points), waves.options());
  const Tensor decay = (-kViscosity * dt * k.square()).exp(), slope = k * c10::complex<double>(0, -dt / 2);
  const auto advection = [&](const Tensor& spectra) { return slope * fft::rfft(fft::irfft(spectra, points).square()); };
  Tensor spectra = fft::rfft(waves);
  for (int64_t step = 0; step < steps; ++step) {
    const Tensor first = advection(spectra);
    spectra = decay * (spectra + first / 2) + advection(decay * (spectra + first)) / 2;
  }
  return fft::irfft(spectra, points);
}

/// Mixes the channels of `[batch, points, channels]` at each point, and at each of the lowest frequencies.
struct FourierLayer : nn::Module {
  FourierLayer(int64_t width, int64_t modes)
      : local(register_module("local", nn::Linear(width, width))),
        weight(register_parameter("weight", torch::randn({modes, width, width}, torch::kComplexFloat) / width)) {}

  Tensor forward(const Tensor& x) {
    const Tensor low = fft::rfft(x, std::nullopt, 1).narrow(1, 0, weight.size(0));
    return torch::gelu(local(x) + fft::irfft(torch::einsum("bki,kio->bko", {low, weight}), x.size(1), 1));
  }

  nn::Linear local;
  Tensor weight;
};

int main(int argc, char** argv) try {
  int64_t steps = 500, examples = 512, batch_size = 32, points = 128, width = 32, modes = 12;
  uint64_t seed = 1;
  std::string device_name = "cpu";
  CLI::App app("Burgers' equation, learned by a Fourier neural operator");
  app.option_defaults()->always_capture_default();
  app.add_option("--steps", steps)->check(CLI::PositiveNumber);
  app.add_option("--examples", examples, "How many waves to simulate for training")->check(CLI::PositiveNumber);
  app.add_option("--batch-size", batch_size)->check(CLI::PositiveNumber);
  app.add_option("--points", points, "The training grid")->check(CLI::PositiveNumber);
  app.add_option("--width", width)->check(CLI::PositiveNumber);
  app.add_option("--modes", modes, "How many frequencies have weights")->check(CLI::PositiveNumber);
  app.add_option("--seed", seed);
  app.add_option("--device", device_name, "cpu, cuda, cuda:N or sim");
  CLI11_PARSE(app, argc, argv);

  const torch::Device device(device_name);
  torch::manual_seed(seed);
  const Tensor before = random_waves(examples, points, device), after = simulate(before);
  nn::Sequential net(nn::Linear(1, width));
  for (int layer = 0; layer < 3; ++layer) net->push_back(std::make_shared<FourierLayer>(width, modes));
  net->push_back(nn::Linear(width, 1));
  net->to(device);
  const auto relative_error = [&](const Tensor& from, const Tensor& to) {
    return ((net(from.unsqueeze(-1)).squeeze(-1) - to).norm(2, 1) / to.norm(2, 1)).mean();
  };

  torch::optim::Adam optimizer(net->parameters(), 3e-3);
  torch::optim::StepLR schedule(optimizer, steps / 5 + 1, 0.5);
  for (int64_t step = 1; step <= steps; ++step) {
    const Tensor batch = torch::randint(examples, {batch_size});
    const Tensor loss = relative_error(before.index_select(0, batch), after.index_select(0, batch));
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    schedule.step();
    if (step % 100 == 0 || step == steps)
      std::printf("step %4d  loss %.4f\n", static_cast<int>(step), loss.item<double>());
  }

  const torch::NoGradGuard no_grad;
  for (const int64_t grid : {points, 4 * points}) {
    const Tensor unseen = random_waves(batch_size, grid, device);
    std::printf("new waves on %4d points  relative error %.4f\n", static_cast<int>(grid),
                relative_error(unseen, simulate(unseen)).item<double>());
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
