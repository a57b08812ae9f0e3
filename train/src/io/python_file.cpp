#include "io/python_file.h"

#include <algorithm>

namespace pullback::serialize::detail {
namespace {

using Is = Pickled::Kind;

// What a call stands for.
enum class Recipe {
  Unknown,
  FirstArgument,
  Mapping,
  Attributes,
  Sequence,
  Bytes,
  Device,
  NumpyScalar,
  // Tensors from here on.
  Tensor,
  TypedTensor,
  TensorSubclass,
  NumpyArray,
  NumpyBuffer,
};

constexpr std::pair<std::string_view, Recipe> kRecipes[] = {
    {"torch._utils._rebuild_tensor_v2", Recipe::Tensor},
    {"torch._utils._rebuild_tensor", Recipe::Tensor},
    {"torch._utils._rebuild_tensor_v3", Recipe::TypedTensor},
    {"torch._tensor._rebuild_from_type_v2", Recipe::TensorSubclass},
    {"torch._tensor._rebuild_from_type", Recipe::TensorSubclass},
    {"torch.tensor._rebuild_from_type", Recipe::TensorSubclass},
    {"torch._utils._rebuild_parameter", Recipe::FirstArgument},
    {"torch._utils._rebuild_parameter_with_state", Recipe::FirstArgument},
    {"torch._utils._rebuild_device_tensor_from_cpu_tensor", Recipe::FirstArgument},
    {"torch._utils._rebuild_device_tensor_from_numpy", Recipe::FirstArgument},
    {"torch._utils._rebuild_xla_tensor", Recipe::FirstArgument},
    {"torch.nn.parameter.Parameter", Recipe::FirstArgument},
    {"torch.autograd.variable.Variable", Recipe::FirstArgument},
    {"torch.jit._pickle.build_intlist", Recipe::FirstArgument},
    {"torch.jit._pickle.build_doublelist", Recipe::FirstArgument},
    {"torch.jit._pickle.build_boollist", Recipe::FirstArgument},
    {"torch.jit._pickle.build_tensorlist", Recipe::FirstArgument},
    {"torch.jit._pickle.restore_type_tag", Recipe::FirstArgument},
    {"torch.torch_version.TorchVersion", Recipe::FirstArgument},
    {"torch.Size", Recipe::FirstArgument},
    {"torch.device", Recipe::Device},
    {"collections.OrderedDict", Recipe::Mapping},
    {"collections.defaultdict", Recipe::Mapping},
    {"collections.Counter", Recipe::FirstArgument},
    {"collections.deque", Recipe::Sequence},
    {"argparse.Namespace", Recipe::Attributes},
    {"types.SimpleNamespace", Recipe::Attributes},
    {"__builtin__.set", Recipe::FirstArgument},
    {"builtins.set", Recipe::FirstArgument},
    {"__builtin__.frozenset", Recipe::FirstArgument},
    {"builtins.frozenset", Recipe::FirstArgument},
    {"__builtin__.bytes", Recipe::Bytes},
    {"_codecs.encode", Recipe::Bytes},
    {"numpy.core.multiarray.scalar", Recipe::NumpyScalar},
    {"numpy._core.multiarray.scalar", Recipe::NumpyScalar},
    {"numpy.core.multiarray._reconstruct", Recipe::NumpyArray},
    {"numpy._core.multiarray._reconstruct", Recipe::NumpyArray},
    {"numpy.core.numeric._frombuffer", Recipe::NumpyBuffer},
    {"numpy._core.numeric._frombuffer", Recipe::NumpyBuffer},
};

constexpr std::pair<std::string_view, const char*> kOtherTensors[] = {
    {"torch._utils._rebuild_sparse_tensor", "a sparse tensor"},
    {"torch._utils._rebuild_qtensor", "a quantized tensor"},
    {"torch._utils._rebuild_nested_tensor", "a nested tensor"},
    {"torch._utils._rebuild_meta_tensor_no_storage", "a meta tensor (one without data)"},
};

// Protocols 0 and 1 make an instance by _reconstructor(its class, its builtin base, its value as that base).
bool is_reconstructed(const Pickled& call) {
  return call.text() == "copy_reg._reconstructor" || call.text() == "copyreg._reconstructor";
}

std::string_view class_of(const Pickled& object) {
  return is_reconstructed(object) ? object.arguments()[0].text() : object.text();
}

// libtorch's archives are TorchScript objects. Their attributes are read, and their code is not.
bool is_script_object(const Pickled& object) { return object.text().starts_with("__torch__."); }

Recipe recipe_for(std::string_view name) {
  const auto* found = std::find_if(std::begin(kRecipes), std::end(kRecipes), [&](auto& r) { return r.first == name; });
  return found == std::end(kRecipes) ? Recipe::Unknown : found->second;
}

Recipe recipe_of(const Pickled& object) {
  if (object.kind != Is::Call) return Recipe::Unknown;
  return is_script_object(object) ? Recipe::Attributes : recipe_for(class_of(object));
}

const Pickled& unwrapped(const Pickled& wrapper) {
  constexpr int kMaxWrappers = 8;
  const Pickled* object = &wrapper;
  for (int i = 0; i < kMaxWrappers && object->kind == Is::Call; ++i) {
    const Pickled& arguments = object->arguments();
    const Pickled* inner = nullptr;
    if (is_reconstructed(*object)) {
      if (arguments[2].kind == Is::Dict || arguments[2].kind == Is::List || recipe_of(*object) == Recipe::FirstArgument)
        inner = &arguments[2];
    } else if (recipe_of(*object) == Recipe::FirstArgument) {
      // Before PyTorch 0.4 a parameter's data was the first part of its state.
      inner = arguments.items().empty() ? &object->state()[0] : &arguments[0];
    }
    if (!inner || inner->kind == Is::None) break;
    object = inner;
  }
  return *object;
}

Value unreadable(std::string description) { return {.kind = Kind::Unreadable, .text = std::move(description)}; }

Value unknown(std::string_view name, const Pickled& state) {
  for (const auto& [known, description] : kOtherTensors)
    if (name == known) return unreadable(description);
  constexpr size_t kSearched = 64;
  for (size_t i = 0; i < kSearched; i += 2)
    if (state[i].text() == "_parameters")
      return unreadable(message("a whole Python model ({}; save its state_dict() instead)", in_quotes(name)));
  return unreadable("a Python " + in_quotes(name));
}

// Sizes or strides.
std::optional<std::vector<int64_t>> integers(const Pickled& object) {
  const Pickled& tuple = unwrapped(object);
  if ((tuple.kind != Is::Tuple && tuple.kind != Is::List) || tuple.items().size() > kMaxDims) return std::nullopt;
  std::vector<int64_t> numbers;
  for (const Pickled* item : tuple.items()) {
    if (item->kind != Is::Int) return std::nullopt;
    numbers.push_back(item->integer);
  }
  return numbers;
}

// Before protocol 3, bytes are written as the string of the same code points.
std::string latin1(std::string_view text) {
  std::string bytes;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_pair = (text[i] & 0x80) && i + 1 < text.size();
    bytes += is_pair ? static_cast<char>((text[i] & 3) << 6 | (text[i + 1] & 0x3f)) : text[i];
    i += is_pair;
  }
  return bytes;
}

Value unsupported_array(const Pickled& dtype) {
  return unreadable("a NumPy array of the unsupported dtype " + in_quotes(dtype.arguments()[0].text()));
}

std::string storage_name(const Pickled& name) {
  return name.kind == Is::Int ? std::to_string(name.integer) : std::string(name.text());
}

}  // namespace

