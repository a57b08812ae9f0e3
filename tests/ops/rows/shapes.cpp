#include "pullback/ops/shapes.h"

#include "ops/table/row.h"
#include "pullback/ops/factories.h"

namespace table {
namespace {

using Sizes = std::vector<int64_t>;

const Shapes kMatrix{{1000, 1000}};
const Shapes kTwoHalves{{1000, 500}, {1000, 500}};

// The ends of a list of pieces, so that some outputs have no gradient.
Tensor ends_of(const Tensors& pieces) { return torch::cat({pieces.back().flatten(), pieces.front().flatten()}); }

torch::TensorOptions floats_beside(const Tensor& x) { return x.options().dtype(torch::kFloat); }

const Rows views{
    Row("view", {{2, 6}}, OF(x[0].contiguous().view({3, -1}))).also({"view_as"}),
    Row("reshape", {{3, 4}}, OF(torch::reshape(x[0].t(), {2, -1}))).sweep(kMatrix).also({"reshape_as"}),
    Row("flatten", {{2, 3, 2}}, OF(torch::flatten(x[0].transpose(1, 2), 1))).also({"ravel"}).sweep({{16, 250, 250}}),
    Row("unflatten", {{2, 6}}, OF(torch::unflatten(x[0], 1, {-1, 2}))),
    Row("alias", {{3}}, OF(torch::alias(x[0]))).sweep(kMatrix),
    Row("clone", {{2, 3}}, OF(torch::clone(x[0]))).sweep(kMatrix),
    Row("fill_", {{2, 3}, {}}, OF(x[0].clone().fill_(x[1]))).sweep({{1000, 1000}, {}}),
    Row("zero_", {{2, 3}}, OF(x[0].clone().zero_())).sweep(kMatrix),
    Row("detach", {{3}}, OF(torch::detach(x[0]))).not_differentiable(),
    Row("squeeze", {{1, 3, 1, 1}}, OF(torch::squeeze(torch::squeeze(x[0], -1).squeeze(Sizes{0, 1})))),
    Row("unsqueeze", {{2, 3}}, OF(torch::unsqueeze(x[0], 1))).sweep(kMatrix),
    Row("atleast_3d", {{}}, OF(torch::atleast_3d(x[0]))).also({"atleast_1d", "atleast_2d"}),
    Row("transpose", {{2, 3, 2}}, OF(torch::transpose(x[0], -2, 0)))
        .also({"swapaxes", "swapdims", "adjoint", "t"})
        .sweep(kMatrix),
    Row("permute", {{2, 3, 4}}, OF(torch::permute(x[0], {2, 0, 1}))).sweep({{100, 100, 100}}),
    Row("movedim", {{2, 3, 4}}, OF(torch::movedim(x[0], 0, -1))).also({"moveaxis"}).sweep({{100, 100, 100}}),
    Row("broadcast_to", {{3, 1}}, OF(torch::broadcast_to(x[0], {2, 3, 2}))).also({"expand", "expand_as"}),
    Row("broadcast_tensors", {{2, 1}, {3}}, OF(ends_of(torch::broadcast_tensors(x)))).sweep({{1000, 1}, {1000}}),
    Row("meshgrid", {{2}, {3}}, OF(torch::stack(torch::meshgrid(x, "xy")))).sweep({{1000}, {1000}}),
    Row("select", {{3, 4}}, OF(torch::select(x[0], 1, -2))).sweep(kMatrix),
    Row("slice", {{2, 7}}, OF(torch::slice(x[0], 1, 1, -1, 2))).sweep(kMatrix),
    Row("narrow", {{4, 2}}, OF(torch::narrow(x[0], 0, -3, 2))).also({"narrow_copy"}).sweep(kMatrix),
    Row("diagonal", {{3, 2, 4}}, OF(torch::diagonal(x[0], 1, -1, 0))).sweep({{100, 100, 100}}),
    Row("unfold", {{2, 7}}, OF(x[0].unfold(1, 3, 2))).sweep(kMatrix),
    Row("unfold/few_windows", {{7, 2}}, OF(x[0].unfold(0, 6, 1))),
    Row("unfold/apart", {{2, 7}}, OF(x[0].unfold(1, 2, 3))),
    Row("as_strided", {{8}}, OF(torch::as_strided(x[0].clone(), {2, 3}, {1, 2}, 1))),
    Row("split", {{2, 7}}, OF(ends_of(torch::split(x[0], 3, 1)))).sweep(kMatrix),
    Row("split_with_sizes", {{6, 2}}, OF(ends_of(torch::split_with_sizes(x[0], {1, 0, 3, 2})))),
    Row("chunk", {{2, 7}}, OF(ends_of(torch::chunk(x[0], 3, -1)))).sweep(kMatrix),
    Row("unbind", {{2, 3}}, OF(ends_of(torch::unbind(x[0], 1)))).sweep(kMatrix),
    Row("tensor_split", {{7}}, OF(ends_of(torch::tensor_split(x[0], 3))))
        .also({"hsplit", "vsplit", "dsplit"})
        .sweep(kMatrix),
};

const Rows copies{
    Row("cat", {{2, 1}, {2, 3}}, OF(torch::cat(x, 1)))
        .also({"concat", "concatenate"})
        .sweep(kTwoHalves)
        .autocast(Promote),
    Row("stack", {{2, 3}, {2, 3}}, OF(torch::stack(x, 1))).sweep(kTwoHalves).autocast(Promote),
    Row("hstack", {{2}, {3}}, OF(torch::hstack(x))).sweep(kTwoHalves),
    Row("vstack", {{3}, {2, 3}}, OF(torch::vstack(x))).also({"row_stack"}).sweep(kTwoHalves),
    Row("dstack", {{3}, {1, 3}}, OF(torch::dstack(x))).sweep(kTwoHalves),
    Row("column_stack", {{2}, {2, 2}}, OF(torch::column_stack(x))).sweep(kTwoHalves),
    Row("block_diag", {{2, 1}, {2}, {}}, OF(torch::block_diag(x))).sweep({{500, 500}, {500, 500}}),
    Row("cartesian_prod", {{2}, {3}}, OF(torch::cartesian_prod(x))).sweep({{1000}, {1000}}),
    Row("combinations", {{4}}, OF(torch::combinations(x[0]))).sweep({{1000}}),
    Row("select_scatter", {{3, 2}, {3}}, OF(torch::select_scatter(x[0], x[1], 1, 0))).sweep({{1000, 1000}, {1000}}),
    Row("slice_scatter", {{5}, {2}}, OF(torch::slice_scatter(x[0], x[1], 0, 1, x[0].numel(), 2)))
        .sweep({{1000000}, {500000}}),
    Row("diagonal_scatter", {{3, 3}, {2}}, OF(torch::diagonal_scatter(x[0], x[1], -1))).sweep({{1000, 1000}, {999}}),
    Row("tile", {{2, 3}}, OF(torch::tile(x[0], {2, 1, 2}))).also({"repeat"}).sweep({{500, 500}}),
    Row("flip", {{3, 2, 9}}, OF(torch::flip(x[0], {0, 2}))).also({"fliplr", "flipud"}).sweep({{10, 100, 1000}}),
    Row("roll", {{3, 4}}, OF(torch::roll(x[0], {1, -5}, {0, 1}))).sweep(kMatrix),
    Row("rot90", {{2, 3}}, OF(torch::rot90(x[0]))).sweep(kMatrix),
    Row("tril", {{2, 3, 4}}, OF(torch::tril(x[0], 1))).sweep(kMatrix),
    Row("triu", {{4, 3}}, OF(torch::triu(x[0], -1))).sweep(kMatrix),
    Row("diag", {{3, 4}}, OF(torch::diag(torch::diag(x[0], 1), -1))).also({"diagflat"}).sweep(kMatrix),
    Row("diag_embed", {{2, 2}}, OF(torch::diag_embed(x[0], 1, 2, 0))).sweep({{100, 100}}),
};

const Rows factories{
    Row("full_like", {{2, 3}}, OF(torch::full_like(x[0], 2.5)))
        .not_differentiable()
        .also({"empty_like", "zeros_like", "ones_like"})
        .sweep(kMatrix),
    Row("full", {{2, 3}}, OF(torch::full(x[0].sizes(), 3, x[0].options())))
        .not_differentiable()
        .also({"empty", "empty_strided", "zeros", "ones", "scalar_tensor"})
        .sweep(kMatrix),
    Row("tensor", {{}}, OF(torch::tensor({{1.5, 2.}, {3., 4.}}, x[0].options())))
        .not_differentiable()
        .also({"from_blob", "from_vector"}),
    Row("arange", {{5}}, OF(torch::arange(x[0].numel(), floats_beside(x[0]))))
        .not_differentiable()
        .also({"range"})
        .sweep(kMatrix),
    Row("linspace", {{5}}, OF(torch::linspace(-1, 2, x[0].numel(), x[0].options())))
        .not_differentiable()
        .sweep(kMatrix),
    Row("logspace", {{5}}, OF(torch::logspace(-1, 1, x[0].numel(), 2, x[0].options())))
        .not_differentiable()
        .sweep(kMatrix),
    Row("eye", {{2, 3}}, OF(torch::eye(x[0].size(0), x[0].size(1), x[0].options())))
        .not_differentiable()
        .sweep(kMatrix),
    Row("tril_indices", {{3, 4}},
        OF(torch::tril_indices(x[0].size(0), x[0].size(1), 1, x[0].options().dtype(torch::kLong))))
        .sweep(kMatrix)
        .not_differentiable()
        .also({"triu_indices"}),
    Row("hann_window", {{6}}, OF(torch::hann_window(x[0].numel(), x[0].options())))
        .sweep(kMatrix)
        .not_differentiable()
        .also({"hamming_window", "blackman_window", "bartlett_window"}),
};

}  // namespace
}  // namespace table
