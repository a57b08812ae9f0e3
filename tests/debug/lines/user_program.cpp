// Built at several optimisation levels and by several compilers. It fails unless each message names its own line.
// With the argument "stripped" it expects binary+offset instead, and one hint.

#include <cstdio>
#include <string>

#include "debug/lines.h"
#include "pullback/engine/anomaly.h"
#include "pullback/engine/function.h"
#include "pullback/ops/factories.h"

using pullback::Tensor;
namespace autograd = pullback::autograd;

namespace {

bool stripped = false;
int failures = 0;

template <class Action>
void expect(Action action, std::initializer_list<std::string> lines) {
  std::string text = "no error";
  try {
    action();
  } catch (const pullback::Error& error) {
    text = error.what();
  }
  const size_t hint = text.find("with -g");
  bool right = stripped ? text.find("+0x") != text.npos && hint != text.npos && hint == text.rfind("with -g")
                        : hint == text.npos;
  for (const std::string& line : lines) right = right && (text.find(line) != text.npos) != stripped;
  if (!right) std::printf("expected %s in: %s\n", lines.begin()->c_str(), text.c_str());
  failures += !right;
}

// clang-format off
// The same code twice, each ending in a call.
AT(twin, [[gnu::noinline]] Tensor square_root(const Tensor& x) { return x.sqrt(); });
AT(other_twin, [[gnu::noinline]] Tensor same_square_root(const Tensor& x) { return x.sqrt(); });
AT(inlined, inline Tensor logarithm(const Tensor& x) { return x.log(); });
// clang-format on

struct Forgetful : autograd::Function<Forgetful> {
  static Tensor forward(autograd::AutogradContext*, const Tensor& x) { return x.clone(); }
  static autograd::variable_list backward(autograd::AutogradContext*, const autograd::variable_list&) { return {}; }
};

}  // namespace

int main(int argc, char** argv) {
  stripped = argc > 1 && std::string(argv[1]) == "stripped";
  const Tensor x = pullback::full({2, 3}, -1.0).requires_grad_();
  expect([&] { x.mm(x); }, {HERE});
  expect([&] { x.item<float>(); }, {HERE});
  expect([&] { std::printf("%d", static_cast<int>(x.size(5))); }, {HERE});
  expect([&] { std::printf("%d", Tensor().device().index()); }, {HERE});

  AT(used, const Tensor y = x.exp());
  AT(written, y.add_(1));
  expect([&] { y.sum().backward(); }, {used, written, HERE});
  AT(applied, const Tensor z = Forgetful::apply(x));
  expect([&] { z.sum().backward(); }, {applied});

  const autograd::DetectAnomalyGuard anomalies;
  for (int repeat = 0; repeat < 2; ++repeat) {
    expect([&] { square_root(x).sum().backward(); }, {twin, "from " HERE});
    expect([&] { same_square_root(x).sum().backward(); }, {other_twin, "from " HERE});
    expect([&] { logarithm(x).sum().backward(); }, {inlined, "from " HERE});
  }
  return failures;
}
