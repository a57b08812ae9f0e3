// Writes libtorch's archive: a TorchScript module without methods, whose attributes are the entries. That form loses
// some of what an archive holds, so a listing of the entries as they are goes with it, among TorchScript's extra files.

#include <algorithm>

#include "io/formats.h"
#include "io/pickler.h"
#include "io/python_file.h"
#include "pullback/engine/internal/op.h"

namespace pullback::serialize::detail {
namespace {

constexpr char kListing[] = "extra/pullback.pkl";
constexpr int64_t kListingVersion = 1;

struct Attribute {
  enum class Role { Plain, Parameter, Buffer, Module };

  std::string name;
  Role role = Role::Plain;
  IValue value = {};
  std::vector<Attribute> attributes = {};  // A module's.
};
using Attributes = std::vector<Attribute>;
using Role = Attribute::Role;

Attribute* find(Attributes& attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

Attribute count_named(std::string name, size_t count) {
  return {std::move(name), Role::Parameter, allocate({}, kLong, kCPU).fill_(count)};
}

// If these are an optimizer's entries, which have PyTorch's layout, gives them libtorch's.
void rearrange_optimizer(Attributes& attributes) {
  Attribute *groups = find(attributes, "param_groups"), *states = find(attributes, "state");
  const auto lists_parameters = [](Attribute& group) {
    const Attribute* numbers = find(group.attributes, "params");
    return numbers && numbers->value.isIntList();
  };
  if (!groups || !states || groups->role != Role::Module || !std::ranges::all_of(groups->attributes, lists_parameters))
    return;

  Attributes rearranged{count_named("param_groups/size", groups->attributes.size())};
  for (Attribute& group : groups->attributes) {
    Attributes& options = group.attributes;
    const std::vector<int64_t> numbers = find(options, "params")->value.toIntVector();
    std::erase_if(options, [](const Attribute& option) { return option.name == "params"; });
    if (Attribute* betas = find(options, "betas"); betas && betas->value.isList())
      betas->value = ivalue::Tuple::create(betas->value.toListRef().vec());
    Attributes parts{count_named("params/size", numbers.size())};
    for (size_t i = 0; i < numbers.size(); ++i)
      parts.push_back({message("params/{}", i), Role::Plain, std::to_string(numbers[i])});
    parts.push_back({"options", Role::Module, {}, std::move(options)});
    rearranged.push_back({"param_groups/" + group.name, Role::Module, {}, std::move(parts)});
  }
  groups->attributes = std::move(rearranged);
  // libtorch leaves out a tensor that is undefined.
  for (Attribute& state : states->attributes)
    std::erase_if(state.attributes,
                  [](const Attribute& part) { return part.role == Role::Plain && part.value.isNone(); });
  if (!find(attributes, "pytorch_version")) attributes.push_back({"pytorch_version", Role::Plain, "1.5.0"});
}

Attributes attributes_of(InputArchive& archive) {
  Attributes attributes;
  for (const std::string& name : archive.keys()) {
    const Value& value = archive.file().require(archive.prefix() + name);
    Attribute& attribute = attributes.emplace_back(Attribute{name});
    if (value.grouping != Grouping::Archive) archive.read(name, attribute.value);
    if (value.kind == Kind::Tensor) attribute.role = value.tensor.is_buffer ? Role::Buffer : Role::Parameter;
    if (value.grouping != Grouping::Archive && !script_type(attribute.value).empty()) continue;
    InputArchive nested = archive.nested(name);
    attribute = {name, Role::Module, {}, attributes_of(nested)};
  }
  rearrange_optimizer(attributes);
  return attributes;
}

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const unsigned char c : text)
    literal += c < ' ' || c == '"' || c == '\\' ? message("\\{:03o}", c) : std::string(1, static_cast<char>(c));
  return literal + "\"";
}

// Each module has a class of its own, which `code` declares.
class ModuleWriter {
 public:
  explicit ModuleWriter(TorchZip& zip) : pickler(Pickler::Reader::TorchScript, zip) {}

