#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "io/entries.h"
#include "io/rollback.h"
#include "nn/slots.h"

namespace pullback::serialize::detail {

/// Makes the loads of trees of modules all or nothing.
///
/// While it runs, modules only say which entries they want. Once all are known to fit, they are read straight into
/// their tensors, so the weights are not in memory twice. An override of `Module::load` is the exception: it expects
/// its weights in place after calling the base class, and may do anything to them. So the tensors below it are copied
/// first and written at once.
class ModuleLoad {
 public:
  enum class Purpose { File, StateDict, Undo };

  explicit ModuleLoad(const InputArchive& root, Purpose purpose = Purpose::File);
  ModuleLoad(const ModuleLoad&) = delete;
  ~ModuleLoad();

  /// Announces a tree, before its `load` is called. `is_loading` if an override in `root` has already been entered.
  void expect(nn::Module& root, const std::string& prefix, bool is_loading = false);
  /// Has a failure undone by giving `load` the archive `earlier`. `keeps_values` if a load may overwrite its tensors.
  void undo_by_loading(const OutputArchive& earlier, std::function<void(InputArchive&)> load, bool keeps_values);
  /// Calls `load`, in which modules make their requests, and completes them or undoes everything.
  void run(FunctionRef<void()> load);

  void request(std::string key, const nn::detail::Slot& slot);

 private:
  struct Request {
    std::string key;
    Tensor tensor;
    bool is_optional = false;
  };
  /// What is known of one tensor, whatever number of names it has.
  struct Target {
    Tensor tensor;
    bool is_expected = false, is_guarded = false;
    std::string owners_key;  ///< Its entry under a name where it was registered, and not assigned.
    std::string key;         ///< The entry that it gets, once one fits.
  };

  Target& target_of(const Tensor& tensor);
  void plan(nn::Module& module, const std::string& prefix, bool is_guarded, bool may_replay);
  void guard(Target& target);
  bool needs_new_memory(const Tensor& tensor) const;
  void write(const Target& target);
  void write_deferred();
  LoadReport make_report(bool& lacks) const;
  std::string explain(const LoadReport& report, const std::string& remedy) const;
  void finish();

  OpenFile& file_;
  std::string root_;
  Purpose purpose_;
  ModuleLoad* outer_;
  Rollback rollback_;
  bool is_running_ = false, any_fits_ = false;
  std::set<const nn::Module*> expected_;
  std::map<const void*, Target> targets_;
  std::vector<const Target*> deferred_;
  std::vector<Request> unfit_;
};

}  // namespace pullback::serialize::detail
