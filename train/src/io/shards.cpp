// Weights that Hugging Face's libraries have cut into several files, and the folders that hold them.

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "io/formats.h"

namespace pullback::serialize::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kIndexEnding = ".index.json";

// Stands for all the shards in messages, and has no bytes of its own.
class Shards final : public Source {
 public:
  Shards(std::string name, std::vector<SourcePtr> files) : Source(std::move(name), 0), files_(std::move(files)) {}
  void check_unchanged() const override {
    for (const SourcePtr& file : files_) file->check_unchanged();
  }

 private:
  void fetch(uint64_t, char*, uint64_t) const override {}

  std::vector<SourcePtr> files_;
};

struct Index {
  std::set<std::string> files;
  std::map<std::string, std::string> file_of;  // By entry. Empty where the files were found by their names.
};

Index read_index(const Source& file) {
  if (file.size() > kMaxHeaderBytes) file.refuse("is over the limit of {} bytes for an index.", kMaxHeaderBytes);
  const std::string text = file.read_text(0, file.size());
  check_json_nesting(file, text);
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) file.refuse("is truncated or damaged: it starts as JSON, but is not.");
  const auto map = json.find("weight_map");
  if (map == json.end() || !map->is_object())
    file.refuse("is JSON, but not an index of shards: it has no \"weight_map\". Give the weights or their folder.");
  Index index;
  for (const auto& [key, value] : map->get_ref<const nlohmann::json::object_t&>()) {
    const std::string name = value.is_string() ? value.get<std::string>() : "";
    const fs::path path(name);
    if (name.empty() || name.find('\0') != std::string::npos || path.is_absolute() ||
        std::find(path.begin(), path.end(), "..") != path.end())
      file.refuse("puts {} in {}, which is no file within its folder.", in_quotes(key), in_quotes(name));
    index.files.insert(index.file_of[key] = name);
  }
  return index;
}

// A name such as model-00002-of-00005.safetensors.
struct ShardName {
  std::string stem;
  size_t count = 0;
};
std::optional<ShardName> shard_name(const std::string& name) {
  constexpr size_t kDigits = 5;
  const size_t of = name.rfind("-of-"), dot = name.rfind('.');
  if (of == std::string::npos || of <= kDigits || name[of - kDigits - 1] != '-' || dot != of + 4 + kDigits) return {};
  ShardName shard{name.substr(0, of - kDigits - 1)};
  return std::from_chars(&name[of + 4], &name[dot], shard.count).ptr == &name[dot] ? std::optional(shard)
                                                                                   : std::nullopt;
}

SourcePtr read_shards(const std::string& name, const fs::path& folder, const Index& index, const LoadOptions& options,
                      Entries& entries) {
  std::vector<SourcePtr> files;
  for (const std::string& shard : index.files) files.push_back(open_file(folder / shard));
  auto whole = std::make_shared<Shards>(name, files);
  for (size_t i = 0; const std::string& shard : index.files) {
    Entries part;
    read_whole(files[i++], options, part);
    entries.metadata.merge(part.metadata);
    for (Entry* entry : part.under("")) {
      const auto listed = index.file_of.find(entry->key);
      if (listed != index.file_of.end() ? listed->second == shard
                                        : entry->value.kind != Kind::Group || !entries.find(entry->key))
        entries.add_from(*whole, entry->key, std::move(entry->value));
    }
  }
  for (const auto& [key, shard] : index.file_of)
    if (!entries.find(key)) whole->refuse("lists {} in {}, which lacks it.", in_quotes(key), in_quotes(shard));
  return whole;
}

// Each set of weights in a folder that has the extension, by the name that it would have as one file.
std::map<std::string, Index> weights_in(const std::string& folder, const std::string& extension) {
  std::map<std::string, Index> found;
  std::error_code error;
  for (fs::directory_iterator next(folder, error); !error && next != fs::directory_iterator(); next.increment(error)) {
    std::string name = next->path().filename();
    if (name.ends_with(kIndexEnding)) name.resize(name.size() - kIndexEnding.size());
    if (name.starts_with('.') || !name.ends_with(extension)) continue;
    const std::optional<ShardName> shard = shard_name(name);
    Index& index = found[shard ? shard->stem + extension : name];
    if (shard) index.files.insert(name);
  }
  PULLBACK_CHECK(!error, FileError, "cannot open {}: {}.", in_quotes(folder), error.message());
  // Trainers keep other things as .bin too.
  if (extension == ".bin")
    std::erase_if(found, [](const auto& item) { return item.first.find("model") == std::string::npos; });
  return found;
}

SourcePtr read_folder(const std::string& folder, const LoadOptions& options, Entries& entries) {
  for (const auto& [usual, extension] :
       {std::pair("model.safetensors", ".safetensors"), {"pytorch_model.bin", ".bin"}}) {
    const std::map<std::string, Index> found = weights_in(folder, extension);
    if (found.empty()) continue;
    PULLBACK_CHECK(found.size() == 1 || found.contains(usual), FileError,
                   "{} is a folder with {} sets of weights, such as {} and {}. Give the path of one.",
                   in_quotes(folder), found.size(), in_quotes(found.begin()->first), in_quotes(found.rbegin()->first));
    const auto& [name, shards] = found.size() == 1 ? *found.begin() : *found.find(usual);
    for (const std::string& file : {name, name + std::string(kIndexEnding)})
      if (std::error_code unused; fs::is_regular_file(fs::path(folder) / file, unused))
        return read_path(fs::path(folder) / file, options, entries);
    PULLBACK_CHECK(!shards.files.empty(), FileError, "{} in {} is not an ordinary file, or is a broken link.",
                   in_quotes(name), in_quotes(folder));
    for (const std::string& file : shards.files)
      PULLBACK_CHECK(shard_name(file)->count == shards.files.size(), FileError,
                     "{} has {} shards and no index, but {} is one of {}.", in_quotes(folder), shards.files.size(),
                     in_quotes(file), shard_name(file)->count);
    return read_shards(in_quotes(folder), folder, shards, options, entries);
  }
  fail<FileError>("{} is a folder without safetensors files or a pytorch_model.bin. Give the path of a file.",
                  in_quotes(folder));
}

}  // namespace

SourcePtr read_path(const std::string& path, const LoadOptions& options, Entries& entries) {
  if (std::error_code unused; fs::is_directory(path, unused)) return read_folder(path, options, entries);
  SourcePtr file = open_file(path);
  if (format_of(*file) == Format::Json)
    return read_shards(file->name(), fs::path(path).parent_path(), read_index(*file), options, entries);
  read_whole(file, options, entries);
  return file;
}

}  // namespace pullback::serialize::detail
