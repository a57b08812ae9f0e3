#pragma once

#include <map>
#include <string>

#include "io/entries.h"

// Each reader checks all of its file, and fills in entries that refer to it.
namespace pullback::serialize::detail {

void read_safetensors(const SourcePtr& file, Entries& entries);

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

Value read_npy(const SourcePtr& file);

/// The members of a zip file in its own order, with their checksums verified.
struct ZipMember {
  std::string name;
  SourcePtr bytes;
};
std::vector<ZipMember> read_zip(const SourcePtr& file, uint64_t max_unpacked_bytes);

/// What libtorch's `torch::save` and Python's `torch.save` write. `folder` is the one that holds `data.pkl`.
void read_torch_archive(const Source& file, const std::vector<ZipMember>& members, const std::string& folder,
                        Entries& entries);

}  // namespace pullback::serialize::detail
