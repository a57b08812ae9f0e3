#pragma once

#include <algorithm>
#include <numeric>
#include <type_traits>
#include <vector>

#include "cub/temporary_storage.h"

namespace cub {

struct DeviceRadixSort {
  /// Stable, by the keys' bits from `begin_bit` up to `end_bit`. No output may overlap an input.
  template <class Key, class Value, class Count>
  static cudaError_t SortPairs(void* storage, size_t& bytes, const Key* keys, Key* sorted_keys, const Value* values,
                               Value* sorted_values, Count count, int begin_bit = 0, int end_bit = sizeof(Key) * 8,
                               cudaStream_t stream = nullptr) {
    static_assert(std::is_unsigned_v<Key>, "the stand-in knows no other keys");
    constexpr int kBits = sizeof(Key) * 8;
    const auto apart = [count](auto* a, auto* b) { return a + count <= b || b + count <= a; };
    HARNESS_REQUIRE(begin_bit >= 0 && begin_bit < end_bit && end_bit <= kBits, cudaErrorInvalidValue);
    HARNESS_REQUIRE(!storage || (apart(keys, sorted_keys) && apart(values, sorted_values)), cudaErrorInvalidValue);
    return harness::run_with_storage(storage, bytes, 255 + count * (sizeof(Key) + sizeof(Value)), stream, [=] {
      const auto digits = [&](size_t i) { return Key(keys[i] << (kBits - end_bit)) >> (kBits - end_bit + begin_bit); };
      std::vector<size_t> order(count);
      std::iota(order.begin(), order.end(), 0);
      std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return digits(a) < digits(b); });
      for (size_t i = 0; i < order.size(); ++i) sorted_keys[i] = keys[order[i]], sorted_values[i] = values[order[i]];
    });
  }
};

}  // namespace cub
