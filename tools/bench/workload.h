#pragma once

// What the two suites of workloads share.
// Usage: workloads NAME [SECONDS [VARIANT [DEVICE]]]. Prints the name, the median ms per step, the peak resident MiB,
// the page faults of the median step, and the losses of the first and third steps. Inputs and weights do not depend on
// either library's random generator, so the losses of the two builds must agree.

#include <sys/resource.h>
#include <torch/torch.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace bench {

namespace nn = torch::nn;
namespace F = torch::nn::functional;
using torch::Tensor;
using Step = std::function<Tensor()>;

/// "odd" changes every size by an odd amount, and "tenfold" multiplies the batch or the graph's length.
inline const std::vector<std::string> kVariants = {"usual", "odd", "tenfold", "float64", "channels_last", "captured"};
inline std::string variant = "usual";
inline torch::Device device = torch::kCPU;

inline int64_t sized(int64_t usual) {
  return variant != "odd" ? usual : usual + (usual >= 100 ? 7 : usual >= 16 ? 3 : 1);
}
inline int64_t scaled(int64_t usual) { return variant == "tenfold" ? 10 * usual : sized(usual); }
inline torch::ScalarType dtype() { return variant == "float64" ? torch::kDouble : torch::kFloat; }

inline double next_unit() {
  static uint64_t state = 1;
  state = state * 6364136223846793005ULL + 1442695040888963407ULL;
  return static_cast<double>(state >> 40) / (1 << 24);
}

inline Tensor uniform(const std::vector<int64_t>& shape, double bound) {
  Tensor t = torch::empty(shape);
  std::generate_n(t.data_ptr<float>(), t.numel(), [&] { return (2 * next_unit() - 1) * bound; });
  return t.to(device, dtype());
}

inline Tensor images(int64_t batch, int64_t channels, int64_t side) {
  const auto format = variant == "channels_last" ? torch::MemoryFormat::ChannelsLast : torch::MemoryFormat::Contiguous;
  return uniform({batch, channels, side, side}, 1).contiguous(format);
}

inline Tensor labels(const std::vector<int64_t>& shape, int64_t classes) {
  Tensor t = torch::empty(shape, torch::kLong);
  std::generate_n(t.data_ptr<int64_t>(), t.numel(), [&] { return next_unit() * classes; });
  return t.to(device);
}

// Overwrites weights and biases; scales of norms and PReLU keep their constant defaults.
inline void initialize(nn::Module& model) {
  model.to(device, dtype());
  torch::NoGradGuard no_grad;
  for (auto& item : model.named_parameters()) {
    Tensor p = item.value();
    if (p.dim() > 1)
      p.copy_(uniform(p.sizes().vec(), std::sqrt(3.0 * p.size(0) / p.numel())));
    else if (item.key().find("bias") != std::string::npos)
      p.copy_(uniform(p.sizes().vec(), 0.05));
  }
}

template <class Optimizer, class Options>
Step training_step(nn::Module& model, Options options, std::function<Tensor()> loss_of) {
  initialize(model);
  auto optimizer = std::make_shared<Optimizer>(model.parameters(), options);
  return [=] {
    optimizer->zero_grad();
    Tensor loss = loss_of();
    loss.backward();
    optimizer->step();
    return loss;
  };
}

inline Step adam_step(nn::Module& model, std::function<Tensor()> loss_of) {
  return training_step<torch::optim::Adam>(model, torch::optim::AdamOptions(1e-3), loss_of);
}

inline Step sgd_step(nn::Module& model, std::function<Tensor()> loss_of) {
  return training_step<torch::optim::SGD>(model, torch::optim::SGDOptions(1e-3).momentum(0.9), loss_of);
}

inline nn::Conv2d conv(int64_t in, int64_t out, int64_t kernel, int64_t stride = 1, bool bias = true) {
  return nn::Conv2d(nn::Conv2dOptions(in, out, kernel).stride(stride).padding(kernel / 2).bias(bias));
}

inline rusage usage_so_far() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage;
}

inline double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

inline int report(const char* name, Step run, double seconds) {
#ifdef PULLBACK_VERSION_MAJOR
  if (variant == "captured") run = torch::capture(run);
#endif
  const auto step = [&] { return run().item<double>(); };
  using Clock = std::chrono::steady_clock;
  const std::chrono::duration<double> budget(seconds);
  const double first = step();
  step();
  const double third = step();
  for (int i = 0; variant == "captured" && i < 2; ++i) step();  // Past the first audits.
  std::vector<double> ms, faults;
  for (const auto start = Clock::now(); ms.size() < 3 || Clock::now() - start < budget;) {
    const auto faults_before = usage_so_far().ru_minflt;
    const auto before = Clock::now();
    step();
    ms.push_back(std::chrono::duration<double, std::milli>(Clock::now() - before).count());
    faults.push_back(static_cast<double>(usage_so_far().ru_minflt - faults_before));
  }
  const double mebibytes = static_cast<double>(usage_so_far().ru_maxrss) / 1024;
  std::printf("%s %.4f %.1f %.0f %.7g %.7g\n", name, median(ms), mebibytes, median(faults), first, third);
  return 0;
}

inline int run_named(const std::map<std::string, Step (*)()>& workloads, int argc, char** argv) {
  if (argc > 3) variant = argv[3];
  if (argc > 4) device = torch::Device(argv[4]);
  if (argc < 2 || !workloads.count(argv[1]) || !std::count(kVariants.begin(), kVariants.end(), variant)) {
    for (const auto& entry : workloads) std::puts(entry.first.c_str());
    return argc < 2 ? 0 : 2;
  }
  return report(argv[1], workloads.at(argv[1])(), argc > 2 ? std::atof(argv[2]) : 1.0);
}

}  // namespace bench
