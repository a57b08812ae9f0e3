#include "io/entries.h"

#include <algorithm>

#include "io/rollback.h"
#include "pullback/engine/internal/op.h"

namespace pullback::serialize::detail {

Grouping grouping_numbered(int64_t number) {
  return number > 0 && number <= static_cast<int>(Grouping::Archive) ? static_cast<Grouping>(number) : Grouping::Plain;
}

std::string describe(const Value& value) {
  switch (value.kind) {
    case Kind::Group:
      return "a group of entries";
    case Kind::None:
      return "None";
    case Kind::Bool:
      return value.integer ? "true" : "false";
    case Kind::Int:
      return message("the number {}", value.integer);
    case Kind::Real:
      return message("the number {}", value.real);
    case Kind::Text:
      return "the string " + in_quotes(value.text);
    case Kind::Ints:
    case Kind::Reals:
      return message("a list of {} numbers", value.integers.size() + value.reals.size());
    case Kind::Tensor:
      return message("{} {}", value.tensor.geometry().dtype(), value.tensor.geometry().sizes());
    case Kind::Unreadable:
      break;
  }
  return value.text;
}

Value value_of(const Tensor& tensor) {
  return tensor.defined() ? Value{.kind = Kind::Tensor, .tensor = StoredTensor(tensor)} : Value();
}

Value value_of(StoredTensor tensor) {
  if (tensor.overflows()) return {.kind = Kind::Unreadable, .text = "uint64 data beyond the range of int64"};
  return {.kind = Kind::Tensor, .tensor = std::move(tensor)};
}

bool Entries::put(const std::string& key, Value value) {
  const auto [position, is_new] = positions_.emplace(key, entries_.size());
  if (is_new) entries_.emplace_back().key = key;
  entries_[position->second].value = std::move(value);
  return is_new;
}

void Entries::add_from(const Source& source, const std::string& key, Value value) {
  if (entries_.size() >= kMaxEntries) source.refuse("is over the limit of {} entries.", kMaxEntries);
  if (!put(key, std::move(value))) source.refuse("has two entries named {}.", in_quotes(key));
}

void Entries::erase_under(const std::string& prefix) {
  for (auto next = positions_.lower_bound(prefix); next != positions_.end() && next->first.starts_with(prefix);) {
    entries_[next->second] = {};
    next = positions_.erase(next);
  }
}

Entry* Entries::find(const std::string& key) {
  const auto found = positions_.find(key);
  return found == positions_.end() ? nullptr : &entries_[found->second];
}

bool Entries::any_under(const std::string& prefix) const {
  const auto first = positions_.lower_bound(prefix);
  return first != positions_.end() && first->first.starts_with(prefix);
}

std::vector<Entry*> Entries::under(const std::string& prefix) {
  std::vector<Entry*> found;
  for (auto next = positions_.lower_bound(prefix); next != positions_.end() && next->first.starts_with(prefix); ++next)
    found.push_back(&entries_[next->second]);
  std::sort(found.begin(), found.end());
  return found;
}

const Value* OpenFile::take(const std::string& key) {
  Entry* entry = entries.find(key);
  if (!entry) return nullptr;
  entry->used = true;
  return &entry->value;
}

const Value& OpenFile::require(const std::string& key) {
  const Value* value = take(key);
  if (value) return *value;
  refuse_if_opaque(key);
  source->refuse("has no entry {}. {}", in_quotes(key), summary());
}

void OpenFile::refuse_if_opaque(const std::string& key) {
  for (size_t end = key.size(); end != 0 && end != std::string::npos; end = key.rfind('.', end - 1))
    if (const Entry* entry = entries.find(key.substr(0, end)); entry && entry->value.kind == Kind::Unreadable)
      source->refuse("holds {} as {}. Only tensors and plain data are read.", entry->value, in_quotes(entry->key));
}

void OpenFile::refuse_kind(const std::string& key, const char* wanted) {
  source->refuse("holds {} as {}, where {} is needed.", require(key), in_quotes(key), wanted);
}

std::string OpenFile::summary() {
  constexpr size_t kShown = 5;
  std::string listed;
  size_t count = 0;
  for (const Entry* entry : entries.under(""))
    if (entry->value.kind != Kind::Group && count++ < kShown) listed += (count > 1 ? ", " : "") + in_quotes(entry->key);
  if (count == 0) return "It is empty.";
  return message("It holds {}{}.", listed, count > kShown ? message(" and {} more", count - kShown) : "");
}

Tensor OpenFile::load_for(const Tensor& target, const std::string& key) {
  const Value& value = require(key);
  if (value.kind == Kind::None) return {};
  if (value.kind != Kind::Tensor) refuse_kind(key, "a tensor");
  const bool is_floating = isDifferentiableType(value.tensor.geometry().dtype());
  if (!is_floating && target.defined() && target.requires_grad()) refuse_kind(key, "a floating tensor");
  source->check_unchanged();
  Tensor loaded = value.tensor.load();
  if (options.device() || target.defined()) loaded = loaded.to(options.device() ? *options.device() : target.device());
  if (is_floating && value.tensor.requires_grad) loaded.set_requires_grad(true);
  return loaded;
}

void assign(Tensor& target, const Tensor& loaded) {
  if (Rollback* rollback = Rollback::current(); rollback && target.defined()) rollback->keep_memory(target);
  if (target.defined() && loaded.defined() && target.is_leaf())
    target.set_data(loaded.detach());
  else
    target = loaded;
}

}  // namespace pullback::serialize::detail
