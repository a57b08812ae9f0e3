#include <numeric>

#include "pullback/kernels/internal/resample.h"

namespace pullback::kernels {

AxisMap::AxisMap(int64_t inputs, int64_t expected_outputs) : inputs_(inputs) {
  starts_.reserve(expected_outputs + 1);
  runs_.reserve(expected_outputs);
}

void AxisMap::add(int64_t first, double weight, int64_t count) {
  if (weight == 0 || count <= 0) return;
  // A filter that is clamped to an edge names the edge several times.
  if (runs_.size() > starts_.back() && runs_.back().first == first && runs_.back().count == count) {
    runs_.back().weight += weight;
    return;
  }
  runs_.push_back({first, count, weight});
  taps_ += count;
}

bool AxisMap::is_identity() const {
  if (outputs() != inputs_ || taps_ != inputs_) return false;
  for (int64_t output = 0; output < inputs_; ++output) {
    const ArrayRef<Run> own = runs(output);
    if (own.size() != 1 || own[0].first != output || own[0].weight != 1) return false;
  }
  return true;
}

AxisMap AxisMap::transposed() const {
  // Calls `visit(input, run, is_new)` each time that a run of the transpose begins or grows.
  const auto for_each_run = [this](auto visit) {
    std::vector<Run> latest(inputs_, Run{0, 0, 0});
    for (int64_t output = 0; output < outputs(); ++output)
      for (const Run& run : runs(output))
        for (int64_t input = run.first; input < run.first + run.count; ++input) {
          Run& last = latest[input];
          const bool grows = last.count > 0 && last.first + last.count == output && last.weight == run.weight;
          last = grows ? Run{last.first, last.count + 1, last.weight} : Run{output, 1, run.weight};
          visit(input, last, !grows);
        }
  };

  AxisMap result(outputs(), 0);
  result.taps_ = taps_;
  result.starts_.assign(inputs_ + 1, 0);
  for_each_run([&](int64_t input, const Run&, bool is_new) { result.starts_[input + 1] += is_new; });
  std::partial_sum(result.starts_.begin(), result.starts_.end(), result.starts_.begin());
  result.runs_.resize(result.starts_.back());
  std::vector<size_t> ends = result.starts_;
  for_each_run([&](int64_t input, const Run& run, bool is_new) { result.runs_[(ends[input] += is_new) - 1] = run; });
  return result;
}

}  // namespace pullback::kernels
