#include "pullback/ops/func.h"

#include "derivatives/jacobians.h"
#include "pullback/engine/internal/record.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/engine/modes.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/shapes.h"

namespace pullback::func::detail {
namespace {

Operands maybe_anywhere(const variable_list& tensors, variable_list& defined) {
  std::copy_if(tensors.begin(), tensors.end(), std::back_inserter(defined), std::mem_fn(&Tensor::defined));
  return on_any_device(defined);
}

void check_chunk_size(std::optional<int64_t> chunk_size) {
  PULLBACK_CHECK(chunk_size.value_or(1) > 0, ValueError, "chunk_size is {}, but must be positive.", *chunk_size);
}

void check_alike(const variable_list& given, const char* what, const variable_list& like, const char* like_what) {
  PULLBACK_CHECK(given.size() == like.size(), ValueError, "there are {} {}s for {} {}s. Give one for each.",
                 given.size(), what, like.size(), like_what);
  for (size_t i = 0; i < like.size(); ++i) {
    const auto problem = [&] {
      return message("{} {} is {}, but its {} is {}.", what, i + 1, given[i], like_what, like[i]);
    };
    if (!is_differentiable(like[i])) continue;
    PULLBACK_CHECK(given[i].defined() && given[i].sizes() == like[i].sizes(), ShapeError, "{} Give it that shape.",
                   problem());
    PULLBACK_CHECK(given[i].scalar_type() == like[i].scalar_type(), TypeError, "{} Convert it with .to().", problem());
    PULLBACK_CHECK(given[i].device() == like[i].device(), DeviceError, "{} Move it with .to().", problem());
  }
}

// The arguments of a vmap, of which the mapped ones have their examples along the first dimension.
class MappedArguments {
 public:
  MappedArguments(const variable_list& tensors, IntArrayRef owners, size_t arguments, const InDims& in_dims)
      : tensors_(tensors) {
    const auto& dims = in_dims.dims;
    PULLBACK_CHECK(dims.size() == 1 || dims.size() == arguments, ValueError,
                   "in_dims has {} entries for {} arguments. Give one for each, and std::nullopt for one that the "
                   "examples share.",
                   dims.size(), arguments);
    for (size_t i = 0; i < tensors.size(); ++i)
      if (const auto dim = dims[dims.size() == 1 ? 0 : owners[i]]) add(i, *dim, owners[i] + 1);
    PULLBACK_CHECK(!batches_.empty(), ValueError, "no tensor is mapped. Give some argument a dimension in in_dims.");
  }

  int64_t size() const { return batches_[0].size(0); }

  variable_list run(ListFunction function, int64_t first, int64_t count) const {
    variable_list batches = batches_;
    if (count != size())
      for (Tensor& batch : batches) batch = batch.narrow(0, first, count);
    const auto on_examples = [&](const variable_list& examples) {
      variable_list given = tensors_;
      for (size_t i = 0; i < examples.size(); ++i) given[places_[i]] = examples[i];
      return function(given);
    };
    return map_examples(on_examples, batches, Draws::Own, first);
  }

 private:
  void add(size_t place, int64_t dim, int64_t argument) {
    const Tensor& tensor = tensors_[place];
    PULLBACK_CHECK(tensor.defined(), TypeError, "argument {} is undefined, and cannot be mapped.", argument);
    PULLBACK_CHECK(dim >= -tensor.dim() && dim < tensor.dim(), IndexError,
                   "argument {}, a {} tensor, has no dimension {} to map. If the examples share it, give it "
                   "std::nullopt in in_dims.",
                   argument, tensor, dim);
    PULLBACK_CHECK(batches_.empty() || tensor.size(dim) == size(), ShapeError,
                   "argument {}, a {} tensor, has {} examples along dimension {}, but an earlier one has {}.", argument,
                   tensor, tensor.size(dim), dim, size());
    batches_.push_back(dim == 0 ? tensor : tensor.movedim(dim, 0)), places_.push_back(place);
  }