PythonFile::PythonFile(SourcePtr source, uint64_t& position)
    : source_(std::move(source)), pickle_(*source_, position) {}

uint64_t PythonFile::expansion_limit() const {
  constexpr uint64_t kMin = 32 << 20, kPerByte = 1024, kMax = uint64_t{4} << 30;
  return std::min(kMin + kPerByte * pickle_.size(), kMax);
}

void PythonFile::refuse_expansion() const {
  source_->refuse("expands to over {} MiB of names and values, the limit for its size.", expansion_limit() >> 20);
}

void PythonFile::refuse_root(const std::string& description) const {
  source_->refuse("holds {} and nothing else. Only tensors and plain data are read.", description);
}

bool PythonFile::is_tensor(const Pickled& wrapper) {
  const Pickled& object = unwrapped(wrapper);
  return object.kind == Is::Persistent || recipe_of(object) >= Recipe::Tensor;
}

std::optional<PythonFile::Contents> PythonFile::contents_of(const Pickled& wrapper) {
  const Pickled& object = unwrapped(wrapper);
  if (object.kind == Is::List) return Contents{Grouping::List, object.items()};
  if (object.kind == Is::Tuple) return Contents{Grouping::Tuple, object.items()};
  if (object.kind == Is::Dict) return Contents{Grouping::Dict, object.items()};
  if (object.kind != Is::Call) return std::nullopt;
  // Any class that is filled as a dict or a list is one.
  if (!object.items().empty() && (!object.integer || object.items().size() % 2 == 0))
    return Contents{object.integer ? Grouping::Dict : Grouping::List, object.items()};

  const Recipe recipe = recipe_of(object);
  if (recipe == Recipe::Attributes && (object.state().kind == Is::Dict || object.state().kind == Is::None))
    return Contents{is_script_object(object) ? Grouping::Archive : Grouping::Dict,
                    object.state().kind == Is::Dict ? object.state().items() : Pickled::Items()};
  // Python 2 gives these their items as an argument.
  const Pickled& given = object.arguments()[0];
  if (recipe == Recipe::Sequence) return Contents{Grouping::List, given.items()};
  if (recipe != Recipe::Mapping) return std::nullopt;
  if (given.kind != Is::List) return Contents{Grouping::Dict, {}};
  const auto [pairs, is_new] = pairs_.try_emplace(&given);
  if (is_new)
    for (const Pickled* pair : given.items()) pairs->second.insert(pairs->second.end(), {&(*pair)[0], &(*pair)[1]});
  return Contents{Grouping::Dict, pairs->second};
}

