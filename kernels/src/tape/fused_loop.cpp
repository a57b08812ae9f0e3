#include "tape/fused_loop.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "pullback/core/internal/shape.h"
#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/scratch.h"

namespace pullback::kernels {
namespace {

// Long enough to repay a call, and short enough that a dozen fit in the nearest cache.
constexpr int64_t kBlockLength = 1024;
constexpr int64_t kWorkPerTask = 1 << 16, kCostlyWork = 4, kCacheLine = 64;

}  // namespace

FusedLoop::FusedLoop(const FusedGroup& group, FunctionRef<bool(const FusedGroup::Value&)> is_local) {
  // The merged dimensions, each known by the innermost of its parts.
  Dims sizes, parts;
  for (size_t i = 0; i < group.order.size(); ++i) {
    if (i == 0 || group.breaks >> i & 1) sizes.push_back(1), parts.push_back(group.order[i]);
    sizes.back() *= group.calls[0].sizes[group.order[i]];
  }
  if (!sizes.empty()) columns_ = sizes[0];
  if (sizes.size() > 1) rows_ = sizes[1], outer_sizes_ = IntArrayRef(sizes).slice(2);
  block_columns_ = std::min(columns_, kBlockLength), block_rows_ = std::min(rows_, kBlockLength / block_columns_);
  blocks_ = group.numel() / (columns_ * rows_) * divide_up(rows_, block_rows_) * divide_up(columns_, block_columns_);

  const auto add_plane = [&](const Plane& plane) { return planes_.push_back(plane), planes_.size() - 1; };
  std::map<ScalarType, std::vector<uint32_t>> free_registers;
  const auto plane_for = [&](const FusedGroup::Value& value) -> uint32_t {
    const auto width = static_cast<int64_t>(elementSize(value.dtype));
    if (!is_local(value)) {
      Dims bytes;
      for (const int64_t part : parts) bytes.push_back(value.strides[part] * width);
      if (bytes.empty()) bytes.push_back(width);
      if (bytes.size() == 1) bytes.push_back(0);
      const auto plane = static_cast<uint32_t>(add_plane({nullptr, bytes[0], bytes[1], value.dtype}));
      return stored_.push_back({plane, value.buffer, value.offset, IntArrayRef(bytes).slice(2)}), plane;
    }
    std::vector<uint32_t>& unused = free_registers[value.dtype];
    if (unused.empty()) {
      unused.push_back(add_plane({nullptr, width, block_columns_ * width, value.dtype}));
      registers_.push_back({unused.back(), register_bytes_});
      register_bytes_ += round_up(block_rows_ * block_columns_ * width, kCacheLine);
    }
    const uint32_t plane = unused.back();
    return unused.pop_back(), plane;
  };

  size_t numbers = 0;
  for (const std::vector<uint32_t>& values : group.values_of_calls)
    numbers += std::ranges::count(values, FusedGroup::kNumber);
  numbers_.reserve(numbers);  // The planes point into it.
  const auto plane_of_number = [&](const ElementwiseCall& call, const Scalar& number) {
    char* const bytes = numbers_.emplace_back().bytes;
    if (NumberPlane held; call.functor)
      std::memcpy(bytes, held.hold(number, call.dtype).data, elementSize(call.dtype));
    else
      write_number(bytes, call.dtype, number);
    return static_cast<uint32_t>(add_plane({bytes, 0, 0, call.dtype}));
  };

  std::vector<uint32_t> plane_of(group.values.size(), FusedGroup::kNumber);
  for (size_t index = 0; index < group.calls.size(); ++index) {
    const ElementwiseCall& call = group.calls[index];
    const std::vector<uint32_t>& values = group.values_of_calls[index];
    Instruction& instruction = instructions_.emplace_back();
    instruction = {call.functor ? call.functor->loop : nullptr,
                   {},
                   static_cast<uint8_t>(values.size() - 1),
                   call.dtype,
                   call.functor != nullptr,
                   true};
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] != FusedGroup::kNumber && plane_of[values[i]] == FusedGroup::kNumber)
        plane_of[values[i]] = plane_for(group.values[values[i]]);
      instruction.planes[i] =
          values[i] == FusedGroup::kNumber ? plane_of_number(call, call.operands[i].number) : plane_of[values[i]];
      const Plane& plane = planes_[instruction.planes[i]];
      instruction.is_direct &= i == 0 ? loop_writes(plane, call.dtype) : loop_reads(plane, call.dtype);
      instruction.is_one_row &= plane.row_bytes == block_columns_ * plane.column_bytes;
    }
    for (const uint32_t number : values) {
      if (number == FusedGroup::kNumber || plane_of[number] == FusedGroup::kNumber) continue;
      if (const FusedGroup::Value& value = group.values[number]; value.last_call == index && is_local(value))
        free_registers[value.dtype].push_back(std::exchange(plane_of[number], FusedGroup::kNumber));
    }
    block_work_ +=
        block_rows_ * block_columns_ * (call.functor && call.functor->traits & Functor::kCostly ? kCostlyWork : 1);
  }
}

void FusedLoop::run(char* const* addresses) const {
  if (blocks_ == 1 || work() < 2 * kWorkPerTask) return run_blocks(addresses, 0, blocks_);
  parallel_for(0, blocks_, divide_up(kWorkPerTask, block_work_),
               [&](int64_t first, int64_t last) { run_blocks(addresses, first, last); });
}

void FusedLoop::run_blocks(char* const* addresses, int64_t first, int64_t last) const {
  const Scratch<char> memory(register_bytes_ + static_cast<int64_t>(planes_.size() * sizeof(Plane)));
  Plane* const planes = reinterpret_cast<Plane*>(memory.data() + register_bytes_);
  std::ranges::copy(planes_, planes);
  for (const Placed& each : registers_) planes[each.plane].data = memory.data() + each.offset;

  const int64_t across = divide_up(columns_, block_columns_), down = divide_up(rows_, block_rows_);
  for (int64_t block = first; block < last; ++block) {
    const int64_t column = block % across * block_columns_, row = block / across % down * block_rows_;
    const int64_t columns = std::min(block_columns_, columns_ - column), rows = std::min(block_rows_, rows_ - row);
    for (const Stored& each : stored_) {
      Plane& plane = planes[each.plane];
      plane.data = addresses[each.buffer] + (each.offset + row * plane.row_bytes + column * plane.column_bytes);
    }
    int64_t outer = block / across / down;
    for (size_t dim = 0; outer > 0; outer /= outer_sizes_[dim++])
      for (const Stored& each : stored_) planes[each.plane].data += outer % outer_sizes_[dim] * each.outer_bytes[dim];

    Tile tile;
    for (const Instruction& instruction : instructions_) {
      tile.rows = instruction.is_one_row ? 1 : rows, tile.columns = instruction.is_one_row ? rows * columns : columns;
      tile.out = planes[instruction.planes[0]];
      for (uint8_t i = 0; i < instruction.inputs; ++i) tile.in[i] = planes[instruction.planes[1 + i]];
      if (instruction.is_direct)
        instruction.loop(tile);
      else if (instruction.loop)
        run_in_blocks(instruction.loop, instruction.dtype, tile, instruction.inputs);
      else if (tile.out.data != tile.in[0].data)
        copy_plane(tile.out, tile.in[0], tile.rows, tile.columns);
    }
  }
}

}  // namespace pullback::kernels
