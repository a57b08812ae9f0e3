#include "graph/kept_results.h"

#include "pullback/engine/ivalue_containers.h"
#include "tensor/tensor_impl.h"

namespace pullback::autograd {
namespace {

// A list can be put into itself.
constexpr int kMaxNesting = 8;

void for_each_tensor(IValue& value, int depth, FunctionRef<void(IValue&)> visit) {
  if (value.isTensor()) return visit(value);
  if (depth == kMaxNesting) return;
  if (value.isList() || value.isTuple())
    for (const IValue& item : value.toListRef()) for_each_tensor(const_cast<IValue&>(item), depth + 1, visit);
  if (value.isGenericDict())
    for (const auto& entry : value.toGenericDict()) {
      IValue item = entry.value();
      for_each_tensor(item, depth + 1, visit);
      entry.setValue(item);
    }
}

}  // namespace

void KeptResults::take_out(std::map<std::string, IValue>& data, const Tensor& result, uint32_t index,
                           std::unique_ptr<KeptResults>& kept) {
  for (auto& entry : data)
    for_each_tensor(entry.second, 0, [&](IValue& value) {
      const Tensor tensor = value.toTensor();
      if (!tensor.defined() || (!tensor.is_same(result) && impl_of(tensor).base.get() != &impl_of(result))) return;
      value = alias_of(tensor);
      // A view that forward made has no history of its own, and is an intermediate like any other.
      if (!tensor.is_same(result)) return void(impl_of(value.toTensor()).annotation = impl_of(tensor).annotation);
      if (!kept) kept = std::make_unique<KeptResults>();
      kept->stand_ins_.push_back({value.toTensor(), index});
    });
}

KeptResults::Attachment::Attachment(KeptResults* kept, Node& node) : kept_(kept) {
  if (!kept_) return;
  kept_->mutex_.lock();
  if (kept_->attachments_++ > 0) return;
  for (const auto& [tensor, index] : kept_->stand_ins_)
    impl_of(tensor).node = Ref(&node), impl_of(tensor).input_nr = index;
}

KeptResults::Attachment::~Attachment() {
  if (!kept_) return;
  if (--kept_->attachments_ == 0)
    for (const StandIn& stand_in : kept_->stand_ins_) impl_of(stand_in.tensor).node.reset();
  kept_->mutex_.unlock();
}

}  // namespace pullback::autograd
