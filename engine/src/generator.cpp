#include "pullback/engine/generator.h"

#include <cstring>
#include <mutex>
#include <random>

#include "pullback/core/internal/global_mutex.h"
#include "pullback/engine/internal/op.h"

namespace pullback {
namespace {

PULLBACK_THREAD_LOCAL TicketSource* innermost_source = nullptr;

// One lock for all generators: a draw holds it for an increment, and a forked child finds it free.
std::mutex& generators_mutex() {
  static std::mutex& mutex = new_global_mutex();
  return mutex;
}

kernels::Ticket take_from(TicketSource* source, const std::optional<Generator>& generator) {
  if (source) return source->take(generator);
  return generator ? generator->next_ticket() : default_generator().next_ticket();
}

}  // namespace

struct Generator::State {
  kernels::Ticket get() const {
    const std::lock_guard lock(generators_mutex());
    return next;
  }
  void set(kernels::Ticket ticket) {
    const std::lock_guard lock(generators_mutex());
    next = ticket;
  }

  kernels::Ticket next;
};

Generator::Generator(uint64_t seed) : state_(std::make_shared<State>(State{{seed, 0}})) {}

uint64_t Generator::current_seed() const { return state_->get().seed; }
void Generator::set_current_seed(uint64_t seed) { state_->set({seed, 0}); }

uint64_t Generator::seed() {
  std::random_device entropy;
  const uint64_t seed = uint64_t{entropy()} << 32 | entropy();
  set_current_seed(seed);
  return seed;
}

Tensor Generator::get_state() const {
  const kernels::Ticket next = state_->get();
  Tensor state = allocate(int64_t{sizeof next}, kByte, kCPU);
  std::memcpy(state.data_ptr(), &next, sizeof next);
  return state;
}

void Generator::set_state(const Tensor& state) {
  PULLBACK_OP("Generator::set_state", state);
  kernels::Ticket next{};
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

kernels::Ticket Generator::next_ticket() const {
  const std::lock_guard lock(generators_mutex());
  return {state_->next.seed, state_->next.number++};
}

Generator& default_generator() {
  static Generator& generator = *new Generator;
  return generator;
}

void manual_seed(uint64_t seed) { default_generator().set_current_seed(seed); }

TicketSource::TicketSource() : outer_(std::exchange(innermost_source, this)) {}
TicketSource::~TicketSource() { innermost_source = outer_; }

kernels::Ticket TicketSource::take_from_outer(const std::optional<Generator>& generator) {
  return take_from(outer_, generator);
}

kernels::Ticket take_ticket(const std::optional<Generator>& generator) {
  return take_from(innermost_source, generator);
}

}  // namespace pullback
