// Trains a small convolutional network on Fashion-MNIST. Ctrl-C saves the run, and --resume goes on with it to the very
// weights that an unbroken run would reach, at any number of threads. Under `mpirun` the ranks share each batch.
#include <pullback/distributed/distributed.h>
#include <torch/torch.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>

namespace nn = torch::nn;
namespace data = torch::data;
namespace dist = torch::distributed;

namespace {

struct Flags {
  std::string data = "/usr/share/datasets/fashion-mnist";
  std::string checkpoint = "fashion_mnist.safetensors";
  std::string device = "cpu";
  int epochs = 2, batch_size = 64, threads = 0;
  size_t limit = SIZE_MAX;
  uint64_t seed = 1;
  bool resume = false;
};

volatile std::sig_atomic_t interrupted = 0;

nn::Sequential make_network() {
  const auto conv = [](int64_t in, int64_t out) { return nn::Conv2d(nn::Conv2dOptions(in, out, 3).padding(1)); };
  return nn::Sequential(conv(1, 32), nn::ReLU(), nn::MaxPool2d(2), conv(32, 64), nn::ReLU(), nn::MaxPool2d(2),
                        nn::Flatten(), nn::Linear(3136, 128), nn::ReLU(), nn::Linear(128, 10));
}

// A loader, and the number of examples in its epoch.
template <class Sampler>
auto open_images(const Flags& flags, data::datasets::MNIST::Mode mode, const dist::ProcessGroup& world) {
  data::datasets::MNIST images(flags.data, mode);
  const size_t count = std::min(*images.size(), flags.limit);
  TORCH_CHECK(count > 0, "there are no images in ", flags.data);
  auto batches = images.map(data::transforms::Normalize<>(0.286, 0.353)).map(data::transforms::Stack<>());
  return std::pair(data::make_data_loader(std::move(batches), Sampler(count, world), flags.batch_size),
                   static_cast<int64_t>(count));
}

// Unless the flag has an index, the ranks of a host take its accelerators in turn.
torch::Device own_device(const Flags& flags, const dist::ProcessGroup& world) {
  const torch::Device device(flags.device);
  if (device.is_cpu() || device.has_index()) return device;
  return {device.type(), world.local_rank() % std::max(1, torch::device_count(device.type()))};
}

torch::Tensor on(torch::Device device, const torch::Tensor& tensor) {
  return device.is_cpu() ? tensor : tensor.pin_memory().to(device, /*non_blocking=*/true);
}

int64_t count_correct(nn::Sequential& network, auto& loader, torch::Device device, const dist::ProcessGroup& world) {
  const torch::NoGradGuard no_grad;
  torch::Tensor correct = torch::zeros({}, torch::dtype(torch::kLong).device(device));
  for (const data::Example<>& batch : loader)
    correct += network->forward(on(device, batch.data)).argmax(1).eq(on(device, batch.target)).sum();
  return world.all_reduce(correct).item<int64_t>();
}

// FNV-1a of the weights' bytes, to compare runs by.
uint64_t checksum(const nn::Module& network) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const torch::Tensor& parameter : network.parameters()) {
    const torch::Tensor weights = parameter.detach().cpu().contiguous();
    const auto* bytes = static_cast<const uint8_t*>(weights.data_ptr());
    for (size_t i = 0; i < weights.nbytes(); ++i) hash = (hash ^ bytes[i]) * 0x100000001b3;
  }
  return hash;
}

