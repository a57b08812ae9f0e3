#include "io/module_load.h"

#include <algorithm>
#include <set>
#include <utility>

#include "pullback/core/internal/log.h"
#include "pullback/engine/internal/writes.h"

namespace pullback {
namespace serialize {
namespace detail {
namespace {

// A tensor without elements is a placeholder, which takes the entry's shape.
bool fits(const Entry* entry, const Tensor& tensor) {
  if (!entry || entry->value.kind != Kind::Tensor) return false;
  const Geometry& stored = entry->value.tensor.geometry();
  if (tensor.numel() == 0) return isFloatingType(stored.dtype()) || !tensor.requires_grad();
  return stored.sizes() == tensor.sizes() && canCast(stored.dtype(), tensor.scalar_type());
}

// Calls `visit` with the name of each of a module's own parameters and buffers.
void for_each_tensor(const nn::Module& module, FunctionRef<void(const std::string&, const Tensor&)> visit) {
  for (const auto& item : module.named_parameters(false)) visit(item.key(), item.value());
  for (const auto& item : module.named_buffers(false)) visit(item.key(), item.value());
}

void for_each_child(const nn::Module& module, FunctionRef<void(const std::string&, nn::Module&)> visit) {
  for (const auto& item : module.named_children())
    if (item.value()->is_serializable()) visit(item.key(), *item.value());
}

std::string list(const char* title, const std::vector<std::string>& keys, FunctionRef<std::string(size_t)> detail) {
  constexpr size_t kShown = 20;
  if (keys.empty()) return "";
  std::string text = message("\n  {} {}:", keys.size(), title);
  for (size_t i = 0; i < std::min(keys.size(), kShown); ++i)
    text += message("\n    {}{}", in_quotes(keys[i]), detail(i));
  return keys.size() > kShown ? message("{}\n    and {} more", text, keys.size() - kShown) : text;
}

// The commonest text that, put before one of `shorter`, gives one of `longer`; if that explains half of `shorter`.
std::string common_prefix(const std::vector<std::string>& longer, const std::vector<std::string>& shorter) {
  const std::set<std::string_view> endings(shorter.begin(), shorter.end());
  std::map<std::string_view, size_t> votes;
  std::string_view best;
  size_t most = 0;
  for (const std::string_view key : longer) {
    for (size_t dot = key.find('.'); dot != std::string_view::npos; dot = key.find('.', dot + 1)) {
      if (!endings.contains(key.substr(dot + 1))) continue;
      if (const size_t count = ++votes[key.substr(0, dot + 1)]; count > most)
        most = count, best = key.substr(0, dot + 1);
    }
  }
  return 2 * most >= shorter.size() ? std::string(best) : "";
}

// Runs `load` within the file's current ModuleLoad, or else within a new one.
void load_whole(InputArchive& archive, const nn::Module& module, FunctionRef<void()> load) {
  if (archive.file().module_load) return load();
  ModuleLoad whole(archive);
  if (whole.surely_fits(module, archive.prefix())) whole.stop_deferring();
  load();
  whole.finish();
}

}  // namespace

ModuleLoad::ModuleLoad(const InputArchive& root) : file_(root.file()), root_(root.prefix()) {
  file_.source->check_unchanged();
  outer_ = std::exchange(file_.module_load, this);
}

ModuleLoad::~ModuleLoad() { file_.module_load = outer_; }

bool ModuleLoad::surely_fits(const nn::Module& module, const std::string& prefix) const {
  bool all_fit = true;
  for_each_tensor(module, [&](const std::string& name, const Tensor& tensor) {
    all_fit = all_fit && fits(file_.entries.find(prefix + name), tensor);
  });
  for_each_child(module, [&](const std::string& name, const nn::Module& child) {
    all_fit = all_fit && surely_fits(child, prefix + name + ".");
  });
  return all_fit;
}

// Which entries are surplus is known only at the end.
void ModuleLoad::stop_deferring() { defers_ = !unfit_.empty() || file_.options.mode() == LoadMode::Strict; }

void ModuleLoad::request(const std::string& key, const Tensor& tensor) {
  file_.take(key);
  (fits(file_.entries.find(key), tensor) ? fitting_ : unfit_).push_back({key, tensor});
  while (!defers_ && written_ < fitting_.size()) write(fitting_[written_++]);
}

void ModuleLoad::write(const Request& request) const {
  const StoredTensor& stored = file_.require(request.key).tensor;
  const Tensor& tensor = request.tensor;
  const Device device = file_.options.device().value_or(tensor.device());
  const bool is_elsewhere =
      device.type() != tensor.device().type() || (device.has_index() && device != tensor.device());
  if (tensor.numel() == 0) return tensor.set_data(stored.load().to(device));
  if (!is_elsewhere && !tensor.geometry().repeats_elements()) return stored.load_into(tensor);
  const Tensor fresh = tensor.new_empty(tensor.sizes(), device);
  stored.load_into(fresh);
  tensor.set_data(fresh);
}

LoadReport ModuleLoad::make_report() const {
  LoadReport report;
  // Files often hold tied weights under one of their names.
  std::set<const void*> loaded;
  if (!unfit_.empty())
    for (const Request& request : fitting_) loaded.insert(request.tensor.unsafeGetTensorImpl());
  for (const Request& request : unfit_) {
    if (file_.entries.find(request.key))
      report.misshapen.push_back(request.key);
    else if (!loaded.contains(request.tensor.unsafeGetTensorImpl()))
      report.missing.push_back(request.key);
  }
  for (const Entry* entry : file_.entries.under(root_))
    if (!entry->used && entry->value.kind == Kind::Tensor) report.surplus.push_back(entry->key);
  return report;
}

std::string ModuleLoad::prefix_hint(const LoadReport& report) const {
  const auto relative = [&](std::vector<std::string> keys) {
    for (std::string& key : keys) key.erase(0, root_.size());
    return keys;
  };
  const std::vector<std::string> missing = relative(report.missing), surplus = relative(report.surplus);
  if (const std::string extra = common_prefix(surplus, missing); !extra.empty())
    return message("\nThe file has the missing names behind the prefix {0}. Pass serialize::LoadOptions().prefix({0}).",
                   in_quotes(root_ + extra));
  if (const std::string lacking = common_prefix(missing, surplus); !lacking.empty())
    return message("\nThe file's names lack the prefix {}. Load it into that submodule.", in_quotes(lacking));
  return "";
}

std::string ModuleLoad::explain(const LoadReport& report) const {
  const auto nothing = [](size_t) { return std::string(); };
  const auto shapes = [&](size_t i) {
    const std::string& key = report.misshapen[i];
    const auto request = std::find_if(unfit_.begin(), unfit_.end(), [&](const Request& r) { return r.key == key; });
    return message(" is {} in the file and {} in the module", file_.require(key), request->tensor);
  };
  return list("missing from the file", report.missing, nothing) + list("misshapen", report.misshapen, shapes) +
         list("surplus in the file", report.surplus, nothing) + prefix_hint(report);
}

void ModuleLoad::finish() {
  const LoadReport report = make_report();
  const LoadMode mode = file_.options.mode();
  const bool lacks = !report.missing.empty() || !report.misshapen.empty();
  const bool has_surplus = !report.surplus.empty();
  if (mode == LoadMode::Lenient ? lacks && fitting_.empty() : lacks || (has_surplus && mode == LoadMode::Strict))
    file_.source->refuse("does not fit the module{}.{}{}", written_ == 0 ? ", so nothing was loaded" : "",
                         explain(report),
                         lacks && !fitting_.empty() ? "\nTo load what fits, pass serialize::LoadMode::Lenient." : "");
  file_.source->check_unchanged();
  while (written_ < fitting_.size()) write(fitting_[written_++]);
  if (lacks || has_surplus)
    logging::warn_here(message("{} was loaded, but for these entries.{}", file_.source->name(), explain(report)));
  file_.report = report;
}

}  // namespace detail

OutputArchive& operator<<(OutputArchive& archive, const nn::Module& module) {
  module.save(archive);
  return archive;
}

InputArchive& operator>>(InputArchive& archive, nn::Module& module) {
  PULLBACK_OP("load");
  detail::load_whole(archive, module, [&] { module.load(archive); });
  return archive;
}

}  // namespace serialize

void nn::Module::save(serialize::OutputArchive& archive) const {
  serialize::detail::for_each_tensor(
      *this, [&](const std::string& name, const Tensor& tensor) { archive.write(name, tensor); });
  serialize::detail::for_each_child(*this, [&](const std::string& name, const Module& child) {
    serialize::OutputArchive nested;
    child.save(nested);
    archive.write(name, nested);
  });
}

void nn::Module::load(serialize::InputArchive& archive) {
  PULLBACK_OP("load");
  serialize::detail::load_whole(archive, *this, [&] {
    serialize::detail::for_each_tensor(*this, [&](const std::string& name, const Tensor& tensor) {
      archive.file().module_load->request(archive.prefix() + name, tensor);
    });
    serialize::detail::for_each_child(*this, [&](const std::string& name, Module& child) {
      serialize::InputArchive nested = archive.nested(name);
      child.load(nested);
    });
  });
}

}  // namespace pullback
