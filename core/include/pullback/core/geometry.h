#pragma once

#include <cstdint>
#include <iosfwd>

#include "pullback/core/array_ref.h"
#include "pullback/core/device.h"
#include "pullback/core/dims.h"
#include "pullback/core/dtype.h"
#include "pullback/core/ref.h"

#pragma GCC visibility push(default)
namespace pullback {

enum class MemoryFormat : int8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };
std::ostream& operator<<(std::ostream& stream, MemoryFormat format);

/// Sizes, strides, dtype and device. It never changes, so an op's result, its node and its saved values share their
/// operand's, and comparing pointers is the quick test for "same shape and strides".
class Geometry : public Counted {
 public:
  /// These throw for negative sizes or strides, more than `kMaxDims` dimensions, or a byte count that overflows.
  static Ref<const Geometry> strided(IntArrayRef sizes, IntArrayRef strides, ScalarType dtype, Device device);
  static Ref<const Geometry> packed(IntArrayRef sizes, ScalarType dtype, Device device,
                                    MemoryFormat format = MemoryFormat::Contiguous);
  static void destroy(const Geometry* geometry) noexcept;

  /// The same sizes without gaps or repeats, with the dimensions in the same order in memory.
  Ref<const Geometry> densified(ScalarType dtype, Device device) const;

  int64_t dim() const { return dim_; }
  int64_t numel() const { return numel_; }
  IntArrayRef sizes() const { return IntArrayRef(numbers(), size_t{dim_}); }
  IntArrayRef strides() const { return IntArrayRef(numbers() + dim_, size_t{dim_}); }
  ScalarType dtype() const { return dtype_; }
  Device device() const { return device_; }
  /// On the CPU and not complex: the one test on the way to an op's or a kernel's common case.
  bool is_real_on_host() const { return real_on_host_; }
  /// How many elements of memory lie from the first to the last, inclusive.
  int64_t span() const { return is_dense() ? numel_ : span_with_gaps(); }

  bool is_contiguous() const { return contiguous_; }
  bool is_contiguous(MemoryFormat format) const;
  /// Contiguous in some order of the dimensions.
  bool is_dense() const { return dense_; }
  /// Whether two elements certainly share an address.
  bool repeats_elements() const;
  /// Channels-last where the strides are in that order, else contiguous.
  MemoryFormat suggest_memory_format() const;

  bool same_sizes(const Geometry& other) const { return this == &other || sizes() == other.sizes(); }
  /// The same sizes, and the same strides wherever a size is above one.
  bool same_strides(const Geometry& other) const;

 private:
  Geometry(uint8_t dim, ScalarType dtype, Device device)
      : dim_(dim), dtype_(dtype), device_(device), real_on_host_(device.is_cpu() && !isComplexType(dtype)) {}
  static Geometry* with_sizes(IntArrayRef sizes, ScalarType dtype, Device device);
  const int64_t* numbers() const { return reinterpret_cast<const int64_t*>(this + 1); }
  int64_t* mutable_strides() { return reinterpret_cast<int64_t*>(this + 1) + dim_; }
  int64_t span_with_gaps() const;
  void classify();

  uint8_t dim_;
  ScalarType dtype_;
  Device device_;
  int64_t numel_ = 1;
  bool contiguous_ = true;
  bool dense_ = true;
  bool real_on_host_;
};

}  // namespace pullback
#pragma GCC visibility pop
