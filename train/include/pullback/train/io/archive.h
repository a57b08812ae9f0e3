#pragma once

/// \file
/// `save` and `load`, and the archives of named tensors that they go through.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "pullback/engine/tensor.h"
#include "pullback/train/io/field.h"
#include "pullback/train/options.h"

#pragma GCC visibility push(default)
namespace pullback {
class IValue;
namespace nn {
class Module;
}
}  // namespace pullback

namespace pullback::serialize {
namespace detail {
class Entries;
struct OpenFile;
}  // namespace detail

/// What a module's load does about entries that do not match.
enum class LoadMode {
  Default,  ///< Missing and misshapen entries are an error; surplus ones, a warning.
  Strict,   ///< All three are an error.
  Lenient,  ///< Whatever fits is loaded, and the rest is a warning.
};

/// What to take from a file, and where to put it. A device or a `LoadMode` converts to it.
struct LoadOptions {
  LoadOptions() = default;
  template <class Where, class = std::enable_if_t<std::is_convertible_v<Where, std::optional<Device>>>>
  LoadOptions(Where device) : device_(device) {}
  LoadOptions(LoadMode mode) : mode_(mode) {}

  /// Where the tensors go. Unless set, a defined tensor stays on its device and a new one is made on the CPU.
  TORCH_ARG(std::optional<Device>, device);
  TORCH_ARG(LoadMode, mode) = LoadMode::Default;
  /// Loads only the part of the file under this name, such as `module.` or `model`.
  TORCH_ARG(std::string, prefix);
  /// The most that a compressed file may unpack to.
  TORCH_ARG(uint64_t, max_unpacked_bytes) = uint64_t{16} << 30;
};

/// The entries that a module's load passed over. A map's load lists as `surplus` those that it could not read.
struct LoadReport {
  std::vector<std::string> missing, misshapen, surplus;
};

/// Collects named tensors and values, without copying the tensors, and writes them as one file.
class OutputArchive {
 public:
  OutputArchive();
  OutputArchive(OutputArchive&&) noexcept;
  OutputArchive& operator=(OutputArchive&&) noexcept;
  ~OutputArchive();

  /// Writing a key again replaces its value. libtorch's `read` must be given the same `is_buffer`.
  void write(const std::string& key, const Tensor& tensor, bool is_buffer = false);
  void write(const std::string& key, const IValue& value);
  /// Its entries become `key.name`.
  void write(const std::string& key, const OutputArchive& nested);
  void write(const Fields& fields);
  template <class... Arguments>
  void operator()(Arguments&&... arguments) {
    write(std::forward<Arguments>(arguments)...);
  }
  /// A note in the file's header, for any safetensors reader.
  void set_metadata(const std::string& key, const std::string& text);

  /// A path that ends in .pt or .pth gets libtorch's archive; any other, and a stream, gets safetensors.
  /// Atomic: whatever happens, the path holds either its earlier file or the whole new one.
  void save_to(const std::string& path) const;
  void save_to(std::ostream& stream) const;
  /// `write` returns how many bytes it took.
  void save_to(const std::function<size_t(const void*, size_t)>& write) const;

  /// For the library.
  detail::Entries& entries() const { return *entries_; }

 private:
  std::unique_ptr<detail::Entries> entries_;
};

/// The entries of a safetensors, libtorch, PyTorch, pickle, .npy or .npz file, which is recognised by its content.
/// Opening checks the whole file; a tensor is read from it when it is asked for.
class InputArchive {
 public:
  /// Promises that a stream or a buffer outlives the archive, which then need not copy it.
  struct Borrowing {};

  InputArchive();
  explicit InputArchive(Borrowing);
  InputArchive(std::shared_ptr<detail::OpenFile> file, std::string prefix);
  InputArchive(InputArchive&&) noexcept;
  InputArchive& operator=(InputArchive&&) noexcept;
  ~InputArchive();

  /// Opens a path, a stream, a buffer, or what two functions read and measure. The path may be that of an index of
  /// shards, or of a folder of weights.
  void load_from(const std::string& path, const LoadOptions& options = {});
  void load_from(std::istream& stream, const LoadOptions& options = {});
  void load_from(const char* data, size_t size, const LoadOptions& options = {});
  void load_from(const std::function<size_t(uint64_t position, void* buffer, size_t count)>& read,
                 const std::function<size_t()>& size, const LoadOptions& options = {});

