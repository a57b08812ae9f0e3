#include <algorithm>
#include <unordered_map>

#include "io/python_file.h"

namespace pullback::serialize::detail {
namespace {

using Is = Pickled::Kind;

constexpr uint64_t kEntryBytes = 320;

bool is_exact_double(const Pickled* item) {
  constexpr int64_t kLargest = int64_t{1} << 53;
  return item->kind == Is::Real || (item->kind == Is::Int && item->integer >= -kLargest && item->integer <= kLargest);
}

class Flattener {
 public:
  Flattener(PythonFile& file, Entries& entries) : file_(file), entries_(entries), budget_(file.expansion_limit()) {}

  void add_root() {
    const Pickled& root = file_.pickle().root();
    const std::optional<PythonFile::Contents> contents = file_.contents_of(root);
    if (contents && (contents->items.empty() || survey(root, 0).numbers == Kind::None))
      return add_items("", root, *contents, 0);
    add("0", root, 0);
    if (const Value& value = entries_.find("0")->value; value.kind == Kind::Unreadable) file_.refuse_root(value.text);
  }

 private:
  struct Survey {
    uint64_t bytes = kEntryBytes;
    bool has_tensor = false;
    Kind numbers = Kind::None;  // Ints or Reals, for a list of them.
  };

  Survey survey(const Pickled& object, int depth) {
    const std::optional<PythonFile::Contents> contents = file_.contents_of(object);
    if (!contents) {
      if (PythonFile::is_tensor(object)) return {.has_tensor = true};
      return {kEntryBytes + (object.kind == Is::Call ? object.arguments()[0] : object).text().size()};
    }
    if (depth > kMaxNesting) return {};
    // A container that is met again within itself counts as empty.
    const auto [known, is_new] = surveys_.try_emplace(contents->items.data());
    Survey& result = known->second;
    if (!is_new && !contents->items.empty()) return result;
    Survey sum;
    if (!contents->has_keys()) {
      if (std::ranges::all_of(contents->items, is_exact_double)) sum.numbers = Kind::Reals;
      if (std::ranges::all_of(contents->items, [](auto* item) { return item->kind == Is::Int; }))
        sum.numbers = Kind::Ints;
    }
    if (sum.numbers != Kind::None) sum.bytes += sizeof(double) * contents->items.size();
    for (size_t i = 0; sum.numbers == Kind::None && i < contents->items.size(); ++i) {
      const Survey item = survey(*contents->items[i += contents->has_keys()], depth + 1);
      sum.bytes = std::min(sum.bytes + item.bytes, budget_);
      sum.has_tensor |= item.has_tensor;
    }
    return result = sum;
  }

  void add(const std::string& key, const Pickled& object, int depth) {
    const std::optional<PythonFile::Contents> contents = file_.contents_of(object);
    if (contents && std::ranges::count(path_, &object)) return put_unreadable(key, "a container that contains itself");
    if (contents && depth >= kMaxNesting)
      return put_unreadable(key, message("a container nested more deeply than the limit of {}", kMaxNesting));
    const Survey found = survey(object, depth);
    // What holds no tensor may use only half of the budget, so that it never keeps the weights out.
    if (!found.has_tensor && found.bytes > 2 * kEntryBytes && spent_ + found.bytes > budget_ / 2)
      return put_unreadable(key, "plain data over the limit on a file's names and values");
    if (!contents) return put(key, file_.value_of(key, object));

    Value value{.kind = found.numbers == Kind::None ? Kind::Group : found.numbers, .grouping = contents->grouping};
    bool has_integer_keys = contents->grouping == Grouping::Dict && !contents->items.empty();
    for (size_t i = 0; i < contents->items.size(); ++i) {
      const Pickled& item = *contents->items[i];
      if (value.kind == Kind::Ints) value.integers.push_back(item.integer);
      if (value.kind == Kind::Reals)
        value.reals.push_back(item.kind == Is::Int ? static_cast<double>(item.integer) : item.real());
      if (i % 2 == 0 && item.kind != Is::Int) has_integer_keys = false;
    }
    if (has_integer_keys) value.grouping = Grouping::IntegerDict;
    put(key, std::move(value));
    if (found.numbers == Kind::None) add_items(key + ".", object, *contents, depth);
  }

  void add_items(const std::string& prefix, const Pickled& object, const PythonFile::Contents& contents, int depth) {
    path_.push_back(&object);
    for (size_t i = 0, position = 0; i < contents.items.size(); ++i, ++position) {
      const std::string name =
          contents.has_keys() ? file_.name_of(*contents.items[i++], position) : std::to_string(position);
      add(prefix + name, *contents.items[i], depth + 1);
    }
    path_.pop_back();
  }

  void put_unreadable(const std::string& key, std::string text) {
    put(key, {.kind = Kind::Unreadable, .text = std::move(text)});
  }

  void put(const std::string& key, Value value) {
    spent_ += kEntryBytes + 2 * key.size() + value.text.size();
    spent_ += sizeof(double) * (value.integers.size() + value.reals.size());
    if (spent_ > budget_) file_.refuse_expansion();
    // The keys 1 and "1" have one name, as have "a.b" and the "b" within "a".
    if (Entry* earlier = entries_.find(key); !earlier)
      entries_.add_from(file_.source(), key, std::move(value));
    else if (earlier->value.kind != Kind::Group || value.kind != Kind::Group)
      earlier->value = {.kind = Kind::Unreadable, .text = "two different values"};
  }

  PythonFile& file_;
  Entries& entries_;
  uint64_t budget_, spent_ = 0;
  std::unordered_map<const void*, Survey> surveys_;
  std::vector<const Pickled*> path_;
};

}  // namespace

void flatten(PythonFile& file, Entries& entries) { Flattener(file, entries).add_root(); }

}  // namespace pullback::serialize::detail
