#include "buckets.h"

#include <algorithm>

#include "group.h"
#include "pullback/core/internal/check.h"
#include "pullback/core/internal/shape.h"

namespace pullback::distributed::detail {
namespace {

// Enough buckets that little is left when backward ends, and none so small that latency is all of its cost.
int64_t default_bucket_bytes(const std::vector<Parameter>& parameters) {
  int64_t total = 0;
  for (const Parameter& parameter : parameters)
    if (parameter.needs_slot()) total += static_cast<int64_t>(parameter.tensor.nbytes());
  return std::clamp<int64_t>(total / 8, 128 << 10, 25 << 20);
}

}  // namespace

BucketLayout::BucketLayout(const std::vector<Parameter>& parameters, std::optional<int64_t> bucket_bytes)
    : slots_(parameters.size()) {
  const int64_t limit = bucket_bytes.value_or(default_bucket_bytes(parameters));
  // Modules are mostly registered in the order of their use, and backward goes the other way.
  for (size_t index = parameters.size(); index-- > 0;) {
    const Tensor& tensor = parameters[index].tensor;
    if (!parameters[index].needs_slot()) continue;
    auto open = std::find_if(buckets_.begin(), buckets_.end(), [&](const Bucket& bucket) {
      return bucket.dtype == tensor.scalar_type() && bucket.device == tensor.device() &&
             bucket.numel * tensor.element_size() < limit;
    });
    if (open == buckets_.end()) open = buckets_.insert(open, {tensor.scalar_type(), tensor.device()});
    open->members.push_back(index);
    slots_[index] = {0, std::exchange(open->numel, open->numel + tensor.numel()), tensor.sizes()};
  }
  std::sort(buckets_.begin(), buckets_.end(),
            [](const Bucket& a, const Bucket& b) { return a.members.back() > b.members.back(); });

  std::string places;
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    for (const size_t index : buckets_[bucket].members) slots_[index]->bucket = bucket;
    places += message("\nhas {} elements in its bucket {}", buckets_[bucket].numel, bucket);
  }
  for (const auto& [name, tensor, is_sparse] : parameters)
    statement_ += message("\n{} the parameter '{}', {}",
                          is_sparse                ? "has sparse gradients for"
                          : tensor.requires_grad() ? "trains"
                                                   : "has frozen",
                          name, outline_of(tensor));
  statement_ += places;
}

bool BucketLayout::fits(const std::vector<Parameter>& parameters) const {
  if (parameters.size() != slots_.size()) return false;
  for (size_t index = 0; index < slots_.size(); ++index) {
    const Tensor& tensor = parameters[index].tensor;
    if (parameters[index].needs_slot() != has_slot(index)) return false;
    if (!has_slot(index)) continue;
    const Bucket& bucket = buckets_[bucket_of(index)];
    if (tensor.sizes() != IntArrayRef(slots_[index]->sizes) || tensor.scalar_type() != bucket.dtype ||
        tensor.device() != bucket.device)
      return false;
  }
  return true;
}

Tensor BucketLayout::slot_in(const Tensor& buffer, size_t parameter) const {
  const Slot& slot = *slots_[parameter];
  return buffer.narrow(0, slot.offset, checked_numel(slot.sizes)).view(slot.sizes);
}

}  // namespace pullback::distributed::detail
