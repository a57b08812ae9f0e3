#include "cpu/elementwise/tile.h"

#include <algorithm>
#include <utility>

#include "pullback/kernels/internal/parallel.h"
#include "pullback/kernels/internal/strided_iterator.h"

namespace pullback::kernels {
namespace {

// Divides `number` and returns the remainder. Many processors divide 32 bits several times as fast as 64.
int64_t take_digit(int64_t& number, int64_t base) {
  const int64_t whole = number;
  number = (whole | base) >> 32 ? whole / base : static_cast<uint32_t>(whole) / static_cast<uint32_t>(base);
  return whole - number * base;
}

// The merged dimensions of some views, as the columns and the rows of tiles and the dimensions beyond them.
class Tiling {
 public:
  Tiling(ArrayRef<const View*> views, const int* slots) : views_(views), slots_(slots), merged_(views) {
    // The rows run where a gathered operand is packed, so that a block reads whole cache lines.
    for (int operand = static_cast<int>(views.size()) - 1; operand > 0 && merged_.dim() > 2; --operand) {
      const auto width = static_cast<int64_t>(elementSize(views[operand]->dtype()));
      for (int64_t dim = 1; dim < merged_.dim() && merged_.byte_stride(operand, 0) > width; ++dim)
        if (merged_.byte_stride(operand, dim) == width) row_dim_ = dim;
    }
  }

  void visit(int64_t first, int64_t last, Tile tile, FunctionRef<void(const Tile&)> body) const {
    const int64_t columns = merged_.size(0), rows = merged_.dim() > 1 ? merged_.size(row_dim_) : 1;
    const int64_t next_dim = row_dim_ == 1 ? 2 : 1, area = rows * columns;
    const auto operands = static_cast<int>(views_.size());
    for (; first < last; first += tile.rows * tile.columns) {
      int64_t column = 0, row = 0, along = 0, offsets[1 + kMaxInputs] = {};
      if (first > 0) {
        int64_t rest = first;
        column = take_digit(rest, columns), row = take_digit(rest, rows);
        for (int64_t dim = 1; rest > 0; ++dim) {
          if (dim == row_dim_) continue;
          const int64_t index = take_digit(rest, merged_.size(dim));
          if (dim == next_dim) along = index;
          for (int i = 0; i < operands; ++i) offsets[i] += index * merged_.byte_stride(i, dim);
        }
      }
      const int64_t left = last - first;
      tile.columns = std::min(columns - column, left);
      tile.rows = tile.columns < columns ? 1 : left >= (rows - row) * columns ? rows - row : left / columns;
      for (int i = 0; i < operands; ++i) {
        const Plane whole{views_[i]->as<char>() + offsets[i], merged_.byte_stride(i, 0),
                          merged_.dim() > 1 ? merged_.byte_stride(i, row_dim_) : 0, views_[i]->dtype()};
        plane_of(tile, i) = whole.from(row, column);
      }
      body(tile);
      // Whole tiles that follow along the next dimension need no division.
      if (tile.rows < rows || tile.columns < columns || merged_.dim() < 3) continue;
      for (int64_t at = along + 1; at < merged_.size(next_dim) && first + 2 * area <= last; ++at, first += area) {
        for (int i = 0; i < operands; ++i) plane_of(tile, i).data += merged_.byte_stride(i, next_dim);
        body(tile);
      }
    }
  }

 private:
  Plane& plane_of(Tile& tile, int operand) const { return operand == 0 ? tile.out : tile.in[slots_[operand]]; }

  ArrayRef<const View*> views_;
  const int* slots_;
  StridedIterator merged_;
  int64_t row_dim_ = 1;
};

}  // namespace

void for_each_tile(const View& out, ArrayRef<Input> inputs, const Tile& numbers, int64_t grain,
                   FunctionRef<void(const Tile&)> body) {
  const int64_t numel = out.numel();
  if (numel == 0) return;
  const View* views[1 + kMaxInputs] = {&out};
  int slots[1 + kMaxInputs] = {};
  size_t count = 1;
  for (size_t slot = 0; slot < inputs.size(); ++slot)
    if (inputs[slot].view) views[count] = inputs[slot].view, slots[count++] = static_cast<int>(slot);

  const Tiling tiling({views, count}, slots);
  if (numel / 2 < grain) return tiling.visit(0, numel, numbers, body);
  parallel_for(0, numel, grain, [&](int64_t first, int64_t last) { tiling.visit(first, last, numbers, body); });
}

}  // namespace pullback::kernels
