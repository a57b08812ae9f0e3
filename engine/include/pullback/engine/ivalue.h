#pragma once

#include <any>
#include <iosfwd>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback {

// These are in ivalue_containers.h.
template <class T>
class List;
template <class Key, class Value>
class Dict;
namespace ivalue {
class Tuple;
}
namespace detail {
class IValueItems;
}

/// A value of any kind that a custom function keeps for its backward, or that a file holds. Asking for another kind
/// than it holds throws. Copies share a string, a list, a tuple or a dict.
class IValue {
 public:
  IValue() = default;
  IValue(std::nullopt_t) {}
  IValue(const Scalar& value);
  template <class T>
  requires std::is_arithmetic_v<T> IValue(T value) : IValue(Scalar(value)) {}
  IValue(std::string value);
  IValue(const char* value) : IValue(std::string(value)) {}
  IValue(Tensor value);
  IValue(ScalarType value);
  IValue(Device value);
  IValue(std::vector<int64_t> value);
  IValue(IntArrayRef value) : IValue(value.vec()) {}
  IValue(const std::vector<double>& value);
  IValue(const std::vector<Tensor>& value);
  template <class T>
  IValue(const std::vector<T>& value) : IValue(Tag::List, std::vector<IValue>(value.begin(), value.end())) {}
  template <class... T>
  IValue(const std::tuple<T...>& value)
      : IValue(Tag::Tuple, std::apply([](const T&... items) { return gather<IValue>(items...); }, value)) {}
  template <class T>
  IValue(const std::optional<T>& value) : IValue(value ? IValue(*value) : IValue()) {}
  template <class T>
  IValue(const List<T>& value) : IValue(value.held_) {}
  template <class Key, class Value>
  IValue(const Dict<Key, Value>& value) : IValue(value.held_) {}
  IValue(const ivalue::Tuple& value);
  /// Stands for something in a file that has no counterpart here. Asking it for anything throws `description`.
  static IValue opaque(std::string description);

  bool isNone() const { return tag_ == Tag::None; }
  bool isBool() const { return tag_ == Tag::Bool; }
  bool isInt() const { return tag_ == Tag::Int; }
  bool isDouble() const { return tag_ == Tag::Double; }
  bool isScalar() const { return isBool() || isInt() || isDouble(); }
  bool isString() const { return tag_ == Tag::String; }
  bool isTensor() const { return tag_ == Tag::Tensor; }
  bool isScalarType() const { return tag_ == Tag::Dtype; }
  bool isDevice() const { return tag_ == Tag::Device; }
  bool isList() const { return tag_ == Tag::List; }
  bool isIntList() const { return is_list_of(Tag::Int); }
  bool isDoubleList() const { return is_list_of(Tag::Double); }
  bool isTensorList() const { return is_list_of(Tag::Tensor); }
  bool isTuple() const { return tag_ == Tag::Tuple; }
  bool isGenericDict() const { return tag_ == Tag::Dict; }
  bool isOpaque() const { return tag_ == Tag::Opaque; }
  /// Such as `a tensor`.
  std::string tagKind() const;

  Scalar toScalar() const;
  bool toBool() const;
  int64_t toInt() const;
  double toDouble() const;
  const std::string& toStringRef() const;
  const Tensor& toTensor() const&;
  Tensor toTensor() const&& { return toTensor(); }
  ScalarType toScalarType() const;
  Device toDevice() const;
  /// These five take a list or a tuple.
  std::vector<int64_t> toIntVector() const;
  IntArrayRef toIntList() const;
  std::vector<double> toDoubleVector() const;
  std::vector<Tensor> toTensorVector() const;
  ArrayRef<IValue> toListRef() const;
  List<IValue> toList() const;
  List<double> toDoubleList() const;
  List<Tensor> toTensorList() const;
  ivalue::Tuple toTuple() const;
  ivalue::Tuple toTupleRef() const;
  Dict<IValue, IValue> toGenericDict() const;

  /// `T` is any type that converts to an IValue.
  template <class T>
  T to() const {
    return as(static_cast<T*>(nullptr));
  }
  template <class T>
  std::optional<T> toOptional() const {
    return isNone() ? std::nullopt : std::optional<T>(to<T>());
  }

  /// Throws rather than compare two different tensors.
  friend bool operator==(const IValue& a, const IValue& b) { return a.equals(b, 0); }
  friend std::ostream& operator<<(std::ostream& stream, const IValue& value) { return value.print(stream, 0); }

 private:
  enum class Tag : char { None, Bool, Int, Double, String, Tensor, Dtype, Device, List, Tuple, Dict, Opaque };
  template <class T>
  friend class List;
  template <class Key, class Value>
  friend class Dict;
  friend class ivalue::Tuple;
  friend class detail::IValueItems;

  IValue(Tag container, std::vector<IValue> elements, Tag element = Tag::None);
  template <class Item, class... T>
  static std::vector<Item> gather(const T&... items) {
    std::vector<Item> all;
    return (all.emplace_back(items), ..., std::move(all));
  }
  const IValue& expect(bool holds, const char* wanted) const;
  detail::IValueItems& items() const;
  ArrayRef<IValue> exactly(size_t count) const;
  bool is_list_of(Tag element) const;
  bool equals(const IValue& other, int depth) const;
  std::ostream& print(std::ostream& stream, int depth) const;

  template <class T>
  T as(T*) const {
    if constexpr (std::is_same_v<T, IValue>)
      return *this;
    else if constexpr (std::is_same_v<T, bool>)
      return toBool();
    else if constexpr (std::is_integral_v<T>)
      return Scalar(toInt()).to<T>();
    else if constexpr (std::is_floating_point_v<T>)
      return static_cast<T>(toDouble());
    else if constexpr (std::is_same_v<T, Scalar>)
      return toScalar();
    else if constexpr (std::is_same_v<T, std::string>)
      return toStringRef();
    else if constexpr (std::is_same_v<T, Tensor>)
      return toTensor();
    else if constexpr (std::is_same_v<T, ScalarType>)
      return toScalarType();
    else if constexpr (std::is_same_v<T, Device>)
      return toDevice();
    else
      return T::sharing(*this);
  }
  template <class T>
  std::optional<T> as(std::optional<T>*) const {
    return toOptional<T>();
  }
  template <class T>
  std::vector<T> as(std::vector<T>*) const {
    std::vector<T> all;
    for (const auto& item : toListRef()) all.push_back(item.template to<T>());
    return all;
  }
  template <class... T>
  std::tuple<T...> as(std::tuple<T...>*) const {
    return as_tuple<T...>(exactly(sizeof...(T)).data(), std::index_sequence_for<T...>());
  }
  template <class... T, size_t... I>
  static std::tuple<T...> as_tuple([[maybe_unused]] const IValue* items, std::index_sequence<I...>) {
    return {items[I].template to<T>()...};
  }

  std::any value_;
  Tag tag_ = Tag::None;
};

}  // namespace pullback
#pragma GCC visibility pop
