#include "pullback/ops/derivatives.h"

#include <unordered_set>

#include "derivatives/jacobians.h"
#include "derivatives/pull_back.h"
#include "pullback/engine/autograd.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/node.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/shapes.h"

namespace pullback::autograd::functional {
namespace {

const Tensor& only(const variable_list& outputs) {
  PULLBACK_CHECK(outputs.size() == 1, ValueError,
                 "the function returned {} tensors where one was expected. For several, pass the inputs as a "
                 "variable_list.",
                 outputs.size());
  return outputs[0];
}

variable_list listed(const Tensor& v) { return v.defined() ? variable_list{v} : variable_list{}; }

// One vector for each of `like`, from those that the caller gave.
variable_list vectors_for(const variable_list& like, const variable_list& given, const char* what) {
  PULLBACK_CHECK(given.empty() || given.size() == like.size(), ValueError,
                 "v holds {} tensors, but needs one for each of {} {}s.", given.size(), like.size(), what);
  variable_list vectors;
  for (size_t i = 0; i < like.size(); ++i) {
    const Tensor v = given.empty() ? Tensor() : given[i];
    PULLBACK_CHECK(v.defined() ? v.sizes() == like[i].sizes() : like[i].numel() == 1, ShapeError,
                   "v is {} for {} {}, which is {}. Give one of the same shape.", v, what, i, like[i]);
    vectors.push_back(v.defined() ? v : ones_like(like[i]));
  }
  return vectors;
}

// How many rows of a Jacobian one backward pass should serve. A hook expects to see each row's gradient by itself.
int64_t rows_per_pass(const Tensor& output) {
  constexpr int64_t kMaxElements = int64_t{1} << 24;
  int64_t elements = 1;
  std::vector<const Node*> waiting{output.grad_fn().get()};
  std::unordered_set<const Node*> seen;
  while (!waiting.empty()) {
    const Node* const node = waiting.back();
    waiting.pop_back();
    if (!node || !seen.insert(node).second) continue;
    if (node->has_hooks()) return 1;
    for (size_t i = 0; i < node->num_inputs(); ++i)
      if (const Geometry* geometry = node->input_geometry(i)) elements = std::max(elements, geometry->numel());
    for (const Edge& edge : node->next_edges()) waiting.push_back(edge.function.get());
  }
  return std::max<int64_t>(1, kMaxElements / std::max(elements, output.numel()));
}

// A function and its graph at one point.
class Evaluation {
 public:
  Evaluation(const TensorFunction& function, const variable_list& arguments, bool create_graph)
      : create_graph_(create_graph) {
    PULLBACK_CHECK(!InferenceMode::is_enabled(), AutogradError,
                   "nothing is recorded under InferenceMode. Use NoGradGuard instead.");
    for (const Tensor& argument : arguments) {
      PULLBACK_CHECK(argument.is_floating_point(), TypeError,
                     "input {} is {}, but must be floating. Capture other arguments in the function.", inputs.size(),
                     argument);
      // Each input is a tensor of its own, so that the derivatives stay partial when one is passed twice.
      inputs.push_back(create_graph && argument.requires_grad() ? argument.alias().requires_grad_()
                                                                : argument.detach().requires_grad_());
    }
    {
      const SiteScope users_own_sites;
      outputs = function(inputs);
    }
    for (size_t i = 0; i < outputs.size(); ++i)
      PULLBACK_CHECK(outputs[i].is_floating_point(), TypeError, "output {} is {}, but must be floating.", i,
                     outputs[i]);
  }

  // Gradients as the caller gets them.
  variable_list products(const variable_list& of, const variable_list& by, const variable_list& seeds) const {
    return results(gradients_or_zeros(of, by, seeds, create_graph_));
  }

  variable_list results(variable_list tensors) const {
    if (!create_graph_)
      for (Tensor& tensor : tensors) tensor = tensor.detach();
    return tensors;
  }

  // The differentiable gradient of a one-element output; zeros for the inputs that it does not depend on.
  variable_list gradient() const {
    PULLBACK_CHECK(outputs.size() == 1 && outputs[0].numel() == 1, ShapeError,
                   "the function must return one tensor of one element. Sum its result, or use jacobian.");
    return gradients_or_zeros(outputs, inputs, {ones_like(outputs[0])}, /*create_graph=*/true);
  }

