// Every row under vmap against a loop, and in forward mode against reverse mode.
#include <fstream>
#include <iterator>

#include "ops/table/harness.h"
#include "pullback/allocator/gpu.h"
#include "pullback/core/internal/check.h"
#include "pullback/engine/autograd.h"
#include "pullback/kernels/internal/kept_call.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/factories.h"
#include "pullback/ops/func.h"
#include "pullback/ops/math.h"
#include "pullback/ops/shapes.h"

namespace table {
namespace {

using namespace pullback;

constexpr int64_t kExamples = 3;

bool is_listed_as_refused(const Row& row) {
  static const std::string section = [] {
    std::ifstream file("docs/ops.md");
    const std::string page(std::istreambuf_iterator<char>(file), {});
    const size_t start = page.find("\n## Under vmap");
    return page.substr(start, page.find("\n## ", start + 1) - start);
  }();
  return section.find('`' + row.name + '`') != std::string::npos;
}

// Notes the seeds that the kernels draw with, or gives them all one seed.
class Seeds final : public kernels::KernelObserver {
 public:
  void observe(const kernels::KernelCall& call, FunctionRef<void()> run) override {
    const auto kept = call.copy ? keep(call) : nullptr;
    kernels::PhiloxState* const state = kept ? kept->philox_state() : nullptr;
    if (!state) return run();
    seen.push_back(state->seed = given.value_or(state->seed));
    kept->dispatch();
  }

  std::optional<uint64_t> given;
  std::vector<uint64_t> seen;
};

// The row as a function of a batch for each input that `mapped` has a bit for.
struct Batched {
  static Tensor by_vmap(const Tensors& inputs) {
    Tensors batches;
    for (size_t i = 0; i < inputs.size(); ++i)
      if (mapped >> i & 1) batches.push_back(inputs[i]);
    std::optional<Seeds> observer;
    if (notes_seeds) observer.emplace();
    const Tensor result = func::vmap([&](const Tensors& examples) {
      Tensors given = inputs;
      for (size_t i = 0, next = 0; i < inputs.size(); ++i)
        if (mapped >> i & 1) given[i] = examples[next++];
      return row->function(given);
    })(batches);
    if (observer) seeds = observer->seen;
    return result;
  }

  static Tensor by_loop(const Tensors& inputs) {
    Tensors results;
    for (int64_t example = 0; example < kExamples; ++example) {
      Tensors given = inputs;
      for (size_t i = 0; i < inputs.size(); ++i)
        if (mapped >> i & 1) given[i] = inputs[i][example].clone();
      Seeds observer;
      if (!seeds.empty()) observer.given = seeds[example];
      results.push_back(row->function(given));
    }
    return stack(results);
  }

  static inline const Row* row = nullptr;
  static inline uint64_t mapped = 0;
  // The loop draws with the seeds that vmap gave the examples.
  static inline bool notes_seeds = false;
  static inline std::vector<uint64_t> seeds;
};

Fault compare_with_loop(const Row& row, uint64_t mapped, Device device, int order) {
  Tensors inputs = sample_inputs(row, row.shapes);
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensors examples;
    for (int64_t draw = 0; draw < kExamples; ++draw) examples.push_back(sample_inputs(row, row.shapes, draw)[i]);
    if (mapped >> i & 1) inputs[i] = stack(examples);
  }
  Batched::row = &row, Batched::mapped = mapped;
  Row by_vmap = row, by_loop = row;
  by_vmap.function = Batched::by_vmap, by_loop.function = Batched::by_loop;
  Batched::notes_seeds = true, Batched::by_vmap(inputs), Batched::notes_seeds = false;
  if (const auto& seeds = Batched::seeds; !seeds.empty() && (seeds[0] == seeds[1] || seeds[1] == seeds[2]))
    return "Two examples draw the same numbers. ";
  const Outcome actual = run(by_vmap, map(inputs, [=](const Tensor& x) { return x.to(device); }), order);
  return compare(actual, run(by_loop, inputs, order), kFloat64Tolerance,
                 message("With the inputs {:b} mapped, on {}", mapped, device));
}

bool is_refused(const Row& row) {
  try {
    func::vmap(row.function)(map(sample_inputs(row, row.shapes), [](const Tensor& x) { return x.unsqueeze(0); }));
    return false;
  } catch (const BatchingError&) {
    return true;
  }
}

Fault check_under_vmap(const Row& row, Device device) {
  if (row.shapes.empty() || is_refused(row)) return {};
  const uint64_t all = (uint64_t{1} << row.shapes.size()) - 1;
  Fault fault = compare_with_loop(row, all, device, 1) + compare_with_loop(row, all, device, 2);
  for (uint64_t one = 1; one < all && fault.empty(); one *= 2) {
    fault = compare_with_loop(row, one, device, 1);
    if (device.is_cpu()) fault += compare_with_loop(row, all - one, device, 1) + compare_with_loop(row, one, device, 2);
  }
  return fault;
}

// An outer vmap sees the calls that the rules make, and forward mode those of backward.
Fault check_nested(const Row& row) {
  if (row.shapes.empty() || is_refused(row)) return {};
  const Tensors inputs = sample_inputs(row, row.shapes);
  Seeds observer;
  observer.given = 1;
  Tensors batches, expected;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensors examples;
    for (uint64_t draw = 0; draw < 6; ++draw) examples.push_back(sample_inputs(row, row.shapes, draw)[i]);
    batches.push_back(stack(examples).unflatten(0, {2, 3}));
  }
  for (uint64_t draw = 0; draw < 6; ++draw) expected.push_back(row.function(sample_inputs(row, row.shapes, draw)));
  const Fault fault = compare(func::vmap(func::vmap(row.function))(batches), stack(expected).unflatten(0, {2, 3}),
                              kFloat64Tolerance, "the result of two vmaps");
  if (!fault.empty() || !row.differentiable) return fault;

