#pragma once

#include "pullback/core/geometry.h"

#pragma GCC visibility push(default)
namespace pullback {

class Storage;

/// What a kernel sees of a tensor: an address and a geometry. It does not own the memory. Strides count elements.
/// A default-made view stands for an absent operand.
struct StridedView {
  void* data = nullptr;
  Ref<const Geometry> geometry;
  /// Null for memory that no tensor holds: a kernel's scratch, or constants of the caller's.
  Storage* storage = nullptr;

  explicit operator bool() const { return geometry != nullptr; }
  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
  int64_t dim() const { return geometry->dim(); }
  int64_t numel() const { return geometry->numel(); }
  IntArrayRef sizes() const { return geometry->sizes(); }
  IntArrayRef strides() const { return geometry->strides(); }
  int64_t size(int64_t dim) const { return sizes()[dim]; }
  int64_t stride(int64_t dim) const { return strides()[dim]; }
  ScalarType dtype() const { return geometry->dtype(); }
  Device device() const { return geometry->device(); }
  bool is_contiguous() const { return geometry->is_contiguous(); }

  /// The same memory, `offset` elements on, through another geometry, or other sizes and strides.
  StridedView through(Ref<const Geometry> other, int64_t offset = 0) const {
    return {as<char>() + offset * elementSize(dtype()), std::move(other), storage};
  }
  StridedView restrided(IntArrayRef sizes, IntArrayRef strides, int64_t offset = 0) const {
    return through(Geometry::strided(sizes, strides, dtype(), device()), offset);
  }
};

}  // namespace pullback
#pragma GCC visibility pop
