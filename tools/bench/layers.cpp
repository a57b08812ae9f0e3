// Recurrent layers and large factorisations, which no workload has. It builds against libtorch too.
#include <benchmark/benchmark.h>
#include <torch/torch.h>

#include <functional>
#include <string>

namespace {

namespace nn = torch::nn;
using torch::Tensor;
using Step = std::function<void()>;

void add(const std::string& name, const std::function<Step()>& prepare) {
  const auto run = [prepare](benchmark::State& state) {
    const Step step = prepare();
    step();
    while (state.KeepRunning()) step();
  };
  benchmark::RegisterBenchmark(name.c_str(), run)->Unit(benchmark::kMillisecond)->UseRealTime();
}

/// Forward and backward, with as many features as units.
template <class Layer>
void add_recurrent(const char* name, int64_t steps, int64_t batch, int64_t units) {
  add(torch::str(name, ", ", steps, " steps of ", batch, " by ", units), [=]() -> Step {
    return [layer = Layer(units, units), x = torch::randn({steps, batch, units})]() mutable {
      layer->zero_grad();
      std::get<0>(layer(x)).square().mean().backward();
    };
  });
}

template <class Factorise>
void add_factorisation(const char* name, Factorise factorise) {
  constexpr int64_t kOrder = 500;
  add(torch::str(name, " of order ", kOrder), [=]() -> Step {
    const Tensor root = torch::randn({kOrder, kOrder});
    return [=, a = root.mm(root.t()) + kOrder * torch::eye(kOrder)] { factorise(a); };
  });
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  add_recurrent<nn::LSTM>("LSTM", 50, 16, 64);
  add_recurrent<nn::LSTM>("LSTM", 200, 1, 128);
  add_recurrent<nn::LSTM>("LSTM", 35, 32, 512);
  add_recurrent<nn::GRU>("GRU", 50, 32, 256);
  add_factorisation("cholesky", [](const Tensor& a) { torch::linalg_cholesky(a); });
  add_factorisation("inverse", [](const Tensor& a) { torch::inverse(a); });
  add_factorisation("qr", [](const Tensor& a) { torch::linalg_qr(a); });
  add_factorisation("eigh", [](const Tensor& a) { torch::linalg_eigh(a); });
  add_factorisation("svd", [](const Tensor& a) { torch::linalg_svd(a); });
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
