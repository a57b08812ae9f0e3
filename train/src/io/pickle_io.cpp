#include <algorithm>

#include "io/formats.h"
#include "io/pickler.h"
#include "io/python_file.h"
#include "pullback/engine/internal/op.h"
#include "pullback/train/io/pickle.h"

namespace pullback {
namespace serialize::detail {
namespace {

using Is = Pickled::Kind;

class Unpickler {
 public:
  explicit Unpickler(PythonFile& file) : file_(file), room_(file.expansion_limit()) {}

  // `key` is the object's dotted path, for messages.
  IValue build(const Pickled& object, const std::string& key) {
    const std::optional<PythonFile::Contents> contents = file_.contents_of(object);
    if (!contents) return build_leaf(object, key);
    spend(kContainerBytes + key.size());
    if (std::ranges::count(path_, &object)) return opaque("a container that contains itself", key);
    if (path_.size() >= kMaxNesting)
      return opaque(message("a container nested more deeply than the limit of {}", kMaxNesting), key);
    path_.push_back(&object);
    const std::string prefix = key.empty() ? "" : key + ".";
    IValue built = contents->has_keys() ? build_dict(contents->items, prefix) : build_sequence(*contents, prefix);
    path_.pop_back();
    return built;
  }

 private:
  static constexpr size_t kLeafBytes = 64, kContainerBytes = 256;

  static IValue opaque(const std::string& description, const std::string& key) {
    return IValue::opaque(key.empty() ? description : message("{} (at {})", description, in_quotes(key)));
  }

  static bool is_simple(const IValue& value) { return value.isNone() || value.isScalar() || value.isString(); }

  IValue build_dict(Pickled::Items items, const std::string& prefix) {
    impl::GenericDict dict;
    for (size_t i = 0; i < items.size(); i += 2) {
      const std::string name = file_.name_of(*items[i], i / 2);
      const IValue key = build(*items[i], prefix + name);
      const bool is_key = is_simple(key) || (key.isTuple() && std::ranges::all_of(key.toListRef(), is_simple));
      dict.insert_or_assign(is_key ? key : name, build(*items[i + 1], prefix + name));
    }
    return dict;
  }

  IValue build_sequence(const PythonFile::Contents& contents, const std::string& prefix) {
    std::vector<IValue> items;
    for (const Pickled* item : contents.items) items.push_back(build(*item, prefix + std::to_string(items.size())));
    return contents.grouping == Grouping::Tuple ? IValue(ivalue::Tuple::create(std::move(items))) : IValue(items);
  }

  IValue build_leaf(const Pickled& object, const std::string& key) {
    const Value value = file_.value_of(key, object);
    spend(kLeafBytes + key.size() + value.text.size());
    if (value.kind == Kind::Unreadable) return opaque(value.text, key);
    if (value.kind == Kind::Tensor) {
      Tensor tensor = value.tensor.load();
      return tensor.set_requires_grad(value.tensor.requires_grad && is_differentiable(tensor));
    }
    if (value.kind != Kind::Text) return plain_value(value);
    if (const ElementType* type = object.kind == Is::Global ? element_type(&ElementType::torch, value.text) : nullptr)
      if (type->dtype != ScalarType::Undefined && type->encoding == ElementType::Encoding::Plain) return type->dtype;
    if (object.kind == Is::Call && object.text() == "torch.device") try {
        return Device(value.text);
      } catch (const Error&) {
        // A kind of device that only PyTorch has keeps its name.
      }
    return value.text;
  }

  void spend(size_t bytes) {
    if (bytes > room_) file_.refuse_expansion();
    room_ -= bytes;
  }

  PythonFile& file_;
  uint64_t room_;
  std::vector<const Pickled*> path_;
};

PythonFilePtr open_pickled(const SourcePtr& source) {
  const Format format = format_of(*source);
  if (uint64_t end = 0; format == Format::Pickle) return open_pickle(source, end);
  if (format == Format::Zip)
    if (auto file = open_zipped_pickle(torch_members(read_zip(source, LoadOptions().max_unpacked_bytes())), "data.pkl"))
      return file;
  if (source->size() == 0) source->refuse("is empty. Was its file opened?");
  source->refuse("is not a file of torch.save, nor a pickle. torch::load reads other formats.");
}

}  // namespace
}  // namespace serialize::detail

std::vector<char> pickle_save(const IValue& value) {
  PULLBACK_OP("pickle_save");
  std::vector<char> bytes;
  serialize::detail::python_archive(value).write_to(
      [&](std::string_view piece) { bytes.insert(bytes.end(), piece.begin(), piece.end()); });
  return bytes;
}

IValue pickle_load(const std::vector<char>& bytes) {
  PULLBACK_OP("pickle_load");
  using namespace serialize::detail;
  const PythonFilePtr file =
      open_pickled(borrow_function("the data", bytes.size(), [&](uint64_t at, void* to, size_t n) {
        return std::copy_n(bytes.data() + at, n, static_cast<char*>(to)), n;
      }));
  IValue value = Unpickler(*file).build(file->pickle().root(), "");
  if (value.isOpaque()) file->refuse_root(value.tagKind());
  return value;
}

}  // namespace pullback