  const variable_list& tensors_;
  variable_list batches_;
  std::vector<size_t> places_;
};

variable_list joined_chunks(const std::vector<variable_list>& chunks) {
  variable_list results(chunks[0].size());
  for (const variable_list& chunk : chunks)
    PULLBACK_CHECK(chunk.size() == results.size(), ValueError,
                   "the function returned {} tensors for one chunk and {} for another.", results.size(), chunk.size());
  const SiteScope own_op({nullptr, caller.site.address});  // Anomaly mode then follows NaNs through `cat`.
  for (size_t i = 0; i < results.size(); ++i) {
    variable_list parts;
    for (const variable_list& chunk : chunks) parts.push_back(chunk[i]);
    if (parts[0].defined()) results[i] = cat(parts);
  }
  return results;
}

// A function and its graph at one point.
class Linearization {
 public:
  Linearization(ListFunction function, const variable_list& primals) : variables_(primals) {
    const AutoGradMode recording(true);
    for (const Tensor& target : variables_.targets) target.requires_grad_();  // Forward mode then keeps the way there.
    {
      const SiteScope users_own_sites;
      outputs_ = function(std::exchange(variables_.arguments, {}));
    }
    needs_history_ = variables_.needs_history(outputs_);
  }

  const variable_list& outputs() const { return outputs_; }
  variable_list values() const { return needs_history_ ? outputs_ : detached(outputs_); }

  variable_list pull(const variable_list& seeds) const {
    const bool create_graph = GradMode::is_enabled() && (needs_history_ || records(seeds));
    variable_list grads = autograd::gradients_or_zeros(outputs_, variables_.targets, seeds, create_graph);
    // A gradient may be the caller's seed, or another one, or repeat its elements.
    for (Tensor& grad : grads)
      if (grad.use_count() > 1 || grad.is_view() || !grad.geometry().is_dense()) grad = grad.clone();
    return create_graph ? grads : detached(std::move(grads));
  }

  variable_list gradient() const {
    PULLBACK_CHECK(!outputs_.empty() && outputs_[0].is_floating_point() && outputs_[0].numel() == 1, ShapeError,
                   "the function must return a floating tensor of one element, not {}. Sum its result, or use jacrev.",
                   outputs_.empty() ? Tensor() : outputs_[0]);
    variable_list seeds(outputs_.size());
    seeds[0] = ones_like(outputs_[0]);
    return pull(seeds);
  }

  variable_list jacobian(std::optional<int64_t> chunk_size) const {
    return blocks_of(outputs_, needs_history_, chunk_size);
  }

  // Reverse over reverse, which runs the function and the first pass once and batches only the second.
  variable_list hessian() const {
    PULLBACK_CHECK(outputs_.size() == 1, ValueError, "the function returned {} tensors, where one was expected.",
                   outputs_.size());
    return blocks_of(blocks_of(outputs_, /*create_graph=*/true, std::nullopt), needs_history_, std::nullopt);
  }

 private:
  static variable_list detached(variable_list tensors) {
    for (Tensor& tensor : tensors)
      if (tensor.requires_grad()) tensor = tensor.detach();
    return tensors;
  }

  variable_list blocks_of(const variable_list& results, bool create_graph, std::optional<int64_t> chunk_size) const {
    variable_list blocks;
    for (const Tensor& result : results) {
      PULLBACK_CHECK(result.is_floating_point(), TypeError,
                     "the function returned {}, but must return floating tensors.", result);
      for (Tensor& block : autograd::jacobian_blocks(result, variables_.targets, create_graph, chunk_size))
        blocks.push_back(std::move(block));
    }
    return blocks;
  }

