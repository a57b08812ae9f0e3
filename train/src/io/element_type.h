#pragma once

#include <cstdint>
#include <string_view>

#include "pullback/core/dtype.h"

namespace pullback::serialize::detail {

/// A type of the elements in a file, and its name in each format that has it.
struct ElementType {
  enum class Encoding { Plain, Unsigned, E4M3, E5M2, E4M3Fnuz, E5M2Fnuz, E8M0 };

  std::string_view torch, storage, numpy, safetensors;
  size_t width;      ///< In the file.
  ScalarType dtype;  ///< What holds its values here, or `Undefined`.
  Encoding encoding = Encoding::Plain;
};

/// Null if no type has that name in that format: `element_type(&ElementType::numpy, "f4")`.
const ElementType* element_type(std::string_view ElementType::*format, std::string_view name);
const ElementType& element_type(ScalarType dtype);
/// Also knows the classes that PyTorch once had for CUDA's storages.
const ElementType* storage_element_type(std::string_view name);

/// Turns `count` little-endian elements, which lie at the end of `elements`, into those of `type.dtype`, which fill it.
void widen(const ElementType& type, uint8_t* elements, size_t count);

}  // namespace pullback::serialize::detail
