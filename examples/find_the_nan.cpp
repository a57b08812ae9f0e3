// Three bugs that anomaly mode traces to their lines. docs/debugging.md shows what this prints.
// With a path as its argument, such as graph.svg, it also draws the graph of the second.
#include <torch/torch.h>

#include <CLI/CLI.hpp>

namespace nn = torch::nn;

namespace {

// The first bug: the distance from a point to itself is zero, where a square root has no finite slope.
torch::Tensor pairwise_distances(const torch::Tensor& points) {
  const torch::Tensor differences = points.unsqueeze(0) - points.unsqueeze(1);
  const torch::Tensor squares = (differences * differences).sum(-1);
  return squares.sqrt();
}

void nan_in_backward(nn::Sequential& encoder, const torch::Tensor& batch) {
  const torch::Tensor loss = pairwise_distances(encoder->forward(batch)).mean();
  try {
    loss.backward();
  } catch (const torch::autograd::AnomalyError& error) {
    std::cout << error.what() << "\n\n";
  }
}

// The second: the last sequence is empty, so its whole row is masked.
torch::Tensor nan_in_forward(nn::Sequential& encoder, const torch::Tensor& batch) {
  const torch::Tensor padding = (torch::arange(4) >= torch::tensor({4, 2, 0}).unsqueeze(1)).to(batch.device());
  const torch::Tensor scores = encoder->forward(batch).masked_fill(padding, -INFINITY);
  const torch::Tensor loss = (scores.softmax(1) * batch).sum();
  std::cout << torch::explain_nan(loss) << "\n\n";
  return loss;
}

// The third: a detach keeps the encoder from learning.
void missing_gradient(nn::Sequential& encoder, const torch::Tensor& batch) {
  nn::Linear head(4, 1);
  head->to(batch.device());
  const torch::Tensor features = encoder->forward(batch).detach();
  const torch::Tensor loss = head(features).mean();
  loss.backward();
  std::cout << torch::explain_grad(loss, encoder->parameters().front()) << "\n";
}

}  // namespace

int main(int argc, char** argv) try {
  std::string picture, device_name = "cpu";
  CLI::App app("Three bugs, traced to their lines");
  app.add_option("picture", picture, "Where to draw the second one's graph");
  app.add_option("--device", device_name, "cpu, cuda, cuda:N or sim");
  CLI11_PARSE(app, argc, argv);

  const torch::Device device(device_name);
  const torch::autograd::DetectAnomalyGuard anomalies;
  nn::Sequential encoder({{"hidden", nn::Linear(4, 8)}, {"squash", nn::Tanh()}, {"out", nn::Linear(8, 4)}});
  encoder->to(device);
  const torch::Tensor batch = torch::arange(12.0, device).view({3, 4}) / 12;

  nan_in_backward(encoder, batch);
  const torch::Tensor loss = nan_in_forward(encoder, batch);
  missing_gradient(encoder, batch);
  if (!picture.empty()) torch::save_graph(loss, picture, {.names = encoder->named_parameters().pairs()});
} catch (const torch::Error& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
