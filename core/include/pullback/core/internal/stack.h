#pragma once

#include <vector>

#include "pullback/core/source_line.h"

/// A stack is named by an address that can stand wherever a return address can, as in a `CallSite`. Equal stacks share
/// one name, which stays valid for ever.
namespace pullback {

/// The user's frames on this thread, from the one that `return_address` is in, or else from the innermost. Gives
/// `return_address` itself if there are none. A stack that the thread has seen before costs a few reads a frame.
const void* capture_stack(const void* return_address);

/// The return addresses that `address` names, innermost first: just itself, unless it names a stack.
std::vector<const void*> frames_of(const void* address);

/// The user's lines at `address`, innermost first, with inlined calls and without the headers of this library or the
/// standard one. The first call reads debug information, which is slow.
std::vector<SourceLine> source_lines(const void* address);
/// The first of them, or failing that the header that made the call.
SourceLine first_source_line(const void* address);

/// What to tell the reader of a message in which a line is missing.
const char* missing_lines_hint();

}  // namespace pullback
