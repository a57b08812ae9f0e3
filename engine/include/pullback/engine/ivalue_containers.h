#pragma once

/// \file
/// The lists, dicts and tuples that an `IValue` holds. As in libtorch, each is a handle: its copies share the items.

#include <initializer_list>
#include <utility>

#include "pullback/engine/ivalue.h"

#pragma GCC visibility push(default)
namespace pullback {

namespace ivalue {
struct TupleElements : std::vector<IValue> {
  std::vector<IValue> vec() const;
};
}  // namespace ivalue

namespace detail {

/// What the three containers share. Only a dict has keys.
class IValueItems {
 public:
  size_t size() const { return elements.size(); }
  /// Throws for an index that is out of range.
  IValue& at(size_t index);
  const IValue& key(size_t index) const;
  /// The key's index, or `size()`.
  size_t find(const IValue& key) const;
  /// Throws for a key that is absent.
  IValue& value_of(const IValue& key);
  /// Returns the key's index, and whether it is new.
  std::pair<size_t, bool> insert(const IValue& key, IValue value, bool replaces);
  void push_back(IValue value);
  void erase(size_t index);
  void clear();

  ivalue::TupleElements elements;

 private:
  friend class pullback::IValue;
  struct Whole;
  static std::string fingerprint(const IValue& key);
};

/// Yields `Container::item(items, index)`, by value.
template <class Container, class Item>
class IValueIterator {
 public:
  using iterator_category = std::input_iterator_tag;
  using value_type = Item;
  using difference_type = std::ptrdiff_t;
  using reference = const Item;
  struct pointer {
    const Item* operator->() const { return &item; }
    Item item;
  };

  IValueIterator() = default;
  IValueIterator(IValueItems& items, size_t index) : items_(&items), index_(index) {}
  reference operator*() const { return Container::item(*items_, index_); }
  pointer operator->() const { return {**this}; }
  IValueIterator& operator++() { return ++index_, *this; }
  IValueIterator operator++(int) { return {*items_, index_++}; }
  bool operator==(const IValueIterator&) const = default;

 private:
  IValueItems* items_ = nullptr;
  size_t index_ = 0;
};

/// Stands where libtorch wants a TorchScript type for a generic container. Nothing here needs one.
struct AnyType {
  static AnyType get() { return {}; }
};

}  // namespace detail

/// A list of `T`s. Reading an item gives a copy of it; `set` replaces one.
template <class T>
class List {
 public:
  using value_type = T;
  using iterator = detail::IValueIterator<List, T>;

  List() : held_(std::vector<T>()) {}
  explicit List(detail::AnyType) : List() {}
  List(std::initializer_list<T> items) : held_(std::vector<T>(items)) {}
  explicit List(ArrayRef<T> items) : held_(std::vector<T>(items.begin(), items.end())) {}
  List(const List&) = default;
  List& operator=(const List&) = default;

  size_t size() const { return held_.items().size(); }
  bool empty() const { return size() == 0; }
  T get(size_t index) const { return item(held_.items(), index); }
  const T operator[](size_t index) const { return get(index); }
  iterator begin() const { return {held_.items(), 0}; }
  iterator end() const { return {held_.items(), size()}; }
  std::vector<T> vec() const { return held_.template to<std::vector<T>>(); }
  List copy() const { return sharing(vec()); }

  void set(size_t index, const T& value) const { held_.items().at(index) = value; }
  void push_back(const T& value) const { held_.items().push_back(value); }
  template <class... Arguments>
  void emplace_back(Arguments&&... arguments) const {
    push_back(T(std::forward<Arguments>(arguments)...));
  }
  void pop_back() const { held_.items().erase(size() - 1); }
  void reserve(size_t count) const { held_.items().elements.reserve(count); }
  void clear() const { held_.items().clear(); }

 private:
  friend class IValue;
  friend iterator;
  static T item(detail::IValueItems& items, size_t index) { return items.at(index).template to<T>(); }
  static List sharing(const IValue& value) {
    List list;
    list.held_ = value.expect(value.isList(), "a list");
    return list;
  }

