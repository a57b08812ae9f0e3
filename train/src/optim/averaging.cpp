#include "pullback/train/optim/averaging.h"

#include <string>

#include "io/entries.h"
#include "pullback/core/internal/log.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/internal/tracer.h"
#include "pullback/train/io/archive.h"

namespace pullback::optim::swa_utils {
namespace {

Tensor widened_copy(const Tensor& tensor) {
  const ScalarType dtype = is_differentiable(tensor) ? compute_dtype(tensor.scalar_type()) : tensor.scalar_type();
  return tensor.detach().to(dtype, /*non_blocking=*/false, /*copy=*/true);
}

}  // namespace

struct AveragedModel::Entry {
  std::string name;
  Tensor value;
  bool is_buffer, is_averaged;
};

AveragedModel::AveragedModel(nn::ModuleRef model, const AveragedModelOptions& options) : decay_(options.decay()) {
  PULLBACK_OP("AveragedModel");
  PULLBACK_CHECK(!decay_ || (*decay_ >= 0 && *decay_ <= 1), ValueError, "decay must be from 0 to 1, not {}.", *decay_);
  for (const auto& [name, tensor] : model->named_parameters())
    entries_.push_back({name, widened_copy(tensor), false, is_differentiable(tensor)});
  for (const auto& [name, tensor] : model->named_buffers())
    entries_.push_back({name, widened_copy(tensor), true, is_differentiable(tensor) && options.use_buffers()});
}

AveragedModel::AveragedModel(AveragedModel&&) noexcept = default;
AveragedModel& AveragedModel::operator=(AveragedModel&&) noexcept = default;
AveragedModel::~AveragedModel() = default;

std::vector<Tensor> AveragedModel::tensors_of(const nn::Module& model) const {
  const auto parameters = model.named_parameters(), buffers = model.named_buffers();
  std::vector<Tensor> tensors;
  for (const Entry& entry : entries_) {
    const Tensor* found = (entry.is_buffer ? buffers : parameters).find(entry.name);
    PULLBACK_CHECK(found && found->is_same_size(entry.value), ShapeError,
                   "the average's '{}' is {}, but the model's is {}. Make a new average after changing the model.",
                   entry.name, entry.value, found ? *found : Tensor());
    tensors.push_back(*found);
  }
  PULLBACK_CHECK(tensors.size() == parameters.size() + buffers.size(), ValueError,
                 "the model has {} tensors, but the average has {}. Make a new average after changing the model.",
                 parameters.size() + buffers.size(), tensors.size());
  return tensors;
}

void AveragedModel::update_parameters(nn::ModuleRef model) {
  PULLBACK_OP("update_parameters");
  note_effect("updates an average of weights, where that could be done between its calls");
  const NoGradGuard no_grad;
  const std::vector<Tensor> tensors = tensors_of(*model);
  const double share = decay_ ? 1 - *decay_ : 1 / (static_cast<double>(n_averaged_) + 1);
  for (size_t i = 0; i < tensors.size(); ++i) {
    Tensor& value = entries_[i].value;
    value = value.to(tensors[i].device(), promoteTypes(value.scalar_type(), tensors[i].scalar_type()));
    if (n_averaged_ > 0 && entries_[i].is_averaged)
      value.lerp_(tensors[i].to(value.scalar_type()), share);
    else
      value.copy_(tensors[i]);
  }
  ++n_averaged_;
}

void AveragedModel::copy_to(nn::ModuleRef model) const {
  PULLBACK_OP("copy_to");
  const NoGradGuard no_grad;
  const std::vector<Tensor> tensors = tensors_of(*model);
  for (size_t i = 0; i < tensors.size(); ++i) tensors[i].copy_(entries_[i].value);
}

void AveragedModel::save(serialize::OutputArchive& archive) const {
  PULLBACK_OP("save");
  archive.write("n_averaged", allocate({}, kLong, kCPU).fill_(n_averaged_), /*is_buffer=*/true);
  for (const Entry& entry : entries_) archive.write("module." + entry.name, entry.value, entry.is_buffer);
}

void AveragedModel::load(serialize::InputArchive& archive) {
  PULLBACK_OP("load");
  int64_t count = 0;
  archive.read({{"n_averaged", count}});
  if (count < 0 || count == INT64_MAX) archive.file().source->refuse("has an n_averaged of {}.", count);
  std::vector<Entry> loaded = entries_;
  for (Entry& entry : loaded) {
    Tensor stored;
    archive.read("module." + entry.name, stored);
    if (!stored.defined() || !stored.is_same_size(entry.value))
      archive.file().source->refuse("has {} for '{}', but the average has {}.", stored, entry.name, entry.value);
    entry.value = allocate_like(entry.value).copy_(stored.detach());
  }
  entries_ = std::move(loaded);
  n_averaged_ = count;
}

AveragedWeightsGuard::AveragedWeightsGuard(const AveragedModel& average, nn::ModuleRef model) {
  PULLBACK_OP("AveragedWeightsGuard");
  tensors_ = average.tensors_of(*model);
  for (const Tensor& tensor : tensors_) own_values_.push_back(tensor.detach().clone());
  average.copy_to(model);
}

AveragedWeightsGuard::~AveragedWeightsGuard() {
  PULLBACK_OP("AveragedWeightsGuard");
  const NoGradGuard no_grad;
  for (size_t i = 0; i < tensors_.size(); ++i) try {
      tensors_[i].copy_(own_values_[i]);
    } catch (const Error& error) {
      logging::warn_here(message("a weight keeps its averaged value: {}", error.msg()));
    }
}

}  // namespace pullback::optim::swa_utils
