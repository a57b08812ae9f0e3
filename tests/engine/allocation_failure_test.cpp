// Fails each allocation of a training step in turn: tensors' buffers, pooled objects and `operator new`.
#include <torch/torch.h>

#include <atomic>
#include <new>

#include "pullback/core/internal/allocation_faults.h"
#include "support/testing.h"

namespace {

// The allocation that takes this from 1 to 0 fails.
std::atomic<int64_t> countdown{0};

bool is_due() noexcept { return countdown.load() > 0 && countdown.fetch_sub(1) == 1; }

}  // namespace

[[gnu::noinline]] void* operator new(size_t bytes) {
  if (void* memory = is_due() ? nullptr : std::malloc(bytes ? bytes : 1)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t bytes, const std::nothrow_t&) noexcept { return is_due() ? nullptr : std::malloc(bytes); }
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { operator delete(memory); }

namespace {

namespace nn = torch::nn;
namespace F = nn::functional;
using torch::Tensor;

class Faults {
 public:
  explicit Faults(int64_t nth) {
    torch::empty_cache(torch::kCPU);  // So that the pool has to ask for its objects again.
    torch::track_small_buffers(true);
    pullback::allocation_faults::choose_with(is_due);
    countdown = nth;
  }
  ~Faults() {
    countdown = 0;
    pullback::allocation_faults::choose_with(nullptr);
    torch::track_small_buffers(false);
  }
  bool struck() const { return countdown <= 0; }
};

enum class Method { Adam, DampenedSgd };

class Training {
 public:
  Training(torch::Device device, Method method) : device_(device) {
    torch::manual_seed(1);
    features_ = nn::Sequential(nn::Conv2d(nn::Conv2dOptions(2, 4, 3).padding(1)), nn::BatchNorm2d(4),
                               nn::ReLU(nn::ReLUOptions(true)), nn::MaxPool2d(2), nn::Flatten(), nn::Dropout(0.2));
    head_ = nn::Sequential(nn::Linear(36, 8), nn::LayerNorm(nn::LayerNormOptions({8})), nn::GELU(), nn::Linear(8, 3));
    features_->to(device), head_->to(device);
    parameters_ = features_->parameters();
    for (const Tensor& parameter : head_->parameters()) parameters_.push_back(parameter);
    images_ = torch::randn({4, 2, 6, 6}, device), labels_ = torch::randint(3, {4}, torch::kLong).to(device);
    if (method == Method::Adam)
      optimizer_ = std::make_unique<torch::optim::Adam>(parameters_, 0.01);
    else
      optimizer_ =
          std::make_unique<torch::optim::SGD>(parameters_, torch::optim::SGDOptions(0.1).momentum(0.9).dampening(0.5));
  }

  // With a checkpoint, a write through a view and a gradient penalty.
  void find_gradients() {
    torch::manual_seed(2);
    optimizer_->zero_grad();
    const Tensor hidden = features_->forward(images_);
    Tensor scores = torch::checkpoint([this](const Tensor& x) { return head_->forward(x); }, hidden).clone();
    scores.select(1, 0).mul_(0.5);
    const Tensor loss = F::cross_entropy(scores, labels_);
    (loss + torch::autograd::grad({loss}, {hidden}, {}, true, true)[0].square().sum()).backward();
    torch::synchronize(device_);
  }
  void update() { optimizer_->step(); }
  void step() { find_gradients(), update(); }
  Tensor weights() const { return nn::utils::parameters_to_vector(parameters_).detach().cpu(); }

 private:
  torch::Device device_;
  nn::Sequential features_, head_;
  std::vector<Tensor> parameters_;
  Tensor images_, labels_;
  std::unique_ptr<torch::optim::Optimizer> optimizer_;
};

// Any other exception fails the test.
bool runs_out_of_memory(pullback::FunctionRef<void()> work) {
  try {
    work();
    return false;
  } catch (const torch::OutOfMemoryError&) {
  } catch (const std::bad_alloc&) {
  }
  return true;
}

int64_t bytes_in_use(torch::Device device) {
  torch::synchronize(device);
  return torch::memory_stats().in_use + (device.is_cpu() ? 0 : torch::memory_stats(device).in_use);
}

// Returns how many of the failures were thrown. The others were worked around, and the step must be right as it is.
int64_t fail_each_allocation(torch::Device device, Method method, void (Training::*part)()) {
  const auto weights_after = [&](pullback::FunctionRef<void(Training&)> first_step) {
    Training training(device, method);
    first_step(training);
    training.step();
    return training.weights();
  };
  const Tensor expected = weights_after([](Training& training) { training.step(); });
  const int64_t held = bytes_in_use(device);
  int64_t thrown = 0;
  bool struck = true;
  for (int64_t nth = 1; struck; ++nth) {
    INFO("allocation " << nth << " on " << device);
    const bool is_right = testing::same_bits(expected, weights_after([&](Training& training) {
                                               if (part == &Training::update) training.find_gradients();
                                               const bool failed = runs_out_of_memory([&] {
                                                 const Faults faults(nth);
                                                 (training.*part)();
                                                 struck = faults.struck();
                                               });
                                               // A stream may still hold the failure of one of its kernels.
                                               if (runs_out_of_memory([&] { torch::synchronize(device); }) || failed)
                                                 ++thrown, training.step();
                                               else if (part == &Training::find_gradients)
                                                 training.update();
                                             }));
    REQUIRE(is_right);
    REQUIRE(bytes_in_use(device) == held);
  }
  return thrown;
}

}  // namespace

TEST_CASE("forward and backward survive the failure of any allocation") {
  const torch::Device device = GENERATE(torch::Device("cpu"), torch::Device("sim:0"));
  CHECK(fail_each_allocation(device, Method::Adam, &Training::find_gradients) > 200);
}

TEST_CASE("an optimizer's step that runs out of memory changes nothing") {
  const Method method = GENERATE(Method::Adam, Method::DampenedSgd);
  CHECK(fail_each_allocation(torch::kCPU, method, &Training::update) > 10);
}

TEST_CASE("a failed step changes nothing in any dtype and layout, on several devices, in LBFGS and in the scaler") {
  namespace optim = torch::optim;
  enum class Way { Fused, Lbfgs, Scaled };
  const Way way = GENERATE(Way::Fused, Way::Lbfgs, Way::Scaled);
  // Gives the weights after a step, which is repeated if it fails.
  const auto run = [&](int64_t nth, bool& struck, bool& failed) {
    std::vector<Tensor> weights;
    for (const char* device : {"cpu", "sim:0", "sim:1"}) {
      if (way == Way::Lbfgs && !weights.empty()) break;
      const Tensor values = testing::sample({2, 6}).to(torch::Device(device));
      for (const Tensor& w : {values.to(torch::kFloat), values.to(torch::kBFloat16), values.slice(1, 0, 6, 2)})
        weights.push_back(w.detach().requires_grad_());
    }
    const auto flat = [&] {
      std::vector<Tensor> parts;
      for (const Tensor& w : weights) parts.push_back(w.detach().cpu().to(torch::kDouble).flatten());
      return torch::cat(parts);
    };
    const auto find_gradients = [&] {
      for (const Tensor& w : weights) w.mutable_grad() = w.detach().sin();
      return -flat().cos().sum();
    };
    optim::AdamW fused(weights, 0.1);
    optim::LBFGS lbfgs(weights, optim::LBFGSOptions(0.5).max_iter(2));
    optim::GradScaler scaler(optim::GradScalerOptions().init_scale(4));
    const auto step = [&] {
      if (way == Way::Fused) fused.step();
      if (way == Way::Lbfgs) lbfgs.step(find_gradients);
      if (way == Way::Scaled) scaler.step(fused);
    };
    find_gradients();
    const Tensor before = flat();
    failed = runs_out_of_memory([&] {
      const Faults faults(nth);
      step();
      struck = faults.struck();
    });
    if (failed) {
      REQUIRE((testing::same_bits(flat(), before) && fused.state().empty() && lbfgs.state().empty()));
      step();
    }
    return flat();
  };
  bool struck = true, failed = false;
  const Tensor expected = run(INT64_MAX, struck, failed);
  int64_t thrown = 0;
  for (int64_t nth = 1; nth == 1 || struck || failed; ++nth, thrown += failed) {
    INFO("allocation " << nth << " of way " << static_cast<int>(way));
    REQUIRE(testing::same_bits(run(nth, struck, failed), expected));
  }
  CHECK(thrown > 30);
}
