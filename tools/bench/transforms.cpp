// The function transforms, and the loops that they replace. Each line is a name and a median in milliseconds.
// compare_transforms.py sets them beside torch.func and JAX.
#include <torch/torch.h>

#include <chrono>

namespace {

namespace F = torch::nn::functional;
namespace func = torch::func;
namespace nn = torch::nn;
using torch::Tensor;
using torch::autograd::variable_list;

void report(const std::string& name, const std::function<void()>& step) {
  using Clock = std::chrono::steady_clock;
  step();
  std::vector<double> times;
  for (const auto first = Clock::now(); times.size() < 5 || Clock::now() - first < std::chrono::seconds(1);) {
    const auto start = Clock::now();
    step();
    times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  std::cout << name << '\t' << times[times.size() / 2] << std::endl;
}

nn::Sequential mlp(const std::vector<int64_t>& widths) {
  nn::Sequential net;
  for (size_t i = 1; i < widths.size(); ++i) {
    if (i > 1) net->push_back(nn::Tanh());
    net->push_back(nn::Linear(widths[i - 1], widths[i]));
  }
  return net;
}

void example_gradients(const std::string& name, nn::Sequential net, const Tensor& inputs) {
  const Tensor labels = torch::randint(10, {inputs.size(0)});
  const variable_list parameters = net->parameters();
  const auto gradients = [&](const Tensor& x, const Tensor& y) {
    return torch::autograd::grad({F::cross_entropy(net->forward(x.unsqueeze(0)), y.unsqueeze(0))}, parameters);
  };
  report(name, [&] { func::vmap(gradients)(inputs, labels); });
  report(name + "/loop", [&] {
    std::vector<variable_list> all(parameters.size());
    for (int64_t i = 0; i < inputs.size(0); ++i) {
      const variable_list own = gradients(inputs[i], labels[i]);
      for (size_t p = 0; p < own.size(); ++p) all[p].push_back(own[p]);
    }
    for (const variable_list& each : all) torch::stack(each);
  });
}

// Row by row, as a program without transforms would.
Tensor jacobian_by_rows(const Tensor& y, const Tensor& x) {
  variable_list rows;
  for (int64_t i = 0; i < y.numel(); ++i) rows.push_back(torch::autograd::grad({y[i]}, {x}, {}, true)[0]);
  return torch::stack(rows);
}

void at_each_point(const std::string& name, const Tensor& points,
                   const std::function<Tensor(const Tensor&)>& transformed,
                   const std::function<Tensor(const Tensor&)>& by_hand) {
  report(name, [&] { func::vmap(transformed)(points); });
  report(name + "/loop", [&] {
    variable_list results;
    for (const Tensor& point : points.unbind(0)) results.push_back(by_hand(point.detach().requires_grad_()));
    torch::stack(results);
  });
}

nn::Sequential frozen(nn::Sequential net) {
  for (const Tensor& parameter : net->parameters()) parameter.requires_grad_(false);
  return net;
}

}  // namespace

int main() {
  torch::manual_seed(1);
  example_gradients("mlp_gradients", mlp({128, 128, 128, 10}), torch::randn({256, 128}));
  example_gradients("cnn_gradients",
                    nn::Sequential(nn::Conv2d(1, 8, 3), nn::ReLU(), nn::MaxPool2d(2), nn::Conv2d(8, 16, 3), nn::ReLU(),
                                   nn::MaxPool2d(2), nn::Flatten(), nn::Linear(400, 10)),
                    torch::randn({256, 1, 28, 28}));

  nn::Sequential field = frozen(mlp({64, 64, 64}));
  const auto f = [&](const Tensor& x) { return field->forward(x); };
  at_each_point("jacobian", torch::randn({1000, 64}), func::jacrev(f),
                [&](const Tensor& x) { return jacobian_by_rows(f(x), x); });

  nn::Sequential pinn = frozen(mlp({2, 32, 32, 32, 1}));
  const auto u = [&](const Tensor& x) { return pinn->forward(x).squeeze(); };
  at_each_point(
      "laplacian", torch::randn({1000, 2}), [&](const Tensor& x) { return func::hessian(u)(x).trace(); },
      [&](const Tensor& x) {
        return jacobian_by_rows(torch::autograd::grad({u(x)}, {x}, {}, true, true)[0], x).trace();
      });

  nn::Sequential wide = frozen(mlp({256, 512, 512, 10}));
  const Tensor x = torch::randn({256, 256}), v = torch::randn_like(x);
  report("forward", [&] { wide->forward(x); });
  report("jvp", [&] { func::jvp([&](const Tensor& y) { return wide->forward(y); }, x, v); });
}
