// How the engine scales: a chain of millions of nodes, and the memory that checkpointing saves.
#include <malloc.h>
#include <torch/torch.h>

namespace {

using torch::Tensor;

double seconds_of(const std::function<void()>& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd);
}

void chain(int64_t length) {
  torch::empty_cache();
  const double before = heap_bytes();
  const Tensor x = torch::ones({1}, torch::requires_grad());
  double in_backward = 0;
  x.register_hook([&](const Tensor&) { in_backward = heap_bytes(); });
  Tensor y = x;
  const double forward = seconds_of([&] {
    for (int64_t i = 0; i < length; ++i) y = -y;
  });
  const double recorded = heap_bytes();
  const double backward = seconds_of([&] { y.backward(); }), freeing = seconds_of([&] { y.reset(); });
  const auto nodes = static_cast<double>(length);
  std::printf(
      "chain of %8.0f: ns a node: %.0f forward, %.0f backward, %.0f freeing; bytes a node: %.0f, %.0f in backward\n",
      nodes, forward / nodes * 1e9, backward / nodes * 1e9, freeing / nodes * 1e9, (recorded - before) / nodes,
      (in_backward - before) / nodes);
}

// Fifty layers, in segments of seven.
double peak_mebibytes(bool checkpointed) {
  std::vector<torch::nn::Sequential> segments(8);
  for (int layer = 0; layer < 50; ++layer) {
    segments[layer / 7]->push_back(torch::nn::Linear(128, 128));
    segments[layer / 7]->push_back(torch::nn::Tanh());
  }
  Tensor x = torch::randn({4096, 128});
  torch::reset_peak_memory();
  for (auto& segment : segments) {
    const auto forward = [&segment](const Tensor& input) { return segment->forward(input); };
    x = checkpointed ? torch::checkpoint(forward, x) : forward(x);
  }
  x.sum().backward();
  return static_cast<double>(torch::memory_stats().peak) / (1 << 20);
}

}  // namespace

int main() {
  const double plain = peak_mebibytes(false), checkpointed = peak_mebibytes(true);
  std::printf("50 layers: peak %.0f MiB, and %.0f MiB with checkpoints\n", plain, checkpointed);
  for (const int64_t length : {1'000'000, 10'000'000}) chain(length);
}
