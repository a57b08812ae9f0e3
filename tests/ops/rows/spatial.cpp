#include "pullback/ops/spatial.h"

#include "ops/table/row.h"

namespace {

using namespace table;

constexpr const char* kGridKinks =
    "At a pixel's centre the grid gets the slope towards the next pixel. A point that is clamped to the border, and "
    "any "
    "point under the nearest filter, gets zero.";

const Shapes kImages = {{32, 32, 32, 32}}, kQuarterImages = {{8, 32, 32, 32}};
const Shapes kImageAndGrid = {{2, 2, 3, 4}, {2, 3, 3, 2}}, kVolumeAndGrid = {{1, 2, 2, 3, 4}, {1, 2, 2, 3, 3}};
const Shapes kLargeImageAndGrid = {{16, 16, 64, 64}, {16, 64, 64, 2}};

Tensor folded(const Tensor& x) {
  const int64_t side = x.size(-1) > 9 ? 32 : 3;
  return torch::col2im(x, {side, side}, {3, 3}, {1, 1}, {1, 1}, {1, 1});
}

const Rows rows{
    Row("constant_pad_nd", {{1, 2, 4, 3}}, OF(torch::constant_pad_nd(x[0], {0, 1, 2, -1}, 0.5))).sweep(kImages),
    Row("reflection_pad1d", {{2, 3, 5}}, OF(torch::reflection_pad1d(x[0], {4, -1})))
        .sweep({{16, 64, 1024}})
        .autocast(Float32),
    Row("reflection_pad2d", {{2, 2, 3, 4}}, OF(torch::reflection_pad2d(x[0], {3, 1, 0, 2})))
        .sweep(kImages)
        .autocast(Float32),
    Row("reflection_pad3d", {{1, 2, 2, 3, 3}}, OF(torch::reflection_pad3d(x[0], {1, 1, 0, 2, 1, 0})))
        .sweep({{2, 16, 32, 32, 32}}),
    Row("replication_pad1d", {{3, 4}}, OF(torch::replication_pad1d(x[0], {6, 1})))
        .sweep({{16, 64, 1024}})
        .autocast(Float32),
    Row("replication_pad2d", {{2, 2, 3, 4}}, OF(torch::replication_pad2d(x[0], {2, -1, 1, 2})))
        .sweep(kImages)
        .autocast(Float32),
    Row("replication_pad3d", {{1, 2, 2, 2, 3}}, OF(torch::replication_pad3d(x[0], {1, 1, 0, 2, 1, 0})))
        .sweep({{2, 16, 32, 32, 32}})
        .autocast(Float32),
    Row("pad", {{1, 2, 3, 4}}, OF(torch::pad(x[0], {2, 1, 3, 0}, "circular"))).also({"_pad_circular"}).sweep(kImages),

    Row("upsample_nearest1d", {{2, 2, 5}}, OF(torch::upsample_nearest1d(x[0], {12})))
        .sweep({{256, 256, 6}})
        .autocast(Float32),
    Row("upsample_nearest2d", {{1, 2, 3, 4}}, OF(torch::upsample_nearest2d(x[0], {2 * x[0].size(2), 2 * x[0].size(3)})))
        .sweep(kQuarterImages)
        .autocast(Float32),
    Row("upsample_nearest3d", {{1, 2, 2, 3, 4}}, OF(torch::upsample_nearest3d(x[0], {3, 2, 5})))
        .sweep({{128, 256, 2, 2, 3}})
        .autocast(Float32),
    Row("_upsample_nearest_exact2d", {{1, 2, 5, 3}}, OF(torch::_upsample_nearest_exact2d(x[0], {3, 7})))
        .also({"_upsample_nearest_exact1d", "_upsample_nearest_exact3d"})
        .sweep({{128, 256, 2, 4}})
        .autocast(Float32),
    Row("upsample_linear1d", {{2, 3, 5}}, OF(torch::upsample_linear1d(x[0], {12}, true)))
        .sweep({{256, 256, 6}})
        .autocast(Float32),
    Row("upsample_bilinear2d", {{1, 2, 3, 4}},
        OF(torch::upsample_bilinear2d(x[0], {2 * x[0].size(2), 2 * x[0].size(3)}, false)))
        .sweep(kQuarterImages)
        .autocast(Float32),
    Row("upsample_bicubic2d", {{1, 2, 3, 5}},
        OF(torch::upsample_bicubic2d(x[0], {2 * x[0].size(2), x[0].size(3) - 1}, false)))
        .sweep(kImages)
        .autocast(Float32),
    Row("upsample_trilinear3d", {{1, 2, 2, 3, 3}}, OF(torch::upsample_trilinear3d(x[0], {3, 2, 5}, true)))
        .sweep({{128, 256, 2, 2, 3}})
        .autocast(Float32),
    Row("_upsample_bilinear2d_aa", {{1, 2, 7, 6}}, OF(torch::_upsample_bilinear2d_aa(x[0], {3, 4}, false)))
        .also({"_upsample_bicubic2d_aa"})
        .sweep(kImages)
        .autocast(Float32),

    Row("grid_sampler", kImageAndGrid, OF(torch::grid_sampler(x[0], x[1], 0, 0, false)))
        .within(-1.3, 1.3)
        .also({"grid_sampler_2d"})
        .convention(kGridKinks)
        .sweep(kLargeImageAndGrid)
        .autocast(Float32),
    Row("grid_sampler/channels", {{2, 9, 3, 3}, {2, 2, 3, 2}}, OF(torch::grid_sampler(x[0], x[1], 0, 0, true)))
        .within(-1.3, 1.3)
        .autocast(Float32),
    Row("grid_sampler/border", kImageAndGrid, OF(torch::grid_sampler(x[0], x[1], 0, 1, true)))
        .within(-1.3, 1.3)
        .autocast(Float32),
    Row("grid_sampler/reflection", kImageAndGrid, OF(torch::grid_sampler(x[0], x[1], 0, 2, false)))
        .within(-4, 4)
        .sweep(kLargeImageAndGrid)
        .with_jumps()
        .autocast(Float32),
    Row("grid_sampler/nearest", kImageAndGrid, OF(torch::grid_sampler(x[0], x[1], 1, 2, true)))
        .within(-2, 2)
        .sweep(kLargeImageAndGrid)
        .autocast(Float32),
    Row("grid_sampler/bicubic", kImageAndGrid, OF(torch::grid_sampler(x[0], x[1], 2, 0, false)))
        .sweep(kLargeImageAndGrid)
        .autocast(Float32),
    Row("grid_sampler/bicubic_reflection", kImageAndGrid, OF(torch::grid_sampler(x[0], x[1], 2, 2, true)))
        .within(-2, 2)
        .autocast(Float32),
    Row("grid_sampler_3d", kVolumeAndGrid, OF(torch::grid_sampler_3d(x[0], x[1], 0, 1, false)))
        .convention(kGridKinks)
        .sweep({{2, 16, 32, 32, 32}, {2, 32, 32, 32, 3}})
        .autocast(Float32),
    Row("affine_grid_generator", {{2, 2, 3}}, OF(torch::affine_grid_generator(x[0], {x[0].size(0), 1, 3, 4}, false)))
        .sweep({{40000, 2, 3}})
        .spreading_nan(),
    Row("affine_grid_generator/3d", {{1, 3, 4}}, OF(torch::affine_grid_generator(x[0], {1, 1, 2, 3, 2}, true))),

    Row("im2col", {{1, 2, 4, 5}}, OF(torch::im2col(x[0], {2, 3}, {1, 2}, {1, 1}, {2, 1}))).sweep({{16, 32, 32, 32}}),
    Row("col2im", {{2, 9, 9}}, OF(folded(x[0]))).sweep({{8, 144, 1024}}),
    Row("pixel_shuffle", {{1, 8, 2, 3}}, OF(torch::pixel_shuffle(x[0], 2))).sweep(kImages),
    Row("pixel_unshuffle", {{1, 2, 4, 6}}, OF(torch::pixel_unshuffle(x[0], 2))).sweep(kImages),
    Row("channel_shuffle", {{2, 6, 2, 2}}, OF(torch::channel_shuffle(x[0], 2))).sweep(kImages),
};

}  // namespace
