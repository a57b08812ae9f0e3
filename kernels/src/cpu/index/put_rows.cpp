#include <cstring>

#include "entries/define_kernel.h"
#include "pullback/kernels/internal/optimizers.h"

namespace pullback::kernels {
namespace {

void cpu_put_rows(const View& table, const View& index, const View& rows) {
  const auto bytes = static_cast<int64_t>(elementSize(rows.dtype()));
  const int64_t width = rows.size(1), run = table.stride(1) == 1 ? width : 1;
  for (int64_t i = 0; i < rows.size(0); ++i)
    for (int64_t column = 0; column < width; column += run)
      std::memcpy(table.as<char>() + (index.as<int64_t>()[i] * table.stride(0) + column * table.stride(1)) * bytes,
                  rows.as<char>() + (i * width + column) * bytes, run * bytes);
}

}  // namespace

PULLBACK_KERNEL(put_rows, cpu_put_rows);

}  // namespace pullback::kernels
