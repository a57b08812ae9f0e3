#include "io/rollback.h"

#include <utility>

#include "pullback/core/function_ref.h"
#include "pullback/core/internal/log.h"
#include "pullback/engine/internal/op.h"

namespace pullback::serialize::detail {
namespace {

thread_local Rollback* innermost = nullptr;

void attempt(FunctionRef<void()> step) {
  try {
    step();
  } catch (const std::exception& error) {
    logging::warn_here(message("a step in undoing the failed load failed too: {}", error.what()));
  } catch (...) {
    logging::warn_here("a step in undoing the failed load failed too.");
  }
}

}  // namespace

Rollback::Rollback() : outer_(std::exchange(innermost, this)) {}
Rollback::~Rollback() { innermost = outer_; }
Rollback* Rollback::current() { return innermost; }

void Rollback::keep_memory(const Tensor& tensor) {
  if (!memory_.contains(tensor.unsafeGetTensorImpl()))
    memory_.emplace(tensor.unsafeGetTensorImpl(),
                    Memory{tensor, tensor.detach(), tensor.is_leaf() ? tensor.grad() : Tensor()});
}

void Rollback::keep_values(const Tensor& tensor) {
  if (tensor.numel() == 0 || tensor.geometry().repeats_elements()) return;
  const std::tuple<const void*, int64_t, size_t> key(raw(tensor).data, tensor.geometry().span(), tensor.nbytes());
  if (values_.contains(key)) return;
  // Writing back through `data()` counts as no write, so a graph that saved a tensor which the load never reached stays
  // valid.
  const Tensor place = tensor.data();
  values_.emplace(key, Values{place, place.to(kCPU, place.scalar_type(), false, /*copy=*/true)});
}

bool Rollback::spill_values(const std::vector<Tensor>& tensors) { return (spill_ = Spill::of(tensors)) != nullptr; }

void Rollback::add_action(std::function<void()> undo) { actions_.push_back(std::move(undo)); }

void Rollback::restore_tensors() const {
  for (const auto& entry : memory_)
    attempt([&] {
      const auto& [tensor, data, grad] = entry.second;
      tensor.set_data(data);
      if (grad.defined() && !grad.is_same(tensor.grad())) tensor.mutable_grad() = grad;
    });
  if (spill_) attempt([&] { spill_->restore(); });
  for (const auto& entry : values_) attempt([&] { entry.second.place.copy_(entry.second.copy); });
}

void Rollback::run() {
  innermost = nullptr;
  restore_tensors();
  for (const auto& undo : actions_) attempt(undo);
  // The actions run the user's `load`, which may change weights.
  if (!actions_.empty()) restore_tensors();
}

}  // namespace pullback::serialize::detail
