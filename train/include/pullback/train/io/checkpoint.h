#pragma once

/// \file
/// `Checkpoint`, which saves all the parts of a run in one file.

#include <string>
#include <type_traits>
#include <typeinfo>
#include <vector>

#include "pullback/train/io/archive.h"
#include "pullback/train/nn/module.h"

#pragma GCC visibility push(default)
namespace pullback::serialize {

/// Everything that a run needs to go on with the same bits, for `save` and `load`. It refers to what is added, which
/// must outlive it, and it always includes the default generator. A load is all or nothing.
///
///     serialize::Checkpoint run;
///     run.add("model", model).add("optimizer", optimizer).add("loader", *loader).add("epoch", epoch);
///     save(run, "run.safetensors");
class Checkpoint {
 public:
  Checkpoint();
  Checkpoint(const Checkpoint&);
  Checkpoint& operator=(const Checkpoint&);
  ~Checkpoint();

  /// `part` is a module, a number, a string, a tensor, or anything else that `save` and `load` take.
  template <class T>
  Checkpoint& add(const std::string& name, T& part) {
    if constexpr (std::is_base_of_v<nn::Module, T>)
      return add_part(name, {.module = &part});
    else if constexpr (nn::detail::Holder<T> || std::is_convertible_v<T&, std::shared_ptr<nn::Module>>)
      return add(name, *part);
    else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string> || std::is_same_v<T, Tensor>)
      return add_part(name, {.variable = &part, .type = &field_type<T>()});
    else
      return add_part(name,
                      {.variable = &part,
                       .own_class = SavesItself<T> ? &typeid(T) : nullptr,
                       .save = [](OutputArchive& archive, void* value) { archive << *static_cast<T*>(value); },
                       .load = [](InputArchive& archive, void* value) { replace(archive, *static_cast<T*>(value)); }});
  }

  void save(OutputArchive& archive) const;
  void load(InputArchive& archive);

 private:
  struct Part {
    nn::Module* module = nullptr;
    void* variable = nullptr;
    const FieldType* type = nullptr;
    const std::type_info* own_class = nullptr;  ///< If it has a `load` method.
    void (*save)(OutputArchive&, void*) = nullptr;
    void (*load)(InputArchive&, void*) = nullptr;
  };
  struct NamedPart;

  template <class T>
  static void replace(InputArchive& archive, T& value) {
    archive >> value;
  }
  static void replace(InputArchive& archive, std::vector<Tensor>& tensors);
  Checkpoint& add_part(const std::string& name, const Part& part);

  std::vector<NamedPart> parts_;
};

}  // namespace pullback::serialize
#pragma GCC visibility pop
