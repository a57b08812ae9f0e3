// The driver of every functor. It broadcasts, gathers, converts and divides the work, so a functor's own loop is tiny.

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/elementwise/functor_call.h"
#include "entries/define_kernel.h"
#include "pullback/kernels/internal/parallel.h"

namespace pullback::kernels {
namespace {

// Whether `dtype`, which is bool, uint8 or int32, holds every operand and the result.
bool holds_all(ScalarType dtype, const View& out, ArrayRef<Input> inputs) {
  const int64_t highest = dtype == kInt ? INT32_MAX : dtype == kByte ? UINT8_MAX : 1;
  const int64_t lowest = dtype == kInt ? INT32_MIN : 0;
  const auto holds = [&](const View& view) { return view.dtype() == dtype || view.dtype() == kBool; };
  return holds(out) && std::all_of(inputs.begin(), inputs.end(), [&](const Input& input) {
           if (input.view) return holds(*input.view);
           return !input.number.isFloatingPoint() && input.number.toLong() >= lowest &&
                  input.number.toLong() <= highest;
         });
}

}  // namespace

ScalarType loop_dtype(const Functor& functor, ScalarType dtype, const View& out, ArrayRef<Input> inputs) {
  if (isFloatingType(dtype)) return dtype == kDouble ? kDouble : kFloat;
  const bool has_narrow_loop =
      !(functor.traits & Functor::kCostly) && (dtype == kBool || dtype == kByte || dtype == kInt);
  if (has_narrow_loop && holds_all(dtype, out, inputs)) return dtype == kInt ? kInt : kByte;
  // Other short integers are exact in float32, whose loops are vectorised. Only their arithmetic must wrap around.
  bool exact = (functor.traits & Functor::kReals) &&
               (dtype == kBool || (functor.traits & Functor::kPredicate && elementSize(dtype) <= 2));
  for (const Input& input : inputs) exact = exact && (!input.view || elementSize(input.view->dtype()) <= 2);
  return exact ? kFloat : kLong;
}

[[gnu::noinline]] void run_in_blocks(void (*loop)(const Tile&), ScalarType dtype, const Tile& tile, size_t inputs) {
  BlockBuffer buffers[kMaxInputs + 1];
  const auto buffer_for = [&](size_t index, const Plane& plane, int64_t columns) {
    return buffers[index].plane(is_stored_as(plane.dtype, dtype) ? plane.dtype : dtype, columns);
  };
  bool transposed = false;
  for (size_t i = 0; i < inputs; ++i) transposed = transposed || tile.in[i].is_transposed();
  for_each_block(tile.rows, tile.columns, transposed, [&](int64_t row, int64_t column, int64_t rows, int64_t columns) {
    Tile block;
    block.rows = rows, block.columns = columns;
    bool one_run = true;
    for (size_t i = 0; i < inputs; ++i) {
      const Plane given = block.in[i] = tile.in[i].from(row, column);
      if (!loop_reads(given, dtype)) copy_plane(block.in[i] = buffer_for(i, given, columns), given, rows, columns);
      one_run = one_run && block.in[i].row_bytes == columns * block.in[i].column_bytes;
    }
    const Plane out = tile.out.from(row, column);
    block.out = loop_writes(out, dtype) ? out : buffer_for(inputs, out, columns);
    if (one_run && block.out.row_bytes == columns * block.out.column_bytes) block.rows = 1, block.columns *= rows;
    loop(block);
    if (!loop_writes(out, dtype)) copy_plane(out, block.out, rows, columns);
  });
}

namespace {

int64_t grain_of(const Functor& functor) { return functor.traits & Functor::kCostly ? 1 << 13 : 1 << 15; }

void map_on_host(const Functor& functor, ScalarType given, const View& out, ArrayRef<Input> inputs) {
  const ScalarType dtype = loop_dtype(functor, given, out, inputs);
  NumberPlane held[kMaxInputs];
  Tile numbers{};
  for (size_t i = 0; i < inputs.size(); ++i)
    if (!inputs[i].view) numbers.in[i] = held[i].hold(inputs[i].number, dtype);

  for_each_tile(out, inputs, numbers, grain_of(functor), [&](const Tile& tile) {
    bool direct = loop_writes(tile.out, dtype);
    for (size_t i = 0; i < inputs.size(); ++i) direct = direct && loop_reads(tile.in[i], dtype);
    direct ? functor.loop(tile) : run_in_blocks(functor.loop, dtype, tile, inputs.size());
  });
}

void map_dense_on_host(const Functor& functor, const View& out, ArrayRef<Input> inputs) {
  const Geometry& geometry = *out.geometry;
  const ScalarType dtype = geometry.dtype();
  if (geometry.numel() >= 2 * grain_of(functor)) return map_on_host(functor, dtype, out, inputs);

  const int64_t width = dtype == kFloat ? sizeof(float) : sizeof(double);
  NumberPlane held[kMaxInputs];
  Tile tile;
  tile.rows = 1, tile.columns = geometry.numel(), tile.out = {out.as<char>(), width, 0, dtype};
  for (size_t i = 0; i < inputs.size(); ++i)
    tile.in[i] =
        inputs[i].view ? Plane{inputs[i].view->as<char>(), width, 0, dtype} : held[i].hold(inputs[i].number, dtype);
  functor.loop(tile);
}

}  // namespace

PULLBACK_KERNEL(map, map_on_host);
PULLBACK_KERNEL(map_dense, map_dense_on_host);

}  // namespace pullback::kernels
