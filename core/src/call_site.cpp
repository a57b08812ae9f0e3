#include "pullback/core/call_site.h"

#include <charconv>
#include <cstdint>

#include "pullback/core/internal/check.h"
#include "pullback/core/internal/symbols.h"

namespace pullback {
namespace {

constexpr char kOpen = '\x02', kClose = '\x03';

}  // namespace

std::string CallSite::location() const { return address ? locate(address) : "an unknown line"; }

std::string describe(CallSite site) {
  return message("{}{:x}{}", kOpen, reinterpret_cast<uintptr_t>(site.address), kClose);
}

std::string resolve_sites(const std::string& text) {
  std::string resolved;
  for (const char *next = text.data(), *end = next + text.size(); next != end; ++next) {
    uintptr_t address = 0;
    const char* close = *next == kOpen ? std::from_chars(next + 1, end, address, 16).ptr : end;
    if (close != end && *close == kClose) {
      resolved += CallSite{nullptr, reinterpret_cast<const void*>(address)}.location();
      next = close;
    } else {
      resolved += *next;
    }
  }
  return resolved;
}

}  // namespace pullback
