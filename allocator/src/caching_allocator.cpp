#include "caching_allocator.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "pullback/core/internal/allocation_faults.h"
#include "pullback/core/internal/entry.h"
#include "pullback/core/internal/global_mutex.h"

namespace pullback {
namespace {

using State = MemoryBlock::State;

constexpr size_t kGranule = 512;
constexpr size_t kSegmentGranule = 2 * kMiB;
constexpr size_t kLargestRequest = size_t{1} << 60;
// A small, long-lived tensor inside a segment this large would spoil it for the requests that it was made for.
constexpr size_t kHugeSegment = 200 * kMiB;
// How far the reserve may pass 5/4 of the most ever used before unused memory is given back.
constexpr size_t kSlack = 64 * kMiB;

constexpr size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

void await_all_of(Stream stream) noexcept {
  Runtime& runtime = runtime_of(stream.device());
  runtime.await(runtime.mark(stream));
}

}  // namespace

CachingAllocator::CachingAllocator(Device device, MemorySource& source, Policy policy)
    : device_(device), source_(source), policy_(policy), mutex_(new_global_mutex()) {}

MemoryBlock* CachingAllocator::allocate(size_t bytes, uint8_t stream) {
  if (bytes > kLargestRequest || allocation_faults::strikes()) return nullptr;
  const size_t size = policy_.bypassed ? bytes : round_up(bytes, kGranule);
  const bool small = size <= policy_.small_request;

  const std::lock_guard lock(mutex_);
  ensure_spare_blocks();
  collect_drained(false);
  const size_t segment_size = segment_size_for(size, small);
  MemoryBlock* block = find_free(size, stream * 2 + small, reserved_ + segment_size > reserve_bound(size));
  if (!block) block = grow(size, segment_size, stream, small);
  if (!block) block = recover(size, stream, small);
  if (!block) return nullptr;

  block->state = State::Used;
  block->requested = bytes;
  block->site = caller.site;
  if (block->size > size) split(block, size);
  most_used_ = std::max(most_used_, used_ += size);
  count_in_use(static_cast<int64_t>(size));
  return block;
}

void CachingAllocator::free(MemoryBlock* block) noexcept {
  const std::lock_guard lock(mutex_);
  used_ -= block->size;
  count_in_use(-static_cast<int64_t>(block->size));
  if (policy_.bypassed) {
    for (const Mark& use : std::exchange(block->other_uses, {})) await_all_of(use.stream);
    return release_segment(block);
  }
  if (block->other_uses.empty()) {
    if (block->size >= policy_.lone_request) allowance_ = source_.allowance(reserved_);
    merge_into_index(block);
    return keep_idle_limit();
  }
  for (Mark& use : block->other_uses) use = runtime_of(use.stream.device()).mark(use.stream);
  block->state = State::Draining;
  block->next_listed = std::exchange(draining_, block);
}

void CachingAllocator::record_stream(MemoryBlock* block, Stream stream) {
  if (stream == Stream(device_, block->stream)) return;
  const std::lock_guard lock(mutex_);
  for (const Mark& use : block->other_uses)
    if (use.stream == stream) return;
  block->other_uses.push_back({stream});
}

void CachingAllocator::empty_cache() {
  const std::lock_guard lock(mutex_);
  collect_drained(true);
  release_idle(0);
}

void CachingAllocator::set_idle_limit(size_t bytes) {
  const std::lock_guard lock(mutex_);
  idle_limit_ = bytes;
  keep_idle_limit();
}

void CachingAllocator::keep_idle_limit() noexcept {
  const size_t limit = idle_limit_.value_or(allowance_.idle);
  if (idle_ > limit) release_idle(reserved_ - (idle_ - limit));
}

// An accelerator keeps what it has until its memory runs out, since giving some back means waiting for its stream.
size_t CachingAllocator::reserve_bound(size_t size) noexcept {
  if (!device_.is_cpu()) return SIZE_MAX;
  const size_t outside = outside_allowed_for_ = std::max<int64_t>(outside_, 0);
  most_used_ = std::max(most_used_, used_ + outside);
  const size_t bound = std::min(std::max(most_used_, used_ + outside + size) / 4 * 5 + kSlack, allowance_.reserved);
  return bound - std::min(bound, outside);
}

void CachingAllocator::count_outside(int64_t bytes) noexcept {
  count_in_use(bytes);
  const int64_t outside = outside_.fetch_add(bytes, std::memory_order_relaxed) + bytes;
  if (outside < outside_allowed_for_.load(std::memory_order_relaxed) + int64_t{kSlack / 4}) return;
  const std::lock_guard lock(mutex_);
  release_idle(reserve_bound(0));
}

// Of the few blocks that fit about equally well, the one freed last is the likeliest to be in the processor's cache.
MemoryBlock* CachingAllocator::find_free(size_t size, int pool, bool may_cut_huge) {
  auto candidate = index_.lower_bound({pool, size, UINT64_MAX, nullptr});
  if (candidate == index_.end() || candidate->pool != pool) return nullptr;
  auto best = candidate++;
  for (int tries = 0; tries < 4 && candidate != index_.end(); ++tries, ++candidate) {
    if (candidate->pool != pool || candidate->size > size + size / 8) break;
    if (candidate->freed_at > best->freed_at) best = candidate;
  }
  MemoryBlock* block = best->block;
  if (!may_cut_huge && block->size >= kHugeSegment && size < block->size / 8 && block->is_whole_segment())
    return nullptr;
  remove_from_index(block);
  return block;
}

size_t CachingAllocator::segment_size_for(size_t size, bool small) const {
  if (policy_.bypassed) return size;
  if (small) return kSegmentGranule;
  return size < policy_.lone_request ? policy_.large_segment : round_up(size, kSegmentGranule);
}

MemoryBlock* CachingAllocator::grow(size_t size, size_t segment_size, uint8_t stream, bool small) {
  allowance_ = source_.allowance(reserved_);
  const size_t bound = reserve_bound(size);
  release_idle(bound - std::min(bound, segment_size));
  ensure_spare_blocks();
  auto entry = segments_.extract(segments_.insert(spare_).first);  // Made while failing is still harmless.
  void* memory = source_.reserve(segment_size);
  if (!memory) return nullptr;
  segments_.insert(std::move(entry));
  ++system_allocations_;
  reserved_ += segment_size;

  MemoryBlock* block = take_spare_block();
  block->data = static_cast<char*>(memory);
  block->size = segment_size;
  block->before = block->after = nullptr;
  block->stream = stream;
  block->small = small;
  return block;
}

MemoryBlock* CachingAllocator::recover(size_t size, uint8_t stream, bool small) {
  ++recoveries_;
  collect_drained(true);
  if (MemoryBlock* block = find_free(size, stream * 2 + small, true)) return block;
  release_idle(0);
  // Memory is short, so nothing is reserved beyond the need: what one stream holds, no other can use.
  return grow(size, policy_.divisible ? round_up(size, kSegmentGranule) : size, stream, small);
}

void CachingAllocator::split(MemoryBlock* block, size_t size) noexcept {
  MemoryBlock* rest = take_spare_block();
  rest->data = block->data + size;
  rest->size = std::exchange(block->size, size) - size;
  rest->stream = block->stream;
  rest->small = block->small;
  rest->before = block;
  rest->after = std::exchange(block->after, rest);
  if (rest->after) rest->after->before = rest;
  add_to_index(rest);
}

void CachingAllocator::merge_into_index(MemoryBlock* block) noexcept {
  if (block->after && block->after->state == State::Free) {
    remove_from_index(block->after);
    absorb_next(block);
  }
  if (block->before && block->before->state == State::Free) {
    block = block->before;
    remove_from_index(block);
    absorb_next(block);
  }
  add_to_index(block);
}

void CachingAllocator::absorb_next(MemoryBlock* block) noexcept {
  MemoryBlock* next = block->after;
  block->size += next->size;
  block->after = next->after;
  if (block->after) block->after->before = block;
  next->next_listed = std::exchange(spare_, next);
}

// Waiting with the lock held is safe: the work on streams never calls the allocators whose blocks it can hold up.
void CachingAllocator::collect_drained(bool wait) noexcept {
  for (MemoryBlock** link = &draining_; *link;) {
    MemoryBlock* block = *link;
    std::erase_if(block->other_uses, [wait](Mark use) {
      Runtime& runtime = runtime_of(use.stream.device());
      if (wait) runtime.await(use);
      return runtime.has_passed(use);
    });
    if (block->other_uses.empty()) {
      *link = block->next_listed;
      merge_into_index(block);
    } else {
      link = &block->next_listed;
    }
  }
}

// Empty if none of the free block can go back to the source.
std::pair<char*, char*> CachingAllocator::releasable_part(const MemoryBlock& block) const noexcept {
  char *first = block.data, *last = block.data + block.size;
  if (!policy_.divisible) return {first, block.is_whole_segment() ? last : first};
  first += -reinterpret_cast<uintptr_t>(first) % kSegmentGranule;
  last -= reinterpret_cast<uintptr_t>(last) % kSegmentGranule;
  return {first, std::max(first, last)};
}

size_t CachingAllocator::releasable_bytes(const MemoryBlock& block) const noexcept {
  const auto [first, last] = releasable_part(block);
  return last - first;
}

// The longest unused go first.
void CachingAllocator::release_idle(size_t keep_reserved) noexcept {
  const size_t least = policy_.divisible ? kSegmentGranule : 0;
  while (reserved_ > keep_reserved && idle_ > 0) {
    MemoryBlock* oldest = nullptr;
    for (auto free = index_.lower_bound({0, least, UINT64_MAX, nullptr}); free != index_.end(); ++free) {
      if (releasable_bytes(*free->block) == 0) continue;
      if (!oldest || free->freed_at < oldest->place->freed_at) oldest = free->block;
      if (keep_reserved == 0) break;
    }
    if (!cut_out(oldest)) return;
    release_segment(oldest);
  }
}

// Takes a free block from the index, and makes its releasable part a segment of its own. False if there is no memory
// for the books.
bool CachingAllocator::cut_out(MemoryBlock*& block) noexcept {
  if (block->is_whole_segment()) return remove_from_index(block), true;
  // The nodes of the set for the two new segments, made while failing is still harmless.
  decltype(segments_)::node_type entries[2];
  try {
    ensure_spare_blocks();
    for (auto& entry : entries) entry = segments_.extract(segments_.insert(nullptr).first);
  } catch (const std::bad_alloc&) {
    return false;
  }
  const auto start_segment = [&](MemoryBlock* first, auto& entry) {
    std::exchange(first->before, nullptr)->after = nullptr;
    entry.value() = first;
    segments_.insert(std::move(entry));
  };
  const auto [first, last] = releasable_part(*block);
  remove_from_index(block);
  if (last < block->data + block->size) split(block, last - block->data);
  if (first > block->data) {
    split(block, first - block->data);
    add_to_index(block);
    remove_from_index(block = block->after);
  }
  if (block->after) start_segment(block->after, entries[0]);
  if (block->before) start_segment(block, entries[1]);
  return true;
}

void CachingAllocator::release_segment(MemoryBlock* block) noexcept {
  if (!device_.is_cpu()) await_all_of(Stream(device_, block->stream));
  source_.release(block->data, block->size);
  reserved_ -= block->size;
  segments_.erase(block);
  block->next_listed = std::exchange(spare_, block);
}

void CachingAllocator::add_to_index(MemoryBlock* block) noexcept {
  block->state = State::Free;
  block->node.value() = {block->pool(), block->size, ++clock_, block};
  block->place = index_.insert(index_.end(), std::move(block->node));
  idle_ += releasable_bytes(*block);
}

void CachingAllocator::remove_from_index(MemoryBlock* block) noexcept {
  block->node = index_.extract(block->place);
  idle_ -= releasable_bytes(*block);
}

// Two at most are needed at once: for a new segment and what is left of it, or for the two cuts of a free block.
void CachingAllocator::ensure_spare_blocks() {
  while (!spare_ || !spare_->next_listed) {
    auto block = std::make_unique<MemoryBlock>();
    block->owner = this;
    block->node = index_.extract(index_.insert({-1, 0, 0, nullptr}).first);
    block->next_listed = spare_;
    spare_ = block.release();
  }
}

MemoryBlock* CachingAllocator::take_spare_block() noexcept { return std::exchange(spare_, spare_->next_listed); }

void CachingAllocator::count_in_use(int64_t bytes) noexcept {
  const int64_t now = in_use_.fetch_add(bytes, std::memory_order_relaxed) + bytes;
  int64_t peak = peak_.load(std::memory_order_relaxed);
  while (now > peak && !peak_.compare_exchange_weak(peak, now, std::memory_order_relaxed)) {
  }
}

MemoryStats CachingAllocator::stats() {
  const std::lock_guard lock(mutex_);
  collect_drained(false);
  size_t largest = 0;
  for (const BestFit::Key& free : index_) largest = std::max(largest, free.size);
  return {.in_use = in_use_,
          .peak = peak_,
          .cached = static_cast<int64_t>(reserved_ - used_),
          .largest_free_block = static_cast<int64_t>(largest),
          .system_allocations = system_allocations_,
          .recoveries = recoveries_};
}

std::vector<CachingAllocator::BlockFacts> CachingAllocator::blocks() {
  const std::lock_guard lock(mutex_);
  collect_drained(false);
  std::vector<BlockFacts> all;
  for (const MemoryBlock* first : segments_)
    for (const MemoryBlock* block = first; block; block = block->after)
      all.push_back(
          {block->data, block->size, block->requested, block->stream, block == first, block->state, block->site});
  return all;
}

}  // namespace pullback
