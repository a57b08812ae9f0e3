#include "gradcheck/subject.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_set>
#include <utility>

#include "pullback/engine/internal/complex_views.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/internal/transforms.h"
#include "pullback/engine/node.h"
#include "pullback/kernels/internal/complex_views.h"

namespace pullback::autograd::checking {
namespace {

// A complex tensor counts as its pairs, whose gradient is its own.
Ref<const Geometry> real_geometry(const Ref<const Geometry>& geometry) {
  return kernels::pairs_of({nullptr, geometry}).geometry;
}

bool same_bits(const Numbers& a, const Numbers& b, Span span) {
  return span.size() == 0 || std::memcmp(&a[span.first], &b[span.first], span.size() * sizeof(double)) == 0;
}

std::string describe_element(const std::string& name, const std::vector<int64_t>& element) {
  return element.empty() ? name : message("{} at {}", name, IntArrayRef(element));
}

}  // namespace

Numbers numbers_of(const Tensor& tensor) {
  if (tensor.numel() == 0) return {};
  const Tensor plain = as_pairs(tensor.detach()).to(kCPU, kDouble).contiguous();
  const double* data = plain.data_ptr<double>();
  return {data, data + plain.numel()};
}

bool same_bits(const Numbers& a, const Numbers& b) {
  return a.size() == b.size() && same_bits(a, b, {0, static_cast<int64_t>(a.size())});
}

Numbers random_direction(int64_t count, uint64_t seed) {
  Numbers direction(count);
  uint64_t state = seed * 0x9E3779B97F4A7C15;
  for (double& number : direction) {
    state = state * 6364136223846793005 + 1442695040888963407;
    const double unit = static_cast<double>(state >> 11) * 0x1p-53;
    number = unit < 0.5 ? unit - 1 : unit;
  }
  return direction;
}

bool within_tolerance(double actual, double expected, const GradcheckOptions& options) {
  return std::isfinite(expected) && std::abs(actual - expected) <= options.atol() + options.rtol() * std::abs(expected);
}

Packing::Packing(const variable_list& tensors, bool (*takes_part)(const Tensor&)) {
  for (const Tensor& tensor : tensors) {
    const bool member = takes_part(tensor);
    geometries_.push_back(member ? raw(tensor).geometry : nullptr);
    starts_.push_back(size() + (member ? tensor.numel() * (tensor.is_complex() ? 2 : 1) : 0));
  }
}

size_t Packing::slot_of(int64_t position) const {
  return std::upper_bound(starts_.begin(), starts_.end(), position) - starts_.begin() - 1;
}

std::vector<int64_t> Packing::element_of(int64_t position) const {
  const size_t slot = slot_of(position);
  std::vector<int64_t> element = real_geometry(geometries_[slot])->sizes().vec();
  position -= starts_[slot];
  for (auto index = element.rbegin(); index != element.rend(); ++index)
    position /= std::exchange(*index, position % *index);
  return element;
}

ScalarType Packing::coarsest_dtype() const {
  for (const auto& geometry : geometries_)
    if (geometry && toRealValueType(geometry->dtype()) != kDouble) return geometry->dtype();
  return kDouble;
}

Numbers Packing::pack(const variable_list& tensors) const {
  PULLBACK_CHECK(tensors.size() == slots(), ValueError, "the function returned {} tensors, and then {}.", slots(),
                 tensors.size());
  Numbers numbers(size());
  for (size_t slot = 0; slot < slots(); ++slot) {
    if (!has(slot) || !tensors[slot].defined()) continue;
    PULLBACK_CHECK(tensors[slot].sizes() == geometries_[slot]->sizes(), ShapeError,
                   "tensor {} changed from {} to {} between nearby points. Choose inputs where its shape is stable.",
                   slot, *geometries_[slot], tensors[slot]);
    const Numbers part = numbers_of(tensors[slot]);
    std::copy(part.begin(), part.end(), numbers.begin() + starts_[slot]);
  }
  return numbers;
}

Tensor Packing::unpack(const Numbers& numbers, size_t slot) const {
  if (!has(slot)) return {};
  const Geometry& geometry = *geometries_[slot];
  const Tensor host = allocate(geometry.sizes(), isComplexType(geometry.dtype()) ? kComplexDouble : kDouble, kCPU);
  std::copy_n(numbers.begin() + starts_[slot], span(slot).size(), static_cast<double*>(host.data_ptr()));
  return host.to(geometry.device(), geometry.dtype());
}

variable_list Packing::unpack(const Numbers& numbers) const {
  variable_list tensors;
  for (size_t slot = 0; slot < slots(); ++slot) tensors.push_back(unpack(numbers, slot));
  return tensors;
}

Subject::Subject(TensorFunction function, variable_list inputs)
    : function_(std::move(function)), inputs_(std::move(inputs)), domain_(inputs_, is_tracked) {
  point_ = domain_.pack(inputs_);
  outputs_ = run();
  range_ = Packing(outputs_, is_differentiable);
  value_ = range_.pack(outputs_);
  for (size_t i = 0; i < inputs_.size(); ++i) input_names_.push_back(message("input {}", i));
  for (size_t i = 0; i < outputs_.size(); ++i) output_names_.push_back(message("output {}", i));
}

Subject Subject::derivative(bool seeds_require_grad) const {
  variable_list arguments = inputs_;
  for (const Tensor& seed : range_.unpack(random_direction(range_.size(), 100 + order_)))
    arguments.push_back(seed.defined() ? seed.requires_grad_(seeds_require_grad) : seed);

  const auto gradients = [function = function_, count = inputs_.size()](const variable_list& all) {
    const variable_list inputs(all.begin(), all.begin() + count), seeds(all.begin() + count, all.end());
    return pull_back(function(inputs), inputs, seeds, /*create_graph=*/true);
  };
  Subject next(gradients, std::move(arguments));
  next.order_ = order_ + 1;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    next.input_names_[i] = input_names_[i];
    next.output_names_[i] = message("the order-{} gradient for {}", order_, input_names_[i]);
  }
  for (size_t i = 0; i < outputs_.size(); ++i)
    next.input_names_[inputs_.size() + i] = "the seed of " + output_names_[i];
  return next;
}

