#include "reducer.h"

#include <algorithm>
#include <unordered_set>

#include "group.h"
#include "pullback/core/internal/symbols.h"
#include "pullback/engine/autograd.h"
#include "pullback/engine/internal/op.h"
#include "pullback/ops/factories.h"
#include "sparse_mean.h"

namespace pullback::distributed::detail {
namespace {

constexpr const char* kName = "DistributedDataParallel";

}  // namespace

Reducer::Reducer(std::shared_ptr<nn::Module> module, std::vector<Parameter> parameters, const ProcessGroup& group,
                 std::optional<int64_t> bucket_bytes)
    : module_(std::move(module)),
      parameters_(std::move(parameters)),
      users_group_(group),
      own_group_(group.duplicate()),
      bucket_bytes_(bucket_bytes),
      history_(parameters_.size()),
      backward_call_(caller.site.address),
      packed_(parameters_.size()) {}

Reducer::~Reducer() {
  for (size_t index = 0; index < hooks_.size(); ++index) parameters_[index].tensor.remove_hook(hooks_[index]);
}

void Reducer::attach_hooks() {
  for (size_t index = 0; index < parameters_.size(); ++index) {
    // A frozen parameter gets its hook too, and keeps it for the day when it is thawed.
    const Tensor& tensor = parameters_[index].tensor;
    const bool trains = tensor.requires_grad();
    hooks_.push_back(
        tensor.requires_grad_().register_post_accumulate_grad_hook([weak = weak_from_this(), index](const Tensor&) {
          if (const auto self = weak.lock()) self->on_gradient(index);
        }));
    tensor.requires_grad_(trains);
  }
}

void Reducer::on_gradient(size_t parameter) {
  if (pauses > 0) return;
  const NoGradGuard no_grad;
  const std::lock_guard lock(mutex_);
  const SiteScope site({kName, backward_call_});
  if (running_.expired()) begin();
  // A gradient that comes after its bucket has left is found at the end.
  if (!layout_.has_slot(parameter) || layout_.bucket_of(parameter) < sent_) return;
  if (history_[parameter].expected && !packed_[parameter].grad.defined())
    --shipments_[layout_.bucket_of(parameter)].missing;
  pack(parameter);
  while (sent_ < shipments_.size() && shipments_[sent_].missing == 0) send(sent_++);
}

// A parameter without a hook would not be averaged, and the ranks would drift apart.
void Reducer::check_module() const {
  std::unordered_set<const void*> hooked;
  for (const Parameter& item : parameters_) hooked.insert(item.tensor.unsafeGetTensorImpl());
  for (const auto& item : module_->named_parameters())
    PULLBACK_CHECK(!item->requires_grad() || hooked.contains(item->unsafeGetTensorImpl()), DistributedError,
                   "the parameter '{}' was added or replaced after the module was wrapped, and would not be averaged. "
                   "Finish the module first, or wrap it again.",
                   item.key());
}

void Reducer::begin() {
  check_module();
  // After a backward that threw, each rank may have sent a different number of buckets.
  while (sent_ < shipments_.size()) send(sent_++);
  if (!layout_.fits(parameters_)) layout_ = BucketLayout(parameters_, bucket_bytes_);
  ++round_;
  sent_ = 0;
  packed_.assign(parameters_.size(), {});
  shipments_.assign(layout_.buckets().size(), {});
  for (size_t index = 0; index < parameters_.size(); ++index)
    if (layout_.has_slot(index) && history_[index].expected) ++shipments_[layout_.bucket_of(index)].missing;

  const auto owner = std::make_shared<std::shared_ptr<Reducer>>(shared_from_this());
  running_ = owner;
  autograd::queue_callback([owner] { (*owner)->finish(); });
}

void Reducer::finish() {
  const NoGradGuard no_grad;
  const std::lock_guard lock(mutex_);
  running_.reset();
  backward_call_ = find_user_address();
  const SiteScope site({kName, backward_call_});
  for (; sent_ < shipments_.size(); send(sent_++)) pack_changed(sent_);

  const Tensor notes = compare_notes();
  const bool *used = notes.data_ptr<bool>(), *outdated = used + parameters_.size();
  for (size_t bucket = 0; bucket < shipments_.size(); ++bucket) {
    if (!outdated[bucket]) continue;
    for (const size_t index : layout_.buckets()[bucket].members) packed_[index] = {};
    pack_changed(bucket);
    send(bucket);
  }
  for (size_t bucket = 0; bucket < shipments_.size(); ++bucket) {
    const Tensor means = std::exchange(shipments_[bucket].work, std::nullopt)->wait();
    for (const size_t index : layout_.buckets()[bucket].members) {
      // What no rank has used stays undefined, so that optimizers skip it as they would in one process.
      if (used[index]) store(index, means);
      history_[index].expected = history_[index].ever_used |= used[index];
      packed_[index] = {};
    }
  }
  for (size_t index = 0; index < parameters_.size(); ++index)
    if (const Parameter& table = parameters_[index]; table.is_sparse && used[index])
      average_sparse_gradient(own_group_, table.tensor,
                              message("averages the gradient of '{}' in backward {}", table.name, round_));
}

const Tensor& Reducer::buffer_of(size_t bucket) {
  const BucketLayout::Bucket& shape = layout_.buckets()[bucket];
  Tensor& buffer = shipments_[bucket].buffer;
  if (!buffer.defined()) buffer = empty(shape.numel, TensorOptions(shape.dtype).device(shape.device));
  return buffer;
}

void Reducer::pack(size_t parameter) {
  const Tensor& grad = parameters_[parameter].tensor.grad();
  if (grad.defined()) layout_.slot_in(buffer_of(layout_.bucket_of(parameter)), parameter).copy_(grad);
  packed_[parameter] = {grad, grad.defined() ? grad._version() : 0};
}

bool Reducer::has_changed(size_t parameter) const {
  const Tensor& grad = parameters_[parameter].tensor.grad();
  return !grad.is_same(packed_[parameter].grad) || (grad.defined() && grad._version() != packed_[parameter].version);
}

void Reducer::pack_changed(size_t bucket) {
  for (const size_t index : layout_.buckets()[bucket].members)
    if (has_changed(index)) pack(index);
}

void Reducer::send(size_t bucket) {
  for (const size_t index : layout_.buckets()[bucket].members)
    if (!packed_[index].grad.defined()) layout_.slot_in(buffer_of(bucket), index).zero_();
  const std::string purpose = message("averages bucket {} of backward {}", bucket, round_);
  const SiteScope site({"average gradients", backward_call_});
  shipments_[bucket].work = start(own_group_, {Collective::Kind::AllReduce, ReduceOp::Mean, 0, purpose},
                                  std::exchange(shipments_[bucket].buffer, {}));
}

// For each parameter, whether any rank has a gradient; then for each bucket, whether any rank's has changed since.
Tensor Reducer::compare_notes() {
  const Tensor notes = zeros(std::ssize(parameters_) + std::ssize(shipments_), kBool);
  bool *used = notes.data_ptr<bool>(), *outdated = used + parameters_.size();
  for (size_t index = 0; index < parameters_.size(); ++index) {
    const Tensor& tensor = parameters_[index].tensor;
    used[index] = tensor.requires_grad() && tensor.grad().defined();
    if (layout_.has_slot(index)) outdated[layout_.bucket_of(index)] |= has_changed(index);
  }
  const std::string purpose =
      message("averages the gradients of its backward number {}{}\nends its list", round_, layout_.statement());
  return start(users_group_, {Collective::Kind::AllReduce, ReduceOp::Max, 0, purpose}, notes).wait();
}

// Under create_graph the gradient keeps this rank's history. Averaging the next backward completes the derivative.
void Reducer::store(size_t parameter, const Tensor& means) {
  const Tensor& tensor = parameters_[parameter].tensor;
  if (!tensor.grad().defined()) tensor.mutable_grad() = empty_like(tensor);
  tensor.grad().detach().copy_(layout_.slot_in(means, parameter));
}

}  // namespace pullback::distributed::detail
