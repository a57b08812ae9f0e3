// A decoder of the Llama family. The modules' names are those in Hugging Face's files.
#pragma once

#include <torch/torch.h>

#include <cmath>
#include <vector>

namespace llm {

namespace nn = torch::nn;
using torch::Tensor;

struct Config {
  int64_t vocabulary, width, hidden, layers, heads, key_heads, head_size, max_length;
  double epsilon, rope_theta;
  bool tied;
  torch::TensorOptions options;
};

/// A weight to be loaded, and optionally a low-rank update of it (LoRA), which alone is trained.
struct MatrixImpl : nn::Module {
  MatrixImpl(int64_t in, int64_t out, const Config& config)
      : weight(register_parameter("weight", torch::empty({out, in}, config.options), /*requires_grad=*/false)) {}

  Tensor forward(const Tensor& x) const {
    const Tensor y = torch::linear(x, weight);
    return down.defined() ? y + torch::linear(torch::linear(x, down), up) : y;
  }

  /// The update starts at zero.
  void add_adapter(int64_t rank) {
    down = (torch::randn({rank, weight.size(1)}, weight.options()) / std::sqrt(weight.size(1))).requires_grad_();
    up = torch::zeros({weight.size(0), rank}, weight.options()).requires_grad_();
  }

  void merge_adapter() {
    const torch::NoGradGuard no_grad;
    weight.addmm_(up.to(weight.dtype()), down.to(weight.dtype()));
    up = down = Tensor();
  }

  Tensor weight, down, up;
};
TORCH_MODULE(Matrix);

struct NormImpl : nn::Module {
  explicit NormImpl(const Config& config)
      : weight(register_parameter("weight", torch::empty({config.width}, config.options), /*requires_grad=*/false)),
        epsilon(config.epsilon) {}

  Tensor forward(const Tensor& x) const { return torch::rms_norm(x, weight.sizes(), weight, epsilon); }

  Tensor weight;
  double epsilon;
};
TORCH_MODULE(Norm);

/// Rotary embeddings, for `count` positions from `first` on.
struct Positions {
  Positions(const Config& config, int64_t first, int64_t count) : first(first) {
    const auto real = config.options.dtype(torch::kFloat);
    const Tensor periods =
        torch::pow(config.rope_theta, torch::arange(0, config.head_size, 2, real) / config.head_size);
    const Tensor angles = torch::arange(first, first + count, real).unsqueeze(1) * periods.reciprocal();
    cos = torch::cat({angles, angles}, 1).cos().to(config.options);
    sin = torch::cat({-angles, angles}, 1).sin().to(config.options);
  }

  Tensor rotate(const Tensor& x) const { return x * cos + x.roll(x.size(-1) / 2, -1) * sin; }

  int64_t first;
  Tensor cos, sin;
};

struct AttentionImpl : nn::Module {
  explicit AttentionImpl(const Config& c)
      : q(register_module("q_proj", Matrix(c.width, c.heads * c.head_size, c))),
        k(register_module("k_proj", Matrix(c.width, c.key_heads * c.head_size, c))),
        v(register_module("v_proj", Matrix(c.width, c.key_heads * c.head_size, c))),
        o(register_module("o_proj", Matrix(c.heads * c.head_size, c.width, c))),
        head_size(c.head_size) {}

  /// `cache` is undefined, or the layer's keys and values: `[2, batch, key heads, room, head size]`.
  Tensor forward(const Tensor& x, const Positions& positions, const Tensor& cache) {
    const auto heads = [&](const Tensor& t) { return t.unflatten(2, {-1, head_size}).transpose(1, 2); };
    Tensor keys = positions.rotate(heads(k(x))), values = heads(v(x));
    if (cache.defined()) {
      const Tensor known = cache.narrow(3, 0, positions.first + x.size(1));
      known[0].slice(2, positions.first).copy_(keys);
      known[1].slice(2, positions.first).copy_(values);
      keys = known[0], values = known[1];
    }
    const Tensor mixed = torch::scaled_dot_product_attention(positions.rotate(heads(q(x))), keys, values, {}, 0.0,
                                                             /*is_causal=*/x.size(1) > 1, {}, /*enable_gqa=*/true);
    return o(mixed.transpose(1, 2).flatten(2));
  }

  Matrix q, k, v, o;
  int64_t head_size;
};
TORCH_MODULE(Attention);

struct SwiGluImpl : nn::Module {
  explicit SwiGluImpl(const Config& c)
      : gate(register_module("gate_proj", Matrix(c.width, c.hidden, c))),
        up(register_module("up_proj", Matrix(c.width, c.hidden, c))),
        down(register_module("down_proj", Matrix(c.hidden, c.width, c))) {}

  Tensor forward(const Tensor& x) { return down(torch::silu(gate(x)) * up(x)); }

  Matrix gate, up, down;
};
TORCH_MODULE(SwiGlu);

struct BlockImpl : nn::Module {
  explicit BlockImpl(const Config& config)
      : attention(register_module("self_attn", Attention(config))),
        mlp(register_module("mlp", SwiGlu(config))),
        attention_norm(register_module("input_layernorm", Norm(config))),
        mlp_norm(register_module("post_attention_layernorm", Norm(config))) {}

  Tensor forward(Tensor x, const Positions& positions, const Tensor& cache) {
    x = x + attention(attention_norm(x), positions, cache);
    return x + mlp(mlp_norm(x));
  }

  Attention attention;
  SwiGlu mlp;
  Norm attention_norm, mlp_norm;
};
TORCH_MODULE(Block);

/// The keys and values of the tokens so far, for one sequence.
struct Cache {
  Cache(const Config& c, int64_t room)
      : layers(torch::empty({c.layers, 2, 1, c.key_heads, room, c.head_size}, c.options)) {}

  Tensor layers;
  int64_t length = 0;
};

struct LlamaImpl : nn::Module {
  explicit LlamaImpl(const Config& c) : config(c) {
    const auto body = register_module("model", std::make_shared<nn::Module>());
    embedding = body->register_module("embed_tokens", Matrix(c.width, c.vocabulary, c));
    nn::ModuleList layers = body->register_module("layers", nn::ModuleList());
    for (int64_t i = 0; i < c.layers; ++i) layers->push_back(blocks.emplace_back(c));
    norm = body->register_module("norm", Norm(c));
    head = c.tied ? embedding : register_module("lm_head", Matrix(c.width, c.vocabulary, c));
  }

  /// Turns `[batch, length]` tokens into what `head` makes logits of. A cache takes a prompt, and then single tokens.
  Tensor forward(const Tensor& tokens, Cache* cache = nullptr) {
    const Positions positions(config, cache ? cache->length : 0, tokens.size(1));
    TORCH_CHECK(positions.first == 0 || tokens.size(1) == 1, "after the prompt, a cache takes one token at a time");
    Tensor x = torch::embedding(embedding->weight, tokens);
    for (int64_t i = 0; i < config.layers; ++i) x = blocks[i](x, positions, cache ? cache->layers[i] : Tensor());
    if (cache) cache->length += tokens.size(1);
    return norm(x);
  }

  Config config;
  Matrix embedding{nullptr}, head{nullptr};
  std::vector<Block> blocks;
  Norm norm{nullptr};
};
TORCH_MODULE(Llama);

}  // namespace llm
