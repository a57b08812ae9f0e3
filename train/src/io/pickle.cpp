#include "io/pickle.h"

#include <algorithm>
#include <cstring>

namespace pullback::serialize::detail {
namespace {

constexpr uint64_t kMostPickleBytes = 32 << 20;
constexpr size_t kMostObjects = 2'000'000, kLongestName = 256;

// Named as in Python's pickletools.
enum Opcode : uint8_t {
  kMark = '(',
  kEmptyTuple = ')',
  kStop = '.',
  kPop = '0',
  kPopMark = '1',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kBinFloat = 'G',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kNone = 'N',
  kBinPersId = 'Q',
  kReduce = 'R',
  kBinString = 'T',
  kShortBinString = 'U',
  kBinUnicode = 'X',
  kEmptyList = ']',
  kAppend = 'a',
  kBuild = 'b',
  kGlobal = 'c',
  kAppends = 'e',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kSetItem = 's',
  kTuple = 't',
  kSetItems = 'u',
  kEmptyDict = '}',
  kProto = 0x80,
  kNewObj,
  kTuple1 = 0x85,
  kTuple2,
  kTuple3,
  kNewTrue,
  kNewFalse,
  kLong1,
  kShortBinUnicode = 0x8c,
  kBinUnicode8,
  kBinBytes8,
  kEmptySet,
  kAddItems,
  kFrozenSet,
  kStackGlobal = 0x93,
  kMemoize,
  kFrame,
};

}  // namespace

class Pickle::Parser {
 public:
  Parser(Pickle& pickle, const Source& source, FunctionRef<bool(std::string_view)> is_allowed)
      : pickle_(pickle), source_(source), is_allowed_(is_allowed), rest_(pickle.bytes_) {}

  const Pickled* run() {
    for (uint8_t opcode = 0; (opcode = number<uint8_t>()) != kStop;) {
      if (!push_plain(opcode) && !build_container(opcode) && !use_memo(opcode) && !note_recipe(opcode))
        source_.refuse("has the pickle opcode {:#04x}, which plain data does not need.", opcode);
      if (pickle_.objects_.size() + stack_.size() + marks_.size() > kMostObjects)
        source_.refuse("is over the limit of {} pickled objects.", kMostObjects);
    }
    return pop();
  }

 private:
  using Kind = Pickled::Kind;

  bool push_plain(uint8_t opcode) {
    switch (opcode) {
      case kProto:
        take(1);
        break;
      case kFrame:
        take(8);
        break;
      case kNone:
        push({});
        break;
      case kNewTrue:
      case kNewFalse:
        push({.kind = Kind::Bool, .integer = opcode == kNewTrue});
        break;
      case kBinInt:
        push({.kind = Kind::Int, .integer = number<int32_t>()});
        break;
      case kBinInt1:
        push({.kind = Kind::Int, .integer = number<uint8_t>()});
        break;
      case kBinInt2:
        push({.kind = Kind::Int, .integer = number<uint16_t>()});
        break;
      case kLong1:
        push_long(take(number<uint8_t>()));
        break;
      case kBinFloat:
        push({.kind = Kind::Real, .real = std::bit_cast<double>(__builtin_bswap64(number<uint64_t>()))});
        break;
      case kShortBinString:
      case kShortBinBytes:
      case kShortBinUnicode:
        push({.kind = Kind::Text, .text = take(number<uint8_t>())});
        break;
      case kBinString:
      case kBinBytes:
      case kBinUnicode:
        push({.kind = Kind::Text, .text = take(number<uint32_t>())});
        break;
      case kBinBytes8:
      case kBinUnicode8:
        push({.kind = Kind::Text, .text = take(number<uint64_t>())});
        break;
      default:
        return false;
    }
    return true;
  }

  bool build_container(uint8_t opcode) {
    switch (opcode) {
      case kMark:
        marks_.push_back(stack_.size());
        break;
      case kPop:
        pop();
        break;
      case kPopMark:
        pop_to_mark();
        break;
      case kEmptyTuple:
      case kEmptyList:
      case kEmptySet:
        push({.kind = Kind::Sequence});
        break;
      case kEmptyDict:
        push({.kind = Kind::Dict});
        break;
      case kTuple1:
      case kTuple2:
      case kTuple3:
        push({.kind = Kind::Sequence, .items = pop_several(opcode - kTuple1 + 1)});
        break;
      case kTuple:
      case kFrozenSet:
        push({.kind = Kind::Sequence, .items = pop_to_mark()});
        break;
      case kAppend:
        extend(pop_several(1), false);
        break;
      case kAppends:
      case kAddItems:
        extend(pop_to_mark(), false);
        break;
      case kSetItem:
        extend(pop_several(2), true);
        break;
      case kSetItems:
        extend(pop_to_mark(), true);
        break;
      default:
        return false;
    }
    return true;
  }