  // Returns the class's full name.
  std::string write(const Attributes& attributes) {
    const std::string name = message("Module{}", classes_++), full_name = "__torch__." + name;
    std::string parameters, buffers, annotations;
    pickler.write_object(full_name, [&] {
      for (const Attribute& attribute : attributes) {
        const std::string literal = string_literal(attribute.name);
        pickler.write(attribute.name);
        if (attribute.role != Role::Module) pickler.write(attribute.value);
        const std::string type =
            attribute.role == Role::Module ? write(attribute.attributes) : script_type(attribute.value);
        annotations += message("  __annotations__[{}] = {}\n", literal, type);
        if (attribute.role == Role::Parameter) parameters += literal + ", ";
        if (attribute.role == Role::Buffer) buffers += literal + ", ";
      }
    });
    code += message("class {}(Module):\n  __parameters__ = [{}]\n  __buffers__ = [{}]\n  __annotations__ = []\n{}",
                    name, parameters, buffers, annotations);
    return full_name;
  }

  Pickler pickler;
  std::string code;

 private:
  size_t classes_ = 0;
};

// Every entry under its whole name. A group is an empty dict.
impl::GenericDict flat_dict(InputArchive& archive) {
  impl::GenericDict dict;
  for (const Entry* entry : archive.file().entries.under("")) {
    IValue value = impl::GenericDict();
    if (entry->value.kind != Kind::Group) archive.read(entry->key, value);
    dict.insert(entry->key, value);
  }
  return dict;
}

IValue listing_of(InputArchive& archive) {
  std::vector<int64_t> groupings;
  for (const Entry* entry : archive.file().entries.under(""))
    groupings.push_back(static_cast<int64_t>(entry->value.grouping));
  impl::GenericDict listing, notes;
  for (const auto& [name, text] : archive.file().entries.metadata) notes.insert(name, text);
  listing.insert("version", kListingVersion);
  listing.insert("notes", notes);
  listing.insert("groupings", groupings);
  listing.insert("entries", flat_dict(archive));
  return listing;
}

}  // namespace

void write_torch_archive(const OutputArchive& written, const std::string& path) {
  InputArchive archive = read_back(written);
  Entries& entries = archive.file().entries;
  const auto is_group = [](const Entry* entry) { return entry->value.kind == Kind::Group; };
  TorchZip zip;
  if (entries.is_state_dict && entries.metadata.empty() && std::ranges::none_of(entries.under(""), is_group)) {
    zip = python_archive(flat_dict(archive));
  } else {
    ModuleWriter module(zip);
    module.write(attributes_of(archive));
    zip.add("data.pkl", module.pickler.finish());
    zip.add("code/__torch__.py", std::move(module.code));
    zip.add("constants.pkl", "\x80\x02).");
    Pickler listing(Pickler::Reader::Python, zip);
    listing.write(listing_of(archive));
    zip.add(kListing, listing.finish());
  }
  AtomicFile file(path);
  zip.write_to(file);
  file.commit();
}

bool read_listing(const std::map<std::string, SourcePtr>& members, Entries& entries) {
  const PythonFilePtr file = open_zipped_pickle(members, kListing);
  if (!file) return false;
  const Source& source = file->source();
  Entries listing;
  flatten(*file, listing);
  const Entry *version = listing.find("version"), *groupings = listing.find("groupings");
  if (version && version->value.integer != kListingVersion)
    source.refuse("has the format version {}, and this library reads version {}. Use a newer release.",
                  version->value.integer, kListingVersion);
  const std::string notes = "notes.", prefix = "entries.";
  const std::vector<Entry*> listed = listing.under(prefix);
  if (!version || !groupings || groupings->value.integers.size() != listed.size())
    source.refuse("is damaged: it is not a listing of entries.");
  for (const Entry* note : listing.under(notes)) entries.metadata[note->key.substr(notes.size())] = note->value.text;
  for (size_t i = 0; i < listed.size(); ++i) {
    listed[i]->value.grouping = grouping_numbered(groupings->value.integers[i]);
    entries.add_from(source, listed[i]->key.substr(prefix.size()), std::move(listed[i]->value));
  }
  return true;
}

}  // namespace pullback::serialize::detail
