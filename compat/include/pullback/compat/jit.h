#pragma once

/// \file
/// `torch::jit`: its values and pickles, and one message for a program that uses TorchScript itself.

#include <string>
#include <vector>

#include "pullback/train/io/pickle.h"

namespace torch::jit {

using ::pullback::IValue;
using ::pullback::pickle_load;
using ::pullback::pickle_save;
using Stack = std::vector<IValue>;

/// The compiler checks the destructor once, however often it is used. The other members keep it from adding other
/// errors.
template <bool kIsSupported = false>
struct TorchScript {
  struct Named {
    std::string name;
    ::pullback::Tensor value;
  };

  TorchScript(...);
  ~TorchScript() {
    static_assert(kIsSupported,
                  "pullback does not run TorchScript (torch::jit). Write the network as a torch::nn::Module, and load "
                  "the same file's weights with torch::load(module, path). See docs/porting.md.");
  }
  IValue forward(Stack inputs);
  IValue operator()(Stack inputs);
  IValue run_method(const std::string& name, auto&&... inputs);
  TorchScript get_method(const std::string& name) const;
  IValue attr(const std::string& name) const;
  bool hasattr(const std::string& name) const;
  std::vector<::pullback::Tensor> parameters(bool recurse = true) const;
  std::vector<::pullback::Tensor> buffers(bool recurse = true) const;
  std::vector<Named> named_parameters(bool recurse = true) const;
  std::vector<Named> named_buffers(bool recurse = true) const;
  std::vector<TorchScript> children() const;
  void to(auto&&... where);
  void train(bool on = true);
  void eval();
  bool is_training() const;
  void save(auto&&... where) const;
  TorchScript clone() const;
  TorchScript* operator->();
};

using Module = TorchScript<>;
using Method = Module;
namespace script {
using jit::Method;
using jit::Module;
}  // namespace script

Module load(auto&&... source);
Module compile(auto&&... source);
Module freeze(auto&&... module);
Module optimize_for_inference(auto&&... module);

}  // namespace torch::jit
