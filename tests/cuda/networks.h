#pragma once

#include <torch/torch.h>

#include <memory>

/// Two small classifiers, which between them use the usual layers. Their weights and data are the same on any device.
namespace testing {

struct Task {
  Task(torch::nn::Sequential layers, const torch::Tensor& inputs, torch::Device device, torch::ScalarType dtype)
      : network(std::move(layers)),
        inputs(inputs.pin_memory()),
        labels(torch::randint(3, {inputs.size(0)}).pin_memory()),
        device(device) {
    network->to(device, dtype);
    optimizer =
        std::make_unique<torch::optim::AdamW>(network->parameters(), torch::optim::AdamWOptions(1e-2).eps(1e-4));
  }

  torch::Tensor step() {
    optimizer->zero_grad();
    const torch::Tensor scores = network->forward(inputs.to(device, /*non_blocking=*/true));
    const torch::Tensor loss = torch::nn::functional::cross_entropy(scores, labels.to(device, /*non_blocking=*/true));
    loss.backward();
    optimizer->step();
    return loss.detach();
  }

  torch::nn::Sequential network;
  torch::Tensor inputs, labels;
  torch::Device device;
  std::unique_ptr<torch::optim::AdamW> optimizer;
};

inline Task convolutional_task(torch::Device device, torch::ScalarType dtype) {
  namespace nn = torch::nn;
  torch::manual_seed(1);
  const nn::Sequential layers(nn::Conv2d(nn::Conv2dOptions(2, 4, 3).padding(1)), nn::BatchNorm2d(4), nn::ReLU(),
                              nn::MaxPool2d(2), nn::Conv2d(nn::Conv2dOptions(4, 4, 3).padding(1).stride(2)),
                              nn::PReLU(), nn::AvgPool2d(2), nn::Flatten(), nn::Linear(4, 3));
  return {layers, torch::randn({6, 2, 8, 8}, dtype), device, dtype};
}

inline Task sequence_task(torch::Device device, torch::ScalarType dtype) {
  namespace nn = torch::nn;
  torch::manual_seed(2);
  const auto attend = [](const torch::Tensor& x) {
    const torch::Tensor heads = x.unflatten(2, {2, 4}).transpose(1, 2);
    return x + torch::scaled_dot_product_attention(heads, heads, heads, {}, 0, true).transpose(1, 2).flatten(2);
  };
  const nn::Sequential layers(nn::Embedding(7, 8), nn::LayerNorm(nn::LayerNormOptions({8})), nn::Functional(attend),
                              nn::Linear(8, 8), nn::GELU(), nn::Dropout(0.2), nn::Flatten(), nn::Linear(40, 3));
  return {layers, torch::randint(7, {4, 5}), device, dtype};
}

}  // namespace testing
