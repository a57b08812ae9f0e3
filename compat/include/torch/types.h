#pragma once

// libtorch's spellings of what is in namespace pullback. Every other header of libtorch's that we stand in for leads
// here or to <torch/torch.h>.

// Programs rely on libtorch to include these.
#include <algorithm>
#include <array>
#include <cassert>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <iomanip>
#include <iostream>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "pullback/core/irange.h"
#include "pullback/engine/ivalue_containers.h"
#include "pullback/ops/ops.h"

namespace pullback::detail {
inline Generator createCPUGenerator(uint64_t seed = Generator::kDefaultSeed) { return Generator(seed); }
inline Generator& getDefaultCPUGenerator() { return default_generator(); }
}  // namespace pullback::detail

namespace c10 {
using namespace ::pullback;
using std::make_optional;
using std::nullopt;
using std::nullopt_t;
using std::optional;
using std::string_view;

// What libtorch's generic lists and dicts are constructed from.
using AnyType = ::pullback::detail::AnyType;
using BoolType = AnyType;
using FloatType = AnyType;
using IntType = AnyType;
using StringType = AnyType;
using TensorType = AnyType;
}  // namespace c10

namespace at {
using namespace ::c10;

// Kernels and backward share one pool, which starts by itself.
inline void init_num_threads() {}
inline void set_num_interop_threads(int) {}
inline int get_num_interop_threads() { return get_num_threads(); }

using CPUGeneratorImpl = Generator;
template <class Impl>
Generator make_generator(uint64_t seed = Generator::kDefaultSeed) {
  return Generator(seed);
}
}  // namespace at

namespace torch {
using namespace ::at;
}

namespace caffe2 {
using ::pullback::TypeMeta;
}

#define TORCH_VERSION_MAJOR 2
#define TORCH_VERSION_MINOR 14
#define TORCH_VERSION_PATCH 0
#define TORCH_VERSION "2.14.0"

#define TORCH_API
#define TORCH_CHECK(condition, ...) PULLBACK_REQUIRE(condition, __VA_ARGS__)
#define TORCH_CHECK_INDEX(condition, ...) PULLBACK_REQUIRE_WITH(IndexError, condition, __VA_ARGS__)
#define TORCH_CHECK_VALUE(condition, ...) PULLBACK_REQUIRE_WITH(ValueError, condition, __VA_ARGS__)
#define TORCH_CHECK_TYPE(condition, ...) PULLBACK_REQUIRE_WITH(TypeError, condition, __VA_ARGS__)
#define TORCH_INTERNAL_ASSERT TORCH_CHECK
#define AT_ASSERT TORCH_CHECK
#define AT_ASSERTM TORCH_CHECK
#define AT_ERROR(...) throw ::pullback::Error(::pullback::str(__VA_ARGS__))
#define TORCH_WARN(...) ::pullback::detail::warn_from_user(::pullback::str(__VA_ARGS__))
