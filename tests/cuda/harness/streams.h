#pragma once

namespace harness {

/// From now on, asking about an event moves no stream on, so a host that polls for the end of some work never sees it.
void stall_until_awaited();

}  // namespace harness
