#include <algorithm>
#include <utility>
#include <vector>

#include "autocast.h"
#include "complex/parts.h"
#include "pullback/kernels/internal/basic.h"
#include "pullback/ops/shapes.h"
#include "pullback/ops/spatial.h"
#include "spatial/images.h"

namespace pullback {
namespace {

using namespace spatial;

constexpr int64_t kLargestPad = int64_t{1} << 56;
// Maps pad all axes in one pass, but building one for a long axis takes longer than joining its borders to it.
constexpr int64_t kLongestMappedAxis = 1 << 13;

enum class Edge { Reflect, Replicate, Wrap };

void check_pairs(const Tensor& self, IntArrayRef pad) {
  PULLBACK_CHECK(pad.size() % 2 == 0 && std::cmp_less_equal(pad.size() / 2, self.dim()), ValueError,
                 "the padding {} must be pairs, at most one for each dimension of the input {}.", pad, self);
  for (const int64_t amount : pad)
    PULLBACK_CHECK(amount >= -kLargestPad && amount <= kLargestPad, ValueError,
                   "the padding {} is out of range; the limit is {} either way.", pad, kLargestPad);
}

// A dimension of the input, and the positions from `begin` up to `end` along it that the result has.
struct PaddedAxis {
  // The position that `position`, which may lie outside the input, copies.
  int64_t source_of(int64_t position) const {
    if (position >= first && position < first + kept) return position;
    if (edge == Edge::Replicate) return position < 0 ? 0 : size - 1;
    if (edge == Edge::Reflect) return position < 0 ? -position : 2 * (size - 1) - position;
    return first + ((position - first) % kept + kept) % kept;
  }

  LinearAxis linear() const {
    return {size, end - begin,
            [*this](kernels::AxisMap& map, int64_t output) { map.add(source_of(begin + output), 1); }};
  }

  // The positions from `from` up to `to`, picked from no more of `input` than holds them, which bounds their gradient.
  Tensor border(const Tensor& input, int64_t from, int64_t to) const {
    const Tensor sources = allocate(to - from, kLong, kCPU);
    int64_t lowest = INT64_MAX, highest = 0;
    kernels::write_constants(raw(sources), [&] {
      int64_t* next = raw(sources).as<int64_t>();
      for (int64_t position = from; position < to; ++position, ++next)
        *next = source_of(position), lowest = std::min(lowest, *next), highest = std::max(highest, *next);
    });
    return input.slice(dim, lowest, highest + 1).index_select(dim, sources.sub_(lowest));
  }

  Tensor joined(const Tensor& input) const {
    const int64_t inside = std::clamp<int64_t>(0, begin, end), beyond = std::clamp(size, begin, end);
    std::vector<Tensor> pieces;
    if (begin < inside) pieces.push_back(border(input, begin, inside));
    if (inside < beyond) pieces.push_back(input.slice(dim, inside, beyond));
    if (beyond < end) pieces.push_back(border(input, beyond, end));
    return cat(pieces, dim);
  }

