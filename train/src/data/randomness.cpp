#include "data/randomness.h"

#include <utility>

#include "pullback/core/internal/pool.h"
#include "pullback/train/data/example.h"

namespace pullback::data::detail {
namespace {

PULLBACK_THREAD_LOCAL BatchRandomness* current = nullptr;

// SplitMix64's finaliser: a bijection in which every bit of the input reaches every bit of the output.
uint64_t scramble(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

}  // namespace

uint64_t substream(uint64_t key, uint64_t number) {
  return scramble(scramble(key) + (number + 1) * 0x9e3779b97f4a7c15);
}

BatchRandomness::BatchRandomness(uint64_t epoch_key, uint64_t first_position, size_t examples)
    : epoch_key_(epoch_key),
      first_position_(first_position),
      examples_(examples),
      outer_(std::exchange(current, this)) {}

BatchRandomness::~BatchRandomness() { current = outer_; }

kernels::PhiloxState BatchRandomness::take(const std::optional<Generator>& generator) {
  if (generator) return take_from_outer(generator);
  // A transform may have added examples, whose positions belong to the next batch.
  if (!slot_ || *slot_ >= examples_) return {substream(epoch_key_, 2 * first_position_ + 1), batch_draws_++};
  if (example_draws_.size() <= *slot_) example_draws_.resize(*slot_ + 1);
  return {substream(epoch_key_, 2 * (first_position_ + *slot_)), example_draws_[*slot_]++};
}

ExampleScope::ExampleScope(size_t slot) : outermost_(current && !current->slot_) {
  if (outermost_) current->slot_ = slot;
}

ExampleScope::~ExampleScope() {
  if (outermost_) current->slot_.reset();
}

}  // namespace pullback::data::detail
