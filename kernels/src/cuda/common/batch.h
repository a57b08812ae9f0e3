#pragma once

#include <algorithm>
#include <cstdint>

#include "cuda/common/layout.h"

namespace pullback::kernels::gpu {

/// One launch's work on many tensors, which travels in the kernel's arguments. Each item has blocks of its own.
template <class Item>
struct Batch {
  static constexpr int kMaxItems = 3968 / (sizeof(Item) + sizeof(unsigned));

  /// Which item a block works on, and which of that item's blocks it is.
  struct Place {
    int item;
    int64_t block;
  };

  bool is_full() const { return count == kMaxItems; }
  /// Whether `item` must wait for one that is already here. Items give their memory by `begin` and `end`.
  bool overlaps(const Item& item) const {
    return std::any_of(items, items + count,
                       [&](const Item& other) { return item.begin() < other.end() && other.begin() < item.end(); });
  }
  void add(const Item& item, int64_t blocks) {
    first_blocks[count + 1] = first_blocks[count] + static_cast<unsigned>(blocks);
    items[count++] = item;
  }
  Grid grid() const { return exact_grid(first_blocks[count]); }

  __device__ Place place() const {
    int own = 0;
    for (int gap = 128; gap > 0; gap /= 2)
      if (own + gap < count && first_blocks[own + gap] <= blockIdx.x) own += gap;
    static_assert(kMaxItems <= 256, "the search above reaches no further");
    return {own, blockIdx.x - first_blocks[own]};
  }

  int count = 0;
  unsigned first_blocks[kMaxItems + 1] = {};
  Item items[kMaxItems];
};

}  // namespace pullback::kernels::gpu
