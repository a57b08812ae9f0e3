#pragma once

#include <set>
#include <string>

namespace table {

/// The rows that also take complex inputs, and whose values for those are libtorch's. Every other row must refuse them.
// clang-format off
inline const std::set<std::string> kComplexRows = {
    "add", "add/scaled", "add/number", "add/in place", "sub", "rsub", "mul", "mul/transposed", "mul/channels",
    "mul/number", "mul/in place", "div", "div/numbers", "neg", "abs", "square", "reciprocal", "addcmul", "addcdiv",
    "lerp", "lerp/number", "eq", "ne", "isclose", "logical_not", "angle/real", "linalg_eig", "linalg_eigvals",
    "fft_fft/real", "fft_fftshift", "fft_ifftshift", "conv1d", "conv1d/long filter", "conv2d", "conv2d/same",
    "conv2d/strided", "conv2d/pointwise", "conv2d/depthwise", "conv3d", "conv_transpose1d", "conv_transpose2d",
    "conv_transpose3d", "index/view", "index", "index/separated", "index/mask", "index_select", "gather",
    "gather/repeated", "take", "take_along_dim", "masked_select", "repeat_interleave", "repeat_interleave/counts",
    "index_put", "index_put/accumulate", "index_put/in_a_view", "index_add", "index_copy", "index_fill", "scatter",
    "scatter_add", "put", "masked_scatter", "einsum", "einsum/diagonal", "tensordot", "linalg_inv", "linalg_solve",
    "linalg_solve/vectors", "linalg_solve/right", "linalg_solve_triangular", "linalg_solve_triangular/unit",
    "linalg_cholesky", "linalg_cholesky/upper", "cholesky_solve", "linalg_eigh", "linalg_eigvalsh", "pow",
    "pow/fraction", "pow/cube", "pow/roots", "pow/of a number", "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2",
    "log10", "log1p", "sigmoid", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh",
    "atanh", "mm", "mm/tiles", "bmm", "mv", "dot", "matmul", "matmul/vector_batch", "matmul/batch_vector", "inner",
    "outer", "kron", "addmm", "addmv", "addr", "addbmm", "baddbmm", "linear", "linalg_vecdot", "trace", "matrix_power",
    "sum", "sum/rows", "sum/columns", "sum/channels", "sum_to_size", "mean", "mean/dims", "prod", "prod/dim",
    "prod/zeros", "all", "any", "var", "std", "var_mean", "std_mean", "norm", "norm/1", "norm/3", "norm/negative",
    "norm/infinity", "dist", "cumsum", "cumsum/columns", "cumprod", "cumprod/zeros", "diff", "trapezoid",
    "cumulative_trapezoid", "view", "reshape", "flatten", "unflatten", "alias", "clone", "fill_", "zero_", "detach",
    "squeeze", "unsqueeze", "atleast_3d", "transpose", "permute", "movedim", "broadcast_to", "broadcast_tensors",
    "meshgrid", "select", "slice", "narrow", "diagonal", "unfold", "unfold/few_windows", "unfold/apart", "as_strided",
    "split", "split_with_sizes", "chunk", "unbind", "tensor_split", "cat", "stack", "hstack", "vstack", "dstack",
    "column_stack", "block_diag", "cartesian_prod", "diagonal_scatter", "tile", "flip", "roll", "rot90", "tril",
    "triu", "diag", "diag_embed", "full_like", "constant_pad_nd", "reflection_pad1d", "reflection_pad2d",
    "reflection_pad3d", "replication_pad1d", "replication_pad2d", "replication_pad3d", "pad",
    "linalg_matrix_norm", "linalg_matrix_norm/columns", "linalg_norm",
};
// clang-format on

/// The same, but for rows that libtorch refuses, or in which it rightly differs.
inline const std::set<std::string> kOwnComplexRows = {"bilinear", "select_scatter", "slice_scatter"};

}  // namespace table