  const auto gradient = func::grad([&](const Tensors& x) { return row.function(x).sin().sum(); });
  const Tensors direction = sample_inputs(row, row.shapes, 7);
  const Tensors forward = std::get<1>(func::jvp(gradient, inputs, direction));
  const Tensors reverse = std::get<1>(func::vjp(gradient, inputs))(direction);
  const double tolerance = expected[0].scalar_type() == kDouble ? kFloat64Tolerance : kFloat32Tolerance;
  for (size_t i = 0; i < inputs.size(); ++i)
    if (Fault found = compare(forward[i], reverse[i], tolerance, message("the tangent of gradient {}", i));
        !found.empty())
      return found;
  return {};
}

Fault check_forward_mode(const Row& row, Device device) {
  if (!row.differentiable) return {};
  const Transform moved = [=](const Tensor& x) { return x.to(device); };
  const Tensors inputs = map(sample_inputs(row, row.shapes), moved);
  const Tensors tangents = map(sample_inputs(row, row.shapes, 7), moved);
  const Tensors reverse = func::jacrev(row.function, 0, /*chunk_size=*/1)(inputs);
  const auto [value, tangent] = func::jvp(row.function, inputs, tangents);
  Tensor expected = zeros(value.numel(), inputs[0].options());
  for (size_t i = 0; i < inputs.size(); ++i)
    expected += (reverse[i].reshape({value.numel(), inputs[i].numel()}) * tangents[i].reshape({1, -1})).sum(1);
  // A row may ask for a float32 result.
  const double tolerance = value.scalar_type() == kDouble ? kFloat64Tolerance : kFloat32Tolerance;
  Fault fault = compare(value, row.function(inputs), tolerance, "the result in forward mode") +
                compare(tangent, expected.view(value.sizes()), tolerance, "the tangent");
  if (!fault.empty() || !device.is_cpu()) return fault;
  const Tensors batched = func::jacrev(row.function)(inputs), forward = func::jacfwd(row.function)(inputs);
  for (size_t i = 0; i < inputs.size(); ++i)
    fault += compare(batched[i], reverse[i], tolerance, message("jacrev for input {}", i)) +
             compare(forward[i], reverse[i], tolerance, message("jacfwd for input {}", i));
  return fault;
}

}  // namespace

TEST_CASE("vmap agrees with a loop to the second derivative, whichever inputs it maps", "[vmap]") {
  check_each_row([](const Row& row) { return check_under_vmap(row, kCPU); });
}

TEST_CASE("docs/ops.md lists the rows that vmap refuses", "[vmap]") {
  check_each_row([](const Row& row) -> Fault {
    if (row.shapes.empty() || is_refused(row) == is_listed_as_refused(row)) return {};
    return is_refused(row) ? "vmap refuses it, and it is not listed." : "It is listed, and vmap does not refuse it.";
  });
}

TEST_CASE("forward mode and batched Jacobians agree with backward", "[forward_mode]") {
  check_each_row([](const Row& row) { return check_forward_mode(row, kCPU); });
}

TEST_CASE("the transforms nest", "[nested]") { check_each_row(check_nested); }

TEST_CASE("the transforms agree on the simulated accelerator", "[sim_transforms]") {
  const Device sim(kSim, 0);
  check_each_row([=](const Row& row) { return check_under_vmap(row, sim) + check_forward_mode(row, sim); });
}

TEST_CASE("the transforms agree on the GPU", "[.][cuda_transforms]") {
  globalContext().setAllowTF32CuDNN(false);
  const Device gpu(kCUDA, 0);
  check_each_row([=](const Row& row) { return check_under_vmap(row, gpu) + check_forward_mode(row, gpu); });
}

}  // namespace table
