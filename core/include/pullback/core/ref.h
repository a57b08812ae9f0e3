#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#define PULLBACK_KNOWS_THREAD_COUNT
#endif

#pragma GCC visibility push(default)
namespace pullback {
namespace detail {

/// True until the process starts its second thread. Until then a count needs no locked instruction.
inline bool single_threaded() {
#ifdef PULLBACK_KNOWS_THREAD_COUNT
  return __libc_single_threaded;
#else
  return false;
#endif
}

/// Adds to a counter that threads share, and returns its earlier value.
template <class T>
T shared_add(T& counter, T amount, int order = __ATOMIC_ACQ_REL) {
  if (single_threaded()) return std::exchange(counter, counter + amount);
  return __atomic_fetch_add(&counter, amount, order);
}

}  // namespace detail

/// The base of everything that a `Ref` owns. An object starts with one owner.
class Counted {
 public:
  Counted() = default;
  Counted(const Counted&) = delete;
  Counted& operator=(const Counted&) = delete;

  uint32_t use_count() const { return __atomic_load_n(&count_, __ATOMIC_ACQUIRE); }
  void add_owner() const { detail::shared_add(count_, 1u, __ATOMIC_RELAXED); }
  /// For weak references: fails once the last owner has left.
  bool try_add_owner() const {
    for (uint32_t seen = use_count(); seen != 0;)
      if (__atomic_compare_exchange_n(&count_, &seen, seen + 1, true, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) return true;
    return false;
  }
  /// True for the last owner, who destroys the object.
  bool drop_owner() const { return detail::shared_add(count_, ~0u) == 1; }

 private:
  mutable uint32_t count_ = 1;
};

/// A shared pointer whose count is inside the object. `T` derives from `Counted` and has `static destroy(T*)`.
template <class T>
class Ref {
 public:
  constexpr Ref() = default;
  constexpr Ref(std::nullptr_t) {}
  /// Becomes one more owner.
  explicit Ref(T* object) : object_(object) {
    if (object_) object_->add_owner();
  }
  Ref(const Ref& other) : Ref(other.object_) {}
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  template <class Derived>
  Ref(Ref<Derived> other) : object_(other.release()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ && object_->drop_owner()) T::destroy(object_);
  }

  /// Takes over the count that a new object starts with.
  static Ref adopt(T* object) {
    Ref ref;
    ref.object_ = object;
    return ref;
  }
  [[nodiscard]] T* release() { return std::exchange(object_, nullptr); }
  void reset() { *this = Ref(); }

  T* get() const { return object_; }
  T& operator*() const { return *object_; }
  T* operator->() const { return object_; }
  explicit operator bool() const { return object_ != nullptr; }
  friend bool operator==(const Ref& a, const Ref& b) { return a.object_ == b.object_; }
  friend bool operator==(const Ref& a, std::nullptr_t) { return a.object_ == nullptr; }

 private:
  T* object_ = nullptr;
};

}  // namespace pullback
#pragma GCC visibility pop
