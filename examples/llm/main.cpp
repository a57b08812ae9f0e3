// Runs a language model from its Hugging Face folder, and fine-tunes it with LoRA. See docs/language-models.md.
//
//     hf download HuggingFaceTB/SmolLM2-135M-Instruct --local-dir smol --exclude 'onnx/*'
//     llm generate smol --chat "What is a gradient?"
//     llm finetune smol notes.txt --output tuned
#include <CLI/CLI.hpp>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <sstream>

#include "llama.h"
#include "tokenizer.h"

namespace llm {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

struct Flags {
  fs::path folder, text, output;
  std::string prompt, device = "cpu", dtype = "float32";
  int64_t tokens = 200, top_k = 40, steps = 100, rank = 8, context = 128, batch_size = 2, seed = 0;
  double temperature = 0, learning_rate = 1e-3;
  bool chat = false, autocast = false;
};

std::string read_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  TORCH_CHECK(file, "cannot read ", path);
  return (std::ostringstream() << file.rdbuf()).str();
}

json read_json(const fs::path& path) try { return json::parse(read_file(path)); } catch (const json::exception& error) {
  throw std::runtime_error(path.string() + ": " + error.what());
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Config config_of(const json& file, const Flags& flags) {
  const auto setting = [&](const json::json_pointer& key, const json& usual) {
    return file.contains(key) && !file[key].is_null() ? file[key] : usual;
  };
  // A variant would load, and then compute something else than it was trained to.
  const json plain = {{"/model_type", "llama"},
                      {"/hidden_act", "silu"},
                      {"/attention_bias", false},
                      {"/mlp_bias", false},
                      {"/rope_scaling", nullptr},
                      {"/rope_interleaved", false},
                      {"/rope_parameters/rope_type", "default"}};
  for (const auto& [key, usual] : plain.items()) {
    const json given = setting(json::json_pointer(key), usual);
    TORCH_CHECK(given == usual, "config.json: ", key.substr(1), " is ", given.dump(), ", but must be ", usual.dump());
  }
  const int64_t width = file.at("hidden_size"), heads = file.at("num_attention_heads");
  TORCH_CHECK(heads > 0, "config.json: num_attention_heads is ", heads);
  return {.vocabulary = file.at("vocab_size"),
          .width = width,
          .hidden = file.at("intermediate_size"),
          .layers = file.at("num_hidden_layers"),
          .heads = heads,
          .key_heads = setting("/num_key_value_heads"_json_pointer, heads),
          .head_size = setting("/head_dim"_json_pointer, width / heads),
          .max_length = file.value("max_position_embeddings", 2048),
          .epsilon = file.value("rms_norm_eps", 1e-6),
          .rope_theta = setting("/rope_parameters/rope_theta"_json_pointer, file.value("rope_theta", 1e4)),
          .tied = file.value("tie_word_embeddings", false),
          .options = torch::TensorOptions(torch::Device(flags.device))
                         .dtype(flags.dtype == "float32" ? torch::kFloat : torch::kBFloat16)};
}

/// What a model's folder holds.
struct Pretrained {
  explicit Pretrained(const Flags& flags)
      : settings(read_json(flags.folder / "config.json")),
        tokenizer(read_json(flags.folder / "tokenizer.json")),
        model(config_of(settings, flags)) {
    torch::load(model, flags.folder.string());
  }

  /// `[1, length]`.
  Tensor tokens_of(const std::string& text) const {
    return torch::tensor(tokenizer.encode(text), torch::kLong).unsqueeze(0).to(model->config.options.device());
  }

  json settings;
  Tokenizer tokenizer;
  Llama model;
};

Tensor sample(const Tensor& logits, const Flags& flags) {
  if (flags.temperature == 0) return logits.argmax(-1, true);
  const auto [best, tokens] = logits.to(torch::kFloat).topk(std::min(flags.top_k, logits.size(-1)));
  return tokens.gather(-1, (best / flags.temperature).softmax(-1).multinomial(1));
}

void generate(const Flags& flags) {
  Pretrained pretrained(flags);
  Llama& model = pretrained.model;
  Tensor tokens = pretrained.tokens_of(
      flags.chat ? "<|im_start|>user\n" + flags.prompt + "<|im_end|>\n<|im_start|>assistant\n" : flags.prompt);
  const int64_t room = std::min(tokens.numel() + flags.tokens, model->config.max_length);
  TORCH_CHECK(tokens.numel() > 0 && tokens.numel() < room, "the prompt has ", tokens.numel(),
              " tokens, but must have from 1 to ", model->config.max_length - 1);
  const json stops = pretrained.settings.value("eos_token_id", json());  // One, or a list.

  const torch::InferenceMode inference;
  Cache cache(model->config, room);
  const auto next = [&] { return sample(model->head(model(tokens, &cache).select(1, -1)), flags); };
  tokens = next();
  const auto start = std::chrono::steady_clock::now();
  int64_t steps = 0;
  for (;; tokens = next(), ++steps) {
    const auto token = tokens.item<int64_t>();
    if (std::find(stops.begin(), stops.end(), token) != stops.end()) break;
    std::cout << pretrained.tokenizer.decode(token) << std::flush;
    if (cache.length + 1 == room) break;
  }
  std::cout << std::endl;
  if (steps > 0) std::fprintf(stderr, "%.1f tokens a second\n", steps / seconds_since(start));
}

/// Writes a folder for `from_pretrained`, in float32, since 16 bits would round much of the update away.
void save_merged(Pretrained& pretrained, std::vector<Matrix>& adapted, const Flags& flags) {
  pretrained.model->to(torch::kFloat);
  for (Matrix& matrix : adapted) matrix->merge_adapter();
  torch::save(pretrained.model, (flags.output / "model.safetensors").string());
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
                           "generation_config.json"})
    if (fs::exists(flags.folder / name))
      fs::copy_file(flags.folder / name, flags.output / name, fs::copy_options::overwrite_existing);
  for (const char* key : {"torch_dtype", "dtype"}) pretrained.settings[key] = "float32";
  std::ofstream config(flags.output / "config.json");
  TORCH_CHECK(config << pretrained.settings.dump(2) << std::endl, "cannot write ", flags.output / "config.json");
}

