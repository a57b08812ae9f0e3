#pragma once

/// \file
/// Tensors as text, in libtorch's layout.

#include <cstdint>
#include <iosfwd>

#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback {

/// What `operator<<` writes, for lines of `line_width` characters. Without a stream, to standard output.
std::ostream& print(std::ostream& stream, const Tensor& tensor, int64_t line_width = 80);
void print(const Tensor& tensor, int64_t line_width = 80);

}  // namespace pullback
#pragma GCC visibility pop
