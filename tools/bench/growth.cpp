// growth [WORD]: stretches each dimension of each row of the op table in turn, then stretches it ten times further, and
// prints the rows whose time or peak memory outgrows their inputs and result. Each run is a process of its own.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <optional>

#include "ops/table/row.h"
#include "pullback/engine/autograd.h"
#include "pullback/engine/parallel.h"
#include "pullback/ops/factories.h"

namespace {

using table::Row;
using table::Shapes;
using table::Tensors;

constexpr int64_t kElements = 200'000;
constexpr double kMaxTimeGrowth = 2.5, kMaxMemoryRatio = 6;
// A quicker run's growth is that of leaving the processor's cache.
constexpr double kMinSeconds = 0.1;

struct Cost {
  double bytes;  // Of the inputs and the result.
  double seconds;
  double peak_bytes;
};

double peak_bytes() {
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return 1024.0 * static_cast<double>(usage.ru_maxrss);
}

// Forward and backward, in float32 on one thread.
Cost cost_of(const Row& row, const Shapes& shapes) {
  const double before = peak_bytes();
  Cost cost{};
  Tensors inputs;
  for (const auto& shape : shapes) {
    inputs.push_back(torch::empty(shape).uniform_(row.low, row.high).requires_grad_(row.differentiable));
    cost.bytes += static_cast<double>(inputs.back().nbytes());
  }
  const std::clock_t start = std::clock();
  const torch::Tensor result = row.function(inputs);
  if (row.differentiable) torch::autograd::grad({result}, inputs, {result.detach()}, false, false, true);
  cost.seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  cost.bytes += static_cast<double>(result.nbytes());
  cost.peak_bytes = peak_bytes() - before;
  return cost;
}

// Empty if the row refuses these shapes, or would need gigabytes or seconds for them.
std::optional<Cost> measure(const Row& row, const Shapes& shapes) {
  int ends[2];
  if (pipe(ends) != 0) return std::nullopt;
  Cost cost{};
  if (fork() == 0) {
    const rlimit memory{rlim_t{2} << 30, rlim_t{2} << 30};
    setrlimit(RLIMIT_AS, &memory);
    alarm(10);
    try {
      cost = cost_of(row, shapes);
      _exit(write(ends[1], &cost, sizeof cost) < 0);
    } catch (const std::exception&) {
      _exit(1);
    }
  }
  close(ends[1]);
  const bool finished = read(ends[0], &cost, sizeof cost) == sizeof cost;
  close(ends[0]);
  wait(nullptr);
  return finished ? std::optional(cost) : std::nullopt;
}

// Multiplies a dimension of the first input, and that of each other input which lies as far from the end and is as
// long.
Shapes stretched(Shapes shapes, size_t back, int64_t factor) {
  const int64_t size = shapes[0].rbegin()[back];
  for (auto& shape : shapes)
    if (back < shape.size() && shape.rbegin()[back] == size) shape.rbegin()[back] *= factor;
  return shapes;
}

void report(const Row& row, size_t back) {
  int64_t factor = kElements;
  for (const int64_t size : row.shapes[0]) factor /= size;
  const std::optional<Cost> small = measure(row, stretched(row.shapes, back, factor));
  if (!small) return;
  const std::optional<Cost> large = measure(row, stretched(row.shapes, back, 10 * factor));
  if (!large) return void(std::printf("%-44s dimension -%zu: over the limits\n", row.name.c_str(), back + 1));
  const double growth = (large->seconds / large->bytes) / (small->seconds / small->bytes);
  const double memory = (large->peak_bytes - small->peak_bytes) / (large->bytes - small->bytes);
  if ((growth > kMaxTimeGrowth && large->seconds > kMinSeconds) || memory > kMaxMemoryRatio)
    std::printf("%-44s dimension -%zu: %6.0f ms, %4.1f times as long for each byte; memory %4.1f times the operands\n",
                row.name.c_str(), back + 1, 1e3 * large->seconds, growth, memory);
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  torch::set_num_threads(1);
  for (const Row& row : table::all_rows())
    if (argc < 2 || row.name.find(argv[1]) != std::string::npos)
      for (size_t back = 0; back < row.shapes[0].size(); ++back) report(row, back);
}