  Variables variables_;
  variable_list outputs_;
  bool needs_history_ = false;
};

// The function runs once, and only its tangents are mapped: one example for each element of each primal.
variable_list forward_jacobian(ListFunction function, const variable_list& primals) {
  int64_t columns = 0, first = 0;
  for (const Tensor& primal : primals) columns += primal.numel();
  variable_list bases;
  for (const Tensor& primal : primals)
    bases.push_back(autograd::basis_vectors(primal, -std::exchange(first, first + primal.numel()), columns));
  const auto push = [&](const variable_list& tangents) { return push_forward(function, primals, tangents).second; };
  variable_list blocks;
  for (const Tensor& pushed : map_examples(push, bases, Draws::Same)) {
    PULLBACK_CHECK(pushed.is_floating_point(), TypeError, "the function returned a tensor that is not floating.");
    first = 0;
    for (const Tensor& primal : primals) {
      Dims sizes(pushed.sizes().slice(1));
      sizes.append(primal.sizes());
      const int64_t own = std::exchange(first, first + primal.numel());
      blocks.push_back(pushed.narrow(0, own, primal.numel()).movedim(0, -1).reshape(sizes));
    }
  }
  return blocks;
}

}  // namespace

variable_list vmap(ListFunction function, const variable_list& tensors, IntArrayRef owners, size_t arguments,
                   const InDims& in_dims, int64_t out_dim, std::optional<int64_t> chunk_size) {
  variable_list defined;
  PULLBACK_OP("vmap", maybe_anywhere(tensors, defined));
  check_chunk_size(chunk_size);
  const MappedArguments mapped(tensors, owners, arguments, in_dims);
  const int64_t size = mapped.size(), step = chunk_size.value_or(size);
  std::vector<variable_list> chunks{mapped.run(function, 0, std::min(step, size))};
  for (int64_t first = step; first < size; first += step)
    chunks.push_back(mapped.run(function, first, std::min(step, size - first)));
  variable_list results = chunks.size() == 1 ? std::move(chunks[0]) : joined_chunks(chunks);
  for (Tensor& result : results) {
    if (!result.defined() || out_dim == 0) continue;
    PULLBACK_CHECK(out_dim >= -result.dim() && out_dim < result.dim(), IndexError,
                   "out_dim is {}, but the stacked result is {}.", out_dim, result);
    result = result.movedim(0, out_dim);
  }
  return results;
}

std::pair<variable_list, variable_list> jvp(ListFunction function, const variable_list& primals,
                                            const variable_list& tangents) {
  PULLBACK_OP("jvp", on_any_device(primals), on_any_device(tangents));
  check_alike(tangents, "tangent", primals, "primal");
  return push_forward(function, primals, tangents);
}

std::pair<variable_list, std::function<variable_list(const variable_list&)>> vjp(ListFunction function,
                                                                                 const variable_list& primals) {
  PULLBACK_OP("vjp", on_any_device(primals));
  const auto at = std::make_shared<const Linearization>(function, primals);
  const auto pull = [at, site = caller.site](const variable_list& grads) {
    const SiteScope same_site(site);
    check_alike(grads, "gradient", at->outputs(), "result");
    return at->pull(grads);
  };
  return {at->values(), pull};
}

Derivatives differentiate(Derivative kind, ListFunction function, const variable_list& primals,
                          std::optional<int64_t> chunk_size) {
  constexpr const char* kNames[] = {"func::grad", "jacrev", "jacfwd", "hessian"};
  PULLBACK_OP(kNames[static_cast<int>(kind)], on_any_device(primals));
  check_chunk_size(chunk_size);
  PULLBACK_CHECK(!primals.empty(), ValueError, "the chosen argument holds no tensor to differentiate by.");
  if (kind == Derivative::ForwardJacobian) return {{}, forward_jacobian(function, primals)};
  const Linearization at(function, primals);
  if (kind == Derivative::Gradient) return {at.values(), at.gradient()};
  return {{}, kind == Derivative::Hessian ? at.hessian() : at.jacobian(chunk_size)};
}

void throw_bad_argnum(int64_t argnum, size_t arguments) {
  PULLBACK_OP("func::grad");
  PULLBACK_CHECK(argnum >= 0 && argnum < static_cast<int64_t>(arguments), IndexError,
                 "argnum is {}, but the function was given {} arguments.", argnum, arguments);
  fail<TypeError>(
      "argument {} must have the type of the first, or in a list of argnums be a tensor. Make it the first argument.",
      argnum);
}

}  // namespace pullback::func::detail
