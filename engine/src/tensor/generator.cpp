#include "pullback/engine/generator.h"

#include <cstring>
#include <mutex>
#include <random>

#include "pullback/core/internal/global_mutex.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/internal/tracer.h"

namespace pullback {
namespace {

PULLBACK_THREAD_LOCAL PhiloxSource* innermost_source = nullptr;

// One lock for all generators: a draw holds it for an increment, and a forked child finds it free.
std::mutex& generators_mutex() {
  static std::mutex& mutex = new_global_mutex();
  return mutex;
}

kernels::PhiloxState take_from(PhiloxSource* source, const std::optional<Generator>& generator) {
  if (source) return source->take(generator);
  return generator ? generator->next_philox_state() : default_generator().next_philox_state();
}

}  // namespace

struct Generator::State {
  kernels::PhiloxState get() const {
    const std::lock_guard lock(generators_mutex());
    return next;
  }
  void set(kernels::PhiloxState philox_state) {
    note_effect("seeds a generator");
    const std::lock_guard lock(generators_mutex());
    next = philox_state;
  }

  kernels::PhiloxState next;
};

Generator::Generator(uint64_t seed) : state_(std::make_shared<State>(State{{seed, 0}})) {
  PULLBACK_ENTRY();
  note_effect("makes a generator");
}

uint64_t Generator::current_seed() const { return state_->get().seed; }
void Generator::set_current_seed(uint64_t seed) { PULLBACK_FORWARD(state_->set({seed, 0})); }

uint64_t Generator::seed() {
  std::random_device entropy;
  const uint64_t seed = uint64_t{entropy()} << 32 | entropy();
  set_current_seed(seed);
  return seed;
}

Tensor Generator::get_state() const {
  const kernels::PhiloxState next = state_->get();
  Tensor state = allocate(int64_t{sizeof next}, kByte, kCPU);
  std::memcpy(state.data_ptr(), &next, sizeof next);
  return state;
}

void Generator::set_state(const Tensor& state) {
  PULLBACK_OP("Generator::set_state", state);
  kernels::PhiloxState next{};
  PULLBACK_CHECK(state.scalar_type() == kByte && state.numel() == sizeof next, ValueError,
                 "the state must be the uint8 [16] tensor that get_state returned, not {}.", state);
  std::memcpy(&next, state.cpu().contiguous().data_ptr(), sizeof next);
  state_->set(next);
}

Generator Generator::clone() const {
  Generator copy;
  copy.state_->set(state_->get());
  return copy;
}

kernels::PhiloxState Generator::next_philox_state() const {
  const std::lock_guard lock(generators_mutex());
  return {state_->next.seed, state_->next.number++};
}

Generator& default_generator() {
  static Generator& generator = *new Generator;
  return generator;
}

void manual_seed(uint64_t seed) { PULLBACK_FORWARD(default_generator().set_current_seed(seed)); }

PhiloxSource::PhiloxSource() : outer_(std::exchange(innermost_source, this)) {}
PhiloxSource::~PhiloxSource() { innermost_source = outer_; }

kernels::PhiloxState PhiloxSource::take_from_outer(const std::optional<Generator>& generator) {
  return take_from(outer_, generator);
}

kernels::PhiloxState take_philox_state(const std::optional<Generator>& generator) {
  return take_from(innermost_source, generator);
}

}  // namespace pullback
