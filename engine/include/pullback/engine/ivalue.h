#pragma once

#include <any>
#include <optional>
#include <string>
#include <vector>

#include "pullback/engine/tensor.h"

namespace pullback {

/// A value that a custom function keeps for its backward. Asking for another kind than it holds throws.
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
  IValue(std::vector<double> value);
  IValue(std::vector<Tensor> value);
  template <class T>
  IValue(const std::optional<T>& value) : IValue(value ? IValue(*value) : IValue()) {}

  bool isNone() const { return !value_.has_value(); }
  bool isBool() const;
  bool isInt() const;
  bool isDouble() const;
  bool isString() const;
  bool isTensor() const;
  bool isIntList() const;

  Scalar toScalar() const;
  bool toBool() const;
  int64_t toInt() const;
  double toDouble() const;
  const std::string& toStringRef() const;
  const Tensor& toTensor() const;
  ScalarType toScalarType() const;
  Device toDevice() const;
  std::vector<int64_t> toIntVector() const;
  IntArrayRef toIntList() const;
  std::vector<double> toDoubleVector() const;
  std::vector<Tensor> toTensorVector() const;

 private:
  template <class T>
  const T& held(const char* kind) const;

  std::any value_;
  const char* kind_ = "nothing";
};

}  // namespace pullback
