#include "data/randomness.h"

#include <exception>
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

BatchRandomness::BatchRandomness(uint64_t epoch_key, uint64_t first_position, size_t examples, ArrayRef<size_t> indices,
                                 CallSite loop)
    : epoch_key_(epoch_key),
      first_position_(first_position),
      examples_(examples),
      indices_(indices),
      loop_(loop),
      outer_(std::exchange(current, this)) {}

BatchRandomness::~BatchRandomness() { current = outer_; }

std::optional<size_t> BatchRandomness::failed_example() const {
  return failed_slot_ && *failed_slot_ < indices_.size() ? std::optional(indices_[*failed_slot_]) : std::nullopt;
}

ArrayRef<size_t> BatchRandomness::current_indices() { return current ? current->indices_ : ArrayRef<size_t>(); }

const void* BatchRandomness::current_loop() { return current ? current->loop_.address : nullptr; }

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
  if (!outermost_) return;
  current->failed_slot_ = std::uncaught_exceptions() > 0 ? current->slot_ : std::nullopt;
  current->slot_.reset();
}

}  // namespace pullback::data::detail
