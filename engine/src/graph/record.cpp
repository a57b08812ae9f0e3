#include "pullback/engine/internal/record.h"

#include "graph/node_builder.h"
#include "graph/saved_tensor.h"

namespace pullback {
namespace {

using autograd::Invocation;
using autograd::Node;
using autograd::NodeBuilder;
using autograd::SavedTensor;
using detail::FormulaType;

// A node with one formula for each edge. After it, in the same block, lie a FormulaType pointer for each edge (null
// where no gradient is wanted), the saved values and the closures.
class FormulaNode final : public Node {
 public:
  FormulaNode(const char* name, size_t num_terms, size_t num_saved) : Node(name, Kind::Formula) {
    std::uninitialized_value_construct_n(types(), num_terms);
    std::uninitialized_default_construct_n(reinterpret_cast<SavedTensor*>(types() + num_terms), num_saved);
    num_saved_ = static_cast<uint8_t>(num_saved);
  }

  ~FormulaNode() override {
    char* closure = closures();
    for (const FormulaType* type : std::span(types(), num_outputs())) {
      if (!type) continue;
      if (type->destroy) type->destroy(closure);
      closure += type->closure_bytes;
    }
    std::destroy_n(saved().data(), num_saved_);
  }

  std::span<SavedTensor> saved() override {
    return {reinterpret_cast<SavedTensor*>(types() + num_outputs()), num_saved_};
  }

  void fill(ArrayRef<detail::Term> terms, const Tensor& result) {
    SavedTensor* value = saved().data();
    char* closure = closures();
    for (size_t i = 0; i < terms.size(); ++i) {
      if (!next_edges()[i].is_valid()) continue;
      const FormulaType& type = *terms[i].type;
      if (type.move_to) type.move_to(terms[i].closure, closure);
      closure += type.closure_bytes;
      types()[i] = &type;
      for (const Tensor* tensor : std::span(terms[i].saved, type.saved_count)) save(*value++, tensor, terms, result);
    }
  }

  void apply(const Invocation& call) override {
    const SavedTensor* value = saved().data();
    const char* closure = closures();
    for (size_t i = 0; i < call.results.size(); ++i) {
      const FormulaType* type = types()[i];
      if (!type) continue;
      modes.edge = static_cast<uint32_t>(i);
      if (call.wanted[i]) call.results[i] = run(*type, closure, value, call.grads[0]);
      value += type->saved_count;
      closure += type->closure_bytes;
    }
  }

 private:
  const FormulaType** types() { return reinterpret_cast<const FormulaType**>(this + 1); }
  char* closures() { return reinterpret_cast<char*>(saved().data() + num_saved_); }

  void save(SavedTensor& value, const Tensor* tensor, ArrayRef<detail::Term> terms, const Tensor& result) {
    if (!tensor || tensor->is_same(result)) return value.save(*this, result, SavedTensor::Role::Result);
    for (uint32_t i = 0; i < terms.size(); ++i)
      if (tensor->is_same(*terms[i].input)) return value.save(*this, *tensor, SavedTensor::Role::Operand, i);
    value.save(*this, *tensor, SavedTensor::Role::Other);
  }

  Tensor run(const FormulaType& type, const void* closure, const SavedTensor* values, const Tensor& grad) {
    if (type.saved_count == 0) return type.call(closure, grad, nullptr);
    if (type.saved_count == 1) {
      const Tensor operand = values->unpack(*this, modes.grad);
      return type.call(closure, grad, &operand);
    }
    Tensor operands[detail::kMaxSaved];
    for (size_t i = 0; i < type.saved_count; ++i) operands[i] = values[i].unpack(*this, modes.grad);
    return type.call(closure, grad, operands);
  }

