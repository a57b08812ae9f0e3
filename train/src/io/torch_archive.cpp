#include <algorithm>
#include <cstring>
#include <optional>

#include "io/formats.h"
#include "io/pickle.h"

namespace pullback::serialize::detail {
namespace {

using Is = Pickled::Kind;

// What an allowed global stands for.
enum class Recipe { Dtype, Mapping, Tensor, TypedTensor, FirstArgument, Device, Bytes, NumpyDtype, NumpyScalar };

constexpr std::pair<std::string_view, Recipe> kRecipes[] = {
    {"collections.OrderedDict", Recipe::Mapping},
    {"collections.defaultdict", Recipe::Mapping},
    {"argparse.Namespace", Recipe::Mapping},
    {"torch._utils._rebuild_tensor", Recipe::Tensor},
    {"torch._utils._rebuild_tensor_v2", Recipe::Tensor},
    {"torch._utils._rebuild_tensor_v3", Recipe::TypedTensor},
    {"torch._utils._rebuild_parameter", Recipe::FirstArgument},
    {"torch._utils._rebuild_parameter_with_state", Recipe::FirstArgument},
    {"torch.jit._pickle.build_intlist", Recipe::FirstArgument},
    {"torch.jit._pickle.build_doublelist", Recipe::FirstArgument},
    {"torch.jit._pickle.build_boollist", Recipe::FirstArgument},
    {"torch.jit._pickle.build_tensorlist", Recipe::FirstArgument},
    {"torch.jit._pickle.restore_type_tag", Recipe::FirstArgument},
    {"collections.Counter", Recipe::FirstArgument},
    {"__builtin__.set", Recipe::FirstArgument},
    {"builtins.set", Recipe::FirstArgument},
    {"torch.Size", Recipe::FirstArgument},
    {"torch.device", Recipe::Device},
    {"_codecs.encode", Recipe::Bytes},
    {"numpy.dtype", Recipe::NumpyDtype},
    {"numpy.core.multiarray.scalar", Recipe::NumpyScalar},
    {"numpy._core.multiarray.scalar", Recipe::NumpyScalar},
};

struct TorchDtype {
  std::string_view name, storage;
  ScalarType dtype;
};
constexpr TorchDtype kDtypes[] = {
    {"torch.float32", "torch.FloatStorage", kFloat},  {"torch.float64", "torch.DoubleStorage", kDouble},
    {"torch.float16", "torch.HalfStorage", kHalf},    {"torch.bfloat16", "torch.BFloat16Storage", kBFloat16},
    {"torch.int64", "torch.LongStorage", kLong},      {"torch.int32", "torch.IntStorage", kInt},
    {"torch.int16", "torch.ShortStorage", kShort},    {"torch.int8", "torch.CharStorage", kChar},
    {"torch.uint8", "torch.ByteStorage", kByte},      {"torch.bool", "torch.BoolStorage", kBool},
    {"torch.uint16", "torch.UInt16Storage", kUInt16}, {"", "torch.storage.UntypedStorage", kByte}};

std::optional<ScalarType> dtype_named(std::string_view name) {
  for (const TorchDtype& known : kDtypes)
    if (name == known.name || name == known.storage) return known.dtype;
  return std::nullopt;
}

std::optional<Recipe> recipe_for(std::string_view name) {
  // libtorch's archives are TorchScript objects. Their attributes are read, and their code is not.
  if (name.starts_with("__torch__.")) return Recipe::Mapping;
  for (const auto& [known, recipe] : kRecipes)
    if (name == known) return recipe;
  return dtype_named(name) ? std::optional(Recipe::Dtype) : std::nullopt;
}

// Turns the pickle's objects into entries with dotted keys.
class Flattener {
 public:
  Flattener(const Source& file, std::map<std::string, SourcePtr> members, Entries& entries)
      : file_(file), members_(std::move(members)), entries_(entries) {
    const auto order = members_.find("byteorder");
    big_endian_ = order != members_.end() && order->second->size() == 3 && order->second->read_text(0, 3) == "big";
  }

