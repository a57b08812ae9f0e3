#include "io/pickle.h"

#include <algorithm>
#include <charconv>
#include <cstring>

namespace pullback::serialize::detail {
namespace {

constexpr size_t kMaxNameBytes = 256;

// Reads a source forwards, since a pickle's length is known only at its end.
class Cursor {
 public:
  Cursor(const Source& source, uint64_t position) : source_(source), next_(position) {}

  uint64_t position() const { return next_ - rest_.size(); }

  std::string take(uint64_t count) {
    require_bytes(count);
    std::string text(count, '\0');
    copy(text.data(), count);
    return text;
  }
  template <class Number>
  Number number() {
    Number value;
    copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
  std::string line() {
    std::string text;
    size_t end = 0;
    for (; (end = rest_.find('\n')) == std::string_view::npos; refill()) text += std::exchange(rest_, "");
    text += rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

 private:
  static constexpr uint64_t kWindow = 1 << 14;

  void require_bytes(uint64_t count) const {
    if (position() > source_.size() || count > source_.size() - position())
      source_.refuse("is truncated: its pickle ends early.");
  }
  void refill() {
    require_bytes(1);
    rest_ = window_ = source_.read_text(next_, std::min(kWindow, source_.size() - next_));
    next_ += window_.size();
  }
  void copy(char* to, uint64_t count) {
    while (count > 0) {
      if (rest_.empty()) refill();
      const size_t done = rest_.copy(to, count);
      rest_.remove_prefix(done);
      to += done, count -= done;
    }
  }

  const Source& source_;
  uint64_t next_;
  std::string window_;
  std::string_view rest_;
};

}  // namespace

void append_code_point(std::string& text, uint32_t point) {
  const int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  text += static_cast<char>(more == 0 ? point : 0xff80 >> more | point >> 6 * more);
  for (int shift = 6 * more; (shift -= 6) >= 0;) text += static_cast<char>(0x80 | (point >> shift & 0x3f));
}

const Pickled& Pickled::or_none(const Pickled* object) {
  static const Pickled none;
  return object ? *object : none;
}

class Pickle::Parser {
 public:
  Parser(Pickle& pickle, const Source& source, Cursor& in) : pickle_(pickle), source_(source), in_(in) {}

  const Pickled* run() {
    for (Opcode opcode{}; (opcode = in_.number<Opcode>()) != Opcode::Stop;) {
      require(push_number(opcode) || push_text(opcode) || build_container(opcode) || use_memo(opcode) ||
              note_recipe(opcode));
      if (std::max(pickle_.objects_.size(), stack_.size() + marks_.size() + recalled_) > kMaxObjects)
        source_.refuse("is over the limit of {} pickled objects.", kMaxObjects);
    }
    return pop();
  }

 private:
  using Kind = Pickled::Kind;
  using Objects = std::vector<const Pickled*>;

  bool push_number(Opcode opcode) {
    switch (opcode) {
      case Opcode::None:
        return push(Kind::None, 0);
      case Opcode::NewTrue:
      case Opcode::NewFalse:
        return push(Kind::Bool, opcode == Opcode::NewTrue);
      case Opcode::BinInt:
        return push(Kind::Int, in_.number<int32_t>());
      case Opcode::BinInt1:
        return push(Kind::Int, in_.number<uint8_t>());
      case Opcode::BinInt2:
        return push(Kind::Int, in_.number<uint16_t>());
      case Opcode::Long1:
        return push_long(in_.take(in_.number<uint8_t>()));
      case Opcode::Long4:
        return push_long(in_.take(in_.number<uint32_t>()));
      case Opcode::Int:
      case Opcode::Long:
        return push_decimal(in_.line());
      case Opcode::BinFloat:
        return push(Kind::Real, static_cast<int64_t>(__builtin_bswap64(in_.number<uint64_t>())));
      case Opcode::Float:
        return push(Kind::Real, std::bit_cast<int64_t>(parsed<double>(in_.line())));
      default:
        return false;
    }
  }

  bool push_text(Opcode opcode) {
    switch (opcode) {
      case Opcode::ShortBinString:
      case Opcode::ShortBinBytes:
      case Opcode::ShortBinUnicode:
        return push_counted(in_.number<uint8_t>());
      case Opcode::BinString:
      case Opcode::BinBytes:
      case Opcode::BinUnicode:
        return push_counted(in_.number<uint32_t>());
      case Opcode::BinBytes8:
      case Opcode::BinUnicode8:
      case Opcode::ByteArray8:
        return push_counted(in_.number<uint64_t>());
      case Opcode::String:
        return push(Kind::Text, {.text = keep(unescape_bytes(in_.line()))}, -1);
      case Opcode::Unicode:
        return push(Kind::Text, {.text = keep(unescape_unicode(in_.line()))}, -1);
      default:
        return false;
    }
  }

