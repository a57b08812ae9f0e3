#include "pullback/engine/ivalue.h"

#include "io/field_type.h"
#include "pullback/engine/internal/op.h"

namespace pullback::serialize {
namespace {

using detail::Kind;

// An IValue has no test for some of its kinds.
template <class T>
std::optional<T> if_it_holds(const IValue& value, T (IValue::*get)() const) {
  try {
    return (value.*get)();
  } catch (const TypeError&) {
    return std::nullopt;
  }
}

}  // namespace

void OutputArchive::write(const std::string& key, const IValue& value) {
  PULLBACK_OP("save");
  const auto put = [&](auto held) { field_type<decltype(held)>().write(*entries_, key, &held); };
  if (value.isNone()) return put(Tensor());
  if (value.isBool()) return put(value.toBool());
  if (value.isInt()) return put(value.toInt());
  if (value.isDouble()) return put(value.toDouble());
  if (value.isString()) return put(value.toStringRef());
  if (value.isTensor()) return put(value.toTensor());
  if (value.isIntList()) return put(value.toIntVector());
  if (const auto reals = if_it_holds(value, &IValue::toDoubleVector)) return put(*reals);
  if (const auto tensors = if_it_holds(value, &IValue::toTensorVector)) return put(*tensors);
  fail<TypeError>("{} must be a number, a string, a tensor or a list. Write a device or a dtype as a string.",
                  detail::in_quotes(key));
}

void InputArchive::read(const std::string& key, IValue& value) {
  PULLBACK_OP("load");
  const auto get = [&](auto held) {
    field_type<decltype(held)>().stage(*file_, prefix_ + key, &held)();
    value = std::move(held);
  };
  switch (file_->require(prefix_ + key).kind) {
    case Kind::None:
      value = {};
      return;
    case Kind::Bool:
      return get(bool());
    case Kind::Int:
      return get(int64_t());
    case Kind::Real:
      return get(double());
    case Kind::Text:
      return get(std::string());
    case Kind::Ints:
      return get(std::vector<int64_t>());
    case Kind::Reals:
      return get(std::vector<double>());
    case Kind::Tensor:
      return get(Tensor());
    case Kind::Group:
      if (!file_->entries.any_under(prefix_ + key + ".") || file_->entries.find(prefix_ + key + ".0"))
        return get(std::vector<Tensor>());
      break;
    case Kind::Unreadable:
      break;
  }
  file_->refuse_kind(prefix_ + key, "a number, a string, a tensor or a list");
}

bool InputArchive::try_read(const std::string& key, IValue& value) {
  PULLBACK_OP("load");
  if (!file_->entries.find(prefix_ + key)) return false;
  read(key, value);
  return true;
}

}  // namespace pullback::serialize
