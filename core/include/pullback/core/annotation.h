#pragma once

#include "pullback/core/ref.h"

#pragma GCC visibility push(default)
namespace pullback {

/// Something that a higher layer attaches to an object of a lower one, and that dies with it.
class Annotation : public Counted {
 public:
  virtual ~Annotation() = default;
  static void destroy(const Annotation* annotation) noexcept { delete annotation; }
};

}  // namespace pullback
#pragma GCC visibility pop
