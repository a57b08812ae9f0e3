#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "pullback/allocator/storage.h"
#include "pullback/core/module_label.h"
#include "pullback/kernels/internal/kept_call.h"

namespace pullback::kernels {

/// A list of kernel calls, whose operands are places in numbered buffers rather than addresses.
struct Tape {
  struct Buffer {
    size_t bytes;
    Device device;
    /// Its memory comes from outside, and stays. Any other lives from its first use to its last.
    bool is_given;
  };

  struct Access {
    uint32_t buffer;
    Role role;
    int64_t offset;  ///< In bytes.
    View* view;      ///< In the entry's call, if it has one.
  };

  /// A call, or else a step that the host takes itself, to which the buffers that it names are shown as storages.
  struct Entry {
    std::unique_ptr<KeptCall> call;
    const char* name;
    std::vector<Access> accesses;
    CallSite site;
    Ref<const ModuleLabel> module;
    bool in_backward = false;
    /// It may throw or has effects of its own, so it always runs, and nothing moves past it.
    bool is_barrier = false;
    /// Which of the host's steps it is, or which Philox state its call takes.
    uint32_t number = 0;
    /// What `vmap` did to the seed of that state.
    uint64_t seed_change = 0;
  };

  /// Where a call repeats an earlier one whose result is still held, lets its readers take that, which leaves it dead.
  void share_repeated_results();
  /// The first entry that is not the same in both, which may be one past the end of the shorter.
  std::optional<size_t> first_difference(const Tape& other) const;

  std::vector<Buffer> buffers;
  std::vector<Entry> entries;
};

/// A tape made ready to run: without dead calls, with elementwise calls fused, with independent ones side by side, and
/// with a plan for its memory. One thread at a time may use it.
class Replay {
 public:
  struct Summary {
    int64_t calls = 0, dead_calls = 0, fused_calls = 0, fused_loops = 0, parallel_calls = 0;
    int64_t temporaries = 0, temporary_bytes = 0, unstored = 0, unstored_bytes = 0, peak_bytes = 0;
  };

  /// What only the layer above knows.
  class Host {
   public:
    using Instant = std::chrono::steady_clock::time_point;

    virtual void take_step(uint32_t number) = 0;
    /// Called if `is_timed`, from any thread, for the entries that have just run as one.
    virtual void note_time(ArrayRef<uint32_t> entries, Instant start, Instant end) = 0;

    ArrayRef<PhiloxState> draws;
    bool is_timed = false;

   protected:
    ~Host() = default;
  };

  /// The tape must outlive it.
  explicit Replay(const Tape& tape);
  ~Replay();

  /// Says where a given buffer is, for this run and the later ones.
  void give(uint32_t buffer, void* address);
  void run(Host& host);
  /// During a step of the host's, the memory of a buffer that it names and that is not given.
  const Ref<Storage>& storage_of(uint32_t buffer) const;

  /// Between runs, as it does for CUDA graphs.
  bool holds_device_memory() const;
  const Summary& summary() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pullback::kernels
