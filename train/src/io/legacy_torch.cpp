// Pickles outside a zip archive: bare ones, and the two formats of PyTorch before 1.6.

#include <algorithm>
#include <charconv>

#include "io/python_file.h"

namespace pullback::serialize::detail {
namespace {

constexpr size_t kTarBlock = 512;

std::string start_of(const Source& file, uint64_t count) { return file.read_text(0, std::min(count, file.size())); }

// PyTorch's magic number, as the binary and the text protocols write it.
bool has_magic_number(const Source& file) {
  const std::string start = start_of(file, 32);
  return start.find("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") != std::string::npos ||
         start.starts_with("L119547037146038801333356");
}

bool is_tar(const Source& file) { return file.size() >= kTarBlock && file.read_text(257, 5) == "ustar"; }

int64_t read_integer(const Source& file, uint64_t& position) {
  int64_t value = 0;
  file.read(std::exchange(position, position + sizeof value), &value, sizeof value);
  return value;
}

const ElementType& storage_type(const Source& file, std::string_view name) {
  const ElementType* type = storage_element_type(name);
  if (!type) file.refuse("has a storage of the unknown type {}.", in_quotes(name));
  return *type;
}

// A count of elements and then the elements, which are little-endian whoever wrote them.
SourcePtr read_storage(const SourcePtr& file, uint64_t& position, const ElementType& type) {
  const auto count = static_cast<uint64_t>(read_integer(*file, position));
  if (count > (file->size() - position) / type.width)
    file->refuse("is truncated: it has {} bytes, but a storage of {} elements starts at byte {}.", file->size(), count,
                 position);
  return slice_of(file, file->name(), std::exchange(position, position + count * type.width), count * type.width);
}

// Pickles of the magic number, a version, a description of the system, the object and its storages' names; then those.
PythonFilePtr open_sequence(const SourcePtr& file, uint64_t& position) {
  for (int skipped = 0; skipped < 3; ++skipped) const Pickle unused(*file, position);
  auto opened = std::make_unique<PythonFile>(file, position);
  std::map<std::string_view, std::string_view> types;
  for (const Pickled* id : opened->pickle().persistents())
    types.emplace(id->arguments()[2].text(), id->arguments()[1].text());
  const Pickle names(*file, position);
  for (const Pickled* name : names.root().items())
    opened->storages[std::string(name->text())] =
        read_storage(file, position, storage_type(*file, types[name->text()]));
  return opened;
}

// Each member's header has its name at byte 0, and its size in octal at byte 124.
SourcePtr tar_member(const SourcePtr& file, std::string_view name) {
  for (uint64_t position = 0;;) {
    const std::string header = file->read_text(position, kTarBlock);
    uint64_t size = 0;
    if (std::from_chars(&header[124], &header[136], size, 8).ec != std::errc())
      file->refuse("is a tar archive, but not PyTorch's: it lacks {}. Unpack it first.", in_quotes(name));
    position += kTarBlock;
    if (size > file->size() - position) file->refuse("is truncated: a member of its tar archive ends early.");
    if (header.c_str() == name) return slice_of(file, file->name(), position, size);
    position += (size + kTarBlock - 1) / kTarBlock * kTarBlock;
  }
}

// The first format, which torchvision's first weights have. Storages and tensors each have a table, and the object's
// pickle refers to the tensors by number.
PythonFilePtr open_tar(const SourcePtr& file) {
  const SourcePtr storages = tar_member(file, "storages"), tensors = tar_member(file, "tensors");
  std::map<int64_t, std::shared_ptr<Blob>> blobs;
  const auto blob_of = [&](const Pickled& number) {
    const auto found = blobs.find(number.integer);
    if (found == blobs.end()) file->refuse("is damaged: it lacks the storage {}.", number.integer);
    return found->second;
  };

  uint64_t position = 0;
  for (int64_t left = Pickle(*storages, position).root().integer; left > 0; --left) {
    const Pickle row(*storages, position);  // (number, device, type)
    const ElementType& type = storage_type(*file, row.root()[2].text());
    if (type.encoding != ElementType::Encoding::Plain || type.dtype == ScalarType::Undefined)
      file->refuse("is damaged: its format has no {}.", type.torch);
    const SourcePtr bytes = read_storage(storages, position, type);
    blobs[row.root()[0].integer] =
        std::make_shared<Blob>(Blob{bytes, 0, static_cast<int64_t>(bytes->size() / type.width), &type});
  }
  const Pickle views(*storages, position);
  for (const Pickled* row : views.root().items()) {  // (number, its base's number, offset, count)
    Blob view = *blob_of((*row)[1]);
    const int64_t offset = (*row)[2].integer, count = (*row)[3].integer;
    if (offset < 0 || count < 0 || count > view.count - offset) file->refuse("is damaged: a view leaves its storage.");
    view.start += offset * view.type->width, view.count = count;
    blobs[(*row)[0].integer] = std::make_shared<Blob>(std::move(view));
  }

  auto opened = std::make_unique<PythonFile>(tar_member(file, "pickle"), position = 0);
  position = 0;
  for (int64_t left = Pickle(*tensors, position).root().integer; left > 0; --left) {
    const Pickle row(*tensors, position);  // (number, its storage's number, type)
    const auto dim = static_cast<uint32_t>(read_integer(*tensors, position));
    std::vector<int64_t> sizes, strides;
    for (std::vector<int64_t>* numbers : {&sizes, &strides})
      while (numbers->size() < dim) numbers->push_back(read_integer(*tensors, position));
    const int64_t offset = read_integer(*tensors, position);
    const std::string name = std::to_string(row.root()[0].integer);
    // A tensor without dimensions was then an empty one.
    if (dim == 0) sizes = {0}, strides = {1};
    opened->tensors[name] = row.root()[1].kind == Pickled::Kind::None
                                ? Value{.kind = Kind::Unreadable, .text = "a tensor without a storage"}
                                : value_of(StoredTensor(name, blob_of(row.root()[1]), sizes, strides, offset));
  }
  return opened;
}

}  // namespace

bool starts_pickle(const Source& file) {
  const std::string start = start_of(file, 32);
  if (start.size() > 2 && start[0] == '\x80') return start[1] >= 2 && start[1] <= 5 && start[2] != '\0';
  // Protocols 0 and 1 have no signature, so these are the starts of the usual outermost objects.
  constexpr std::string_view kStarts[] = {"(dp",         "(lp",    "}q",    "]q", "ccollections\n",
                                          "ccopy_reg\n", "cnumpy", "ctorch"};
  return std::ranges::any_of(kStarts, [&](std::string_view known) { return start.starts_with(known); }) ||
         has_magic_number(file) || is_tar(file);
}

PythonFilePtr open_pickle(const SourcePtr& file, uint64_t& end) {
  end = 0;
  if (has_magic_number(*file)) return open_sequence(file, end);
  if (!is_tar(*file) || file->read_text(0, 1) == "\x80") return std::make_unique<PythonFile>(file, end);
  end = file->size();
  return open_tar(file);
}

}  // namespace pullback::serialize::detail
