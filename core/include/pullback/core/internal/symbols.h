#pragma once

#include <string>

#pragma GCC visibility push(default)
namespace pullback {

/// `file:line` of the call that returns to `address`, or `binary+offset`.
std::string locate(const void* address);

/// The return address of the innermost call from outside the library, found by unwinding; null on our own threads.
const void* find_user_address();

}  // namespace pullback
#pragma GCC visibility pop
