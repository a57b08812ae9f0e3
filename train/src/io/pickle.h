#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/source.h"

namespace pullback::serialize::detail {

inline constexpr size_t kMaxObjects = 20'000'000;

/// A Python object, as the recipe that a pickle gives for it. Nothing is imported, called or built.
struct Pickled {
  enum class Kind {
    None,
    Bool,
    Int,
    BigInt,  ///< Beyond int64. Its value is not kept.
    Real,
    Text,  ///< A string or bytes. `integer` is where it starts in the source, or -1 if it is escaped there.
    List,  ///< Or a set.
    Tuple,
    Dict,        ///< Keys and values take turns in `items`.
    Global,      ///< The class or function `text`, such as `torch.FloatStorage`.
    Call,        ///< What `text` makes of `arguments`, then given `state` and `items`: pairs, if `integer` is 1.
    Persistent,  ///< A reference to data outside the pickle, described by `arguments`.
  };
  /// Apart, so that the numbers in a long list stay small.
  struct Parts {
    std::string_view text = {};
    std::vector<const Pickled*> items = {};
    const Pickled* arguments = nullptr;
    const Pickled* state = nullptr;
  };
  using Items = std::span<const Pickled* const>;

  /// These give nothing, or None, for what an object lacks.
  std::string_view text() const { return parts ? parts->text : ""; }
  Items items() const { return parts ? Items(parts->items) : Items(); }
  const Pickled& operator[](size_t index) const { return or_none(index < items().size() ? items()[index] : nullptr); }
  const Pickled& arguments() const { return or_none(parts ? parts->arguments : nullptr); }
  const Pickled& state() const { return or_none(parts ? parts->state : nullptr); }
  double real() const { return std::bit_cast<double>(integer); }

  Kind kind = Kind::None;
  int64_t integer = 0;
  Parts* parts = nullptr;

 private:
  static const Pickled& or_none(const Pickled* object);
};

/// The opcodes of protocols 0 to 5, named as in Python's pickletools.
enum class Opcode : uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  Pop = '0',
  PopMark = '1',
  Dup = '2',
  BinBytes = 'B',
  ShortBinBytes = 'C',
  Float = 'F',
  BinFloat = 'G',
  Int = 'I',
  BinInt = 'J',
  BinInt1 = 'K',
  Long = 'L',
  BinInt2 = 'M',
  None = 'N',
  PersId = 'P',
  BinPersId = 'Q',
  Reduce = 'R',
  String = 'S',
  BinString = 'T',
  ShortBinString = 'U',
  Unicode = 'V',
  BinUnicode = 'X',
  EmptyList = ']',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  Dict = 'd',
  Appends = 'e',
  Get = 'g',
  BinGet = 'h',
  Inst = 'i',
  LongBinGet = 'j',
  List = 'l',
  Obj = 'o',
  Put = 'p',
  BinPut = 'q',
  LongBinPut = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyDict = '}',
  Proto = 0x80,
  NewObj,
  Ext1,
  Ext2,
  Ext4,
  Tuple1,
  Tuple2,
  Tuple3,
  NewTrue,
  NewFalse,
  Long1,
  Long4,
  ShortBinUnicode,
  BinUnicode8,
  BinBytes8,
  EmptySet,
  AddItems,
  FrozenSet,
  NewObjEx,
  StackGlobal,
  Memoize,
  Frame,
  ByteArray8,
  NextBuffer,
  ReadonlyBuffer,
};

/// A parsed pickle. Its objects may refer to each other in cycles.
class Pickle {
 public:
  /// Parses the one that starts at `position`, and moves that past it.
  Pickle(const Source& source, uint64_t& position);
  Pickle(const Pickle&) = delete;

  const Pickled& root() const { return *root_; }
  /// In bytes.
  uint64_t size() const { return size_; }
  const std::vector<const Pickled*>& persistents() const { return persistents_; }

 private:
  class Parser;

  std::deque<std::string> texts_;
  std::deque<Pickled::Parts> parts_;
  std::deque<Pickled> objects_;
  std::vector<const Pickled*> persistents_;
  const Pickled* root_ = nullptr;
  uint64_t size_ = 0;
};

/// Appends a code point in UTF-8.
void append_code_point(std::string& text, uint32_t point);

}  // namespace pullback::serialize::detail