Subject Subject::with_input(size_t slot, Tensor input) const {
  variable_list inputs = inputs_;
  inputs[slot] = std::move(input);
  return Subject(function_, std::move(inputs));
}

bool Subject::has_custom_function() const {
  std::vector<const Node*> waiting;
  std::unordered_set<const Node*> seen;
  for (const Tensor& output : outputs_) waiting.push_back(output.defined() ? output.grad_fn().get() : nullptr);
  while (!waiting.empty()) {
    const Node* node = waiting.back();
    waiting.pop_back();
    if (!node || !seen.insert(node).second) continue;
    if (node->kind() == Node::Kind::Function) return true;
    for (const Edge& edge : node->next_edges()) waiting.push_back(edge.function.get());
  }
  return false;
}

std::string Subject::describe_input(int64_t position) const {
  return describe_element(input_names_[domain_.slot_of(position)], domain_.element_of(position));
}

std::string Subject::describe_output(int64_t position) const {
  return describe_element(output_names_[range_.slot_of(position)], range_.element_of(position));
}

variable_list Subject::run() const {
  const GeneratorGuard same_draws{Generator()};
  return function_(inputs_);
}

variable_list Subject::run_on(const variable_list& values) const {
  variable_list slots;
  std::copy_if(inputs_.begin(), inputs_.end(), std::back_inserter(slots), is_tracked);
  const func::Substitution substitution(slots, values);
  variable_list outputs = run();
  substitution.release(outputs);
  return outputs;
}

// Writes through `data()`, so that the graph of `outputs_` stays usable once the inputs are back.
void Subject::move_inputs(const Numbers& from, const Numbers& to) const {
  for (size_t slot = 0; slot < inputs_.size(); ++slot)
    if (!same_bits(from, to, domain_.span(slot))) inputs_[slot].data().copy_(domain_.unpack(to, slot));
}

Numbers Subject::evaluate(const Numbers& at) const {
  move_inputs(point_, at);
  try {
    Numbers result = range_.pack(run());
    move_inputs(at, point_);
    return result;
  } catch (...) {
    move_inputs(at, point_);
    throw;
  }
}

Numbers Subject::pull(const Numbers& seed, bool create_graph) const {
  return domain_.pack(pull_back(outputs_, inputs_, range_.unpack(seed), create_graph));
}

}  // namespace pullback::autograd::checking
