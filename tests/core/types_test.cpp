#include <cmath>
#include <limits>
#include <thread>

#include "pullback/core/assertions.h"
#include "pullback/core/internal/entry.h"
#include "pullback/core/internal/escape.h"
#include "pullback/core/internal/pool_depot.h"
#include "pullback/core/internal/shape.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;

namespace {

// Every finite value survives a round trip, and the midpoint to its neighbour goes to whichever is even.
template <class Narrow>
int rounding_mistakes(uint16_t infinity) {
  int mistakes = 0;
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const float low = std::bit_cast<Narrow>(bits), high = std::bit_cast<Narrow>(static_cast<uint16_t>(bits + 1));
    const float middle = low + (high - low) / 2;
    mistakes += !(low < high) || Narrow(low).x != bits || Narrow(-low).x != (bits | 0x8000) ||
                Narrow(middle).x != bits + bits % 2 || Narrow(std::nextafter(middle, low)).x != bits ||
                Narrow(std::nextafter(middle, high)).x != bits + 1;
  }
  return mistakes;
}

}  // namespace

TEST_CASE("16-bit floats round to nearest, ties to even") {
  CHECK(rounding_mistakes<Half>(0x7c00) == 0);
  CHECK(rounding_mistakes<BFloat16>(0x7f80) == 0);
  CHECK((Half(1).x == 0x3c00 && Half(0x1p-24f).x == 1 && float{Half(65519)} == 65504 && std::isinf(Half(65520))));
  CHECK((std::isnan(Half(NAN)) && std::isnan(BFloat16(NAN))));
}

TEST_CASE("dtypes promote as in libtorch") {
  const ScalarType cases[][3] = {{kBool, kByte, kByte},   {kByte, kChar, kShort},     {kByte, kInt, kInt},
                                 {kLong, kHalf, kHalf},   {kHalf, kBFloat16, kFloat}, {kFloat, kDouble, kDouble},
                                 {kUInt16, kShort, kInt}, {kChar, kShort, kShort}};
  for (const auto* row : cases)
    CHECK((promoteTypes(row[0], row[1]) == row[2] && promoteTypes(row[1], row[0]) == row[2]));
}

TEST_CASE("a Scalar keeps every digit, and refuses a type that cannot hold it") {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  CHECK(Scalar(kLargest).toLong() == kLargest);
  CHECK((Scalar(-2.9).toInt() == -2 && Scalar(-1).toByte() == 255 && std::isinf(Scalar(INFINITY).toFloat())));
  CHECK_REFUSED(Scalar(256).toByte(), ValueError, "256", "uint8");
  CHECK_REFUSED(Scalar(0x1p63).toLong(), ValueError, "int64");
  CHECK_REFUSED(Scalar(NAN).toInt(), ValueError, "nan");
  CHECK_REFUSED(Scalar(1e39).toFloat(), ValueError, "float32");
}

TEST_CASE("devices parse and print") {
  for (const char* text : {"cpu", "cuda", "cuda:3", "sim:0"}) CHECK(str(Device(text)) == text);
  CHECK(Device("cpu:0") == kCPU);
  for (const char* text : {"", "gpu", "cuda:", "cuda:-1", "sim:1x", "sim:99999999999", "cuda:16", "cpu:1"})
    CHECK_REFUSED(Device(text), DeviceError, text);
}

TEST_CASE("a geometry knows its order, its gaps and its repeats") {
  const auto of = [](IntArrayRef sizes, IntArrayRef strides) {
    return Geometry::strided(sizes, strides, kFloat, kCPU);
  };
  const auto last = Geometry::packed({2, 3, 4, 5}, kFloat, kCPU, MemoryFormat::ChannelsLast);
  CHECK(last->strides() == IntArrayRef{60, 1, 15, 3});
  CHECK((last->is_dense() && !last->is_contiguous() && last->suggest_memory_format() == MemoryFormat::ChannelsLast));
  CHECK(of({1, 3}, {99, 1})->is_contiguous());
  CHECK(of({3, 2}, {2, 10})->span() == 15);
  CHECK(of({3, 2}, {2, 10})->densified(kFloat, kCPU)->strides() == IntArrayRef{1, 3});
  CHECK(of({3, 2}, {0, 1})->densified(kFloat, kCPU)->strides() == IntArrayRef{2, 1});
  CHECK((of({3, 2}, {0, 1})->repeats_elements() && of({3, 2}, {1, 1})->repeats_elements()));
  CHECK_FALSE(of({3, 2}, {4, 1})->repeats_elements());
}

