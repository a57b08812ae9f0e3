// Today's models and scientific programs, op by op as their authors write them, in the usual and the captured variant.

#include "workload.h"

using namespace bench;

namespace {

using torch::indexing::None;
using torch::indexing::Slice;

nn::Linear plain_linear(int64_t in, int64_t out) { return nn::Linear(nn::LinearOptions(in, out).bias(false)); }

Tensor rms_normed(const Tensor& x, const Tensor& scale) {
  return x * torch::rsqrt(x.pow(2).mean(-1, true) + 1e-5) * scale;
}

Tensor rotated(const Tensor& x, const Tensor& angles) {
  const auto halves = x.chunk(2, -1);
  return x * angles.cos() + torch::cat({-halves[1], halves[0]}, -1) * angles.sin();
}

// A block of SmolLM2-135M's size: 9 query heads that share 3 key heads, rotary positions, SwiGLU.
struct LlamaBlockImpl : nn::Module {
  LlamaBlockImpl()
      : q(register_module("q", plain_linear(576, 576))),
        k(register_module("k", plain_linear(576, 192))),
        v(register_module("v", plain_linear(576, 192))),
        o(register_module("o", plain_linear(576, 576))),
        gate(register_module("gate", plain_linear(576, 1536))),
        up(register_module("up", plain_linear(576, 1536))),
        down(register_module("down", plain_linear(1536, 576))),
        scale1(register_parameter("scale1", torch::ones({576}))),
        scale2(register_parameter("scale2", torch::ones({576}))) {}
  // With a cache, x is the one token at `position`.
  Tensor forward(Tensor x, const Tensor& angles, const Tensor& cache = {}, int64_t position = 0) {
    const auto heads = [&](const Tensor& t) { return t.view({x.size(0), x.size(1), -1, 64}).transpose(1, 2); };
    Tensor h = rms_normed(x, scale1), keys = rotated(heads(k(h)), angles), values = heads(v(h));
    if (cache.defined()) {
      cache[0].narrow(2, position, 1).copy_(keys);
      cache[1].narrow(2, position, 1).copy_(values);
      keys = cache[0].narrow(2, 0, position + 1), values = cache[1].narrow(2, 0, position + 1);
    }
    Tensor mixed = torch::scaled_dot_product_attention(rotated(heads(q(h)), angles), keys.repeat_interleave(3, 1),
                                                       values.repeat_interleave(3, 1), {}, 0.0, !cache.defined());
    x = x + o(mixed.transpose(1, 2).reshape(x.sizes()));
    h = rms_normed(x, scale2);
    return x + down(torch::silu(gate(h)) * up(h));
  }
  nn::Linear q, k, v, o, gate, up, down;
  Tensor scale1, scale2;
};
TORCH_MODULE(LlamaBlock);

struct Llama : nn::Module {
  explicit Llama(int depth) : words(register_module("words", nn::Embedding(8192, 576))) {
    for (int i = 0; i < depth; ++i) blocks.push_back(register_module("b" + std::to_string(i), LlamaBlock()));
    Tensor half = torch::arange(512.0).unsqueeze(1) * torch::pow(10000.0, torch::arange(32.0) / -32);
    angles = torch::cat({half, half}, 1);
  }
  nn::Embedding words;
  std::vector<LlamaBlock> blocks;
  Tensor angles;
};

Step llama() {
  auto net = std::make_shared<Llama>(2);
  initialize(*net);
  auto optimizer = std::make_shared<torch::optim::AdamW>(net->parameters(), torch::optim::AdamWOptions(1e-4));
  Tensor tokens = labels({2, 128}, 8192), next = labels({256}, 8192);
  return [=] {
    optimizer->zero_grad();
    Tensor x = net->words(tokens);
    for (auto& block : net->blocks) x = block->forward(x, net->angles.narrow(0, 0, 128));
    Tensor loss = F::cross_entropy(torch::matmul(x, net->words->weight.t()).view({-1, 8192}), next);
    loss.backward();
    nn::utils::clip_grad_norm_(net->parameters(), 1.0);
    optimizer->step();
    return loss;
  };
}

// One token of generation, 300 tokens in: reading the weights once is the whole cost.
Step decode() {
  auto net = std::make_shared<Llama>(8);
  initialize(*net);
  Tensor cache = uniform({8, 2, 1, 3, 512, 64}, 1), token = labels({1, 1}, 8192);
  return [=] {
    torch::NoGradGuard no_grad;
    Tensor x = net->words(token);
    for (int i = 0; i < 8; ++i) x = net->blocks[i]->forward(x, net->angles.narrow(0, 300, 1), cache[i], 300);
    return torch::matmul(x, net->words->weight.t()).logsumexp(-1);
  };
}

// Fewer heads than a workstation has cores, over a long sequence.
Step long_attention() {
  Tensor qkv = uniform({3, 1, 1, 4096, 64}, 1).requires_grad_();
  return [=] {
    Tensor y = torch::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {}, 0.0, true);
    return torch::autograd::grad({y.pow(2).sum()}, {qkv})[0].abs().sum();
  };
}

