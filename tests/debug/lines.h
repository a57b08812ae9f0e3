#pragma once

#include <string>

#define AS_TEXT(token) #token
#define EXPANDED_AS_TEXT(token) AS_TEXT(token)

/// This line, as messages write it.
#define HERE __FILE_NAME__ ":" EXPANDED_AS_TEXT(__LINE__)

/// Runs a statement, and names its line.
#define AT(name, ...) \
  __VA_ARGS__;        \
  const std::string name = HERE