  uint8_t num_saved_;  // Fits in the padding of Node, which takes a size class off the smallest nodes.
};

class JointNode final : public Node {
 public:
  JointNode(const char* name, size_t num_saved, JointFormula formula)
      : Node(name, Kind::Formula), formula_(std::move(formula)), num_saved_(num_saved) {
    std::uninitialized_default_construct_n(saved().data(), num_saved_);
  }
  ~JointNode() override { std::destroy_n(saved().data(), num_saved_); }

  std::span<SavedTensor> saved() override { return {reinterpret_cast<SavedTensor*>(this + 1), num_saved_}; }

  void apply(const Invocation& call) override {
    pool::Vector<Tensor> operands;
    operands.reserve(num_saved_);
    for (const SavedTensor& value : saved()) operands.push_back(value.unpack(*this, modes.grad));
    formula_(JointBackward(*this, call.grads, operands, call.wanted, call.results));
  }

 private:
  JointFormula formula_;
  size_t num_saved_;
};

// A forward that ran other ops under no-grad may return a view of a temporary, or of its operand.
void give_history(const Tensor& result, Ref<Node> node, uint32_t input_nr) {
  TensorImpl& impl = impl_of(result);
  if (impl.ban == WriteBan::MadeWithoutGrad) [[unlikely]] {
    impl.ban = WriteBan::None;
    if (impl.base->use_count() == 1) impl.forget_base();
  }
  impl.node = std::move(node);
  impl.input_nr = input_nr;
}

}  // namespace

bool records(const Tensor& tensor) { return modes.grad && node_of(tensor); }

bool records(TensorList tensors) { return modes.grad && std::any_of(tensors.begin(), tensors.end(), node_of); }

void detail::record_terms(const char* name, Tensor& result, ArrayRef<Term> terms) {
  if (!modes.grad) return;
  size_t wanted = 0, num_saved = 0, closure_bytes = 0;
  bool returns_operand = false;
  for (const Term& term : terms) {
    returns_operand |= term.input->is_same(result);
    if (!node_of(*term.input)) continue;
    ++wanted;
    num_saved += term.type->saved_count;
    closure_bytes += term.type->closure_bytes;
  }
  if (wanted == 0 || !is_differentiable(result)) return;
  PULLBACK_CHECK(num_saved <= UINT8_MAX, AutogradError, "{} saves {} tensors. Use record_joint.", name, num_saved);
  if (returns_operand) result = alias_of(result);

  const size_t trailing = terms.size() * sizeof(FormulaType*) + num_saved * sizeof(SavedTensor) + closure_bytes;
  auto node = NodeBuilder::make<FormulaNode>(terms.size(), trailing, name, terms.size(), num_saved);
  for (size_t i = 0; i < terms.size(); ++i) NodeBuilder::connect(*node, i, edge_of(*terms[i].input));
  node->fill(terms, result);
  NodeBuilder::finish(*node, result.geometry());
  give_history(result, std::move(node), 0);
}

void record_joint(const char* name, TensorList outputs, TensorList inputs, TensorList saved, JointFormula formula) {
  if (!records(inputs) || std::none_of(outputs.begin(), outputs.end(), is_differentiable)) return;
  auto node = NodeBuilder::make<JointNode>(inputs.size(), saved.size() * sizeof(SavedTensor), name, saved.size(),
                                           std::move(formula));
  for (size_t i = 0; i < inputs.size(); ++i) NodeBuilder::connect(*node, i, edge_of(inputs[i]));
  save_all(*node, saved, inputs, outputs);
  NodeBuilder::finish(*node, outputs);
  for (uint32_t i = 0; i < outputs.size(); ++i)
    if (is_differentiable(outputs[i])) give_history(outputs[i], node, i);
}

Tensor JointBackward::grad_or_zeros(size_t output) const {
  if (grads_[output].defined()) return grads_[output];
  const Geometry* geometry = node_.input_geometry(output);
  return geometry ? allocate_zeros(geometry->densified(geometry->dtype(), geometry->device())) : Tensor();
}

}  // namespace pullback
