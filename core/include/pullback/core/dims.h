#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "pullback/core/array_ref.h"

#pragma GCC visibility push(default)
namespace pullback {

/// The most dimensions that a tensor may have.
inline constexpr int64_t kMaxDims = 64;

/// An owned list of sizes, strides or axes. Short ones allocate nothing.
class Dims {
 public:
  using value_type = int64_t;

  Dims() = default;
  explicit Dims(size_t count, int64_t value = 0) { resize(count, value); }
  Dims(IntArrayRef values) { append(values); }
  Dims(std::initializer_list<int64_t> values) { append(values); }
  Dims(const Dims& other) { append(other); }
  Dims& operator=(const Dims& other) {
    if (this != &other) clear(), append(other);
    return *this;
  }
  ~Dims() {
    if (data_ != inline_) delete[] data_;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* data() { return data_; }
  const int64_t* data() const { return data_; }
  int64_t* begin() { return data_; }
  int64_t* end() { return data_ + size_; }
  const int64_t* begin() const { return data_; }
  const int64_t* end() const { return data_ + size_; }
  int64_t& operator[](size_t index) { return data_[index]; }
  const int64_t& operator[](size_t index) const { return data_[index]; }
  int64_t& back() { return data_[size_ - 1]; }
  const int64_t& back() const { return data_[size_ - 1]; }
  std::vector<int64_t> vec() const { return {begin(), end()}; }

  void clear() { size_ = 0; }
  void pop_back() { --size_; }
  void push_back(int64_t value) {
    reserve(size_ + 1);
    data_[size_++] = value;
  }
  /// `values` may be part of this list.
  void append(IntArrayRef values) {
    if (size_ + values.size() > capacity_) return grow(size_ + values.size(), values);
    for (const int64_t value : values) data_[size_++] = value;
  }
  void resize(size_t count, int64_t value = 0) {
    reserve(count);
    for (size_t i = size_; i < count; ++i) data_[i] = value;
    size_ = static_cast<uint32_t>(count);
  }
  void insert_at(size_t index, int64_t value);
  void erase_at(size_t index);

  friend bool operator==(const Dims& a, IntArrayRef b) { return b.equals(a); }
  friend bool operator==(const Dims& a, const Dims& b) { return IntArrayRef(a).equals(b); }

 private:
  static constexpr uint32_t kInline = 6;

  void reserve(size_t count) {
    if (count > capacity_) grow(count);
  }
  void grow(size_t count, IntArrayRef appended = {});

  int64_t* data_ = inline_;
  uint32_t size_ = 0;
  uint32_t capacity_ = kInline;
  int64_t inline_[kInline];
};

using DimVector = Dims;

}  // namespace pullback
#pragma GCC visibility pop
