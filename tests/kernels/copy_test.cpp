// Copies, fills and casts in every layout, against plain loops, on every SIMD target.

#include <bit>
#include <cmath>
#include <vector>

#include "kernels/simd_targets.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/basic.h"

using namespace pullback;
using testing::on_each_simd_target;

namespace {

constexpr ScalarType kDtypes[] = {kBool, kByte, kChar, kShort, kUInt16, kInt, kLong, kHalf, kBFloat16, kFloat, kDouble};
const std::vector<int64_t> kSizes{3, 37, 45};
// Contiguous, with gaps between rows and between elements, and in two other orders.
const std::vector<std::vector<int64_t>> kLayouts{
    {1665, 45, 1}, {1900, 50, 1}, {3400, 91, 2}, {1665, 1, 37}, {1, 3, 111}};
const std::vector<std::vector<int64_t>> kBroadcasts{{0, 0, 1}, {0, 1, 0}, {1, 0, 0}, {0, 0, 0}};

// Zeroed memory and a view of it.
struct Array {
  Array(IntArrayRef sizes, IntArrayRef strides, ScalarType dtype)
      : view{nullptr, Geometry::strided(sizes, strides, dtype, kCPU)} {
    memory.resize(view.geometry->span());
    view.data = memory.data();
  }
  double get(int64_t offset) const {
    return visit_dtype(view.dtype(), [&]<class T> { return static_cast<double>(view.as<T>()[offset]); });
  }
  void set(int64_t offset, float value) const {
    visit_dtype(view.dtype(), [&]<class T> { view.as<T>()[offset] = static_cast<T>(value); });
  }
  std::vector<int64_t> offsets() const {
    std::vector<int64_t> all;
    const int64_t planes = view.stride(0), rows = view.stride(1), columns = view.stride(2);
    for (int64_t i = 0; i < view.size(0); ++i)
      for (int64_t j = 0; j < view.size(1); ++j)
        for (int64_t k = 0, count = view.size(2); k < count; ++k) all.push_back(i * planes + j * rows + k * columns);
    return all;
  }

  std::vector<uint64_t> memory;
  StridedView view;
};

// Whether the elements arrive and the gaps between them stay zero.
bool copies(const Array& to, const Array& from) {
  for (int64_t i = 0; i < std::ssize(from.memory); ++i) from.set(i, static_cast<float>(i * 7 % 101));
  kernels::copy(to.view, from.view);
  std::vector<double> expected(to.memory.size());
  const std::vector<int64_t> targets = to.offsets(), sources = from.offsets();
  for (size_t i = 0; i < targets.size(); ++i)
    expected[targets[i]] = to.view.dtype() == kBool ? from.get(sources[i]) != 0 : from.get(sources[i]);
  for (int64_t i = 0; i < std::ssize(expected); ++i)
    if (to.get(i) != expected[i]) return false;
  return true;
}

template <class To, class From>
std::vector<To> cast(std::vector<From> values) {
  std::vector<To> results(values.size());
  kernels::copy({results.data(), Geometry::packed({std::ssize(values)}, kDtypeOf<To>, kCPU)},
                {values.data(), Geometry::packed({std::ssize(values)}, kDtypeOf<From>, kCPU)});
  return results;
}

bool same_value(float a, float b) { return (a == b && std::signbit(a) == std::signbit(b)) || (a != a && b != b); }

template <class Narrow>
void check_sixteen_bits() {
  std::vector<Narrow> all;
  std::vector<float> around_ties;
  for (uint32_t bits = 0; bits < 65536; ++bits) {
    all.push_back(std::bit_cast<Narrow>(static_cast<uint16_t>(bits)));
    const float tie = all.back() / 2 + std::bit_cast<Narrow>(static_cast<uint16_t>(bits + 1)) / 2;
    around_ties.insert(around_ties.end(), {all.back(), tie, std::nextafter(tie, 0.f), std::nextafter(tie, 2 * tie)});
  }
  on_each_simd_target([&] {
    const std::vector<float> widened = cast<float>(all);
    const std::vector<Narrow> narrowed = cast<Narrow>(around_ties);
    int wrong = 0;
    for (size_t i = 0; i < all.size(); ++i) wrong += !same_value(widened[i], all[i]);
    for (size_t i = 0; i < narrowed.size(); ++i) wrong += !same_value(narrowed[i], Narrow(around_ties[i]));
    CHECK(wrong == 0);
  });
}

}  // namespace

TEST_CASE("copy moves elements between any two layouts") {
  const std::pair<ScalarType, ScalarType> pairs[] = {
      {kFloat, kFloat}, {kByte, kByte}, {kDouble, kDouble}, {kHalf, kShort}};
  on_each_simd_target([&] {
    for (const auto& dtypes : pairs)
      for (const auto& to : kLayouts)
        for (const auto& layouts : {kLayouts, kBroadcasts})
          for (const auto& from : layouts) CHECK(copies({kSizes, to, dtypes.first}, {kSizes, from, dtypes.second}));
  });
}

TEST_CASE("copy converts between any two dtypes") {
  on_each_simd_target([] {
    for (const ScalarType to : kDtypes)
      for (const ScalarType from : kDtypes) {
        INFO(from << " to " << to);
        CHECK(copies({{1, 1, 2101}, {1, 1, 1}, to}, {{1, 1, 2101}, {1, 1, 1}, from}));
      }
  });
}

TEST_CASE("vectors round to 16-bit floats as single numbers do") {
  check_sixteen_bits<Half>();
  check_sixteen_bits<BFloat16>();
}

TEST_CASE("casts to integers truncate and wrap around") {
  CHECK(cast<int32_t, float>({-2.75f, 0.99f, 1e9f}) == std::vector<int32_t>{-2, 0, 1000000000});
  CHECK(cast<uint8_t, int32_t>({256, 257, -1}) == std::vector<uint8_t>{0, 1, 255});
  CHECK(cast<int64_t, double>({NAN, INFINITY, -1e30}) == std::vector<int64_t>(3, INT64_MIN));
}

TEST_CASE("fill writes every element and nothing between them") {
  for (const ScalarType dtype : {kByte, kHalf, kFloat, kLong})
    for (const auto& strides : kLayouts) {
      const Array array(kSizes, strides, dtype);
      kernels::fill(array.view, 3);
      double inside = 0, total = 0;
      for (const int64_t offset : array.offsets()) inside += array.get(offset) == 3;
      for (int64_t offset = 0; offset < std::ssize(array.memory); ++offset) total += array.get(offset);
      CHECK((inside == 3 * 37 * 45 && total == 3 * inside));
    }
}

TEST_CASE("add_serially adds every element that shares an address") {
  const Array to({1, 4, 5}, {0, 1, 1}, kFloat), from({1, 4, 5}, {0, 0, 0}, kFloat);
  from.set(0, 1);
  kernels::add_serially(to.view, from.view);
  CHECK(std::vector<float>(to.view.as<float>(), to.view.as<float>() + 8) == std::vector<float>{1, 2, 3, 4, 4, 3, 2, 1});
}
