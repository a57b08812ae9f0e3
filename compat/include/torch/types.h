#pragma once

// libtorch's spellings of what is in namespace pullback. compat/headers.txt says where libtorch's other headers lead.

// Programs rely on libtorch to include these.
#include <algorithm>
#include <array>
#include <atomic>
#include <bitset>
#include <cassert>
#include <chrono>
#include <cinttypes>
#include <climits>
#include <cmath>
#include <complex>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <deque>
#include <functional>
#include <iomanip>
#include <iostream>
#include <iterator>
#include <limits>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <queue>
#include <set>
#include <sstream>
#include <stack>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <tuple>
#include <typeindex>
#include <unordered_map>
#include <unordered_set>
#include <variant>
#include <vector>

#include "pullback/compat/autocast.h"
#include "pullback/compat/checks.h"
#include "pullback/compat/containers.h"
#include "pullback/compat/dispatch.h"
#include "pullback/compat/kernels.h"
#include "pullback/compat/numbers.h"
#include "pullback/compat/pointers.h"
#include "pullback/compat/special.h"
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

template <class T>
using complex = std::complex<T>;

template <class T, unsigned kInline = 0>
using SmallVector = std::vector<T>;
using SymInt = int64_t;
using SymIntArrayRef = IntArrayRef;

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
using ::pullback::complex;  // Here it is the op, and in c10 the type.

// Kernels and backward share one pool, which starts by itself.
inline void init_num_threads() {}
inline void set_num_interop_threads(int) {}
inline int get_num_interop_threads() { return get_num_threads(); }

using TensorBase = Tensor;
using CPUGeneratorImpl = Generator;
template <class Impl>
Generator make_generator(uint64_t seed = Generator::kDefaultSeed) {
  return Generator(seed);
}
}  // namespace at

namespace torch {
using namespace ::at;

inline bool equal_if_defined(const Tensor& a, const Tensor& b) {
  return a.defined() && b.defined() ? a.equal(b) : a.defined() == b.defined();
}
}  // namespace torch

namespace caffe2 {
using ::pullback::TypeMeta;
}

#define TORCH_VERSION_MAJOR 2
#define TORCH_VERSION_MINOR 14
#define TORCH_VERSION_PATCH 0
#define TORCH_VERSION "2.14.0"

#define TORCH_API
#define C10_API