  Edge edge;
  int64_t dim, size, begin, end;
  // What the borders copy from. Wrapping repeats what is left after cropping, and the others read the whole input.
  int64_t first, kept;
};

Tensor pad_from_edges(const Tensor& self, IntArrayRef pad, int rank, Edge edge) {
  if (self.is_complex())
    return complexes::on_parts(self, [&](const Tensor& x) { return pad_from_edges(x, pad, rank, edge); });
  if (edge == Edge::Replicate || (edge == Edge::Reflect && rank < 3))
    PULLBACK_AUTOCAST(Float32, pad_from_edges, self, pad, rank, edge);
  constexpr const char* kNodes[][3] = {
      {"ReflectionPad1DBackward0", "ReflectionPad2DBackward0", "ReflectionPad3DBackward0"},
      {"ReplicationPad1DBackward0", "ReplicationPad2DBackward0", "ReplicationPad3DBackward0"},
      {"CircularPadBackward0", "CircularPadBackward0", "CircularPadBackward0"}};
  PULLBACK_CHECK(rank >= 1 && rank <= 3, ValueError,
                 "the padding {} must have 2, 4 or 6 entries. Only constant padding takes other counts.", pad);
  PULLBACK_CHECK(std::cmp_equal(pad.size(), 2 * rank), ValueError, "the padding {} must have {} entries.", pad,
                 2 * rank);
  check_images(self, rank);
  check_pairs(self, pad);

  Dims sizes;
  std::vector<PaddedAxis> axes;
  for (int back = rank - 1; back >= 0; --back) {
    const int64_t size = self.size(-1 - back), before = pad[2 * back], after = pad[2 * back + 1];
    const int64_t most = edge == Edge::Reflect ? size - 1 : edge == Edge::Wrap ? size : kLargestPad;
    PULLBACK_CHECK(std::max(before, after) <= most, ShapeError,
                   "the padding {} is too wide for the input {}: dimension {} can give at most {} elements to a side.",
                   pad, self, -1 - back, most);
    PULLBACK_CHECK(size + before + after > 0, ShapeError, "the padding {} crops all of the input {}. Crop less.", pad,
                   self);
    const int64_t first = edge == Edge::Wrap ? std::max<int64_t>(-before, 0) : 0;
    const int64_t kept = edge == Edge::Wrap ? size - first + std::min<int64_t>(after, 0) : size;
    PULLBACK_CHECK(kept > 0, ShapeError, "the padding {} leaves nothing of the input {} to repeat.", pad, self);
    sizes.push_back(size + before + after);
    axes.push_back({edge, -1 - back, size, -before, size + after, first, kept});
  }
  check_result_fits(self, sizes);

  const MemoryFormat format = edge == Edge::Wrap ? MemoryFormat::Contiguous : format_of(self, rank);
  if (std::ranges::any_of(axes, [](const PaddedAxis& axis) { return axis.size > kLongestMappedAxis; })) {
    Tensor result = self;
    for (const PaddedAxis& axis : axes) result = axis.joined(result);
    return result.contiguous(format);
  }
  std::vector<LinearAxis> maps;
  for (const PaddedAxis& axis : axes) maps.push_back(axis.linear());
  return resample(kNodes[static_cast<int>(edge)][rank - 1], self, std::move(maps), format);
}

}  // namespace

Tensor constant_pad_nd(const Tensor& self, IntArrayRef pad, const Scalar& value) {
  PULLBACK_OP("constant_pad_nd", self);
  check_pairs(self, pad);
  value.check_fits(self.scalar_type());
  Dims sizes(self.sizes()), kept(self.sizes()), undo;
  for (size_t pair = 0; pair < pad.size() / 2; ++pair) {
    const size_t dim = sizes.size() - 1 - pair;
    for (const int64_t amount : pad.slice(2 * pair, 2)) {
      sizes[dim] += amount;
      kept[dim] += std::min<int64_t>(amount, 0);
      undo.push_back(-amount);
    }
    PULLBACK_CHECK(kept[dim] >= 0, ShapeError, "the padding {} crops more than dimension {} of the input {} holds.",
                   pad, dim, self);
  }

  Tensor out = allocate(sizes, self.scalar_type(), self.device(), self.suggest_memory_format());
  if (kept != sizes) kernels::fill(raw(out), value);
  if (checked_numel(kept) > 0) {
    int64_t from = 0, to = 0;
    for (int64_t pair = 0; std::cmp_less(2 * pair, pad.size()); ++pair) {
      from += std::max<int64_t>(-pad[2 * pair], 0) * self.stride(-1 - pair);
      to += std::max<int64_t>(pad[2 * pair], 0) * out.stride(-1 - pair);
    }
    kernels::copy(raw(out).restrided(kept, out.strides(), to), raw(self).restrided(kept, self.strides(), from));
  }
  return record("ConstantPadNdBackward0", std::move(out),
                wrt(self, [undo](const Tensor& grad) { return constant_pad_nd(grad, undo); }));
}

#define PULLBACK_EDGE_PAD(name, rank, edge)                       \
  Tensor name##rank##d(const Tensor& self, IntArrayRef padding) { \
    PULLBACK_OP(#name #rank "d", self);                           \
    return pad_from_edges(self, padding, rank, edge);             \
  }

PULLBACK_EDGE_PAD(reflection_pad, 1, Edge::Reflect)
PULLBACK_EDGE_PAD(reflection_pad, 2, Edge::Reflect)
PULLBACK_EDGE_PAD(reflection_pad, 3, Edge::Reflect)
PULLBACK_EDGE_PAD(replication_pad, 1, Edge::Replicate)
PULLBACK_EDGE_PAD(replication_pad, 2, Edge::Replicate)
PULLBACK_EDGE_PAD(replication_pad, 3, Edge::Replicate)

Tensor _pad_circular(const Tensor& self, IntArrayRef pad) { PULLBACK_FORWARD(pullback::pad(self, pad, "circular")); }

Tensor pad(const Tensor& self, IntArrayRef pad, std::string_view mode, std::optional<double> value) {
  PULLBACK_OP("pad", self);
  if (mode == "constant") return constant_pad_nd(self, pad, value.value_or(0));
  PULLBACK_CHECK(mode == "reflect" || mode == "replicate" || mode == "circular", ValueError,
                 "mode is \"{}\", but must be \"constant\", \"reflect\", \"replicate\" or \"circular\".", mode);
  PULLBACK_CHECK(value.value_or(0) == 0, ValueError, "mode \"{}\" takes no value, but was given {}.", mode, *value);
  check_pairs(self, pad);
  const Edge edge = mode == "reflect" ? Edge::Reflect : mode == "replicate" ? Edge::Replicate : Edge::Wrap;
  return pad_from_edges(self, pad, static_cast<int>(pad.size() / 2), edge);
}

}  // namespace pullback