Value PythonFile::value_of(const std::string& key, const Pickled& wrapper) {
  const Pickled& object = unwrapped(wrapper);
  const Pickled& arguments = object.arguments();
  switch (object.kind) {
    case Is::None:
      return {};
    case Is::Bool:
    case Is::Int:
      return {.kind = object.kind == Is::Bool ? Kind::Bool : Kind::Int, .integer = object.integer};
    case Is::BigInt:
      return unreadable("an integer beyond the range of int64");
    case Is::Real:
      return {.kind = Kind::Real, .real = object.real()};
    case Is::Global:
      if (!element_type(&ElementType::torch, object.text())) return unreadable("Python's " + in_quotes(object.text()));
      [[fallthrough]];
    case Is::Text:
      return {.kind = Kind::Text, .text = std::string(object.text())};
    case Is::Persistent: {
      const auto found = tensors.find(storage_name(arguments));
      return found == tensors.end() ? unreadable("a bare storage") : found->second;
    }
    case Is::Call:
      break;
    default:
      return unreadable("a Python container");
  }

  switch (const Recipe recipe = recipe_of(object)) {
    case Recipe::Tensor:
    case Recipe::TypedTensor:
      return tensor(key, arguments, recipe == Recipe::TypedTensor);
    case Recipe::TensorSubclass: {
      // The arguments are a tensor's recipe, the class, that recipe's arguments, and the Python attributes.
      const Recipe inner = recipe_for(arguments[0].text());
      if (inner == Recipe::Tensor || inner == Recipe::TypedTensor)
        return tensor(key, arguments[2], inner == Recipe::TypedTensor);
      return unknown(arguments[arguments[1].text() == "torch.Tensor" ? 0 : 1].text(), {});
    }
    case Recipe::NumpyArray:
    case Recipe::NumpyBuffer:
      return array(key, object);
    case Recipe::NumpyScalar: {
      // Losses and accuracies often reach a checkpoint as these.
      std::shared_ptr<Blob> blob = numpy_blob(arguments[0], arguments[1]);
      if (!blob || blob->count != 1)
        return unreadable("a NumPy value of the unsupported dtype " + in_quotes(arguments[0].arguments()[0].text()));
      Value value = detail::value_of(StoredTensor(key, std::move(blob), {}));
      if (value.kind != Kind::Tensor || isComplexType(value.tensor.geometry().dtype())) return value;
      const Scalar number = value.tensor.load().item();
      if (number.isFloatingPoint()) return {.kind = Kind::Real, .real = number.toDouble()};
      return {.kind = number.isBoolean() ? Kind::Bool : Kind::Int, .integer = number.toLong()};
    }
    case Recipe::Bytes:
      return {.kind = Kind::Text, .text = latin1(arguments[0].text())};
    case Recipe::Device: {
      const std::string index = arguments[1].kind == Is::Int ? message(":{}", arguments[1].integer) : "";
      return {.kind = Kind::Text, .text = std::string(arguments[0].text()) + index};
    }
    default:
      return unknown(class_of(object), object.state());
  }
}

