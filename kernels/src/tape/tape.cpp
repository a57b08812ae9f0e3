#include "pullback/kernels/internal/tape.h"

#include <algorithm>
#include <unordered_map>

namespace pullback::kernels {
namespace {

constexpr size_t kMaxCallsOnOneInput = 16;  // Bounds the search.

bool is_alike(const Tape::Access& a, const Tape::Access& b) {
  return a.role == b.role && a.offset == b.offset &&
         (!a.view || (a.view->dtype() == b.view->dtype() && a.view->geometry->same_strides(*b.view->geometry)));
}

bool is_same_call(const Tape::Entry& a, const Tape::Entry& b) {
  if (!a.call != !b.call || a.number != b.number || a.seed_change != b.seed_change) return false;
  return !a.call || (a.call->kernel == b.call->kernel && a.call->has_settings_of(*b.call));
}

}  // namespace

void Tape::share_repeated_results() {
  struct Life {
    uint32_t writes = 0, stand_in;
    size_t last_use = 0, written_at = 0;
  };
  std::vector<Life> lives;
  for (uint32_t buffer = 0; buffer < buffers.size(); ++buffer) lives.push_back({0, buffer});
  for (size_t i = 0; i < entries.size(); ++i)
    for (const Access& access : entries[i].accesses)
      lives[access.buffer].writes += access.role != Role::Read, lives[access.buffer].last_use = i;

  // Each call is filed under the buffers that it reads. A step of the host's may write any.
  std::unordered_multimap<size_t, size_t> earlier;
  for (size_t i = 0; i < entries.size(); ++i) {
    Entry& entry = entries[i];
    if (entry.is_barrier && std::ranges::none_of(entry.accesses, &Access::view)) earlier.clear();
    size_t key = 0, results = 0;
    for (Access& access : entry.accesses) {
      access.buffer = lives[access.buffer].stand_in;
      if (access.role == Role::Read)
        key = key * 1000003 + (access.buffer ^ lives[access.buffer].written_at << 24 ^ access.offset << 8);
      else
        lives[access.buffer].written_at = i + 1, ++results;
    }
    if (entry.is_barrier || results != 1 || entry.accesses.size() < 2 || entry.accesses[0].role != Role::Written)
      continue;
    const uint32_t result = entry.accesses[0].buffer;
    if (buffers[result].is_given || lives[result].writes != 1) continue;
    const auto [first, last] = earlier.equal_range(key);
    const auto same = std::find_if(first, last, [&](const auto& filed) {
      const Entry& other = entries[filed.second];
      const auto is_unchanged = [&](const Access& a, const Access& b) {
        return is_alike(a, b) &&
               (a.role != Role::Read || (a.buffer == b.buffer && lives[a.buffer].written_at <= filed.second));
      };
      return lives[other.accesses[0].buffer].last_use > i &&
             buffers[other.accesses[0].buffer].bytes == buffers[result].bytes && is_same_call(entry, other) &&
             std::ranges::equal(entry.accesses, other.accesses, is_unchanged);
    });
    if (same == last) {
      if (earlier.count(key) < kMaxCallsOnOneInput) earlier.emplace(key, i);
      continue;
    }
    Life& shared = lives[lives[result].stand_in = entries[same->second].accesses[0].buffer];
    shared.last_use = std::max(shared.last_use, lives[result].last_use);
  }
}

std::optional<size_t> Tape::first_difference(const Tape& other) const {
  const auto same_access = [&](const Access& a, const Access& b) {
    const Buffer &ours = buffers[a.buffer], &theirs = other.buffers[b.buffer];
    return a.buffer == b.buffer && ours.is_given == theirs.is_given && ours.device == theirs.device &&
           ours.bytes == theirs.bytes && is_alike(a, b);
  };
  const auto same_entry = [&](const Entry& a, const Entry& b) {
    return is_same_call(a, b) && std::ranges::equal(a.accesses, b.accesses, same_access);
  };
  const auto [ours, theirs] = std::ranges::mismatch(entries, other.entries, same_entry);
  if (ours == entries.end() && theirs == other.entries.end()) return std::nullopt;
  return ours - entries.begin();
}

}  // namespace pullback::kernels
