// Compiles the functors that the CPU uses too, and chooses a kernel for each call.

#include <numbers>
#include <unordered_map>

#include "cuda/elementwise/copy.h"
#include "cuda/elementwise/map_kernels.h"
#include "pullback/kernels/internal/functors.h"

#define PULLBACK_SIMD __host__ __device__ __forceinline__
#define PULLBACK_FUNCTOR(Name, ...)         \
  struct Name {                             \
    template <class V>                      \
    static PULLBACK_SIMD V of(__VA_ARGS__); \
  };                                        \
  template <class V>                        \
  PULLBACK_SIMD V Name::of(__VA_ARGS__)

#define PULLBACK_MEMBER(Name, traits) , Member<Name, traits, &functors::k##Name>
#define PULLBACK_FAMILY(Name, list)                  \
  struct Name {                                      \
    using All = Members<void list(PULLBACK_MEMBER)>; \
  }

namespace pullback::kernels::gpu {
namespace {

constexpr unsigned kReals = Functor::kReals, kIntegers = Functor::kIntegers, kNumbers = Functor::kNumbers,
                   kPredicate = Functor::kPredicate, kCostly = Functor::kCostly;

template <class V>
constexpr bool kIsInteger = V::kIsInteger;

#include "pullback/kernels/internal/functors/activation.inc"
#include "pullback/kernels/internal/functors/arithmetic.inc"
#include "pullback/kernels/internal/functors/comparison.inc"
#include "pullback/kernels/internal/functors/elementary.inc"
#include "pullback/kernels/internal/functors/special.inc"
PULLBACK_FUNCTOR(Unchanged, V x) { return x; }

PULLBACK_FAMILY(Activations, PULLBACK_ACTIVATION_FUNCTORS);
PULLBACK_FAMILY(Arithmetic, PULLBACK_ARITHMETIC_FUNCTORS);
PULLBACK_FAMILY(Comparisons, PULLBACK_COMPARISON_FUNCTORS);
PULLBACK_FAMILY(Elementary, PULLBACK_ELEMENTARY_FUNCTORS);
PULLBACK_FAMILY(Special, PULLBACK_SPECIAL_FUNCTORS);
struct Casts {
  using All = Members<void, Member<Unchanged, kNumbers, nullptr>>;
};

/// A functor's kernels, and its number in those that serve its whole family.
struct Kernels {
  int number;
  void (*floats)(Mapping<float>);
  void (*doubles)(Mapping<double>);
  void (*integers)(Mapping<int64_t>) = nullptr;
  void (*quads)(Mapping<float>) = nullptr;
  void (*dense)(DenseMapping) = nullptr;
};
using Catalogue = std::unordered_map<const Functor*, Kernels>;

template <class Family, class M>
Kernels kernels_of(int number) {
  Kernels kernels{number, map_elements<Family, float>, map_elements<Family, double>};
  if constexpr (M::template kTakes<int64_t>) kernels.integers = map_elements<Family, int64_t>;
  // The special functions are long and bound by arithmetic, so wider loads would gain them nothing.
  if constexpr (!std::is_same_v<Family, Special>) {
    kernels.quads = map_quads<Family>;
    if constexpr (M::template kTakes<float> && !(M::kTraits & kPredicate) && !std::is_same_v<Family, Casts>)
      kernels.dense = map_dense_floats<typename M::Type>;
  }
  return kernels;
}

template <class Family, class... Each>
void enter(Catalogue& catalogue, Members<void, Each...>) {
  int number = 0;
  (catalogue.emplace(Each::kName, kernels_of<Family, Each>(number++)), ...);
}

template <class... Families>
Catalogue catalogue_of() {
  Catalogue catalogue;
  (enter<Families>(catalogue, typename Families::All()), ...);
  return catalogue;
}

/// Null names the cast. The catalogue is never destroyed, since a static object's destructor may still run an op.
const Kernels& kernels_for(const Functor* functor) {
  static const auto* const catalogue =
      new Catalogue(catalogue_of<Activations, Arithmetic, Comparisons, Elementary, Special, Casts>());
  return catalogue->at(functor);
}

template <class T>
Mapping<T> mapping_of(const Kernels& kernels, const View& out, ArrayRef<Input> inputs) {
  static const View& number = *new View{nullptr, Geometry::packed({}, kFloat, kCPU)};
  Mapping<T> mapping{kernels.number, out, {}, {}, {}};
  std::array<const View*, 1 + kMaxInputs> views;
  views.fill(&number);
  views[0] = &out;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].view)
      mapping.in[i] = *(views[1 + i] = inputs[i].view);
    else
      mapping.numbers[i] = inputs[i].number.unchecked<T>();
  }
  mapping.layout = layout_of<1 + kMaxInputs>(views);
  return mapping;
}

