#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "buckets.h"
#include "pullback/distributed/data_parallel.h"

namespace pullback::distributed::detail {

/// Averages a module's gradients in each backward that reaches them.
///
/// A hook copies each gradient into its bucket, and full buckets leave in their order while backward goes on. A rank
/// that does not use some parameter sends its bucket later than the others do, so buckets have a channel of their own.
/// At the end of backward the rest leave, and the ranks compare notes on the user's channel, which is where a rank that
/// is doing something else is found out. Until then `grad()` is left as it is, so a bucket can always be sent again.
/// Sparse embeddings' gradients come last, one by one.
class Reducer : public std::enable_shared_from_this<Reducer> {
 public:
  Reducer(std::shared_ptr<nn::Module> module, std::vector<Parameter> parameters, const ProcessGroup& group,
          std::optional<int64_t> bucket_bytes);
  Reducer(const Reducer&) = delete;
  ~Reducer();

  void attach_hooks();

  /// While it is above zero, hooks do nothing.
  std::atomic<int> pauses{0};

 private:
  struct History {
    bool ever_used = false;  ///< By any rank.
    bool expected = true;    ///< Its bucket waits for it: at first always, then only if it has ever been used.
  };

  /// The gradient that a bucket holds a copy of.
  struct Packed {
    Tensor grad;
    int64_t version = 0;
  };

  struct Shipment {
    Tensor buffer;
    size_t missing = 0;
    std::optional<Work> work;
  };

  void on_gradient(size_t parameter);
  void check_module() const;
  void begin();
  void finish();
  void pack(size_t parameter);
  void pack_changed(size_t bucket);
  bool has_changed(size_t parameter) const;
  const Tensor& buffer_of(size_t bucket);
  void send(size_t bucket);
  Tensor compare_notes();
  void store(size_t parameter, const Tensor& means);

  const std::shared_ptr<nn::Module> module_;
  const std::vector<Parameter> parameters_;
  const ProcessGroup users_group_, own_group_;
  const std::optional<int64_t> bucket_bytes_;
  std::vector<unsigned> hooks_;

  std::mutex mutex_;  // A model on several devices runs hooks on several threads.
  BucketLayout layout_;
  std::vector<History> history_;
  int64_t round_ = 0;
  /// Owned by the final callback, so it also expires when backward throws.
  std::weak_ptr<void> running_;
  const void* backward_call_;  ///< The user's latest, since hooks cannot see the running one.
  std::vector<Packed> packed_;
  std::vector<Shipment> shipments_;
  size_t sent_ = 0;
};

}  // namespace pullback::distributed::detail
