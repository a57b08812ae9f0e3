#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "pullback/engine/generator.h"
#include "pullback/train/data/example.h"

namespace pullback::data::detail {

/// The seed of the substream `number` of `key`.
uint64_t substream(uint64_t key, uint64_t number);

/// While it lives, this thread's draws depend only on the epoch's key and on the position in the epoch of the example
/// being made; or, outside an `ExampleScope`, of the batch. It also knows which example that is, for errors.
class BatchRandomness final : private PhiloxSource {
 public:
  BatchRandomness(uint64_t epoch_key, uint64_t first_position, size_t examples, ArrayRef<size_t> indices,
                  CallSite loop);
  ~BatchRandomness() override;

  /// The dataset's index of the example whose `ExampleScope` an exception has left.
  std::optional<size_t> failed_example() const;
  /// The dataset's indices of the examples in the batch that this thread is making, if they are known.
  static ArrayRef<size_t> current_indices();
  /// The return address of the loop's call that this thread is making a batch for, or null.
  static const void* current_loop();

 private:
  friend class ExampleScope;
  kernels::PhiloxState take(const std::optional<Generator>& generator) override;

  uint64_t epoch_key_, first_position_;
  size_t examples_;
  ArrayRef<size_t> indices_;
  CallSite loop_;
  std::optional<size_t> slot_, failed_slot_;
  std::vector<uint64_t> example_draws_;
  uint64_t batch_draws_ = 0;
  BatchRandomness* outer_;
};

}  // namespace pullback::data::detail
