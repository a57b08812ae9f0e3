#pragma once

#include "pullback/engine/internal/op.h"

/// The dtype check and the cast that several families of ops share.
namespace pullback {

inline void check_floating(const Tensor& tensor, const char* role = "input") {
  PULLBACK_CHECK(tensor.is_floating_point(), TypeError,
                 "the {} must be floating, but it is {}. Convert it with .to(kFloat).", role, tensor);
}

/// `tensor.to(dtype)`, at no cost where nothing changes. An undefined tensor stays so.
inline Tensor in_dtype(const Tensor& tensor, ScalarType dtype) {
  return !tensor.defined() || tensor.scalar_type() == dtype ? tensor : tensor.to(dtype);
}

}  // namespace pullback
