#pragma once

#include <map>
#include <string>

#include "io/entries.h"

// Each reader checks all of its file, and fills in entries that refer to it.
namespace pullback::serialize::detail {

enum class Format { Unknown, Safetensors, Zip, Npy, Pickle, Json };
Format format_of(const Source& file);

/// Reads a file, an index of shards or a folder of weights. Returns the source that stands for it all.
SourcePtr read_path(const std::string& path, const LoadOptions& options, Entries& entries);
void read_whole(const SourcePtr& file, const LoadOptions& options, Entries& entries);
/// Arrays and pickles may be written one after another. Returns where the first ends.
uint64_t read_first(const SourcePtr& file, const LoadOptions& options, Entries& entries);

void read_safetensors(const SourcePtr& file, Entries& entries);
/// For use before parsing, since a parsed document takes far more memory than its text.
void check_json_nesting(const Source& file, std::string_view text);

/// Writes entries as safetensors. The checksum is near the start, so it takes two passes, or one and an overwrite.
class SafetensorsWriter {
 public:
  explicit SafetensorsWriter(Entries& entries);
  void write_to(AtomicFile& file);
  void write_to(Sink sink);

 private:
  std::string write_and_sum(Sink sink) const;

  std::string header_;
  std::vector<const StoredTensor*> tensors_;
};

/// Reads the array at `position`, and moves that past it.
Value read_npy(const SourcePtr& file, uint64_t& position);

/// The members of a zip file in its own order, with their checksums verified.
struct ZipMember {
  std::string name;
  SourcePtr bytes;
};
std::vector<ZipMember> read_zip(const SourcePtr& file, uint64_t max_unpacked_bytes);

/// The members of the folder that holds `data.pkl`, named from there. Empty unless the archive is PyTorch's.
std::map<std::string, SourcePtr> torch_members(const std::vector<ZipMember>& members);
void read_torch_archive(const std::map<std::string, SourcePtr>& members, Entries& entries);

/// Writes libtorch's archive, or Python's for a state dict.
void write_torch_archive(const OutputArchive& written, const std::string& path);
/// Reads an archive that `write_torch_archive` wrote. Returns false for any other.
bool read_listing(const std::map<std::string, SourcePtr>& members, Entries& entries);

}  // namespace pullback::serialize::detail
