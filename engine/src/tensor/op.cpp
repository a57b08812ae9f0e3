#include "pullback/engine/internal/op.h"

#include "debug/op_facts.h"
#include "pullback/engine/internal/sparse.h"
#include "pullback/engine/internal/tracer.h"

namespace pullback {
namespace {

bool may_stay_on_cpu(const Tensor& tensor, Operands::Rule rule) {
  return tensor.is_cpu() &&
         (rule == Operands::kCpuAllowed || (rule == Operands::kCpuScalarAllowed && tensor.dim() == 0));
}

[[noreturn]] void throw_mixed_devices(ArrayRef<Operands> arguments) {
  constexpr int kMaxListed = 8;
  std::string list;
  int count = 0;
  Device target = kCPU;
  for (const Operands& operands : arguments)
    for (const Tensor& tensor : operands.tensors) {
      if (!tensor.defined()) continue;
      const bool new_target = target.is_cpu() && !tensor.is_cpu();
      if (new_target) target = tensor.device();
      if (++count <= kMaxListed || tensor.device() != target || new_target)
        if (list.size() < 1000)
          list +=
              message("{}{} {} on {}", count > 1 ? ", " : "", tensor.scalar_type(), tensor.sizes(), tensor.device());
    }
  fail<DeviceError>(
      "the operands are on different devices: {}. Move them to one, as in `x = x.to(\"{}\")`; a module moves with "
      "`model->to(device)`.",
      list, target);
}

}  // namespace

std::string describe(const Tensor& tensor) { return tensor.defined() ? describe(tensor.geometry()) : "undefined"; }

void refuse_complex(ScalarType dtype) {
  fail<TypeError>("it has no form for complex numbers, such as {}. Take abs, real, imag or view_as_real first.", dtype);
}

void OpScope::inspect(const char* name, std::initializer_list<Operands> arguments) {
  std::optional<Device> device;
  int position = 0;
  for (const auto& [tensors, rule] : arguments)
    for (const Tensor& tensor : tensors) {
      ++position;
      PULLBACK_CHECK(tensor.defined() || rule == Operands::kOptional, TypeError,
                     "tensor argument {} is undefined. A default-made Tensor is, and so is a grad() that backward has "
                     "not filled or that zero_grad has cleared: test with defined().",
                     position);
      if (tensor.is_complex() && !debug::OpFacts(name).has(OpNotes::kTakesComplex))
        refuse_complex(tensor.scalar_type());
      if (!tensor.defined() || rule == Operands::kAnyDevice || may_stay_on_cpu(tensor, rule)) continue;
      if (device && *device != tensor.device()) throw_mixed_devices(arguments);
      device = tensor.device();
    }
  for (const Operands& operands : arguments)
    for (const Tensor& tensor : operands.tensors) sparse::ensure_dense(tensor);
  tell_tracers([&](Tracer& tracer) { tracer.note_op(arguments, !naming_.outer.op); });
  if (watch::active() && !naming_.outer.op) watch_ = watch::begin_op(arguments);
}

}  // namespace pullback
