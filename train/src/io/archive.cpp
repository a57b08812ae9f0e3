#include "pullback/train/io/archive.h"

#include <algorithm>
#include <cstring>
#include <istream>

#include "io/formats.h"
#include "pullback/core/internal/log.h"
#include "pullback/engine/internal/op.h"

namespace pullback::serialize {

using detail::Entry;
using detail::in_quotes;
using detail::Kind;
using detail::OpenFile;
using detail::SourcePtr;

namespace {

// A value that is saved alone is the first of a list, as in libtorch.
constexpr char kFirstKey[] = "0";

// `read` fills in the entries, and returns their source.
InputArchive open(const LoadOptions& options, FunctionRef<SourcePtr(detail::Entries&)> read) {
  auto file = std::make_shared<OpenFile>();
  file->source = read(file->entries);
  file->options = options;
  std::string prefix = options.prefix();
  if (!prefix.empty() && !prefix.ends_with('.')) prefix += '.';
  if (!prefix.empty() && !file->entries.any_under(prefix)) {
    file->refuse_if_opaque(prefix);
    file->source->refuse("has no entry that starts with {}. {}", in_quotes(prefix), file->summary());
  }
  return {std::move(file), std::move(prefix)};
}

InputArchive open_whole(const SourcePtr& source, const LoadOptions& options) {
  return open(options, [&](detail::Entries& entries) { return read_whole(source, options, entries), source; });
}

// Reads what starts at the stream's position, and moves past it. As in libtorch, a stream that holds one file gives
// that from any position.
SourcePtr read_next(std::streambuf& stream, const SourcePtr& whole, bool borrows, const LoadOptions& options,
                    detail::Entries& entries) {
  const uint64_t position = std::clamp<std::streamoff>(stream.pubseekoff(0, std::ios::cur, std::ios::in), 0,
                                                       static_cast<std::streamoff>(whole->size()));
  const SourcePtr rest = slice_of(whole, whole->name(), position, whole->size() - position);
  const detail::Format format = format_of(*rest);
  const uint64_t start = format == detail::Format::Unknown || format == detail::Format::Json ? 0 : position;
  SourcePtr source = start == 0 ? whole : rest;
  if (!borrows) source = copy_of(*source);
  const uint64_t end = start + read_first(source, options, entries);
  if (start != position && end != whole->size())
    whole->refuse("has nothing more to load at byte {}. To read it again, seek to its start.", position);
  stream.pubseekpos(static_cast<std::streamoff>(end), std::ios::in);
  return source;
}

std::shared_ptr<OpenFile> file_in_memory(const char* name) {
  auto file = std::make_shared<OpenFile>();
  file->source = detail::borrow_function(name, 0, nullptr);
  return file;
}

}  // namespace

InputArchive detail::read_back(const OutputArchive& written) {
  std::shared_ptr<OpenFile> file = file_in_memory("the archive");
  file->entries = written.entries();
  return {std::move(file), ""};
}

OutputArchive::OutputArchive() : entries_(std::make_unique<detail::Entries>()) {}
OutputArchive::OutputArchive(OutputArchive&& other) noexcept : OutputArchive() { entries_.swap(other.entries_); }
OutputArchive& OutputArchive::operator=(OutputArchive&& other) noexcept { return entries_.swap(other.entries_), *this; }
OutputArchive::~OutputArchive() = default;

void OutputArchive::write(const std::string& key, const Tensor& tensor, bool is_buffer) {
  detail::Value value = detail::value_of(tensor);
  value.tensor.is_buffer = is_buffer;
  entries_->put(key, std::move(value));
}

void OutputArchive::write(const std::string& key, const OutputArchive& nested) {
  PULLBACK_OP("save");
  PULLBACK_CHECK(&nested != this, ValueError, "an archive cannot be written into itself, as {}.", in_quotes(key));
  if (!entries_->put(key, {.kind = Kind::Group, .grouping = detail::Grouping::Archive}))
    entries_->erase_under(key + ".");
  for (const Entry* entry : nested.entries_->under("")) entries_->put(key + "." + entry->key, entry->value);
}

void OutputArchive::set_metadata(const std::string& key, const std::string& text) {
  PULLBACK_OP("set_metadata");
  PULLBACK_CHECK(!key.starts_with("pullback."), ValueError, "names that start with \"pullback.\" are taken: {}.",
                 in_quotes(key));
  entries_->metadata[key] = text;
}

void OutputArchive::save_to(const std::string& path) const {
  PULLBACK_OP("save");
  if (path.ends_with(".pt") || path.ends_with(".pth")) return detail::write_torch_archive(*this, path);
  detail::SafetensorsWriter writer(*entries_);
  detail::AtomicFile file(path);
  writer.write_to(file);
  file.commit();
}

void OutputArchive::save_to(std::ostream& stream) const {
  PULLBACK_OP("save");
  detail::write_stream(stream, [&](detail::Sink sink) { detail::SafetensorsWriter(*entries_).write_to(sink); });
}

void OutputArchive::save_to(const std::function<size_t(const void*, size_t)>& write) const {
  PULLBACK_OP("save");
  detail::SafetensorsWriter(*entries_).write_to([&](std::string_view bytes) {
    const size_t taken = write(bytes.data(), bytes.size());
    PULLBACK_CHECK(taken == bytes.size(), FileError, "the writing function took {} of {} bytes.", taken, bytes.size());
  });
}

InputArchive::InputArchive() : file_(file_in_memory("an archive without a call of load_from")) {}
InputArchive::InputArchive(Borrowing) : InputArchive() { borrows_ = true; }
InputArchive::InputArchive(std::shared_ptr<OpenFile> file, std::string prefix)
    : file_(std::move(file)), prefix_(std::move(prefix)) {}
InputArchive::InputArchive(InputArchive&& other) noexcept : borrows_(other.borrows_) { *this = std::move(other); }
InputArchive::~InputArchive() = default;

// What is moved from stays usable.
InputArchive& InputArchive::operator=(InputArchive&& other) noexcept {
  file_ = other.file_;
  prefix_ = std::move(other.prefix_);
  return *this;
}

void InputArchive::load_from(const std::string& path, const LoadOptions& options) {
  PULLBACK_OP("load");
  *this = open(options, [&](detail::Entries& entries) { return read_path(path, options, entries); });
}

void InputArchive::load_from(std::istream& stream, const LoadOptions& options) {
  PULLBACK_OP("load");
  const SourcePtr whole = detail::borrow_stream(stream);
  const auto read = [&](detail::Entries& entries) {
    return read_next(*stream.rdbuf(), whole, borrows_, options, entries);
  };
  *this = whole ? open(options, read) : open_whole(detail::rest_of(stream), options);
}

void InputArchive::load_from(const char* data, size_t size, const LoadOptions& options) {
  PULLBACK_OP("load");
  PULLBACK_CHECK(data || size == 0, ValueError, "the buffer of {} bytes is a null pointer.", size);
  const auto read = [data](uint64_t position, void* to, size_t count) {
    std::memcpy(to, data + position, count);
    return count;
  };
  const auto size_of = [size] { return size; };
  load_from(read, size_of, options);
}

void InputArchive::load_from(const detail::ReadFunction& read, const std::function<size_t()>& size,
                             const LoadOptions& options) {
  PULLBACK_OP("load");
  const SourcePtr source = detail::borrow_function("the data", size(), read);
  *this = open_whole(borrows_ ? source : copy_of(*source), options);
}

void InputArchive::read(const std::string& key, Tensor& tensor, bool /*is_buffer*/) {
  PULLBACK_OP("load");
  detail::assign(tensor, file_->load_for(tensor, prefix_ + key));
}

bool InputArchive::try_read(const std::string& key, Tensor& tensor, bool is_buffer) {
  PULLBACK_OP("load");
  const Entry* entry = file_->entries.find(prefix_ + key);
  if (!entry || (entry->value.kind != Kind::Tensor && entry->value.kind != Kind::Unreadable)) return false;
  read(key, tensor, is_buffer);
  return true;
}

void InputArchive::read(const std::string& key, InputArchive& nested) {
  PULLBACK_OP("load");
  if (!try_read(key, nested)) file_->refuse_kind(prefix_ + key, "a nested archive");
}

bool InputArchive::try_read(const std::string& key, InputArchive& nested) {
  const std::string path = prefix_ + key;
  const Entry* entry = file_->entries.find(path);
  if (!(entry && entry->value.kind == Kind::Group) && !file_->entries.any_under(path + ".")) return false;
  nested = this->nested(key);
  return true;
}

InputArchive InputArchive::nested(const std::string& key) const { return {file_, prefix_ + key + "."}; }

std::vector<std::string> InputArchive::keys() const {
  std::vector<std::string> keys;
  for (const Entry* entry : file_->entries.under(prefix_)) {
    // A dot is part of the name, unless what comes before it was written as a nested archive.
    bool is_nested = false;
    for (size_t dot = prefix_.size(); !is_nested && (dot = entry->key.find('.', dot)) != std::string::npos; ++dot) {
      const Entry* outer = file_->entries.find(entry->key.substr(0, dot));
      is_nested = outer && outer->value.kind == Kind::Group;
    }
    if (!is_nested) keys.push_back(entry->key.substr(prefix_.size()));
  }
  return keys;
}

std::optional<std::string> InputArchive::metadata(const std::string& key) const {
  const auto found = file_->entries.metadata.find(key);
  return found == file_->entries.metadata.end() ? std::nullopt : std::optional(found->second);
}

LoadReport InputArchive::report() const { return file_->report; }

OutputArchive& operator<<(OutputArchive& archive, const Tensor& tensor) {
  archive.write(kFirstKey, tensor);
  return archive;
}

OutputArchive& operator<<(OutputArchive& archive, const std::vector<Tensor>& tensors) {
  for (size_t i = 0; i < tensors.size(); ++i) archive.write(std::to_string(i), tensors[i]);
  return archive;
}

OutputArchive& operator<<(OutputArchive& archive, const std::map<std::string, Tensor>& tensors) {
  archive.entries().is_state_dict = true;
  for (const auto& [name, tensor] : tensors) archive.write(name, tensor);
  return archive;
}

OutputArchive& operator<<(OutputArchive& archive, const Generator& generator) {
  return archive << generator.get_state();
}

InputArchive& operator>>(InputArchive& archive, Tensor& tensor) {
  PULLBACK_OP("load");
  const std::vector<std::string> keys = archive.keys();
  archive.read(keys.size() == 1 ? keys[0] : kFirstKey, tensor);
  return archive;
}

InputArchive& operator>>(InputArchive& archive, std::vector<Tensor>& tensors) {
  PULLBACK_OP("load");
  OpenFile& file = archive.file();
  if (file.entries.any_under(archive.prefix())) file.require(archive.prefix() + kFirstKey);
  std::vector<Tensor> loaded;
  for (std::string key; file.entries.find(key = archive.prefix() + std::to_string(loaded.size()));)
    loaded.push_back(file.load_for({}, key));
  tensors.insert(tensors.end(), loaded.begin(), loaded.end());
  return archive;
}

InputArchive& operator>>(InputArchive& archive, std::map<std::string, Tensor>& tensors) {
  PULLBACK_OP("load");
  constexpr size_t kShown = 3;
  OpenFile& file = archive.file();
  std::map<std::string, Tensor> loaded;
  LoadReport report;
  std::string listed;
  for (const Entry* entry : file.entries.under(archive.prefix())) {
    if (entry->value.kind == Kind::Tensor)
      loaded[entry->key.substr(archive.prefix().size())] = file.load_for({}, entry->key);
    if (entry->value.kind != Kind::Unreadable) continue;
    if (report.surplus.size() < kShown) listed += message("\n  {}: {}", in_quotes(entry->key), entry->value);
    report.surplus.push_back(entry->key);
  }
  if (const size_t count = report.surplus.size(); count > 0) {
    if (count > kShown) listed += message("\n  and {} more", count - kShown);
    if (loaded.empty()) file.source->refuse("has no tensor that can be read. It holds:{}", listed);
    logging::warn_here(message("{} was loaded, but for {} {} that cannot be read:{}", file.source->name(), count,
                               count == 1 ? "entry" : "entries", listed));
  }
  file.report = std::move(report);
  tensors = std::move(loaded);
  return archive;
}

InputArchive& operator>>(InputArchive& archive, Generator& generator) {
  PULLBACK_OP("load");
  Tensor state;
  archive >> state;
  generator.set_state(state.defined() ? state.cpu() : state);
  return archive;
}

}  // namespace pullback::serialize
