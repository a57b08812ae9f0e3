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

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kGranule = 512;
constexpr size_t kSegmentGranule = 2 * kMiB;
constexpr size_t kLargestRequest = size_t{1} << 60;
// A small, long-lived tensor inside a segment this large would keep all of it from going back to the system.
constexpr size_t kHugeSegment = 200 * kMiB;
// How far the reserve may pass 5/4 of the most ever used before outgrown segments are given back.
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
  MemoryBlock* block = find_free(size, stream * 2 + small);
  if (!block) block = grow(size, segment_size_for(size, small), stream, small);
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
    merge_into_index(block);
    if (idle_ > idle_limit_) release_idle_segments(SIZE_MAX, reserved_ - (idle_ - idle_limit_));
    return;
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
  release_idle_segments(SIZE_MAX, 0);
}

void CachingAllocator::set_idle_limit(size_t bytes) {
  const std::lock_guard lock(mutex_);
  idle_limit_ = bytes;
  if (idle_ > idle_limit_) release_idle_segments(SIZE_MAX, reserved_ - (idle_ - idle_limit_));
}

// Of the few blocks that fit about equally well, the one freed last is the likeliest to be in the processor's cache.
MemoryBlock* CachingAllocator::find_free(size_t size, int pool) {
  auto candidate = index_.lower_bound({pool, size, UINT64_MAX, nullptr});
  if (candidate == index_.end() || candidate->pool != pool) return nullptr;
  auto best = candidate++;
  for (int tries = 0; tries < 4 && candidate != index_.end(); ++tries, ++candidate) {
    if (candidate->pool != pool || candidate->size > size + size / 8) break;
    if (candidate->freed_at > best->freed_at) best = candidate;
  }
  MemoryBlock* block = best->block;
  if (block->size >= kHugeSegment && size < block->size / 8 && block->is_whole_segment()) return nullptr;
  remove_from_index(block);
  return block;
}

size_t CachingAllocator::segment_size_for(size_t size, bool small) const {
  if (policy_.bypassed) return size;
  if (small) return kSegmentGranule;
  return size < policy_.lone_request ? policy_.large_segment : round_up(size, kSegmentGranule);
}

MemoryBlock* CachingAllocator::grow(size_t size, size_t segment_size, uint8_t stream, bool small) {
  // Only segments too small for this request go, so a loop that repeats its requests soon stops growing. An
  // accelerator keeps them until its memory runs out, since giving one back means waiting for its stream.
  if (device_.is_cpu() && idle_ > 0) {
    const size_t bound = std::max(most_used_, used_ + size) / 4 * 5 + kSlack;
    release_idle_segments(size, bound - std::min(bound, segment_size));
  }
  const auto entry = segments_.insert(spare_).first;
  void* memory = source_.reserve(segment_size);
  if (!memory) return segments_.erase(entry), nullptr;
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
  if (MemoryBlock* block = find_free(size, stream * 2 + small)) return block;
  release_idle_segments(SIZE_MAX, 0);
  // Memory is short, so nothing is reserved beyond the need: what one stream holds, no other can use.
  return grow(size, size, stream, small);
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

// The longest unused go first.
void CachingAllocator::release_idle_segments(size_t smaller_than, size_t keep_reserved) noexcept {
  while (reserved_ > keep_reserved) {
    MemoryBlock* oldest = nullptr;
    for (MemoryBlock* first : segments_) {
      if (first->state != State::Free || first->after || first->size >= smaller_than) continue;
      if (!oldest || first->place->freed_at < oldest->place->freed_at) oldest = first;
      if (keep_reserved == 0) break;
    }
    if (!oldest) return;
    remove_from_index(oldest);
    release_segment(oldest);
  }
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
  if (block->is_whole_segment()) idle_ += block->size;
}

void CachingAllocator::remove_from_index(MemoryBlock* block) noexcept {
  block->node = index_.extract(block->place);
  if (block->is_whole_segment()) idle_ -= block->size;
}

// An allocation needs two at most: one for a new segment, and one for what is left of it.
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