std::string PythonFile::name_of(const Pickled& key, size_t position, int depth) {
  constexpr size_t kMaxTupleItems = 8;
  if (key.kind == Is::Text) return std::string(key.text());
  if (key.kind == Is::None) return "None";
  if (key.kind == Is::Tuple && depth < 2 && key.items().size() <= kMaxTupleItems) {
    std::string name = "(";
    for (size_t i = 0; i < key.items().size(); ++i)
      name.append(i ? ", " : "").append(name_of(key[i], position, depth + 1));
    return name + ")";
  }
  const Value value = is_tensor(key) ? Value() : value_of("a key", key);
  if (value.kind == Kind::Text) return value.text;
  if (value.kind == Kind::Int || value.kind == Kind::Bool) return std::to_string(value.integer);
  return value.kind == Kind::Real ? message("{}", value.real) : message("<key {}>", position);
}

std::shared_ptr<Blob> PythonFile::shared_blob(SourcePtr bytes, const ElementType& type, bool is_big_endian,
                                              bool is_negated, bool is_conjugated) {
  std::shared_ptr<Blob>& blob = blobs_[{bytes.get(), &type, is_big_endian, is_negated, is_conjugated}];
  const auto count = static_cast<int64_t>(bytes->size() / type.width);
  if (!blob)
    blob = std::make_shared<Blob>(Blob{std::move(bytes), 0, count, &type, is_big_endian, is_negated, is_conjugated});
  return blob;
}

// Null unless the object is bytes. They are left in the file where they lie there unescaped.
SourcePtr PythonFile::source_of(const Pickled& bytes) {
  const bool is_encoded = recipe_of(bytes) == Recipe::Bytes;
  const Pickled& text = is_encoded ? bytes.arguments()[0] : bytes;
  if (!is_encoded && text.kind != Is::Text) return nullptr;
  SourcePtr& source = bytes_[&text];
  if (source) return source;
  if (!is_encoded && text.integer >= 0)
    return source = slice_of(source_, source_->name(), text.integer, text.text().size());
  return source = own_bytes(source_->name(), is_encoded ? latin1(text.text()) : std::string(text.text()));
}