  // The root's key is absent.
  void add(const std::optional<std::string>& key, const Pickled& object, int depth) {
    if (depth > kMostNesting)
      file_.refuse("is nested more deeply than the limit of {}, or contains itself.", kMostNesting);
    const std::optional<Recipe> recipe = object.kind == Is::Call ? recipe_for(object.text) : std::nullopt;
    if (recipe == Recipe::FirstArgument) return add(key, argument(object, 0), depth + 1);
    const bool is_mapping = object.kind == Is::Dict || recipe == Recipe::Mapping;
    if (!is_mapping && (object.kind != Is::Sequence || holds_numbers(object, key.has_value())))
      return put(key.value_or("0"), value_of(key.value_or("0"), object));

    if (key) put(*key, {.kind = Kind::Group});
    const std::string prefix = key ? *key + "." : "";
    // An OrderedDict's state is the versions of a state_dict's modules; another object's is its attributes.
    const bool has_attributes = is_mapping && object.state && !object.text.starts_with("collections.");
    const Pickled& holder = has_attributes ? expect(*object.state, Is::Dict) : object;
    for (size_t i = 0; i < holder.items.size(); ++i) {
      const std::string name = is_mapping ? name_of(*holder.items[i++]) : std::to_string(i);
      add(prefix + name, *holder.items[i], depth + 1);
    }
  }

 private:
  // Shared objects are repeated under each of their keys, so a small pickle could otherwise fill the memory.
  void spend(size_t bytes) {
    constexpr size_t kMostBytes = 256 << 20;
    if ((spent_ += bytes) > kMostBytes)
      file_.refuse("has over {} MiB of names and values, the limit.", kMostBytes >> 20);
  }

  void put(const std::string& key, Value value) {
    spend(2 * key.size() + value.text.size());
    entries_.add_from(file_, key, std::move(value));
  }

  const Pickled& expect(const Pickled& object, Is kind) const {
    if (object.kind != kind) file_.refuse("is damaged: its pickle does not describe its objects as PyTorch does.");
    return object;
  }

  const Pickled& argument(const Pickled& call, size_t index) const {
    if (index >= call.arguments->items.size()) file_.refuse("is damaged: {} lacks an argument.", in_quotes(call.text));
    return *call.arguments->items[index];
  }

  std::string name_of(const Pickled& key) const {
    if (key.kind == Is::Text) return std::string(key.text);
    if (key.kind == Is::Int || key.kind == Is::Bool) return std::to_string(key.integer);
    if (key.kind == Is::Real) return message("{}", key.real);
    file_.refuse("has a dict whose keys are neither strings nor numbers.");
  }

  static bool holds_numbers(const Pickled& list, bool if_empty) {
    const auto is_number = [](const Pickled* item) { return item->kind == Is::Int || item->kind == Is::Real; };
    return list.items.empty() ? if_empty : std::all_of(list.items.begin(), list.items.end(), is_number);
  }

  std::vector<int64_t> integers(const Pickled& list) {
    spend(8 * list.items.size());
    std::vector<int64_t> numbers;
    for (const Pickled* item : expect(list, Is::Sequence).items) numbers.push_back(expect(*item, Is::Int).integer);
    return numbers;
  }

  Value list_of_numbers(const Pickled& list) {
    if (std::all_of(list.items.begin(), list.items.end(), [](const Pickled* item) { return item->kind == Is::Int; }))
      return {.kind = Kind::Ints, .integers = integers(list)};
    spend(8 * list.items.size());
    Value value{.kind = Kind::Reals};
    for (const Pickled* item : list.items)
      value.reals.push_back(item->kind == Is::Int ? static_cast<double>(item->integer) : item->real);
    return value;
  }

  Value value_of(const std::string& key, const Pickled& object) {
    switch (object.kind) {
      case Is::None:
        return {};
      case Is::Bool:
        return {.kind = Kind::Bool, .integer = object.integer};
      case Is::Int:
        return {.kind = Kind::Int, .integer = object.integer};
      case Is::Real:
        return {.kind = Kind::Real, .real = object.real};
      case Is::Text:
      case Is::Global:
        return {.kind = Kind::Text, .text = std::string(object.text)};
      case Is::Sequence:
        return list_of_numbers(object);
      case Is::Call:
        return result_of(key, object);
      default:
        return {.kind = Kind::Unreadable, .text = "a bare storage"};
    }
  }

  Value result_of(const std::string& key, const Pickled& call) {
    switch (*recipe_for(call.text)) {
      case Recipe::Tensor:
        return tensor(key, call, std::nullopt);
      case Recipe::TypedTensor:
        return tensor(key, call, dtype_of(argument(call, 6)));
      case Recipe::Bytes:
        return {.kind = Kind::Text, .text = bytes_of(call)};
      case Recipe::NumpyScalar:
        return numpy_scalar(call);
      case Recipe::Device: {
        const std::string index = call.arguments->items.size() > 1 ? ":" + name_of(argument(call, 1)) : "";
        return {.kind = Kind::Text, .text = name_of(argument(call, 0)) + index};
      }
      default:
        return {.kind = Kind::Unreadable, .text = "a Python " + in_quotes(call.text)};
    }
  }

