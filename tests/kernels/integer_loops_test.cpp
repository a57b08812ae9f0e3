// Rows that are long enough for whole blocks and a tail, against plain loops.
#include <algorithm>
#include <cstdint>
#include <vector>

#include "kernels/simd_targets.h"
#include "pullback/ops/ops.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;

namespace {

constexpr int64_t kRows = 5, kColumns = 301, kCount = kRows * kColumns;

/// Values from the whole of the type's range, a seventh of which are 3.
template <class T>
std::vector<T> scrambled(uint64_t seed) {
  std::vector<T> values(kCount);
  for (T& value : values) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    value = seed % 7 == 0 ? T{3} : static_cast<T>(seed >> (64 - 8 * sizeof(T)));
  }
  return values;
}

template <class T, class Function>
bool each_is(const Tensor& tensor, Function expected) {
  const Tensor dense = tensor.contiguous();
  for (int64_t i = 0; i < dense.numel(); ++i)
    if (dense.data_ptr<T>()[i] != static_cast<T>(expected(i))) return false;
  return true;
}

template <class T>
void check_loops(ScalarType dtype) {
  CAPTURE(dtype);
  std::vector<T> x = scrambled<T>(1), y = scrambled<T>(2);
  const Tensor a = from_blob(x.data(), {kRows, kColumns}, dtype), b = from_blob(y.data(), {kRows, kColumns}, dtype);
  const auto wrapping = [](T value) { return static_cast<uint64_t>(value); };
  CHECK(each_is<T>(a + b, [&](int64_t i) { return wrapping(x[i]) + wrapping(y[i]); }));
  CHECK(each_is<T>(a.clone().mul_(b), [&](int64_t i) { return wrapping(x[i]) * wrapping(y[i]); }));
  CHECK(each_is<T>(a.clamp(5, 50), [&](int64_t i) { return std::clamp<T>(x[i], 5, 50); }));
  CHECK(each_is<T>(where(a > b, a, b), [&](int64_t i) { return std::max(x[i], y[i]); }));
  CHECK(each_is<T>(a.bitwise_right_shift(3), [&](int64_t i) { return x[i] >> 3; }));
  CHECK(each_is<bool>(a == 3, [&](int64_t i) { return x[i] == 3; }));
  CHECK(each_is<float>(a.to(kFloat), [&](int64_t i) { return x[i]; }));
  CHECK(each_is<int16_t>(a.to(kShort), [&](int64_t i) { return x[i]; }));
  CHECK(each_is<T>(a.flip({0, 1}), [&](int64_t i) { return x[kCount - 1 - i]; }));
  CHECK(each_is<T>(a.amax(1), [&](int64_t row) {
    return *std::max_element(x.begin() + row * kColumns, x.begin() + (row + 1) * kColumns);
  }));
  CHECK(each_is<int64_t>(a.sum(0), [&](int64_t column) {
    uint64_t total = 0;
    for (int64_t i = column; i < kCount; i += kColumns) total += wrapping(x[i]);
    return total;
  }));
}

}  // namespace

TEST_CASE("Integers of every width compute, convert and reduce as plain loops do") {
  on_each_simd_target([] {
    check_loops<int64_t>(kLong);
    check_loops<int32_t>(kInt);
    check_loops<int16_t>(kShort);
    check_loops<int8_t>(kChar);
    check_loops<uint8_t>(kByte);
  });
}
