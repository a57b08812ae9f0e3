#include "debug/origin.h"

#include <algorithm>
#include <cmath>

#include "debug/elements.h"
#include "debug/op_facts.h"
#include "func/mapping.h"
#include "graph/thread_modes.h"
#include "pullback/allocator/storage.h"
#include "pullback/core/internal/entry.h"
#include "pullback/core/internal/global_mutex.h"
#include "pullback/engine/internal/op.h"
#include "pullback/kernels/internal/non_finite.h"

namespace pullback::debug {
namespace {

using Tally = kernels::Census::Tally;

constexpr size_t kMaxOrigins = 3;
constexpr size_t kMaxOperands = 6;

struct Contents final : Annotation {
  uint32_t version = 0;
  Findings findings;
  CallSite lender;
};

// Guards every storage's record.
std::mutex& contents_mutex = new_global_mutex();

Contents* contents_of(const Storage& storage) { return static_cast<Contents*>(storage.annotation.get()); }

// A line that runs again replaces its earlier origin. When there is no room, so does the newest of the others.
void add_origin(Origins& list, const Ref<const Origin>& origin) {
  for (Ref<const Origin>& known : list)
    if (known->site.address == origin->site.address && known->kind == origin->kind) return void(known = origin);
  if (list.size() == kMaxOrigins) list.pop_back();
  list.push_back(origin);
}

void add_origins(Origins& list, const Origins& more) {
  for (const Ref<const Origin>& origin : more) add_origin(list, origin);
}

Ref<Origin> new_origin(OriginKind kind, CallSite site, const StridedView& view, bool is_nan, Tally tally) {
  auto origin = Ref<Origin>::adopt(new Origin);
  origin->kind = kind;
  origin->site = site;
  origin->module = Ref<const ModuleLabel>(caller.module);
  origin->is_nan = is_nan;
  origin->under_autocast = AutocastGuard::is_enabled();
  origin->during_backward = modes.pass != nullptr;
  origin->count = tally.count;
  origin->geometry = view.geometry;
  origin->index = index_of(tally.first, view.sizes());
  func::focused_example(view, &origin->example);
  return origin;
}

bool is_bad(double value, bool nan) { return nan ? std::isnan(value) : std::isinf(value); }

// Traces one sort of bad value, NaN or infinite, through one op.
class Tracer {
 public:
  Tracer(const StridedView& result, const std::vector<Source>& sources, OriginKind kind, CallSite site, bool nan)
      : result_(result), sources_(sources), kind_(kind), site_(site), nan_(nan) {}

  Origins run(Tally tally) {
    std::vector<const Source*> suspects;
    for (const Source& source : sources_)
      if (!origins_in(source).empty() && !is_steps_gradient(source)) suspects.push_back(&source);
    if (suspects.empty()) return {made_here(tally)};

    const auto lined_up = [&](const Source* source) { return lines_up(*source); };
    if (OpFacts(site_.op).has(OpNotes::kElementwise) && std::all_of(suspects.begin(), suspects.end(), lined_up) &&
        (suspects.size() > 1 || !passes_all_through(*suspects[0], tally)))
      return by_position(suspects);
    Origins origins;
    for (const Source* suspect : suspects) add_origins(origins, origins_in(*suspect));
    return origins;
  }

 private:
  const Origins& origins_in(const Source& source) const {
    return nan_ ? source.findings.nans : source.findings.infinities;
  }

  // A step is named for what it writes into the weights, even if that came with the gradient.
  bool is_steps_gradient(const Source& source) const { return source.is_gradient && kind_ == OriginKind::Forward; }

  bool lines_up(const Source& source) const {
    if (!source.values || !broadcasts_to(source.values.sizes(), result_.sizes())) return false;
    return OpFacts(site_.op).has(OpNotes::kElementwise) || source.values.dim() == 0 ||
           source.values.sizes() == result_.sizes();
  }

  // The quick way out for a mask of infinities, which a network may add in every step.
  bool passes_all_through(const Source& source, Tally tally) const {
    if (nan_) return false;
    const int64_t copies = result_.numel() / source.values.numel();
    return kernels::take_census(func::focused_example(source.values)).infinities.count * copies == tally.count &&
           std::isinf(read_element(source.values, index_of(tally.first, result_.sizes())));
  }

  // Blames an operand only for elements that are bad in the result too, and the op for any that remain.
  Origins by_position(const std::vector<const Source*>& suspects) const {
    const std::vector<double> results = read_elements(result_, result_.sizes());
    std::vector<bool> explained(results.size());
    Origins origins;
    for (const Source* suspect : suspects) {
      const std::vector<double> values = read_elements(suspect->values, result_.sizes());
      bool guilty = false;
      for (size_t i = 0; i < results.size(); ++i)
        if (is_bad(results[i], nan_) && is_bad(values[i], nan_)) explained[i] = guilty = true;
      if (guilty) add_origins(origins, origins_in(*suspect));
    }
    Tally fresh;
    for (size_t i = 0; i < results.size(); ++i)
      if (is_bad(results[i], nan_) && !explained[i] && fresh.count++ == 0) fresh.first = static_cast<int64_t>(i);
    if (fresh.count > 0) add_origin(origins, made_here(fresh));
    return origins;
  }

