#include "pullback/core/internal/symbols.h"

#include <dlfcn.h>
#include <execinfo.h>

#include "pullback/core/internal/check.h"

namespace pullback {

std::string locate(const void* address) {
  Dl_info binary{};
  if (!dladdr(address, &binary)) return "an unknown line";
  return message("{}+{:#x}", binary.dli_fname,
                 static_cast<const char*>(address) - static_cast<const char*>(binary.dli_fbase) - 1);
}

const void* find_user_address() {
  Dl_info library{};
  dladdr(reinterpret_cast<const void*>(&find_user_address), &library);
  void* frames[64];
  const int count = backtrace(frames, 64);
  for (int i = 1; i < count; ++i)
    if (Dl_info binary{}; dladdr(frames[i], &binary) && binary.dli_fbase != library.dli_fbase) return frames[i];
  return nullptr;
}

}  // namespace pullback