template <class T>
void run(Device device, void (*kernel)(Mapping<T>), const Mapping<T>& mapping) {
  launch_grid(device, kernel, grid_for(device, mapping.layout.count), mapping);
}

bool fits_quads(const Mapping<float>& mapping) {
  const auto& layout = mapping.layout;
  constexpr int64_t kWorthTwoLaunches = 1 << 16;
  if (layout.inner_size() % 4 != 0 && (layout.rank > 1 || layout.count < kWorthTwoLaunches)) return false;
  const auto is_packed = [&](int operand, const Elements& elements) {
    return layout.strides[0][operand] == elements.width && moves_in_quads(elements.dtype) &&
           layout.aligns_rows(operand, elements.data, 4 * elements.width);
  };
  for (int k = 0; k < kMaxInputs; ++k)
    if (layout.strides[0][1 + k] != 0 && !is_packed(1 + k, mapping.in[k])) return false;
  return is_packed(0, mapping.out);
}

void run_quads(Device device, const Kernels& kernels, const Mapping<float>& quads) {
  bool is_dense = kernels.dense && quads.layout.rank == 1 && quads.out.dtype == kFloat;
  DenseMapping dense{quads.layout.count, reinterpret_cast<Quad*>(quads.out.data), {}, {}};
  for (int k = 0; k < kMaxInputs; ++k) {
    const Elements& in = quads.in[k];
    is_dense = is_dense && (!in.data || (in.dtype == kFloat && quads.layout.strides[0][1 + k] != 0));
    dense.in[k] = reinterpret_cast<const Quad*>(in.data), dense.numbers[k] = quads.numbers[k];
  }
  if (is_dense) return launch_grid(device, kernels.dense, grid_for(device, dense.quads), dense);
  run(device, kernels.quads, quads);
}

void run_floats(Device device, const Kernels& kernels, Mapping<float> mapping) {
  if (!kernels.quads || !fits_quads(mapping)) return run(device, kernels.floats, mapping);
  if (const int64_t left_over = mapping.layout.count % 4) {
    Mapping<float> tail = mapping;
    const auto offsets = mapping.layout.offsets(mapping.layout.count - left_over);
    tail.layout.count = left_over, tail.out.data += offsets[0];
    for (int k = 0; k < kMaxInputs; ++k) tail.in[k].data += offsets[1 + k];
    run(device, kernels.floats, tail);
  }
  mapping.layout.coarsen(4);
  run_quads(device, kernels, mapping);
}

void run_in(ScalarType dtype, const Kernels& kernels, const View& out, ArrayRef<Input> inputs) {
  if (out.numel() == 0) return;
  if (dtype == kFloat) return run_floats(out.device(), kernels, mapping_of<float>(kernels, out, inputs));
  if (dtype == kDouble) return run(out.device(), kernels.doubles, mapping_of<double>(kernels, out, inputs));
  run(out.device(), kernels.integers, mapping_of<int64_t>(kernels, out, inputs));
}

// Masks and bytes are exact in float32, whose kernels load vectors.
ScalarType computing_dtype(const Functor& functor, ScalarType dtype, ArrayRef<Input> inputs) {
  if (isFloatingType(dtype)) return dtype == kDouble ? kDouble : kFloat;
  bool exact = functor.traits & kReals && (dtype == kBool || (functor.traits & kPredicate && elementSize(dtype) <= 2));
  for (const Input& input : inputs) exact = exact && (!input.view || width_of(*input.view) <= 2);
  return exact ? kFloat : kLong;
}

}  // namespace

void map(const Functor& functor, ScalarType dtype, const View& out, ArrayRef<Input> inputs) {
  run_in(computing_dtype(functor, dtype, inputs), kernels_for(&functor), out, inputs);
}
PULLBACK_CUDA_KERNEL(map);

void map_dense(const Functor& functor, const View& out, ArrayRef<Input> inputs) {
  map(functor, out.dtype(), out, inputs);
}
PULLBACK_CUDA_KERNEL(map_dense);

void cast(const View& to, const View& from) {
  const ScalarType through = to.dtype() == kDouble || from.dtype() == kDouble             ? kDouble
                             : isFloatingType(to.dtype()) || isFloatingType(from.dtype()) ? kFloat
                                                                                          : kLong;
  run_in(through, kernels_for(nullptr), to, Input{&from, {}});
}

}  // namespace pullback::kernels::gpu
