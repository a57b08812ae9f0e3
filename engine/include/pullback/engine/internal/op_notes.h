#pragma once

#include <initializer_list>

/// Tells the engine and its debugging tools what some ops are, beside their definitions. It covers their in-place and
/// `_out` forms, and adds to other notes on the same op. An op without notes gets a vaguer report, and nothing worse.
///
///     PULLBACK_OP_NOTES(("sqrt", "rsqrt"), .traits = kSingular, .nan = "The root of a negative number is NaN.");
#define PULLBACK_OP_NOTES(names, ...) PULLBACK_OP_NOTES_AS(PULLBACK_JOIN(op_notes_, __COUNTER__), names, __VA_ARGS__)

#define PULLBACK_OP_NOTES_AS(id, names, ...)                                                 \
  static constexpr const char* PULLBACK_JOIN(id, _names)[] = {PULLBACK_LIST names, nullptr}; \
  static ::pullback::OpNotes::Entry id(PULLBACK_JOIN(id, _names), [] {                       \
    using enum ::pullback::OpNotes::Trait;                                                   \
    return ::pullback::OpNotes{__VA_ARGS__};                                                 \
  }())
#define PULLBACK_LIST(...) __VA_ARGS__
#define PULLBACK_JOIN(a, b) PULLBACK_JOIN_TOKENS(a, b)
#define PULLBACK_JOIN_TOKENS(a, b) a##b

namespace pullback {

struct OpNotes {
  enum Trait : unsigned {
    kElementwise = 1 << 0,    ///< Each element of its result depends on the operands' at the same index alone.
    kSingular = 1 << 1,       ///< It makes a NaN or an infinity of some ordinary numbers.
    kOverwrites = 1 << 2,     ///< In place, it reads nothing of what it overwrites.
    kTakesValues = 1 << 3,    ///< Its result holds numbers that the caller gave it.
    kUninitialised = 1 << 4,  ///< It leaves its result unwritten.
    kMasks = 1 << 5,          ///< It may put infinities in on purpose.
    kDetaches = 1 << 6,
    kUncounted = 1 << 7,  ///< Writes through its result are not counted.
    kBorrows = 1 << 8,    ///< Its result lies in the caller's memory.
    kRunsBackward = 1 << 9,
    kZeros = 1 << 10,          ///< Its result is zero, whatever it was given.
    kFlat = 1 << 11,           ///< Its slope is zero everywhere.
    kRectifies = 1 << 12,      ///< It saves its result or its operand, and has no slope where that is not above zero.
    kProbabilities = 1 << 13,  ///< Its result holds probabilities.
    kTakesComplex = 1 << 14,   ///< Without this it refuses complex operands.
  };

  class Entry;

  unsigned traits = 0;
  // The remedies for what it makes: a NaN of finite numbers, one of infinities, an infinity, and either in backward.
  const char* nan = nullptr;
  const char* nan_of_infinities = nullptr;
  const char* infinity = nullptr;
  const char* slope = nullptr;
  /// Why its backward may lose a gradient, and the remedy.
  const char* vanishing = nullptr;
};

/// Lists itself as the library is loaded.
class OpNotes::Entry {
 public:
  Entry(const char* const* names, const OpNotes& notes) : names(names), notes(notes), next(first) { first = this; }

  static const Entry* first;
  const char* const* const names;
  const OpNotes notes;
  const Entry* const next;
};

}  // namespace pullback
