#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "cpu/elementwise/functor_call.h"
#include "pullback/kernels/internal/tape.h"

namespace pullback::kernels {

/// A map, a copy or a fill on the CPU. Its strides are in elements, along those of its result's dimensions that are
/// longer than one.
struct ElementwiseCall {
  struct Operand {
    const Tape::Access* access = nullptr;  ///< Null for a number.
    Dims strides;
    Scalar number;
  };

  /// Nothing for any other entry.
  static std::optional<ElementwiseCall> of(const Tape& tape, uint32_t entry);

  uint32_t entry;
  const Functor* functor;  ///< Null for a copy or a fill.
  ScalarType dtype;        ///< Of the loop, and of the numbers.
  Dims sizes;
  std::vector<Operand> operands;  ///< The result first.
};

/// Elementwise calls of one shape that can run block by block, every call on a block before the next block. They can if
/// any two views that they have of a buffer, one of them written, are either the same or apart.
struct FusedGroup {
  /// One view of a buffer, which several calls may share.
  struct Value {
    uint32_t buffer;
    int64_t offset;
    ScalarType dtype;
    Dims strides;
    bool starts_written, is_written;
    uint32_t uses = 0;
    size_t last_call = 0;
  };
  static constexpr uint32_t kNumber = UINT32_MAX;

  /// False, and no change, if the call cannot join or would only slow the others down.
  bool try_add(const ElementwiseCall& call);
  /// Whether the entry must not run before the group's calls.
  bool must_precede(const Tape::Entry& entry) const;
  int64_t numel() const;

  std::vector<ElementwiseCall> calls;
  std::vector<std::vector<uint32_t>> values_of_calls;  ///< For each operand, a value or `kNumber`.
  std::vector<Value> values;
  std::unordered_map<uint32_t, std::vector<uint32_t>> values_by_buffer;
  Dims order;           ///< The dimensions, innermost first.
  uint64_t breaks = 0;  ///< Bit `i` is set if dimension `order[i]` cannot be merged with the one inside it.
};

}  // namespace pullback::kernels
