#pragma once

#include <string>
#include <vector>

#include "pullback/core/module_label.h"
#include "pullback/engine/anomaly.h"
#include "pullback/engine/tensor.h"

/// Where NaNs and infinities come from. Only results are scanned: an op's operands are looked at when its result is
/// bad, and only a storage that holds something bad carries a record.
namespace pullback::debug {

struct Origin;
using Origins = std::vector<Ref<const Origin>>;
using OriginKind = autograd::OriginReport::Kind;

/// The first appearance of some NaNs, or of some infinities.
struct Origin : Counted {
  struct OperandValue {
    double value;
    bool is_gradient;
  };

  OriginKind kind;
  CallSite site;
  Ref<const ModuleLabel> module;
  bool is_nan;
  bool under_autocast, during_backward;
  int64_t count;
  Ref<const Geometry> geometry;
  std::vector<int64_t> index;
  std::vector<int64_t> example;  ///< Its number in each vmap, the outermost first.
  std::vector<OperandValue> operands;
  /// For data that an op found in an operand: that buffer's last known write.
  CallSite last_write;
  /// The infinities that a NaN was made of, or what was bad in the gradient of a weight that a step spoiled. A step's
  /// causes have none of their own, so chains are short.
  Origins causes;

  static void destroy(const Origin* origin) noexcept { delete origin; }
};

/// The origins of what is bad in one tensor: a few of each sort, the oldest first.
struct Findings {
  Origins nans, infinities;

  bool empty() const { return nans.empty() && infinities.empty(); }
  void add(const Findings& more);
};

/// Something that an op read.
struct Source {
  StridedView values;  ///< Empty if they have been overwritten.
  Findings findings;
  bool is_gradient = false;
};

/// Whether a view is floating, and has a NaN or an infinity.
bool has_non_finite(const StridedView& view);

/// Scans a tensor that `reader` is using. What nobody saw being made is from now on known to have entered there.
Findings examine(const Tensor& tensor, CallSite reader);

/// For a result that has something bad: what it inherited from `sources`, and what the op at `site` made itself.
Findings trace(const StridedView& result, const std::vector<Source>& sources, OriginKind kind, CallSite site);

/// Notes the findings for the part of `storage` that `view` covers.
void remember(Storage& storage, const StridedView& view, const Findings& findings);
/// What was last noted for the storage, however it has changed since.
Findings recall(const Storage& storage);

/// The `from_blob` call that lent this storage. Empty if no tool was watching then, and it has been written since.
CallSite lender_of(const Storage& storage);
void note_lender(Storage& storage, CallSite site);

/// Fills a new tensor with NaNs that are known to be uninitialised memory.
void mark_uninitialised(const Tensor& tensor, CallSite site);

/// What to write instead, for a well-known cause; else empty.
std::string remedy_for(const Origin& origin);
/// For a node that was given a zero gradient and gave back NaN.
extern const char* const kMaskedTooLate;

}  // namespace pullback::debug
