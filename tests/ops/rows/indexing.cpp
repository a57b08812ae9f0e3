#include "pullback/ops/indexing.h"

#include <map>
#include <utility>

#include "ops/table/row.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/sorting.h"

namespace table {
namespace {

using torch::indexing::Ellipsis;
using torch::indexing::None;
using torch::indexing::Slice;

const Shapes kMatrix{{1000, 1000}};
const Shapes kTwoMatrices{{1000, 1000}, {1000, 1000}};

// Scrambled positions below `bound`, which repeat only after `bound` of them. They are kept, so that the sweep does not
// time their making.
Tensor positions(const Tensor& beside, torch::IntArrayRef sizes, int64_t bound) {
  static std::map<std::pair<std::vector<int64_t>, int64_t>, Tensor> made;
  Tensor& index = made[{sizes.vec(), bound}];
  if (!index.defined()) {
    index = torch::empty(sizes, torch::kLong);
    for (int64_t i = 0; i < index.numel(); ++i) index.data_ptr<int64_t>()[i] = (i * 7919 + 1) % bound;
  }
  return index.to(beside.device());
}

// One position along `dim` of the first input for each slice, or each element, of the last.
Tensor slices(const Tensors& x, int64_t dim) { return positions(x[0], x.back().size(dim), x[0].size(dim)); }
Tensor elements(const Tensors& x, int64_t dim) { return positions(x[0], x.back().sizes(), x[0].size(dim)); }
Tensor half_of(const Tensor& x) { return positions(x, x.sizes(), 7).lt(4); }
Tensor first(const std::tuple<Tensor, Tensor>& pair) { return std::get<0>(pair); }

Tensor bags(const Tensors& x, int64_t mode) {
  const int64_t count = x[0].size(0) + 2;
  const Tensor offsets = torch::arange(0, count, 3, x[0].options().dtype(torch::kLong));
  const std::optional<Tensor> weights = x.size() > 1 ? std::optional(x[1]) : std::nullopt;
  return std::get<0>(
      torch::embedding_bag(x[0], positions(x[0], count, x[0].size(0)), offsets, false, mode, false, weights));
}

// Few different values, the same in every dtype.
Tensor levels(const Tensor& x) { return positions(x, x.sizes(), 5).to(x.scalar_type()); }

const Rows reads{
    Row("index/view", {{3, 4, 2}}, OF(x[0].index({-1, None, Slice(1, None, 2), Ellipsis}))),
    Row("index", {{4, 3}}, OF(x[0].index({positions(x[0], x[0].size(0) + 2, x[0].size(0))}))).sweep(kMatrix),
    Row("index/separated", {{3, 2, 4}}, OF(x[0].index({positions(x[0], {2, 1}, 3), Slice(), positions(x[0], 5, 4)}))),
    Row("index/mask", {{3, 4}}, OF(x[0].index({half_of(x[0])}))).sweep(kMatrix),
    Row("index_select", {{2, 4}}, OF(torch::index_select(x[0], 1, slices(x, 1)))).sweep(kMatrix),
    Row("gather", {{3, 4}}, OF(torch::gather(x[0], 1, elements(x, 1)))).sweep(kMatrix),
    Row("gather/repeated", {{2, 3}}, OF(torch::gather(x[0], 0, positions(x[0], {5, 2}, 2)))),
    Row("take", {{3, 4}}, OF(torch::take(x[0], positions(x[0], x[0].sizes(), x[0].numel())))).sweep(kMatrix),
    Row("take_along_dim", {{3, 4}},
        OF(torch::take_along_dim(x[0], positions(x[0], {1, x[0].size(1) / 2}, x[0].size(1)), 1)))
        .sweep(kMatrix),
    Row("masked_select", {{3, 4}}, OF(torch::masked_select(x[0], half_of(x[0])))).sweep(kMatrix),
    Row("nonzero", {{3, 4}}, OF(torch::nonzero(x[0].gt(0))))
        .not_differentiable()
        .also({"argwhere", "nonzero_numpy"})
        .sweep(kMatrix),
    Row("repeat_interleave", {{2, 3}}, OF(torch::repeat_interleave(x[0], 2, 0))).sweep({{500, 1000}}),
    Row("repeat_interleave/counts", {{4}}, OF(torch::repeat_interleave(x[0], positions(x[0], x[0].sizes(), 3))))
        .sweep({{1000000}}),
    Row("one_hot", {{3}}, OF(torch::one_hot(positions(x[0], x[0].sizes(), 10), 10)))
        .not_differentiable()
        .sweep({{100000}}),
    Row("embedding", {{4, 3}}, OF(torch::embedding(x[0], positions(x[0], {2, x[0].size(0)}, x[0].size(0)))))
        .convention("The row padding_idx gets no gradient.")
        .sweep({{4000, 128}}),
    Row("embedding/sparse", {{4, 3}},
        OF(torch::embedding(x[0], positions(x[0], {2, x[0].size(0)}, x[0].size(0)), -1, false, true)))
        .like_libtorch(Likeness::ResultOnly),
    Row("embedding_bag", {{5, 2}, {7}}, OF(bags(x, 0))).sweep({{8000, 128}, {8002}}),
    Row("embedding_bag/mean", {{5, 2}}, OF(bags(x, 1))).sweep({{8000, 128}}),
    Row("embedding_bag/max", {{5, 2}}, OF(bags(x, 2)))
        .convention("The first of equal rows gets the gradient.")
        .sweep({{8000, 128}}),
};

const Rows writes{
    Row("index_put", {{4, 3}, {2, 3}}, OF(x[0].index_put({slices(x, 0)}, x[1])))
        .convention("Where positions repeat the last value stays, and each gets that element's gradient.")
        .sweep(kTwoMatrices)
        .autocast(Promote),
    Row("index_put/accumulate", {{2, 3}, {5}}, OF(x[0].index_put({slices(x, 0), positions(x[0], 5, 3)}, x[1], true)))
        .autocast(Promote),
    Row("index_put/in_a_view", {{3, 4}, {2}},
        OF(x[0].clone().index_put_({Slice(1, None), positions(x[0], 2, 4)}, x[1]))),
    Row("index_add", {{3, 2}, {5, 2}}, OF(torch::index_add(x[0], 0, slices(x, 0), x[1], -0.5)))
        .sweep(kTwoMatrices)
        .autocast(Promote),
    Row("index_copy", {{2, 4}, {2, 3}}, OF(torch::index_copy(x[0], 1, slices(x, 1), x[1])))
        .sweep(kTwoMatrices)
        .autocast(Promote),
    Row("index_fill", {{2, 4}, {}}, OF(torch::index_fill(x[0], 1, positions(x[0], 3, 2), x[1])))
        .sweep({{1000, 1000}, {}}),
    Row("index_reduce", {{3, 2}, {5, 2}}, OF(torch::index_reduce(x[0], 0, slices(x, 0), x[1], "mean")))
        .sweep(kTwoMatrices)
        .autocast(Promote),
    Row("scatter", {{2, 4}, {2, 3}}, OF(torch::scatter(x[0], 1, elements(x, 1), x[1])))
        .convention("Where positions repeat the last value stays, and each gets that element's gradient.")
        .sweep(kTwoMatrices)
        .autocast(Promote),
    Row("scatter_add", {{3, 2}, {2, 2}}, OF(torch::scatter_add(x[0], 1, elements(x, 1), x[1])))
        .sweep(kTwoMatrices)
        .autocast(Promote),
    Row("scatter_reduce/amax", {{3}, {5}}, OF(torch::scatter_reduce(x[0], 0, elements(x, 0), x[1], "amax")))
        .convention("Equal extremes share the gradient evenly.")
        .sweep(kTwoMatrices)
        .spreading_nan()
        .autocast(Promote),
    Row("scatter_reduce/amin", {{4}, {3}}, OF(torch::scatter_reduce(x[0], 0, elements(x, 0), x[1], "amin", false)))
        .autocast(Promote),
    Row("scatter_reduce/prod", {{2}, {5}}, OF(torch::scatter_reduce(x[0], 0, elements(x, 0), x[1], "prod")))
        .within(0.5, 1.5)
        .sweep(kTwoMatrices)
        .autocast(Promote),
    Row("scatter_reduce/mean", {{3}, {5}}, OF(torch::scatter_reduce(x[0], 0, elements(x, 0), x[1], "mean", false)))
        .sweep(kTwoMatrices)
        .autocast(Promote),
    Row("put", {{2, 2}, {5}}, OF(torch::put(x[0], positions(x[0], x[1].sizes(), x[0].numel()), x[1], true)))
        .sweep({{1000, 1000}, {1000000}})
        .autocast(Promote),
    Row("masked_scatter", {{3, 4}, {3, 4}}, OF(torch::masked_scatter(x[0], half_of(x[0]), x[1])))
        .sweep(kTwoMatrices)
        .autocast(Promote),
};

const Rows order{
    Row("sort", {{2, 4}}, OF(first(torch::sort(x[0], -1, true))))
        .also({"argsort", "msort"})
        .convention("Equal elements keep their order.")
        .sweep(kMatrix),
    Row("sort/flat", {{5}}, OF(first(torch::sort(x[0])))).sweep({{1000000}}),
    Row("topk", {{2, 6}}, OF(first(torch::topk(x[0], 3))))
        .convention("The first of equal elements are chosen.")
        .sweep(kMatrix),
    Row("kthvalue", {{5, 2}}, OF(first(torch::kthvalue(x[0], 2, 0)))).sweep(kMatrix),
    Row("median", {{2, 3}}, OF(torch::median(x[0])))
        .also({"nanmedian"})
        .convention(
            "Equal elements share the gradient evenly; along a dimension, the one whose position is returned gets it.")
        .sweep(kMatrix),
    Row("median/along", {{2, 4}}, OF(first(torch::median(x[0], 1, true)))).sweep(kMatrix),
    Row("mode", {{2, 4}}, OF(first(torch::mode(x[0]))))
        .convention("The last occurrence gets the gradient.")
        .sweep(kMatrix),
    Row("quantile", {{2, 5}}, OF(torch::quantile(x[0], 0.3, 1))).also({"nanquantile"}).sweep(kMatrix).autocast(Float32),
    Row("unique_dim", {{4, 2}}, OF(std::get<0>(torch::unique_dim(x[0], 0))))
        .like_libtorch(Likeness::ResultOnly)
        .convention("The first of equal slices gets the gradient.")
        .sweep(kMatrix),
    Row("_unique2", {{5}}, OF(std::get<0>(torch::_unique2(x[0]))))
        .like_libtorch(Likeness::ResultOnly)
        .also({"_unique"})
        .sweep({{1000000}}),
    Row("unique_consecutive", {{5}}, OF(std::get<0>(torch::unique_consecutive(x[0]))))
        .like_libtorch(Likeness::ResultOnly)
        .sweep({{1000000}}),
    Row("searchsorted", {{6}, {2, 3}}, OF(torch::searchsorted(first(torch::sort(x[0])), x[1])))
        .not_differentiable()
        .also({"bucketize"})
        .sweep({{1000}, {1000, 1000}}),
    Row("isin", {{2, 4}}, OF(torch::isin(levels(x[0]), positions(x[0], 2, 4)))).not_differentiable().sweep(kMatrix),
    Row("bincount", {{7}}, OF(torch::bincount(positions(x[0], x[0].sizes(), 5), x[0].detach()).to(torch::kDouble)))
        .not_differentiable()
        .sweep({{1000000}}),
    Row("histc", {{3, 4}}, OF(torch::histc(x[0], 4, -1, 1))).not_differentiable().sweep(kMatrix),
    Row("histogramdd", {{12, 2}},
        OF(std::get<0>(torch::histogramdd(x[0], {2, 3}, torch::ArrayRef<double>({-1.0, 1.0, -0.75, 0.75}), {}, true))))
        .not_differentiable(),
    Row("histogram", {{3, 4}}, OF(first(torch::histogram(x[0], 4, torch::ArrayRef<double>({-1.0, 1.0})))))
        .not_differentiable()
        .sweep(kMatrix),
};

}  // namespace
}  // namespace table
