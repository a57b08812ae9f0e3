#include "pullback/engine/function.h"

#include <map>

#include "func/forward_rule.h"
#include "graph/gradients.h"
#include "graph/history_check.h"
#include "graph/kept_results.h"
#include "graph/node_builder.h"
#include "graph/saved_tensor.h"
#include "pullback/core/internal/global_mutex.h"
#include "pullback/core/internal/log.h"
#include "pullback/core/internal/type_name.h"
#include "pullback/engine/internal/record.h"
#include "tensor/rewrite.h"

namespace pullback::autograd {
namespace {

struct Names {
  std::string op, node;
};

// Nodes and call sites keep bare pointers to their names, so these are never freed. The keys are copies, since a
// type_info goes with its plugin.
const Names& names_of(const std::type_info& type) {
  static std::mutex& mutex = new_global_mutex();
  static auto& known = *new std::map<std::string, Names, std::less<>>;
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(type.name()); found != known.end()) return found->second;
  Names names{type_name(type), "torch::autograd::CppNode<" + type_name(type) + ">"};
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  if (names.op.starts_with(kAnonymous)) names.op.erase(0, kAnonymous.size());
  return known.emplace(type.name(), std::move(names)).first->second;
}

enum class Argument : uint8_t { Tensor, Vector, Other };

bool is_among(const Tensor& tensor, TensorList list) {
  return std::any_of(list.begin(), list.end(), [&](const Tensor& other) { return other.is_same(tensor); });
}

// Threads may run one node at once, for calls that want different gradients, so this cannot live in the context.
struct RunningBackward {
  const Node* node;
  const bool* wanted;
};
PULLBACK_THREAD_LOCAL RunningBackward running{};

}  // namespace

class FunctionNode final : public Node, public func::ForwardRule {
 public:
  FunctionNode(const char* name, FunctionCall::Backward backward, FunctionCall::Backward jvp,
               std::unique_ptr<AutogradContext> context, std::vector<Argument> arguments)
      : Node(name, Kind::Function),
        backward_(backward),
        jvp_(jvp),
        context_(std::move(context)),
        arguments_(std::move(arguments)),
        num_saved_(context_->to_save_.size()) {
    std::uninitialized_default_construct_n(saved().data(), num_saved_);
    context_->node_ = this;
    if (!context_->thread_safe_) mark_as_user_code();
  }
  ~FunctionNode() override { std::destroy_n(saved().data(), num_saved_); }

  std::span<SavedTensor> saved() override { return {reinterpret_cast<SavedTensor*>(this + 1), num_saved_}; }

  void apply(const Invocation& call) override {
    const KeptResults::Attachment attachment(kept.get(), *this);
    const Setting function_call(modes.function_call, number);
    variable_list grads(call.grads.size());
    for (size_t i = 0; i < grads.size(); ++i) {
      make_private(grads[i] = std::move(call.grads[i]));
      const Geometry* geometry = input_geometry(i);
      if (!grads[i].defined() && geometry && context_->materialize_grads_)
        grads[i] = allocate_zeros(geometry->densified(geometry->dtype(), geometry->device()));
    }
    const HistoryCheck history(*this, grads);
    variable_list results = [&] {
      const Setting current(running, {this, call.wanted});
      const SiteScope cleared;
      try {
        return backward_(context_.get(), std::move(grads));
      } catch (TypeError& error) {
        if (under_autocast_ && !AutocastGuard::is_enabled())
          error.add_context(
              message("The forward of {} ({}) ran under autocast, and its backward does not. Put an "
                      "AutocastGuard in backward too, or convert the gradients and the saved tensors to one dtype.",
                      site().op, site()));
        throw;
      }
    }();
    distribute(results, call);
    history.guard(call.results);
  }

  bool push_forward(TensorList tangents, std::span<Tensor> results) override {
    if (!jvp_) return false;
    const auto wanted = std::make_unique<bool[]>(tangents.size());
    variable_list given(arguments_.size());
    for (size_t i = 0, edge = 0; i < given.size(); ++i) {
      if (arguments_[i] != Argument::Tensor) continue;
      if ((wanted[edge] = tangents[edge].defined()))
        given[i] = tangents[edge].clone();
      else if (const auto& geometry = argument_geometries[edge]; geometry && context_->materialize_grads_)
        given[i] = allocate_zeros(geometry);
      ++edge;
    }
    const variable_list pushed = [&] {
      const Setting current(running, {this, wanted.get()});
      const SiteScope cleared;
      return jvp_(context_.get(), std::move(given));
    }();
    PULLBACK_CHECK(pushed.size() == results.size(), AutogradError,
                   "jvp returned {} tangents for {} results. Return one for each, and Tensor() for zero.",
                   pushed.size(), results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      const Geometry* result = input_geometry(i);
      if (!pushed[i].defined() || !result || !isFloatingType(result->dtype())) continue;
      PULLBACK_CHECK(pushed[i].sizes() == result->sizes() && pushed[i].device() == result->device(), AutogradError,
                     "jvp returned {} as the tangent of result {}, which is {}.", pushed[i], i + 1, *result);
      results[i] = pushed[i].to(result->dtype());
    }
    return true;
  }

