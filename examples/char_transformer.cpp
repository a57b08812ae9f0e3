// Trains a transformer to predict the next byte of a text file, and then lets it write.
#include <torch/torch.h>

#include <CLI/CLI.hpp>
#include <fstream>

namespace nn = torch::nn;
using torch::Tensor;

constexpr int64_t kSymbols = 256, kHeads = 4;

struct BlockImpl : nn::Module {
  explicit BlockImpl(int64_t width) {
    const nn::LayerNormOptions norm({width});
    project = register_module("project", nn::Sequential(nn::LayerNorm(norm), nn::Linear(width, 3 * width)));
    merge = register_module("merge", nn::Linear(width, width));
    expand = register_module("expand", nn::Sequential(nn::LayerNorm(norm), nn::Linear(width, 4 * width), nn::GELU(),
                                                      nn::Linear(4 * width, width)));
  }

  /// [batch, length, width]
  Tensor forward(Tensor x) {
    const std::vector<Tensor> qkv = project(x).unflatten(2, {3 * kHeads, -1}).transpose(1, 2).chunk(3, 1);
    const Tensor mixed = torch::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {}, 0, /*is_causal=*/true);
    x = x + merge(mixed.transpose(1, 2).flatten(2));
    return x + expand(x);
  }

  nn::Sequential project{nullptr}, expand{nullptr};
  nn::Linear merge{nullptr};
};
TORCH_MODULE(Block);

struct WriterImpl : nn::Module {
  WriterImpl(int64_t context, int64_t width, int64_t layers) {
    symbols = register_module("symbols", nn::Embedding(kSymbols, width));
    places = register_parameter("places", torch::randn({context, width}));
    for (int64_t i = 0; i < layers; ++i) body->push_back(Block(width));
    body->push_back(nn::LayerNorm(nn::LayerNormOptions({width})));
    body->push_back(nn::Linear(width, kSymbols));
  }

  /// Scores for the byte after each of [batch, length].
  Tensor forward(const Tensor& bytes) { return body(symbols(bytes) + places.slice(0, 0, bytes.size(1))); }

  nn::Embedding symbols{nullptr};
  Tensor places;
  nn::Sequential body = register_module("body", nn::Sequential());
};
TORCH_MODULE(Writer);

Tensor read_bytes(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  TORCH_CHECK(file, "cannot read ", path);
  return torch::from_vector(std::vector<uint8_t>(std::istreambuf_iterator<char>(file), {}));
}

/// Continues `window`, one byte at a time.
void write_text(Writer& model, Tensor window, int64_t count) {
  const torch::NoGradGuard no_grad;
  for (int64_t i = 0; i < count; ++i) {
    const Tensor next = (model(window.unsqueeze(0))[0][-1] / 0.8).softmax(0).multinomial(1);
    const int byte = next.item<int>();
    std::cout << (byte >= ' ' || byte == '\n' || byte == '\t' ? static_cast<char>(byte) : '?');
    window = torch::cat({window.slice(0, 1), next});
  }
  std::cout << '\n';
}

int main(int argc, char** argv) try {
  std::string path, device_name = "cpu";
  int64_t steps = 2000, batch_size = 32, context = 64, width = 128, layers = 4, sample = 500;
  uint64_t seed = 1;
  CLI::App app("A character-level transformer");
  app.option_defaults()->always_capture_default();
  app.add_option("text", path, "The file to learn from")->required()->check(CLI::ExistingFile);
  app.add_option("--steps", steps)->check(CLI::PositiveNumber);
  app.add_option("--batch-size", batch_size)->check(CLI::PositiveNumber);
  app.add_option("--context", context, "How many bytes it looks back")->check(CLI::PositiveNumber);
  app.add_option("--width", width, "A multiple of 4")->check(CLI::PositiveNumber);
  app.add_option("--layers", layers)->check(CLI::PositiveNumber);
  app.add_option("--sample", sample, "How many bytes to write")->check(CLI::NonNegativeNumber);
  app.add_option("--seed", seed);
  app.add_option("--device", device_name, "cpu, cuda, cuda:N or sim");
  CLI11_PARSE(app, argc, argv);

  const torch::Device device(device_name);
  const Tensor text = read_bytes(path).to(device);
  TORCH_CHECK(text.numel() > context, path, " has ", text.numel(), " bytes, and needs more than --context, ", context);
  TORCH_CHECK(width % kHeads == 0, "--width must be a multiple of ", kHeads, ", but is ", width);
  const Tensor windows = text.unfold(0, context + 1, 1);

  torch::manual_seed(seed);
  Writer model(context, width, layers);
  model->to(device);
  torch::optim::AdamW optimizer(model->parameters(), 2e-3);
  torch::logging::ProgressBar progress(torch::logging::ProgressBarOptions(steps).unit("steps"));
  for (int64_t step = 0; step < steps; ++step) {
    const Tensor chosen = torch::randint(windows.size(0), {batch_size}, text.options().dtype(torch::kLong));
    const Tensor batch = windows.index_select(0, chosen).to(torch::kLong);
    const Tensor loss =
        nn::functional::cross_entropy(model(batch.slice(1, 0, -1)).flatten(0, 1), batch.slice(1, 1).flatten());
    optimizer.zero_grad();
    loss.backward();
    nn::utils::clip_grad_norm_(model->parameters(), 1);
    optimizer.step();
    progress.advance(1, {{"bits per byte", loss.item<double>() / std::log(2)}});
  }
  progress.finish();
  write_text(model, text.slice(0, 0, context).to(torch::kLong), sample);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
