#pragma once

#include <functional>
#include <string>
#include <vector>

#include "pullback/train/nn/module.h"

namespace pullback::nn::detail {

/// A field that was a parameter, and that a pre-hook now computes from other tensors of its module. It refers to those
/// by name alone, so it serves a clone as it stands.
struct ComputedField {
  struct Source {
    std::string name;
    Tensor tensor;
    bool is_buffer = false;
  };
  /// `trains` is true in a call of a module that is in training mode.
  using Formula = std::function<Tensor(TensorList sources, bool trains)>;

  /// The parameter of that name. Throws unless it can become a computed field.
  static Tensor parameter_of(Module& module, const std::string& name);
  /// Registers the sources in the parameter's place. `kind` is for messages, and for `remove`.
  static void add(Module& module, const char* kind, const std::string& name, const std::vector<Source>& sources,
                  Formula formula);
  /// Makes the field's value a parameter again.
  static void remove(Module& module, const char* kind, const std::string& name);

  /// Computes the module's fields, outside a call of it or for one.
  static void refresh(Module& module, bool is_called);
  /// Gives a clone, whose `reset` has registered the plain parameters, places for the sources instead.
  static void prepare_clone(const Module& original, Module& copy);

  Tensor compute(const Module& module, bool trains) const;

  std::string kind, name;
  std::vector<std::string> parameters, buffers;
  Formula formula;
  unsigned hook = 0;
};

}  // namespace pullback::nn::detail
