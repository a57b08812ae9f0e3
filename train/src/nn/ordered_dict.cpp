#include "pullback/train/ordered_dict.h"

#include "pullback/core/internal/check.h"

namespace pullback::detail {

size_t HashIndex::find(size_t hash, FunctionRef<bool(size_t)> matches) const {
  if (buckets_.empty()) return kAbsent;
  for (size_t bucket = hash % buckets_.size();; bucket = (bucket + 1) % buckets_.size()) {
    const size_t position = buckets_[bucket];
    if (position == kAbsent || (hashes_[position] == hash && matches(position))) return position;
  }
}

void HashIndex::append(size_t hash) {
  hashes_.push_back(hash);
  if (2 * hashes_.size() > buckets_.size()) return rebuild();
  link(hashes_.size() - 1);
}

void HashIndex::erase(size_t position) {
  hashes_.erase(hashes_.begin() + position);
  rebuild();
}

void HashIndex::clear() {
  hashes_.clear();
  buckets_.clear();
}

void HashIndex::link(size_t position) {
  size_t bucket = hashes_[position] % buckets_.size();
  while (buckets_[bucket] != kAbsent) bucket = (bucket + 1) % buckets_.size();
  buckets_[bucket] = position;
}

void HashIndex::rebuild() {
  buckets_.assign(4 * hashes_.size() + 1, kAbsent);
  for (size_t position = 0; position < hashes_.size(); ++position) link(position);
}

void throw_bad_key(const std::string& description, std::string_view key, const char* problem) {
  fail<ValueError>("{} '{}' {}.", description, key, problem);
}

}  // namespace pullback::detail
