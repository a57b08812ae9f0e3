#include <sstream>

#include "pullback/pullback.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;
using optim::swa_utils::AveragedModel;
using optim::swa_utils::AveragedWeightsGuard;

namespace {

struct Uncloneable : nn::Module {
  explicit Uncloneable(int64_t size = 1) : table(register_parameter("table", ones({size}))) {}
  Tensor table;
};

}  // namespace

TEST_CASE("the guard lends a model the average, and gives its own weights back") {
  Uncloneable model;
  AveragedModel average(model, 0.75);
  average.update_parameters(model);
  model.table.data().fill_(5);
  average.update_parameters(model);
  {
    const AveragedWeightsGuard averaged(average, model);
    CHECK(holds(model.table, {2}));
  }
  CHECK((holds(model.table, {5}) && model.table.requires_grad() && average.n_averaged() == 2));
}

TEST_CASE("the average of 16-bit weights moves by less than their precision, on any device") {
  Uncloneable model, wide;
  model.to(kBFloat16);
  AveragedModel average(model, 0.999);
  average.update_parameters(model);
  model.to(Device("sim"));
  model.table.data().fill_(2);
  for (int step = 0; step < 100; ++step) average.update_parameters(model);
  average.copy_to(wide);
  CHECK(holds(wide.table, {2 - std::pow(0.999, 100)}, 1e-5));
}

TEST_CASE("an average refuses another model and another model's file") {
  Uncloneable model, larger(2);
  AveragedModel average(model), other(larger);
  CHECK_REFUSED(AveragedModel(model, 1.5), ValueError, "decay", "1.5");
  CHECK_REFUSED(average.update_parameters(larger), ShapeError, "'table'", "[2]");
  CHECK_REFUSED(average.copy_to(nn::Linear(1, 1)), ShapeError, "'table'");
  other.update_parameters(larger);
  std::stringstream file;
  save(other, file);
  CHECK_REFUSED(load(average, file), FileError, "'table'", "[2]");
  model.register_buffer("more", ones({1}));
  CHECK_REFUSED(average.update_parameters(model), ValueError, "2 tensors");
  CHECK(average.n_averaged() == 0);
}
