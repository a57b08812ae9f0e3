#pragma once

#pragma GCC visibility push(default)  // The soak runs against the shared library.
/// Lets tests make allocations fail. The pool asks whenever its free list is empty, and a caching allocator always.
namespace pullback::allocation_faults {

/// Returns true to refuse an allocation. Any thread may call it.
using Chooser = bool (*)() noexcept;

/// Null ends the faults.
void choose_with(Chooser chooser);
bool strikes() noexcept;

}  // namespace pullback::allocation_faults
#pragma GCC visibility pop
