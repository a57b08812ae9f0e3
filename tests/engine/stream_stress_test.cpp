// Trains a network that snakes through four simulated devices with two streams each, while the streams are delayed at
// random, memory is short, and another thread frees the activations.

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "pullback/allocator/accelerator.h"
#include "pullback/allocator/memory.h"
#include "pullback/ops/arithmetic.h"
#include "support/testing.h"

using namespace pullback;
using testing::sample;

namespace {

constexpr int kDevices = 4, kSteps = 25;
constexpr int64_t kWidth = 32;

// Drops tensors on a thread of its own.
class Reaper {
 public:
  void take(Tensor tensor) {
    const std::lock_guard lock(mutex_);
    doomed_.push_back(std::move(tensor));
    changed_.notify_all();
  }
  // Bounds the memory that a slow reaper holds.
  void await_idle() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return doomed_.empty(); });
  }

 private:
  void run(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !doomed_.empty(); })) {
      doomed_.pop_front();
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Tensor> doomed_;
  std::jthread thread_{[this](const std::stop_token& stop) { run(stop); }};
};

// Makes a tensor that `from` has computed safe to use on `to`.
void hand_over(const Tensor& tensor, Stream from, Stream to) {
  to.wait_stream(from);
  tensor.record_stream(to);
}

struct Stage {
  Stream main, side;
  Tensor first, second;

  Stage(Device device, uint64_t seed)
      : main(default_stream(device)),
        side(stream_from_pool(device)),
        first(sample({kWidth, kWidth}, seed, -0.3, 0.3).to(device).requires_grad_()),
        second(sample({kWidth, kWidth}, seed + 100, -0.3, 0.3).to(device).requires_grad_()) {}

  // The activation feeds both streams, so backward sums across them.
  Tensor forward(const Tensor& input, Reaper& reaper) const {
    Tensor hidden = input.to(main.device()).mm(first).tanh(), branch;
    Tensor shifted = hidden + 0.5;
    hand_over(shifted, main, side);
    {
      const StreamGuard guard(side);
      branch = (shifted * 2).mm(second).sin() * 3;
    }
    shifted.reset();
    const Tensor other = (hidden * 0.25).cos();
    hand_over(branch, side, main);
    Tensor output = other + branch;
    reaper.take(std::move(hidden));
    reaper.take(std::move(branch));
    return output;
  }
};

// Every step's gradients, on the CPU.
std::vector<Tensor> train(DeviceType type) {
  Reaper reaper;
  std::vector<Stage> stages;
  for (int i = 0; i < kDevices; ++i) stages.emplace_back(Device(type, i % device_count(type)), i);
  std::vector<Tensor> gradients;
  for (int step = 0; step < kSteps; ++step) {
    Tensor x = sample({8 + step * 7 % 24, kWidth}, 1000 + step).pin_memory().to(stages[0].main.device(), true);
    for (const Stage& stage : stages) x = stage.forward(x, reaper);
    (x * x).mean().backward();
    reaper.take(std::move(x));

    const NoGradGuard no_grad;
    for (const Stage& stage : stages)
      for (const Tensor& weight : {stage.first, stage.second}) {
        weight.sub_(weight.grad() * 1e-3);
        gradients.push_back(weight.grad().to(kCPU, true, true));
        reaper.take(std::move(weight.mutable_grad()));
      }
    if (step % 2) reaper.await_idle();
  }
  for (const Stage& stage : stages) synchronize(stage.main.device());
  return gradients;
}

}  // namespace

TEST_CASE("four devices with two streams each give the CPU's gradients and keep no byte") {
  const std::vector<Tensor> expected = train(kCPU);
  sim::set_memory_budget(256 << 10);
  for (const uint64_t seed : {1, 2, 3}) {
    CAPTURE(seed);
    sim::set_delays(400, seed);
    const std::vector<Tensor> actual = train(kSim);
    size_t right = 0;
    for (size_t i = 0; i < expected.size(); ++i) right += testing::close(actual[i], expected[i], 1e-9);
    CHECK(right == expected.size());
    for (int index = 0; index < kDevices; ++index) CHECK(memory_stats(Device(kSim, index)).in_use == 0);
  }
  CHECK(memory_stats("sim:1").recoveries > 10);
}

TEST_CASE("so do the GPUs", "[.][cuda]") {
  const std::vector<Tensor> expected = train(kCPU), actual = train(kCUDA);
  size_t right = 0;
  for (size_t i = 0; i < expected.size(); ++i) right += testing::close(actual[i], expected[i], 1e-9);
  CHECK(right == expected.size());
  for (int index = 0; index < device_count(kCUDA); ++index) CHECK(memory_stats(Device(kCUDA, index)).in_use == 0);
}
