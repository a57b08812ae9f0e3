#pragma once

#include <string>
#include <vector>

#include "debug/origin.h"

/// Turns records into text and fields. Unlike the rest of the tools, this reads debug information at once.
namespace pullback::debug {

/// `op (file:line, in module)`.
std::string title_of(CallSite site, const ModuleLabel* module = nullptr);
/// A line for each of the stack's outer frames, each starting with a newline.
std::string callers_of(CallSite site);

/// Paragraphs, each starting with a newline. The stack of `shown` is not repeated.
std::string explain(const Origins& origins, CallSite shown = {});

/// Whether weights that grew could be behind them.
bool involves_overflow(const Origins& origins);

autograd::CallReport report_of(CallSite site, const ModuleLabel* module = nullptr);
std::vector<autograd::OriginReport> report_of(const Origins& origins);

}  // namespace pullback::debug
