// Trains a model whose halves live on two devices. Moving a tensor is differentiable, so backward crosses back by
// itself, and each device's part of it runs on that device's own worker.
#include <torch/torch.h>

#include <CLI/CLI.hpp>

namespace nn = torch::nn;
using torch::Tensor;

struct SplitImpl : nn::Module {
  SplitImpl(torch::Device first, torch::Device second) : first(first), second(second) {
    front->to(first);
    back->to(second);
  }

  /// Ops on an accelerator return at once, so the first device starts on a piece while the second has the one before.
  Tensor forward(const Tensor& batch, int64_t pieces) {
    std::vector<Tensor> outputs;
    for (const Tensor& piece : batch.to(first).chunk(pieces)) outputs.push_back(back(front(piece).to(second)));
    return torch::cat(outputs);
  }

  torch::Device first, second;
  nn::Sequential front = register_module("front", nn::Sequential(nn::Linear(2, 64), nn::Tanh()));
  nn::Sequential back = register_module("back", nn::Sequential(nn::Linear(64, 64), nn::Tanh(), nn::Linear(64, 1)));
};
TORCH_MODULE(Split);

int main(int argc, char** argv) try {
  std::string first = "sim:0", second = "sim:1";
  int64_t steps = 500, pieces = 2;
  CLI::App app("A model split over two devices");
  app.option_defaults()->always_capture_default();
  app.add_option("--first", first, "The first half's device");
  app.add_option("--second", second, "The second half's device");
  app.add_option_function<std::string>(
      "--device", [&](const std::string& name) { first = second = name; }, "One device for both");
  app.add_option("--steps", steps)->check(CLI::PositiveNumber);
  app.add_option("--pieces", pieces, "How many pieces of a batch are in flight")->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);

  torch::manual_seed(1);
  Split model(first, second);
  torch::optim::Adam optimizer(model->parameters(), 1e-2);

  for (int64_t step = 1; step <= steps; ++step) {
    const Tensor points = 4 * torch::rand({128, 2}) - 2, heights = points.prod(1, /*keepdim=*/true).sin();
    const Tensor loss = torch::mse_loss(model(points, pieces), heights.to(model->second));
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    if (step % 100 == 0 || step == steps)
      std::printf("step %4d  loss %.5f\n", static_cast<int>(step), loss.item<double>());
  }
  std::cout << '\n' << torch::gradient_report(model);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