void fine_tune(const Flags& flags) {
  fs::create_directories(flags.output);
  TORCH_CHECK(!fs::equivalent(flags.output, flags.folder), "--output would overwrite the model in ", flags.folder);
  Pretrained pretrained(flags);
  Llama& model = pretrained.model;
  const Tensor text = pretrained.tokens_of(read_file(flags.text))[0];
  TORCH_CHECK(text.numel() > flags.context, flags.text, " has ", text.numel(), " tokens, too few for --context ",
              flags.context);
  const Tensor windows = text.unfold(0, flags.context + 1, 1);

  std::vector<Matrix> adapted;
  for (const Block& block : model->blocks) adapted.insert(adapted.end(), {block->attention->q, block->attention->v});
  std::vector<Tensor> parameters;
  for (Matrix& matrix : adapted) {
    matrix->add_adapter(flags.rank);
    parameters.insert(parameters.end(), {matrix->down, matrix->up});
  }
  torch::optim::AdamW optimizer(parameters, flags.learning_rate);
  torch::optim::CosineAnnealingLR schedule(optimizer, flags.steps, /*eta_min=*/0, /*warmup_steps=*/flags.steps / 10);
  const auto loss_of = [&](const Tensor& batch) {
    const torch::AutocastGuard autocast(torch::kBFloat16, flags.autocast);
    return nn::functional::cross_entropy(model->head(model(batch.slice(1, 0, -1))).flatten(0, 1),
                                         batch.slice(1, 1).flatten());
  };

  for (int64_t step = 1; step <= flags.steps; ++step) {
    const auto start = std::chrono::steady_clock::now();
    optimizer.zero_grad();
    const Tensor loss =
        loss_of(windows.index_select(0, torch::randint(windows.size(0), {flags.batch_size}, text.options())));
    loss.backward();
    nn::utils::clip_grad_norm_(parameters, 1.0);
    optimizer.step();
    schedule.step();
    const auto value = loss.item<double>();
    std::cout << "step " << step << "  loss " << value << "  " << seconds_since(start) << " s" << std::endl;
  }
  save_merged(pretrained, adapted, flags);
}

