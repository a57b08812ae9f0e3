#pragma once

/// \file
/// `c10::intrusive_ptr`, which holds a node, a tuple, or an object of the user's.

#include <utility>

#include "pullback/core/ref.h"
#include "pullback/engine/ivalue_containers.h"

namespace c10 {

/// The base of a class that `make_intrusive` makes. A copy has a count of its own.
class intrusive_ptr_target : public ::pullback::Counted {
 public:
  intrusive_ptr_target() = default;
  intrusive_ptr_target(const intrusive_ptr_target&) : Counted() {}
  intrusive_ptr_target& operator=(const intrusive_ptr_target&) { return *this; }
  static void destroy(const intrusive_ptr_target* object) { delete object; }

 protected:
  virtual ~intrusive_ptr_target() = default;
};

template <class T>
class intrusive_ptr : public ::pullback::Ref<T> {
 public:
  using element_type = T;

  intrusive_ptr() = default;
  intrusive_ptr(std::nullptr_t) {}
  template <class Derived>
  intrusive_ptr(::pullback::Ref<Derived> other) : ::pullback::Ref<T>(std::move(other)) {}

  /// Takes back what `release` gave.
  static intrusive_ptr reclaim(T* object) { return ::pullback::Ref<T>::adopt(object); }
  bool defined() const { return this->get() != nullptr; }
  size_t use_count() const { return defined() ? this->get()->use_count() : 0; }
};

/// A tuple is a handle already.
template <>
class intrusive_ptr<::pullback::ivalue::Tuple> : public ::pullback::ivalue::Tuple {
 public:
  intrusive_ptr() = default;
  intrusive_ptr(const Tuple& tuple) : Tuple(tuple) {}
  const Tuple* get() const { return this; }
};

template <class T, class... Arguments>
intrusive_ptr<T> make_intrusive(Arguments&&... arguments) {
  return intrusive_ptr<T>::reclaim(new T(std::forward<Arguments>(arguments)...));
}

}  // namespace c10