  Ref<const Origin> made_here(Tally tally) const {
    const bool given = kind_ == OriginKind::Forward && OpFacts(site_.op).has(OpNotes::kTakesValues);
    // A mask writes a value that it was given, whatever its operands hold.
    const bool is_mask = kind_ == OriginKind::Forward && OpFacts(site_.op).has(OpNotes::kMasks);
    Ref<Origin> origin = new_origin(given ? OriginKind::Data : kind_, site_, result_, nan_, tally);
    for (const Source& source : sources_) {
      bool may_be_infinite = true;
      if (!is_mask && lines_up(source) && origin->operands.size() < kMaxOperands) {
        origin->operands.push_back({read_element(source.values, origin->index), source.is_gradient});
        may_be_infinite = !OpFacts(site_.op).has(OpNotes::kElementwise) || std::isinf(origin->operands.back().value);
      }
      if (is_steps_gradient(source)) {
        add_origins(origin->causes, source.findings.nans.empty() ? source.findings.infinities : source.findings.nans);
        std::erase_if(origin->causes, [](const Ref<const Origin>& cause) { return !cause->causes.empty(); });
      } else if (nan_ && may_be_infinite) {
        add_origins(origin->causes, source.findings.infinities);
      }
    }
    return origin;
  }

  const StridedView& result_;
  const std::vector<Source>& sources_;
  OriginKind kind_;
  CallSite site_;
  bool nan_;
};

Findings current_findings(const Storage& storage) {
  const std::lock_guard lock(contents_mutex);
  const Contents* contents = contents_of(storage);
  return contents && contents->version == storage.version() ? contents->findings : Findings{};
}

void update(Storage& storage, const Findings& findings, bool replace) {
  const std::lock_guard lock(contents_mutex);
  if (findings.empty() && !storage.annotation) return;
  if (!storage.annotation) storage.annotation = Ref<Contents>::adopt(new Contents);
  Contents& contents = *contents_of(storage);
  contents.version = storage.version();
  if (replace) contents.findings = {};
  contents.findings.add(findings);
}

}  // namespace

void Findings::add(const Findings& more) {
  add_origins(nans, more.nans);
  add_origins(infinities, more.infinities);
}

bool has_non_finite(const StridedView& view) {
  return view && isDifferentiableType(view.dtype()) && !kernels::all_finite(func::all_examples(view));
}

Findings examine(const Tensor& tensor, CallSite reader) {
  if (!is_differentiable(tensor)) return {};
  const StridedView& view = raw(tensor);
  const kernels::Census census = census_of(view);
  if (census.nans.count + census.infinities.count == 0) return {};

  Storage& storage = tensor.storage();
  Findings findings = current_findings(storage), entered;
  if (census.nans.count == 0) findings.nans.clear();
  if (census.infinities.count == 0) findings.infinities.clear();
  // Memory from `empty` may have been written through a pointer since.
  const bool from_empty = OpFacts(storage.last_write().op).has(OpNotes::kUninitialised);
  std::erase_if(findings.nans, [&](const Ref<const Origin>& origin) {
    return origin->kind == OriginKind::Uninitialised && from_empty &&
           !is_poison(view, index_of(census.nans.first, view.sizes()));
  });
  // What is left of it may be only a part.
  for (Ref<const Origin>& origin : findings.nans)
    if (origin->kind == OriginKind::Uninitialised && from_empty) {
      Ref<Origin> rest = new_origin(origin->kind, origin->site, view, true, census.nans);
      rest->module = origin->module;
      origin = std::move(rest);
    }

  for (const bool nan : {true, false}) {
    const Tally tally = nan ? census.nans : census.infinities;
    if (tally.count == 0 || !(nan ? findings.nans : findings.infinities).empty()) continue;
    // What an op saves for its backward has not been scanned, unless it is also a result.
    const bool own =
        reader.op && storage.last_write().address == reader.address && storage.last_write().op == reader.op;
    Ref<Origin> origin =
        new_origin(own && storage.version() == 0 ? OriginKind::Forward : OriginKind::Data, reader, view, nan, tally);
    if (!from_empty && !own) origin->last_write = storage.last_write();
    (nan ? entered.nans : entered.infinities).push_back(std::move(origin));
  }
  if (entered.empty()) return findings;
  findings.add(entered);
  if (reader.op) update(storage, findings, true);
  return findings;
}

Findings trace(const StridedView& result, const std::vector<Source>& sources, OriginKind kind, CallSite site) {
  const kernels::Census census = census_of(result);
  Findings findings;
  if (census.nans.count) findings.nans = Tracer(result, sources, kind, site, true).run(census.nans);
  if (census.infinities.count) findings.infinities = Tracer(result, sources, kind, site, false).run(census.infinities);
  return findings;
}

void remember(Storage& storage, const StridedView& view, const Findings& findings) {
  update(storage, findings, view.geometry->is_dense() && view.numel() * elementSize(view.dtype()) == storage.nbytes());
}

Findings recall(const Storage& storage) {
  const std::lock_guard lock(contents_mutex);
  return storage.annotation ? contents_of(storage)->findings : Findings{};
}

CallSite lender_of(const Storage& storage) {
  const std::lock_guard lock(contents_mutex);
  if (storage.annotation && contents_of(storage)->lender.op) return contents_of(storage)->lender;
  return storage.version() == 0 ? storage.last_write() : CallSite{};
}

void note_lender(Storage& storage, CallSite site) {
  const std::lock_guard lock(contents_mutex);
  if (!storage.annotation) storage.annotation = Ref<Contents>::adopt(new Contents);
  contents_of(storage)->lender = site;
}

void mark_uninitialised(const Tensor& tensor, CallSite site) {
  if (!is_differentiable(tensor) || tensor.numel() == 0) return;
  const StridedView& view = raw(tensor);
  poison(view.restrided({view.geometry->span()}, {1}));
  remember(tensor.storage(), view, {{new_origin(OriginKind::Uninitialised, site, view, true, {view.numel(), 0})}, {}});
}

}  // namespace pullback::debug