  IValue held_;
};

/// A map that keeps its order. A key is None, a number, a string, a tensor (by identity), or a tuple of those.
template <class Key, class Value>
class Dict {
 public:
  class Entry {
   public:
    Entry(detail::IValueItems& items, size_t index) : items_(&items), index_(index) {}
    decltype(auto) key() const { return view<Key>(items_->key(index_)); }
    decltype(auto) value() const { return view<Value>(items_->at(index_)); }
    void setValue(const Value& value) const { items_->at(index_) = value; }

   private:
    detail::IValueItems* items_;
    size_t index_;
  };
  using key_type = Key;
  using mapped_type = Value;
  using iterator = detail::IValueIterator<Dict, Entry>;

  Dict() : held_(IValue::Tag::Dict, {}) {}
  Dict(detail::AnyType, detail::AnyType) : Dict() {}
  Dict(const Dict&) = default;
  Dict& operator=(const Dict&) = default;

  size_t size() const { return held_.items().size(); }
  bool empty() const { return size() == 0; }
  bool contains(const Key& key) const { return find(key) != end(); }
  /// Throws for a key that is absent.
  Value at(const Key& key) const { return held_.items().value_of(key).template to<Value>(); }
  iterator find(const Key& key) const { return {held_.items(), held_.items().find(key)}; }
  iterator begin() const { return {held_.items(), 0}; }
  iterator end() const { return {held_.items(), size()}; }
  Dict copy() const {
    Dict other;
    for (const Entry& entry : *this) other.insert(entry.key(), entry.value());
    return other;
  }

  /// Keeps the value of a key that is already there.
  std::pair<iterator, bool> insert(const Key& key, const Value& value) const { return put(key, value, false); }
  std::pair<iterator, bool> insert_or_assign(const Key& key, const Value& value) const { return put(key, value, true); }
  size_t erase(const Key& key) const { return contains(key) ? held_.items().erase(held_.items().find(key)), 1 : 0; }
  void reserve(size_t count) const { held_.items().elements.reserve(count); }
  void clear() const { held_.items().clear(); }

 private:
  friend class IValue;
  friend iterator;
  static Entry item(detail::IValueItems& items, size_t index) { return {items, index}; }
  // A reference where there can be one, so that `entry.key().toStringRef()` outlives its expression.
  template <class T>
  static decltype(auto) view(const IValue& value) {
    if constexpr (std::is_same_v<T, IValue>)
      return value;
    else if constexpr (std::is_same_v<T, std::string>)
      return value.toStringRef();
    else if constexpr (std::is_same_v<T, Tensor>)
      return value.toTensor();
    else
      return value.template to<T>();
  }
  static Dict sharing(const IValue& value) {
    Dict dict;
    dict.held_ = value.expect(value.isGenericDict(), "a dict");
    return dict;
  }
  std::pair<iterator, bool> put(const IValue& key, IValue value, bool replaces) const {
    const auto [index, is_new] = held_.items().insert(key, std::move(value), replaces);
    return {iterator(held_.items(), index), is_new};
  }

  IValue held_;
};

/// libtorch holds tuples by pointer, so both `tuple->elements()` and `tuple.elements()` work.
class ivalue::Tuple {
 public:
  static Tuple create(std::vector<IValue> elements);
  static Tuple create(std::initializer_list<IValue> elements);
  template <class... T>
  static Tuple create(const T&... elements) {
    return create(IValue::gather<IValue>(elements...));
  }

  const TupleElements& elements() const { return held_.items().elements; }
  size_t size() const { return elements().size(); }
  const Tuple* operator->() const { return this; }
  const Tuple& operator*() const { return *this; }

 private:
  friend class pullback::IValue;
  static Tuple sharing(const IValue& value);

  IValue held_;
};

namespace impl {
using GenericList = List<IValue>;
using GenericDict = Dict<IValue, IValue>;

/// These share the items, whose types are checked as they are read.
template <class T>
List<T> toTypedList(const GenericList& list) {
  return IValue(list).to<List<T>>();
}
template <class Key, class Value>
Dict<Key, Value> toTypedDict(const GenericDict& dict) {
  return IValue(dict).to<Dict<Key, Value>>();
}
}  // namespace impl

}  // namespace pullback
#pragma GCC visibility pop