  bool build_container(Opcode opcode) {
    switch (opcode) {
      case Opcode::Mark:
        return marks_.push_back(stack_.size()), true;
      case Opcode::Pop:
        if (depth() > 0) return pop(), true;
        [[fallthrough]];
      case Opcode::PopMark:
        return pop_to_mark(), true;
      case Opcode::EmptyTuple:
        return push(Kind::Tuple, 0);
      case Opcode::EmptyList:
      case Opcode::EmptySet:
        return push(Kind::List, 0);
      case Opcode::EmptyDict:
        return push(Kind::Dict, 0);
      case Opcode::Tuple1:
      case Opcode::Tuple2:
      case Opcode::Tuple3:
        return push(Kind::Tuple, {.items = pop_several(1 + int(opcode) - int(Opcode::Tuple1))});
      case Opcode::Tuple:
        return push(Kind::Tuple, {.items = pop_to_mark()});
      case Opcode::List:
      case Opcode::FrozenSet:
        return push(Kind::List, {.items = pop_to_mark()});
      case Opcode::Dict:
        return push(Kind::Dict, {.items = pop_to_mark()}) && top().items().size() % 2 == 0;
      case Opcode::Append:
        return extend(pop_several(1), Kind::List);
      case Opcode::Appends:
      case Opcode::AddItems:
        return extend(pop_to_mark(), Kind::List);
      case Opcode::SetItem:
        return extend(pop_several(2), Kind::Dict);
      case Opcode::SetItems:
        return extend(pop_to_mark(), Kind::Dict);
      default:
        return false;
    }
  }

  bool use_memo(Opcode opcode) {
    switch (opcode) {
      case Opcode::Put:
        return remember(parsed<size_t>(in_.line()));
      case Opcode::BinPut:
        return remember(in_.number<uint8_t>());
      case Opcode::LongBinPut:
        return remember(in_.number<uint32_t>());
      case Opcode::Memoize:
        return remember(memo_.size());
      case Opcode::Get:
        return recall(parsed<size_t>(in_.line()));
      case Opcode::BinGet:
        return recall(in_.number<uint8_t>());
      case Opcode::LongBinGet:
        return recall(in_.number<uint32_t>());
      case Opcode::Dup:
        return push_again(&top());
      default:
        return false;
    }
  }

  bool note_recipe(Opcode opcode) {
    switch (opcode) {
      case Opcode::Proto:
        return in_.number<uint8_t>(), true;
      case Opcode::Frame:
        return in_.number<uint64_t>(), true;
      case Opcode::ReadonlyBuffer:
        return true;
      case Opcode::NextBuffer:
        return push(Kind::Global, {.text = "pickle.PickleBuffer"});
      case Opcode::Ext1:
      case Opcode::Ext2:
      case Opcode::Ext4:
        in_.take(1 << (int(opcode) - int(Opcode::Ext1)));
        return push(Kind::Global, {.text = "copyreg extension"});
      case Opcode::Global:
        return push(Kind::Global, {.text = read_global()});
      case Opcode::StackGlobal: {
        const Objects names = pop_several(2);
        return push(Kind::Global, {.text = global(names[0]->text(), names[1]->text())});
      }
      case Opcode::NewObjEx:
        pop();
        [[fallthrough]];
      case Opcode::Reduce:
      case Opcode::NewObj: {
        const Objects call = pop_several(2);
        return push(Kind::Call, {.text = call[0]->text(), .arguments = call[1]});
      }
      case Opcode::Inst:
        return pop_to_mark(), push(Kind::Call, {.text = read_global()});
      case Opcode::Obj: {
        const Objects call = pop_to_mark();
        return !call.empty() && push(Kind::Call, {.text = call[0]->text()});
      }
      case Opcode::Build: {
        const Pickled* state = pop();
        parts_of(top()).state = state;
        return true;
      }
      case Opcode::PersId:
        push_quoted_parts(in_.line());
        [[fallthrough]];
      case Opcode::BinPersId:
        // PyTorch before 1.6 refers to a model's class as ("module", the class, its file, its source).
        push(Kind::Persistent, {.text = top()[1].text(), .arguments = pop()});
        return pickle_.persistents_.push_back(&top()), true;
      default:
        return false;
    }
  }

  void require(bool condition) const {
    if (!condition) source_.refuse("is damaged: its pickle makes no sense at byte {}.", in_.position());
  }

  // Text, which only protocols 0 and 1 have

  template <class Number, class... Base>
  Number parsed(std::string_view text, Base... base) const {
    Number number{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base...);
    require(error == std::errc() && end == text.data() + text.size());
    return number;
  }

  bool push_decimal(std::string_view text) {
    if (text == "00" || text == "01") return push(Kind::Bool, text == "01");
    if (text.ends_with('L')) text.remove_suffix(1);
    int64_t unused = 0;
    const bool is_big =
        std::from_chars(text.data(), text.data() + text.size(), unused).ec == std::errc::result_out_of_range;
    return is_big ? push(Kind::BigInt, 0) : push(Kind::Int, parsed<int64_t>(text));
  }

