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

void HashIndex::make_room() {
  const size_t count = hashes_.size() + 1;
  if (count > hashes_.capacity()) hashes_.reserve(2 * count);
  if (2 * count > buckets_.size()) rebuild(4 * count + 1);
}

void HashIndex::append(size_t hash) noexcept {
  hashes_.push_back(hash);
  link(hashes_.size() - 1);
}

void HashIndex::erase(size_t position) noexcept {
  hashes_.erase(hashes_.begin() + position);
  rebuild(buckets_.size());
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

void HashIndex::rebuild(size_t bucket_count) {
  buckets_.assign(bucket_count, kAbsent);
  for (size_t position = 0; position < hashes_.size(); ++position) link(position);
}

void throw_bad_key(const std::string& description, std::string_view key, const char* problem) {
  fail<ValueError>("{} '{}' {}.", description, key, problem);
}

}  // namespace pullback::detail
