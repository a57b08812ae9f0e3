#pragma once

#include <torch/torch.h>

#include <mutex>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace soak {

/// Graphs that one thread has recorded, for another to run backward through and to free.
struct Mailbox {
  struct Letter {
    torch::Tensor leaf, squares;
    torch::Event computed;
  };
  std::mutex mutex;
  std::vector<Letter> letters;
};

/// What one thread works with.
struct Workplace {
  std::mt19937_64 random;
  /// The CPU and some `sim` devices, on each of which the thread's current stream is its own.
  std::vector<torch::Device> devices;
  std::string file;
  Mailbox& mailbox;

  int64_t below(size_t limit) { return static_cast<int64_t>(random() % limit); }
  torch::Device any_device() { return devices[below(devices.size())]; }
};

/// A few milliseconds of what users do. `run` returns whether the results were right.
struct Activity {
  const char* name;
  bool (*run)(Workplace&);
};

std::span<const Activity> activities();

}  // namespace soak