  /// Of the tensor arguments, if there is a `jvp`.
  std::vector<Ref<const Geometry>> argument_geometries;
  std::unique_ptr<KeptResults> kept;
  /// In anomaly mode: the call's number, and what is known of each saved tensor that is an intermediate.
  uint32_t number = 0;
  std::vector<Ref<Annotation>> intermediates;

 private:
  void distribute(variable_list& given, const Invocation& call) const {
    if (given.size() < arguments_.size())
      fail_in_backward_of(*this, message("returned {} gradients for {} arguments. Return one for each, and Tensor() "
                                         "for an argument that has none.",
                                         given.size(), arguments_.size()));
    size_t edge = 0;
    for (size_t i = 0; i < given.size(); ++i) {
      if (i < arguments_.size() && arguments_[i] == Argument::Tensor) {
        call.results[edge++] = std::move(given[i]);
      } else if (given[i].defined()) {
        const bool has_vector = std::count(arguments_.begin(), arguments_.end(), Argument::Vector);
        fail_in_backward_of(*this, message("returned {} as gradient {}, but forward got no tensor there. {}", given[i],
                                           i + 1, has_vector ? kVectorRemedy : "Return Tensor()."));
      }
    }
    if (std::any_of(call.wanted + edge, call.wanted + num_outputs(), std::identity()))
      logging::warn_once("tensors that require grad were passed in a vector, and get no gradient. {}", kVectorRemedy);
  }

  static constexpr const char* kVectorRemedy =
      "A std::vector<Tensor> is one argument, without a gradient; pass at::TensorList(tensors) to give each its own.";

  FunctionCall::Backward backward_, jvp_;
  std::unique_ptr<AutogradContext> context_;
  std::vector<Argument> arguments_;
  size_t num_saved_;
  const bool under_autocast_ = AutocastGuard::is_enabled();
};

