// Tells the formats apart by their first bytes.

#include "io/formats.h"

#include <algorithm>

#include "io/python_file.h"
#include "pullback/core/internal/log.h"

namespace pullback::serialize::detail {
namespace {

std::string start_of(const Source& file) { return file.read_text(0, std::min<uint64_t>(file.size(), 32)); }

void read_zipped(const SourcePtr& file, const LoadOptions& options, Entries& entries) {
  const std::vector<ZipMember> members = read_zip(file, options.max_unpacked_bytes());
  if (const auto by_name = torch_members(members); !by_name.empty()) return read_torch_archive(by_name, entries);
  const auto is_array = [](const ZipMember& member) {
    return member.name.ends_with(".npy") && !member.name.starts_with("__MACOSX/");
  };
  if (!members.empty() && std::ranges::none_of(members, is_array))
    file->refuse("is a zip file, but neither PyTorch's nor NumPy's: it holds {}.", in_quotes(members[0].name));
  for (const ZipMember& member : members) {
    if (uint64_t position = 0; is_array(member))
      entries.add_from(*file, member.name.substr(0, member.name.size() - 4), read_npy(member.bytes, position));
    else
      entries.add_from(*file, member.name, {.kind = Kind::Unreadable, .text = "a file that is no array"});
  }
}

}  // namespace

Format format_of(const Source& file) {
  const std::string start = start_of(file);
  // No header is long enough to need the eighth byte of its length.
  const bool has_header = start.size() > 8 && start[7] == '\0' && start[8] == '{';
  if (start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06")) return Format::Zip;
  if (start.starts_with("\x93NUMPY")) return Format::Npy;
  if (has_header) return Format::Safetensors;
  if (starts_pickle(file)) return Format::Pickle;
  const size_t first = start.find_first_not_of("\xef\xbb\xbf \t\r\n");
  const bool is_json = start.size() > 8 && start[7] != '\0' && first != std::string::npos && start[first] == '{';
  return is_json ? Format::Json : Format::Unknown;
}

uint64_t read_first(const SourcePtr& file, const LoadOptions& options, Entries& entries) {
  uint64_t end = file->size();
  switch (format_of(*file)) {
    case Format::Zip:
      read_zipped(file, options, entries);
      return end;
    case Format::Npy:
      entries.add_from(*file, "0", read_npy(file, end = 0));
      return end;
    case Format::Safetensors:
      read_safetensors(file, entries);
      return end;
    case Format::Pickle:
      flatten(*open_pickle(file, end), entries);
      return end;
    case Format::Json:
      file->refuse("is JSON. If it is an index of shards, load it by its path.");
    case Format::Unknown:
      break;
  }
  const std::string start = start_of(*file);
  if (start.size() <= 8) file->refuse("is truncated: it has only {} bytes.", start.size());
  if (start.starts_with("version https://git-lfs"))
    file->refuse("is a Git LFS pointer, not the file itself. Run `git lfs pull`.");
  if (start.starts_with("\x1f\x8b")) file->refuse("is compressed with gzip. Unpack it first.");
  file->refuse("is not a safetensors, libtorch, PyTorch, pickle, .npy or .npz file: it starts with {}.",
               in_quotes(start));
}

void read_whole(const SourcePtr& file, const LoadOptions& options, Entries& entries) {
  uint64_t position = read_first(file, options, entries);
  const auto next_format = [&] { return format_of(*slice_of(file, file->name(), position, file->size() - position)); };
  // Calls of NumPy's save on one open file make a list.
  if (format_of(*file) == Format::Npy)
    for (size_t count = 1; next_format() == Format::Npy; ++count)
      entries.add_from(*file, std::to_string(count), read_npy(file, position));
  if (next_format() != Format::Unknown)
    logging::warn_here(
        message("{} holds more after its first {} bytes. To read each part in turn, pass a std::istream.", file->name(),
                position));
}

}  // namespace pullback::serialize::detail
