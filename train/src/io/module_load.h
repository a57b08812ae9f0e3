#pragma once

#include <string>
#include <vector>

#include "io/entries.h"
#include "pullback/train/nn/module.h"

namespace pullback::serialize::detail {

/// Makes the loads of a tree of modules all or nothing, with no second copy of the weights: while it lives, modules
/// only say which entries they want, and `finish` reads those straight into their tensors, unless one does not fit.
class ModuleLoad {
 public:
  explicit ModuleLoad(const InputArchive& root);
  ModuleLoad(const ModuleLoad&) = delete;
  ~ModuleLoad();

  /// Whether the file has an entry that fits each of the module's tensors, under its usual name.
  bool surely_fits(const nn::Module& module, const std::string& prefix) const;
  /// Once all that remains surely fits: from now on tensors are written at once, so that an override of `Module::load`
  /// finds its weights in place after calling the base class.
  void stop_deferring();

  void request(const std::string& key, const Tensor& tensor);
  void finish();

 private:
  struct Request {
    std::string key;
    Tensor tensor;
  };

  void write(const Request& request) const;
  LoadReport make_report() const;
  std::string explain(const LoadReport& report) const;
  std::string prefix_hint(const LoadReport& report) const;

  OpenFile& file_;
  std::string root_;
  ModuleLoad* outer_;
  bool defers_ = true;
  std::vector<Request> fitting_, unfit_;
  size_t written_ = 0;
};

}  // namespace pullback::serialize::detail
