#pragma once

#include <initializer_list>
#include <string_view>

/// What the tools know of ops, by name. An op that is not listed gets a vaguer report, and nothing worse.
namespace pullback::debug {

/// An op's name without the mark of its in-place or `_out` form.
class OpName {
 public:
  OpName(const char* name) : base_(name ? name : "") {
    in_place_ = base_.ends_with('_') && !base_.starts_with("__");
    base_.remove_suffix(in_place_ ? 1 : base_.ends_with("_out") ? 4 : 0);
  }

  bool is_in_place() const { return in_place_; }
  bool is_among(std::initializer_list<std::string_view> names) const {
    for (const std::string_view name : names)
      if (name == base_) return true;
    return false;
  }

  /// It makes a NaN or an infinity of some ordinary numbers.
  bool has_singularities() const {
    return is_among({"log",    "log2",        "log10", "log1p",      "sqrt",  "rsqrt",    "pow",  "div",
                     "divide", "true_divide", "exp",   "exp2",       "expm1", "acos",     "asin", "acosh",
                     "atanh",  "addcdiv",     "logit", "reciprocal", "fmod",  "remainder"});
  }
  /// Each element of its result depends on the operands' elements at the same index alone.
  bool is_elementwise() const {
    return has_singularities() || is_among({"add", "sub", "rsub", "mul", "multiply", "subtract", "addcmul", "where",
                                            "masked_fill", "lerp", "sin", "cos", "tan", "square", "copy", "to"});
  }
  /// In place, it reads nothing of what it overwrites.
  bool overwrites() const {
    return is_among({"copy", "fill", "zero", "normal", "uniform", "bernoulli", "random", "exponential"});
  }
  /// Its result holds numbers that the caller gave it.
  bool takes_values() const {
    return is_among({"tensor", "scalar_tensor", "from_vector", "full", "full_like", "new_full", "fill", "load"});
  }
  bool leaves_uninitialised() const {
    return is_among({"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"});
  }
  bool is_optimizer_step() const { return base_.ends_with("::step"); }
  /// It reads only the shape and type of its operand.
  bool ignores_values() const { return base_.ends_with("_like") || base_.starts_with("new_"); }

 private:
  std::string_view base_;
  bool in_place_;
};

}  // namespace pullback::debug
