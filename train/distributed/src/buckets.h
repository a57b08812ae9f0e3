#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pullback/engine/tensor.h"

namespace pullback::distributed::detail {

struct Parameter {
  std::string name;
  Tensor tensor;
  bool is_sparse = false;  ///< A sparse embedding's table, which has no place in a bucket.

  bool needs_slot() const { return tensor.requires_grad() && !is_sparse; }
};

/// Which gradient goes where. It follows from the parameters alone, never from a run's past, since the order in which
/// MPI adds may depend on an element's place: a resumed run must add as the unbroken one does.
class BucketLayout {
 public:
  struct Bucket {
    ScalarType dtype;
    Device device;
    int64_t numel = 0;
    std::vector<size_t> members = {};
  };

  BucketLayout() = default;
  BucketLayout(const std::vector<Parameter>& parameters, std::optional<int64_t> bucket_bytes);

  /// False once a parameter has been frozen, thawed, moved or converted.
  bool fits(const std::vector<Parameter>& parameters) const;

  /// In the order in which backward is likely to fill them.
  const std::vector<Bucket>& buckets() const { return buckets_; }
  bool has_slot(size_t parameter) const { return slots_[parameter].has_value(); }
  size_t bucket_of(size_t parameter) const { return slots_[parameter]->bucket; }
  /// The parameter's part of its bucket's buffer, in its shape.
  Tensor slot_in(const Tensor& buffer, size_t parameter) const;
  /// A line for each parameter, for the ranks to compare.
  const std::string& statement() const { return statement_; }

 private:
  struct Slot {
    size_t bucket;
    int64_t offset;
    Dims sizes;
  };

  std::vector<Bucket> buckets_;
  std::vector<std::optional<Slot>> slots_;
  std::string statement_;
};

}  // namespace pullback::distributed::detail
