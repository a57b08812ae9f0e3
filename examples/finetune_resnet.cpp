// Fine-tunes ResNet-18, trained on ImageNet, for Fashion-MNIST's ten classes. Get the weights first:
//
//     curl -LO https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors
//     finetune_resnet --weights model.safetensors
#include <torch/torch.h>

#include <CLI/CLI.hpp>
#include <cstdio>

namespace nn = torch::nn;
namespace data = torch::data;
namespace optim = torch::optim;
using torch::Tensor;

namespace {

nn::Conv2d conv(int64_t in, int64_t out, int64_t kernel, int64_t stride) {
  return nn::Conv2d(nn::Conv2dOptions(in, out, kernel).stride(stride).padding(kernel / 2).bias(false));
}

// The modules' names are those in the file.
struct BlockImpl : nn::Module {
  BlockImpl(int64_t in, int64_t out, int64_t stride)
      : conv1(register_module("conv1", conv(in, out, 3, stride))),
        conv2(register_module("conv2", conv(out, out, 3, 1))),
        bn1(register_module("bn1", nn::BatchNorm2d(out))),
        bn2(register_module("bn2", nn::BatchNorm2d(out))) {
    if (stride > 1)
      downsample = register_module("downsample", nn::Sequential(conv(in, out, 1, stride), nn::BatchNorm2d(out)));
  }
  Tensor forward(const Tensor& x) {
    return (bn2(conv2(bn1(conv1(x)).relu())) + (downsample ? downsample->forward(x) : x)).relu();
  }

  nn::Conv2d conv1, conv2;
  nn::BatchNorm2d bn1, bn2;
  nn::Sequential downsample{nullptr};
};
TORCH_MODULE(Block);

struct ResNet18Impl : nn::Module {
  ResNet18Impl() {
    for (int64_t in = 64, out = 64; out <= 512; in = out, out *= 2)
      stages.emplace_back(register_module(torch::str("layer", stages.size() + 1),
                                          nn::Sequential(Block(in, out, out / in), Block(out, out, 1))));
  }
  Tensor forward(Tensor x) {
    x = torch::max_pool2d(bn1(conv1(x)).relu(), 3, 2, 1);
    for (nn::Sequential& stage : stages) x = stage->forward(x);
    return fc(x.mean({2, 3}));
  }

