#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "io/source.h"

namespace pullback::serialize::detail {

/// A Python object, as the recipe that a pickle gives for it. Nothing is imported, called or built.
struct Pickled {
  enum class Kind {
    None,
    Bool,
    Int,
    Real,
    Text,        ///< A string or bytes.
    Sequence,    ///< A list, a tuple or a set, in `items`.
    Dict,        ///< Keys and values take turns in `items`.
    Global,      ///< The class or function `text`, such as `torch.FloatStorage`.
    Call,        ///< What the global `text` makes of `arguments`, with any `items` and `state` that it is then given.
    Persistent,  ///< A reference to data outside the pickle, described by `arguments`.
  };

  Kind kind = Kind::None;
  int64_t integer = 0;
  double real = 0;
  std::string_view text = {};
  std::vector<const Pickled*> items = {};
  const Pickled* arguments = nullptr;
  const Pickled* state = nullptr;
};

/// A parsed pickle of the binary protocols, 2 to 5. Its objects may refer to each other in cycles.
class Pickle {
 public:
  /// Refuses any global for which `is_allowed` is false.
  Pickle(const Source& source, FunctionRef<bool(std::string_view)> is_allowed);
  Pickle(const Pickle&) = delete;

  const Pickled& root() const { return *root_; }

 private:
  class Parser;

  std::string bytes_;
  std::deque<std::string> names_;
  std::deque<Pickled> objects_;
  const Pickled* root_ = nullptr;
};

}  // namespace pullback::serialize::detail
