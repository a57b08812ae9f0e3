#pragma once

/// \file
/// Function transforms, as in Python's `torch.func`. See docs/transforms.md.
///
/// An argument or a result is a *tree*: a tensor, or a vector, map, `OrderedDict`, pair or tuple of trees. Anything
/// else in one is passed along as it is. Each transform returns a function, which holds a copy of the one that it was
/// given.

#include <functional>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "pullback/core/function_ref.h"
#include "pullback/engine/tensor.h"
#include "pullback/ops/tensor_function.h"

#pragma GCC visibility push(default)
namespace pullback::func {

using autograd::variable_list;

/// Which dimension of each argument `vmap` maps, or `std::nullopt` for one that the examples share. A single one serves
/// all the arguments.
struct InDims {
  InDims(int64_t dim = 0) : dims{dim} {}
  InDims(std::initializer_list<std::optional<int64_t>> dims) : dims(dims) {}
  InDims(std::vector<std::optional<int64_t>> dims) : dims(std::move(dims)) {}

  std::vector<std::optional<int64_t>> dims;
};

namespace detail {

using ListFunction = FunctionRef<variable_list(const variable_list&)>;

// The transforms on lists. `owners` says which argument each tensor is part of.
[[gnu::noinline]] variable_list vmap(ListFunction function, const variable_list& tensors, IntArrayRef owners,
                                     size_t arguments, const InDims& in_dims, int64_t out_dim,
                                     std::optional<int64_t> chunk_size);
[[gnu::noinline]] std::pair<variable_list, variable_list> jvp(ListFunction function, const variable_list& primals,
                                                              const variable_list& tangents);
[[gnu::noinline]] std::pair<variable_list, std::function<variable_list(const variable_list&)>> vjp(
    ListFunction function, const variable_list& primals);

enum class Derivative { Gradient, ReverseJacobian, ForwardJacobian, Hessian };

struct Derivatives {
  variable_list values;
  /// For each value in turn, one for each primal. A Hessian has one for each pair of primals.
  variable_list blocks;
};
[[gnu::noinline]] Derivatives differentiate(Derivative kind, ListFunction function, const variable_list& primals,
                                            std::optional<int64_t> chunk_size);
[[noreturn, gnu::noinline]] void throw_bad_argnum(int64_t argnum, size_t arguments);

template <class T>
concept IsTensor = std::is_same_v<std::remove_cv_t<T>, Tensor>;

template <class Tree, class Visit>
void for_each_tensor(Tree& tree, const Visit& visit) {
  if constexpr (IsTensor<Tree>) {
    visit(tree);
  } else if constexpr (requires { typename Tree::ContainedType; } || std::is_arithmetic_v<Tree>) {
    // A module's holder.
  } else if constexpr (requires { tree.first, tree.second; }) {
    if constexpr (!std::is_const_v<decltype(tree.first)>) for_each_tensor(tree.first, visit);
    for_each_tensor(tree.second, visit);
  } else if constexpr (requires { std::tuple_size<std::remove_cv_t<Tree>>::value; }) {
    std::apply([&](auto&... each) { (for_each_tensor(each, visit), ...); }, tree);
  } else if constexpr (requires { tree.has_value(), *tree; }) {
    if (tree.has_value()) for_each_tensor(*tree, visit);
  } else if constexpr (requires { &*tree.begin(); }) {
    for (auto& each : tree) for_each_tensor(each, visit);
  }
}

template <class Tree>
variable_list tensors_in(const Tree& tree) {
  variable_list tensors;
  for_each_tensor(tree, [&](const Tensor& tensor) { tensors.push_back(tensor); });
  return tensors;
}

/// `tree` with its tensors replaced by those from `next` on.
template <class Tree>
Tree filled(Tree tree, const Tensor*& next) {
  for_each_tensor(tree, [&](Tensor& tensor) { tensor = *next++; });
  return tree;
}

template <class Tree>
Tree filled_with(Tree tree, const variable_list& tensors) {
  const Tensor* next = tensors.data();
  return filled(std::move(tree), next);
}

/// Takes the tensors out of a result, and leaves its shape in `skeleton`.
template <class Tree>
variable_list taken_from(Tree result, std::optional<Tree>& skeleton) {
  variable_list tensors;
  for_each_tensor(result, [&](Tensor& tensor) { tensors.push_back(std::exchange(tensor, Tensor())); });
  skeleton.emplace(std::move(result));
  return tensors;
}

/// How an argument or a result is held. A `TensorList` owns nothing.
template <class T>
using Held = std::conditional_t<std::is_same_v<std::decay_t<T>, TensorList>, variable_list, std::decay_t<T>>;

template <class T>
Held<T> held(const T& value) {
  if constexpr (std::is_same_v<T, TensorList>)
    return value.vec();
  else
    return value;
}

template <class Function, class... Arguments>
using ResultOf = std::decay_t<std::invoke_result_t<Function&, Held<const Arguments>&...>>;

template <class Function>
struct Mapped {
  template <class... Arguments>
  [[gnu::always_inline]] ResultOf<Function, Arguments...> operator()(const Arguments&... arguments) const {
    const std::tuple all{held(arguments)...};
    std::vector<int64_t> owners;
    int64_t position = 0;
    (for_each_tensor(arguments, [&, own = position++](const Tensor&) { owners.push_back(own); }), ...);
    std::optional<ResultOf<Function, Arguments...>> skeleton;
    const auto on_list = [&](const variable_list& examples) {
      auto given = filled_with(all, examples);
      return taken_from<ResultOf<Function, Arguments...>>(std::apply(function, given), skeleton);
    };
    const variable_list results =
        vmap(on_list, tensors_in(all), owners, sizeof...(Arguments), in_dims, out_dim, chunk_size);
    return filled_with(std::move(*skeleton), results);
  }