void write_logits(const Flags& flags) {
  Pretrained pretrained(flags);
  const Tensor tokens = pretrained.tokens_of(read_file(flags.text));
  const torch::InferenceMode inference;
  torch::save_npy(pretrained.model->head(pretrained.model(tokens))[0].to(torch::kFloat), flags.output.string());
}

void print_tokens(const Flags& flags) {
  const Tokenizer tokenizer(read_json(flags.folder / "tokenizer.json"));
  for (const int64_t token : tokenizer.encode(read_file(flags.text))) std::cout << token << '\n';
}

}  // namespace
}  // namespace llm

int main(int argc, char** argv) try {
  llm::Flags flags;
  void (*chosen)(const llm::Flags&) = nullptr;
  const CLI::Range positive(1, 1'000'000);
  CLI::App app("Runs and fine-tunes a Llama model, such as HuggingFaceTB/SmolLM2-135M-Instruct.");
  app.require_subcommand(1)->option_defaults()->always_capture_default();
  const auto add_command = [&](const char* name, const char* purpose, void (*run)(const llm::Flags&)) {
    CLI::App* command = app.add_subcommand(name, purpose)->callback([&chosen, run] { chosen = run; });
    command->add_option("model", flags.folder, "The model's folder")->required()->check(CLI::ExistingDirectory);
    if (run != llm::generate)
      command->add_option("text", flags.text, "A text file")->required()->check(CLI::ExistingFile);
    command->add_option("--device", flags.device, "cpu, cuda, cuda:N or sim");
    command->add_option("--dtype", flags.dtype, "Of the weights")->check(CLI::IsMember({"float32", "bfloat16"}));
    command->add_option("--seed", flags.seed, "For the random numbers");
    return command;
  };

  CLI::App* command = add_command("generate", "Continues a prompt", llm::generate);
  command->add_option("prompt", flags.prompt, "The text to continue")->required();
  command->add_flag("--chat", flags.chat, "Make the prompt a user's turn, in ChatML");
  command->add_option("--tokens", flags.tokens, "The most tokens to write")->check(positive);
  command->add_option("--temperature", flags.temperature, "0 takes the likeliest token")->check(CLI::NonNegativeNumber);
  command->add_option("--top-k", flags.top_k, "How many tokens to sample among")->check(positive);

  command = add_command("finetune", "Trains LoRA adapters on a text, and saves the merged model", llm::fine_tune);
  command->add_option("--output", flags.output, "The folder for the tuned model")->required();
  command->add_option("--steps", flags.steps, "Optimizer steps")->check(positive);
  command->add_option("--rank", flags.rank, "Of each adapter")->check(positive);
  command->add_option("--context", flags.context, "Tokens in a sample")->check(positive);
  command->add_option("--batch-size", flags.batch_size, "Samples in a step")->check(positive);
  command->add_option("--learning-rate", flags.learning_rate, "AdamW's highest rate")->check(CLI::PositiveNumber);
  command->add_flag("--autocast", flags.autocast, "Compute products in bfloat16");

  command = add_command("logits", "Writes a text's logits, to compare with other libraries", llm::write_logits);
  command->add_option("--output", flags.output, "A .npy file")->required();
  add_command("tokenize", "Prints a text's tokens", llm::print_tokens);

  CLI11_PARSE(app, argc, argv);
  torch::manual_seed(flags.seed);
  chosen(flags);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
