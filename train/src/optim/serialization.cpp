// An optimizer is saved as PyTorch's state_dict is: `param_groups.G` holds a group's options and, in `params`, the
// numbers of its parameters; `state.N` holds the state of parameter N.

#include <numeric>

#include "io/entries.h"
#include "pullback/engine/internal/op.h"
#include "pullback/train/optim/optimizer.h"

namespace pullback::optim {
namespace {

using serialize::InputArchive;
using serialize::OutputArchive;

struct SavedGroup {
  InputArchive options;
  std::vector<std::string> parameter_ids;
};

// libtorch names parameters by the addresses that they had.
SavedGroup read_libtorch_group(InputArchive group) {
  SavedGroup saved{group.nested("options"), {}};
  size_t count = 0;
  group.read({{"params/size", count}});
  for (size_t i = 0; i < count; ++i)
    group.read({{message("params/{}", i).c_str(), saved.parameter_ids.emplace_back()}});
  return saved;
}

SavedGroup read_group(InputArchive group) {
  std::vector<int64_t> numbers;
  bool maximizes = false;
  group.read({{"params", numbers}, serialize::Field::optional("maximize", maximizes)});
  if (maximizes) group.file().source->refuse("holds an optimizer with maximize=True, which has no counterpart here.");
  SavedGroup saved{std::move(group), {}};
  for (const int64_t number : numbers) saved.parameter_ids.push_back(std::to_string(number));
  return saved;
}

std::vector<SavedGroup> read_groups(InputArchive& archive) {
  InputArchive all, group;
  if (!archive.try_read("param_groups", all))
    archive.file().source->refuse(
        "has no optimizer's \"{}param_groups\". {} If it is under a name, pass serialize::LoadOptions().prefix(name).",
        archive.prefix(), archive.file().summary());
  std::vector<SavedGroup> groups;
  while (all.try_read(message("param_groups/{}", groups.size()), group))
    groups.push_back(read_libtorch_group(std::move(group)));
  while (all.try_read(std::to_string(groups.size()), group)) groups.push_back(read_group(std::move(group)));
  return groups;
}

void move_to(Device device, OptimizerParamState& state) {
  for (const serialize::Field& field : state.fields())
    if (auto* tensor = static_cast<Tensor*>(field.variable);
        field.type == &serialize::field_type<Tensor>() && tensor->defined())
      *tensor = tensor->detach().to(device);
}

}  // namespace

std::unique_ptr<OptimizerParamState> Optimizer::make_state() const { return nullptr; }

std::string Optimizer::misfit(OptimizerParamState& state, const Tensor& parameter) const {
  for (const serialize::Field& field : state.fields()) {
    if (field.type == &serialize::field_type<Tensor>()) {
      const Tensor& tensor = *static_cast<Tensor*>(field.variable);
      if (tensor.defined() && tensor.sizes() != parameter.sizes()) return message("its {} is {}", field.name, tensor);
    } else if (field.type == &serialize::field_type<int64_t>() && field.name == std::string_view("step")) {
      const int64_t step = *static_cast<int64_t*>(field.variable);
      if (step < 0 || step == INT64_MAX) return message("its step is {}", step);
    }
  }
  return "";
}

void Optimizer::save(OutputArchive& archive) const {
  PULLBACK_OP("save");
  OutputArchive groups, states;
  int64_t number = 0;
  for (size_t g = 0; g < param_groups_.size(); ++g) {
    std::vector<int64_t> numbers(param_groups_[g].params().size());
    std::iota(numbers.begin(), numbers.end(), number);
    OutputArchive group;
    param_groups_[g].options().serialize(group);
    group.write({{"params", numbers}});
    groups.write(std::to_string(g), group);
    for (const Tensor& parameter : param_groups_[g].params()) {
      OutputArchive state;
      if (const auto found = state_.find(parameter.unsafeGetTensorImpl()); found != state_.end() && found->second)
        found->second->serialize(state);
      if (state.entries().any_under("")) states.write(std::to_string(number), state);
      ++number;
    }
  }
  archive.write("param_groups", groups);
  archive.write("state", states);
}

void Optimizer::load(InputArchive& archive) {
  PULLBACK_OP("load");
  const serialize::detail::Source& file = *archive.file().source;
  std::vector<SavedGroup> saved = read_groups(archive);
  if (saved.size() != param_groups_.size())
    file.refuse("has {} groups of parameters, but the optimizer has {}.", saved.size(), param_groups_.size());

  std::vector<std::unique_ptr<OptimizerOptions>> options;
  StateMap states;
  std::string misfits;
  size_t misfit_count = 0;
  for (size_t g = 0; g < saved.size(); ++g) {
    const std::vector<Tensor>& parameters = param_groups_[g].params();
    if (saved[g].parameter_ids.size() != parameters.size())
      file.refuse("has {} parameters in group {}, but the optimizer has {}.", saved[g].parameter_ids.size(), g,
                  parameters.size());
    options.push_back(param_groups_[g].options().clone());
    options.back()->serialize(saved[g].options);
    options.back()->validate();
    for (size_t i = 0; i < parameters.size(); ++i) {
      InputArchive entries;
      if (!archive.try_read("state." + saved[g].parameter_ids[i], entries) ||
          !archive.file().entries.any_under(entries.prefix()))
        continue;
      std::unique_ptr<OptimizerParamState> state = make_state();
      PULLBACK_CHECK(state, NotImplementedError, "to load its state, an optimizer must override make_state or load.");
      state->serialize(entries);
      if (const std::string problem = misfit(*state, parameters[i]); !problem.empty() && misfit_count++ < 20)
        misfits += message("\n  parameter {} of group {} is {}, but {}", i, g, parameters[i], problem);
      move_to(parameters[i].device(), *state);
      states[parameters[i].unsafeGetTensorImpl()] = std::move(state);
    }
  }
  if (misfit_count > 0)
    file.refuse("holds the state of other parameters, so nothing was loaded. {} do not fit:{}", misfit_count, misfits);

  for (size_t g = 0; g < saved.size(); ++g) param_groups_[g].set_options(std::move(options[g]));
  state_ = std::move(states);
}

}  // namespace pullback::optim
