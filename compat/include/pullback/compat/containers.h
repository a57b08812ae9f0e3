#pragma once

/// \file
/// Printing of standard containers, which programs get from libtorch. A program's own `<<` for one is preferred.

#include <map>
#include <ostream>
#include <set>
#include <utility>
#include <vector>

namespace pullback::detail {

template <class T>
concept Streamable = requires(std::ostream& stream, const T& value) {
  stream << value;
};

/// The first hundred items, with spaces between them.
template <class Container>
std::ostream& print_items(std::ostream& stream, const Container& items) {
  int printed = 0;
  for (const auto& item : items) {
    if (printed == 100) return stream << " ...";
    stream << (printed++ ? " " : "") << item;
  }
  return stream;
}

}  // namespace pullback::detail

// Only here does lookup find them from every namespace.
namespace std {

template <::pullback::detail::Streamable... Parts>
ostream& operator<<(ostream& stream, const pair<Parts...>& parts) {
  return stream << '(' << parts.first << ", " << parts.second << ')';
}
template <class... Parameters>
requires ::pullback::detail::Streamable<typename vector<Parameters...>::value_type>  //
    ostream& operator<<(ostream& stream, const vector<Parameters...>& items) {
  return ::pullback::detail::print_items(stream, items);
}
template <class... Parameters>
requires ::pullback::detail::Streamable<typename set<Parameters...>::value_type>  //
    ostream& operator<<(ostream& stream, const set<Parameters...>& items) {
  return ::pullback::detail::print_items(stream, items);
}
template <class... Parameters>
requires ::pullback::detail::Streamable<typename map<Parameters...>::value_type>  //
    ostream& operator<<(ostream& stream, const map<Parameters...>& items) {
  return ::pullback::detail::print_items(stream, items);
}

}  // namespace std
