// State dicts go through a module's `save` and `load`, so they have what an override adds, and a file's guarantees.
#include <set>

#include "io/module_load.h"
#include "pullback/allocator/storage.h"
#include "pullback/engine/internal/op.h"

namespace pullback {
namespace {

using serialize::detail::Entry;
using serialize::detail::Kind;

nn::StateDict tensors_in(const serialize::OutputArchive& archive) {
  nn::StateDict tensors;
  for (const Entry* entry : archive.entries().under(""))
    if (entry->value.kind == Kind::Tensor) tensors.insert(entry->key, entry->value.tensor.load());
  return tensors;
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  return a.defined() && raw(a).data == raw(b).data && a.scalar_type() == b.scalar_type() && a.sizes() == b.sizes() &&
         a.strides() == b.strides();
}

// `state` may be the module's `own` state dict, edited. Where it holds a new value under one name of a tied tensor,
// that value counts for all. What is in the memory of another of the module's tensors is copied before that is
// overwritten.
void write_apart(serialize::OutputArchive& archive, const nn::StateDict& state, const nn::StateDict& own) {
  std::set<const void*> own_memory;
  for (const auto& item : own) own_memory.insert(item->storage().data());
  std::multimap<const void*, std::pair<Tensor, Tensor>> edits;
  for (const auto& [name, tensor] : state)
    if (const Tensor* target = own.find(name); target && target->numel() > 0 && !is_same_view(tensor, *target))
      edits.emplace(raw(*target).data, std::pair(*target, tensor));

  for (const auto& [name, tensor] : state) {
    const Tensor* target = own.find(name);
    Tensor value = tensor;
    if (target && is_same_view(tensor, *target))
      for (auto [edit, end] = edits.equal_range(raw(tensor).data); edit != end; ++edit)
        if (is_same_view(tensor, edit->second.first)) value = edit->second.second;
    const bool is_at_risk =
        value.defined() && own_memory.contains(value.storage().data()) && !(target && is_same_view(value, *target));
    archive.write(name, is_at_risk ? value.detach().clone() : value);
  }
}

}  // namespace

nn::StateDict nn::Module::state_dict() const {
  PULLBACK_OP("state_dict");
  serialize::OutputArchive archive;
  save(archive);
  return tensors_in(archive);
}

nn::IncompatibleKeys nn::Module::load_state_dict(const StateDict& state, bool strict) {
  PULLBACK_OP("load_state_dict");
  serialize::OutputArchive own, given;
  save(own);
  // A state dict has no place for the numbers and strings that an override reads, so it gets its present ones.
  for (const Entry* entry : own.entries().under(""))
    if (entry->value.kind != Kind::Tensor) given.entries().put(entry->key, entry->value);
  write_apart(given, state, tensors_in(own));

  serialize::InputArchive archive = serialize::detail::read_back(given);
  archive.file().options.mode(strict ? serialize::LoadMode::Strict : serialize::LoadMode::Lenient);
  serialize::detail::ModuleLoad whole(archive, serialize::detail::ModuleLoad::Purpose::StateDict);
  whole.expect(*this, "");
  whole.run([&] { load(archive); });
  return {archive.file().report.missing, archive.file().report.surplus};
}

namespace serialize {

OutputArchive& operator<<(OutputArchive& archive, const nn::StateDict& tensors) {
  archive.entries().is_state_dict = true;
  for (const auto& [name, tensor] : tensors) archive.write(name, tensor);
  return archive;
}

InputArchive& operator>>(InputArchive& archive, nn::StateDict& tensors) {
  PULLBACK_OP("load");
  std::map<std::string, Tensor> sorted;
  archive >> sorted;
  nn::StateDict loaded;
  for (const Entry* entry : archive.file().entries.under(archive.prefix()))
    if (const auto found = sorted.find(entry->key.substr(archive.prefix().size())); found != sorted.end())
      loaded.insert(found->first, found->second);
  tensors = std::move(loaded);
  return archive;
}

}  // namespace serialize
}  // namespace pullback
