#include "pullback/core/call_site.h"

#include <charconv>
#include <cstdint>

#include "pullback/core/internal/check.h"
#include "pullback/core/internal/stack.h"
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
  bool lacks_lines = false;
  for (const char *next = text.data(), *end = next + text.size(); next != end; ++next) {
    uintptr_t address = 0;
    const char* close = *next == kOpen ? std::from_chars(next + 1, end, address, 16).ptr : end;
    if (close != end && *close == kClose) {
      const SourceLine line = first_source_line(reinterpret_cast<const void*>(address));
      resolved += line.location();
      lacks_lines |= address && line.line == 0;
      next = close;
    } else {
      resolved += *next;
    }
  }
  return lacks_lines ? resolved + "\n" + missing_lines_hint() : resolved;
}

}  // namespace pullback