  ScalarType dtype_of(const Pickled& global) const {
    const std::optional<ScalarType> dtype = dtype_named(expect(global, Is::Global).text);
    if (!dtype) file_.refuse("is damaged: it has {} in place of a dtype.", in_quotes(global.text));
    return *dtype;
  }

  // The arguments are (storage, offset, sizes, strides, requires_grad, ...), and a storage is ("storage", type, name,
  // ...).
  Value tensor(const std::string& key, const Pickled& call, std::optional<ScalarType> given_dtype) {
    const Pickled& storage = expect(argument(call, 0), Is::Persistent);
    const ScalarType dtype = given_dtype ? *given_dtype : dtype_of(argument(storage, 1));
    const std::string name = "data/" + name_of(argument(storage, 2));
    const auto member = members_.find(name);
    if (member == members_.end())
      file_.refuse("is damaged: it lacks {}, the data of {}.", in_quotes(name), in_quotes(key));
    std::shared_ptr<Blob>& blob = blobs_[{name, dtype}];
    const auto count = static_cast<int64_t>(member->second->size() / elementSize(dtype));
    if (!blob) blob = std::make_shared<Blob>(Blob{member->second, 0, count, dtype, big_endian_});
    StoredTensor stored(key, blob, integers(argument(call, 2)), integers(argument(call, 3)),
                        expect(argument(call, 1), Is::Int).integer);
    stored.requires_grad = call.arguments->items.size() > 4 && argument(call, 4).integer != 0;
    return {.kind = Kind::Tensor, .tensor = std::move(stored)};
  }

  // Protocol 2 has no bytes, and writes them as the string of the same code points.
  std::string bytes_of(const Pickled& object) {
    const std::string_view text = expect(object.kind == Is::Call ? argument(object, 0) : object, Is::Text).text;
    spend(text.size());
    if (object.kind == Is::Text) return std::string(text);
    std::string bytes;
    for (size_t i = 0; i < text.size(); ++i) {
      const bool is_pair = (text[i] & 0x80) && i + 1 < text.size();
      bytes += is_pair ? static_cast<char>((text[i] & 3) << 6 | (text[i + 1] & 0x3f)) : text[i];
      i += is_pair;
    }
    return bytes;
  }

  // Losses and accuracies often reach a checkpoint as these.
  Value numpy_scalar(const Pickled& call) {
    const std::string type = name_of(argument(expect(argument(call, 0), Is::Call), 0));
    const std::string bytes = bytes_of(argument(call, 1));
    const auto as = [&](auto number) {
      std::memcpy(&number, bytes.data(), std::min(sizeof number, bytes.size()));
      return number;
    };
    if (type == "f8" || type == "f4") return {.kind = Kind::Real, .real = type == "f8" ? as(0.0) : as(0.0F)};
    if (type == "i8" || type == "i4") return {.kind = Kind::Int, .integer = type == "i8" ? as(int64_t{}) : as(0)};
    if (type == "b1") return {.kind = Kind::Bool, .integer = as(uint8_t{}) != 0};
    return {.kind = Kind::Unreadable, .text = "a NumPy number of the unsupported dtype " + in_quotes(type)};
  }

  const Source& file_;
  std::map<std::string, SourcePtr> members_;
  Entries& entries_;
  std::map<std::pair<std::string, ScalarType>, std::shared_ptr<Blob>> blobs_;
  bool big_endian_ = false;
  size_t spent_ = 0;
};

}  // namespace

void read_torch_archive(const Source& file, const std::vector<ZipMember>& members, const std::string& folder,
                        Entries& entries) {
  std::map<std::string, SourcePtr> by_name;
  for (const ZipMember& member : members)
    if (member.name.starts_with(folder)) by_name[member.name.substr(folder.size())] = member.bytes;
  const Pickle pickle(*by_name.at("data.pkl"), [](std::string_view name) { return recipe_for(name).has_value(); });
  Flattener(file, std::move(by_name), entries).add(std::nullopt, pickle.root(), 0);
}

}  // namespace pullback::serialize::detail
