#pragma once

#include <utility>

#pragma GCC visibility push(default)
namespace pullback {

/// What `Tensor::expect_contiguous` gives. libtorch may borrow here; a handle is cheap, so this always owns one.
template <class T>
class MaybeOwned {
 public:
  MaybeOwned() = default;
  static MaybeOwned owned(T value) { return MaybeOwned(std::move(value)); }
  static MaybeOwned borrowed(const T& value) { return MaybeOwned(value); }

  const T& operator*() const& { return value_; }
  T operator*() && { return std::move(value_); }
  const T* operator->() const { return &value_; }

 private:
  explicit MaybeOwned(T value) : value_(std::move(value)) {}

  T value_;
};

}  // namespace pullback
#pragma GCC visibility pop
