// Trains a line, then makes three mistakes and prints their messages. check.sh looks for the marked lines in them.
#include <ATen/Parallel.h>
#include <torch/torch.h>

// Identical, and each ends in its call: a compiler would like to merge them, and to jump in place of calling.
[[gnu::noinline]] void bump(const torch::Tensor& x) { x.zero_(); }
[[gnu::noinline]] void bump_again(const torch::Tensor& x) { x.zero_(); }  // blamed

void report(const std::function<void()>& mistake) {
  try {
    mistake();
  } catch (const c10::Error& error) {
    std::cout << error.what() << '\n';
  }
}

int main() {
  at::set_num_threads(1);
  torch::nn::Sequential model(torch::nn::Linear(3, 1));
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  const torch::Tensor x = torch::randn({32, 3}), y = x.sum(1, true);
  for (int step = 0; step < 200; ++step) {
    optimizer.zero_grad();
    torch::mse_loss(model->forward(x), y).backward();
    optimizer.step();
  }
  if (torch::mse_loss(model->forward(x), y).item<float>() < 1e-6) std::cout << "trained\n";

  const torch::Tensor saved = model->forward(x).exp();  // blamed
  bump(torch::ones({1}));
  bump_again(saved);
  report([&] { saved.sum().backward(); });  // blamed
  report([&] { model->forward(x.t()); });   // blamed
  report([&] { x.item<float>(); });         // blamed
}
