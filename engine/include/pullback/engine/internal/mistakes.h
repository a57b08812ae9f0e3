#pragma once

#include <optional>
#include <string>

#include "pullback/engine/internal/op.h"

/// Mistakes that raise no error and spoil a run. The layers above tell the engine what they do, and the engine, which
/// also sees every backward, judges. docs/debugging.md lists the checks.
namespace pullback::mistakes {

enum class Mistake : uint8_t {
  UnregisteredLayer,
  ReplacedParameter,
  MissingZeroGrad,
  EarlyZeroGrad,
  MissingEval,
  MissingTrain,
  FunctionalDropout,
  LossInput,
  CutByDraw,
  DeadUnits,
  SkippedSteps,
  SavedIntermediate,
};

/// False while it is suppressed.
bool is_checked(Mistake mistake);
/// Warns of it once for the user's current line, unless it is suppressed.
void warn(Mistake mistake, const std::string& text);

/// Whether anomaly mode is on and may read values.
bool reads_values();

// Optimizers

void note_optimized(TensorList parameters);

/// Judges what has happened to an optimizer's gradients since its last step. It is given every parameter, before any
/// is written.
class StepCheck {
 public:
  /// `rate` is read only if `reads_values()`.
  void add(const Tensor& parameter, double rate);
  /// Says whether the gradients were zeroed just before the step, which has then been told.
  bool finish();

 private:
  const bool watched_ = reads_values();
  int count_ = 0, live_ = 0, piled_ = 0;
  double rate_ = 0;
  Tensor zeroed_;
  CallSite zeroed_at_, filled_at_;
  std::vector<Tensor> idle_, trained_;
};

/// In anomaly mode, lets the backward of `scaled_loss` overflow.
void note_scaled(const Tensor& scaled_loss, double scale);

// Modules

/// Whether the modules that this thread calls are in training mode. Each is empty where there is no such module.
struct ModuleModes {
  std::optional<bool> running;
  std::optional<bool> latest;     ///< The one that was entered last, which may have returned.
  std::optional<bool> neighbour;  ///< The one around the latest, or else the one before it.
};
extern PULLBACK_THREAD_LOCAL ModuleModes module_modes;

/// In anomaly mode, for each of a called module's own parameters.
void note_use(const Tensor& parameter, bool train);
/// In anomaly mode, for each parameter of a called module that is registered in no other. `certain` says that it is
/// part of a network, and not a whole one. `type` is never freed.
void note_unregistered(const Tensor& parameter, const char* type, bool certain);

/// From inside a dropout op whose probability is above zero.
void note_dropout(const Tensor& input, bool train);
/// From a module that keeps running statistics, once it has its result.
void note_batch_norm(const Tensor& result, bool train);

// Ops

/// For a recorded random sample, whose slope with respect to its distribution's parameters is zero.
Tensor noted_as_draw(Tensor sample, const char* remedy);

/// Whether the op that made the tensor's memory gives probabilities. It reads no values.
bool holds_probabilities(const Tensor& tensor);

/// For an error about two dtypes: a sentence after a space if autocast is likely to be the cause, and else nothing.
std::string autocast_hint(ScalarType a, ScalarType b);

/// Anomaly mode for this thread and its backward passes alone. A saved intermediate is then an error, and other
/// mistakes pass in silence.
class LocalAnomalyGuard {
 public:
  explicit LocalAnomalyGuard(bool check_nan);
  LocalAnomalyGuard(const LocalAnomalyGuard&) = delete;
  ~LocalAnomalyGuard();

 private:
  uint8_t outer_;
};

}  // namespace pullback::mistakes
