#include <ATen/CPUGeneratorImpl.h>
#include <c10/util/irange.h>
#include <torch/torch.h>

#include "support/testing.h"

// Common words stay the program's own, even under `using namespace torch`.
struct Block {};
struct View {};
struct Node {};
struct Linear {};
struct Shape {};

TEST_CASE("torch, at and c10 name the same things") {
  using namespace torch;
  [[maybe_unused]] const std::tuple<Block, View, Node, Linear, Shape> own;
  STATIC_REQUIRE(std::is_same_v<at::Tensor, torch::Tensor>);
  STATIC_REQUIRE(std::is_same_v<c10::Error, pullback::Error>);
  STATIC_REQUIRE(std::is_same_v<torch::optional<int>, std::optional<int>>);
  CHECK(torch::get_num_interop_threads() == at::get_num_threads());
  CHECK(testing::same_bits(torch::rand({3}, at::make_generator<at::CPUGeneratorImpl>(7)),
                           at::rand({3}, at::detail::createCPUGenerator(7))));
}

TEST_CASE("empty braces are a shape without dimensions") {
  const torch::Tensor number = torch::ones({1, 1}).view({});
  CHECK((number.dim() == 0 && number.dtype() == torch::kFloat));
}

TEST_CASE("irange counts up, or not at all") {
  std::vector<size_t> seen;
  for (const auto i : c10::irange(2, size_t{4})) seen.push_back(i);
  for (const auto i : c10::irange(-3)) seen.push_back(i);
  CHECK(seen == std::vector<size_t>{2, 3});
}

TEST_CASE("TORCH_CHECK builds its message only on failure, and gives the line") {
  int built = 0;
  TORCH_CHECK(built == 0, ++built);
  CHECK(built == 0);
  const std::string line = "spellings_test.cpp:" + std::to_string(__LINE__ + 1);
  CHECK_REFUSED(TORCH_CHECK_INDEX(built > 0, "shape ", torch::ones({2, 3}).sizes()), IndexError, line, "shape [2, 3]");
}
