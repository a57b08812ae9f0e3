#pragma once

#include <typeinfo>
#include <vector>

#include "pullback/engine/internal/op.h"
#include "pullback/train/optim/optimizer.h"

/// `PULLBACK_OP` for the checks in a base class's constructor: it goes before a comma in one of that one's arguments.
#define PULLBACK_CONSTRUCTING(name) ::pullback::OpScope(name, __builtin_return_address(0))

namespace pullback::optim {

inline void check_not_negative(const char* name, double value) {
  PULLBACK_CHECK(value >= 0, ValueError, "{} must be zero or more, not {}.", name, value);
}

/// For a schedule's count of steps. A negative int that became unsigned is refused too.
inline void check_length(const char* name, unsigned steps, int least) {
  PULLBACK_CHECK(static_cast<int>(steps) >= least, ValueError, "{} must be at least {}, not {}.", name, least,
                 static_cast<int>(steps));
}

[[noreturn]] void throw_foreign(const OptimizerRecord& found, const std::type_info& wanted);

/// Options and state can be replaced through the optimizer's accessors, so their type is checked where they are used.
template <class Wanted>
Wanted& downcast(OptimizerRecord& record) {
  auto* typed = dynamic_cast<Wanted*>(&record);
  if (!typed) throw_foreign(record, typeid(Wanted));
  return *typed;
}

/// A parameter that has a gradient. The handle keeps the gradient alive if another thread clears it.
struct Trained {
  const Tensor& parameter;
  Tensor gradient;
  OptimizerParamGroup& group;
};

/// Lists each such parameter once, in order.
std::vector<Trained> trained_by(Optimizer& optimizer);

/// Checks every gradient against its parameter, and warns if there is none or the loop has gone wrong.
void check_gradients(const Optimizer& optimizer, const std::vector<Trained>& trained);

/// Runs the user's closure with recording on. An empty one gives an undefined tensor.
Tensor evaluate(const Optimizer::LossClosure& closure);

}  // namespace pullback::optim
