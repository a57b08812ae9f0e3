# Flags for the project's own code. Those that reach users' code are set on the library's targets.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(PULLBACK_CCACHE ccache)
if(PULLBACK_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let every checkout share one cache. Depend mode hashes headers as written: by their preprocessed text
  # a precompiled header would be reused after a comment has changed, and GCC would then not know its `#pragma once`.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1
                                  CCACHE_SLOPPINESS=pch_defines,time_macros ${PULLBACK_CCACHE})
endif()

# Parsing these is half the work of compiling most files, so they are precompiled. tools/lint does without them, and
# so finds a missing include.
set(PULLBACK_COMMON_HEADERS <algorithm> <array> <atomic> <chrono> <cmath> <functional> <map> <memory> <mutex> <optional>
                            <span> <sstream> <string> <tuple> <vector> <fmt/core.h>)

# The hot loops are vectorised by hand, so -O3 would only add compile time and size.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# Without contraction, a result does not depend on where the compiler chose to fuse a multiply and an add.
set(host_flags -Wall -Wextra -ffp-contract=off)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  list(APPEND host_flags -O2)  # A project that names no build type is used to a libtorch that is optimised anyway.
endif()
if(PULLBACK_WERROR)
  list(APPEND host_flags -Werror)
endif()
if(PULLBACK_SANITIZE)
  list(APPEND host_flags -fsanitize=${PULLBACK_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${PULLBACK_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${host_flags}>")
