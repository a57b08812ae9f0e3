#include "io/pickler.h"

#include "io/entries.h"
#include "io/zip_writer.h"
#include "pullback/core/internal/escape.h"
#include "pullback/engine/internal/op.h"

namespace pullback::serialize::detail {
namespace {

// The type that all of them have, or nothing.
std::string common_type(ArrayRef<IValue> values, const char* if_empty) {
  std::string type = values.empty() ? if_empty : script_type(values[0]);
  for (size_t i = 1; i < values.size(); ++i)
    if (script_type(values[i]) != type) return "";
  return type;
}

}  // namespace

std::string script_type(const IValue& value) {
  if (value.isNone()) return "NoneType";
  if (value.isScalar()) return value.isBool() ? "bool" : value.isInt() ? "int" : "float";
  if (value.isString()) return "str";
  if (value.isTensor()) return "Tensor";
  std::string types;
  if (value.isList()) {
    types = common_type(value.toListRef(), value.isTensorList() ? "Tensor" : value.isIntList() ? "int" : "float");
    return types.empty() ? "" : message("List[{}]", types);
  }
  if (value.isGenericDict()) {
    std::vector<IValue> keys, values;
    for (const auto& entry : value.toGenericDict()) keys.push_back(entry.key()), values.push_back(entry.value());
    types = common_type(values, "Tensor");
    return types.empty() ? "" : message("Dict[{}, {}]", common_type(keys, "str"), types);
  }
  if (!value.isTuple()) return "";
  for (const IValue& item : value.toListRef()) {
    const std::string type = script_type(item);
    if (type.empty()) return "";
    types.append(types.empty() ? "" : ", ").append(type);
  }
  return message("Tuple[{}]", types.empty() ? "()" : types);
}

std::string TorchZip::storage_for(const Tensor& tensor) {
  const std::string place = message("{} {} {} {} {}", reinterpret_cast<uintptr_t>(raw(tensor).data), tensor.device(),
                                    tensor.scalar_type(), tensor.sizes(), tensor.strides());
  const auto [found, is_new] = storage_at_.emplace(place, storages_.size());
  if (is_new) storages_.push_back(tensor.detach());
  return std::to_string(found->second);
}

void TorchZip::write_to(Sink sink) const {
  ZipWriter zip(sink);
  for (const auto& [name, bytes] : members_) zip.add("archive/" + name, bytes);
  zip.add("archive/byteorder", "little");
  for (size_t i = 0; i < storages_.size(); ++i)
    zip.add(message("archive/data/{}", i), storages_[i].nbytes(), [&](Sink to) { write_elements(storages_[i], to); });
  zip.add("archive/version", "3\n");
  zip.finish();
}

Pickler::Pickler(Reader reader, TorchZip& zip) : reader_(reader), zip_(zip) {
  write_opcode(Opcode::Proto);
  write_bytes(2, 1);
}

std::string Pickler::finish() {
  write_opcode(Opcode::Stop);
  return std::move(bytes_);
}

// No opcode makes more than one object, so nothing is written that could not be read again.
void Pickler::write_opcode(Opcode opcode) {
  PULLBACK_CHECK(++opcodes_ <= kMaxObjects, ValueError,
                 "the pickle would be over the limit of {} objects. Put long lists into tensors.", kMaxObjects);
  bytes_ += static_cast<char>(opcode);
}

void Pickler::write_bytes(uint64_t number, size_t count) {
  bytes_.append(reinterpret_cast<const char*>(&number), count);
}

void Pickler::write_global(std::string_view name) {
  const size_t dot = name.rfind('.');
  write_opcode(Opcode::Global);
  bytes_ += message("{}\n{}\n", name.substr(0, dot), name.substr(dot + 1));
}

void Pickler::write_tuple(FunctionRef<void()> write_items) {
  write_opcode(Opcode::Mark);
  write_items();
  write_opcode(Opcode::Tuple);
}

void Pickler::write_call(std::string_view name, FunctionRef<void()> write_arguments) {
  write_global(name);
  write_tuple(write_arguments);
  write_opcode(Opcode::Reduce);
}

void Pickler::write_integer(int64_t integer) {
  const size_t width = integer == static_cast<uint8_t>(integer) ? 1 : integer == static_cast<int32_t>(integer) ? 4 : 8;
  write_opcode(width == 1 ? Opcode::BinInt1 : width == 4 ? Opcode::BinInt : Opcode::Long1);
  if (width == 8) write_bytes(width, 1);
  write_bytes(integer, width);
}

void Pickler::write_text(std::string_view text) {
  // Python gets what is not UTF-8 as bytes, which protocol 2 spells as the string of the same code points.
  if (reader_ == Reader::Python && !is_utf8(text)) {
    std::string points;
    for (const unsigned char byte : text) append_code_point(points, byte);
    return write_call("_codecs.encode", [&] { write_text(points), write_text("latin1"); });
  }
  PULLBACK_CHECK(text.size() <= UINT32_MAX, ValueError, "a string of {} bytes is over the limit of 4 GiB.",
                 text.size());
  write_opcode(Opcode::BinUnicode);
  write_bytes(text.size(), 4);
  bytes_ += text;
}

void Pickler::write_tensor(const Tensor& tensor) {
  const ElementType& type = element_type(tensor.scalar_type());
  // Python has no class of storage for the newer dtypes, and libtorch has no other way.
  const bool is_untyped = reader_ == Reader::Python && type.dtype == kUInt16;
  const Ref<const Geometry> packed = Geometry::packed(tensor.sizes(), type.dtype, kCPU);
  write_call(is_untyped ? "torch._utils._rebuild_tensor_v3" : "torch._utils._rebuild_tensor_v2", [&] {
    write_tuple([&] {
      write_text("storage");
      write_global(is_untyped ? "torch.storage.UntypedStorage" : type.storage);
      write_text(zip_.storage_for(tensor));
      write_text("cpu");
      write_integer(is_untyped ? static_cast<int64_t>(tensor.nbytes()) : tensor.numel());
    });
    write_opcode(Opcode::BinPersId);
    write_integer(0);
    for (const IntArrayRef numbers : {packed->sizes(), packed->strides()})
      write_tuple([&] {
        for (const int64_t number : numbers) write_integer(number);
      });
    write(tensor.requires_grad());
    write_call("collections.OrderedDict", [] {});
    if (is_untyped) write_global(type.torch);
  });
}

void Pickler::write_container(const IValue& value, int depth) {
  const auto write_items = [&] {
    for (const IValue& item : value.toListRef()) write(item, depth + 1);
  };
  if (value.isTuple()) return write_tuple(write_items);
  write_opcode(value.isList() ? Opcode::EmptyList : Opcode::EmptyDict);
  write_opcode(Opcode::Mark);
  if (value.isList())
    write_items();
  else
    for (const auto& entry : value.toGenericDict()) write(entry.key(), depth + 1), write(entry.value(), depth + 1);
  write_opcode(value.isList() ? Opcode::Appends : Opcode::SetItems);
}

void Pickler::write(const IValue& value, int depth) {
  if (value.isNone() || (value.isTensor() && !value.toTensor().defined())) return write_opcode(Opcode::None);
  if (value.isBool()) return write_opcode(value.toBool() ? Opcode::NewTrue : Opcode::NewFalse);
  if (value.isInt()) return write_integer(value.toInt());
  if (value.isString()) return write_text(value.toStringRef());
  if (value.isTensor()) return write_tensor(value.toTensor());
  if (value.isDevice()) return write_call("torch.device", [&] { write_text(value.toDevice().str()); });
  if (value.isDouble()) {
    write_opcode(Opcode::BinFloat);
    return write_bytes(__builtin_bswap64(std::bit_cast<uint64_t>(value.toDouble())), 8);
  }
  if (value.isScalarType()) {
    PULLBACK_CHECK(value.toScalarType() != ScalarType::Undefined, TypeError, "the undefined dtype cannot be saved.");
    return write_global(element_type(value.toScalarType()).torch);
  }
  PULLBACK_CHECK(!value.isOpaque(), TypeError, "{} was not understood when it was loaded, so it cannot be saved.",
                 value.tagKind());
  PULLBACK_CHECK(depth < kMaxNesting, ValueError,
                 "the value is nested more deeply than the limit of {}, or contains itself.", kMaxNesting);
  if (reader_ == Reader::Python || value.isTuple()) return write_container(value, depth);
  write_call("torch.jit._pickle.restore_type_tag",
             [&] { write_container(value, depth), write_text(script_type(value)); });
}

void Pickler::write_object(std::string_view class_name, FunctionRef<void()> write_attributes) {
  write_global(class_name);
  for (const Opcode opcode : {Opcode::EmptyTuple, Opcode::NewObj, Opcode::EmptyDict, Opcode::Mark})
    write_opcode(opcode);
  write_attributes();
  write_opcode(Opcode::SetItems);
  write_opcode(Opcode::Build);
}

TorchZip python_archive(const IValue& value) {
  TorchZip zip;
  Pickler pickler(Pickler::Reader::Python, zip);
  pickler.write(value);
  zip.add("data.pkl", pickler.finish());
  return zip;
}

}  // namespace pullback::serialize::detail
