#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "pullback/engine/ivalue.h"
#include "pullback/engine/node.h"

namespace pullback::autograd {

/// The results that a custom Function's forward put into `saved_data`. A result owns its node, and the node owns the
/// data, so the data holds stand-ins over the same memory, which have the results' history only while backward runs.
class KeptResults {
 public:
  /// Replaces `result`, the `index`th, and its views wherever `data` holds them. Makes `kept` if there are any.
  static void take_out(std::map<std::string, IValue>& data, const Tensor& result, uint32_t index,
                       std::unique_ptr<KeptResults>& kept);

  /// Lives around backward. `kept` may be null.
  class Attachment {
   public:
    Attachment(KeptResults* kept, Node& node);
    Attachment(const Attachment&) = delete;
    ~Attachment();

   private:
    KeptResults* kept_;
  };

 private:
  struct StandIn {
    Tensor tensor;
    uint32_t index;
  };

  std::vector<StandIn> stand_ins_;
  std::recursive_mutex mutex_;  // Threads may run one node at once.
  int attachments_ = 0;
};

}  // namespace pullback::autograd
