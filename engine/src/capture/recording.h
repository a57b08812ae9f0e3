#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "pullback/allocator/gpu.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/engine/capture.h"
#include "pullback/engine/generator.h"
#include "pullback/kernels/internal/tape.h"
#include "tensor/tensor_impl.h"

namespace pullback::capturing {

/// All that ops can tell of a tensor without reading it, but for where it lies.
struct TensorState {
  TensorState() = default;
  explicit TensorState(const Tensor& tensor);
  bool operator==(const TensorState& other) const;

  Ref<const Geometry> geometry;  ///< Null for an undefined tensor.
  bool requires_grad = false, has_history = false, has_hooks = false, is_inference = false, is_pinned = false;
  bool is_sparse = false;
};

/// The settings under which a function is called.
struct CallSettings {
  explicit CallSettings(ArrayRef<Scalar> numbers);
  bool operator==(const CallSettings& other) const;

  std::vector<Scalar> numbers;
  bool grad, inference;
  pullback::detail::AutocastDtypes autocast;
  ScalarType default_dtype;
  StreamState streams;
  Context switches;
  uint64_t era;
};

/// Expires when `note_end_of` is called for the owner.
std::weak_ptr<const void> lifeline_of(const void* owner);
/// How often `forget_tapes` has been called.
uint64_t current_era();

/// One run of a function: its tape, what must hold for that to be replayed, and what a replay must hand back.
struct Recording {
  static constexpr uint32_t kNone = UINT32_MAX;

  // Note [What a tape knows of tensors]
  // An argument, or a gradient that was there before, may be another tensor in each replay. One from the function's
  // surroundings must stay the same one, and is not kept alive, so that the tape lapses when it is replaced. The
  // function may reach an argument from its surroundings too, so an argument counts as movable only once it has moved
  // and the tape has stayed the same.
  struct Known {
    enum Kind : uint8_t { kArgument, kGradient, kSurrounding };

    Kind kind;
    TensorState state;
    const void* address = nullptr;
    uint32_t buffer = kNone;
    int64_t offset = 0;        ///< From the first known tensor in that buffer.
    uint32_t same_as = kNone;  ///< An earlier one with the same handle.
    uint32_t leaf = kNone;     ///< Whose gradient it is.
    const TensorImpl* impl = nullptr;
    Ref<Storage> storage{};  ///< Only of one from the surroundings.
    bool may_move = false, has_moved = false;
    std::optional<CallSite> written_at{};
    std::optional<Stream> copied_on{};  ///< Without a wait, so that its memory must be kept from reuse.
    std::optional<bool> ends_requiring_grad{};
  };

  /// A given buffer starts at a known tensor, or is a constant.
  struct Given {
    uint32_t buffer;
    uint32_t known;
    Ref<Storage> constant;
  };

  /// A tensor that a replay hands over: an undefined one, a known one, a place in a buffer, or a sparse one.
  struct Output {
    bool operator==(const Output& other) const;

    uint32_t known = kNone, buffer = kNone;
    int64_t offset = 0;
    TensorState state{};
    std::vector<Output> rows{};  ///< A sparse tensor's indices and values.
  };

  /// First gradients are set, and then the rest is done.
  struct Step {
    struct Gradient {
      bool operator==(const Gradient&) const = default;

      uint32_t leaf;
      Output value;
    };
    bool operator==(const Step& other) const;

    std::vector<Gradient> gradients;
    std::function<void(TensorList)> again;
    const void* owner = nullptr;
    std::vector<uint32_t> tensors;
    std::string settings;
    std::vector<Output> results;
  };

  struct Flag {
    bool operator==(const Flag&) const = default;

    bool* flag;
    bool value;
  };

  enum class Match { No, ButForAMove, Yes, Never };

  explicit Recording(CallSettings settings) : settings(std::move(settings)) {}

  /// Whether a call can use this tape. If so `tensors` gets the known ones.
  Match match(const CallSettings& call, TensorList arguments, std::vector<Tensor>& tensors) const;
  /// The first entry at which a later run under the same conditions did something else.
  std::optional<size_t> first_difference(const Recording& later) const;
  bool knows_the_same(const Recording& later) const;
  /// Does what the function did.
  std::vector<Tensor> play(kernels::Replay& replay, const std::vector<Tensor>& tensors) const;

  CallSettings settings;
  kernels::Tape tape;
  std::vector<Known> known;  ///< The arguments first.
  size_t arguments = 0;
  std::vector<Given> given;
  std::unordered_set<const Storage*> surrounding_storages;
  std::vector<std::optional<Generator>> draws;
  std::vector<Step> steps;
  std::vector<Flag> flags_read, flags_written;
  std::vector<std::pair<const Tensor*, const void*>> fields_read;
  std::vector<std::weak_ptr<const void>> owners;
};

}  // namespace pullback::capturing
