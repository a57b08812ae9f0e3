#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "pullback/kernels/internal/dispatch.h"

#pragma GCC visibility push(default)
/// Linear maps that act on each spatial axis by itself: average pools, interpolation, and padding from the edges. The
/// gradient of such a map is its transpose, which is another.
namespace pullback::kernels {

/// A sparse matrix from the positions along an input's axis to those along an output's.
class AxisMap {
 public:
  /// `count` adjacent inputs that have one weight.
  struct Run {
    int64_t first;
    int64_t count;
    double weight;

    bool operator==(const Run&) const = default;
  };

  AxisMap(int64_t inputs, int64_t expected_outputs);

  /// Adds inputs to the output that is being described.
  void add(int64_t first, double weight, int64_t count = 1);
  void end_output() { starts_.push_back(runs_.size()); }

  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return static_cast<int64_t>(starts_.size()) - 1; }
  ArrayRef<Run> runs(int64_t output) const {
    return {runs_.data() + starts_[output], runs_.data() + starts_[output + 1]};
  }
  int64_t taps() const { return taps_; }
  bool is_identity() const;
  AxisMap transposed() const;
  bool operator==(const AxisMap&) const = default;

 private:
  int64_t inputs_;
  int64_t taps_ = 0;
  std::vector<size_t> starts_ = {0};
  std::vector<Run> runs_;
};

/// One map for each of a tensor's last dimensions.
using AxisMaps = std::shared_ptr<const std::vector<AxisMap>>;

inline bool same_setting(const AxisMaps& a, const AxisMaps& b) { return *a == *b; }

/// Both views have one `stored_dtype`, and both are contiguous or both channels-last.
extern Kernel<void(Out out, In in, const AxisMaps& maps, bool channels_last)> resample;

}  // namespace pullback::kernels
#pragma GCC visibility pop
