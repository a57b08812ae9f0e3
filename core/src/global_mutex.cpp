#include "pullback/core/internal/global_mutex.h"

#include <pthread.h>
#include <sched.h>

#include <atomic>

namespace pullback {
namespace {

struct Link {
  std::mutex mutex;
  Link* next = nullptr;
};

constinit std::atomic<Link*> newest{nullptr};
constinit thread_local Link* locked_from = nullptr;

void unlock_until(const Link* end) {
  for (Link* link = locked_from; link != end; link = link->next) link->mutex.unlock();
}

// Backs off instead of waiting, so the order in which other threads nest these locks does not matter.
void lock_all() {
  for (;; sched_yield()) {
    Link* link = locked_from = newest.load();
    while (link && link->mutex.try_lock()) link = link->next;
    if (!link) return;
    unlock_until(link);
  }
}

void unlock_all() { unlock_until(nullptr); }

}  // namespace

std::mutex& new_global_mutex() {
  [[maybe_unused]] static const int registered = pthread_atfork(lock_all, unlock_all, unlock_all);
  auto* link = new Link;
  link->next = newest.load();
  while (!newest.compare_exchange_weak(link->next, link)) {
  }
  return link->mutex;
}

}  // namespace pullback
