// Times batches of Fourier transforms, and a step of examples/fourier_operator.cpp. It builds against libtorch too.
//   fourier [THREADS]
#include <torch/torch.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <string>

namespace {

namespace fft = torch::fft;
namespace nn = torch::nn;
using torch::Tensor;

constexpr int64_t kBatchPoints = 1 << 18;

// The fastest run is the one that other programs disturbed least.
void report(const std::string& name, const std::function<void()>& run) {
  using Clock = std::chrono::steady_clock;
  run();
  auto best = Clock::duration::max();
  for (int round = 0; round < 30; ++round) {
    const auto start = Clock::now();
    run();
    best = std::min(best, Clock::now() - start);
  }
  std::printf("%-22s %9.3f ms\n", name.c_str(), std::chrono::duration<double, std::milli>(best).count());
}

void time_transforms(int64_t n) {
  const Tensor x = torch::randn({kBatchPoints / n, n}), z = torch::complex(x, x.flip(0)), half = fft::rfft(x);
  const Tensor wide = z.to(torch::kComplexDouble);
  const std::string length = std::to_string(n);
  report("fft/" + length, [&] { fft::fft(z); });
  report("rfft/" + length, [&] { fft::rfft(x); });
  report("irfft/" + length, [&] { fft::irfft(half, n); });
  report("fft_complex128/" + length, [&] { fft::fft(wide); });
}

void time_operator_step() {
  constexpr int64_t kWidth = 32, kModes = 12, kPoints = 128, kLayers = 3;
  nn::Linear lift(1, kWidth), project(kWidth, 1);
  std::vector<nn::Linear> locals;
  std::vector<Tensor> weights, all{lift->weight, lift->bias, project->weight, project->bias};
  for (int64_t i = 0; i < kLayers; ++i) {
    locals.emplace_back(kWidth, kWidth);
    weights.push_back((torch::randn({kModes, kWidth, kWidth}, torch::kComplexFloat) / kWidth).requires_grad_());
    all.insert(all.end(), {locals[i]->weight, locals[i]->bias, weights[i]});
  }
  torch::optim::Adam optimizer(all, 1e-4);
  const Tensor from = torch::randn({32, kPoints, 1}), to = torch::randn({32, kPoints});
  report("operator_step", [&] {
    Tensor x = lift(from);
    for (int64_t i = 0; i < kLayers; ++i) {
      const Tensor low = fft::rfft(x, std::nullopt, 1).narrow(1, 0, kModes);
      x = torch::gelu(locals[i](x) + fft::irfft(torch::einsum("bki,kio->bko", {low, weights[i]}), kPoints, 1));
    }
    optimizer.zero_grad();
    ((project(x).squeeze(-1) - to).norm(2, 1) / to.norm(2, 1)).mean().backward();
    optimizer.step();
  });
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1) torch::set_num_threads(std::stoi(argv[1]));
  for (const int64_t n : {64, 97, 256, 1000, 1009, 1024, 4096, 10007, 16384, 44100, 65521, 65536}) time_transforms(n);
  const Tensor images = torch::randn({16, 128, 128}), z = torch::randn({kBatchPoints}, torch::kComplexFloat);
  report("rfft2/128x128", [&] { fft::rfft2(images); });
  report("mul", [&] { z.mul(z); });
  report("div", [&] { z.div(z); });
  report("exp", [&] { z.exp(); });
  report("abs", [&] { z.abs(); });
  time_operator_step();
}
