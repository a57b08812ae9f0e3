// What a row's kernel calls say of themselves is all that happens, so that they can be recorded and run again.

#include <map>
#include <regex>

#include "ops/table/harness.h"
#include "pullback/allocator/storage.h"
#include "pullback/engine/autograd.h"
#include "pullback/engine/capture.h"
#include "pullback/engine/internal/op.h"
#include "pullback/kernels/internal/dispatch.h"
#include "pullback/ops/checkpoint.h"
#include "support/standard_error.h"

namespace table {
namespace {

using namespace pullback;
using kernels::Role;

class RoleChecker final : public kernels::KernelObserver {
 public:
  explicit RoleChecker(const Tensors& inputs) {
    for (const Tensor& input : inputs) note_written(input.storage());
  }

  void observe(const kernels::KernelCall& call, FunctionRef<void()> run) override {
    for (const auto& [view, role] : call.operands) {
      if (view->numel() == 0 || (!view->storage && role == Role::Read)) continue;
      if (!view->storage || !lies_in_storage(*view))
        fault += message("An operand of {} does not know its storage. ", call.name);
      else if (role != Role::Written)
        check_accounted_for(*view->storage, call.name);
    }
    run();
    for (const auto& [view, role] : call.operands)
      if (view->storage && role != Role::Read) note_written(*view->storage);
    for (const auto& [view, role] : call.operands)
      if (view->storage && view->numel() > 0) check_accounted_for(*view->storage, call.name);
  }

  void check_accounted_for(const Storage& storage, const char* reader) {
    if (const char* op = storage.last_write().op; op && op == std::string("empty")) return;  // The row's own indices.
    const auto known = contents_.find(&storage);
    if (known == contents_.end() || known->second.bytes != bytes_of(storage))
      fault += message("{} meets values that no call has said that it wrote. ", reader);
  }

  Fault fault;

 private:
  struct Contents {
    Ref<Storage> storage;  // Held, so that its address is not used again.
    std::string bytes;
  };

  static std::string bytes_of(const Storage& storage) { return {static_cast<char*>(storage.data()), storage.nbytes()}; }

  static bool lies_in_storage(const StridedView& view) {
    const char* start = static_cast<char*>(view.storage->data());
    return view.as<char>() >= start &&
           view.as<char>() + view.geometry->span() * elementSize(view.dtype()) <= start + view.storage->nbytes();
  }

  void note_written(Storage& storage) { contents_[&storage] = {Ref(&storage), bytes_of(storage)}; }

  std::map<const Storage*, Contents> contents_;
};

/// The result and two orders of gradients, with no read on the host beside the row's own.
Tensors to_second_order(const Row& row, Tensors inputs) {
  for (Tensor& input : inputs) input = input.detach().requires_grad_(row.differentiable);
  Tensors all{row.function(inputs)};
  for (size_t order = 0, first = 0; order < 2; ++order) {
    Tensors terms;
    for (; first < all.size(); ++first)
      if (all[first].requires_grad()) terms.push_back(all[first].sin().sum());
    if (terms.empty()) break;
    for (const Tensor& gradient : autograd::grad(terms, inputs, {}, true, true, true)) all.push_back(gradient);
  }
  return map(all, [](const Tensor& t) { return t.defined() ? t.detach() : t; });
}

}  // namespace

TEST_CASE("every value comes from a kernel call that declared its write", "[roles]") {
  check_each_row([](const Row& row) {
    const Tensors inputs = sample_inputs(row, row.shapes);
    RoleChecker checker(inputs);
    const Tensor result =
        row.function(map(inputs, [&](const Tensor& x) { return x.requires_grad_(row.differentiable); }));
    checker.check_accounted_for(result.storage(), "The result");
    if (row.differentiable) result.sum().backward();
    for (const Tensor& input : inputs)
      if (input.grad().defined()) checker.check_accounted_for(input.grad().storage(), "A gradient");
    return checker.fault;
  });
}

TEST_CASE("a captured row gives the same bits, on other values than it was recorded with", "[capture]") {
  // These read values on the host. The random rows seed the generator, and tests/engine has their draws.
  const std::regex just_run(
      "index/mask|index_fill|masked_s.*|nonzero|repeat_interleave/counts|embedding_bag.*|_?unique.*|bincount|hist.*|"
      ".*/packed|pdist|linalg_(det|matrix_exp|lstsq.*)|multilabel_margin_loss|ctc_loss.*|prod.*|cov/weighted|gcd|lcm");
  check_each_row([&](const Row& row) {
    const auto function = [&](const Tensors& inputs) { return to_second_order(row, inputs); };
    const auto captured = capture(function);
    const testing::StandardError warnings;
    Fault fault;
    Tensors inputs;
    for (uint64_t draw = 0; draw < 7 && fault.empty(); ++draw) {
      inputs = map(sample_inputs(row, row.shapes, draw % 3), cast_to(kFloat));
      const Tensors actual = captured(inputs), expected = function(inputs);
      for (size_t i = 0; i < expected.size(); ++i) fault += compare(actual[i], expected[i], 0, "Captured");
    }
    const std::string report = captured.report();
    if (testing::mentions(report, {"of which 0 were"}) && !testing::mentions(report, {"seeds"}) &&
        !std::regex_match(row.name, just_run))
      fault += report;
    return fault;
  });
}

TEST_CASE("a row runs again in a checkpoint to the same bits", "[checkpoint]") {
  check_each_row([](const Row& row) {
    static const Row* inner;
    inner = &row;
    Row checkpointed = row;
    checkpointed.function = OF(checkpoint([](const Tensors& y) { return Tensors{inner->function(y)}; }, x)[0]);
    const Tensors inputs = map(sample_inputs(row, row.shapes), cast_to(kFloat));
    return compare(run(checkpointed, inputs, 2), run(row, inputs, 2), 0, "In a checkpoint");
  });
}

}  // namespace table
