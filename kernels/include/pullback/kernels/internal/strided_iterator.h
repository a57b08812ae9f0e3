#pragma once

#include <cstdint>

#include "pullback/core/function_ref.h"
#include "pullback/kernels/internal/view.h"

#pragma GCC visibility push(default)
namespace pullback::kernels {

/// Walks several views together, as runs along one dimension. The first view gives the shape and the others broadcast
/// to it. Dimensions that every view steps through evenly are merged, so dense operands make a single run.
class StridedIterator {
 public:
  static constexpr int kMaxOperands = 6;

  enum class Order {
    Memory,   ///< The first view's order in memory.
    Logical,  ///< Row-major, so that a run's `position` is its first element's flat index.
  };

  /// `count` elements of each operand, the first at `data`, `strides` bytes apart.
  struct Run {
    char* data[kMaxOperands];
    int64_t strides[kMaxOperands];
    int64_t count;
    int64_t position;

    template <class T>
    T& at(int operand, int64_t index) const {
      return *reinterpret_cast<T*>(data[operand] + index * strides[operand]);
    }
  };
  using Body = FunctionRef<void(const Run&)>;

  explicit StridedIterator(ArrayRef<const View*> views, Order order = Order::Memory);

  int64_t numel() const { return numel_; }
  /// The merged dimensions, innermost first. There is at least one.
  int64_t dim() const { return static_cast<int64_t>(sizes_.size()); }
  int64_t size(int64_t dim) const { return sizes_[dim]; }
  int64_t byte_stride(int operand, int64_t dim) const { return strides_[operand][dim]; }

  /// Visits positions `[first, last)` in order, on this thread.
  void for_each(int64_t first, int64_t last, Body body) const;
  void for_each(Body body) const { for_each(0, numel_, body); }
  /// Visits everything on several threads, at least `grain` elements to each. Runs are cut at arbitrary places.
  void parallel_for_each(int64_t grain, Body body) const;

 private:
  int operands_;
  int64_t numel_;
  char* data_[kMaxOperands];
  Dims sizes_;
  Dims strides_[kMaxOperands];
};

}  // namespace pullback::kernels
#pragma GCC visibility pop