  mutable Function function;
  InDims in_dims;
  int64_t out_dim;
  std::optional<int64_t> chunk_size;
};

/// Calls `visit` with argument `argnum`, which must be of the type `Chosen`.
template <class Chosen, class... Arguments, class Visit>
[[gnu::always_inline]] inline void visit_argument(std::tuple<Arguments...>& all, int64_t argnum, const Visit& visit) {
  int64_t position = 0;
  const auto try_one = [&]<class Argument>(Argument& argument) {
    if (position++ != argnum) return false;
    if constexpr (std::is_same_v<Argument, Chosen>) visit(argument);
    return std::is_same_v<Argument, Chosen>;
  };
  if (!std::apply([&](auto&... each) { return (try_one(each) || ...); }, all))
    throw_bad_argnum(argnum, sizeof...(Arguments));
}

/// A tree like `outer` whose tensors are trees like `inner`, where one of the two is a tensor; otherwise a list of
/// those.
template <class Outer, class Inner>
auto nested(const Outer& outer, const Inner& inner, const variable_list& blocks) {
  if constexpr (IsTensor<Outer>) {
    return filled_with(inner, blocks);
  } else if constexpr (IsTensor<Inner>) {
    return filled_with(outer, blocks);
  } else {
    std::vector<Inner> rows;
    const Tensor* next = blocks.data();
    for_each_tensor(outer, [&](const Tensor&) { rows.push_back(filled(inner, next)); });
    return rows;
  }
}

/// `Argnums` is one position, or a list of those of tensors.
template <Derivative kKind, class Function, class Argnums, bool kWithValue = false>
struct Differentiated {
  template <class First, class... Rest>
  [[gnu::always_inline]] auto operator()(const First& first, const Rest&... rest) const {
    using Result = ResultOf<Function, First, Rest...>;
    constexpr bool kIsOne = std::is_same_v<Argnums, int64_t>;
    std::tuple<Held<const First>, Held<const Rest>...> all{held(first), held(rest)...};
    std::conditional_t<kIsOne, Held<const First>, variable_list> chosen = [&] {
      if constexpr (kIsOne)
        return held(first);
      else
        return variable_list();
    }();
    if constexpr (kIsOne)
      visit_argument<decltype(chosen)>(all, argnums, [&](const auto& argument) { chosen = argument; });
    else
      for (const int64_t argnum : argnums)
        visit_argument<Tensor>(all, argnum, [&](const Tensor& x) { chosen.push_back(x); });

    std::optional<Result> skeleton;
    const auto on_list = [&](const variable_list& variables) {
      auto given = all;
      const Tensor* next = variables.data();
      const auto replace = [&](auto& argument) { argument = filled(std::move(argument), next); };
      if constexpr (kIsOne)
        visit_argument<decltype(chosen)>(given, argnums, replace);
      else
        for (const int64_t argnum : argnums) visit_argument<Tensor>(given, argnum, replace);
      return taken_from<Result>(std::apply(function, given), skeleton);
    };
    const Derivatives found = differentiate(kKind, on_list, tensors_in(chosen), chunk_size);
    if constexpr (kWithValue)
      return std::tuple(filled_with(chosen, found.blocks), filled_with(std::move(*skeleton), found.values));
    else if constexpr (kKind == Derivative::Gradient)
      return filled_with(chosen, found.blocks);
    else if constexpr (kKind == Derivative::Hessian)
      return nested(chosen, chosen, found.blocks);
    else
      return nested(*skeleton, chosen, found.blocks);
  }