variable_list AutogradContext::get_saved_variables() const {
  if (!node_) return to_save_;
  PULLBACK_CHECK(running.node == node_, AutogradError,
                 "get_saved_variables works only inside the function's backward.");
  variable_list tensors;
  for (const SavedTensor& value : node_->saved()) {
    Tensor tensor = value.unpack(*node_, true);
    // Programs read the grad() of a saved leaf, so they get the leaf itself while it still holds the saved value.
    if (tensor.defined() && impl_of(tensor).is_grad_leaf())
      if (Tensor leaf = leaf_of(*impl_of(tensor).node);
          leaf.requires_grad() && raw(leaf).data == raw(tensor).data && raw(leaf).geometry == raw(tensor).geometry)
        tensor = std::move(leaf);
    const auto& intermediates = static_cast<const FunctionNode*>(node_)->intermediates;
    if (tensors.size() < intermediates.size() && intermediates[tensors.size()] && !impl_of(tensor).node)
      impl_of(tensor).annotation = intermediates[tensors.size()];
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

bool AutogradContext::needs_input_grad(size_t index) const {
  PULLBACK_CHECK(index < requires_grad_.size(), IndexError,
                 "needs_input_grad({}) is out of range: it counts tensor arguments alone, and there are {}.", index,
                 requires_grad_.size());
  return node_ && running.node == node_ ? running.wanted[index] : requires_grad_[index];
}

struct FunctionCall::State {
  const Names& names;
  Backward backward, jvp;
  const void* address;
  std::unique_ptr<AutogradContext> context = std::make_unique<AutogradContext>();
  variable_list inputs{};
  // These have edges too, after the inputs', so that backward can tell when their gradients are missed.
  variable_list in_vectors{};
  std::vector<Argument> arguments{};
  const bool grad_mode = modes.grad;
  const CallSite outer_site = caller.site;
  const uint32_t outer_number = modes.function_call;
  const uint32_t number = grad_mode && watch::active() ? watch::next_function_call() : outer_number;

  void restore() const { modes.grad = grad_mode, modes.function_call = outer_number, caller.site = outer_site; }

  // The tensor that the caller gets for `output`: one that can take a history without changing anyone else's.
  Tensor own(const Tensor& output, TensorList earlier, bool differentiable) const {
    const bool shared = is_among(output, inputs) || is_among(output, earlier) || impl_of(output).node;
    if (!differentiable) return shared && output.requires_grad() ? alias_of(output) : output;
    Tensor owned = shared ? make_view(output, output.sizes(), output.strides()) : output;
    TensorImpl& impl = impl_of(sparse::ensure_dense(owned));
    if (impl.base && impl.base->use_count() == 1) impl.forget_base();
    if (impl.base) impl.ban = WriteBan::FromFunction, impl.rewrites = impl.base->rewrites;
    return owned;
  }
};

FunctionCall::FunctionCall(const std::type_info& type, Backward backward, Backward jvp)
    : state_(new State{names_of(type), backward, jvp, __builtin_return_address(0)}) {}

FunctionCall::~FunctionCall() { state_->restore(); }

void FunctionCall::add_tensors(TensorList tensors) {
  for (const Tensor& tensor : tensors) {
    state_->inputs.push_back(tensor);
    state_->arguments.push_back(Argument::Tensor);
    state_->context->requires_grad_.push_back(records(tensor));
  }
}

void FunctionCall::add_vector(TensorList tensors) {
  state_->in_vectors.insert(state_->in_vectors.end(), tensors.begin(), tensors.end());
  state_->arguments.push_back(Argument::Vector);
}

void FunctionCall::add_other() { state_->arguments.push_back(Argument::Other); }

AutogradContext* FunctionCall::start() {
  modes.grad = false;
  modes.function_call = state_->number;
  caller.site = {};
  return state_->context.get();
}

variable_list FunctionCall::finish(variable_list outputs) {
  State& state = *state_;
  state.restore();
  const SiteScope site({state.names.op.c_str(), watch::active() ? watch::stack_at(state.address) : state.address});
  AutogradContext& context = *state.context;
  const variable_list dirty = std::move(context.dirty_), constant = std::move(context.constant_);
  state.inputs.insert(state.inputs.end(), state.in_vectors.begin(), state.in_vectors.end());
  const bool recorded = records(state.inputs);
  for (const Tensor& tensor : dirty) {
    PULLBACK_CHECK(tensor.defined() && is_among(tensor, state.inputs) && is_among(tensor, outputs), AutogradError,
                   "mark_dirty was given a {} tensor that is not both an argument and a result of forward.", tensor);
    count_write(tensor, recorded);
  }

  variable_list differentiable(outputs.size());
  std::unique_ptr<KeptResults> kept;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].defined()) continue;
    const bool has_gradient = recorded && is_differentiable(outputs[i]) && !is_among(outputs[i], constant);
    const bool is_dirty = is_among(outputs[i], dirty);
    if (has_gradient && (is_dirty || !is_among(outputs[i], state.inputs)))
      KeptResults::take_out(context.saved_data, outputs[i], static_cast<uint32_t>(i), kept);
    if (!is_dirty) outputs[i] = state.own(outputs[i], TensorList(outputs.data(), i), has_gradient);
    if (has_gradient) differentiable[i] = outputs[i];
  }
  if (!recorded || outputs.empty()) return outputs;

  auto node = NodeBuilder::make<FunctionNode>(state.inputs.size(), context.to_save_.size() * sizeof(SavedTensor),
                                              state.names.node.c_str(), state.backward, state.jvp,
                                              std::move(state.context), std::move(state.arguments));
  for (size_t i = 0; i < state.inputs.size(); ++i) NodeBuilder::connect(*node, i, edge_of(state.inputs[i]));
  if (state.jvp)
    for (const Tensor& input : state.inputs)
      node->argument_geometries.push_back(
          input.defined() ? input.geometry().densified(input.scalar_type(), input.device()) : nullptr);
  node->kept = std::move(kept);
  if ((node->number = state.number))
    for (const Tensor& tensor : context.to_save_)
      node->intermediates.push_back(watch::intermediate_in(tensor, state.number) ? impl_of(tensor).annotation
                                                                                 : nullptr);
  save_all(*node, std::exchange(context.to_save_, {}), state.inputs, differentiable);
  NodeBuilder::finish(*node, outputs);
  for (uint32_t i = 0; i < outputs.size(); ++i) {
    Edge edge{differentiable[i].defined() ? node : nullptr, i};
    if (!is_among(outputs[i], dirty)) {
      if (edge.is_valid()) replace_history(impl_of(outputs[i]), std::move(edge));
    } else if (is_differentiable(outputs[i])) {
      edge.is_valid() ? record_rewrite(outputs[i], std::move(edge)) : record_overwrite(outputs[i], {});
    }
  }
  if (watch::active()) watch::function_returned(state.inputs, outputs);
  return outputs;
}

Tensor FunctionCall::finish(Tensor output) { return finish(variable_list{std::move(output)})[0]; }

}  // namespace pullback::autograd