  nn::Conv2d conv1 = register_module("conv1", conv(3, 64, 7, 2));
  nn::BatchNorm2d bn1 = register_module("bn1", nn::BatchNorm2d(64));
  std::vector<nn::Sequential> stages;
  nn::Linear fc = register_module("fc", nn::Linear(512, 1000));
};
TORCH_MODULE(ResNet18);

struct Flags {
  std::string weights, output = "resnet18_fashion.safetensors", log, device = "cpu";
  std::string data = "/usr/share/datasets/fashion-mnist";
  int64_t images = 5000, size = 64;
  int epochs = 1, batch_size = 32;
};

// Grey images, enlarged and given the three channels and the statistics that the network was trained on.
auto open_images(const Flags& flags, data::datasets::MNIST::Mode mode, int64_t& count) {
  namespace transforms = data::transforms;
  data::datasets::MNIST images(flags.data, mode);
  count = std::min(flags.images, images.targets().numel());
  const transforms::TensorLambda<> enlarge([size = flags.size](const Tensor& image) {
    return torch::upsample_bilinear2d(image.unsqueeze(0), {size, size}, false).squeeze(0);
  });
  auto batches = images.map(transforms::RandomHorizontalFlip<>(images.is_train() ? 0.5 : 0))
                     .map(enlarge)
                     .map(transforms::Normalize<>({0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}))
                     .map(transforms::Stack<>());
  return data::make_data_loader(std::move(batches), data::samplers::RandomSampler(count),
                                data::DataLoaderOptions(flags.batch_size).workers(1).drop_last(images.is_train()));
}

void fine_tune(const Flags& flags) {
  ResNet18 model;
  torch::load(model, flags.weights);
  model->unregister_module("fc");
  const torch::Device device(flags.device);
  model->to(device);
  // The trained layers learn more slowly than the new one.
  optim::AdamW optimizer(model->parameters(), 5e-4);
  model->fc = model->register_module("fc", nn::Linear(512, 10));
  model->fc->to(device);
  optimizer.add_param_group({model->fc->parameters(), std::make_unique<optim::AdamWOptions>(5e-3)});

  int64_t training_size = 0, test_size = 0;
  const auto training_set = open_images(flags, data::datasets::MNIST::Mode::kTrain, training_size);
  const auto test_set = open_images(flags, data::datasets::MNIST::Mode::kTest, test_size);
  const int64_t batches = training_size / flags.batch_size;
  TORCH_CHECK(batches > 0, training_size, " images do not fill a batch of ", flags.batch_size);
  optim::CosineAnnealingLR schedule(optimizer, batches * flags.epochs, /*eta_min=*/0, /*warmup_steps=*/batches / 10);
  std::optional<torch::logging::SummaryWriter> board;
  if (!flags.log.empty()) board.emplace(flags.log);

  for (int64_t epoch = 1, step = 0; epoch <= flags.epochs; ++epoch) {
    model->train();
    torch::logging::ProgressBar bar(
        torch::logging::ProgressBarOptions(batches).label(torch::str("epoch ", epoch)).unit("steps"));
    for (const data::Example<>& batch : *training_set) {
      optimizer.zero_grad();
      const Tensor loss = nn::functional::cross_entropy(model(batch.data.to(device)), batch.target.to(device));
      loss.backward();
      optimizer.step();
      schedule.step();
      bar.advance(1, {{"loss", loss.item<double>()}});
      if (board) board->add_scalar("loss", loss, ++step);
    }
    bar.finish();
    if (board) board->add_histogram("fc.weight", model->fc->weight, step);

    model->eval();
    const torch::NoGradGuard no_grad;
    int64_t correct = 0;
    for (const data::Example<>& batch : *test_set)
      correct += model(batch.data.to(device)).argmax(1).cpu().eq(batch.target).sum().item<int64_t>();
    std::printf("test accuracy %.2f%%\n", 100.0 * correct / test_size);
    torch::save(model, flags.output);
  }
}

// Runs the network as it was published, to compare with other libraries.
void write_logits(const Flags& flags, const std::string& input, const std::string& output) {
  ResNet18 model;
  torch::load(model, flags.weights);
  const torch::Device device(flags.device);
  model->to(device);
  model->eval();
  Tensor images;
  torch::load(images, input);
  const torch::NoGradGuard no_grad;
  torch::save_npy(model(images.to(device)), output);
}

}  // namespace

int main(int argc, char** argv) try {
  Flags flags;
  std::vector<std::string> logits;
  const CLI::Range positive(1, 100'000);
  CLI::App app("Fine-tunes timm/resnet18.a1_in1k on Fashion-MNIST.");
  app.option_defaults()->always_capture_default();
  app.add_option("--weights", flags.weights, "The model's safetensors or PyTorch file")->required();
  app.add_option("--data", flags.data, "The folder of the IDX files");
  app.add_option("--images", flags.images, "How many training and test images to use")->check(positive);
  app.add_option("--size", flags.size, "The side to which images are enlarged")->check(positive);
  app.add_option("--epochs", flags.epochs, "Passes over the images")->check(positive);
  app.add_option("--batch-size", flags.batch_size, "Images in a step")->check(positive);
  app.add_option("--output", flags.output, "Where the tuned weights go");
  app.add_option("--device", flags.device, "cpu, cuda, cuda:N or sim");
  app.add_option("--log", flags.log, "A folder for TensorBoard");
  app.add_option("--logits", logits, "IN.npy OUT.npy: only classify a float32 [N, 3, H, W] batch")->expected(2);
  CLI11_PARSE(app, argc, argv);
  logits.empty() ? fine_tune(flags) : write_logits(flags, logits[0], logits[1]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
