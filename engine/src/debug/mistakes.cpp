// The names of the checks, their switches and their warnings.

#include "debug/mistakes.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "debug/op_facts.h"
#include "debug/settings.h"
#include "pullback/allocator/storage.h"
#include "pullback/core/internal/log.h"
#include "pullback/core/internal/stack.h"
#include "pullback/engine/anomaly.h"

namespace pullback {
namespace {

using mistakes::Mistake;

// In the order of the enumeration.
constexpr const char* kMistakeNames[] = {"unregistered-layer", "replaced-parameter", "missing-zero-grad",
                                         "early-zero-grad",    "missing-eval",       "missing-train",
                                         "functional-dropout", "loss-input",         "cut-by-draw",
                                         "dead-units",         "skipped-steps",      "saved-intermediate"};
constexpr size_t kMistakeCount = std::size(kMistakeNames);
static_assert(kMistakeCount == static_cast<size_t>(Mistake::SavedIntermediate) + 1);

constinit std::atomic<int> suppressions[kMistakeCount] = {};

uint32_t mistakes_named(std::string_view names) {
  uint32_t mask = 0;
  do {
    const std::string_view item = names.substr(0, names.find(','));
    names.remove_prefix(std::min(names.size(), item.size() + 1));
    const std::string_view name = item.substr(std::min(item.size(), item.find_first_not_of(' ')));
    const size_t index = std::find(kMistakeNames, kMistakeNames + kMistakeCount, name) - kMistakeNames;
    if (index == kMistakeCount && name != "all") {
      std::string known;
      for (const char* each : kMistakeNames) known += message("{}, ", each);
      fail<ValueError>("there is no check named \"{}\". The names are {}and all.", name, known);
    }
    mask |= index == kMistakeCount ? ~0u : 1u << index;
  } while (!names.empty());
  return mask;
}

void count_suppressions(uint32_t mask, int change) {
  for (size_t index = 0; index < kMistakeCount; ++index) suppressions[index] += mask >> index & 1 ? change : 0;
}

bool suppress_by_environment() {
  const char* setting = std::getenv("PULLBACK_SUPPRESS");
  if (!setting || !*setting) return false;
  try {
    count_suppressions(mistakes_named(setting), 1);
  } catch (const ValueError& error) {
    logging::log(logging::Level::Warn, "PULLBACK_SUPPRESS is ignored: {}", error.msg());
  }
  return true;
}

[[maybe_unused]] const bool suppressed_by_environment = suppress_by_environment();

}  // namespace

SuppressWarningsGuard::SuppressWarningsGuard(std::string_view names) {
  PULLBACK_OP("SuppressWarningsGuard");
  count_suppressions(checks_ = mistakes_named(names), 1);
}

SuppressWarningsGuard::~SuppressWarningsGuard() { count_suppressions(checks_, -1); }

debug::Place debug::Place::here(const char* op) {
  // An op's site names a stack already, and capturing that again changes nothing.
  return {{op, capture_stack(caller.site.address)}, Ref<const ModuleLabel>(caller.module)};
}

void debug::warn_at(const Place& place, Mistake mistake, const std::string& text) {
  const SiteScope site(place.site);
  const ModuleScope module(place.module.get());
  const char* name = kMistakeNames[static_cast<size_t>(mistake)];
  if (logging::first_time_here(name)) logging::warn_here(message("{} [{}]", text, name));
}

namespace mistakes {

bool is_checked(Mistake mistake) {
  return suppressions[static_cast<size_t>(mistake)].load(std::memory_order_relaxed) == 0 &&
         (!modes.checks || mistake == Mistake::SavedIntermediate);
}

void warn(Mistake mistake, const std::string& text) {
  if (is_checked(mistake)) debug::warn_at({caller.site, Ref<const ModuleLabel>(caller.module)}, mistake, text);
}

bool reads_values() { return debug::checks(debug::kNans); }

bool holds_probabilities(const Tensor& tensor) {
  // An in-place op may have written some other part of the memory.
  const Storage& storage = tensor.storage();
  return storage.version() == 0 && debug::OpFacts(storage.last_write().op).has(OpNotes::kProbabilities);
}

LocalAnomalyGuard::LocalAnomalyGuard(bool check_nan)
    : outer_(std::exchange(modes.checks, debug::kStacks | (check_nan ? debug::kNans : 0u))) {
  ++watch::watchers;
}

LocalAnomalyGuard::~LocalAnomalyGuard() {
  --watch::watchers;
  modes.checks = outer_;
}

}  // namespace mistakes
}  // namespace pullback