  std::vector<variable_list> jacobian_of(const variable_list& targets) const {
    std::vector<variable_list> blocks;
    for (const Tensor& target : targets) blocks.push_back(blocks_for(target));
    return blocks;
  }

  variable_list inputs;
  variable_list outputs;

 private:
  variable_list blocks_for(const Tensor& target) const {
    try {
      return jacobian_blocks(target, inputs, create_graph_, rows_per_pass(target));
    } catch (const BatchingError&) {
      return jacobian_blocks(target, inputs, create_graph_, 1);  // Some backward reads its gradient on the host.
    }
  }

  const AutoGradMode recording_{true};
  const bool create_graph_;
};

}  // namespace

std::tuple<variable_list, variable_list> vjp(const TensorFunction& function, const variable_list& inputs,
                                             const variable_list& v, bool create_graph) {
  PULLBACK_OP("vjp", on_any_device(inputs));
  const Evaluation at(function, inputs, create_graph);
  return {at.results(at.outputs), at.products(at.outputs, at.inputs, vectors_for(at.outputs, v, "output"))};
}

std::tuple<variable_list, variable_list> jvp(const TensorFunction& function, const variable_list& inputs,
                                             const variable_list& v, bool create_graph) {
  PULLBACK_OP("jvp", on_any_device(inputs));
  const variable_list vectors = vectors_for(inputs, v, "input");
  const Evaluation at(function, inputs, create_graph);
  // Backward is linear in its seeds, so its derivative with respect to them, at any value, is the Jacobian.
  variable_list seeds;
  for (const Tensor& output : at.outputs) seeds.push_back(zeros_like(output).requires_grad_());
  const variable_list gradients = pull_back(at.outputs, at.inputs, seeds, /*create_graph=*/true);
  return {at.results(at.outputs), at.products(gradients, seeds, vectors)};
}

std::vector<variable_list> jacobian(const TensorFunction& function, const variable_list& inputs, bool create_graph) {
  PULLBACK_OP("jacobian", on_any_device(inputs));
  const Evaluation at(function, inputs, create_graph);
  return at.jacobian_of(at.outputs);
}

std::vector<variable_list> hessian(const TensorFunction& function, const variable_list& inputs, bool create_graph) {
  PULLBACK_OP("hessian", on_any_device(inputs));
  const Evaluation at(function, inputs, create_graph);
  return at.jacobian_of(at.gradient());
}

// The Hessian is symmetric, so multiplying from the left, which backward does, is enough.
std::tuple<Tensor, variable_list> hvp(const TensorFunction& function, const variable_list& inputs,
                                      const variable_list& v, bool create_graph) {
  PULLBACK_OP("hvp", on_any_device(inputs));
  const variable_list vectors = vectors_for(inputs, v, "input");
  const Evaluation at(function, inputs, create_graph);
  const variable_list products = at.products(at.gradient(), at.inputs, vectors);
  return {at.results(at.outputs)[0], products};
}

std::tuple<Tensor, Tensor> vjp(const TensorFunction& function, const Tensor& input, const Tensor& v,
                               bool create_graph) {
  PULLBACK_OP("vjp", input);
  const auto [outputs, products] = vjp(function, variable_list{input}, listed(v), create_graph);
  return {only(outputs), products[0]};
}

std::tuple<Tensor, Tensor> jvp(const TensorFunction& function, const Tensor& input, const Tensor& v,
                               bool create_graph) {
  PULLBACK_OP("jvp", input);
  const auto [outputs, products] = jvp(function, variable_list{input}, listed(v), create_graph);
  return {only(outputs), only(products)};
}

Tensor jacobian(const TensorFunction& function, const Tensor& input, bool create_graph) {
  PULLBACK_OP("jacobian", input);
  const Evaluation at(function, {input}, create_graph);
  return at.jacobian_of(variable_list{only(at.outputs)})[0][0];
}

Tensor hessian(const TensorFunction& function, const Tensor& input, bool create_graph) {
  PULLBACK_FORWARD(hessian(function, variable_list{input}, create_graph)[0][0]);
}

std::tuple<Tensor, Tensor> hvp(const TensorFunction& function, const Tensor& input, const Tensor& v,
                               bool create_graph) {
  PULLBACK_OP("hvp", input);
  const auto [output, products] = hvp(function, variable_list{input}, listed(v), create_graph);
  return {output, products[0]};
}

}  // namespace pullback::autograd::functional
