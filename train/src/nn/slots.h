#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "pullback/train/nn/module.h"

namespace pullback::nn::detail {

/// One of a module's own parameters or buffers, defined or not.
struct Slot {
  enum class Origin {
    Registered,
    Replaced,  ///< Assigned to its field, in place of another tensor.
    Added,     ///< Assigned to a field that was undefined.
  };

  /// Whether `forward` reads another tensor than the registered one.
  bool is_bypassed() const { return field && field->defined() && !field->is_same(tensor); }

  const std::string& name;
  Tensor& tensor;
  Tensor* field;  ///< Null unless the module shows one.
  bool is_buffer;
  Origin origin;
};

/// A field is a plain Tensor, so nothing runs when it is assigned to. The registry catches up instead: whatever reads
/// it calls `update` first.
class Slots {
 public:
  /// Registers what has been assigned to the fields of `root` and, if `recurse`, of the modules below it.
  static void update(const Module& root, bool recurse = true);
  /// Parameters, then buffers. They are valid until the module registers another.
  static std::vector<Slot> of(const Module& module);
  /// Null if the module shows no such field.
  static Tensor* field(const Module& module, std::string_view name);

 private:
  static void for_each_module(const Module& root, bool recurse, FunctionRef<void(Module&)> visit);
  static void adopt_fields(Module& module, FunctionRef<bool(const Tensor&)> adopts_frozen);
};

/// Gives `tensor` the memory of `data`, and its gradient the same device and dtype.
void move_data(const Tensor& tensor, const Tensor& data, bool non_blocking = false);

}  // namespace pullback::nn::detail
