// Faults that anomaly mode can name, and that numbers alone cannot.

#include <algorithm>

#include "gradcheck/subject.h"
#include "pullback/engine/anomaly.h"
#include "pullback/engine/internal/mistakes.h"

namespace pullback::autograd::checking {
namespace {

void run_afresh(const Subject& subject) {
  const Subject again = subject.with_input(0, subject.inputs()[0]);
  again.pull(random_direction(again.range().size(), 5));
}

}  // namespace

GradcheckReport find_unwritten(const Subject& subject) {
  try {
    const mistakes::LocalAnomalyGuard anomalies(/*check_nan=*/true);
    run_afresh(subject);
  } catch (const AnomalyError& error) {
    const std::vector<OriginReport>& origins = error.report().origins;
    const auto origin = std::find_if(origins.begin(), origins.end(), [](const OriginReport& each) {
      return each.kind == OriginReport::Kind::Uninitialised;
    });
    if (origin == origins.end()) return {};
    GradcheckReport report;
    report.cause = GradcheckReport::Cause::Unwritten;
    report.message = message(
        "{} leaves unwritten {} of the elements of the {} tensor from {} ({}), the first at {}. Write every element, "
        "or "
        "start from zeros.",
        error.report().node.empty() ? "forward" : "the backward of " + error.report().forward.op, origin->count,
        IntArrayRef(origin->sizes), origin->call.op,
        origin->call.stack.empty() ? "an unknown line" : origin->call.stack[0].location(), IntArrayRef(origin->index));
    return report;
  } catch (const std::exception&) {
    // The checks that follow meet it again, and report it.
  }
  return {};
}

std::string find_saved_intermediate(const Subject& subject) {
  try {
    const mistakes::LocalAnomalyGuard anomalies(/*check_nan=*/false);
    run_afresh(subject);
  } catch (const AutogradError& error) {
    return error.msg();
  }
  return "";
}

}  // namespace pullback::autograd::checking
