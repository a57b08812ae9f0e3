#pragma once

#include <map>
#include <string>
#include <vector>

#include "io/pickle.h"
#include "io/sink.h"
#include "pullback/engine/ivalue_containers.h"

namespace pullback::serialize::detail {

/// The contents of one of PyTorch's zip archives: the members that describe it, and the storages that they refer to.
class TorchZip {
 public:
  void add(std::string name, std::string bytes) { members_.emplace_back(std::move(name), std::move(bytes)); }
  /// The name of a storage with the tensor's elements in row-major order. Tied tensors get the same one.
  std::string storage_for(const Tensor& tensor);
  void write_to(Sink sink) const;

 private:
  std::vector<std::pair<std::string, std::string>> members_;
  std::vector<Tensor> storages_;
  std::map<std::string, size_t> storage_at_;
};

/// Writes a pickle of protocol 2, with no more than `torch.load(weights_only=True)` or TorchScript's loader allows.
class Pickler {
 public:
  enum class Reader { Python, TorchScript };
  Pickler(Reader reader, TorchZip& zip);

  void write(const IValue& value, int depth = 0);
  /// A TorchScript object. `write_attributes` writes each one's name and then its value.
  void write_object(std::string_view class_name, FunctionRef<void()> write_attributes);
  std::string finish();

 private:
  void write_integer(int64_t integer);
  void write_text(std::string_view text);
  void write_tensor(const Tensor& tensor);
  void write_container(const IValue& value, int depth);
  void write_tuple(FunctionRef<void()> write_items);
  void write_global(std::string_view name);
  void write_call(std::string_view name, FunctionRef<void()> write_arguments);
  void write_opcode(Opcode opcode);
  void write_bytes(uint64_t number, size_t count);

  Reader reader_;
  TorchZip& zip_;
  std::string bytes_;
  size_t opcodes_ = 0;
};

/// Such as `List[Tensor]`. Empty where TorchScript has none, as for a list of mixed types.
std::string script_type(const IValue& value);

/// What Python's `torch.save` makes of the value.
TorchZip python_archive(const IValue& value);

}  // namespace pullback::serialize::detail
