#include "pullback/train/nn/functional_call.h"

#include "pullback/engine/internal/transforms.h"

namespace pullback::func {
namespace {

variable_list slots_named(const nn::Module& module, const std::vector<std::string>& names) {
  const auto parameters = module.named_parameters(), buffers = module.named_buffers();
  variable_list slots;
  for (const std::string& name : names) {
    const Tensor* slot = parameters.contains(name) ? parameters.find(name) : buffers.find(name);
    PULLBACK_CHECK(slot, ValueError, "{} has no parameter or buffer \"{}\". Take the names from named_parameters().",
                   module.name(), name);
    slots.push_back(*slot);
  }
  return slots;
}

}  // namespace

variable_list detail::call_with(const nn::Module& module, const std::vector<std::string>* names,
                                const variable_list& values, FunctionRef<variable_list()> forward) {
  const SiteScope site({"functional_call", __builtin_return_address(0)});
  const variable_list slots = names ? slots_named(module, *names) : module.parameters();
  PULLBACK_CHECK(slots.size() == values.size(), ValueError, "{} has {} parameters, but there are {} tensors.",
                 module.name(), slots.size(), values.size());
  PULLBACK_OP("functional_call", on_any_device(slots), on_any_device(values));
  for (size_t i = 0; i < slots.size(); ++i)
    PULLBACK_CHECK(slots[i].sizes() == values[i].sizes(), ShapeError, "{} is {}, and cannot be replaced by {}.",
                   names ? (*names)[i] : message("parameter {}", i), slots[i], values[i]);

  const Substitution substitution(slots, values);
  const SiteScope users_own_sites;
  variable_list results = forward();
  substitution.release(results);
  return results;
}

}  // namespace pullback::func
