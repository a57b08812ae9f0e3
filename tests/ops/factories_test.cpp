#include "pullback/ops/factories.h"

#include <cmath>
#include <sstream>

#include "pullback/ops/accessor.h"
#include "pullback/ops/printing.h"
#include "support/results.h"

using namespace pullback;
using namespace testing;

TEST_CASE("factories give the right values") {
  check_results({
      {full({2, 1}, 2.5), {2, 1}, {2.5, 2.5}},
      {arange(-3, 0), {3}, {-3, -2, -1}},
      {arange(5, -2, -3), {3}, {5, 2, -1}},
      {arange(0, 1, 0.3), {4}, {0, 0.3, 0.6, 0.9}},
      {arange(2, 2), {0}, {}},
      {arange(3, kByte), {3}, {0, 1, 2}},
      {range(1, 2, 0.5), {3}, {1, 1.5, 2}},
      {linspace(0, 10, 4, kLong), {4}, {0, 3, 6, 10}},
      {linspace(3, 9, 1), {1}, {3}},
      {logspace(-1, 1, 3, 4), {3}, {0.25, 1, 4}},
      {eye(3, 2), {3, 2}, {1, 0, 0, 1, 0, 0}},
      {eye(0, 2), {0, 2}, {}},
      {tril_indices(2, 3), {2, 3}, {0, 1, 1, 0, 0, 1}},
      {triu_indices(2, 3, 1), {2, 3}, {0, 0, 1, 1, 2, 2}},
      {hann_window(4), {4}, {0, 0.5, 1, 0.5}},
      {hamming_window(3, false), {3}, {0.08, 1, 0.08}},
      {tensor({{1, 2}, {3, 4}}), {2, 2}, {1, 2, 3, 4}},
      {tensor({std::vector<float>{1, 2}, std::vector<float>{3, 4}}), {2, 2}, {1, 2, 3, 4}},
      {tensor(std::vector<bool>{true, false}), {2}, {1, 0}},
      {tensor(2.5), {}, {2.5}},
      {tensor({}), {0}, {}},
  });
  CHECK(linspace(0.1, 0.7, 37, kDouble)[-1].item<double>() == 0.7);
  CHECK(arange(INT64_MIN, INT64_MAX, int64_t{1} << 62)[-1].item<int64_t>() == int64_t{1} << 62);
}

TEST_CASE("factories infer libtorch's dtypes") {
  const std::pair<Tensor, ScalarType> cases[] = {{tensor({1, 2}), kLong},
                                                 {tensor({1.5}), kFloat},
                                                 {tensor({1, 2.5}), kFloat},
                                                 {tensor(true), kBool},
                                                 {tensor(std::vector<int>{}), kLong},
                                                 {tensor(std::vector<uint8_t>{1}), kByte},
                                                 {full(1, 3), kLong},
                                                 {full(1, true), kBool},
                                                 {scalar_tensor(3), kFloat},
                                                 {arange(3), kLong},
                                                 {arange(3.), kFloat},
                                                 {range(0, 2), kFloat},
                                                 {ones(1, kHalf).new_zeros(1), kHalf},
                                                 {full_like(arange(1), 2.5), kLong}};
  for (const auto& [result, expected] : cases) CHECK(result.scalar_type() == expected);
}

TEST_CASE("factories honour every option") {
  const TensorOptions options = requires_grad().dtype(kDouble).device(kSim);
  for (const Tensor& t : {zeros(2, options), tensor({1, 2}, options), arange(2, options), eye(2, options),
                          linspace(0, 1, 2, options), ones_like(arange(2), options)})
    CHECK((t.requires_grad() && t.is_leaf() && t._version() == 0 && t.device() == Device(kSim, 0) &&
           t.scalar_type() == kDouble));
  CHECK(arange(3, TensorOptions().pinned_memory(true)).is_pinned());
  const Tensor image = zeros({2, 3, 4, 5}, MemoryFormat::ChannelsLast);
  CHECK(ones_like(image).strides() == IntArrayRef{60, 1, 15, 3});
  CHECK(empty_like(image, {}, MemoryFormat::Contiguous).is_contiguous());
  CHECK(!zeros_like(ones(1, requires_grad())).requires_grad());
}

TEST_CASE("from_blob borrows memory and calls its deleter once, after the last view") {
  float data[] = {0, 1, 2, 3, 4, 5};
  int deleted = 0;
  const Deleter deleter = [&](void* memory) { deleted += memory == data; };
  CHECK_REFUSED(from_blob(data, {-2}, deleter), ShapeError, "-2");
  Tensor column = from_blob(data, {2, 3}, {1, 2}, deleter).select(0, 1);
  data[3] = 9;
  CHECK((holds(column, {1, 9, 5}) && deleted == 0));
  column.reset();
  CHECK(deleted == 1);
}

