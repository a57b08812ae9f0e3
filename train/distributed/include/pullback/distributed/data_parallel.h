#pragma once

/// \file
/// `DistributedDataParallel`, which averages gradients over the ranks.

#include <cstdint>
#include <memory>
#include <optional>
#include <type_traits>

#include "pullback/distributed/process_group.h"
#include "pullback/train/nn/module.h"
#include "pullback/train/options.h"

namespace pullback::distributed {

struct DistributedDataParallelOptions {
  /// A bucket of gradients is closed once it has this size. Unless set: an eighth of the model, within 128 KiB and
  /// 25 MiB.
  TORCH_ARG(std::optional<int64_t>, bucket_bytes);
};

namespace detail {

class Reducer;

/// All of DistributedDataParallel that does not depend on the module's class.
class Replica {
 public:
  /// What `no_sync` returns.
  class [[nodiscard]] NoSyncGuard {
   public:
    explicit NoSyncGuard(std::shared_ptr<Reducer> reducer);
    NoSyncGuard(const NoSyncGuard&) = delete;
    ~NoSyncGuard();

   private:
    std::shared_ptr<Reducer> reducer_;
  };

  /// While the guard lives, backward only adds to this rank's gradients. The next one without it averages the sums.
  NoSyncGuard no_sync() const { return NoSyncGuard(reducer_); }
  /// Gives every rank the buffers of rank 0, such as the statistics of batch norms that are not synchronised.
  void broadcast_buffers() const;

 protected:
  Replica(std::shared_ptr<nn::Module> module, const ProcessGroup& group, const DistributedDataParallelOptions& options);

 private:
  std::shared_ptr<nn::Module> module_;
  ProcessGroup group_;
  std::shared_ptr<Reducer> reducer_;
};

}  // namespace detail

/// A holder of the same module, which is called, saved and loaded like any other. Making it gives every rank the
/// parameters and buffers of rank 0. While it or a copy lives, each backward that reaches the module leaves in every
/// `grad()` the mean of the ranks' gradients.
///
///     distributed::DistributedDataParallel model(Net(), world);
template <class Impl>
class DistributedDataParallel : public nn::ModuleHolder<Impl>, public detail::Replica {
 public:
  using Options = DistributedDataParallelOptions;

  [[gnu::always_inline]] DistributedDataParallel(const nn::ModuleHolder<Impl>& module, const ProcessGroup& group,
                                                 const Options& options = {})
      : nn::ModuleHolder<Impl>(module), Replica(module.module_ptr(), group, options) {}
  [[gnu::always_inline]] DistributedDataParallel(std::shared_ptr<Impl> module, const ProcessGroup& group,
                                                 const Options& options = {})
      : DistributedDataParallel(nn::ModuleHolder<Impl>(std::move(module)), group, options) {}
  /// The module must outlive this.
  [[gnu::always_inline]] DistributedDataParallel(std::type_identity_t<Impl>& module, const ProcessGroup& group,
                                                 const Options& options = {})
      : DistributedDataParallel(std::shared_ptr<Impl>(std::shared_ptr<void>(), &module), group, options) {}
};

template <class Impl, class = std::enable_if_t<std::is_base_of_v<nn::Module, Impl>>>
DistributedDataParallel(Impl&, const ProcessGroup&, const DistributedDataParallelOptions& = {})
    -> DistributedDataParallel<Impl>;

}  // namespace pullback::distributed