TEST_CASE("impossible shapes are refused") {
  constexpr int64_t kHuge = int64_t{1} << 40;
  CHECK_REFUSED(Geometry::packed({2, -5}, kFloat, kCPU), ShapeError, "-5");
  CHECK_REFUSED(Geometry::packed({kHuge, 0, kHuge}, kFloat, kCPU), ShapeError, "too many");
  CHECK_REFUSED(Geometry::packed(Dims(65, 1), kFloat, kCPU), ShapeError, "64", "65");
  CHECK_REFUSED(Geometry::strided(kHuge, kHuge, kFloat, kCPU), ShapeError, "limit");
  CHECK_REFUSED(broadcast_sizes({2, 3}, {4, 3}), ShapeError, "[2, 3]", "[4, 3]");
  CHECK_REFUSED(wrap_dims({1, -1}, 2), ValueError, "twice");
  CHECK(broadcast_sizes({0, 1}, {5, 1, 3}) == Dims{5, 0, 3});
}

TEST_CASE("Dims grows past its inline room") {
  Dims dims;
  for (int64_t i = 0; i < 9; ++i) dims.insert_at(0, i);
  dims.erase_at(1);
  const Dims copy = dims;
  dims.clear();
  CHECK(copy == Dims{8, 6, 5, 4, 3, 2, 1, 0});
}

TEST_CASE("Dims can append itself while it grows") {
  Dims dims{1, 2, 3, 4};
  for (int round = 0; round < 3; ++round) dims.append(dims);
  REQUIRE(dims.size() == 32);
  for (size_t i = 0; i < dims.size(); ++i) CHECK(dims[i] == static_cast<int64_t>(i % 4 + 1));
}

TEST_CASE("every size has a pool class that holds it with little waste") {
  int mistakes = 0;
  for (size_t bytes = 1; bytes <= pool::kLargestBlock; ++bytes) {
    const size_t held = pool::detail::size_of(pool::detail::class_of(bytes));
    mistakes += held < bytes || held > bytes + bytes / 8 + 15;
  }
  CHECK(mistakes == 0);
}

#ifndef PULLBACK_ADDRESS_SANITIZER
TEST_CASE("blocks that another thread frees and shares come back without asking the system") {
  const auto round_trip = [] {
    void* block = pool::allocate(40'000);
    std::thread([block] {
      pool::deallocate(pool::allocate(16), 16);  // A thread caches nothing until it has allocated.
      pool::deallocate(block, 40'000);
      pool::share_cached_blocks();
    }).join();
  };
  round_trip();
  const int64_t before = pool::system_allocations();
  for (int i = 0; i < 10; ++i) round_trip();
  CHECK(pool::system_allocations() == before);
}
#endif

TEST_CASE("any bytes become a JSON string, and only UTF-8 passes for UTF-8") {
  using namespace std::string_literals;
  const std::string text = "a\0\"\\\n×😀�"s;
  CHECK((is_utf8(text) && is_utf8("") && json_string(text) == R"("a\u0000\"\\\n×😀�")"));
  // A stray byte, a cut character, an overlong one, a surrogate, and one past U+10FFFF.
  for (const char* bytes : {"\xff", "a\xe2\x82", "\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80"})
    CHECK((!is_utf8(bytes) && is_utf8(valid_utf8(bytes))));
  CHECK(valid_utf8("a\xffz") == "a�z");
}
