#include "pullback/core/assertions.h"

#include "pullback/core/internal/entry.h"
#include "pullback/core/internal/log.h"

namespace pullback {

void detail::warn_from_user(const std::string& text) {
  PULLBACK_ENTRY();
  logging::warn_here(text);
}

}  // namespace pullback
