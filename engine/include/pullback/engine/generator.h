#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "pullback/core/device.h"
#include "pullback/kernels/philox_state.h"

#pragma GCC visibility push(default)
namespace pullback {

class Tensor;

/// A stream of random numbers that is the same on every device. Copies share it, and threads may draw at once.
class Generator {
 public:
  static constexpr uint64_t kDefaultSeed = 67280421310721;

  explicit Generator(uint64_t seed = kDefaultSeed);

  uint64_t current_seed() const;
  /// Restarts the stream.
  void set_current_seed(uint64_t seed);
  /// Restarts from the system's entropy, and returns the seed.
  uint64_t seed();
  /// Sixteen bytes, for `set_state`.
  Tensor get_state() const;
  void set_state(const Tensor& state);
  /// An independent generator at the same point of the stream.
  Generator clone() const;
  Device device() const { return kCPU; }
  /// Whether the two share a stream.
  bool operator==(const Generator&) const = default;
  bool defined() const { return true; }

  /// Moves on by one draw.
  kernels::PhiloxState next_philox_state() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// What ops draw from when they are given no generator.
Generator& default_generator();
void manual_seed(uint64_t seed);

/// While it lives, decides which Philox state each draw on this thread gets.
class PhiloxSource {
 public:
  PhiloxSource();
  PhiloxSource(const PhiloxSource&) = delete;
  virtual ~PhiloxSource();
  virtual kernels::PhiloxState take(const std::optional<Generator>& generator) = 0;

 protected:
  /// The Philox state that the draw would get without this source.
  kernels::PhiloxState take_from_outer(const std::optional<Generator>& generator);

 private:
  PhiloxSource* outer_;
};

/// While it lives, this thread draws from `generator` in place of the default one.
class GeneratorGuard final : private PhiloxSource {
 public:
  explicit GeneratorGuard(Generator generator) : generator_(std::move(generator)) {}

 private:
  kernels::PhiloxState take(const std::optional<Generator>& generator) override {
    return take_from_outer(generator ? generator : generator_);
  }

  std::optional<Generator> generator_;
};

/// What a random op calls, once its arguments are checked.
kernels::PhiloxState take_philox_state(const std::optional<Generator>& generator = std::nullopt);

}  // namespace pullback
#pragma GCC visibility pop
