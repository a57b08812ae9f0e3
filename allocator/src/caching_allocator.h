#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "pullback/allocator/memory.h"
#include "runtime.h"

namespace pullback {

constexpr size_t kMiB = size_t{1} << 20;

class CachingAllocator;
struct MemoryBlock;

/// Orders free blocks for best fit: by pool, then size, then the most recently freed first.
struct BestFit {
  struct Key {
    int pool;
    size_t size;
    uint64_t freed_at;
    MemoryBlock* block;
  };
  bool operator()(const Key& a, const Key& b) const {
    return a.pool != b.pool ? a.pool < b.pool : a.size != b.size ? a.size < b.size : a.freed_at > b.freed_at;
  }
};
using FreeIndex = std::set<BestFit::Key, BestFit>;

/// A piece of a segment, which is one allocation from the system. A segment's blocks form a list in address order.
struct MemoryBlock {
  /// A draining block has been freed, but a stream other than its own may still be using it.
  enum class State : uint8_t { Free, Used, Draining };

  CachingAllocator* owner = nullptr;
  char* data = nullptr;
  size_t size = 0;
  size_t requested = 0;
  MemoryBlock *before = nullptr, *after = nullptr;
  MemoryBlock* next_listed = nullptr;  // Among the draining blocks, or the spare ones.
  uint8_t stream = 0;
  bool small = false;
  State state = State::Free;
  CallSite site;
  std::vector<Mark> other_uses;

  // A free block is in the index. Any other holds its own index node, so that freeing allocates nothing.
  FreeIndex::iterator place;
  FreeIndex::node_type node;

  int pool() const { return stream * 2 + small; }
  bool is_whole_segment() const { return !before && !after; }
};

/// Keeps freed memory for reuse. A block belongs to the stream that it was allocated on, and may be reused there at
/// once, since that stream's work runs in order. It is never destroyed, and any thread may call it.
class CachingAllocator {
 public:
  struct Policy {
    size_t small_request;  // Requests up to this share segments of 2 MiB, apart from the rest.
    size_t large_segment;  // The size of a segment that larger requests share,
    size_t lone_request;   // up to this; from here on they get a segment of their own size.
    bool bypassed;         // Every request goes to the system, and nothing is kept.
    bool divisible;        // The source takes back any aligned 2 MiB of a segment.
  };

  /// A copy of a block's facts.
  struct BlockFacts {
    const void* data;
    size_t size, requested;
    int stream;
    bool starts_segment;
    MemoryBlock::State state;
    CallSite site;
  };

  CachingAllocator(Device device, MemorySource& source, Policy policy);

  /// Null if the memory cannot be had, even after emptying the cache.
  MemoryBlock* allocate(size_t bytes, uint8_t stream);
  void free(MemoryBlock* block) noexcept;
  void record_stream(MemoryBlock* block, Stream stream);
  void empty_cache();
  void set_idle_limit(size_t bytes);

  /// Counts memory that the device's tensors hold outside this allocator, for which the cache makes room.
  void count_outside(int64_t bytes) noexcept;
  void reset_peak() { peak_ = in_use_.load(); }
  MemoryStats stats();
  std::vector<BlockFacts> blocks();

 private:
  void count_in_use(int64_t bytes) noexcept;
  MemoryBlock* find_free(size_t size, int pool, bool may_cut_huge);
  size_t reserve_bound(size_t size) noexcept;
  MemoryBlock* grow(size_t size, size_t segment_size, uint8_t stream, bool small);
  MemoryBlock* recover(size_t size, uint8_t stream, bool small);
  size_t segment_size_for(size_t size, bool small) const;
  void split(MemoryBlock* block, size_t size) noexcept;
  void merge_into_index(MemoryBlock* block) noexcept;
  void absorb_next(MemoryBlock* block) noexcept;
  void collect_drained(bool wait) noexcept;
  std::pair<char*, char*> releasable_part(const MemoryBlock& block) const noexcept;
  size_t releasable_bytes(const MemoryBlock& block) const noexcept;
  void keep_idle_limit() noexcept;
  void release_idle(size_t keep_reserved) noexcept;
  bool cut_out(MemoryBlock*& block) noexcept;
  void release_segment(MemoryBlock* block) noexcept;

  void add_to_index(MemoryBlock* block) noexcept;
  void remove_from_index(MemoryBlock* block) noexcept;
  void ensure_spare_blocks();
  MemoryBlock* take_spare_block() noexcept;

  const Device device_;
  MemorySource& source_;
  const Policy policy_;
  std::atomic<int64_t> in_use_{0}, peak_{0};
  std::atomic<int64_t> outside_{0}, outside_allowed_for_{0};

  std::mutex& mutex_;  // Guards the rest.
  FreeIndex index_;
  std::set<MemoryBlock*> segments_;  // Their first blocks, which no split or merge replaces.
  MemoryBlock *draining_ = nullptr, *spare_ = nullptr;
  uint64_t clock_ = 0;
  size_t reserved_ = 0, used_ = 0, most_used_ = 0;
  size_t idle_ = 0;  // Bytes that could go back to the source.
  std::optional<size_t> idle_limit_;
  MemorySource::Allowance allowance_;
  int64_t system_allocations_ = 0, recoveries_ = 0;
};

/// `device` is the CPU, or an accelerator that `resolve` has accepted.
CachingAllocator& allocator_of(Device device);
CachingAllocator& pinned_allocator();

/// Throws OutOfMemoryError, with the allocator's state and the largest holders.
[[noreturn]] void fail_allocation(size_t bytes, Device device, bool pinned);

}  // namespace pullback
