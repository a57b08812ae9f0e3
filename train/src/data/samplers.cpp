#include "pullback/train/data/samplers.h"

#include <algorithm>
#include <numeric>

#include "pullback/engine/internal/op.h"
#include "pullback/ops/random.h"
#include "pullback/train/io/archive.h"

namespace pullback::data::samplers {
namespace {

using Indices = std::optional<std::vector<size_t>>;

// Up to `batch_size` consecutive positions from `next`, which moves past them.
Indices take(size_t& next, size_t end, size_t batch_size) {
  if (next >= end) return std::nullopt;
  std::vector<size_t> positions(std::min(batch_size, end - next));
  std::iota(positions.begin(), positions.end(), next);
  next += positions.size();
  return positions;
}

Indices reorder(Indices positions, const Tensor& order) {
  if (!positions) return positions;
  const auto* indices = order.data_ptr<int64_t>();
  for (size_t& position : *positions) position = indices[position];
  return positions;
}

void write_count(serialize::OutputArchive& archive, const char* name, size_t count) { archive.write({{name, count}}); }

}  // namespace

void SequentialSampler::reset(std::optional<size_t> new_size) {
  size_ = new_size.value_or(size_);
  index_ = 0;
}
Indices SequentialSampler::next(size_t batch_size) { return take(index_, size_, batch_size); }
void SequentialSampler::save(serialize::OutputArchive& archive) const { write_count(archive, "index", index_); }
void SequentialSampler::load(serialize::InputArchive& archive) { archive.read({{"index", index_}}); }

RandomSampler::RandomSampler(int64_t size, Dtype /*index_dtype*/) {
  PULLBACK_OP("RandomSampler");
  order_ = randperm(size);
}

void RandomSampler::reset(std::optional<size_t> new_size) {
  order_ = randperm(new_size ? static_cast<int64_t>(*new_size) : order_.numel());
  index_ = 0;
}

Indices RandomSampler::next(size_t batch_size) { return reorder(take(index_, order_.numel(), batch_size), order_); }

void RandomSampler::save(serialize::OutputArchive& archive) const {
  write_count(archive, "index", index_);
  archive.write("indices", order_);
}

void RandomSampler::load(serialize::InputArchive& archive) {
  PULLBACK_OP("load");
  Tensor order;
  size_t index = 0;
  archive.read({{"index", index}, {"indices", order}});
  PULLBACK_CHECK(order.dim() == 1 && isIntegralType(order.scalar_type(), false), FileError,
                 "a RandomSampler's indices must be a list of integers, not {}.", order);
  order_ = order.to(kCPU, kLong).contiguous();
  index_ = index;
}

void detail::check_rank(size_t rank, size_t num_replicas) {
  PULLBACK_OP("DistributedSampler");
  PULLBACK_CHECK(rank < num_replicas, ValueError, "the rank must be below the number of replicas, {}, but it is {}.",
                 num_replicas, rank);
}

void DistributedSequentialSampler::reset(std::optional<size_t> new_size) {
  size_ = new_size.value_or(size_);
  taken_ = 0;
}

Indices DistributedSequentialSampler::next(size_t batch_size) {
  Indices positions = take(taken_, local_sample_count(), batch_size);
  if (positions)
    for (size_t& position : *positions) position = (rank_ * local_sample_count() + position) % size_;
  return positions;
}

void DistributedSequentialSampler::save(serialize::OutputArchive& archive) const {
  write_count(archive, "taken", taken_);
  write_count(archive, "epoch", epoch_);
}

void DistributedSequentialSampler::load(serialize::InputArchive& archive) {
  archive.read({{"taken", taken_}, {"epoch", epoch_}});
}

DistributedRandomSampler::DistributedRandomSampler(size_t size, size_t num_replicas, size_t rank, bool allow_duplicates)
    : DistributedSequentialSampler(size, num_replicas, rank, allow_duplicates) {
  shuffle();
}

void DistributedRandomSampler::shuffle() { order_ = randperm(static_cast<int64_t>(size_), Generator(epoch_)); }

void DistributedRandomSampler::reset(std::optional<size_t> new_size) {
  DistributedSequentialSampler::reset(new_size);
  shuffle();
}

Indices DistributedRandomSampler::next(size_t batch_size) {
  return reorder(DistributedSequentialSampler::next(batch_size), order_);
}

void DistributedRandomSampler::load(serialize::InputArchive& archive) {
  DistributedSequentialSampler::load(archive);
  shuffle();
}

void StreamSampler::reset(std::optional<size_t> new_size) {
  epoch_size_ = new_size.value_or(epoch_size_);
  taken_ = 0;
}

std::optional<BatchSize> StreamSampler::next(size_t batch_size) {
  if (taken_ >= epoch_size_) return std::nullopt;
  const size_t count = std::min(batch_size, epoch_size_ - taken_);
  taken_ += count;
  return BatchSize(count);
}

void StreamSampler::save(serialize::OutputArchive& archive) const { write_count(archive, "taken", taken_); }
void StreamSampler::load(serialize::InputArchive& archive) { archive.read({{"taken", taken_}}); }

}  // namespace pullback::data::samplers
