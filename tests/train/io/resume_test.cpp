#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <csignal>
#include <random>
#include <set>
#include <thread>

#include "pullback/ops/losses.h"
#include "pullback/train/data/data.h"
#include "pullback/train/io/checkpoint.h"
#include "pullback/train/nn/containers.h"
#include "pullback/train/nn/dropout.h"
#include "pullback/train/nn/linear.h"
#include "pullback/train/nn/normalization.h"
#include "pullback/train/optim/optim.h"
#include "support/folder.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;

namespace {

constexpr int kKills = 50, kEpochs = 40, kBatches = 6;

struct Images : data::Dataset<Images> {
  data::Example<> get(size_t index) override {
    return {sample({1, 4, 4}, index).to(kFloat), sample({2}, index).to(kFloat)};
  }
  std::optional<size_t> size() const override { return 4 * kBatches; }
};

// Goes on from the checkpoint if there is one, and saves after each step. Before each, it calls `pace`.
void train(const std::string& checkpoint, const std::function<void()>& pace) {
  manual_seed(3);
  nn::Sequential model(nn::Flatten(), nn::Linear(16, 8), nn::BatchNorm1d(8), nn::Dropout(0.3), nn::Linear(8, 2));
  optim::AdamW optimizer(model->parameters(), 0.01);
  optim::CosineAnnealingLR schedule(optimizer, kEpochs * kBatches, 0, 10);
  namespace transforms = data::transforms;
  const auto loader = data::make_data_loader(
      Images().map(transforms::RandomCrop<>(4, 1)).map(transforms::RandomHorizontalFlip<>()).map(transforms::Stack<>()),
      data::DataLoaderOptions(4).workers(2));
  int epoch = 0;
  serialize::Checkpoint run;
  run.add("model", model)
      .add("optimizer", optimizer)
      .add("schedule", schedule)
      .add("loader", *loader)
      .add("epoch", epoch);
  if (std::filesystem::exists(checkpoint)) load(run, checkpoint);
  for (; epoch < kEpochs; ++epoch) {
    for (const data::Example<>& batch : *loader) {
      pace();
      optimizer.zero_grad();
      mse_loss(model->forward(batch.data), batch.target).backward();
      optimizer.step();
      schedule.step();
      save(run, checkpoint);
    }
  }
}

// Trains in a child process, and kills it at a moment `steps` steps in. The fraction is of the time that the last step
// took. Returns the child's status.
int train_until_killed(const std::string& checkpoint, double steps) {
  int ticks[2];
  REQUIRE(::pipe(ticks) == 0);
  const pid_t child = ::fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    // However slow the parent is, the child stays within a step or two of the moment.
    int taken = 0;
    const std::string error = error_of([&] {
      train(checkpoint, [&] {
        if (::write(ticks[1], "", 1) != 1) ::_exit(1);
        if (taken++ > steps + 1) ::pause();
      });
    });
    ::_exit(error.empty() ? 0 : 1);
  }
  ::close(ticks[1]);
  using Clock = std::chrono::steady_clock;
  Clock::time_point last = Clock::now();
  Clock::duration step_time{};
  char tick = 0;
  for (int i = 0; i <= steps && ::read(ticks[0], &tick, 1) == 1; ++i)
    step_time = Clock::now() - std::exchange(last, Clock::now());
  std::this_thread::sleep_for(std::chrono::abs(step_time) * std::fmod(steps, 1));
  ::kill(child, SIGKILL);
  int status = 0;
  ::waitpid(child, &status, 0);
  ::close(ticks[0]);
  return status;
}

}  // namespace

TEST_CASE("a run that is killed at fifty random moments ends with the bits of an unbroken one") {
  const Folder folder;
  std::mt19937 random(1);
  std::set<std::string> checkpoints;
  // The children come first, since ThreadSanitizer cannot follow a fork from a process that has threads.
  for (int kill = 0; kill < kKills; ++kill) {
    const int status = train_until_killed(folder / "killed", std::uniform_real_distribution(0.0, 3.0)(random));
    REQUIRE((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    checkpoints.insert(read_file(folder / "killed"));
  }
  CHECK(checkpoints.size() > kKills / 2);
  train(folder / "killed", [] {});

  // Each checkpoint that a kill left is one that the unbroken run writes too.
  checkpoints.erase("");
  train(folder / "unbroken", [&] { checkpoints.erase(read_file(folder / "unbroken")); });
  CHECK(checkpoints.empty());
  CHECK((read_file(folder / "killed") == read_file(folder / "unbroken")));
}
