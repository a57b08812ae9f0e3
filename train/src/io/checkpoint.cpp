#include "pullback/train/io/checkpoint.h"

#include <algorithm>

#include "io/field_type.h"
#include "io/module_load.h"
#include "nn/type_names.h"
#include "pullback/engine/internal/op.h"

namespace pullback::serialize {

struct Checkpoint::NamedPart : Part {
  void save_in(OutputArchive& archive) const {
    if (type) return type->write(archive.entries(), name, variable);
    OutputArchive nested;
    module ? module->save(nested) : save(nested, variable);
    archive.write(name, nested);
  }

  // Not for a module.
  void load_from(InputArchive& archive) const {
    if (type) return type->stage(archive.file(), archive.prefix() + name, variable)();
    InputArchive nested;
    archive.read(name, nested);
    load(nested, variable);
  }

  std::string name;
};

Checkpoint::Checkpoint() { add("default_generator", default_generator()); }
Checkpoint::Checkpoint(const Checkpoint&) = default;
Checkpoint& Checkpoint::operator=(const Checkpoint&) = default;
Checkpoint::~Checkpoint() = default;

Checkpoint& Checkpoint::add_part(const std::string& name, const Part& part) {
  PULLBACK_OP("Checkpoint::add");
  PULLBACK_CHECK(!name.empty() && name.find('.') == std::string::npos, ValueError,
                 "a part's name must not be empty or have a dot, but it is {}.", detail::in_quotes(name));
  PULLBACK_CHECK(std::none_of(parts_.begin(), parts_.end(), [&](const NamedPart& other) { return other.name == name; }),
                 ValueError, "the checkpoint already has a part named {}.", detail::in_quotes(name));
  parts_.push_back({part, name});
  return *this;
}

void Checkpoint::replace(InputArchive& archive, std::vector<Tensor>& tensors) {
  std::vector<Tensor> loaded;
  archive >> loaded;
  tensors.resize(loaded.size());
  for (size_t i = 0; i < loaded.size(); ++i) detail::assign(tensors[i], loaded[i]);
}

void Checkpoint::save(OutputArchive& archive) const {
  PULLBACK_OP("save");
  for (const NamedPart& part : parts_) part.save_in(archive);
}

// Modules are overwritten, so they go last, once nothing else can fail. The library's other parts get new memory when
// they load, so an archive of their earlier state costs no copy and can undo the load.
void Checkpoint::load(InputArchive& archive) {
  PULLBACK_OP("load");
  detail::ModuleLoad whole(archive);
  for (const NamedPart& part : parts_)
    if (part.module) whole.expect(*part.module, archive.prefix() + part.name + ".");
  for (const NamedPart& part : parts_) {
    if (part.module) continue;
    OutputArchive earlier;
    part.save_in(earlier);
    whole.undo_by_loading(
        earlier, [&part](InputArchive& undo) { part.load_from(undo); },
        part.own_class && !nn::is_library_class(*part.own_class));
  }
  whole.run([&] {
    for (const NamedPart& part : parts_)
      if (!part.module) part.load_from(archive);
    for (const NamedPart& part : parts_) {
      InputArchive nested = archive.nested(part.name);
      if (part.module) part.module->load(nested);
    }
  });
}

}  // namespace pullback::serialize
