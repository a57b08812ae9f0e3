#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "io/element_type.h"
#include "io/sink.h"
#include "io/source.h"
#include "pullback/engine/tensor.h"

namespace pullback::serialize::detail {

/// Elements in a file. Several tensors may be views of them.
struct Blob {
  SourcePtr source;
  uint64_t start = 0;  // In bytes.
  int64_t count = 0;   // In elements.
  const ElementType* type = nullptr;
  bool big_endian = false;
  bool negated = false;
  bool conjugated = false;
  std::optional<bool> overflows = {};  // Once it has been looked into.
  Tensor loaded = {};                  // All the elements, once a tensor that shares them has been made.
};

/// A tensor in an archive: still in its file, or in memory.
class StoredTensor {
 public:
  StoredTensor() = default;
  explicit StoredTensor(const Tensor& tensor);
  /// A view of a blob. `strides` are row-major if absent. Throws unless it lies within the blob, and the blob within
  /// its source.
  StoredTensor(std::string_view name, std::shared_ptr<Blob> blob, IntArrayRef sizes, OptionalIntArrayRef strides = {},
               int64_t offset = 0);

  const Geometry& geometry() const { return *geometry_; }
  /// Whether it views uint64 data, some of which int64 cannot hold.
  bool overflows() const;
  /// Without history, on the CPU if it comes from a file. Views of one blob share their memory.
  Tensor load() const;
  /// Converts into `destination`, of the same shape, with a few megabytes of working memory.
  void load_into(const Tensor& destination) const;

  bool requires_grad = false, is_buffer = false;

 private:
  Ref<const Geometry> geometry_;
  std::shared_ptr<Blob> blob_;
  int64_t offset_ = 0;
  Tensor in_memory_;
};

/// The number of elements of a shape that a file declares. Throws unless they could all be in `source`.
int64_t declared_count(const Source& source, std::string_view name, IntArrayRef sizes, const ElementType& type);

/// The start of a blob, in row-major or in column-major order.
StoredTensor packed_tensor(std::string_view name, std::shared_ptr<Blob> blob, IntArrayRef sizes, bool is_fortran_order);

/// Writes the elements in row-major order.
void write_elements(const Tensor& tensor, Sink sink);

}  // namespace pullback::serialize::detail
