#include "pullback/core/internal/stack.h"

#include <link.h>
#include <unwind.h>

#include <algorithm>
#include <cstdint>
#include <set>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "pullback/core/internal/global_mutex.h"
#include "pullback/core/internal/pool.h"
#include "pullback/core/internal/symbols.h"

namespace pullback {
namespace {

using Frames = std::vector<const void*>;

constexpr size_t kMaxUnwound = 96;
constexpr size_t kMaxKept = 32;
// A program that recurses over trees has no end of stacks. Beyond these counts, new ones keep a single frame.
constexpr size_t kMaxStacks = 200'000;
constexpr size_t kMaxShapes = 20'000;
constexpr size_t kMaxShapesPerKey = 64;

// The code of this library, of its optional parts, and of the run-time libraries under it.
class ForeignCode {
 public:
  ForeignCode() { dl_iterate_phdr(note_binary, this); }

  bool holds(const void* address) const {
    const auto at = reinterpret_cast<uintptr_t>(address);
    return std::any_of(ranges_.begin(), ranges_.end(), [at](auto range) { return at - range.first < range.second; });
  }

 private:
  static bool is_runtime(std::string_view path) {
    const std::string_view name = path.substr(path.rfind('/') + 1);
    for (const char* prefix : {"libc.so", "libstdc++", "libc++", "libgcc_s", "libpthread", "libtbb", "libasan",
                               "libtsan", "ld-", "libpullback_"})
      if (name.starts_with(prefix)) return true;
    return false;
  }

  static int note_binary(dl_phdr_info* binary, size_t, void* self) {
    for (int i = 0; i < binary->dlpi_phnum; ++i) {
      const auto& segment = binary->dlpi_phdr[i];
      const uintptr_t start = binary->dlpi_addr + segment.p_vaddr;
      const bool is_ours = reinterpret_cast<uintptr_t>(&note_binary) - start < segment.p_memsz;
      if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X) && (is_ours || is_runtime(binary->dlpi_name)))
        static_cast<ForeignCode*>(self)->ranges_.emplace_back(start, segment.p_memsz);
    }
    return 0;
  }

  std::vector<std::pair<uintptr_t, uintptr_t>> ranges_;
};

struct Registry {
  const ForeignCode foreign;
  std::mutex& mutex = new_global_mutex();
  std::set<Frames> stacks;
  std::set<const void*> names;
};

Registry& registry() {
  static Registry& made = *new Registry;
  return made;
}

const void* intern(Frames frames) {
  const std::lock_guard lock(registry().mutex);
  if (registry().stacks.size() >= kMaxStacks && !registry().stacks.contains(frames)) return frames.front();
  const void* name = &*registry().stacks.insert(std::move(frames)).first;
  registry().names.insert(name);
  return name;
}

// Where on the stack each return address lay, innermost first. A frame's code and stack pointer fix where the next
// return address is, so if the same addresses lie in the same places again, it is the same stack.
struct Shape {
  std::vector<std::pair<const void* const*, const void*>> slots;
  const void* name = nullptr;

  __attribute__((no_sanitize("address", "thread"))) bool is_current() const {
    for (const auto *slot = slots.data(), *end = slot + slots.size(); slot != end; ++slot)
      if (*slot->first != slot->second) return false;
    return true;
  }
};

struct Unwinding {
  const void* const* floor;  // The frames below this are the unwinder's own.
  Frames frames{};
  Shape shape{};
  bool has_every_slot = true;

  // x86-64 keeps a return address at the top of the callee's frame; other processors keep it lower down.
  __attribute__((no_sanitize("address", "thread"))) void add(const void* address, const void* const* top) {
    if (top <= floor) return;
    const void* const* slot = top - 1;
    while (slot >= floor && top - slot < 4096 && *slot != address) --slot;
    has_every_slot = has_every_slot && slot >= floor && *slot == address;
    shape.slots.emplace_back(slot, address);
    frames.push_back(address);
    floor = top;
  }

  static _Unwind_Reason_Code step(_Unwind_Context* context, void* erased) {
    auto& self = *static_cast<Unwinding*>(erased);
    if (const auto* address = reinterpret_cast<const void*>(_Unwind_GetIP(context)))
      self.add(address, reinterpret_cast<const void* const*>(_Unwind_GetCFA(context)));
    return self.frames.size() < kMaxUnwound ? _URC_NO_REASON : _URC_END_OF_STACK;
  }
};

const void* name_users_frames(Frames frames, const void* return_address) {
  std::erase_if(frames, [](const void* address) { return registry().foreign.holds(address); });
  if (return_address && !registry().foreign.holds(return_address)) {
    const auto start = std::find(frames.begin(), frames.end(), return_address);
    if (start == frames.end()) return return_address;
    frames.erase(frames.begin(), start);
  }
  if (frames.empty()) return return_address;
  frames.resize(std::min(frames.size(), kMaxKept));
  return intern(std::move(frames));
}

struct ShapeCache {
  using Key = std::pair<const void*, const void*>;
  struct Hash {
    size_t operator()(Key key) const {
      return reinterpret_cast<uintptr_t>(key.first) * 31 + reinterpret_cast<uintptr_t>(key.second);
    }
  };
  std::unordered_map<Key, std::vector<Shape>, Hash> shapes;
  size_t count = 0;

  ~ShapeCache();
};

constinit thread_local bool cache_has_died = false;
ShapeCache::~ShapeCache() { cache_has_died = true; }

ShapeCache* own_cache() {
  if (cache_has_died) return nullptr;
  thread_local ShapeCache cache;
  return &cache;
}

}  // namespace

[[gnu::noinline]] const void* capture_stack(const void* return_address) {
  const auto* floor = static_cast<const void* const*>(__builtin_frame_address(0));
  ShapeCache* cache = own_cache();
  if (cache && cache->count >= kMaxShapes) cache->shapes.clear(), cache->count = 0;
  std::vector<Shape>* known = cache ? &cache->shapes[{return_address, floor}] : nullptr;
  if (known)
    for (const Shape& shape : *known)
      if (shape.is_current()) return shape.name;

  Unwinding unwinding{floor};
  _Unwind_Backtrace(Unwinding::step, &unwinding);
  const void* name = unwinding.shape.name = name_users_frames(std::move(unwinding.frames), return_address);
  if (known && unwinding.has_every_slot) {
    if (known->size() == kMaxShapesPerKey) known->erase(known->begin());
    known->push_back(std::move(unwinding.shape));
    ++cache->count;
  }
  return name;
}

std::vector<const void*> frames_of(const void* address) {
  if (!address) return {};
  const std::lock_guard lock(registry().mutex);
  return registry().names.contains(address) ? *static_cast<const Frames*>(address) : Frames{address};
}

const void* find_user_address() { return capture_stack(nullptr); }

}  // namespace pullback