TEST_CASE("from_vector takes the memory over, unless it refuses") {
  std::vector<int> values{1, 2, 3, 4};
  const int* address = values.data();
  CHECK_REFUSED(from_vector(std::move(values), {3, -1}), ShapeError, "4 elements");
  const Tensor t = from_vector(std::move(values), {2, -1});  // NOLINT(bugprone-use-after-move)
  CHECK(t.data_ptr<int>() == address);
  check_results({{t, {2, 2}, {1, 2, 3, 4}}, {from_vector(std::vector<float>()), {0}, {}}});
}

TEST_CASE("an accessor follows strides") {
  const Tensor base = zeros({2, 3}), view = base.t().slice(0, 1);
  view.accessor<float, 2>()[1][0] = 7;
  CHECK(holds(base, {0, 0, 7, 0, 0, 0}));
  CHECK(view.accessor<const float, 2>()[1].size(0) == 2);
}

TEST_CASE("factories and accessors refuse bad arguments") {
  check_refusals({
      {CALL(zeros({2, -7})), "-7"},
      {CALL(full(1, 300, kByte)), "300"},
      {CALL(ones(1, requires_grad().dtype(kLong))), "int64"},
      {CALL(zeros(1, MemoryFormat::Preserve)), "preserve"},
      {CALL(zeros(1, device(kSim).pinned_memory(true))), "pinned"},
      {CALL(arange(0, 5, 0)), "step is 0"},
      {CALL(arange(0, 5, -1)), "sign"},
      {CALL(arange(0, INFINITY)), "finite"},
      {CALL(arange(1e30)), "2^59"},
      {CALL(linspace(0, 1, -4)), "-4"},
      {CALL(tensor({{1, 2}, {3}})), "item 1"},
      {CALL(tensor({1, 1000}, kChar)), "1000"},
      {CALL(from_blob(nullptr, 3)), "null"},
      {CALL(zeros(2).accessor<double, 1>()), "float64"},
      {CALL(zeros(2).accessor<float, 2>()), "accessor has 2"},
      {CALL(zeros(2, kSim).accessor<float, 1>()), "sim"},
  });
}

TEST_CASE("tensors print in libtorch's layout") {
  const std::pair<Tensor, const char*> cases[] = {
      {Tensor(), "[ Tensor (undefined) ]"},
      {tensor(4.5), "4.5\n[ CPUFloatType{} ]"},
      {zeros({0, 3}), "[ CPUFloatType{0,3} ]"},
      {tensor({{-10, 3}}), "-10   3\n[ CPULongType{1,2} ]"},
      {tensor({NAN, 1.5f, -INFINITY}), "    nan\n 1.5000\n   -inf\n[ CPUFloatType{3} ]"},
      {tensor({{1e-3, 2e-3}}), "0.001 *\n 1.0000  2.0000\n[ CPUFloatType{1,2} ]"},
      {tensor({123456.5, 223456.5}), "100000 *\n 1.2346\n 2.2346\n[ CPUFloatType{2} ]"},
      {tensor({1e-5, 10.5}), " 1.0000e-05\n 1.0500e+01\n[ CPUFloatType{2} ]"},
      {tensor({1234567, -1}), " 1234567\n      -1\n[ CPULongType{2} ]"},
      {arange(8).view({2, 2, 2}), "(1,.,.) = \n 0  1\n  2  3\n\n(2,.,.) = \n 4  5\n  6  7\n[ CPULongType{2,2,2} ]"},
  };
  for (const auto& [t, expected] : cases) {
    std::ostringstream stream;
    stream << t;
    CHECK(stream.str() == expected);
  }
  std::ostringstream narrow;
  print(narrow, arange(3, kSim).view({1, 3}), 6);
  CHECK(mentions(narrow.str(), {"Columns 1 to 2\n 0  1\n\nColumns 3 to 3\n 2\n["}));
}

TEST_CASE("a range's ends may be tensors") {
  const Tensor one = ones({});
  check_results({{linspace(one, one.mul(3), 3), {3}, {1, 2, 3}},
                 {linspace(0, one, 3), {3}, {0, 0.5, 1}},
                 {logspace(one, 3, 3, 2), {3}, {2, 4, 8}}});
  check_refusals({{CALL(linspace(ones(1), 2, 3)), "no dimensions"}});
}

TEST_CASE("Blackman and Bartlett windows") {
  check_results({{blackman_window(4), {4}, {0, 0.34, 1, 0.34}}, {bartlett_window(5, false), {5}, {0, 0.5, 1, 0.5, 0}}});
}

TEST_CASE("a triangle's coordinates are those that its mask has") {
  bool agree = true;
  for (const int64_t rows : {0, 1, 3, 5})
    for (const int64_t columns : {0, 1, 4})
      for (int64_t offset = -7; offset <= 7; ++offset) {
        const Tensor all = ones({rows, columns});
        agree = agree && tril_indices(rows, columns, offset).equal(all.tril(offset).nonzero().t()) &&
                triu_indices(rows, columns, offset).equal(all.triu(offset).nonzero().t());
      }
  CHECK(agree);
}
