// The ops that take complex tensors. `PULLBACK_OP` refuses them for every other, by its name.

#include "pullback/engine/internal/op_notes.h"

namespace pullback {

// Parts.
PULLBACK_OP_NOTES(("complex", "polar", "view_as_real", "real", "imag", "angle", "conj", "conj_physical", "resolve_conj",
                   "resolve_neg", "isreal"),
                  .traits = kTakesComplex);

// Those in `ComplexForms`, and their other names.
PULLBACK_OP_NOTES(("neg", "reciprocal", "abs", "sgn", "sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log10",
                   "log1p", "sigmoid", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh",
                   "acosh", "atanh", "logical_not", "add", "sub", "subtract", "rsub", "mul", "multiply", "div",
                   "divide", "true_divide", "pow", "square", "negative", "absolute", "addcmul", "addcdiv", "lerp",
                   "arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh", "eq", "ne", "not_equal",
                   "logical_and", "logical_or", "logical_xor", "where", "masked_fill", "nan_to_num"),
                  .traits = kTakesComplex);

// Tests of values, and printing.
PULLBACK_OP_NOTES(("isnan", "isinf", "isfinite", "isclose", "allclose", "equal", "is_nonzero", "result_type", "print"),
                  .traits = kTakesComplex);

// Factories and draws.
PULLBACK_OP_NOTES(("empty_like", "zeros_like", "ones_like", "full_like", "new_empty", "new_empty_strided", "new_zeros",
                   "new_ones", "new_full", "rand_like", "randn_like", "uniform", "normal", "zeros", "ones", "full",
                   "empty", "eye", "rand", "randn"),
                  .traits = kTakesComplex);

// Views.
PULLBACK_OP_NOTES(("t", "transpose", "adjoint", "mT", "matrix_H", "permute", "movedim", "numpy_T", "expand",
                   "expand_as", "broadcast_to", "broadcast_tensors", "meshgrid", "select", "slice", "narrow",
                   "narrow_copy", "diagonal", "unfold", "as_strided", "operator[]", "view", "view_as", "reshape",
                   "reshape_as", "flatten", "unflatten", "ravel", "alias", "squeeze", "unsqueeze", "atleast_1d",
                   "atleast_2d", "atleast_3d", "split", "split_with_sizes", "chunk", "unbind", "tensor_split", "hsplit",
                   "vsplit", "dsplit"),
                  .traits = kTakesComplex);

// Copies in another arrangement.
PULLBACK_OP_NOTES(("select_scatter", "slice_scatter", "diagonal_scatter", "cat", "stack", "hstack", "vstack", "dstack",
                   "column_stack", "block_diag", "cartesian_prod", "repeat", "tile", "flip", "fliplr", "flipud", "roll",
                   "rot90", "tril", "triu", "diag_embed", "diag", "diagflat", "fill_diagonal", "constant_pad_nd", "pad",
                   "reflection_pad1d", "reflection_pad2d", "reflection_pad3d", "replication_pad1d", "replication_pad2d",
                   "replication_pad3d"),
                  .traits = kTakesComplex);

// Indexing.
PULLBACK_OP_NOTES(("index", "index_put", "index_select", "gather", "take", "take_along_dim", "masked_select", "nonzero",
                   "nonzero_numpy", "repeat_interleave", "index_add", "index_copy", "index_fill", "scatter",
                   "scatter_add", "put", "masked_scatter"),
                  .traits = kTakesComplex);

// Reductions.
PULLBACK_OP_NOTES(("sum", "mean", "prod", "cumsum", "cumprod", "var", "std", "var_mean", "std_mean", "norm",
                   "linalg_vector_norm", "frobenius_norm", "linalg_norm", "linalg_matrix_norm", "dist", "count_nonzero",
                   "all", "any", "diff", "trapezoid", "cumulative_trapezoid"),
                  .traits = kTakesComplex);

// Products.
PULLBACK_OP_NOTES(("mm", "addmm", "mv", "addmv", "dot", "vdot", "bmm", "baddbmm", "addbmm", "addr", "matmul", "inner",
                   "linear", "bilinear", "outer", "kron", "linalg_vecdot", "trace", "matrix_power", "einsum",
                   "tensordot", "convolution", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d",
                   "conv_transpose3d"),
                  .traits = kTakesComplex);

// Linear algebra.
PULLBACK_OP_NOTES(("linalg_inv", "linalg_inv_ex", "inverse", "linalg_solve", "linalg_solve_ex",
                   "linalg_solve_triangular", "linalg_cholesky", "linalg_cholesky_ex", "cholesky", "cholesky_solve",
                   "linalg_eigh", "linalg_eigvalsh", "linalg_eig", "linalg_eigvals"),
                  .traits = kTakesComplex);

// What runs the caller's function.
PULLBACK_OP_NOTES(("vmap", "jvp", "vjp", "func::grad"), .traits = kTakesComplex);

}  // namespace pullback
