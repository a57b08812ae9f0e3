#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <type_traits>
#include <vector>

#pragma GCC visibility push(default)
namespace pullback {
namespace detail {
[[noreturn]] void throw_out_of_range(const char* what, size_t index, size_t size);
}  // namespace detail

/// A read-only window on elements that live elsewhere. Meant for parameters: it owns nothing.
template <class T>
class ArrayRef {
 public:
  using value_type = T;
  using iterator = const T*;
  using const_iterator = const T*;

  constexpr ArrayRef() = default;
  constexpr ArrayRef(const T& element) : data_(&element), size_(1) {}
  constexpr ArrayRef(const T* data, size_t size) : data_(data), size_(size) {}
  constexpr ArrayRef(const T* first, const T* last) : data_(first), size_(last - first) {}
  constexpr ArrayRef(const std::initializer_list<T>& list) : data_(std::data(list)), size_(list.size()) {}
  template <size_t N>
  constexpr ArrayRef(const T (&array)[N]) : data_(array), size_(N) {}
  template <class Container>
  requires std::is_same_v<std::remove_cvref_t<decltype(*std::declval<const Container&>().data())>, T>
  constexpr ArrayRef(const Container& container) : data_(container.data()), size_(container.size()) {}

  constexpr const T* data() const { return data_; }
  constexpr size_t size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr const T* begin() const { return data_; }
  constexpr const T* end() const { return data_ + size_; }
  constexpr const T* cbegin() const { return begin(); }
  constexpr const T* cend() const { return end(); }
  constexpr auto rbegin() const { return std::reverse_iterator(end()); }
  constexpr auto rend() const { return std::reverse_iterator(begin()); }

  constexpr const T& operator[](size_t index) const { return data_[index]; }
  constexpr const T& at(size_t index) const {
    if (index >= size_) detail::throw_out_of_range("ArrayRef", index, size_);
    return data_[index];
  }
  constexpr const T& front() const { return at(0); }
  constexpr const T& back() const { return at(size_ - 1); }

  constexpr ArrayRef slice(size_t first, size_t count) const {
    if (first > size_ || count > size_ - first) detail::throw_out_of_range("ArrayRef::slice", first + count, size_);
    return ArrayRef(data_ + first, count);
  }
  constexpr ArrayRef slice(size_t first) const { return slice(first, size_ - first); }
  std::vector<T> vec() const { return std::vector<T>(begin(), end()); }

  constexpr bool equals(ArrayRef other) const {
    if (size_ != other.size_) return false;
    for (size_t i = 0; i < size_; ++i)
      if (!(data_[i] == other.data_[i])) return false;
    return true;
  }
  friend constexpr bool operator==(ArrayRef a, ArrayRef b) { return a.equals(b); }

 private:
  const T* data_ = nullptr;
  size_t size_ = 0;
};

using IntArrayRef = ArrayRef<int64_t>;

/// Prints as `[2, 3]`.
template <class Char, class Traits, class T>
std::basic_ostream<Char, Traits>& operator<<(std::basic_ostream<Char, Traits>& stream, ArrayRef<T> list) {
  stream << '[';
  for (size_t i = 0; i < list.size(); ++i) stream << (i ? ", " : "") << list[i];
  return stream << ']';
}

/// A list that may be absent. `{}` is absent.
template <class T>
class OptionalArrayRef {
 public:
  constexpr OptionalArrayRef() = default;
  constexpr OptionalArrayRef(std::nullopt_t) {}
  constexpr OptionalArrayRef(const T& element) : list_(element), present_(true) {}
  constexpr OptionalArrayRef(const std::initializer_list<T>& list) : list_(list), present_(true) {}
  constexpr OptionalArrayRef(const std::optional<ArrayRef<T>>& list)
      : list_(list.value_or(ArrayRef<T>())), present_(list.has_value()) {}
  template <class Container>
  requires std::is_class_v<Container> && std::is_convertible_v<const Container&, ArrayRef<T>>
  constexpr OptionalArrayRef(const Container& list) : list_(list), present_(true) {}

  constexpr bool has_value() const { return present_; }
  constexpr explicit operator bool() const { return present_; }
  /// Empty when absent.
  constexpr ArrayRef<T> operator*() const { return list_; }
  constexpr const ArrayRef<T>* operator->() const { return &list_; }
  /// Throws when absent.
  constexpr ArrayRef<T> value() const { return present_ ? list_ : throw std::bad_optional_access(); }
  constexpr ArrayRef<T> value_or(ArrayRef<T> fallback) const { return present_ ? list_ : fallback; }
  constexpr void reset() { *this = OptionalArrayRef(); }

 private:
  ArrayRef<T> list_;
  bool present_ = false;
};

using OptionalIntArrayRef = OptionalArrayRef<int64_t>;

}  // namespace pullback
#pragma GCC visibility pop
