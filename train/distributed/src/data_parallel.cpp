#include "pullback/distributed/data_parallel.h"

#include "group.h"
#include "pullback/engine/internal/op.h"
#include "pullback/train/nn/embedding.h"
#include "reducer.h"

namespace pullback::distributed::detail {
namespace {

using NamedTensors = OrderedDict<std::string, Tensor>;

/// Some of a module's tensors.
struct Inventory {
  Inventory(const char* kind, const NamedTensors& named) {
    for (const auto& item : named) {
      statement += message("\nhas the {} '{}', {}", kind, item.key(), outline_of(*item));
      tensors.push_back({item.key(), *item});
    }
    statement += message("\nhas no more {}s", kind);
  }

  void broadcast(const ProcessGroup& group) const {
    const NoGradGuard no_grad;
    for (const Parameter& item : tensors) group.broadcast(item.tensor);
  }

  std::vector<Parameter> tensors;
  std::string statement;
};

void mark_sparse_tables(const nn::Module& module, std::vector<Parameter>& parameters) {
  const auto mark = [&](const auto* embedding) {
    for (Parameter& item : parameters)
      item.is_sparse |= embedding && embedding->options.sparse() && item.tensor.is_same(embedding->weight);
  };
  mark(dynamic_cast<const nn::EmbeddingImpl*>(&module));
  mark(dynamic_cast<const nn::EmbeddingBagImpl*>(&module));
  for (const auto& child : module.children()) mark_sparse_tables(*child, parameters);
}

}  // namespace

Replica::Replica(std::shared_ptr<nn::Module> module, const ProcessGroup& group,
                 const DistributedDataParallelOptions& options)
    : module_(std::move(module)), group_(group) {
  PULLBACK_OP("DistributedDataParallel");
  PULLBACK_CHECK(options.bucket_bytes().value_or(1) > 0, ValueError, "bucket_bytes must be positive, not {}.",
                 *options.bucket_bytes());
  Inventory parameters("parameter", module_->named_parameters());
  for (const auto& [name, tensor, is_sparse] : parameters.tensors)
    PULLBACK_CHECK(tensor.is_leaf(), AutogradError,
                   "the parameter '{}' is the result of an op, so backward does not fill its grad(). Register a leaf.",
                   name);
  for (const Parameter& item : parameters.tensors)
    if (item.tensor.is_complex()) refuse_complex(item.tensor.scalar_type());
  if (is_alone(group)) return;

  const Inventory buffers("buffer", module_->named_buffers());
  agree(group, message("makes a DistributedDataParallel{}{}", parameters.statement, buffers.statement));
  parameters.broadcast(group);
  buffers.broadcast(group);
  std::erase_if(parameters.tensors, [](const Parameter& item) { return !item.tensor.is_floating_point(); });
  mark_sparse_tables(*module_, parameters.tensors);
  reducer_ = std::make_shared<Reducer>(module_, std::move(parameters.tensors), group, options.bucket_bytes());
  reducer_->attach_hooks();
}

void Replica::broadcast_buffers() const {
  PULLBACK_OP("broadcast_buffers");
  const Inventory buffers("buffer", module_->named_buffers());
  agree(group_, message("calls broadcast_buffers{}", buffers.statement));
  buffers.broadcast(group_);
}

Replica::NoSyncGuard::NoSyncGuard(std::shared_ptr<Reducer> reducer) : reducer_(std::move(reducer)) {
  if (reducer_) ++reducer_->pauses;
}

Replica::NoSyncGuard::~NoSyncGuard() {
  if (reducer_) --reducer_->pauses;
}

}  // namespace pullback::distributed::detail
