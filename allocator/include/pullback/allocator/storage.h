#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "pullback/allocator/stream.h"
#include "pullback/core/annotation.h"
#include "pullback/core/call_site.h"
#include "pullback/core/device.h"
#include "pullback/core/function_ref.h"
#include "pullback/core/ref.h"

#pragma GCC visibility push(default)
namespace pullback {

struct MemoryBlock;

/// A buffer on a device, with the count of the writes to it. Any thread may drop the last reference.
class alignas(16) Storage : public Counted {
 public:
  using Deleter = std::function<void(void*)>;

  /// An owner's place in the list of those that point into the memory, which its aliases share.
  struct User {
    Counted* owner;
    User* next = nullptr;
    User** link = nullptr;  ///< The pointer that leads here.
  };

  /// Uninitialised memory, for use on the current stream. `device` has an index, unless it is the CPU.
  static Ref<Storage> allocate(size_t nbytes, Device device);
  /// Host memory that accelerators can copy to and from asynchronously.
  static Ref<Storage> allocate_pinned(size_t nbytes);
  /// The user's memory. `deleter` may be empty.
  static Ref<Storage> borrow(void* data, size_t nbytes, Device device, Deleter deleter);
  /// The same memory with a count of writes of its own.
  static Ref<Storage> alias(Storage& original);
  /// Uninitialised memory that is to replace `old`: on its device, pinned if it is, and with its count of writes.
  static Ref<Storage> successor(const Storage& old, size_t nbytes);
  static void destroy(Storage* storage) noexcept;

  void* data() const { return data_; }
  size_t nbytes() const { return nbytes_; }
  Device device() const { return device_; }
  bool is_pinned() const;
  bool is_borrowed() const;
  bool is_alias() const { return kind_ == Kind::Alias; }
  /// The storage that owns the memory.
  Storage& original() { return kind_ == Kind::Alias ? *original_ : *this; }
  /// Whether nothing else can reach the memory.
  bool is_exclusive() const { return (kind_ == Kind::Inline || kind_ == Kind::Cached) && use_count() == 1; }

  /// A user holds a reference for as long as it is listed.
  void add_user(User& user);
  void remove_user(User& user);
  /// Runs under the list's lock. An owner may be dying, so `visit` starts with `try_add_owner`.
  void for_each_user(FunctionRef<void(Counted& owner)> visit);

  /// Keeps the memory from reuse until the work that `stream` holds, when the storage dies, is done.
  void record_stream(Stream stream);

  uint32_t version() const { return __atomic_load_n(&version_, __ATOMIC_RELAXED); }
  /// Threads that write to disjoint parts of a buffer may call this at once.
  void count_write(CallSite site) {
    detail::shared_add(version_, 1u, __ATOMIC_RELAXED);
    __atomic_store_n(&last_write_.op, site.op, __ATOMIC_RELAXED);
    __atomic_store_n(&last_write_.address, site.address, __ATOMIC_RELAXED);
  }
  /// Takes back the latest `count` writes, whose values have been restored.
  void forget_writes(uint32_t count, CallSite earlier) {
    count_write(earlier);
    detail::shared_add(version_, -(count + 1), __ATOMIC_RELAXED);
  }
  /// The latest write or, before the first, the call that made the storage.
  CallSite last_write() const {
    return {__atomic_load_n(&last_write_.op, __ATOMIC_RELAXED),
            __atomic_load_n(&last_write_.address, __ATOMIC_RELAXED)};
  }

  /// What the debugging tools know of the contents.
  Ref<Annotation> annotation;
  /// What a capture or a transform knows of a storage that was made under it.
  Ref<Annotation> trace;

 private:
  enum class Kind : uint8_t { Inline, Cached, Pinned, Borrowed, Alias };

  Storage(Kind kind, void* data, size_t nbytes, Device device);

  class ListLock;

  void* data_;
  size_t nbytes_;
  CallSite last_write_;
  union {
    MemoryBlock* block_ = nullptr;
    Deleter* deleter_;
    Storage* original_;
  };
  User* users_ = nullptr;
  uint32_t version_ = 0;
  Device device_;
  Kind kind_;
  bool list_locked_ = false;
};

}  // namespace pullback
#pragma GCC visibility pop