  // Python 2's repr of a str.
  std::string unescape_bytes(std::string_view text) const {
    require(text.size() >= 2);
    std::string bytes;
    for (size_t i = 1; i + 1 < text.size(); ++i) {
      const char c = text[i] == '\\' ? text[++i] : '\0';
      if (c == 'x') {
        bytes += static_cast<char>(parsed<uint8_t>(text.substr(i + 1, 2), 16));
        i += 2;
      } else {
        bytes += c == 'n' ? '\n' : c == 'r' ? '\r' : c == 't' ? '\t' : text[i];
      }
    }
    return bytes;
  }

  // Python's raw-unicode-escape.
  std::string unescape_unicode(std::string_view text) const {
    std::string result;
    while (!text.empty()) {
      const size_t digits = text.starts_with("\\u") ? 4 : text.starts_with("\\U") ? 8 : 0;
      append_code_point(result, digits ? parsed<uint32_t>(text.substr(2, digits), 16) : static_cast<uint8_t>(text[0]));
      text.remove_prefix(std::min(digits ? digits + 2 : 1, text.size()));
    }
    return result;
  }

  // Protocol 0 has only the str of PyTorch's tuple: ('storage', <class 'torch.FloatStorage'>, '1234', 'cpu', 6, None).
  void push_quoted_parts(const std::string& text) {
    constexpr size_t kUsed = 3;
    size_t count = 0;
    for (size_t open = text.find('\''), close = 0;
         count < kUsed && open != std::string::npos && (close = text.find('\'', open + 1)) != std::string::npos;
         open = text.find('\'', close + 1), ++count)
      push(Kind::Text, {.text = keep(text.substr(open + 1, close - open - 1))}, -1);
    push(Kind::Tuple, {.items = pop_several(count)});
  }

  // The stack

  std::string_view keep(std::string text) { return pickle_.texts_.emplace_back(std::move(text)); }
  Pickled::Parts& parts_of(Pickled& object) {
    if (!object.parts) object.parts = &pickle_.parts_.emplace_back();
    return *object.parts;
  }

  bool push(Kind kind, int64_t integer) {
    stack_.push_back(&pickle_.objects_.emplace_back(Pickled{kind, integer}));
    return true;
  }
  bool push(Kind kind, Pickled::Parts parts, int64_t integer = 0) {
    push(kind, integer);
    parts_of(top()) = std::move(parts);
    return true;
  }
  bool push_again(Pickled* object) { return ++recalled_, stack_.push_back(object), true; }
  bool push_counted(uint64_t count) {
    const auto start = static_cast<int64_t>(in_.position());
    return push(Kind::Text, {.text = keep(in_.take(count))}, start);
  }

  // Little-endian two's complement.
  bool push_long(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t)) return push(Kind::BigInt, 0);
    int64_t value = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
    bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
    return push(Kind::Int, value);
  }

  std::string_view global(std::string_view module, std::string_view name) {
    return keep(std::string(module.substr(0, kMaxNameBytes)).append(".").append(name.substr(0, kMaxNameBytes)));
  }
  std::string_view read_global() {
    const std::string module = in_.line();
    return global(module, in_.line());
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
  Objects pop_several(size_t count) {
    require(count <= depth());
    Objects objects(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return objects;
  }
  Objects pop_to_mark() {
    require(!marks_.empty());
    Objects objects = pop_several(depth());
    marks_.pop_back();
    return objects;
  }

  bool extend(const Objects& items, Kind kind) {
    Pickled& container = top();
    Objects& held = parts_of(container).items;
    held.insert(held.end(), items.begin(), items.end());
    if (container.kind == Kind::Call) container.integer = kind == Kind::Dict;
    return (container.kind == kind || container.kind == Kind::Call) && (kind == Kind::List || items.size() % 2 == 0);
  }

  // Picklers number their objects in order, so a small pickle has no use for a large index.
  bool remember(size_t index) {
    require(index <= std::min<size_t>(pickle_.objects_.size() + UINT16_MAX, kMaxObjects));
    memo_.resize(std::max(memo_.size(), index + 1));
    memo_[index] = &top();
    return true;
  }
  bool recall(size_t index) { return index < memo_.size() && memo_[index] && push_again(memo_[index]); }

  Pickle& pickle_;
  const Source& source_;
  Cursor& in_;
  std::vector<Pickled*> stack_, memo_;
  std::vector<size_t> marks_;
  size_t recalled_ = 0;
};

Pickle::Pickle(const Source& source, uint64_t& position) {
  Cursor in(source, position);
  root_ = Parser(*this, source, in).run();
  size_ = in.position() - position;
  position = in.position();
}

}  // namespace pullback::serialize::detail
