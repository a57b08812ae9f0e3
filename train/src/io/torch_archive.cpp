// Reads the zip archives of libtorch's `torch::save`, and of Python's `torch.save` and `torch.jit.save`.

#include "io/formats.h"
#include "io/python_file.h"

namespace pullback::serialize::detail {

std::map<std::string, SourcePtr> torch_members(const std::vector<ZipMember>& members) {
  constexpr std::string_view kPickle = "data.pkl";
  std::optional<std::string> folder;
  for (const ZipMember& member : members)
    if ((member.name == kPickle || member.name.ends_with("/data.pkl")) &&
        (!folder || member.name.size() - kPickle.size() < folder->size()))
      folder = member.name.substr(0, member.name.size() - kPickle.size());
  std::map<std::string, SourcePtr> by_name;
  for (const ZipMember& member : members)
    if (folder && member.name.starts_with(*folder) &&
        !by_name.emplace(member.name.substr(folder->size()), member.bytes).second)
      member.bytes->refuse("is there twice.");
  return by_name;
}

PythonFilePtr open_zipped_pickle(const std::map<std::string, SourcePtr>& members, const std::string& name,
                                 const std::string& storage_folder) {
  const auto pickle = members.find(name);
  if (pickle == members.end()) return nullptr;
  uint64_t position = 0;
  auto file = std::make_unique<PythonFile>(pickle->second, position);
  for (const auto& [path, bytes] : members)
    if (path.starts_with(storage_folder)) file->storages[path.substr(storage_folder.size())] = bytes;
  if (const auto found = members.find("byteorder"); found != members.end()) {
    const std::string order = found->second->read_text(0, std::min<uint64_t>(found->second->size(), 16));
    if (order != "big" && order != "little") found->second->refuse("names the unknown order {}.", in_quotes(order));
    file->big_endian = order == "big";
  }
  return file;
}

void read_torch_archive(const std::map<std::string, SourcePtr>& members, Entries& entries) {
  if (read_listing(members, entries)) return;
  flatten(*open_zipped_pickle(members, "data.pkl"), entries);
  // Freezing a TorchScript module turns its weights into constants, which its code calls CONSTANTS.c0 and so on.
  const PythonFilePtr constants = open_zipped_pickle(members, "constants.pkl", "constants/");
  if (!constants) return;
  Entries numbered;
  flatten(*constants, numbered);
  for (Entry* entry : numbered.under("")) {
    const std::string key = "CONSTANTS.c" + entry->key;
    entries.add_from(constants->source(), key, std::move(entry->value));
    entries.find(key)->used = true;  // No module is expected to take them.
  }
}

}  // namespace pullback::serialize::detail
