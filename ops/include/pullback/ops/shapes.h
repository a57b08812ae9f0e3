#pragma once

/// \file
/// Views, which share their operand's memory, and ops that join or rearrange elements into new memory.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "pullback/ops/forms.h"

#pragma GCC visibility push(default)
namespace pullback {

/// `Tensor`'s own methods, as functions.
inline int64_t numel(const Tensor& self) { return self.numel(); }
inline int64_t size(const Tensor& self, int64_t dim) { return self.size(dim); }
inline int64_t stride(const Tensor& self, int64_t dim) { return self.stride(dim); }
inline bool is_floating_point(const Tensor& self) { return self.is_floating_point(); }
inline bool is_complex(const Tensor& self) { return self.is_complex(); }
inline bool is_same_size(const Tensor& self, const Tensor& other) { return self.is_same_size(other); }
Tensor clone(const Tensor& self, std::optional<MemoryFormat> format = std::nullopt);
Tensor detach(const Tensor& self);
Tensor& detach_(const Tensor& self);
Tensor& fill_(const Tensor& self, const Scalar& value);
Tensor& fill_(const Tensor& self, const Tensor& value);
Tensor& zero_(const Tensor& self);

/// A view where the strides allow one, else a copy. One size may be -1. `Tensor::view` throws rather than copy.
Tensor reshape(const Tensor& self, IntArrayRef sizes);
Tensor flatten(const Tensor& self, int64_t start_dim = 0, int64_t end_dim = -1);
Tensor unflatten(const Tensor& self, int64_t dim, IntArrayRef sizes);
/// One contiguous dimension.
Tensor ravel(const Tensor& self);
Tensor alias(const Tensor& self);

/// Drops dimensions of size one: all of them, or those among the given ones.
Tensor squeeze(const Tensor& self);
Tensor squeeze(const Tensor& self, int64_t dim);
Tensor squeeze(const Tensor& self, IntArrayRef dims);
Tensor unsqueeze(const Tensor& self, int64_t dim);
/// Adds dimensions of size one until there are that many. A vector becomes `[1, n]`, then `[1, n, 1]`.
Tensor atleast_1d(const Tensor& self);
Tensor atleast_2d(const Tensor& self);
Tensor atleast_3d(const Tensor& self);
std::vector<Tensor> atleast_1d(TensorList tensors);
std::vector<Tensor> atleast_2d(TensorList tensors);
std::vector<Tensor> atleast_3d(TensorList tensors);

/// Views with the dimensions in another order. `t` takes at most two, and `adjoint` swaps the last two.
Tensor t(const Tensor& self);
Tensor adjoint(const Tensor& self);
Tensor transpose(const Tensor& self, int64_t dim0, int64_t dim1);
Tensor swapaxes(const Tensor& self, int64_t dim0, int64_t dim1);
Tensor swapdims(const Tensor& self, int64_t dim0, int64_t dim1);
Tensor permute(const Tensor& self, IntArrayRef dims);
Tensor movedim(const Tensor& self, IntArrayRef source, IntArrayRef destination);
Tensor moveaxis(const Tensor& self, IntArrayRef source, IntArrayRef destination);

/// Views that repeat elements with a stride of zero. A size of -1 keeps that dimension.
Tensor broadcast_to(const Tensor& self, IntArrayRef sizes);
std::vector<Tensor> broadcast_tensors(TensorList tensors);
/// Each vector spread over the grid of them all. With "xy", the grid's first two dimensions are swapped.
std::vector<Tensor> meshgrid(TensorList tensors, std::string_view indexing = "ij");

/// Views of a part. Negative positions count from the end; `slice` clamps its bounds, and the others check theirs.
Tensor select(const Tensor& self, int64_t dim, int64_t index);
Tensor slice(const Tensor& self, int64_t dim = 0, std::optional<int64_t> start = std::nullopt,
             std::optional<int64_t> end = std::nullopt, int64_t step = 1);
Tensor narrow(const Tensor& self, int64_t dim, int64_t start, int64_t length);
PULLBACK_WITH_OUT(narrow_copy, const Tensor& self, int64_t dim, int64_t start, int64_t length);
/// The diagonal becomes the last dimension. A positive offset is above the main one.
Tensor diagonal(const Tensor& self, int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1);
/// Any view of the storage. `offset` counts from the storage's start, and defaults to that of `self`.
Tensor as_strided(const Tensor& self, IntArrayRef sizes, IntArrayRef strides,
                  std::optional<int64_t> offset = std::nullopt);

/// A copy of `self` with `source` in place of that part.
Tensor select_scatter(const Tensor& self, const Tensor& source, int64_t dim, int64_t index);
Tensor slice_scatter(const Tensor& self, const Tensor& source, int64_t dim = 0,
                     std::optional<int64_t> start = std::nullopt, std::optional<int64_t> end = std::nullopt,
                     int64_t step = 1);
Tensor diagonal_scatter(const Tensor& self, const Tensor& source, int64_t offset = 0, int64_t dim1 = 0,
                        int64_t dim2 = 1);

/// Views of consecutive pieces, which share one node. The last piece may be shorter, and `chunk` may return fewer.
std::vector<Tensor> split(const Tensor& self, int64_t size, int64_t dim = 0);
std::vector<Tensor> split(const Tensor& self, IntArrayRef sizes, int64_t dim = 0);
std::vector<Tensor> split_with_sizes(const Tensor& self, IntArrayRef sizes, int64_t dim = 0);
std::vector<Tensor> chunk(const Tensor& self, int64_t chunks, int64_t dim = 0);
std::vector<Tensor> unbind(const Tensor& self, int64_t dim = 0);
/// Slices: exactly `sections` of nearly one length, or those between `positions`.
std::vector<Tensor> tensor_split(const Tensor& self, int64_t sections, int64_t dim = 0);
std::vector<Tensor> tensor_split(const Tensor& self, IntArrayRef positions, int64_t dim = 0);
/// The same, given an int64 tensor: a number of sections if it has no dimensions, and else positions.
std::vector<Tensor> tensor_split(const Tensor& self, const Tensor& sections_or_positions, int64_t dim = 0);
/// `tensor_split` of columns, rows or depth. `sections` must divide the size.
std::vector<Tensor> hsplit(const Tensor& self, int64_t sections);
std::vector<Tensor> hsplit(const Tensor& self, IntArrayRef positions);
std::vector<Tensor> vsplit(const Tensor& self, int64_t sections);
std::vector<Tensor> vsplit(const Tensor& self, IntArrayRef positions);
std::vector<Tensor> dsplit(const Tensor& self, int64_t sections);
std::vector<Tensor> dsplit(const Tensor& self, IntArrayRef positions);

/// Joins along an existing dimension, promoting dtypes. Undefined tensors and those of shape `[0]` are skipped, so a
/// result can be grown from nothing.
Tensor cat(TensorList tensors, int64_t dim = 0);
PULLBACK_WITH_OUT(concat, TensorList tensors, int64_t dim = 0);
PULLBACK_WITH_OUT(concatenate, TensorList tensors, int64_t dim = 0);
Tensor& cat_out(const Tensor& out, TensorList tensors, int64_t dim = 0);
/// Joins tensors of one shape along a new dimension.
Tensor stack(TensorList tensors, int64_t dim = 0);
Tensor& stack_out(const Tensor& out, TensorList tensors, int64_t dim = 0);
/// Joins as columns, rows or depth, after adding the dimensions that this needs.
PULLBACK_WITH_OUT(hstack, TensorList tensors);
PULLBACK_WITH_OUT(vstack, TensorList tensors);
PULLBACK_WITH_OUT(row_stack, TensorList tensors);
PULLBACK_WITH_OUT(dstack, TensorList tensors);
PULLBACK_WITH_OUT(column_stack, TensorList tensors);
PULLBACK_WITH_OUT(block_diag, TensorList tensors);
/// Every combination of one element from each vector, a row each.
Tensor cartesian_prod(TensorList tensors);
/// Every choice of `r` of a vector's elements, a row each, in lexicographic order of their positions.
Tensor combinations(const Tensor& self, int64_t r = 2, bool with_replacement = false);

/// `Tensor::repeat`, with ones put before `repeats` if it is too short.
Tensor tile(const Tensor& self, IntArrayRef repeats);
PULLBACK_WITH_OUT(flip, const Tensor& self, IntArrayRef dims);
Tensor fliplr(const Tensor& self);
Tensor flipud(const Tensor& self);
/// Without `dims`, rolls the flattened tensor.
PULLBACK_WITH_OUT(roll, const Tensor& self, IntArrayRef shifts, IntArrayRef dims = {});
PULLBACK_WITH_OUT(rot90, const Tensor& self, int64_t k = 1, IntArrayRef dims = {0, 1});

/// Each matrix with zeros above, or below, the given diagonal.
PULLBACK_WITH_OUT(tril, const Tensor& self, int64_t diagonal = 0);
PULLBACK_WITH_OUT(triu, const Tensor& self, int64_t diagonal = 0);
/// A vector as a diagonal matrix, or a copy of a matrix's diagonal.
PULLBACK_WITH_OUT(diag, const Tensor& self, int64_t diagonal = 0);
Tensor diagflat(const Tensor& self, int64_t offset = 0);
/// The last dimension as the diagonals of square matrices.
PULLBACK_WITH_OUT(diag_embed, const Tensor& self, int64_t offset = 0, int64_t dim1 = -2, int64_t dim2 = -1);

}  // namespace pullback
#pragma GCC visibility pop
