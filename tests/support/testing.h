#pragma once

#include <string>
#include <vector>

#include "pullback/core/function_ref.h"
#include "pullback/engine/tensor.h"
#include "support/catch.h"

/// Helpers that need the engine alone.
namespace testing {

using pullback::Tensor;
using Values = std::vector<double>;

/// A float64 tensor of these values; one-dimensional unless `sizes` is given.
Tensor constant(const Values& values, pullback::OptionalIntArrayRef sizes = {});
Tensor leaf(const Values& values, pullback::OptionalIntArrayRef sizes = {});
/// Uniform float64 values that depend on `seed` alone.
Tensor sample(pullback::IntArrayRef sizes, uint64_t seed = 1, double low = -1, double high = 1);

/// The elements in row-major order, from any dtype and device.
Values values_of(const Tensor& tensor);
/// Within `tolerance` times the larger of 1 and the expected magnitude. NaN matches NaN.
bool close(const Values& actual, const Values& expected, double tolerance = 1e-12);
bool close(const Tensor& actual, const Tensor& expected, double tolerance = 1e-12);
bool holds(const Tensor& tensor, const Values& expected, double tolerance = 1e-12);
bool same_bits(const Tensor& a, const Tensor& b);

/// The message of what `action` throws, or "" if it throws nothing.
std::string error_of(pullback::FunctionRef<void()> action);
bool mentions(const std::string& text, const std::vector<std::string>& parts);

/// Sets the thread count while it lives.
class ThreadCount {
 public:
  explicit ThreadCount(int count);
  ~ThreadCount();

 private:
  int outer_;
};

}  // namespace testing

/// Checks that an expression throws `Kind`, with every listed part in its message.
#define CHECK_REFUSED(expression, Kind, ...)                                           \
  do {                                                                                 \
    try {                                                                              \
      static_cast<void>(expression);                                                   \
      FAIL_CHECK("no exception from " #expression);                                    \
    } catch (const ::pullback::Kind& error) {                                          \
      INFO(error.what());                                                              \
      CHECK(::testing::mentions(error.what(), std::vector<std::string>{__VA_ARGS__})); \
    }                                                                                  \
  } while (false)

// Tensors have comparison operators that give tensors, and printing one needs the ops layer.
template <>
struct Catch::StringMaker<pullback::Tensor> {
  static std::string convert(const pullback::Tensor& tensor);
};
