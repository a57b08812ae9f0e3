#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "io/stored_tensor.h"
#include "pullback/train/io/archive.h"

namespace pullback::serialize::detail {

// The limits on a file's description of its contents. docs/files.md states them.
inline constexpr uint64_t kMaxHeaderBytes = 100'000'000;
inline constexpr size_t kMaxEntries = 5'000'000;
inline constexpr int kMaxNesting = 64;

/// What a group, or a list of numbers, stands for. The numbers are part of the file format.
enum class Grouping { Plain, Dict, IntegerDict, List, Tuple, Archive };
/// Plain, for a number that this release does not know.
Grouping grouping_numbered(int64_t number);

/// What an archive holds under one key.
struct Value {
  enum class Kind {
    Group,  ///< The start of a nested archive.
    None,
    Bool,
    Int,
    Real,
    Text,
    Ints,
    Reals,
    Tensor,
    Unreadable,  ///< Something that has no counterpart here, described by `text`.
  };

  Kind kind = Kind::None;
  int64_t integer = 0;
  double real = 0;
  std::string text = {};
  std::vector<int64_t> integers = {};
  std::vector<double> reals = {};
  StoredTensor tensor = {};
  Grouping grouping = Grouping::Plain;
};
using Kind = Value::Kind;

/// Such as `float32 [2, 3]` or `a string`.
std::string describe(const Value& value);
/// An undefined tensor is None.
Value value_of(const Tensor& tensor);
/// Unreadable if it has a uint64 that int64 cannot hold.
Value value_of(StoredTensor tensor);

/// Of None, a number, a string or a list of numbers.
IValue plain_value(const Value& value);

struct Entry {
  std::string key;
  Value value;
  bool used = false;
};

/// An archive, flattened: its keys are dotted paths.
class Entries {
 public:
  /// Replaces any entry of that key. Returns whether the key is new.
  bool put(const std::string& key, Value value);
  /// For readers: refuses a repeated key, and too many entries.
  void add_from(const Source& source, const std::string& key, Value value);
  /// Removes everything under `prefix`.
  void erase_under(const std::string& prefix);

  Entry* find(const std::string& key);
  bool any_under(const std::string& prefix) const;
  /// The entries whose keys start with `prefix`, in the order in which they were added.
  std::vector<Entry*> under(const std::string& prefix);

  std::map<std::string, std::string> metadata;
  /// Whether they come from a map of tensors, which Python expects as a dict.
  bool is_state_dict = false;

 private:
  std::vector<Entry> entries_;
  std::map<std::string, size_t> positions_;
};

class ModuleLoad;

/// What an InputArchive and its nested archives share.
struct OpenFile {
  /// Marks the entry as used. Null if there is none.
  const Value* take(const std::string& key);
  /// Throws if there is none, and says what the file has instead.
  const Value& require(const std::string& key);
  [[noreturn]] void refuse_kind(const std::string& key, const char* wanted);
  /// Throws if `key` is, or lies within, something unreadable.
  void refuse_if_opaque(const std::string& key);
  /// A sentence that lists the first few keys.
  std::string summary();
  /// Reads the entry, for `assign` to give to `target`. Throws if it is no tensor, or cannot become that one.
  Tensor load_for(const Tensor& target, const std::string& key);

  SourcePtr source;
  Entries entries;
  LoadOptions options;
  LoadReport report;
  ModuleLoad* module_load = nullptr;
};

/// A defined leaf keeps its identity and takes over the memory; any other tensor is rebound.
void assign(Tensor& target, const Tensor& loaded);

/// An archive with the entries of `written`, whose tensors it shares.
InputArchive read_back(const OutputArchive& written);

}  // namespace pullback::serialize::detail
