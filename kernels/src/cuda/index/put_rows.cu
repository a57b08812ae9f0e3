#include "cuda/common/layout.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/optimizers.h"

namespace pullback::kernels::gpu {
namespace {

template <class Word>
__global__ void __launch_bounds__(kBlock)
    put_each_row(Word* table, int64_t row_stride, int64_t column_stride, const int64_t* index, const Word* rows,
                 int64_t width, int64_t count, PendingFault halted) {
  if (halted) return;
  for_each_index(count, [&](int64_t i) { table[index[i / width] * row_stride + i % width * column_stride] = rows[i]; });
}

}  // namespace

void put_rows(const View& table, const View& index, const View& rows) {
  visit_width(rows.dtype(), [&]<class Word> {
    launch_grid(table.device(), put_each_row<Word>, grid_for(table.device(), rows.numel()), table.as<Word>(),
                table.stride(0), table.stride(1), index.as<int64_t>(), rows.as<Word>(), rows.size(1), rows.numel(),
                PendingFault(table.device()));
  });
}
PULLBACK_CUDA_KERNEL(put_rows);

}  // namespace pullback::kernels::gpu
