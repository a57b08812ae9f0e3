#pragma once

/// \file
/// Named variables, by which a class lists the state that it saves and loads.

#include <vector>

#pragma GCC visibility push(default)
namespace pullback::serialize {

class InputArchive;
class OutputArchive;

struct FieldType;
/// Defined for bool, int, unsigned, long, long long and their unsigned twins, float, double, std::string, Tensor,
/// std::tuple<double, double>, std::vector of double, int64_t or Tensor, std::deque<Tensor>, and std::optional of
/// int64_t or std::string.
template <class T>
[[gnu::visibility("default")]] const FieldType& field_type();

/// A variable and the name that it has in an archive.
struct Field {
  template <class T>
  Field(const char* name, T& variable) : name(name), variable(&variable), type(&field_type<T>()) {}

  /// Keeps its value where an archive lacks it.
  template <class T>
  static Field optional(const char* name, T& variable) {
    Field field(name, variable);
    field.required = false;
    return field;
  }

  const char* name;
  void* variable;
  const FieldType* type;
  bool required = true;
};
using Fields = std::vector<Field>;

/// Something whose state is a few variables. Overriding `fields` gives it `save` and `load`.
class Stateful {
 public:
  virtual ~Stateful() = default;
  virtual void save(OutputArchive& archive) const;
  /// All or nothing.
  virtual void load(InputArchive& archive);

 protected:
  virtual Fields fields() = 0;
};

}  // namespace pullback::serialize
#pragma GCC visibility pop
