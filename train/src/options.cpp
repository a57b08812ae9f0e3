#include "pullback/train/options.h"

#include "pullback/core/internal/check.h"

namespace pullback {

const char* enumtype::name_of(Id id) {
#define PULLBACK_TAG_NAME(name) #name,
  static constexpr const char* kNames[] = {PULLBACK_ENUM_TAGS(PULLBACK_TAG_NAME)};
#undef PULLBACK_TAG_NAME
  return kNames[static_cast<size_t>(id)];
}

void detail::throw_wrong_length(size_t expected, size_t given) {
  fail<ValueError>("this option takes {} values, but got {}. Give that many, or one number without braces.", expected,
                   given);
}

}  // namespace pullback
