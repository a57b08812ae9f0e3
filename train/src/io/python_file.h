#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "io/entries.h"
#include "io/pickle.h"

namespace pullback::serialize::detail {

/// A pickle with the storages that it refers to. It knows what the recipes of PyTorch, NumPy and Python's containers
/// stand for; any other object is `Unreadable`.
class PythonFile {
 public:
  struct Contents {
    bool has_keys() const { return grouping == Grouping::Dict || grouping == Grouping::Archive; }

    Grouping grouping;
    Pickled::Items items;  ///< Any keys take turns with their values.
  };

  /// Parses the pickle that starts at `position`, and moves that past it.
  PythonFile(SourcePtr source, uint64_t& position);

  const Source& source() const { return *source_; }
  const Pickle& pickle() const { return pickle_; }

  /// Nothing unless the object is a container.
  std::optional<Contents> contents_of(const Pickled& object);
  /// Of anything but a container. `key` is for messages.
  Value value_of(const std::string& key, const Pickled& object);
  /// A key as text. One that has none is named after its `position` in its dict.
  std::string name_of(const Pickled& key, size_t position, int depth = 0);
  static bool is_tensor(const Pickled& object);

  /// A shared object is repeated under each of its keys, so a small pickle could fill the memory. This is the most
  /// bytes that it may expand to.
  uint64_t expansion_limit() const;
  [[noreturn]] void refuse_expansion() const;
  /// For a file whose outermost object is unreadable.
  [[noreturn]] void refuse_root(const std::string& description) const;

  /// By the names that persistent ids give them.
  std::map<std::string, SourcePtr> storages;
  std::map<std::string, Value> tensors;
  bool big_endian = false;

 private:
  Value tensor(const std::string& key, const Pickled& arguments, bool has_dtype);
  Value array(const std::string& key, const Pickled& call);
  std::shared_ptr<Blob> numpy_blob(const Pickled& dtype, const Pickled& bytes);
  std::shared_ptr<Blob> shared_blob(SourcePtr bytes, const ElementType& type, bool is_big_endian, bool is_negated,
                                    bool is_conjugated);
  SourcePtr source_of(const Pickled& bytes);

  SourcePtr source_;
  Pickle pickle_;
  // What has been worked out once, since a pickle may use an object any number of times.
  std::map<std::tuple<const Source*, const ElementType*, bool, bool, bool>, std::shared_ptr<Blob>> blobs_;
  std::map<const Pickled*, SourcePtr> bytes_;
  std::map<const Pickled*, std::pair<SourcePtr, std::string>> embedded_storages_;
  std::map<const Pickled*, std::vector<const Pickled*>> pairs_;
};
using PythonFilePtr = std::unique_ptr<PythonFile>;

/// The pickle of that name among `torch_members`, or null.
PythonFilePtr open_zipped_pickle(const std::map<std::string, SourcePtr>& members, const std::string& name,
                                 const std::string& storage_folder = "data/");

/// Whether a file's first bytes are those of a pickle, or of what PyTorch wrote before 1.6.
bool starts_pickle(const Source& file);
/// Opens such a file, and sets `end` to where it ends.
PythonFilePtr open_pickle(const SourcePtr& file, uint64_t& end);

/// Adds the file's objects as entries with dotted keys.
void flatten(PythonFile& file, Entries& entries);

}  // namespace pullback::serialize::detail
