#pragma once

#include <string>

#include "pullback/core/internal/check.h"

#pragma GCC visibility push(default)
/// The log goes to standard error. `PULLBACK_LOG` sets its level: debug, info, warn (the default), error or off.
namespace pullback::logging {

enum class Level { Debug, Info, Warn, Error };

bool enabled(Level level);
void write(Level level, const std::string& text);

template <class... Arguments>
void log(Level level, const char* pattern, const Arguments&... arguments) {
  if (enabled(level)) write(level, message(pattern, arguments...));
}

/// True the first time that the user's current line meets `topic`, a string literal.
bool first_time_here(const char* topic);
/// Logs a warning that starts, like an error, with the op and the user's line.
void warn_here(const std::string& text);

/// Warns once for each line of the user's program.
template <class... Arguments>
void warn_once(const char* pattern, const Arguments&... arguments) {
  if (first_time_here(pattern)) warn_here(message(pattern, arguments...));
}

}  // namespace pullback::logging
#pragma GCC visibility pop