int train(const Flags& flags) {
  const dist::ProcessGroup world = dist::init();
  const torch::Device device = own_device(flags, world);
  const bool reports = world.rank() == 0;
  if (flags.threads > 0) torch::set_num_threads(flags.threads);
  torch::manual_seed(flags.seed);
  using Mode = data::datasets::MNIST::Mode;
  const auto [training_set, training_size] = open_images<dist::RandomSampler>(flags, Mode::kTrain, world);
  const auto [test_set, test_size] = open_images<dist::SequentialSampler>(flags, Mode::kTest, world);

  nn::Sequential network = make_network();
  network->to(device);
  dist::DistributedDataParallel model(network, world);
  torch::optim::Adam optimizer(network->parameters(), 2e-3);
  const auto steps = static_cast<unsigned>((training_size + flags.batch_size - 1) / flags.batch_size * flags.epochs);
  torch::optim::CosineAnnealingLR schedule(optimizer, steps, /*eta_min=*/0, /*warmup_steps=*/steps / 40);

  int epoch = 1;
  int64_t seen = 0;
  torch::serialize::Checkpoint run;
  run.add("model", network).add("optimizer", optimizer).add("schedule", schedule).add("loader", *training_set);
  run.add("epoch", epoch).add("seen", seen);
  if (flags.resume) dist::load(run, flags.checkpoint, world);
  // mpirun turns Ctrl-C into SIGTERM, and passes on SIGUSR1, with which a scheduler can give notice.
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) std::signal(signal, [](int) { interrupted = 1; });

  while (epoch <= flags.epochs) {
    const std::string title = torch::str("epoch ", epoch, "/", flags.epochs);
    std::optional<torch::logging::ProgressBar> bar;
    if (reports)
      bar.emplace(torch::logging::ProgressBarOptions(training_size).initial(seen).label(title).unit("images"));
    for (const data::Example<>& batch : *training_set) {
      // The ranks' gradients are averaged, so a rank with a larger share of the batch must count for more.
      const int64_t whole = std::min<int64_t>(flags.batch_size, training_size - seen);
      const double weight = static_cast<double>(batch.data.size(0) * world.size()) / static_cast<double>(whole);
      optimizer.zero_grad();
      const torch::Tensor loss =
          weight * nn::functional::cross_entropy(model(on(device, batch.data)), on(device, batch.target));
      loss.backward();
      optimizer.step();
      schedule.step();
      seen += whole;

      // A signal reaches the ranks at different times, and all must stop after the same step.
      const torch::Tensor news =
          world.all_reduce(torch::tensor({loss.item<double>(), 1.0 * interrupted}), dist::ReduceOp::Mean);
      if (bar) bar->advance(whole, {{"loss", news[0].item<double>()}});
      if (news[1].item<double>() > 0) {
        // Inside the loop, the loader's position is within the epoch.
        dist::save(run, flags.checkpoint, world);
        bar.reset();
        if (reports) std::printf("Saved to %s. Go on with --resume.\n", flags.checkpoint.c_str());
        return 128 + SIGINT;
      }
    }
    bar.reset();
    const double accuracy = 100.0 * count_correct(network, *test_set, device, world) / test_size;
    if (reports) std::printf("%s: test accuracy %.2f%%\n", title.c_str(), accuracy);
    std::fflush(stdout);
    ++epoch, seen = 0;
    dist::save(run, flags.checkpoint, world);
  }
  if (reports) std::printf("checksum of the weights: %016llx\n", static_cast<unsigned long long>(checksum(*network)));
  return 0;
}

}  // namespace

int main(int argc, char** argv) try {
  Flags flags;
  const CLI::Range positive(1, 1'000'000);
  CLI::App app("Trains a convolutional network on Fashion-MNIST.");
  app.add_option("--data", flags.data, "The folder of the IDX files, plain or gzipped")->capture_default_str();
  app.add_option("--epochs", flags.epochs, "Passes over the training set")
      ->capture_default_str()
      ->check(CLI::Range(1, 10'000));
  app.add_option("--batch-size", flags.batch_size, "Images in a step, on all ranks together")
      ->capture_default_str()
      ->check(positive);
  app.add_option("--seed", flags.seed, "Decides the first weights and the order of the images")->capture_default_str();
  app.add_option("--device", flags.device, "cpu, cuda or sim, perhaps with an index")->capture_default_str();
  app.add_option("--threads", flags.threads, "This rank's share of the cores unless given; changes no result")
      ->check(positive);
  app.add_option("--limit", flags.limit, "Use only so many training and test images")->check(positive);
  app.add_option("--checkpoint", flags.checkpoint, "Saved after each epoch, and on Ctrl-C")->capture_default_str();
  app.add_flag("--resume", flags.resume, "Go on from the checkpoint");
  CLI11_PARSE(app, argc, argv);
  return train(flags);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
