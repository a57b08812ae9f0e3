#pragma once

// The names that the docs' snippets take for granted.

#include <pullback/distributed/distributed.h>
#include <torch/torch.h>

#include "entries/define_kernel.h"
#include "ops/table/row.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/internal/record.h"

namespace user {

namespace dist = torch::distributed;
namespace nn = torch::nn;
namespace optim = torch::optim;
namespace F = nn::functional;
using namespace torch::logging;
using torch::Tensor;

struct NetImpl : nn::Cloneable<NetImpl> {
  void reset() override;
  Tensor forward(const Tensor& x);
  nn::Linear fc{nullptr};
};
TORCH_MODULE(Net);

using Images = torch::data::datasets::MapDataset<torch::data::datasets::MNIST, torch::data::transforms::Stack<>>;

extern Net model, net, layer, target;
extern nn::Linear head, fc;
extern nn::Embedding words;
extern Tensor x, y, loss, inputs, labels, points;
extern std::vector<Tensor> weights, biases;
extern std::map<std::string, Tensor> features;
extern optim::Adam optimizer;
extern optim::StepLR schedule;
extern Images images;
extern decltype(torch::data::make_data_loader(images)) loader;
extern torch::serialize::Checkpoint run;
extern dist::ProcessGroup world;
extern std::string folder, path;
extern int count, epoch, epochs, seed, step;
extern bool resume;

void train_one_step();
void train_on(const torch::data::Example<>& batch);
bool it_is_time();

}  // namespace user

namespace pullback::kernels {
extern Kernel<void(Out out, In in)> reverse_rows;
}

namespace pullback::contributor {
using namespace kernels;
using namespace table;
}  // namespace pullback::contributor
