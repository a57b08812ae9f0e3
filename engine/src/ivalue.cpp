#include "pullback/engine/ivalue.h"

#include "pullback/core/internal/check.h"

namespace pullback {

IValue::IValue(const Scalar& value)
    : value_(value),
      kind_(value.isBoolean()         ? "a bool"
            : value.isFloatingPoint() ? "a double"
                                      : "an integer") {}
IValue::IValue(std::string value) : value_(std::move(value)), kind_("a string") {}
IValue::IValue(Tensor value) : value_(std::move(value)), kind_("a tensor") {}
IValue::IValue(ScalarType value) : value_(value), kind_("a dtype") {}
IValue::IValue(Device value) : value_(value), kind_("a device") {}
IValue::IValue(std::vector<int64_t> value) : value_(std::move(value)), kind_("a list of integers") {}
IValue::IValue(std::vector<double> value) : value_(std::move(value)), kind_("a list of doubles") {}
IValue::IValue(std::vector<Tensor> value) : value_(std::move(value)), kind_("a list of tensors") {}

template <class T>
const T& IValue::held(const char* kind) const {
  const T* value = std::any_cast<T>(&value_);
  PULLBACK_CHECK(value, TypeError, "saved_data holds {} here, not {}. Check the key against the one that forward set.",
                 kind_, kind);
  return *value;
}

bool IValue::isBool() const { return value_.type() == typeid(Scalar) && toScalar().isBoolean(); }
bool IValue::isInt() const { return value_.type() == typeid(Scalar) && toScalar().isIntegral(false); }
bool IValue::isDouble() const { return value_.type() == typeid(Scalar) && toScalar().isFloatingPoint(); }
bool IValue::isString() const { return value_.type() == typeid(std::string); }
bool IValue::isTensor() const { return value_.type() == typeid(Tensor); }
bool IValue::isIntList() const { return value_.type() == typeid(std::vector<int64_t>); }

Scalar IValue::toScalar() const { return held<Scalar>("a number"); }
bool IValue::toBool() const { return held<Scalar>("a bool").toBool(); }
double IValue::toDouble() const { return held<Scalar>("a double").toDouble(); }

int64_t IValue::toInt() const {
  PULLBACK_CHECK(!isDouble(), TypeError, "saved_data holds the double {} here, not an integer.", toDouble());
  return held<Scalar>("an integer").toLong();
}

const std::string& IValue::toStringRef() const { return held<std::string>("a string"); }
const Tensor& IValue::toTensor() const { return held<Tensor>("a tensor"); }
ScalarType IValue::toScalarType() const { return held<ScalarType>("a dtype"); }
Device IValue::toDevice() const { return held<Device>("a device"); }
IntArrayRef IValue::toIntList() const { return held<std::vector<int64_t>>("a list of integers"); }
std::vector<int64_t> IValue::toIntVector() const { return toIntList().vec(); }
std::vector<double> IValue::toDoubleVector() const { return held<std::vector<double>>("a list of doubles"); }
std::vector<Tensor> IValue::toTensorVector() const { return held<std::vector<Tensor>>("a list of tensors"); }

}  // namespace pullback