// Waveform inversion: the gradient of a recording with respect to the medium, through 100 steps of a stencil.
Step wave() {
  Tensor speed = (uniform({126, 126}, 0.05) + 0.4).requires_grad_(), start = uniform({128, 128}, 1);
  return [=] {
    const Slice low(None, -2), middle(1, -1), high(2, None);
    Tensor before = start, u = start;
    for (int t = 0; t < 100; ++t) {
      Tensor centre = u.index({middle, middle});
      Tensor laplacian = u.index({low, middle}) + u.index({high, middle}) + u.index({middle, low}) +
                         u.index({middle, high}) - 4 * centre;
      Tensor next = 2 * centre - before.index({middle, middle}) + speed * speed * laplacian;
      before = u, u = torch::constant_pad_nd(next, {1, 1, 1, 1});
    }
    return torch::autograd::grad({u.pow(2).mean()}, {speed})[0].abs().sum();
  };
}

// An interatomic potential fitted to forces: message passing, differentiated twice.
Step forces() {
  auto net = std::make_shared<nn::Module>();
  nn::Embedding species = net->register_module("species", nn::Embedding(10, 32));
  std::vector<nn::Linear> layers;
  for (int i = 0; i < 4; ++i)
    layers.push_back(net->register_module("l" + std::to_string(i), nn::Linear(i % 2 ? 32 : 16, 32)));
  Tensor at = uniform({400, 3}, 2), kinds = labels({400}, 10), wanted = uniform({400, 3}, 1);
  Tensor from = labels({8000}, 400), to = (from + 1 + labels({8000}, 398)).remainder(400),
         centres = torch::linspace(0, 5, 16);
  return adam_step(*net, [=]() mutable {
    Tensor x = at.detach().requires_grad_(), h = species(kinds);
    Tensor r = (x.index_select(0, from) - x.index_select(0, to)).pow(2).sum(1, true).sqrt();
    Tensor basis = torch::exp(-4 * (r - centres).pow(2)) * (0.5 * torch::cos(r * 0.4) + 0.5);
    for (int i = 0; i < 4; i += 2) {
      Tensor messages = h.index_select(0, from) * torch::silu(layers[i](basis));
      h = h + torch::silu(layers[i + 1](torch::zeros_like(h).index_add(0, to, messages) / 20));
    }
    return torch::mse_loss(-torch::autograd::grad({h.sum()}, {x}, {}, true, true)[0], wanted);
  });
}

// A Gaussian process's marginal likelihood on 800 points, in float64.
Step gaussian_process() {
  Tensor x = uniform({800, 4}, 1).to(torch::kDouble), y = uniform({800, 1}, 1).to(torch::kDouble);
  Tensor logs = torch::zeros({6}, torch::kDouble).requires_grad_();
  return [=] {
    Tensor z = x / logs.narrow(0, 0, 4).exp(), norms = z.pow(2).sum(1, true);
    Tensor kernel = torch::exp(logs[4] - 0.5 * (norms + norms.t() - 2 * z.mm(z.t())));
    Tensor factor = torch::linalg_cholesky(kernel + logs[5].exp() * torch::eye(800, torch::kDouble));
    Tensor loss = 0.5 * (y * torch::cholesky_solve(y, factor)).sum() + factor.diagonal().log().sum();
    return torch::autograd::grad({loss}, {logs})[0].abs().sum();
  };
}

// Matrix factorisation: a step touches 2,048 of a million rows.
Step recommender() {
  auto net = std::make_shared<nn::Module>();
  const auto table = nn::EmbeddingOptions(500000, 32).sparse(true);
  nn::Embedding users = net->register_module("users", nn::Embedding(table)),
                items = net->register_module("items", nn::Embedding(table));
  Tensor user = labels({1024}, 500000), item = labels({1024}, 500000), rating = uniform({1024}, 1);
  return training_step<torch::optim::SGD>(*net, torch::optim::SGDOptions(10), [=]() mutable {
    return torch::mse_loss((users(user) * items(item)).sum(1), rating);
  });
}

// A diffusion model's denoiser.
Step unet() {
  auto net = std::make_shared<nn::Module>();
  const auto block = [&](const char* name, int64_t in, int64_t out) {
    return net->register_module(name, nn::Sequential(conv(in, out, 3), nn::GroupNorm(8, out), nn::SiLU(),
                                                     conv(out, out, 3), nn::GroupNorm(8, out), nn::SiLU()));
  };
  nn::Sequential fine = block("fine", 3, 32), coarse = block("coarse", 32, 64), back = block("back", 96, 32);
  nn::Conv2d head = net->register_module("head", conv(32, 3, 1));
  Tensor images = uniform({8, 3, 32, 32}, 1), noise = uniform({8, 3, 32, 32}, 1),
         level = uniform({8, 1, 1, 1}, 0.4) + 0.5;
  return adam_step(*net, [=]() mutable {
    Tensor skip = fine->forward(level.sqrt() * images + (1 - level).sqrt() * noise);
    Tensor deep = torch::upsample_nearest2d(coarse->forward(torch::avg_pool2d(skip, 2)) * (1 + level), {32, 32});
    return torch::mse_loss(head(back->forward(torch::cat({skip, deep}, 1))), noise);
  });
}

}  // namespace

int main(int argc, char** argv) {
  return run_named({{"llama", llama},
                    {"decode", decode},
                    {"long_attention", long_attention},
                    {"wave", wave},
                    {"forces", forces},
                    {"gaussian_process", gaussian_process},
                    {"recommender", recommender},
                    {"unet", unet}},
                   argc, argv);
}
