#pragma once

namespace pullback::arena {

/// Whether work that takes one thread about this long, too short to wake a helper for, is done sooner in two halves.
/// That needs an idle helper on a nearby core. The answer comes from a clock, so no result may depend on it.
bool repays_handover(double nanoseconds);

}  // namespace pullback::arena
