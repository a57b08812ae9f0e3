cmake_minimum_required(VERSION 3.22)

file(STRINGS core/include/pullback/core/version.h version REGEX "^#define")
list(TRANSFORM version REPLACE ".* " "")
list(JOIN version . version)
project(pullback VERSION ${version} LANGUAGES CXX DESCRIPTION "Define-by-run autograd for C++20, with libtorch's API")

option(PULLBACK_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(PULLBACK_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(PULLBACK_CUDA "Reserved for a CUDA back end; there is none to build" OFF)
option(PULLBACK_WERROR "Treat warnings as errors" OFF)
option(PULLBACK_ONE_SIMD_TARGET "Build kernels for this machine's SIMD alone: quicker to compile, not portable" OFF)
set(PULLBACK_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize")

include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/Layers.cmake)

foreach(layer core allocator kernels engine ops train)
  add_subdirectory(${layer})
endforeach()
pullback_link_layers()
add_subdirectory(compat)

include(cmake/SourceLines.cmake)
include(cmake/Install.cmake)

if(PULLBACK_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(PULLBACK_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
