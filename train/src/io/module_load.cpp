#include "io/module_load.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "io/misfit.h"
#include "pullback/core/internal/log.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/internal/op_notes.h"

namespace pullback {

using nn::detail::Slot;
using nn::detail::Slots;

namespace serialize {
namespace detail {
namespace {

// A load keeps the values that it overwrites, in case the file cannot be read a second time: up to this much in memory.
constexpr size_t kMaxKeptBytes = 32 << 20;

// A tensor without elements is a placeholder, which takes the entry's shape.
bool fits(const Entry* entry, const Tensor& tensor) {
  if (!entry || entry->value.kind != Kind::Tensor) return false;
  const Geometry& stored = entry->value.tensor.geometry();
  if (tensor.numel() == 0) return isDifferentiableType(stored.dtype()) || !tensor.requires_grad();
  return stored.sizes() == tensor.sizes() && canCast(stored.dtype(), tensor.scalar_type());
}

// Converts on the CPU, since a device that is full has no room to do so.
void fill(const Tensor& tensor, const StoredTensor& stored) {
  const Geometry& from = stored.geometry();
  if (tensor.is_cpu() || from.device() == tensor.device() ||
      (from.dtype() == tensor.scalar_type() && from.same_strides(tensor.geometry())))
    return stored.load_into(tensor);
  const Tensor converted = allocate(tensor.geometry().densified(tensor.scalar_type(), kCPU));
  stored.load_into(converted);
  tensor.copy_(converted);
}

void for_each_slot(const nn::Module& module, FunctionRef<void(const Slot&)> visit) {
  for (const Slot& slot : Slots::of(module))
    if (slot.tensor.defined()) visit(slot);
}

void for_each_child(const nn::Module& module, FunctionRef<void(const std::string&, nn::Module&)> visit) {
  for (const auto& [name, child] : module.named_children())
    if (child->is_serializable()) visit(name, *child);
}

// C++ has no way to ask this. In the Itanium ABI, a pointer to a virtual function starts with its offset in the table.
// A needless "yes", as for a linker's stub, costs only a copy.
bool overrides_load(const nn::Module& module) {
  const auto code_of = [](const nn::Module& object) {
    const auto offset = std::bit_cast<std::array<uintptr_t, 2>>(&nn::Module::load)[0];
    const void* const* table = nullptr;
    std::memcpy(static_cast<void*>(&table), static_cast<const void*>(&object), sizeof table);
    return table[offset / sizeof(void*)];
  };
  static const void* const plain = code_of(nn::Module());
  return code_of(module) != plain;
}

// Runs `load` within the file's current ModuleLoad, or else within a new one.
void load_whole(InputArchive& archive, nn::Module& module, bool is_loading, FunctionRef<void()> load) {
  if (ModuleLoad* outer = archive.file().module_load) {
    outer->expect(module, archive.prefix(), is_loading);
    return load();
  }
  ModuleLoad whole(archive);
  whole.expect(module, archive.prefix(), is_loading);
  whole.run(load);
}

}  // namespace

ModuleLoad::ModuleLoad(const InputArchive& root, Purpose purpose)
    : file_(root.file()), root_(root.prefix()), purpose_(purpose) {
  file_.source->check_unchanged();
  outer_ = std::exchange(file_.module_load, this);
}

ModuleLoad::~ModuleLoad() { file_.module_load = outer_; }

// Planning

ModuleLoad::Target& ModuleLoad::target_of(const Tensor& tensor) {
  Target& target = targets_[tensor.unsafeGetTensorImpl()];
  target.tensor = tensor;
  return target;
}

void ModuleLoad::guard(Target& target) {
  if (target.is_guarded) return;
  rollback_.keep_memory(target.tensor);
  rollback_.keep_values(target.tensor);
  target.is_guarded = true;
}

void ModuleLoad::expect(nn::Module& root, const std::string& prefix, bool is_loading) {
  if (purpose_ == Purpose::Undo || expected_.contains(&root)) return;
  Slots::update(root);
  // A tree that turns up in mid-load comes from the user's code, and may be gone before the load ends.
  plan(root, prefix, is_running_, !is_loading && (!is_running_ || !root.weak_from_this().expired()));
}

void ModuleLoad::plan(nn::Module& module, const std::string& prefix, bool is_guarded, bool may_replay) {
  const bool is_new = expected_.insert(&module).second, overrides = may_replay && overrides_load(module);
  for_each_slot(module, [&](const Slot& slot) {
    Target& target = target_of(slot.tensor);
    target.is_expected = true;
    if (slot.origin == Slot::Origin::Registered && file_.entries.find(prefix + slot.name))
      target.owners_key = prefix + slot.name;
    if (is_guarded || overrides) guard(target);
  });
  for_each_child(module, [&](const std::string& name, nn::Module& child) {
    plan(child, prefix + name + ".", is_guarded || overrides, true);
  });
  if (!overrides || !is_new) return;

  // What an override reads ends up in members that only its class knows, so its own `save` and `load` restore them.
  OutputArchive earlier;
  try {
    module.save(earlier);
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const std::exception&) {
    return;  // A module that cannot be saved yet may still be loaded.
  }
  undo_by_loading(
      earlier, [&module, owner = module.weak_from_this().lock()](InputArchive& undo) { module.load(undo); }, true);
}

void ModuleLoad::undo_by_loading(const OutputArchive& earlier, std::function<void(InputArchive&)> load,
                                 bool keeps_values) {
  if (keeps_values)
    for (const Entry* entry : earlier.entries().under(""))
      if (entry->value.kind == Kind::Tensor) rollback_.keep_values(entry->value.tensor.load());
  rollback_.add_action([undo = std::make_shared<InputArchive>(read_back(earlier)), load = std::move(load)] {
    const ModuleLoad leaves_weights_alone(*undo, Purpose::Undo);
    load(*undo);
  });
}

// Loading

void ModuleLoad::run(FunctionRef<void()> load) {
  try {
    is_running_ = true;
    load();
    finish();
  } catch (...) {
    rollback_.run();
    throw;
  }
}

void ModuleLoad::request(std::string key, const Slot& slot) {
  if (purpose_ == Purpose::Undo) return;
  Target& target = target_of(slot.tensor);
  const Value* value = file_.take(key);
  // Under the name of an assigned field, files of libtorch and of format version 1 hold the tensor that was replaced.
  if (slot.origin != Slot::Origin::Registered && !target.owners_key.empty())
    value = file_.take(key = target.owners_key);
  else if (slot.origin == Slot::Origin::Registered && value)
    target.owners_key = key;

  if (!fits(file_.entries.find(key), slot.tensor)) {
    // Old and converted weights lack a batch norm's counter, and those same files lack what an assignment added.
    if (!value && slot.is_buffer && slot.name == "num_batches_tracked") return;
    unfit_.push_back({key, slot.tensor, slot.origin == Slot::Origin::Added && (!value || value->kind == Kind::None)});
    return;
  }
  any_fits_ = true;
  const bool is_first = std::exchange(target.key, key).empty();
  if (target.is_expected && !target.is_guarded) {
    if (is_first) deferred_.push_back(&target);
    return;
  }
  guard(target);
  write(target);
}

bool ModuleLoad::needs_new_memory(const Tensor& tensor) const {
  const Device device = file_.options.device().value_or(tensor.device());
  return device.type() != tensor.device().type() || (device.has_index() && device != tensor.device()) ||
         tensor.numel() == 0 || tensor.geometry().repeats_elements();
}

void ModuleLoad::write(const Target& target) {
  const NoGradGuard no_grad;
  const StoredTensor& stored = file_.require(target.key).tensor;
  const Tensor& tensor = target.tensor;
  if (!needs_new_memory(tensor)) return fill(tensor, stored);
  const Geometry& shape = tensor.numel() == 0 ? stored.geometry() : tensor.geometry();
  const TensorOptions options = TensorOptions(file_.options.device().value_or(tensor.device())).dtype(shape.dtype());
  const Tensor fresh = tensor.geometry().is_dense() && tensor.numel() > 0
                           ? tensor.new_empty_strided(shape.sizes(), shape.strides(), options)
                           : tensor.new_empty(shape.sizes(), options);
  fill(fresh, stored);
  rollback_.keep_memory(tensor);
  nn::detail::move_data(tensor, fresh);
}

// Tensors that get new memory go first: that is where a device fills up, and it is undone without a copy.
void ModuleLoad::write_deferred() {
  file_.source->check_unchanged();
  std::vector<const Target*> in_place;
  std::vector<Tensor> overwritten;
  size_t bytes = 0;
  for (const Target* target : deferred_) {
    if (needs_new_memory(target->tensor)) {
      write(*target);
    } else {
      in_place.push_back(target);
      overwritten.push_back(target->tensor);
      bytes += target->tensor.nbytes();
    }
  }
  if (bytes <= kMaxKeptBytes)
    for (const Tensor& tensor : overwritten) rollback_.keep_values(tensor);
  const bool is_kept = bytes <= kMaxKeptBytes || (purpose_ == Purpose::File && rollback_.spill_values(overwritten));
  try {
    for (const Target* target : in_place) write(*target);
    file_.source->check_unchanged();
  } catch (const FileError& error) {
    if (is_kept) throw;
    throw FileError(message("{} Some of the module's weights may have been overwritten: load it again.", error.msg()));
  }
}

// Judging

LoadReport ModuleLoad::make_report(bool& lacks) const {
  LoadReport report;
  std::set<std::string> seen;
  for (const Request& request : unfit_) {
    const bool is_absent = request.is_optional || !file_.entries.find(request.key);
    // Files often hold tied weights under one of their names.
    if (is_absent && !targets_.at(request.tensor.unsafeGetTensorImpl()).key.empty()) continue;
    if (seen.insert(request.key).second) (is_absent ? report.missing : report.misshapen).push_back(request.key);
    lacks = lacks || !request.is_optional;
  }
  for (const Entry* entry : file_.entries.under(root_))
    if (!entry->used && entry->value.kind == Kind::Tensor) report.surplus.push_back(entry->key);
  return report;
}

// The counts, then the remedy, then a few names. A prefix is a better remedy than the one given.
std::string ModuleLoad::explain(const LoadReport& report, const std::string& remedy) const {
  const bool is_file = purpose_ == Purpose::File;
  const PrefixHint hint = find_prefix(report, root_);
  std::string advice = remedy;
  if (!hint.extra.empty())
    advice = message(is_file ? " Pass serialize::LoadOptions().prefix({}): the missing names are behind it."
                             : " Remove the prefix {} from its names.",
                     in_quotes(hint.extra));
  if (!hint.lacking.empty())
    advice = message(" Load it into the submodule: its names lack the prefix {}.", in_quotes(hint.lacking));
  const auto shapes = [&](const std::string& key) {
    const auto request = std::ranges::find(unfit_, key, &Request::key);
    return message(" is {} in the {} and {} in the module", file_.require(key), is_file ? "file" : "state dict",
                   request->tensor);
  };
  return message("{}.{}{}", count_misfits(report), advice, list_misfits(report, shapes));
}

void ModuleLoad::finish() {
  bool lacks = false;
  const LoadReport report = make_report(lacks);
  const LoadMode mode = file_.options.mode();
  const bool differs = !report.missing.empty() || !report.misshapen.empty() || !report.surplus.empty();
  if (purpose_ == Purpose::StateDict) {
    PULLBACK_CHECK(report.misshapen.empty() && !(differs && mode == LoadMode::Strict), ValueError,
                   "the state dict does not fit the module, so nothing was loaded: {}",
                   explain(report, report.misshapen.empty() ? " To load the rest, pass strict = false."
                                                            : " To load the rest, erase the misshapen entries and pass "
                                                              "strict = false."));
  } else if (mode == LoadMode::Strict ? differs : lacks && (mode == LoadMode::Default || !any_fits_)) {
    const char* remedy = !any_fits_ ? " Check that it is this model's file."
                         : lacks    ? " To load what fits, pass serialize::LoadMode::Lenient."
                                    : " To load the rest, leave out serialize::LoadMode::Strict.";
    file_.source->refuse("does not fit the module, so nothing was loaded: {}", explain(report, remedy));
  }
  write_deferred();
  if (differs && purpose_ == Purpose::File)
    logging::warn_here(message("{} was loaded, but for {}", file_.source->name(),
                               explain(report, " The result of load lists them all.")));
  file_.report = report;
}

}  // namespace detail

OutputArchive& operator<<(OutputArchive& archive, const nn::Module& module) {
  module.save(archive);
  return archive;
}

InputArchive& operator>>(InputArchive& archive, nn::Module& module) {
  PULLBACK_OP("load");
  detail::load_whole(archive, module, false, [&] { module.load(archive); });
  return archive;
}

}  // namespace serialize

void nn::Module::save(serialize::OutputArchive& archive) const {
  PULLBACK_OP("save");
  Slots::update(*this);
  for (const Slot& slot : Slots::of(*this)) {
    // Nothing tells a constant from a weight that was computed under a NoGradGuard, unless gradients have come back.
    if (slot.is_bypassed() && slot.field->is_leaf() &&
        !(slot.tensor.defined() && slot.tensor.is_leaf() && slot.tensor.grad().defined()))
      logging::warn_once(
          "the tensor in the field '{}' of {} does not require grad, so it counts as computed and is not saved. To "
          "have it saved, copy_ it into the registered one under a NoGradGuard, instead of assigning it.",
          slot.name, path().empty() ? name() : path());
    if (slot.tensor.defined()) archive.write(slot.name, slot.tensor, slot.is_buffer);
  }
  serialize::detail::for_each_child(*this, [&](const std::string& name, const Module& child) {
    serialize::OutputArchive nested;
    child.save(nested);
    archive.write(name, nested);
  });
}

void nn::Module::load(serialize::InputArchive& archive) {
  PULLBACK_OP("load");
  serialize::detail::load_whole(archive, *this, true, [&] {
    Slots::update(*this, /*recurse=*/false);
    serialize::detail::for_each_slot(
        *this, [&](const Slot& slot) { archive.file().module_load->request(archive.prefix() + slot.name, slot); });
    serialize::detail::for_each_child(*this, [&](const std::string& name, Module& child) {
      serialize::InputArchive nested = archive.nested(name);
      nested >> child;
    });
  });
}

PULLBACK_OP_NOTES(("load"), .traits = kTakesValues);

}  // namespace pullback
