// What the author of a kernel uses.

#include <ATen/Dispatch_v2.h>
#include <ATen/cuda/CUDAContext.h>
#include <torch/extension.h>

#include "support/testing.h"

using testing::holds;
using torch::Tensor;

namespace {

size_t size_of_floating(torch::ScalarType type) {
  return AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, type, "size_of", [&] { return sizeof(scalar_t); });
}

}  // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("size_of_floating", &size_of_floating, "a comment"); }
TORCH_LIBRARY(mine, m) { m.def("size_of_floating", TORCH_FN(size_of_floating)); }
TORCH_LIBRARY_IMPL(mine, CPU, m) { m.impl("size_of_floating", size_of_floating); }

TEST_CASE("a dispatch gives the element type, and refuses a dtype outside its list by name") {
  CHECK((size_of_floating(at::kDouble) == 8 && size_of_floating(at::kBFloat16) == 2));
  CHECK_REFUSED(size_of_floating(at::kLong), NotImplementedError, "kernels_test.cpp", "size_of", "Long");

  const Tensor picks = torch::tensor({2, 0}, at::kInt);
  for (const auto type : {at::kByte, at::kChar, at::kShort, at::kInt, at::kLong, at::kHalf, at::kFloat, at::kDouble}) {
    const Tensor x = torch::tensor({1, 2, 4}).to(type);
    const double total = AT_DISPATCH_ALL_TYPES_AND(at::kHalf, x.type(), "pick", [&] {
      return AT_DISPATCH_INDEX_TYPES(picks.scalar_type(), "pick", [&] {
        scalar_t sum = 0;
        for (const index_t i : {picks.data_ptr<index_t>()[0], picks.data_ptr<index_t>()[1]})
          sum += x.data_ptr<scalar_t>()[i];
        return static_cast<double>(sum);
      });
    });
    CHECK(total == 5);
    CHECK(AT_DISPATCH_V2(x.dtype(), "dtype", AT_WRAP([&] { return c10::CppTypeToScalarType<scalar_t>::value; }),
                         AT_EXPAND(AT_ALL_TYPES), at::kHalf, at::kBFloat16, at::kBool, at::kUInt16) == type);
  }
  CHECK(AT_DISPATCH_SWITCH(at::kBool, "mixed", AT_DISPATCH_CASE_FLOATING_TYPES([] {
                             return 1;
                           }) AT_DISPATCH_CASE(at::kBool, [] { return 2; })) == 2);
}

TEST_CASE("the wider types, and the arithmetic and limits of 16 bits, are libtorch's") {
  STATIC_REQUIRE(std::is_same_v<at::opmath_type<at::Half>, float> && std::is_same_v<at::opmath_type<int>, int>);
  STATIC_REQUIRE(std::is_same_v<at::acc_type<float, false>, double> &&
                 std::is_same_v<at::acc_type<float, true>, float>);
  STATIC_REQUIRE(std::is_same_v<at::acc_type<uint8_t, true>, int64_t> &&
                 std::is_same_v<at::acc_type<bool, false>, bool>);
  constexpr at::Half kOne = 1;
  STATIC_REQUIRE(std::is_same_v<decltype(-kOne * kOne + 1), at::Half> && std::is_same_v<decltype(kOne * 1.0), double>);
  STATIC_REQUIRE(kOne * 2048 + kOne == 2048);
  using Half = std::numeric_limits<at::Half>;
  using Brain = std::numeric_limits<at::BFloat16>;
  STATIC_REQUIRE((Half::lowest() == -65504 && Half::min() == 0x1p-14 && Half::epsilon() == 0x1p-10));
  STATIC_REQUIRE((Brain::max() == 0x1.fep127 && Brain::min() == 0x1p-126 && Brain::epsilon() == 0x1p-7));
  CHECK((std::isinf(Half::infinity()) && std::isinf(Brain::infinity()) && std::isnan(Brain::quiet_NaN())));
}

TEST_CASE("a partial result under each thread's number adds up to the whole") {
  const testing::ThreadCount threads(GENERATE(1, 2, 5));
  std::vector<int64_t> lengths(at::get_num_threads());
  std::atomic<bool> keeps_its_number{true};
  at::parallel_for(3, 1003, 1, [&](int64_t first, int64_t last) {
    const int own = at::get_thread_num();
    lengths.at(own) = last - first;
    at::parallel_for(0, 9, 1, [&](int64_t, int64_t) {
      if (at::get_thread_num() != own || at::in_parallel_region() != (at::get_num_threads() > 1))
        keeps_its_number = false;
    });
  });
  CHECK(std::accumulate(lengths.begin(), lengths.end(), int64_t{0}) == 1000);
  CHECK((keeps_its_number && at::get_thread_num() == 0 && !at::in_parallel_region()));
}

