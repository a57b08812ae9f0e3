// Trains a small convolutional network on Fashion-MNIST. Ctrl-C saves the run, and --resume goes on with it to the very
// weights that an unbroken run would reach, at any number of threads.
#include <torch/torch.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>

namespace nn = torch::nn;
namespace data = torch::data;

namespace {

struct Flags {
  std::string data = "/usr/share/datasets/fashion-mnist";
  std::string checkpoint = "fashion_mnist.safetensors";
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
auto open_images(const Flags& flags, data::datasets::MNIST::Mode mode) {
  data::datasets::MNIST images(flags.data, mode);
  const size_t count = std::min(*images.size(), flags.limit);
  TORCH_CHECK(count > 0, "there are no images in ", flags.data);
  auto batches = images.map(data::transforms::Normalize<>(0.286, 0.353)).map(data::transforms::Stack<>());
  return std::pair(data::make_data_loader(std::move(batches), Sampler(count), flags.batch_size),
                   static_cast<int64_t>(count));
}

int64_t count_correct(nn::Sequential& network, auto& loader) {
  const torch::NoGradGuard no_grad;
  int64_t correct = 0;
  for (const data::Example<>& batch : loader)
    correct += network->forward(batch.data).argmax(1).eq(batch.target).sum().item<int64_t>();
  return correct;
}

// FNV-1a of the weights' bytes, to compare runs by.
uint64_t checksum(const nn::Module& network) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const torch::Tensor& parameter : network.parameters()) {
    const torch::Tensor weights = parameter.detach().contiguous();
    const auto* bytes = static_cast<const uint8_t*>(weights.data_ptr());
    for (size_t i = 0; i < weights.nbytes(); ++i) hash = (hash ^ bytes[i]) * 0x100000001b3;
  }
  return hash;
}

int train(const Flags& flags) {
  if (flags.threads > 0) torch::set_num_threads(flags.threads);
  torch::manual_seed(flags.seed);
  using Mode = data::datasets::MNIST::Mode;
  const auto [training_set, training_size] = open_images<data::samplers::RandomSampler>(flags, Mode::kTrain);
  const auto [test_set, test_size] = open_images<data::samplers::SequentialSampler>(flags, Mode::kTest);

  nn::Sequential network = make_network();
  torch::optim::Adam optimizer(network->parameters(), 2e-3);
  const auto steps = static_cast<unsigned>((training_size + flags.batch_size - 1) / flags.batch_size * flags.epochs);
  torch::optim::CosineAnnealingLR schedule(optimizer, steps, /*eta_min=*/0, /*warmup_steps=*/steps / 40);

  int epoch = 1;
  int64_t seen = 0;
  torch::serialize::Checkpoint run;
  run.add("model", network).add("optimizer", optimizer).add("schedule", schedule).add("loader", *training_set);
  run.add("epoch", epoch).add("seen", seen);
  if (flags.resume) torch::load(run, flags.checkpoint);
  std::signal(SIGINT, [](int) { interrupted = 1; });

  while (epoch <= flags.epochs) {
    const std::string title = torch::str("epoch ", epoch, "/", flags.epochs);
    torch::logging::ProgressBar bar(
        torch::logging::ProgressBarOptions(training_size).initial(seen).label(title).unit("images"));
    for (const data::Example<>& batch : *training_set) {
      optimizer.zero_grad();
      const torch::Tensor loss = nn::functional::cross_entropy(network->forward(batch.data), batch.target);
      loss.backward();
      optimizer.step();
      schedule.step();
      seen += batch.data.size(0);
      bar.advance(batch.data.size(0), {{"loss", loss.item<double>()}});
      if (interrupted) {
        // Inside the loop, the loader's position is within the epoch.
        torch::save(run, flags.checkpoint);
        bar.finish();
        std::printf("Saved to %s. Go on with --resume.\n", flags.checkpoint.c_str());
        return 128 + SIGINT;
      }
    }
    bar.finish();
    std::printf("%s: test accuracy %.2f%%\n", title.c_str(), 100.0 * count_correct(network, *test_set) / test_size);
    std::fflush(stdout);
    ++epoch, seen = 0;
    torch::save(run, flags.checkpoint);
  }
  std::printf("checksum of the weights: %016llx\n", static_cast<unsigned long long>(checksum(*network)));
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
  app.add_option("--batch-size", flags.batch_size, "Images in a step")->capture_default_str()->check(positive);
  app.add_option("--seed", flags.seed, "Decides the first weights and the order of the images")->capture_default_str();
  app.add_option("--threads", flags.threads, "All the cores unless given; changes no result")->check(positive);
  app.add_option("--limit", flags.limit, "Use only so many training and test images")->check(positive);
  app.add_option("--checkpoint", flags.checkpoint, "Saved after each epoch, and on Ctrl-C")->capture_default_str();
  app.add_flag("--resume", flags.resume, "Go on from the checkpoint");
  CLI11_PARSE(app, argc, argv);
  return train(flags);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
