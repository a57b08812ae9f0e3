#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "support/testing.h"

/// Checks of many small cases that cost one Catch2 assertion to compile.
namespace testing {

/// A tensor, and the shape and the values that it should have.
struct Result {
  Result(Tensor tensor, std::vector<int64_t> sizes, Values values, int line = __builtin_LINE())
      : tensor(std::move(tensor)), sizes(std::move(sizes)), values(std::move(values)), line(line) {}

  Tensor tensor;
  std::vector<int64_t> sizes;
  Values values;
  int line;
};

inline void check_results(std::initializer_list<Result> results, double tolerance = 1e-6) {
  for (const Result& result : results) {
    INFO("line " << result.line << " gave " << Catch::StringMaker<Tensor>::convert(result.tensor));
    CHECK((result.tensor.sizes() == result.sizes && holds(result.tensor, result.values, tolerance)));
  }
}

/// A call, and a part of the message that it should throw.
struct Refusal {
  Refusal(std::function<void()> call, std::string part, int line = __builtin_LINE())
      : call(std::move(call)), part(std::move(part)), line(line) {}

  std::function<void()> call;
  std::string part;
  int line;
};

inline void check_refusals(std::initializer_list<Refusal> refusals) {
  for (const Refusal& refusal : refusals) {
    const std::string error = error_of(refusal.call);
    INFO("line " << refusal.line << " threw: " << error);
    CHECK(mentions(error, {refusal.part}));
  }
}

}  // namespace testing

#define CALL(...) [&] { static_cast<void>(__VA_ARGS__); }