// The arguments are (storage, offset, sizes, strides, requires_grad, hooks, [dtype,] [flags]), and a storage is
// ("storage", type, name, device, count, [(name, offset, count) of a view]).
Value PythonFile::tensor(const std::string& key, const Pickled& arguments, bool has_dtype) {
  const Pickled &storage = arguments[0], &id = storage.arguments();
  SourcePtr bytes;
  std::string_view type_name;
  if (storage.kind == Is::Persistent) {
    const auto found = storages.find(storage_name(id[2]));
    if (found == storages.end())
      source_->refuse("lacks the storage {}, the data of {}.", in_quotes(storage_name(id[2])), in_quotes(key));
    bytes = found->second, type_name = id[1].text();
  } else if (const SourcePtr file = storage.text() == "torch.storage._load_from_bytes" ? source_of(id[0]) : nullptr) {
    // Python's own pickle.dump embeds each storage as a file in the format before 1.6.
    auto& [embedded, embedded_type] = embedded_storages_[&id[0]];
    if (uint64_t end = 0; !embedded) {
      const PythonFilePtr inner = open_pickle(file, end);
      if (inner->storages.size() == 1) embedded = inner->storages.begin()->second;
      embedded_type = inner->pickle().root().arguments()[1].text();
    }
    bytes = embedded, type_name = embedded_type;
  }
  const auto sizes = integers(arguments[2]), strides = integers(arguments[3]);
  int64_t offset = 0;
  if (!bytes || !sizes || !strides || arguments[1].kind != Is::Int ||
      __builtin_add_overflow(arguments[1].integer, id[5][1].integer, &offset))
    return unreadable(message("a tensor of an unknown layout or of over {} dimensions", kMaxDims));

  if (has_dtype) type_name = arguments[6].text();
  const ElementType* type = has_dtype ? element_type(&ElementType::torch, type_name) : storage_element_type(type_name);
  if (!type || type->dtype == ScalarType::Undefined)
    return unreadable("a tensor of the unsupported dtype " + in_quotes(type ? type->torch : type_name));

  // A real number is its own conjugate.
  bool is_negated = false, is_conjugated = false;
  const Pickled& flags = arguments[has_dtype ? 7 : 6];
  for (size_t i = 0; i < flags.items().size(); i += 2) {
    const std::string_view flag = flags[i].text();
    if (i > 2 || (flag != "conj" &&
                  (flag != "neg" || !isSignedType(type->dtype) || type->encoding == ElementType::Encoding::Unsigned)))
      return unreadable("a tensor with the unsupported flag " + in_quotes(flag));
    is_negated = is_negated || (flag == "neg" && flags[i + 1].integer);
    is_conjugated = is_conjugated || (flag == "conj" && flags[i + 1].integer && isComplexType(type->dtype));
  }
  StoredTensor stored(key, shared_blob(std::move(bytes), *type, big_endian, is_negated, is_conjugated), *sizes,
                      *strides, offset);
  stored.requires_grad = arguments[4].kind == Is::Bool && arguments[4].integer;
  return detail::value_of(std::move(stored));
}

// A dtype is numpy.dtype("f4", ...), with the byte order as the second part of its state.
std::shared_ptr<Blob> PythonFile::numpy_blob(const Pickled& dtype, const Pickled& bytes) {
  const ElementType* type = element_type(&ElementType::numpy, dtype.arguments()[0].text());
  SourcePtr source = type ? source_of(bytes) : nullptr;
  return source ? shared_blob(std::move(source), *type, dtype.state()[1].text() == ">", false, false) : nullptr;
}

// Either the state is (version, shape, dtype, is_fortran, bytes), or the arguments are (bytes, dtype, shape, order,
// [the permutation to apply]).
Value PythonFile::array(const std::string& key, const Pickled& call) {
  const bool has_state = recipe_of(call) == Recipe::NumpyArray;
  const Pickled& parts = has_state ? call.state() : call.arguments();
  const Pickled& dtype = parts[has_state ? 2 : 1];
  std::shared_ptr<Blob> blob = numpy_blob(dtype, parts[has_state ? 4 : 0]);
  const auto shape = integers(parts[has_state ? 1 : 2]);
  if (!blob || !shape) return unsupported_array(dtype);
  const bool is_fortran = has_state ? parts[3].integer != 0 : parts[3].text() == "F";
  const StoredTensor stored = packed_tensor(key, blob, *shape, is_fortran);
  if (stored.geometry().numel() != blob->count)
    source_->refuse("is damaged: {} has the shape {}, but {} elements.", in_quotes(key), IntArrayRef(*shape),
                    blob->count);
  if (has_state || parts[3].text() != "K") return detail::value_of(stored);

  std::vector<int64_t> sizes, strides;
  for (const int64_t dim : integers(parts[4]).value_or(sizes)) {
    if (dim < 0 || dim >= stored.geometry().dim()) break;
    sizes.push_back((*shape)[dim]);
    strides.push_back(stored.geometry().strides()[dim]);
  }
  if (sizes.size() != shape->size()) return unreadable("a NumPy array of an unknown layout");
  return detail::value_of(StoredTensor(key, std::move(blob), sizes, strides));
}

}  // namespace pullback::serialize::detail
