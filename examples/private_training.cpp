// Differentially private training (DP-SGD): each example's gradient is clipped by itself, and their sum gets noise.
// vmap gives all those gradients in one pass. The privacy that the noise buys is not accounted for here.
#include <torch/torch.h>

#include <CLI/CLI.hpp>

namespace F = torch::nn::functional;
namespace nn = torch::nn;
using torch::Tensor;

/// Points of the plane, labelled by whether they lie inside a circle.
std::pair<Tensor, Tensor> draw_points(int64_t count, torch::Device device) {
  const Tensor points = torch::randn({count, 2}, device);
  return {points, points.norm(2, 1).lt(1.2).to(torch::kLong)};
}

int main(int argc, char** argv) try {
  int64_t steps = 300, batch = 256;
  double bound = 1, noise = 1;
  std::string device_name = "cpu";
  CLI::App app("A classifier that is trained with clipped and noisy gradients");
  app.option_defaults()->always_capture_default();
  app.add_option("--steps", steps)->check(CLI::PositiveNumber);
  app.add_option("--batch", batch)->check(CLI::PositiveNumber);
  app.add_option("--bound", bound, "The largest norm of one example's gradient")->check(CLI::PositiveNumber);
  app.add_option("--noise", noise, "Its deviation, in bounds")->check(CLI::NonNegativeNumber);
  app.add_option("--device", device_name, "cpu, cuda, cuda:N or sim");
  CLI11_PARSE(app, argc, argv);

  const torch::Device device(device_name);
  torch::manual_seed(1);
  nn::Sequential net(nn::Linear(2, 32), nn::Tanh(), nn::Linear(32, 2));
  net->to(device);
  const std::vector<Tensor> parameters = net->parameters();
  torch::optim::Adam optimizer(parameters, 0.02);

  // This is written for one example.
  const auto clipped_gradient = [&](const Tensor& point, const Tensor& label) {
    std::vector<Tensor> grads = torch::autograd::grad({F::cross_entropy(net(point), label)}, parameters), norms;
    for (const Tensor& grad : grads) norms.push_back(grad.norm());
    const Tensor scale = bound / torch::stack(norms).norm().clamp_min(bound);
    for (Tensor& grad : grads) grad = grad * scale;
    return grads;
  };

  for (int64_t step = 0; step < steps; ++step) {
    const auto [points, labels] = draw_points(batch, device);
    const std::vector<Tensor> grads = torch::func::vmap(clipped_gradient)(points, labels);
    for (size_t i = 0; i < grads.size(); ++i)
      parameters[i].mutable_grad() = (grads[i].sum(0) + noise * bound * torch::randn_like(parameters[i])) / batch;
    optimizer.step();
  }

  const auto [points, labels] = draw_points(4096, device);
  std::cout << "accuracy " << net(points).argmax(1).eq(labels).to(torch::kFloat).mean().item<double>() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
