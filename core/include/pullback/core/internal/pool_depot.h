#pragma once

namespace pullback::pool {

/// Moves this thread's cached blocks to where any thread that runs short will find them. Threads that free each other's
/// blocks call it now and then, or one would hoard while the other kept asking the system.
void share_cached_blocks() noexcept;
/// The same, once there are enough of them to repay taking the lock.
void share_surplus_blocks() noexcept;

}  // namespace pullback::pool
