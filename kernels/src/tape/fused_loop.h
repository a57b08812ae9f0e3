#pragma once

#include <cstdint>
#include <vector>

#include "tape/fusion.h"

namespace pullback::kernels {

/// Runs a group through the functors' own loops, and so to their bits. A value that nothing else uses is never stored:
/// it lives in a register, which is a block's worth of memory that stays in the nearest cache.
class FusedLoop {
 public:
  /// `is_local` says of a value whether the group has all the uses of its buffer.
  FusedLoop(const FusedGroup& group, FunctionRef<bool(const FusedGroup::Value&)> is_local);

  /// `addresses` are the buffers'.
  void run(char* const* addresses) const;
  /// In cheap operations on one element.
  int64_t work() const { return blocks_ * block_work_; }

 private:
  struct Instruction {
    void (*loop)(const Tile&);  ///< Null for a copy.
    uint32_t planes[1 + kMaxInputs];
    uint8_t inputs;
    ScalarType dtype;
    bool is_direct;   ///< The loop can take the planes as they are.
    bool is_one_row;  ///< In every plane, each row follows the one before.
  };
  struct Stored {
    uint32_t plane, buffer;
    int64_t offset;
    Dims outer_bytes;
  };
  struct Placed {
    uint32_t plane;
    int64_t offset;
  };
  struct Number {
    alignas(8) char bytes[8];
  };

  void run_blocks(char* const* addresses, int64_t first, int64_t last) const;

  std::vector<Instruction> instructions_;
  /// Every operand is one of these. Those of the stored values and of the registers lack their addresses.
  std::vector<Plane> planes_;
  std::vector<Stored> stored_;
  std::vector<Placed> registers_;
  std::vector<Number> numbers_;
  Dims outer_sizes_;
  int64_t columns_ = 1, rows_ = 1, block_columns_, block_rows_, blocks_, block_work_ = 0, register_bytes_ = 0;
};

}  // namespace pullback::kernels
