#include <utility>
#include <vector>

#include "autocast.h"
#include "dtypes.h"
#include "pullback/core/internal/visit_dtype.h"
#include "pullback/kernels/internal/grid_sample.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/shapes.h"
#include "pullback/ops/spatial.h"
#include "spatial/images.h"

namespace pullback {
namespace {

using namespace spatial;
using kernels::GridSampling;

Tensor sample(const Tensor& image, const Tensor& grid, const GridSampling& sampling);

// The gradient for the grid of the sum of `weights * sample(image, grid)`.
Tensor grid_gradient(const Tensor& weights, const Tensor& image, const Tensor& grid, const GridSampling& sampling) {
  const int degree =
      sampling.filter == GridSampling::Filter::Cubic ? 3 : sampling.filter == GridSampling::Filter::Linear;
  const ScalarType dtype = compute_dtype(grid.scalar_type());
  std::vector<Tensor> parts;
  for (int64_t axis = 0; axis < grid.size(-1); ++axis) {
    GridSampling slope = sampling;
    parts.push_back(++slope.derivatives[axis] > degree
                        ? zeros(grid.sizes().slice(0, grid.dim() - 1), grid.options().dtype(dtype))
                        : sample(image.to(dtype), grid.to(dtype), slope).mul(weights).sum(1));
  }
  return stack(parts, -1);
}

// Runs either kernel, which reads `source` and writes a tensor of `sizes`.
Tensor run(const decltype(kernels::sample_grid)& kernel, const Tensor& source, const Tensor& grid, IntArrayRef sizes,
           IntArrayRef image_sizes, const GridSampling& sampling) {
  const bool huge = checked_numel(image_sizes.slice(2)) > kernels::kMaxFloatPixels;
  const ScalarType dtype = huge ? kDouble : compute_dtype(source.scalar_type());
  const Tensor out = allocate(sizes, dtype, source.device());
  kernel(raw(out), raw(dense(source, dtype)), raw(dense(grid, dtype)), sampling);
  return out.to(source.scalar_type());
}

Tensor splat(const Tensor& samples, const Tensor& grid, const Dims& image_sizes, const GridSampling& sampling) {
  return record(
      "GridSamplerBackwardBackward0", run(kernels::splat_grid, samples, grid, image_sizes, image_sizes, sampling),
      wrt(samples, saving(grid),
          [sampling](const Tensor& grad, const Tensor& grid) { return sample(grad, grid, sampling); }),
      wrt(grid, saving(samples, grid), [sampling](const Tensor& grad, const Tensor& samples, const Tensor& grid) {
        return grid_gradient(samples, grad, grid, sampling);
      }));
}

Tensor sample(const Tensor& image, const Tensor& grid, const GridSampling& sampling) {
  const Dims image_sizes(image.sizes()), sizes = with_spatial_sizes(image, grid.sizes().slice(1, grid.dim() - 2));
  return record(image.dim() == 4 ? "GridSampler2DBackward0" : "GridSampler3DBackward0",
                run(kernels::sample_grid, image, grid, sizes, image_sizes, sampling),
                wrt(image, saving(grid),
                    [image_sizes, sampling](const Tensor& grad, const Tensor& grid) {
                      return splat(grad, grid, image_sizes, sampling);
                    }),
                wrt(grid, saving(image, grid), [sampling](const Tensor& grad, const Tensor& image, const Tensor& grid) {
                  return grid_gradient(grad, image, grid, sampling);
                }));
}

Tensor checked_sample(const Tensor& input, const Tensor& grid, int rank, int64_t interpolation_mode,
                      int64_t padding_mode, bool align_corners) {
  PULLBACK_CHECK(
      input.dim() == rank + 2 && grid.dim() == rank + 2 && grid.size(0) == input.size(0) && grid.size(-1) == rank,
      ShapeError,
      "the input {} and the grid {} must be [N, C, H, W] and [N, h, w, 2], or [N, C, D, H, W] and "
      "[N, d, h, w, 3].",
      input, grid);
  check_images(input, rank);
  const Tensor image = autocast_up(input), points = autocast_up(grid);
  check_floating(image);
  PULLBACK_CHECK(points.scalar_type() == image.scalar_type(), TypeError,
                 "the input is {} and the grid {}. Cast one to the other's dtype.", input, grid);
  PULLBACK_CHECK(interpolation_mode >= 0 && interpolation_mode <= (rank == 2 ? 2 : 1), ValueError,
                 "interpolation_mode is {}, but must be 0 (linear), 1 (nearest) or, for images alone, 2 (bicubic).",
                 interpolation_mode);
  PULLBACK_CHECK(padding_mode >= 0 && padding_mode <= 2, ValueError,
                 "padding_mode is {}, but must be 0 (zeros), 1 (border) or 2 (reflection).", padding_mode);
  return sample(image, points,
                {static_cast<GridSampling::Filter>(interpolation_mode),
                 static_cast<GridSampling::Outside>(padding_mode), align_corners});
}

}  // namespace

Tensor grid_sampler(const Tensor& input, const Tensor& grid, int64_t interpolation_mode, int64_t padding_mode,
                    bool align_corners) {
  PULLBACK_OP("grid_sampler", input, grid);
  return checked_sample(input, grid, input.dim() == 5 ? 3 : 2, interpolation_mode, padding_mode, align_corners);
}

Tensor grid_sampler_2d(const Tensor& input, const Tensor& grid, int64_t interpolation_mode, int64_t padding_mode,
                       bool align_corners) {
  PULLBACK_OP("grid_sampler_2d", input, grid);
  return checked_sample(input, grid, 2, interpolation_mode, padding_mode, align_corners);
}

Tensor grid_sampler_3d(const Tensor& input, const Tensor& grid, int64_t interpolation_mode, int64_t padding_mode,
                       bool align_corners) {
  PULLBACK_OP("grid_sampler_3d", input, grid);
  return checked_sample(input, grid, 3, interpolation_mode, padding_mode, align_corners);
}

Tensor affine_grid_generator(const Tensor& theta, IntArrayRef size, bool align_corners) {
  PULLBACK_OP("affine_grid_generator", theta);
  check_floating(theta);
  const int64_t rank = static_cast<int64_t>(size.size()) - 2;
  PULLBACK_CHECK((rank == 2 || rank == 3) && theta.sizes() == IntArrayRef({size[0], rank, rank + 1}), ShapeError,
                 "theta {} and the size {} must be [N, 2, 3] and [N, C, H, W], or [N, 3, 4] and [N, C, D, H, W].",
                 theta, size);
  const IntArrayRef extents = size.slice(2);
  Dims shape{size[0]};
  shape.append(extents);
  shape.push_back(rank);
  checked_numel(shape);

  // The rows are x, y, perhaps z, and 1, at every point.
  std::vector<Tensor> rows;
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const int64_t count = extents[axis];
    const double edge = count <= 1 ? 0 : align_corners ? 1 : 1 - 1 / static_cast<double>(count);
    Dims along(rank, 1);
    along[axis] = count;
    rows.push_back(linspace(-edge, edge, count, theta.options()).view(along).expand(extents));
  }
  rows.push_back(ones(extents, theta.options()));
  const autocast::Off full_precision;
  return theta.matmul(stack(rows).flatten(1)).mT().contiguous().view(shape);
}

}  // namespace pullback
