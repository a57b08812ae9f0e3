#include "pullback/distributed/samplers.h"

#include <algorithm>

#include "group.h"
#include "pullback/engine/internal/op.h"
#include "pullback/ops/factories.h"

namespace pullback::distributed {
namespace {

using Indices = std::optional<std::vector<size_t>>;
using Share = data::samplers::ShardedSampler::Share;

// Draws a whole batch, and gives this rank's part of it. A rank that the last batch does not reach gets nothing, or
// with `repeats` an example that another rank has too.
Indices next_share(data::samplers::Sampler<>& sampler, size_t batch_size, const ProcessGroup& group, bool repeats,
                   Share& share) {
  const size_t rank = group.rank(), ranks = group.size();
  PULLBACK_CHECK(batch_size >= ranks, ValueError,
                 "the batch size is that of all {} ranks together, so it must be at least {}, not {}.", ranks, ranks,
                 batch_size);
  const Indices batch = sampler.next(batch_size);
  if (!batch) return std::nullopt;
  const size_t whole = batch->size(), each = whole / ranks, larger = whole % ranks, count = each + (rank < larger);
  if (count == 0 && !repeats) return std::nullopt;
  share = {count == 0 ? rank % whole : rank * each + std::min(rank, larger), whole};
  const size_t* first = batch->data() + share.first;
  return std::vector(first, first + std::max<size_t>(count, 1));
}

}  // namespace

RandomSampler::RandomSampler(size_t size, ProcessGroup group)
    : size_(size), whole_(static_cast<int64_t>(size)), group_(std::move(group)) {}

void RandomSampler::reset(std::optional<size_t> new_size) {
  whole_.reset(new_size);
  size_ = new_size.value_or(size_);
}

void RandomSampler::save(serialize::OutputArchive& archive) const { whole_.save(archive); }
void RandomSampler::load(serialize::InputArchive& archive) { whole_.load(archive); }

Indices RandomSampler::next(size_t batch_size) {
  PULLBACK_OP("RandomSampler");
  return next_share(whole_, batch_size, group_, /*repeats=*/true, share_);
}

uint64_t RandomSampler::agree_on_key(uint64_t own) {
  PULLBACK_OP("RandomSampler");
  const Request request{.kind = Collective::Kind::Broadcast,
                        .purpose = message("starts an epoch of {} examples", size_)};
  return start(group_, request, full({}, static_cast<int64_t>(own), kLong)).wait().item<int64_t>();
}

SequentialSampler::SequentialSampler(size_t size, ProcessGroup group) : whole_(size), group_(std::move(group)) {}

void SequentialSampler::reset(std::optional<size_t> new_size) { whole_.reset(new_size); }
void SequentialSampler::save(serialize::OutputArchive& archive) const { whole_.save(archive); }
void SequentialSampler::load(serialize::InputArchive& archive) { whole_.load(archive); }

Indices SequentialSampler::next(size_t batch_size) {
  PULLBACK_OP("SequentialSampler");
  return next_share(whole_, batch_size, group_, /*repeats=*/false, share_);
}

}  // namespace pullback::distributed
