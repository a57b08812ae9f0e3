#include "pullback/engine/ivalue.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <ostream>
#include <unordered_map>

#include "pullback/core/assertions.h"
#include "pullback/core/internal/check.h"
#include "pullback/engine/ivalue_containers.h"

namespace pullback {

using detail::IValueItems;

namespace {

using SharedItems = std::shared_ptr<IValueItems>;
// So that `dict.at(key).toStringRef()` lives as long as the dict.
using SharedString = std::shared_ptr<const std::string>;

// A list can be put into itself.
constexpr int kMaxDepth = 64;

template <class T>
const T& held(const std::any& value) {
  return *std::any_cast<T>(&value);
}

template <class T>
std::vector<IValue> boxed(const std::vector<T>& values) {
  return {values.begin(), values.end()};
}

}  // namespace

// Every IValueItems is one of these. The rest is kept out of the header, which every program parses.
struct IValueItems::Whole : IValueItems {
  static Whole& of(IValueItems& items) { return static_cast<Whole&>(items); }
  static const Whole& of(const IValueItems& items) { return static_cast<const Whole&>(items); }

  std::vector<IValue> keys;
  std::unordered_map<std::string, size_t> index_of;  // By fingerprint.
  IValue::Tag element = IValue::Tag::None;           // What an empty list is a list of, if that is known.
  std::vector<int64_t> integers;                     // What toIntList refers to.
  std::mutex integers_mutex;
};

std::string IValueItems::fingerprint(const IValue& key) {
  if (key.isNone()) return "n";
  if (key.isDouble()) return message("d{}", key.toDouble() + 0.0);
  if (key.isScalar()) return message("i{}", key.toInt());
  if (key.isString()) return message("s{}", key.toStringRef());
  if (key.isTensor()) return message("t{}", reinterpret_cast<uintptr_t>(key.toTensor().unsafeGetTensorImpl()));
  PULLBACK_CHECK(key.isTuple(), TypeError, "a dict's key must be a number, a string, a tensor or a tuple, not {}.",
                 key.tagKind());
  std::string whole = "(";
  for (const IValue& item : key.toListRef()) {
    const std::string part = fingerprint(item);
    whole += message("{}:{}", part.size(), part);
  }
  return whole;
}

IValue& IValueItems::at(size_t index) {
  PULLBACK_CHECK(index < size(), IndexError, "the index {} is out of range for {} items.", static_cast<int64_t>(index),
                 size());
  return elements[index];
}

const IValue& IValueItems::key(size_t index) const {
  PULLBACK_CHECK(index < size(), IndexError, "the dict has no entry there: it has {}.", size());
  return Whole::of(*this).keys[index];
}

size_t IValueItems::find(const IValue& key) const {
  const auto& index_of = Whole::of(*this).index_of;
  const auto found = index_of.find(fingerprint(key));
  return found == index_of.end() ? size() : found->second;
}

IValue& IValueItems::value_of(const IValue& key) {
  const size_t index = find(key);
  PULLBACK_CHECK(index < size(), IndexError, "the dict has no key `{}` among its {}.", str(key), size());
  return elements[index];
}

std::pair<size_t, bool> IValueItems::insert(const IValue& key, IValue value, bool replaces) {
  Whole& whole = Whole::of(*this);
  const auto [found, is_new] = whole.index_of.emplace(fingerprint(key), size());
  if (is_new) whole.keys.push_back(key), elements.emplace_back();
  if (is_new || replaces) elements[found->second] = std::move(value);
  return {found->second, is_new};
}

void IValueItems::push_back(IValue value) { elements.push_back(std::move(value)); }

void IValueItems::erase(size_t index) {
  at(index);
  Whole& whole = Whole::of(*this);
  elements.erase(elements.begin() + static_cast<ptrdiff_t>(index));
  if (whole.keys.empty()) return;
  whole.index_of.erase(fingerprint(whole.keys[index]));
  whole.keys.erase(whole.keys.begin() + static_cast<ptrdiff_t>(index));
  for (auto& entry : whole.index_of) entry.second -= entry.second > index;
}

void IValueItems::clear() { elements.clear(), Whole::of(*this).keys.clear(), Whole::of(*this).index_of.clear(); }

std::vector<IValue> ivalue::TupleElements::vec() const { return *this; }

ivalue::Tuple ivalue::Tuple::create(std::vector<IValue> elements) {
  return sharing({IValue::Tag::Tuple, std::move(elements)});
}
ivalue::Tuple ivalue::Tuple::create(std::initializer_list<IValue> elements) {
  return create(std::vector<IValue>(elements));
}

ivalue::Tuple ivalue::Tuple::sharing(const IValue& value) {
  Tuple tuple;
  tuple.held_ = value.expect(value.isTuple(), "a tuple");
  return tuple;
}

IValue::IValue(const Scalar& value)
    : value_(value.isFloatingPoint() ? std::any(value.toDouble()) : std::any(value.toLong())),
      tag_(value.isBoolean()         ? Tag::Bool
           : value.isFloatingPoint() ? Tag::Double
                                     : Tag::Int) {}
IValue::IValue(std::string value) : value_(std::make_shared<const std::string>(std::move(value))), tag_(Tag::String) {}
IValue::IValue(Tensor value) : value_(std::move(value)), tag_(Tag::Tensor) {}
IValue::IValue(ScalarType value) : value_(value), tag_(Tag::Dtype) {}
IValue::IValue(Device value) : value_(value), tag_(Tag::Device) {}
IValue::IValue(std::vector<int64_t> value) : IValue(Tag::List, boxed(value), Tag::Int) {
  IValueItems::Whole::of(items()).integers = std::move(value);
}
IValue::IValue(const std::vector<double>& value) : IValue(Tag::List, boxed(value), Tag::Double) {}
IValue::IValue(const std::vector<Tensor>& value) : IValue(Tag::List, boxed(value), Tag::Tensor) {}
IValue::IValue(const ivalue::Tuple& value) : IValue(value.held_) {}

IValue::IValue(Tag container, std::vector<IValue> elements, Tag element) : tag_(container) {
  auto whole = std::make_shared<IValueItems::Whole>();
  whole->elements.swap(elements);
  whole->element = element;
  value_ = SharedItems(std::move(whole));
}

IValue IValue::opaque(std::string description) {
  IValue value(std::move(description));
  value.tag_ = Tag::Opaque;
  return value;
}

std::string IValue::tagKind() const {
  constexpr const char* kNames[] = {"nothing", "a bool",   "an integer", "a double", "a string", "a tensor",
                                    "a dtype", "a device", "a list",     "a tuple",  "a dict"};
  return isOpaque() ? *held<SharedString>(value_) : kNames[static_cast<int>(tag_)];
}

const IValue& IValue::expect(bool holds, const char* wanted) const {
  PULLBACK_CHECK(holds, TypeError, "this IValue holds {}, not {}.{}",
                 isDouble() ? message("the double {}", toDouble()) : tagKind(), wanted,
                 isOpaque() ? "" : " If it is in saved_data, check the key against the one that forward set.");
  return *this;
}

IValueItems& IValue::items() const { return *held<SharedItems>(value_); }

bool IValue::is_list_of(Tag element) const {
  if (!isList()) return false;
  const auto& whole = IValueItems::Whole::of(items());
  if (whole.elements.empty()) return whole.element == element || whole.element == Tag::None;
  return std::ranges::all_of(whole.elements, [&](const IValue& item) { return item.tag_ == element; });
}

Scalar IValue::toScalar() const {
  if (isDouble()) return held<double>(value_);
  const int64_t integer = held<int64_t>(expect(isScalar(), "a number").value_);
  return isBool() ? Scalar(integer != 0) : Scalar(integer);
}
bool IValue::toBool() const { return expect(isScalar(), "a bool").toScalar().toBool(); }
int64_t IValue::toInt() const { return held<int64_t>(expect(isInt() || isBool(), "an integer").value_); }
double IValue::toDouble() const { return expect(isScalar(), "a double").toScalar().toDouble(); }
const std::string& IValue::toStringRef() const { return *held<SharedString>(expect(isString(), "a string").value_); }
const Tensor& IValue::toTensor() const& { return held<Tensor>(expect(isTensor(), "a tensor").value_); }
ScalarType IValue::toScalarType() const { return held<ScalarType>(expect(isScalarType(), "a dtype").value_); }
Device IValue::toDevice() const { return held<Device>(expect(isDevice(), "a device").value_); }

ArrayRef<IValue> IValue::toListRef() const {
  const std::vector<IValue>& elements = expect(isList() || isTuple(), "a list").items().elements;
  return elements;
}

ArrayRef<IValue> IValue::exactly(size_t count) const {
  const ArrayRef<IValue> elements = toListRef();
  PULLBACK_CHECK(elements.size() == count, TypeError, "this IValue holds {} items, not {}.", elements.size(), count);
  return elements;
}

std::vector<int64_t> IValue::toIntVector() const { return to<std::vector<int64_t>>(); }
std::vector<double> IValue::toDoubleVector() const { return to<std::vector<double>>(); }

IntArrayRef IValue::toIntList() const {
  std::vector<int64_t> integers = toIntVector();
  auto& whole = IValueItems::Whole::of(items());
  const std::lock_guard lock(whole.integers_mutex);
  // An earlier result stays valid until the list changes.
  if (whole.integers != integers) whole.integers = std::move(integers);
  return whole.integers;
}

// Files keep an undefined tensor as None.
std::vector<Tensor> IValue::toTensorVector() const {
  std::vector<Tensor> tensors;
  for (const IValue& item : toListRef()) tensors.push_back(item.isNone() ? Tensor() : item.toTensor());
  return tensors;
}

List<IValue> IValue::toList() const { return to<List<IValue>>(); }
List<double> IValue::toDoubleList() const { return to<List<double>>(); }
List<Tensor> IValue::toTensorList() const { return to<List<Tensor>>(); }
ivalue::Tuple IValue::toTuple() const { return to<ivalue::Tuple>(); }
ivalue::Tuple IValue::toTupleRef() const { return toTuple(); }
Dict<IValue, IValue> IValue::toGenericDict() const { return to<Dict<IValue, IValue>>(); }

bool IValue::equals(const IValue& other, int depth) const {
  if (isScalar() && other.isScalar()) return toScalar().equal(other.toScalar());
  if (tag_ != other.tag_ || isOpaque()) return false;
  if (isNone()) return true;
  if (isString()) return toStringRef() == other.toStringRef();
  if (isScalarType()) return toScalarType() == other.toScalarType();
  if (isDevice()) return toDevice() == other.toDevice();
  if (isTensor()) {
    PULLBACK_CHECK(toTensor().is_same(other.toTensor()), TypeError,
                   "== does not compare the tensors in IValues. Use toTensor().equal().");
    return true;
  }
  PULLBACK_CHECK(depth < kMaxDepth, ValueError, "the IValues are nested over {} deep, or contain themselves.",
                 kMaxDepth);
  const IValueItems &ours = items(), &theirs = other.items();
  if (ours.size() != theirs.size()) return false;
  for (size_t i = 0; i < ours.size(); ++i)
    if (const size_t j = isGenericDict() ? theirs.find(ours.key(i)) : i;
        j == theirs.size() || !ours.elements[i].equals(theirs.elements[j], depth + 1))
      return false;
  return true;
}

std::ostream& IValue::print(std::ostream& stream, int depth) const {
  if (isNone()) return stream << "None";
  if (isBool()) return stream << (toBool() ? "True" : "False");
  if (isInt()) return stream << toInt();
  if (isDouble()) return stream << toDouble();
  if (isString()) return stream << toStringRef();
  if (isTensor()) return stream << toTensor();
  if (isScalarType()) return stream << toScalarType();
  if (isDevice()) return stream << toDevice();
  if (isOpaque() || depth == kMaxDepth) return stream << '<' << tagKind() << '>';
  const char* brackets = isList() ? "[]" : isTuple() ? "()" : "{}";
  stream << brackets[0];
  for (size_t i = 0; i < items().size(); ++i) {
    if (i > 0) stream << ", ";
    if (isGenericDict()) stream << items().key(i) << ": ";
    items().elements[i].print(stream, depth + 1);
  }
  return stream << brackets[1];
}

}  // namespace pullback
