// mpirun -n RANKS ranks [ROUNDS [TRACE]]: how resnet20 scales over ranks of one thread, each with a batch of 32.
//
// The ways of training take turns, so that a machine whose speed drifts treats them alike. Ranks that work side by side
// without communicating show what the hardware allows. TRACE gets rank 0's profile of one step.
#include <pullback/distributed/distributed.h>
#include <torch/torch.h>

namespace nn = torch::nn;
namespace dist = torch::distributed;
using torch::Tensor;

namespace {

constexpr int64_t kBatch = 32;
constexpr int kStepsPerTurn = 3;

nn::Conv2d conv(int64_t in, int64_t out, int64_t side, int64_t stride = 1) {
  return nn::Conv2d(nn::Conv2dOptions(in, out, side).stride(stride).padding(side / 2).bias(false));
}

struct ResidualImpl : nn::Module {
  ResidualImpl(int64_t in, int64_t out, int64_t stride) {
    body = register_module("body", nn::Sequential(conv(in, out, 3, stride), nn::BatchNorm2d(out), nn::ReLU(),
                                                  conv(out, out, 3), nn::BatchNorm2d(out)));
    if (stride != 1) shortcut = register_module("shortcut", conv(in, out, 1, stride));
  }
  Tensor forward(const Tensor& x) { return torch::relu(body->forward(x) + (shortcut.is_empty() ? x : shortcut(x))); }

  nn::Sequential body{nullptr};
  nn::Conv2d shortcut{nullptr};
};
TORCH_MODULE(Residual);

nn::Sequential resnet20() {
  nn::Sequential net(conv(3, 16, 3), nn::BatchNorm2d(16), nn::ReLU());
  int64_t in = 16;
  for (const int64_t out : {16, 16, 16, 32, 32, 32, 64, 64, 64}) {
    net->push_back(Residual(in, out, out / in));
    in = out;
  }
  net->extend(*nn::Sequential(nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(64, 10)));
  return net;
}

struct Trainer {
  void step() {
    optimizer.zero_grad();
    nn::functional::cross_entropy(net->forward(images), labels).backward();
    optimizer.step();
  }

  nn::Sequential net = resnet20();
  torch::optim::SGD optimizer{net->parameters(), torch::optim::SGDOptions(1e-3).momentum(0.9)};
  Tensor images = torch::randn({kBatch, 3, 32, 32}), labels = torch::randint(10, {kBatch}, torch::kLong);
};

// The seconds for one call, on the slowest rank.
double time_of(const dist::ProcessGroup& world, int calls, const std::function<void()>& action) {
  world.barrier();
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) action();
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  return world.all_reduce(torch::full({}, taken.count() / calls, torch::kDouble), dist::ReduceOp::Max).item<double>();
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

void time_training(const dist::ProcessGroup& world, int rounds, const char* trace) {
  Trainer apart, joined, synchronized;
  const dist::DistributedDataParallel first(joined.net, world), second(synchronized.net, world);
  dist::synchronize_batch_norm(*synchronized.net, world);
  struct Way {
    const char* name;
    std::function<void()> step;
    std::vector<double> seconds = {}, speedups = {};
  } ways[] = {{"one rank", [&] { world.rank() == 0 ? apart.step() : void(); }},
              {"side by side", [&] { apart.step(); }},
              {"data-parallel", [&] { joined.step(); }},
              {"with synchronised batch norm", [&] { synchronized.step(); }}};
  for (Way& way : ways) time_of(world, 1, way.step);
  for (int round = 0; round < rounds; ++round)
    for (Way& way : ways) {
      way.seconds.push_back(time_of(world, kStepsPerTurn, way.step));
      way.speedups.push_back((&way == ways ? 1 : world.size()) * ways[0].seconds.back() / way.seconds.back());
    }
  if (world.rank() == 0) {
    std::printf("%-30s%10s%10s\n", "resnet20", "ms a step", "speed-up");
    for (const Way& way : ways)
      std::printf("%-30s%10.1f%10.2f\n", way.name, median(way.seconds) * 1e3, median(way.speedups));
  }
  if (!trace) return;
  const torch::ProfilerGuard profiler;
  joined.step();
  if (world.rank() == 0) profiler.save_chrome_trace(trace);
}

void time_all_reduce(const dist::ProcessGroup& world) {
  if (world.rank() == 0) std::printf("\n%-30s%10s\n", "all_reduce, bytes", "us");
  for (const int64_t bytes : {4, 128 << 10, 1 << 20, 16 << 20}) {
    const Tensor data = torch::zeros({bytes / 4});
    std::vector<double> seconds(9);
    for (double& time : seconds) time = time_of(world, bytes > 1 << 20 ? 2 : 20, [&] { world.all_reduce(data); });
    if (world.rank() == 0) std::printf("%-30lld%10.0f\n", static_cast<long long>(bytes), median(seconds) * 1e6);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const dist::ProcessGroup world = dist::init();
  torch::set_num_threads(1);
  torch::manual_seed(world.rank());
  time_training(world, argc > 1 ? std::max(1, std::atoi(argv[1])) : 15, argc > 2 ? argv[2] : nullptr);
  time_all_reduce(world);
}
