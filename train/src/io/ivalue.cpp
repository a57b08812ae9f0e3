// An IValue as entries: a container is a group, unless it is a list of numbers.

#include <algorithm>
#include <charconv>

#include "io/entries.h"
#include "pullback/core/assertions.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/ivalue_containers.h"

namespace pullback::serialize {
namespace {

using detail::Entries;
using detail::Grouping;
using detail::in_quotes;
using detail::Kind;
using detail::kMaxNesting;
using detail::Value;

Value entry_for(const std::string& key, const IValue& value) {
  if (value.isNone()) return {};
  if (value.isBool() || value.isInt())
    return {.kind = value.isBool() ? Kind::Bool : Kind::Int, .integer = value.toInt()};
  if (value.isDouble()) return {.kind = Kind::Real, .real = value.toDouble()};
  if (value.isString()) return {.kind = Kind::Text, .text = value.toStringRef()};
  if (value.isTensor()) return detail::value_of(value.toTensor());
  if (value.isGenericDict()) {
    const impl::GenericDict dict = value.toGenericDict();
    const bool has_integers = !dict.empty() && dict.begin()->key().isInt();
    for (const auto& entry : dict)
      PULLBACK_CHECK(has_integers ? entry.key().isInt() : entry.key().isString(), TypeError,
                     "the keys of {} must be all strings or all integers, but one is {}.", in_quotes(key),
                     entry.key().tagKind());
    return {.kind = Kind::Group, .grouping = has_integers ? Grouping::IntegerDict : Grouping::Dict};
  }
  PULLBACK_CHECK(value.isList() || value.isTuple(), TypeError,
                 "{} is {}, which an archive does not hold. Write a device or a dtype as a string.", in_quotes(key),
                 value.tagKind());
  if (value.isTensorList()) return {.kind = Kind::Group};
  const IValue list = value.isList() ? value : IValue(value.toListRef().vec());
  const Grouping grouping = value.isTuple() ? Grouping::Tuple : Grouping::Plain;
  if (list.isIntList()) return {.kind = Kind::Ints, .integers = list.toIntVector(), .grouping = grouping};
  if (list.isDoubleList()) return {.kind = Kind::Reals, .reals = list.toDoubleVector(), .grouping = grouping};
  return {.kind = Kind::Group, .grouping = value.isTuple() ? Grouping::Tuple : Grouping::List};
}

void put(Entries& entries, const std::string& key, const IValue& value, int depth) {
  PULLBACK_CHECK(depth <= kMaxNesting, ValueError, "{} is nested more deeply than the limit of {}, or contains itself.",
                 in_quotes(key), kMaxNesting);
  Value entry = entry_for(key, value);
  const bool is_group = entry.kind == Kind::Group;
  entries.put(key, std::move(entry));
  if (!is_group) return;
  if (!value.isGenericDict()) {
    for (size_t i = 0; const IValue& item : value.toListRef())
      put(entries, message("{}.{}", key, i++), item, depth + 1);
    return;
  }
  const impl::GenericDict dict = value.toGenericDict();
  for (const auto& item : dict) put(entries, message("{}.{}", key, str(item.key())), item.value(), depth + 1);
  for (const auto& item : dict) {
    const std::string name = str(item.key());
    for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1))
      PULLBACK_CHECK(!dict.contains(name.substr(0, dot)) ||
                         entries.find(message("{}.{}", key, name.substr(0, dot)))->value.kind != Kind::Group,
                     ValueError, "in {}, the key {} would be taken for a part of {}.", in_quotes(key), in_quotes(name),
                     in_quotes(name.substr(0, dot)));
  }
}

IValue get(const InputArchive& archive, const std::string& name, int depth) {
  const std::string key = archive.prefix() + name;
  const Value& value = archive.file().require(key);
  if (value.kind == Kind::Tensor) return archive.file().load_for({}, key);
  if (value.kind == Kind::Unreadable || (value.kind == Kind::Group && depth > kMaxNesting))
    return IValue::opaque(message("{} (at {})", value, in_quotes(key)));
  if (value.kind != Kind::Group) return detail::plain_value(value);

  const InputArchive group = archive.nested(name);
  const std::vector<std::string> names = group.keys();
  std::vector<IValue> items;
  bool is_sequence = value.grouping != Grouping::Dict && value.grouping != Grouping::IntegerDict;
  for (const std::string& item : names) {
    is_sequence = is_sequence && item == std::to_string(items.size());
    items.push_back(get(group, item, depth + 1));
  }
  if (is_sequence) return value.grouping == Grouping::Tuple ? IValue(ivalue::Tuple::create(items)) : IValue(items);
  impl::GenericDict dict;
  for (size_t i = 0; i < names.size(); ++i) {
    int64_t number = 0;
    std::from_chars(names[i].data(), names[i].data() + names[i].size(), number);
    const bool is_number = value.grouping == Grouping::IntegerDict && names[i] == std::to_string(number);
    dict.insert(is_number ? IValue(number) : IValue(names[i]), items[i]);
  }
  return dict;
}

}  // namespace

IValue detail::plain_value(const Value& value) {
  if (value.kind == Kind::None) return {};
  if (value.kind == Kind::Bool) return value.integer != 0;
  if (value.kind == Kind::Int) return value.integer;
  if (value.kind == Kind::Real) return value.real;
  if (value.kind == Kind::Text) return value.text;
  const IValue list = value.kind == Kind::Ints ? IValue(value.integers) : IValue(value.reals);
  return value.grouping == Grouping::Tuple ? ivalue::Tuple::create(list.toListRef().vec()) : list;
}

void OutputArchive::write(const std::string& key, const IValue& value) {
  PULLBACK_OP("save");
  Entries added;
  put(added, key, value, 0);
  if (const detail::Entry* earlier = entries_->find(key); earlier && earlier->value.kind == Kind::Group)
    entries_->erase_under(key + ".");
  for (detail::Entry* entry : added.under("")) entries_->put(entry->key, std::move(entry->value));
}

void InputArchive::read(const std::string& key, IValue& value) {
  PULLBACK_OP("load");
  if (file_->require(prefix_ + key).kind == Kind::Unreadable) file_->refuse_if_opaque(prefix_ + key);
  value = get(*this, key, 0);
}

bool InputArchive::try_read(const std::string& key, IValue& value) {
  PULLBACK_OP("load");
  if (!file_->entries.find(prefix_ + key)) return false;
  read(key, value);
  return true;
}

}  // namespace pullback::serialize
