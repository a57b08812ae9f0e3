// A physics-informed network: it learns u(x, t) from the heat equation u_t = k u_xx and the values at the edges alone.
// The loss holds second derivatives of the network, so each step takes third ones.
#include <torch/torch.h>

#include <CLI/CLI.hpp>
#include <numbers>

namespace nn = torch::nn;
using std::numbers::pi;
using torch::Tensor;

constexpr double kConductivity = 0.1;

/// A sine that fades. Training sees it only at t = 0, x = 0 and x = 1.
Tensor exact(const Tensor& x, const Tensor& t) { return (pi * x).sin() * (-kConductivity * pi * pi * t).exp(); }

/// Each element of `y` depends on the same element of `x` alone, so one backward pass gives all the derivatives.
Tensor derivative(const Tensor& y, const Tensor& x) {
  return torch::autograd::grad({y.sum()}, {x}, {}, /*retain_graph=*/true, /*create_graph=*/true)[0];
}

int main(int argc, char** argv) try {
  int64_t steps = 25, points = 512, width = 20;
  uint64_t seed = 1;
  std::string device_name = "cpu";
  CLI::App app("The heat equation, solved by a network and LBFGS");
  app.option_defaults()->always_capture_default();
  app.add_option("--steps", steps, "Each is up to 20 iterations of LBFGS")->check(CLI::PositiveNumber);
  app.add_option("--points", points, "Where the equation is enforced")->check(CLI::PositiveNumber);
  app.add_option("--width", width)->check(CLI::PositiveNumber);
  app.add_option("--seed", seed);
  app.add_option("--device", device_name, "cpu, cuda, cuda:N or sim");
  CLI11_PARSE(app, argc, argv);

  const torch::TensorOptions doubles = torch::dtype(torch::kDouble).device(device_name);
  torch::manual_seed(seed);
  nn::Sequential net(nn::Linear(2, width), nn::Tanh(), nn::Linear(width, width), nn::Tanh(), nn::Linear(width, 1));
  net->to(doubles.device(), torch::kDouble);
  const auto u = [&](const Tensor& x, const Tensor& t) { return net(torch::stack({x, t}, -1)).squeeze(-1); };

  const Tensor x = torch::rand({points}, doubles).requires_grad_(), t = torch::rand_like(x).requires_grad_();
  const Tensor side = torch::linspace(0, 1, 32, doubles), zero = torch::zeros_like(side);
  const Tensor edge_x = torch::cat({side, zero, zero + 1}), edge_t = torch::cat({zero, side, side});
  const std::vector<Tensor> grid = torch::meshgrid({side, side});

  torch::optim::LBFGS optimizer(net->parameters(),
                                torch::optim::LBFGSOptions().line_search_fn("strong_wolfe").tolerance_change(1e-14));
  const auto closure = [&] {
    optimizer.zero_grad();
    const Tensor inside = u(x, t);
    const Tensor residual = derivative(inside, t) - kConductivity * derivative(derivative(inside, x), x);
    const Tensor loss = residual.square().mean() + torch::mse_loss(u(edge_x, edge_t), exact(edge_x, edge_t));
    loss.backward({}, {}, /*create_graph=*/false, net->parameters());
    return loss;
  };
  for (int64_t step = 1; step <= steps; ++step) {
    const Tensor loss = optimizer.step(closure);
    if (step % 5 == 0 || step == steps)
      std::printf("step %3d  loss %.2e  largest error %.2e\n", static_cast<int>(step), loss.item<double>(),
                  (u(grid[0], grid[1]) - exact(grid[0], grid[1])).abs().max().item<double>());
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
