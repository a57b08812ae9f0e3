#include "debug/report.h"

#include <algorithm>
#include <cmath>

#include "debug/growth.h"
#include "debug/op_facts.h"
#include "debug/walk.h"
#include "pullback/core/internal/entry.h"
#include "pullback/core/internal/stack.h"
#include "pullback/engine/explain.h"
#include "pullback/engine/internal/op.h"

namespace pullback {
namespace debug {
namespace {

constexpr size_t kMaxCallers = 8;

std::string listed(const std::vector<double>& values) {
  std::string text;
  for (size_t i = 0; i < values.size(); ++i)
    text += message("{}{:g}",
                    i == 0                   ? ""
                    : i + 1 == values.size() ? " and "
                                             : ", ",
                    std::isnan(values[i]) ? NAN : values[i]);
  return text;
}

std::string operands_at_index(const Origin& origin) {
  std::vector<double> gradients, others;
  for (const auto& operand : origin.operands) (operand.is_gradient ? gradients : others).push_back(operand.value);
  std::string text;
  if (!gradients.empty()) text = "the gradient that arrived is " + listed(gradients);
  if (!others.empty())
    text += message("{}the {}{} {}", text.empty() ? "" : " and ",
                    origin.kind == OriginKind::Backward ? "saved value" : "operand",
                    others.size() > 1 ? "s are" : " is", listed(others));
  return text.empty() ? text : ", where " + text;
}

// Such as `1 of the 6 elements of its float32 [2, 3] result is NaN, at [1, 0]`.
std::string extent_of(const Origin& origin, const char* noun) {
  const char* sort = origin.is_nan ? "NaN" : "infinite";
  if (origin.geometry->numel() == 1) return message("its {} {} is {}", *origin.geometry, noun, sort);
  return message("{} of the {} elements of its {} {} {} {}, {}at {}", origin.count, origin.geometry->numel(),
                 *origin.geometry, noun, origin.count == 1 ? "is" : "are", sort, origin.count == 1 ? "" : "the first ",
                 IntArrayRef(origin.index));
}

std::string story_of(const Origin& origin) {
  std::string title = title_of(origin.site, origin.module.get());
  if (origin.example.size() == 1) title += message(" in example {} of vmap", origin.example[0]);
  if (origin.example.size() > 1) title += message(" in example {} of nested vmaps", IntArrayRef(origin.example));
  switch (origin.kind) {
    case OriginKind::Forward:
      return message("was made by {}: {}{}.", title, extent_of(origin, "result"), operands_at_index(origin));
    case OriginKind::Backward:
      return message("was made by the backward of {}: {}{}.", title, extent_of(origin, "gradient"),
                     operands_at_index(origin));
    case OriginKind::Uninitialised:
      if (origin.count < origin.geometry->numel())
        return message("is memory from {}, {}, in which nothing has written {} of the elements, the first at {}.",
                       title, *origin.geometry, origin.count, IntArrayRef(origin.index));
      return message("is memory from {}, {}, that nothing has written.", title, *origin.geometry);
    case OriginKind::Data:
      break;
  }
  const std::string source =
      origin.last_write.op
          ? message(" Its memory was last written by {}, or since then through a pointer.", title_of(origin.last_write))
          : "";
  return message("came with the data, and entered at {}: {}.{}", title, extent_of(origin, "input"), source);
}

std::string paragraphs(const char* subject, const Origin& origin, CallSite shown) {
  std::string text = message("\n{} {}", subject, story_of(origin));
  if (origin.site.address != shown.address) text += callers_of(origin.site);
  if (const std::string remedy = remedy_for(origin); !remedy.empty()) text += "\n  " + remedy;
  for (const Ref<const Origin>& cause : origin.causes)
    text += paragraphs(cause->is_nan ? "A NaN that went into it" : "An infinity that went into it", *cause, shown);
  return text;
}

autograd::OriginReport report_of(const Origin& origin) {
  autograd::OriginReport report{origin.kind,
                                debug::report_of(origin.site, origin.module.get()),
                                origin.is_nan,
                                origin.count,
                                origin.geometry->sizes().vec(),
                                origin.index,
                                {},
                                remedy_for(origin),
                                origin.example};
  for (const auto& operand : origin.operands) report.operands.push_back(operand.value);
  return report;
}

}  // namespace

std::string title_of(CallSite site, const ModuleLabel* module) {
  const std::string path = module ? module->path() : "";
  return message("{} ({}{}{})", site.op ? site.op : "a call", site, path.empty() ? "" : ", in ", path);
}

std::string callers_of(CallSite site) {
  std::vector<SourceLine> lines = source_lines(site.address);
  // Where the user's code has lines, the frames without are other people's.
  if (!lines.empty() && lines[0].line) std::erase_if(lines, [](const SourceLine& line) { return line.line == 0; });
  std::string text;
  for (size_t i = 1; i < std::min(lines.size(), kMaxCallers + 1); ++i)
    text += message("\n    called from {}{}{}", lines[i].location(), lines[i].function.empty() ? "" : " in ",
                    lines[i].function);
  return lines.size() > kMaxCallers + 1 ? text + "\n    and further out" : text;
}

std::string explain(const Origins& origins, CallSite shown) {
  std::string text;
  for (const Ref<const Origin>& origin : origins) {
    const std::string subject = message("{} {}", text.empty() ? "The" : "Another", origin->is_nan ? "NaN" : "infinity");
    text += paragraphs(subject.c_str(), *origin, shown);
  }
  return text;
}

bool involves_overflow(const Origins& origins) {
  return std::any_of(origins.begin(), origins.end(), [](const Ref<const Origin>& origin) {
    const OpFacts op(origin->site.op);
    const bool is_computed = origin->kind != OriginKind::Data && !op.has(OpNotes::kMasks);
    return (!origin->is_nan && is_computed) || op.is_optimizer_step() || involves_overflow(origin->causes);
  });
}

autograd::CallReport report_of(CallSite site, const ModuleLabel* module) {
  return {site.op ? site.op : "", module ? module->path() : "", source_lines(site.address)};
}

std::vector<autograd::OriginReport> report_of(const Origins& origins) {
  std::vector<autograd::OriginReport> reports;
  for (const Ref<const Origin>& origin : origins) {
    reports.push_back(report_of(*origin));
    for (autograd::OriginReport& cause : report_of(origin->causes)) reports.push_back(std::move(cause));
  }
  return reports;
}

}  // namespace debug

std::string explain_nan(const Tensor& tensor) {
  PULLBACK_OP("explain_nan", tensor);
  const debug::Findings findings = debug::examine(tensor, {});
  const debug::Origins& origins = findings.nans.empty() ? findings.infinities : findings.nans;
  if (origins.empty()) return message("The {} tensor has no NaN and no infinity.", tensor);

  const debug::Origin& first = *origins.front();
  if (first.site.op)
    return resolve_sites(debug::explain(origins).substr(1) +
                         (debug::involves_overflow(origins) ? debug::explain_growth(debug::nodes_behind(tensor)) : ""));
  const std::string source =
      first.last_write.op ? message(" Its memory was last written by {}.", debug::title_of(first.last_write)) : "";
  return resolve_sites(
      message("The {} came with the data, or was made while anomaly mode was off: {}.{} To trace it, run with "
              "PULLBACK_ANOMALY=1 or under DetectAnomalyGuard.",
              first.is_nan ? "NaN" : "infinity", debug::extent_of(first, "tensor"), source));
}

}  // namespace pullback
