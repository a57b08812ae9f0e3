#pragma once

/// \file
/// What Options structs are made of: `TORCH_ARG` and `ExpandingArray`.

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <vector>

#include "pullback/core/array_ref.h"
#include "pullback/train/enum_tags.h"

/// Declares a field of an Options struct, with getters and a setter that chains. What follows it is private.
///
///     TORCH_ARG(double, eps) = 1e-5;
#define TORCH_ARG(T, name)                                 \
 public:                                                   \
  auto name(T new_##name)->decltype(*this) {               \
    this->name##_ = static_cast<T&&>(new_##name);          \
    return *this;                                          \
  }                                                        \
  const T& name() const noexcept { return this->name##_; } \
  T& name() noexcept { return this->name##_; }             \
                                                           \
 private:                                                  \
  T name##_

#pragma GCC visibility push(default)
namespace pullback {
namespace detail {
[[noreturn]] void throw_wrong_length(size_t expected, size_t given);
}  // namespace detail

/// One value for each of `D` dimensions. A single value stands for all of them.
template <size_t D, class T = int64_t>
class ExpandingArray {
 public:
  ExpandingArray(T value) { values_.fill(value); }
  ExpandingArray(const std::array<T, D>& values) : values_(values) {}
  ExpandingArray(std::initializer_list<T> values) { assign(values); }
  ExpandingArray(const std::vector<T>& values) { assign(values); }
  ExpandingArray(ArrayRef<T> values) { assign(values); }

  std::array<T, D>& operator*() { return values_; }
  const std::array<T, D>& operator*() const { return values_; }
  std::array<T, D>* operator->() { return &values_; }
  const std::array<T, D>* operator->() const { return &values_; }
  /// With `size`, lets it pass as an `ArrayRef`.
  const T* data() const noexcept { return values_.data(); }
  size_t size() const noexcept { return D; }

 protected:
  template <class List>
  void assign(const List& values) {
    if (values.size() != D) detail::throw_wrong_length(D, values.size());
    T* next = values_.data();
    for (const auto& value : values) *next++ = value;
  }

 private:
  std::array<T, D> values_;
};

/// The same, where a dimension may be left out with `std::nullopt`.
template <size_t D, class T = int64_t>
class ExpandingArrayWithOptionalElem : public ExpandingArray<D, std::optional<T>> {
  using Base = ExpandingArray<D, std::optional<T>>;

 public:
  using Base::Base;
  ExpandingArrayWithOptionalElem(T value) : Base(std::optional<T>(value)) {}
  ExpandingArrayWithOptionalElem(ArrayRef<T> values) : Base(std::optional<T>()) { this->assign(values); }
  ExpandingArrayWithOptionalElem(std::initializer_list<T> values)
      : ExpandingArrayWithOptionalElem(ArrayRef<T>(values)) {}
  ExpandingArrayWithOptionalElem(const std::vector<T>& values) : ExpandingArrayWithOptionalElem(ArrayRef<T>(values)) {}
  ExpandingArrayWithOptionalElem(const std::array<T, D>& values)
      : ExpandingArrayWithOptionalElem(ArrayRef<T>(values)) {}
};

/// Prints as `[3, 3]`, or as `3` for one dimension.
template <class Char, class Traits, size_t D, class T>
std::basic_ostream<Char, Traits>& operator<<(std::basic_ostream<Char, Traits>& stream,
                                             const ExpandingArray<D, T>& array) {
  const char* separator = D == 1 ? "" : "[";
  for (const T& value : *array) {
    stream << separator;
    separator = ", ";
    if constexpr (std::is_arithmetic_v<T>)
      stream << value;
    else
      value ? stream << *value : stream << "None";
  }
  return stream << (D == 1 ? "" : "]");
}

}  // namespace pullback
#pragma GCC visibility pop
