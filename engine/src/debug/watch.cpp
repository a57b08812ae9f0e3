#include "watch.h"

namespace pullback::watch {

constinit std::atomic<int> watchers{0};

OpWatch* begin_op(ArrayRef<Operands>) { return nullptr; }
void end_op(OpWatch*) noexcept {}
void made(const Tensor&) {}
void writing(const Tensor&) {}
void recorded(autograd::Node&) {}
void begin_backward(TensorList, TensorList, bool) {}
void begin_step(autograd::Node&) {}
void end_step(autograd::Node&, TensorList, TensorList) {}
void fail_step(autograd::Node&) noexcept {}
std::string why_no_history(const Tensor&) { return ""; }
std::string why_unused(TensorList, const Tensor&) { return ""; }

}  // namespace pullback::watch
