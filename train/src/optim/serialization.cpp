// An optimizer is saved as PyTorch's state_dict is: `param_groups.G` holds a group's options and, in `params`, the
// numbers of its parameters; `state.N` holds the state of parameter N.

#include <algorithm>
#include <numeric>

#include "io/entries.h"
#include "optim/scheduled_rates.h"
#include "optim/slots.h"
#include "pullback/core/internal/type_name.h"
#include "pullback/engine/internal/op.h"
#include "pullback/train/optim/lbfgs.h"

namespace pullback::optim {
namespace {

using serialize::InputArchive;
using serialize::OutputArchive;
using serialize::detail::Entry;
using serialize::detail::in_quotes;
using serialize::detail::Kind;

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
  group.read({{"params", numbers}});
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

// Entries on which no step depends: labels, how PyTorch computes, what its schedules note, and what TorchScript gives
// every object. `al` is LBFGS's scratch list.
constexpr std::string_view kInertOptions[] = {
    "params",     "param_names", "name",   "group_name", "foreach",  "fused",         "capturable",   "differentiable",
    "initial_lr", "max_lr",      "min_lr", "swa_lr",     "lr_scale", "base_momentum", "max_momentum", "training"};
constexpr std::string_view kInertState[] = {"al", "training"};

// An option that is not known here changes nothing while it is off, but for those that switch off what Adam does.
bool is_default(std::string_view name, const serialize::detail::Value& value) {
  const bool is_off = (value.kind == Kind::Bool || value.kind == Kind::Int)
                          ? value.integer == 0
                          : value.kind == Kind::Real && value.real == 0;
  return name == "correct_bias" || name == "bias_correction" ? !is_off : is_off;
}

// Loads the record, and refuses whatever it has left unread that could change a step.
void read_whole(OptimizerRecord& record, InputArchive& archive, ArrayRef<std::string_view> inert) {
  serialize::detail::OpenFile& file = archive.file();
  const std::vector<Entry*> entries = file.entries.under(archive.prefix());
  for (Entry* entry : entries) entry->used = false;
  try {
    record.serialize(archive);
  } catch (const FileError&) {
    for (const serialize::Field& field : record.fields())
      if (const std::string key = archive.prefix() + field.name; field.required && !file.entries.find(key))
        file.source->refuse("holds another kind of optimizer: it has no {}, which {} needs.", in_quotes(key),
                            type_name(typeid(record)));
    throw;
  }
  const auto name_of = [&](const Entry* entry) {
    const std::string_view path = std::string_view(entry->key).substr(archive.prefix().size());
    return path.substr(0, path.find('.'));
  };
  std::vector<std::string_view> passed = inert.vec();
  for (const Entry* entry : entries)
    if (entry->used && std::ranges::find(passed, name_of(entry)) == passed.end()) passed.push_back(name_of(entry));
  for (const Entry* entry : entries) {
    const std::string_view name = name_of(entry);
    if (entry->value.kind == Kind::None || entry->value.kind == Kind::Group || is_default(name, entry->value) ||
        std::ranges::find(passed, name) != passed.end())
      continue;
    file.source->refuse(
        "has {} as {}, for which {} has no counterpart, so the run would not go on as it was saved. If no step depends "
        "on it, delete it from the state_dict.",
        entry->value, in_quotes(entry->key), type_name(typeid(record)));
  }
}

void drop_repeats(std::vector<std::string>& ids) {
  std::unordered_set<std::string> seen;
  std::erase_if(ids, [&](const std::string& id) { return !seen.insert(id).second; });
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

  const auto read_state = [&](const std::string& id) -> std::unique_ptr<OptimizerParamState> {
    InputArchive entries = archive.nested("state." + id);
    if (!archive.file().entries.any_under(entries.prefix())) {
      if (const Entry* entry = archive.file().entries.find(archive.prefix() + "state." + id);
          entry && entry->value.kind == Kind::Unreadable)
        archive.file().refuse_kind(entry->key, "a parameter's state");
      return nullptr;
    }
    std::unique_ptr<OptimizerParamState> state = make_state();
    PULLBACK_CHECK(state, NotImplementedError, "to load its state, an optimizer must override make_state or load.");
    read_whole(*state, entries, kInertState);
    return state;
  };
  const auto fits = [this](OptimizerParamState& state, const Tensor& parameter) {
    return misfit(state, parameter).empty();
  };

  std::vector<std::unique_ptr<OptimizerOptions>> options, copies;
  StateMap states;
  std::string misfits;
  size_t misfit_count = 0;
  for (size_t g = 0; g < saved.size(); ++g) {
    options.push_back(param_groups_[g].options().clone());
    read_whole(*options.back(), saved[g].options, kInertOptions);
    options.back()->validate();
    copies.push_back(options.back()->clone());

    const std::vector<Tensor>& parameters = param_groups_[g].params();
    const std::vector<size_t>& listing = param_groups_[g].listing_;
    std::vector<std::string>& ids = saved[g].parameter_ids;
    const size_t count = ids.size();
    const bool is_as_listed =
        count > 0 && count == listing.size() && std::ranges::max(listing) + 1 == parameters.size();
    // LBFGS's vectors have a part for each repeat.
    if (count > parameters.size() && !is_as_listed && !dynamic_cast<LBFGS*>(this)) drop_repeats(ids);
    const auto refuse_count = [&](const std::string& problem) {
      file.refuse("has {} parameters in group {}, but the optimizer has {}{}", count, g, parameters.size(), problem);
    };
    if (ids.size() < parameters.size()) refuse_count(".");
    States loaded;
    for (const std::string& id : ids) {
      loaded.push_back(read_state(id));
      // So that the host holds one state at a time.
      if (loaded.back() && ids.size() == parameters.size())
        move_to(parameters[loaded.size() - 1].device(), *loaded.back());
    }
    if (loaded.size() > parameters.size()) {
      const std::string problem = merge_slots(loaded, parameters, is_as_listed ? listing : std::vector<size_t>(), fits);
      if (!problem.empty()) refuse_count(", " + problem);
    }
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (!loaded[i]) continue;
      if (const std::string problem = misfit(*loaded[i], parameters[i]); !problem.empty() && misfit_count++ < 5)
        misfits += message("\n  parameter {} of group {} is {}, but {}", i, g, parameters[i], problem);
      move_to(parameters[i].device(), *loaded[i]);
      states[parameters[i].unsafeGetTensorImpl()] = std::move(loaded[i]);
    }
  }
  if (misfit_count > 0)
    file.refuse("holds the state of other parameters, so nothing was loaded. {} do not fit:{}", misfit_count, misfits);

  ScheduledRates::of(*this).note_load(std::move(copies));
  for (size_t g = 0; g < saved.size(); ++g) param_groups_[g].set_options(std::move(options[g]));
  state_ = std::move(states);
}

}  // namespace pullback::optim
