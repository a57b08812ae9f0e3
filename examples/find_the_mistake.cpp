// Training loops that raise no error and learn badly, and what pullback says of them. docs/debugging.md shows the
// output.
#include <torch/torch.h>

namespace nn = torch::nn;
namespace F = nn::functional;

namespace {

struct NetImpl : nn::Module {
  nn::Linear hidden = nn::Linear(4, 8);  // Not registered.
  nn::Linear head = register_module("head", nn::Linear(8, 3));

  torch::Tensor forward(const torch::Tensor& x) { return head(hidden(x).tanh()).softmax(1); }
};
TORCH_MODULE(Net);

void three_mistakes_in_one_loop(const torch::Tensor& x) {
  Net model;
  torch::optim::SGD optimizer(model->parameters(), 0.1);
  for (int step = 0; step < 10; ++step) {
    F::cross_entropy(model(x), torch::tensor({0, 1, 2})).backward();
    optimizer.step();
  }
}

void gradient_of_zeros(const torch::Tensor& x) {
  const torch::Tensor scale = torch::ones({4}).requires_grad_();
  const torch::Tensor quantised = (x * scale).round();
  const torch::Tensor loss = (quantised - x).square().sum();
  loss.backward();
  std::cout << torch::explain_grad(loss, scale) << "\n\n";
}

void rate_that_is_too_high(const torch::Tensor& x) {
  const torch::Tensor weight = torch::ones({4}).requires_grad_();
  torch::optim::SGD optimizer({weight}, 5);
  torch::Tensor loss;
  for (int step = 0; step < 100; ++step) {
    optimizer.zero_grad();
    loss = x.matmul(weight).square().mean();
    if (loss.isinf().item<bool>()) break;
    loss.backward();
    optimizer.step();
  }
  std::cout << torch::explain_nan(loss) << "\n\n";
}

void graphs_that_pile_up() {
  nn::Linear layer(512, 512);
  std::vector<torch::Tensor> losses;
  for (int batch = 0; batch < 100; ++batch) losses.push_back(layer(torch::ones({256, 512})).tanh().mean());
  const std::string report = torch::memory_report();
  std::cout << report.substr(report.find("100 graphs"));
}

}  // namespace

int main() {
  const torch::autograd::DetectAnomalyGuard anomalies;
  const torch::Tensor x = torch::arange(12.0).view({3, 4}) / 12;
  three_mistakes_in_one_loop(x);
  gradient_of_zeros(x);
  rate_that_is_too_high(x);
  graphs_that_pile_up();
}
