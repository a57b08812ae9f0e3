// A program that loads and unloads a plugin, and has an spdlog of its own.
#include <dlfcn.h>

#include <cstdlib>

#include "pullback/engine/function.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/factories.h"

using namespace pullback;
using autograd::variable_list;

// Stands for another version, whose objects the library's calls would misread.
namespace spdlog {
namespace details {
struct log_msg;
}
struct logger {
  void log_it_(const details::log_msg&, bool, bool);
};
void logger::log_it_(const details::log_msg&, bool, bool) { std::abort(); }
}  // namespace spdlog

struct Double : autograd::Function<Double> {
  static Tensor forward(autograd::AutogradContext*, const Tensor& x) { return 2 * x; }
  static variable_list backward(autograd::AutogradContext*, const variable_list& grads) { return {2 * grads[0]}; }
};

int main(int, char** argv) {
  const Tensor x = ones({}).requires_grad_();
  void* plugin = dlopen(argv[1], RTLD_NOW);
  reinterpret_cast<void (*)(const Tensor&)>(dlsym(plugin, "go_backward"))(x);
  dlclose(plugin);
  Double::apply(x).backward();
  const bool warned_of = !(x * 2).grad().defined();
  return warned_of && x.grad().item<float>() == 5 ? 0 : 1;
}
