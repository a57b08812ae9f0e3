#pragma once

/// \file
/// `OrderedDict`, in which modules list their parts.

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "pullback/core/array_ref.h"
#include "pullback/core/function_ref.h"

#pragma GCC visibility push(default)
namespace pullback {
namespace detail {

/// Finds a position in a list from its key's hash. One class serves every dictionary, which keeps them quick to
/// compile.
class HashIndex {
 public:
  static constexpr size_t kAbsent = ~size_t{0};

  size_t find(size_t hash, FunctionRef<bool(size_t position)> matches) const;
  /// Allocates all that the next `append` needs, so that the index and its list never differ after a failure.
  void make_room();
  void append(size_t hash) noexcept;
  void erase(size_t position) noexcept;
  void clear();

 private:
  void link(size_t position);
  void rebuild(size_t bucket_count);

  std::vector<size_t> hashes_;   // By position.
  std::vector<size_t> buckets_;  // Positions, probed linearly; at most half full.
};

[[noreturn]] void throw_bad_key(const std::string& description, std::string_view key, const char* problem);

}  // namespace detail

/// A map that keeps its items in the order of their insertion.
template <class Key, class Value>
class OrderedDict {
 public:
  /// A key, which must not be changed, and its value. `*` and `->` reach the value.
  struct Item : std::pair<Key, Value> {
    Item(Key key, Value value) : std::pair<Key, Value>(std::move(key), std::move(value)) {}

    const Key& key() const noexcept { return this->first; }
    Value& value() noexcept { return this->second; }
    const Value& value() const noexcept { return this->second; }
    Value& operator*() { return value(); }
    const Value& operator*() const { return value(); }
    Value* operator->() { return &value(); }
    const Value* operator->() const { return &value(); }
    const std::pair<Key, Value>& pair() const noexcept { return *this; }
  };
  using Iterator = typename std::vector<Item>::iterator;
  using ConstIterator = typename std::vector<Item>::const_iterator;

  /// `key_description` names the keys in errors.
  explicit OrderedDict(std::string key_description = "Key") : key_description_(std::move(key_description)) {}
  OrderedDict(std::initializer_list<Item> items) : OrderedDict() {
    for (const Item& item : items) insert(item.key(), item.value());
  }

  Iterator begin() { return items_.begin(); }
  Iterator end() { return items_.end(); }
  ConstIterator begin() const { return items_.begin(); }
  ConstIterator end() const { return items_.end(); }
  size_t size() const noexcept { return items_.size(); }
  bool is_empty() const noexcept { return items_.empty(); }
  const std::string& key_description() const noexcept { return key_description_; }

  /// These throw if there is no such item.
  Item& operator[](size_t position) { return items_[checked(position)]; }
  const Item& operator[](size_t position) const { return items_[checked(position)]; }
  Value& operator[](const Key& key) { return *items_[required(key)]; }
  const Value& operator[](const Key& key) const { return *items_[required(key)]; }
  Value& at(const Key& key) { return (*this)[key]; }
  const Value& at(const Key& key) const { return (*this)[key]; }
  Item& front() { return items_[checked(0)]; }
  const Item& front() const { return items_[checked(0)]; }
  Item& back() { return items_[checked(size() - 1)]; }
  const Item& back() const { return items_[checked(size() - 1)]; }

  bool contains(const Key& key) const noexcept { return position_of(key) != detail::HashIndex::kAbsent; }
  /// Null if there is no such key.
  Value* find(const Key& key) noexcept { return const_cast<Value*>(std::as_const(*this).find(key)); }
  const Value* find(const Key& key) const noexcept {
    const size_t position = position_of(key);
    return position == detail::HashIndex::kAbsent ? nullptr : &items_[position].value();
  }

  /// Throws if the key is taken.
  Value& insert(Key key, Value value) {
    if (contains(key)) refuse(key, "is already defined");
    const size_t hash = std::hash<Key>()(key);
    index_.make_room();
    Item& item = items_.emplace_back(std::move(key), std::move(value));
    index_.append(hash);
    return item.value();
  }
  template <class Source>
  requires(!std::is_convertible_v<Source, Value>) Value& insert(Key key, Source&& source) {
    return insert(std::move(key), Value(std::forward<Source>(source)));
  }
  /// Lets `alias`, which must be new, find the item at `position` too. Only look-ups see it.
  void add_alias(Key alias, size_t position) { aliases_.emplace_back(std::move(alias), checked(position)); }
  /// Inserts `other`'s items. Throws at a key that is taken.
  void update(const OrderedDict& other) {
    for (const Item& item : other) insert(item.key(), item.value());
  }
  void erase(const Key& key) {
    const size_t position = required(key);
    items_.erase(items_.begin() + position);
    index_.erase(position);
    std::erase_if(aliases_, [&](const auto& alias) { return alias.second == position; });
    for (auto& alias : aliases_) alias.second -= alias.second > position;
  }
  void clear() {
    items_.clear();
    index_.clear();
    aliases_.clear();
  }
  void reserve(size_t capacity) { items_.reserve(capacity); }

  const std::vector<Item>& items() const noexcept { return items_; }
  std::vector<Key> keys() const {
    return collect<Key>([](const Item& item) { return item.key(); });
  }
  std::vector<Value> values() const {
    return collect<Value>([](const Item& item) { return item.value(); });
  }
  std::vector<std::pair<Key, Value>> pairs() const {
    return collect<std::pair<Key, Value>>([](const Item& item) { return item.pair(); });
  }

  bool operator==(const OrderedDict& other) const { return pairs() == other.pairs(); }

 private:
  size_t position_of(const Key& key) const {
    const size_t found = index_.find(std::hash<Key>()(key), [&](size_t at) { return items_[at].key() == key; });
    if (found == detail::HashIndex::kAbsent)
      for (const auto& [alias, position] : aliases_)
        if (alias == key) return position;
    return found;
  }
  size_t required(const Key& key) const {
    const size_t position = position_of(key);
    if (position == detail::HashIndex::kAbsent) refuse(key, "is not defined");
    return position;
  }
  size_t checked(size_t position) const {
    if (position >= size()) detail::throw_out_of_range("OrderedDict", position, size());
    return position;
  }
  [[noreturn]] void refuse(const Key& key, const char* problem) const {
    if constexpr (std::is_convertible_v<const Key&, std::string_view>)
      detail::throw_bad_key(key_description_, key, problem);
    else if constexpr (std::is_arithmetic_v<Key>)
      detail::throw_bad_key(key_description_, std::to_string(key), problem);
    else
      detail::throw_bad_key(key_description_, "?", problem);
  }
  template <class Part, class Select>
  std::vector<Part> collect(Select select) const {
    std::vector<Part> parts;
    parts.reserve(size());
    for (const Item& item : items_) parts.push_back(select(item));
    return parts;
  }

  std::vector<Item> items_;
  detail::HashIndex index_;
  std::vector<std::pair<Key, size_t>> aliases_;
  std::string key_description_;
};

}  // namespace pullback
#pragma GCC visibility pop
