#include "tape/fusion.h"

#include <algorithm>
#include <numeric>

#include "pullback/kernels/internal/basic.h"

namespace pullback::kernels {
namespace {

// Shorter rows and smaller planes would cost every call of a group more than fusing saves.
constexpr int64_t kMinRow = 8, kMinPlane = 256;
// Up to here even unrelated calls gain from sharing a loop, and their memory does not count.
constexpr int64_t kSmallTensor = 1024;
constexpr size_t kMaxViewsOfBuffer = 64;

Dims strides_along(const View& out, const View& view) {
  Dims strides;
  for (int64_t dim = 0, own = view.dim() - out.dim(); dim < out.dim(); ++dim, ++own)
    if (out.size(dim) != 1) strides.push_back(own < 0 || view.size(own) == 1 ? 0 : view.stride(own));
  return strides;
}

FusedGroup::Value value_of(const ElementwiseCall::Operand& operand) {
  const Tape::Access& access = *operand.access;
  const bool written = access.role != Role::Read;
  return {access.buffer, access.offset, access.view->dtype(), operand.strides, written, written};
}

bool is_same_view(const FusedGroup::Value& a, const FusedGroup::Value& b) {
  return a.offset == b.offset && a.dtype == b.dtype && a.strides == b.strides;
}

bool lie_apart(const FusedGroup::Value& a, const FusedGroup::Value& b, IntArrayRef sizes) {
  const auto end_of = [&](const FusedGroup::Value& value) {
    int64_t last = 0;
    for (size_t dim = 0; dim < sizes.size(); ++dim) last += (sizes[dim] - 1) * value.strides[dim];
    return value.offset + (last + 1) * static_cast<int64_t>(elementSize(value.dtype));
  };
  if (end_of(a) <= b.offset || end_of(b) <= a.offset) return true;
  // Two bands of columns of one matrix, as `chunk` makes them.
  if (sizes.size() != 2 || a.dtype != b.dtype || a.strides != b.strides || a.strides[1] != 1 || a.strides[0] == 0)
    return false;
  const auto width = static_cast<int64_t>(elementSize(a.dtype));
  const int64_t pitch = a.strides[0] * width, gap = std::abs(a.offset - b.offset) % pitch;
  return gap >= sizes[1] * width && pitch - gap >= sizes[1] * width;
}

}  // namespace

std::optional<ElementwiseCall> ElementwiseCall::of(const Tape& tape, uint32_t number) {
  const Tape::Entry& entry = tape.entries[number];
  if (entry.is_barrier || entry.accesses.empty()) return std::nullopt;
  const View& out = *entry.accesses[0].view;
  if (!out.device().is_cpu() || out.numel() == 0 || out.geometry->repeats_elements()) return std::nullopt;

  ElementwiseCall call{number, nullptr, out.dtype(), {}, {}};
  for (const int64_t size : out.sizes())
    if (size != 1) call.sizes.push_back(size);
  const Tape::Access* next = entry.accesses.data();
  const auto add_view = [&] { call.operands.push_back({next, strides_along(out, *next->view), {}}), ++next; };
  const auto add_inputs = [&](const Functor& functor, ScalarType dtype, ArrayRef<Input> inputs) {
    call.functor = &functor, call.dtype = loop_dtype(functor, dtype, out, inputs);
    for (const Input& input : inputs) input.view ? add_view() : call.operands.push_back({nullptr, {}, input.number});
  };
  add_view();
  if (const auto* mapped = entry.call->arguments_of(map))
    add_inputs(std::get<0>(*mapped), std::get<1>(*mapped), std::get<3>(*mapped));
  else if (const auto* dense = entry.call->arguments_of(map_dense))
    add_inputs(std::get<0>(*dense), out.dtype(), std::get<2>(*dense));
  else if (const auto* filled = entry.call->arguments_of(fill))
    call.operands.push_back({nullptr, {}, std::get<1>(*filled)});
  else if (entry.call->arguments_of(copy))
    add_view();
  else
    return std::nullopt;
  return call;
}

int64_t FusedGroup::numel() const {
  return std::accumulate(calls[0].sizes.begin(), calls[0].sizes.end(), int64_t{1}, std::multiplies());
}

bool FusedGroup::try_add(const ElementwiseCall& call) {
  const Dims& sizes = call.sizes;
  if (calls.empty()) {
    order.resize(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int64_t dim) { return call.operands[0].strides[dim]; });
  } else if (sizes != calls[0].sizes) {
    return false;
  }

  uint64_t with_call = breaks;
  bool is_related = calls.empty() || numel() <= kSmallTensor;
  for (const ElementwiseCall::Operand& operand : call.operands) {
    if (!operand.access) continue;
    const Value value = value_of(operand);
    if (!order.empty() && value.strides[order[0]] > 1) return false;
    for (size_t i = 1; i < order.size(); ++i)
      with_call |= uint64_t{value.strides[order[i]] != value.strides[order[i - 1]] * sizes[order[i - 1]]} << i;
    const auto known = values_by_buffer.find(value.buffer);
    if (known == values_by_buffer.end()) continue;
    if (known->second.size() == kMaxViewsOfBuffer) return false;
    is_related = true;
    for (const uint32_t number : known->second) {
      const Value& other = values[number];
      if ((value.is_written || other.is_written) && !is_same_view(value, other) && !lie_apart(value, other, sizes))
        return false;
    }
  }
  int64_t spans[3] = {1, 1, 1};  // Of a row, of the rows of a plane, and of the planes.
  for (size_t i = 0, span = 0; i < order.size(); ++i)
    spans[span = std::min<size_t>(span + (with_call >> i & 1), 2)] *= sizes[order[i]];
  if (!is_related || (spans[1] > 1 && spans[0] < kMinRow) || (spans[2] > 1 && spans[0] * spans[1] < kMinPlane))
    return false;

  breaks = with_call;
  std::vector<uint32_t>& numbers = values_of_calls.emplace_back(call.operands.size(), kNumber);
  // The result comes last, so that a value which the call reads and writes does not start written.
  for (size_t i = call.operands.size(); i-- > 0;) {
    if (!call.operands[i].access) continue;
    const Value value = value_of(call.operands[i]);
    std::vector<uint32_t>& known = values_by_buffer[value.buffer];
    const auto same = std::ranges::find_if(known, [&](uint32_t number) { return is_same_view(values[number], value); });
    numbers[i] = same != known.end() ? *same : known.emplace_back(values.size());
    if (numbers[i] == values.size()) values.push_back(value);
    Value& used = values[numbers[i]];
    used.is_written |= value.is_written, ++used.uses, used.last_call = calls.size();
  }
  calls.push_back(call);
  return true;
}

bool FusedGroup::must_precede(const Tape::Entry& entry) const {
  return std::ranges::any_of(entry.accesses, [&](const Tape::Access& access) {
    const auto known = values_by_buffer.find(access.buffer);
    if (known == values_by_buffer.end()) return false;
    return access.role != Role::Read ||
           std::ranges::any_of(known->second, [&](uint32_t number) { return values[number].is_written; });
  });
}

}  // namespace pullback::kernels