TEST_CASE("parallel_reduce combines in order, to the same bits at any thread count") {
  const Tensor x = testing::sample({100003}).to(at::kFloat);
  const float* values = x.data_ptr<float>();
  const auto sum_on = [&](int count) {
    const testing::ThreadCount threads(count);
    return at::parallel_reduce(
        0, x.numel(), 100, 0.0F,
        [&](int64_t first, int64_t last, float sum) { return std::accumulate(values + first, values + last, sum); },
        std::plus<>());
  };
  CHECK((sum_on(1) == sum_on(2) && sum_on(1) == sum_on(7) && std::abs(sum_on(1) - x.sum().item<float>()) < 1e-2));
  const auto letters = [](int64_t first, int64_t last, std::string text) {
    while (first < last) text += static_cast<char>(first++);
    return text;
  };
  CHECK(at::parallel_reduce('a', 'h', 2, std::string(), letters, std::plus<>()) == "abcdefg");
  CHECK(at::parallel_reduce(5, 5, 0, std::string("none"), letters, std::plus<>()) == "none");
}

TEST_CASE("the comparing checks evaluate once, and give both values and the line") {
  int calls = 0;
  TORCH_CHECK_EQ(++calls, 1U) << ++calls;
  TORCH_CHECK_LT(-1, size_t{0});
  CHECK(calls == 1);
  const auto wrong = [] { TORCH_CHECK_EQ(torch::ones({2, 3}).sizes(), at::IntArrayRef({2})) << "Flatten " << 1; };
  CHECK_REFUSED(wrong(), Error, "kernels_test.cpp:" + std::to_string(__LINE__ - 1), "[2, 3] and [2]", "Flatten 1");
  CHECK(*TORCH_CHECK_NOTNULL(&calls) == 1);
  CHECK_REFUSED(TORCH_CHECK_NOTNULL(std::unique_ptr<int>()), Error, "null");
  for (int i = 0; i < 3; ++i) TORCH_WARN_ONCE("warning ", ++calls, " is expected");
  CHECK(calls == 2);
}

TEST_CASE("a packed accessor has its own sizes, and refuses what its index cannot reach") {
  const Tensor x = torch::zeros({2, 3});
  const auto packed = x.t().packed_accessor32<float, 2, torch::RestrictPtrTraits>();
  packed[2][0] = 5;
  packed.transpose(0, 1)[1][0] += 7;
  CHECK((holds(x, {0, 0, 5, 7, 0, 0}) && packed.size(0) == 3 && packed[0].stride(0) == 3));
  const Tensor huge = torch::ones({1}).expand({int64_t{1} << 31});
  CHECK(huge.packed_accessor64<const float, 1>()[5] == 1);
  CHECK_REFUSED((huge.packed_accessor32<float, 1>()), ValueError, "2147483648", "packed_accessor64");
  CHECK_REFUSED((x.packed_accessor32<double, 2>()), TypeError, "float64");
  CHECK_REFUSED((x.to("sim").packed_accessor32<float, 2>()), DeviceError, "sim");
}

TEST_CASE("a device guard may be empty, and CUDA's refuse other devices") {
  {
    at::OptionalDeviceGuard guard(at::device_of(Tensor()));
    CHECK(!guard.current_device());
    guard.reset_device(*at::device_of(torch::ones({1}, "sim:1")));
    guard.reset_device("sim:2");
    CHECK((torch::ones({1}, "sim").get_device() == 2 && guard.original_device() == at::Device("sim:0")));
  }
  CHECK(torch::ones({1}, "sim").get_device() == 0);
  STATIC_REQUIRE(std::is_convertible_v<decltype(at::cuda::getCurrentCUDAStream()), cudaStream_t>);
  CHECK_REFUSED(c10::cuda::CUDAGuard(at::kCPU), DeviceError, "cpu");
  CHECK_REFUSED(c10::cuda::CUDAStreamGuard(torch::current_stream("sim")), DeviceError, "sim:0");
  if (!torch::cuda::is_available()) CHECK_REFUSED(at::cuda::getCurrentCUDAStream(), DeviceError, "not available");
}
