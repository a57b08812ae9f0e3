#include "support/testing.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "pullback/engine/internal/op.h"
#include "pullback/engine/parallel.h"

namespace testing {

using namespace pullback;

Tensor constant(const Values& values, OptionalIntArrayRef sizes) {
  const auto count = static_cast<int64_t>(values.size());
  Tensor tensor = allocate(sizes.value_or(count), kDouble, kCPU);
  PULLBACK_CHECK(tensor.numel() == count, ShapeError, "{} values do not fill {}.", count, tensor);
  std::copy(values.begin(), values.end(), tensor.data_ptr<double>());
  return tensor;
}

Tensor leaf(const Values& values, OptionalIntArrayRef sizes) { return constant(values, sizes).requires_grad_(); }

Tensor sample(IntArrayRef sizes, uint64_t seed, double low, double high) {
  Tensor tensor = allocate(sizes, kDouble, kCPU);
  std::mt19937_64 engine(seed);
  std::generate_n(tensor.data_ptr<double>(), tensor.numel(),
                  [&] { return low + (high - low) * static_cast<double>(engine() >> 11) * 0x1p-53; });
  return tensor;
}

Values values_of(const Tensor& tensor) {
  const Tensor plain = tensor.detach().to(kCPU, kDouble).contiguous();
  return {plain.data_ptr<double>(), plain.data_ptr<double>() + plain.numel()};
}

bool close(const Values& actual, const Values& expected, double tolerance) {
  return std::equal(actual.begin(), actual.end(), expected.begin(), expected.end(), [&](double a, double b) {
    if (!std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
    return std::abs(a - b) <= tolerance * std::max(1.0, std::abs(b));
  });
}

bool close(const Tensor& actual, const Tensor& expected, double tolerance) {
  return expected.defined() && actual.sizes() == expected.sizes() && holds(actual, values_of(expected), tolerance);
}

bool holds(const Tensor& tensor, const Values& expected, double tolerance) {
  return tensor.defined() && close(values_of(tensor), expected, tolerance);
}

bool same_bits(const Tensor& a, const Tensor& b) {
  if (a.sizes() != b.sizes() || a.scalar_type() != b.scalar_type()) return false;
  const Tensor x = a.detach().cpu().contiguous(), y = b.detach().cpu().contiguous();
  return x.numel() == 0 || std::memcmp(x.data_ptr(), y.data_ptr(), x.nbytes()) == 0;
}

std::string error_of(FunctionRef<void()> action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

bool mentions(const std::string& text, const std::vector<std::string>& parts) {
  return std::all_of(parts.begin(), parts.end(),
                     [&](const auto& part) { return text.find(part) != std::string::npos; });
}

ThreadCount::ThreadCount(int count) : outer_(get_num_threads()) { set_num_threads(count); }
ThreadCount::~ThreadCount() { set_num_threads(outer_); }

}  // namespace testing

std::string Catch::StringMaker<pullback::Tensor>::convert(const pullback::Tensor& tensor) {
  if (!tensor.defined() || tensor.numel() > 32) return describe(tensor);
  return describe(tensor) + " " + Catch::Detail::stringify(testing::values_of(tensor));
}
