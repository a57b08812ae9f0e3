#include "pullback/kernels/internal/tape.h"

#include <algorithm>

namespace pullback::kernels {

std::optional<size_t> Tape::first_difference(const Tape& other) const {
  const auto same_access = [&](const Access& a, const Access& b) {
    if (a.buffer != b.buffer || a.role != b.role || a.offset != b.offset) return false;
    const Buffer &ours = buffers[a.buffer], &theirs = other.buffers[b.buffer];
    if (ours.is_given != theirs.is_given || ours.device != theirs.device) return false;
    if (!ours.is_given && ours.bytes != theirs.bytes) return false;
    return !a.view || (a.view->dtype() == b.view->dtype() && a.view->geometry->same_strides(*b.view->geometry));
  };
  const auto same_entry = [&](const Entry& a, const Entry& b) {
    if (!a.call != !b.call || a.number != b.number || a.seed_change != b.seed_change) return false;
    if (a.call && (a.call->kernel != b.call->kernel || !a.call->has_settings_of(*b.call))) return false;
    return std::ranges::equal(a.accesses, b.accesses, same_access);
  };
  const auto [ours, theirs] = std::ranges::mismatch(entries, other.entries, same_entry);
  if (ours == entries.end() && theirs == other.entries.end()) return std::nullopt;
  return ours - entries.begin();
}

}  // namespace pullback::kernels