  mutable Function function;
  Argnums argnums;
  std::optional<int64_t> chunk_size = std::nullopt;
};

/// `function` takes the tree whole or, if that is a list or a tuple, its parts one by one.
template <class Function, class Tree>
auto call_on(Function& function, const Tree& tree) {
  if constexpr (std::is_invocable_v<Function&, const Tree&>) {
    return function(tree);
  } else if constexpr (std::is_same_v<Tree, variable_list>) {
    constexpr size_t kArity = pullback::detail::tensor_arity<Function>(std::index_sequence<0>());
    pullback::detail::check_arity(kArity, tree.size());
    return [&]<size_t... I>(std::index_sequence<I...>) { return function(tree[I]...); }
    (std::make_index_sequence<kArity>());
  } else {
    return std::apply(function, tree);
  }
}

}  // namespace detail

/// Maps `function` over a dimension of its arguments, and stacks its results along `out_dim`. It runs once, or once for
/// each `chunk_size` examples. Each example draws its own random numbers. What cannot be done for all the examples at
/// once throws `BatchingError`.
template <class Function>
detail::Mapped<Function> vmap(Function function, InDims in_dims = 0, int64_t out_dim = 0,
                              std::optional<int64_t> chunk_size = std::nullopt) {
  return {std::move(function), std::move(in_dims), out_dim, chunk_size};
}

/// The results of `function` at `primals`, and the Jacobian times `tangents`, in forward mode.
template <class Function, class Tree = variable_list>
[[gnu::always_inline]] inline auto jvp(Function&& function, const Tree& primals,
                                       const std::type_identity_t<Tree>& tangents) {
  using Result = decltype(detail::call_on(function, primals));
  std::optional<Result> skeleton;
  const auto on_list = [&](const variable_list& variables) {
    return detail::taken_from(detail::call_on(function, detail::filled_with(primals, variables)), skeleton);
  };
  const auto [values, pushed] = detail::jvp(on_list, detail::tensors_in(primals), detail::tensors_in(tangents));
  return std::tuple<Result, Result>(detail::filled_with(*skeleton, values), detail::filled_with(*skeleton, pushed));
}

/// The results of `function` at `primals`, and a function from a gradient for each of them to the gradients of
/// `primals`, which may be called any number of times.
template <class Function, class Tree = variable_list>
[[gnu::always_inline]] inline auto vjp(Function&& function, const Tree& primals) {
  using Result = decltype(detail::call_on(function, primals));
  std::optional<Result> skeleton;
  const auto on_list = [&](const variable_list& variables) {
    return detail::taken_from(detail::call_on(function, detail::filled_with(primals, variables)), skeleton);
  };
  auto [values, pull] = detail::vjp(on_list, detail::tensors_in(primals));
  return std::tuple(detail::filled_with(*skeleton, values), [primals, pull = std::move(pull)](const Result& grads) {
    return detail::filled_with(primals, pull(detail::tensors_in(grads)));
  });
}

// Each of the following differentiates by one argument, which must have the type of the first and whose shape the
// derivative takes, or by several tensors, for which it gives a list.

/// For a function that returns one element.
template <class Function>
detail::Differentiated<detail::Derivative::Gradient, Function, int64_t> grad(Function function, int64_t argnum = 0) {
  return {std::move(function), argnum};
}
template <class Function>
detail::Differentiated<detail::Derivative::Gradient, Function, std::vector<int64_t>> grad(
    Function function, std::initializer_list<int64_t> argnums) {
  return {std::move(function), argnums};
}

/// The gradient, then the result. The function may return more tensors after the one that is differentiated.
template <class Function>
detail::Differentiated<detail::Derivative::Gradient, Function, int64_t, true> grad_and_value(Function function,
                                                                                             int64_t argnum = 0) {
  return {std::move(function), argnum};
}
template <class Function>
detail::Differentiated<detail::Derivative::Gradient, Function, std::vector<int64_t>, true> grad_and_value(
    Function function, std::initializer_list<int64_t> argnums) {
  return {std::move(function), argnums};
}

/// The Jacobian, with the sizes of the result and then those of the argument, by one batched backward pass for each
/// `chunk_size` rows.
template <class Function>
detail::Differentiated<detail::Derivative::ReverseJacobian, Function, int64_t> jacrev(
    Function function, int64_t argnum = 0, std::optional<int64_t> chunk_size = std::nullopt) {
  return {std::move(function), argnum, chunk_size};
}
template <class Function>
detail::Differentiated<detail::Derivative::ReverseJacobian, Function, std::vector<int64_t>> jacrev(
    Function function, std::initializer_list<int64_t> argnums, std::optional<int64_t> chunk_size = std::nullopt) {
  return {std::move(function), argnums, chunk_size};
}

/// The same in forward mode, which is faster where there are more results than arguments.
template <class Function>
detail::Differentiated<detail::Derivative::ForwardJacobian, Function, int64_t> jacfwd(Function function,
                                                                                      int64_t argnum = 0) {
  return {std::move(function), argnum};
}
template <class Function>
detail::Differentiated<detail::Derivative::ForwardJacobian, Function, std::vector<int64_t>> jacfwd(
    Function function, std::initializer_list<int64_t> argnums) {
  return {std::move(function), argnums};
}

/// The Jacobian of the Jacobian, for a function that returns one tensor.
template <class Function>
detail::Differentiated<detail::Derivative::Hessian, Function, int64_t> hessian(Function function, int64_t argnum = 0) {
  return {std::move(function), argnum};
}
template <class Function>
detail::Differentiated<detail::Derivative::Hessian, Function, std::vector<int64_t>> hessian(
    Function function, std::initializer_list<int64_t> argnums) {
  return {std::move(function), argnums};
}

}  // namespace pullback::func
#pragma GCC visibility pop