  bool use_memo(uint8_t opcode) {
    switch (opcode) {
      case kBinPut:
        remember(number<uint8_t>());
        break;
      case kLongBinPut:
        remember(number<uint32_t>());
        break;
      case kMemoize:
        remember(memo_.size());
        break;
      case kBinGet:
        recall(number<uint8_t>());
        break;
      case kLongBinGet:
        recall(number<uint32_t>());
        break;
      default:
        return false;
    }
    return true;
  }

  bool note_recipe(uint8_t opcode) {
    if (opcode == kGlobal) {
      const std::string_view module = line();
      push_global(module, line());
    } else if (opcode == kStackGlobal) {
      const std::string_view name = pop(Kind::Text)->text;
      push_global(pop(Kind::Text)->text, name);
    } else if (opcode == kReduce || opcode == kNewObj) {
      const Pickled* arguments = pop(Kind::Sequence);
      push({.kind = Kind::Call, .text = pop(Kind::Global)->text, .arguments = arguments});
    } else if (opcode == kBuild) {
      const Pickled* state = pop();
      top().state = state;
    } else if (opcode == kBinPersId) {
      push({.kind = Kind::Persistent, .arguments = pop(Kind::Sequence)});
    } else {
      return false;
    }
    return true;
  }

  void require(bool condition) const {
    if (!condition)
      source_.refuse("is damaged: its pickle makes no sense at byte {}.", pickle_.bytes_.size() - rest_.size());
  }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) source_.refuse("is truncated: its pickle ends early.");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }
  template <class Number>
  Number number() {
    Number value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }
  std::string_view line() {
    const std::string_view text = take(rest_.find('\n'));
    take(1);
    return text;
  }

  void push(Pickled object) { stack_.push_back(&pickle_.objects_.emplace_back(std::move(object))); }

  // Little-endian two's complement. What does not fit 64 bits, such as a large seed, becomes the nearest double.
  void push_long(std::string_view bytes) {
    uint64_t bits = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? ~uint64_t{0} : 0;
    double real = bits ? -1 : 0;
    for (size_t i = bytes.size(); i-- > 0;) {
      bits = bits << 8 | static_cast<uint8_t>(bytes[i]);
      real = real * 256 + static_cast<uint8_t>(bytes[i]);
    }
    push({.kind = bytes.size() > 8 ? Kind::Real : Kind::Int, .integer = static_cast<int64_t>(bits), .real = real});
  }

  void push_global(std::string_view module, std::string_view name) {
    require(module.size() + name.size() < kLongestName);
    const std::string& global = pickle_.names_.emplace_back(message("{}.{}", module, name));
    if (!is_allowed_(global))
      source_.refuse(
          "needs Python's {}, and only tensors and plain data are read. In Python, save `model.state_dict()` rather "
          "than a model or other objects.",
          in_quotes(global));
    push({.kind = Kind::Global, .text = global});
  }

  size_t depth() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }
  Pickled& top() const {
    require(depth() > 0);
    return *stack_.back();
  }
  const Pickled* pop() {
    const Pickled* object = &top();
    stack_.pop_back();
    return object;
  }
  const Pickled* pop(Kind kind) {
    require(top().kind == kind);
    return pop();
  }
  std::vector<const Pickled*> pop_several(size_t count) {
    require(count <= depth());
    std::vector<const Pickled*> objects(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return objects;
  }
  std::vector<const Pickled*> pop_to_mark() {
    require(!marks_.empty());
    std::vector<const Pickled*> objects = pop_several(depth());
    marks_.pop_back();
    return objects;
  }

  void extend(const std::vector<const Pickled*>& items, bool are_pairs) {
    Pickled& container = top();
    require(are_pairs ? (container.kind == Kind::Dict || container.kind == Kind::Call) && items.size() % 2 == 0
                      : container.kind == Kind::Sequence);
    container.items.insert(container.items.end(), items.begin(), items.end());
  }

  void remember(size_t index) {
    require(index < kMostObjects);
    memo_.resize(std::max(memo_.size(), index + 1));
    memo_[index] = &top();
  }
  void recall(size_t index) {
    require(index < memo_.size() && memo_[index]);
    stack_.push_back(memo_[index]);
  }

  Pickle& pickle_;
  const Source& source_;
  FunctionRef<bool(std::string_view)> is_allowed_;
  std::string_view rest_;
  std::vector<Pickled*> stack_, memo_;
  std::vector<size_t> marks_;
};

Pickle::Pickle(const Source& source, FunctionRef<bool(std::string_view)> is_allowed) {
  if (source.size() > kMostPickleBytes)
    source.refuse("has {} bytes, which is over the limit of {} MiB for a pickle.", source.size(),
                  kMostPickleBytes >> 20);
  bytes_ = source.read_text(0, source.size());
  root_ = Parser(*this, source, is_allowed).run();
}

}  // namespace pullback::serialize::detail
