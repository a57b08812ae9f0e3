#include "pullback/train/io/field.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <tuple>
#include <utility>

#include "io/field_type.h"
#include "pullback/engine/internal/op.h"

namespace pullback::serialize {
namespace {

using detail::Entries;
using detail::Kind;
using detail::OpenFile;
using detail::Value;
using Pair = std::tuple<double, double>;

template <class T>
concept TensorSequence = std::is_same_v<typename T::value_type, Tensor>;
template <class T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;

template <class T>
void encode(Entries& entries, const std::string& key, const T& variable) {
  if constexpr (TensorSequence<T>) {
    entries.put(key, {.kind = Kind::Group});
    for (size_t i = 0; i < variable.size(); ++i) encode(entries, key + "." + std::to_string(i), variable[i]);
  } else if constexpr (Optional<T>) {
    variable ? encode(entries, key, *variable) : void(entries.put(key, {}));
  } else if constexpr (std::is_same_v<T, Tensor>) {
    entries.put(key, detail::value_of(variable));
  } else if constexpr (std::is_integral_v<T>) {
    entries.put(key,
                {.kind = std::is_same_v<T, bool> ? Kind::Bool : Kind::Int, .integer = static_cast<int64_t>(variable)});
  } else if constexpr (std::is_floating_point_v<T>) {
    entries.put(key, {.kind = Kind::Real, .real = variable});
  } else if constexpr (std::is_same_v<T, std::string>) {
    entries.put(key, {.kind = Kind::Text, .text = variable});
  } else if constexpr (std::is_same_v<T, Pair>) {
    entries.put(key, {.kind = Kind::Reals, .reals = {std::get<0>(variable), std::get<1>(variable)}});
  } else if constexpr (std::is_same_v<T, std::vector<double>>) {
    entries.put(key, {.kind = Kind::Reals, .reals = variable});
  } else {
    entries.put(key, {.kind = Kind::Ints, .integers = variable});
  }
}

// libtorch and PyTorch keep some numbers in tensors, and some whole ones as floats.
Scalar read_number(OpenFile& file, const std::string& key) {
  const Value& value = file.require(key);
  if (value.kind == Kind::Bool || value.kind == Kind::Int) return value.integer;
  if (value.kind == Kind::Real) return value.real;
  if (value.kind != Kind::Tensor || value.tensor.geometry().numel() != 1) file.refuse_kind(key, "a number");
  return value.tensor.load().item();
}

int64_t read_integer(OpenFile& file, const std::string& key) {
  const Scalar number = read_number(file, key);
  if (const double real = number.toDouble();
      number.isFloatingPoint() && !(std::abs(real) < 0x1p63 && real == std::floor(real)))
    file.refuse_kind(key, "a whole number");
  return number.unchecked<int64_t>();
}

std::vector<double> read_reals(OpenFile& file, const std::string& key) {
  const Value& value = file.require(key);
  if (value.kind == Kind::Ints) return {value.integers.begin(), value.integers.end()};
  if (value.kind != Kind::Reals) file.refuse_kind(key, "a list of numbers");
  return value.reals;
}

Tensor read_tensor(OpenFile& file, const std::string& key, const Tensor& target) {
  const Kind kind = file.require(key).kind;
  if (kind != Kind::Int && kind != Kind::Real) return file.load_for(target, key);
  return allocate({}, kDouble, kCPU).fill_(read_number(file, key));
}

template <class T>
T decode(OpenFile& file, const std::string& key) {
  const Value& value = file.require(key);
  if constexpr (TensorSequence<T>) {
    // An empty Python list reads as one of integers.
    if (value.kind != Kind::Group && !(value.kind == Kind::Ints && value.integers.empty()))
      file.refuse_kind(key, "a list of tensors");
    T tensors;
    for (std::string item; file.entries.find(item = key + "." + std::to_string(tensors.size()));)
      tensors.push_back(read_tensor(file, item, {}));
    return tensors;
  } else if constexpr (Optional<T>) {
    return value.kind == Kind::None ? T() : decode<typename T::value_type>(file, key);
  } else if constexpr (std::is_integral_v<T>) {
    // Unsigned 64-bit numbers are kept as the signed ones with the same bits.
    const int64_t integer = read_integer(file, key);
    if (static_cast<int64_t>(static_cast<T>(integer)) != integer)
      file.refuse_kind(key, std::is_same_v<T, bool> ? "true or false" : "a number within its variable's range");
    return static_cast<T>(integer);
  } else if constexpr (std::is_floating_point_v<T>) {
    return read_number(file, key).unchecked<T>();
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (value.kind != Kind::Text) file.refuse_kind(key, "a string");
    return value.text;
  } else if constexpr (std::is_same_v<T, Pair>) {
    const std::vector<double> reals = read_reals(file, key);
    if (reals.size() != 2) file.refuse_kind(key, "a pair of numbers");
    return {reals[0], reals[1]};
  } else if constexpr (std::is_same_v<T, std::vector<double>>) {
    return read_reals(file, key);
  } else {
    if (value.kind != Kind::Ints) file.refuse_kind(key, "a list of integers");
    return value.integers;
  }
}

template <class T>
std::function<void()> stage(OpenFile& file, const std::string& key, void* variable) {
  T* target = static_cast<T*>(variable);
  if constexpr (std::is_same_v<T, Tensor>)
    return [target, loaded = read_tensor(file, key, *target)] { detail::assign(*target, loaded); };
  else
    return [target, loaded = decode<T>(file, key)] { *target = loaded; };
}

template <class T>
bool same(const T& a, const T& b) {
  if constexpr (TensorSequence<T>)
    return std::equal(a.begin(), a.end(), b.begin(), b.end(), same<Tensor>);
  else if constexpr (std::is_same_v<T, Tensor>)
    return a.defined() && b.defined() ? a.equal(b) : a.defined() == b.defined();
  else
    return a == b;
}

}  // namespace

template <class T>
const FieldType& field_type() {
  static constexpr FieldType kType{
      [](Entries& entries, const std::string& key, const void* variable) {
        encode(entries, key, *static_cast<const T*>(variable));
      },
      stage<T>, [](const void* a, const void* b) { return same(*static_cast<const T*>(a), *static_cast<const T*>(b)); },
      [](void* to, const void* from) { *static_cast<T*>(to) = *static_cast<const T*>(from); }};
  return kType;
}

template const FieldType& field_type<bool>();
template const FieldType& field_type<int>();
template const FieldType& field_type<unsigned>();
template const FieldType& field_type<long>();
template const FieldType& field_type<unsigned long>();
template const FieldType& field_type<long long>();
template const FieldType& field_type<unsigned long long>();
template const FieldType& field_type<float>();
template const FieldType& field_type<double>();
template const FieldType& field_type<std::string>();
template const FieldType& field_type<Tensor>();
template const FieldType& field_type<Pair>();
template const FieldType& field_type<std::vector<double>>();
template const FieldType& field_type<std::vector<int64_t>>();
template const FieldType& field_type<std::vector<Tensor>>();
template const FieldType& field_type<std::deque<Tensor>>();
template const FieldType& field_type<std::optional<int64_t>>();
template const FieldType& field_type<std::optional<std::string>>();

void OutputArchive::write(const Fields& fields) {
  for (const Field& field : fields) field.type->write(*entries_, field.name, field.variable);
}

void InputArchive::read(const Fields& fields) {
  PULLBACK_OP("load");
  std::vector<std::function<void()>> assignments;
  for (const Field& field : fields) {
    const std::string key = prefix_ + field.name;
    const Value* value = file_->take(key);
    if (field.required || (value && value->kind != Kind::None))
      assignments.push_back(field.type->stage(*file_, key, field.variable));
  }
  for (const auto& assignment : assignments) assignment();
}

void Stateful::save(OutputArchive& archive) const { archive.write(const_cast<Stateful*>(this)->fields()); }

void Stateful::load(InputArchive& archive) {
  PULLBACK_OP("load");
  archive.read(fields());
}

}  // namespace pullback::serialize
