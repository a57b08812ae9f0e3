// Compiles the functors into kernels, and chooses one for each call.

#include <unordered_map>

#include "cuda/elementwise/copy.h"
#include "cuda/elementwise/device_functors.h"
#include "cuda/elementwise/map_kernels.h"

#define PULLBACK_MEMBER(Name, traits) , Member<functor::Name, traits, &functors::k##Name>
#define PULLBACK_FAMILY(Name, list)                  \
  struct Name {                                      \
    using All = Members<void list(PULLBACK_MEMBER)>; \
  }

namespace pullback::kernels::gpu {
namespace {

constexpr unsigned kReals = Functor::kReals, kIntegers = Functor::kIntegers, kNumbers = Functor::kNumbers,
                   kPredicate = Functor::kPredicate, kCostly = Functor::kCostly;

PULLBACK_FAMILY(Activations, PULLBACK_ACTIVATION_FUNCTORS);
PULLBACK_FAMILY(Arithmetic, PULLBACK_ARITHMETIC_FUNCTORS);
PULLBACK_FAMILY(Comparisons, PULLBACK_COMPARISON_FUNCTORS);
PULLBACK_FAMILY(Elementary, PULLBACK_ELEMENTARY_FUNCTORS);
PULLBACK_FAMILY(Special, PULLBACK_SPECIAL_FUNCTORS);
struct Casts {
  using All = Members<void, Member<functor::Unchanged, kNumbers, nullptr>>;
};

/// A functor's kernels, and its number in those that serve its whole family.
struct Kernels {
  int number;
  void (*floats)(Mapping<float>);
  void (*doubles)(Mapping<double>);
  void (*integers)(Mapping<int64_t>) = nullptr;
  void (*quads)(Mapping<float>) = nullptr;
  void (*dense_floats)(DenseMapping) = nullptr;
  void (*dense_halves)(DenseMapping) = nullptr;
};
using Catalogue = std::unordered_map<const Functor*, Kernels>;

template <class Family, class M>
Kernels kernels_of(int number) {
  Kernels kernels{number, map_elements<Family, float>, map_elements<Family, double>};
  if constexpr (M::template kTakes<int64_t>) kernels.integers = map_elements<Family, int64_t>;
  // The special functions are long and bound by arithmetic, so wider loads would gain them nothing.
  if constexpr (!std::is_same_v<Family, Special>) {
    kernels.quads = map_quads<Family>;
    if constexpr (M::template kTakes<float> && !(M::kTraits & kPredicate) && !std::is_same_v<Family, Casts>) {
      kernels.dense_floats = map_densely<typename M::Type, float, float>;
      if constexpr (std::is_same_v<Family, Activations> || std::is_same_v<Family, Arithmetic>)
        kernels.dense_halves = map_densely<typename M::Type, uint16_t, uint16_t>;
    }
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
  Mapping<T> mapping{kernels.number, {}, out, {}, {}, {}};
  std::array<const View*, 1 + kMaxInputs> views;
  views.fill(&number);
  views[0] = &out;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].view)
      mapping.in[i] = *(views[1 + i] = inputs[i].view);
    else
      mapping.numbers[i] = inputs[i].number.unchecked<T>();
  }
  if (std::ranges::any_of(inputs, [&](const Input& in) { return in.view && overwrites_numbers(out, *in.view); }))
    mapping.halted = PendingFault(out.device());
  mapping.layout = layout_of<1 + kMaxInputs>(views);
  return mapping;
}

template <class T>
void run(Device device, void (*kernel)(Mapping<T>), const Mapping<T>& mapping) {
  launch_grid(device, kernel, grid_for(device, mapping.layout.count), mapping);
}

/// Runs the elements that fill no vector of `lanes` one by one.
void run_tail(Device device, const Kernels& kernels, Mapping<float> tail, int lanes) {
  const int64_t left_over = tail.layout.count % lanes;
  if (left_over == 0) return;
  const auto offsets = tail.layout.offsets(tail.layout.count - left_over);
  tail.layout.count = left_over, tail.out.data += offsets[0];
  for (int k = 0; k < kMaxInputs; ++k) tail.in[k].data += offsets[1 + k];
  run(device, kernels.floats, tail);
}

/// Whether each input either repeats one element along a row, or like the output has aligned vectors of `lanes`.
bool fits_vectors(const Mapping<float>& mapping, int lanes) {
  const auto& layout = mapping.layout;
  constexpr int64_t kWorthTwoLaunches = 1 << 16;
  if (layout.inner_size() % lanes != 0 && (layout.rank > 1 || layout.count < kWorthTwoLaunches)) return false;
  const auto is_packed = [&](int operand, const Elements& elements) {
    return layout.strides[0][operand] == elements.width && moves_in_quads(elements.dtype) &&
           layout.aligns_rows(operand, elements.data, std::min(lanes * elements.width, kVectorBytes));
  };
  for (int k = 0; k < kMaxInputs; ++k)
    if (layout.strides[0][1 + k] != 0 && !is_packed(1 + k, mapping.in[k])) return false;
  return is_packed(0, mapping.out);
}

/// Runs a kernel of the functor's own, if it has one and the operands have no gaps and the inputs one dtype.
bool run_densely(Device device, const Kernels& kernels, const Mapping<float>& mapping) {
  DenseMapping dense{0, mapping.halted, mapping.out.data, mapping.out.dtype, ScalarType::Undefined, {}, {}};
  for (int k = 0; k < kMaxInputs; ++k) {
    const Elements& in = mapping.in[k];
    dense.in[k] = in.data, dense.numbers[k] = mapping.numbers[k];
    if (!in.data) continue;
    if (dense.in_dtype == ScalarType::Undefined) dense.in_dtype = in.dtype;
    if (in.dtype != dense.in_dtype || mapping.layout.strides[0][1 + k] == 0) return false;
  }
  const bool from_halves = isReducedFloatingType(dense.in_dtype), to_halves = isReducedFloatingType(dense.out_dtype);
  if (mapping.layout.rank > 1 || !(from_halves || dense.in_dtype == kFloat) ||
      !(to_halves || dense.out_dtype == kFloat))
    return false;
  auto* kernel = to_halves ? kernels.dense_halves : kernels.dense_floats;
  if (from_halves != to_halves)
    kernel = &kernels != &kernels_for(nullptr) ? nullptr
             : to_halves                       ? map_densely<functor::Unchanged, uint16_t, float>
                                               : map_densely<functor::Unchanged, float, uint16_t>;
  const int lanes = from_halves || to_halves ? kDenseLanes<uint16_t, float> : kDenseLanes<float, float>;
  if (!kernel || !fits_vectors(mapping, lanes)) return false;
  run_tail(device, kernels, mapping, lanes);
  dense.vectors = mapping.layout.count / lanes;
  launch_grid(device, kernel, grid_for(device, dense.vectors), dense);
  return true;
}

void run_floats(Device device, const Kernels& kernels, Mapping<float> mapping) {
  if (run_densely(device, kernels, mapping)) return;
  if (!kernels.quads || !fits_vectors(mapping, Quad::kLanes)) return run(device, kernels.floats, mapping);
  run_tail(device, kernels, mapping, Quad::kLanes);
  mapping.layout.coarsen(Quad::kLanes);
  run(device, kernels.quads, mapping);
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
