#include "pullback/allocator/storage.h"

#include <memory>
#include <new>
#include <utility>

#include "caching_allocator.h"
#include "cuda_backend.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/core/internal/entry.h"
#include "pullback/core/internal/log.h"
#include "pullback/core/internal/pool.h"
#include "pullback/core/internal/spin_lock.h"
#include "small_buffers.h"

namespace pullback {
namespace {

constexpr size_t kAlignment = 64;
static_assert(sizeof(Storage) % 16 == 0, "the data that follows a storage must be aligned to 16");

// The pool aligns to 16, so aligning to 64 can cost 48 bytes.
constexpr size_t inline_size(size_t nbytes) {
  return sizeof(Storage) + nbytes + (nbytes >= kAlignment ? kAlignment - 16 : 0);
}

void run_deleter(const Storage::Deleter& deleter, void* data, CallSite site) noexcept {
  try {
    const SiteScope users_code;
    deleter(data);
  } catch (...) {
    logging::log(logging::Level::Error, "the deleter of a buffer last written at {} threw an exception.", site);
  }
}

}  // namespace

Storage::Storage(Kind kind, void* data, size_t nbytes, Device device)
    : data_(data), nbytes_(nbytes), last_write_(caller.site), device_(device), kind_(kind) {}

// The other kinds start as an empty inline storage, which is safe to destroy if their second step throws.
Ref<Storage> Storage::allocate(size_t nbytes, Device device) {
  if (__builtin_expect(nbytes <= (device.is_cpu() ? small_buffers::limit.load(std::memory_order_relaxed) : 0), 1)) {
    void* memory = pool::allocate(inline_size(nbytes));
    char* data = static_cast<char*>(memory) + sizeof(Storage);
    if (nbytes >= kAlignment) data += -reinterpret_cast<uintptr_t>(data) % kAlignment;
    small_buffers::count(static_cast<int64_t>(nbytes));
    return Ref<Storage>::adopt(new (memory) Storage(Kind::Inline, data, nbytes, device));
  }
  const Stream stream = current_stream(device);
  Ref<Storage> storage = allocate(0, stream.device());
  storage->block_ = allocator_of(stream.device()).allocate(nbytes, stream.id());
  if (!storage->block_) fail_allocation(nbytes, stream.device(), false);
  storage->kind_ = Kind::Cached;
  storage->data_ = storage->block_->data;
  storage->nbytes_ = nbytes;
  return storage;
}

Ref<Storage> Storage::allocate_pinned(size_t nbytes) {
  cuda_backend();  // Its search may log, so it must not start under the allocator's lock.
  Ref<Storage> storage = allocate(0, kCPU);
  storage->block_ = pinned_allocator().allocate(nbytes ? nbytes : 1, 0);
  if (!storage->block_) fail_allocation(nbytes, kCPU, true);
  storage->kind_ = Kind::Pinned;
  storage->data_ = storage->block_->data;
  storage->nbytes_ = nbytes;
  return storage;
}

Ref<Storage> Storage::borrow(void* data, size_t nbytes, Device device, Deleter deleter) {
  Ref<Storage> storage = allocate(0, resolve(device));
  storage->deleter_ = deleter ? new Deleter(std::move(deleter)) : nullptr;
  storage->kind_ = Kind::Borrowed;
  storage->data_ = data;
  storage->nbytes_ = nbytes;
  return storage;
}

Ref<Storage> Storage::alias(Storage& original) {
  Ref<Storage> storage = allocate(0, original.device_);
  storage->original_ = &original.original();
  storage->original_->add_owner();
  storage->kind_ = Kind::Alias;
  storage->data_ = original.data_;
  storage->nbytes_ = original.nbytes_;
  return storage;
}

Ref<Storage> Storage::successor(const Storage& old, size_t nbytes) {
  Ref<Storage> storage = old.is_pinned() ? allocate_pinned(nbytes) : allocate(nbytes, old.device_);
  storage->version_ = old.version();
  return storage;
}

void Storage::destroy(Storage* storage) noexcept {
  size_t size = sizeof(Storage);
  if (__builtin_expect(storage->kind_ == Kind::Inline, 1)) {
    size = inline_size(storage->nbytes_);
    small_buffers::count(-static_cast<int64_t>(storage->nbytes_));
  } else if (storage->kind_ == Kind::Alias) {
    Ref<Storage>::adopt(storage->original_).reset();
  } else if (storage->kind_ == Kind::Borrowed) {
    if (const std::unique_ptr<Deleter> deleter{storage->deleter_})
      run_deleter(*deleter, storage->data_, storage->last_write());
  } else {
    storage->block_->owner->free(storage->block_);
  }
  storage->~Storage();
  pool::deallocate(storage, size);
}

bool Storage::is_pinned() const { return kind_ == Kind::Alias ? original_->is_pinned() : kind_ == Kind::Pinned; }
bool Storage::is_borrowed() const { return kind_ == Kind::Alias ? original_->is_borrowed() : kind_ == Kind::Borrowed; }

// Most storages have one owner, whom nobody can race, so making and dropping a tensor takes no locked instruction.
class Storage::ListLock {
 public:
  explicit ListLock(Storage& storage) : locked_(storage.original().list_locked_) {
    if (detail::single_threaded() || (storage.kind_ != Kind::Alias && storage.use_count() == 1)) return;
    for (int attempt = 0; __atomic_exchange_n(&locked_, true, __ATOMIC_ACQUIRE);) relax(attempt += attempt < 64);
  }
  ListLock(const ListLock&) = delete;
  ~ListLock() { __atomic_store_n(&locked_, false, __ATOMIC_RELEASE); }

 private:
  bool& locked_;
};

void Storage::add_user(User& user) {
  const ListLock lock(*this);
  user.link = &original().users_;
  user.next = std::exchange(*user.link, &user);
  if (user.next) user.next->link = &user.next;
}

void Storage::remove_user(User& user) {
  const ListLock lock(*this);
  *user.link = user.next;
  if (user.next) user.next->link = user.link;
}

void Storage::for_each_user(FunctionRef<void(Counted&)> visit) {
  const ListLock lock(*this);
  for (const User* user = original().users_; user; user = user->next) visit(*user->owner);
}

// No stream touches the host's unpinned memory after the call that gave it the work has returned.
void Storage::record_stream(Stream stream) {
  if (stream.device().is_cpu()) return;
  if (kind_ == Kind::Alias) return original_->record_stream(stream);
  if (kind_ == Kind::Pinned || (kind_ == Kind::Cached && !device_.is_cpu()))
    block_->owner->record_stream(block_, resolve(stream));
}

}  // namespace pullback
