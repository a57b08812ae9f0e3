#pragma once

/// \file
/// Running averages of a model's weights. They hold tensors and no copy of the model, so any module will do.

#include <cstdint>
#include <optional>
#include <vector>

#include "pullback/train/nn/module.h"
#include "pullback/train/options.h"

#pragma GCC visibility push(default)
namespace pullback::optim::swa_utils {

struct AveragedModelOptions {
  AveragedModelOptions() = default;
  AveragedModelOptions(double decay) : decay_(decay) {}
  /// What an exponential average keeps of itself at each update. Unless it is set, all updates count alike.
  TORCH_ARG(std::optional<double>, decay);
  /// Averages the floating buffers too. Otherwise a buffer has the value of the latest update.
  TORCH_ARG(bool, use_buffers) = false;
};

/// The average of a model's parameters. That of a 16-bit parameter is float32.
class AveragedModel {
 public:
  /// Starts as a copy of the model's tensors, which the first update replaces.
  explicit AveragedModel(nn::ModuleRef model, const AveragedModelOptions& options = {});
  AveragedModel(AveragedModel&&) noexcept;
  AveragedModel& operator=(AveragedModel&&) noexcept;
  ~AveragedModel();

  /// Call it after the optimizer's step. The average follows a model to another device.
  void update_parameters(nn::ModuleRef model);
  int64_t n_averaged() const { return n_averaged_; }
  /// Overwrites the parameters and buffers of a model that has the same names and shapes.
  void copy_to(nn::ModuleRef model) const;

  /// The entries are PyTorch's: `n_averaged`, and `module.` before each tensor's name. A load is all or nothing.
  void save(serialize::OutputArchive& archive) const;
  void load(serialize::InputArchive& archive);

 private:
  friend class AveragedWeightsGuard;
  struct Entry;

  /// The model's tensor for each entry. Throws unless they all fit.
  std::vector<Tensor> tensors_of(const nn::Module& model) const;

  std::optional<double> decay_;
  std::vector<Entry> entries_;
  int64_t n_averaged_ = 0;
};

/// Gives a model the averaged weights while it lives, to evaluate or to save it, and then its own again.
class AveragedWeightsGuard {
 public:
  AveragedWeightsGuard(const AveragedModel& average, nn::ModuleRef model);
  AveragedWeightsGuard(const AveragedWeightsGuard&) = delete;
  ~AveragedWeightsGuard();

 private:
  std::vector<Tensor> tensors_, own_values_;
};

}  // namespace pullback::optim::swa_utils
#pragma GCC visibility pop
