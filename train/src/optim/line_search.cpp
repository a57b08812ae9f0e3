#include "optim/line_search.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace pullback::optim {
namespace {

constexpr double kSufficientDecrease = 1e-4, kCurvature = 0.9;
constexpr int kMaxProbes = 25;

// The minimum of the cubic through two probes, kept within bounds; or their middle if it has none.
double interpolate(const Probe& a, const Probe& b, double low, double high) {
  const double d1 = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.distance - b.distance);
  const double d2 = std::copysign(std::sqrt(d1 * d1 - a.slope * b.slope), b.distance - a.distance);
  const double minimum = b.distance - (b.distance - a.distance) * (b.slope + d2 - d1) / (b.slope - a.slope + 2 * d2);
  return std::isfinite(minimum) ? std::min(std::max(minimum, low), high) : (low + high) / 2;
}

}  // namespace

Probe search_strong_wolfe(const Probe& origin, double first_distance, double resolution,
                          FunctionRef<Probe(double)> probe) {
  // `best` is the lowest probe that has fallen enough. Once there is a `bound`, an acceptable point lies between them.
  Probe best = origin;
  std::optional<Probe> bound;
  double distance = first_distance;
  for (int count = 0; count < kMaxProbes; ++count) {
    Probe here = probe(distance);
    // A loss that is not a number has not fallen.
    const bool has_fallen = here.loss <= origin.loss + kSufficientDecrease * distance * origin.slope &&
                            (count == 0 || here.loss < best.loss) && std::isfinite(here.slope);
    if (!has_fallen) {
      bound = std::move(here);
    } else if (std::abs(here.slope) <= -kCurvature * origin.slope) {
      return here;
    } else {
      if (here.slope * (bound ? bound->distance - best.distance : 1) >= 0) bound = best;
      if (!bound) distance = interpolate(best, here, distance + 0.1 * (distance - best.distance), 10 * distance);
      best = std::move(here);
    }
    if (!bound) continue;
    const double low = std::min(best.distance, bound->distance), width = std::abs(best.distance - bound->distance);
    if (width <= resolution) break;
    distance = interpolate(best, *bound, low + 0.1 * width, low + 0.9 * width);
  }
  return best;
}

}  // namespace pullback::optim
