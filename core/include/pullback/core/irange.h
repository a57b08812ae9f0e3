#pragma once

#include <type_traits>

#pragma GCC visibility push(default)
namespace pullback {

/// The integers from `first` up to `last`, for a range-based for loop. Empty if `last` is not above `first`.
template <class Integer>
class IntegerRange {
 public:
  struct Iterator {
    Integer value;

    constexpr Integer operator*() const { return value; }
    constexpr Iterator& operator++() { return ++value, *this; }
    constexpr bool operator==(const Iterator&) const = default;
  };

  constexpr IntegerRange(Integer first, Integer last) : first_(first), last_(last > first ? last : first) {}
  constexpr Iterator begin() const { return {first_}; }
  constexpr Iterator end() const { return {last_}; }

 private:
  Integer first_, last_;
};

template <class Integer>
constexpr IntegerRange<Integer> irange(std::type_identity_t<Integer> first, Integer last) {
  return {first, last};
}
template <class Integer>
constexpr IntegerRange<Integer> irange(Integer last) {
  return {Integer{}, last};
}

}  // namespace pullback
#pragma GCC visibility pop