  /// A key may be a dotted path. A defined tensor keeps its identity, and takes the entry's shape and dtype.
  void read(const std::string& key, Tensor& tensor, bool is_buffer = false);
  void read(const std::string& key, IValue& value);
  void read(const std::string& key, InputArchive& nested);
  /// All or nothing.
  void read(const Fields& fields);
  /// These return false where the key is absent.
  bool try_read(const std::string& key, Tensor& tensor, bool is_buffer = false);
  bool try_read(const std::string& key, IValue& value);
  bool try_read(const std::string& key, InputArchive& nested);
  template <class... Arguments>
  void operator()(Arguments&&... arguments) {
    read(std::forward<Arguments>(arguments)...);
  }

  /// The entries under `key`, of which there may be none.
  InputArchive nested(const std::string& key) const;
  /// The names at this level, in the file's order.
  std::vector<std::string> keys() const;
  /// A safetensors file's note of that name.
  std::optional<std::string> metadata(const std::string& key) const;
  /// Of the latest module or map that was loaded from this file.
  LoadReport report() const;

  /// For the library.
  detail::OpenFile& file() const { return *file_; }
  /// Empty, or this archive's path in the file and a dot.
  const std::string& prefix() const { return prefix_; }

 private:
  std::shared_ptr<detail::OpenFile> file_;
  std::string prefix_;
  bool borrows_ = false;
};

OutputArchive& operator<<(OutputArchive& archive, const Tensor& tensor);
OutputArchive& operator<<(OutputArchive& archive, const std::vector<Tensor>& tensors);
OutputArchive& operator<<(OutputArchive& archive, const std::map<std::string, Tensor>& tensors);
OutputArchive& operator<<(OutputArchive& archive, const Generator& generator);
OutputArchive& operator<<(OutputArchive& archive, const nn::Module& module);
InputArchive& operator>>(InputArchive& archive, Tensor& tensor);
/// Appends.
InputArchive& operator>>(InputArchive& archive, std::vector<Tensor>& tensors);
/// Every tensor in the archive that can be read, by its dotted path. A warning lists what cannot.
InputArchive& operator>>(InputArchive& archive, std::map<std::string, Tensor>& tensors);
InputArchive& operator>>(InputArchive& archive, Generator& generator);
InputArchive& operator>>(InputArchive& archive, nn::Module& module);

/// Optimizers, schedules, loaders, samplers, and any class of yours with these two methods.
template <class T>
concept SavesItself = !std::is_base_of_v<nn::Module, T> && requires(T & value, OutputArchive& out, InputArchive& in) {
  std::as_const(value).save(out);
  value.load(in);
};

template <SavesItself T>
[[gnu::always_inline]] inline OutputArchive& operator<<(OutputArchive& archive, const T& value) {
  return value.save(archive), archive;
}
template <SavesItself T>
[[gnu::always_inline]] inline InputArchive& operator>>(InputArchive& archive, T& value) {
  return value.load(archive), archive;
}

}  // namespace pullback::serialize

namespace pullback {

/// Saves anything that `<<` can write into an archive. `to` is a path, a stream or a function: see `save_to`.
template <class Value, class... To>
[[gnu::always_inline]] inline void save(const Value& value, To&&... to) {
  serialize::OutputArchive archive;
  archive << value;
  archive.save_to(std::forward<To>(to)...);
}

/// Loads anything that `>>` can read from an archive; if it throws, `value` is as it was. `from` is a path, a stream, a
/// buffer or two functions, and then perhaps a device or `LoadOptions`: see `load_from`.
template <class Value, class... From>
[[gnu::always_inline]] inline serialize::LoadReport load(Value& value, From&&... from) {
  serialize::InputArchive archive{serialize::InputArchive::Borrowing()};
  archive.load_from(std::forward<From>(from)...);
  archive >> value;
  return archive.report();
}

/// Writes NumPy's .npy format, which lacks bfloat16: that is written as float32. A save to a path is atomic.
void save_npy(const Tensor& tensor, const std::string& path);
void save_npy(const Tensor& tensor, std::ostream& stream);

}  // namespace pullback
#pragma GCC visibility pop
