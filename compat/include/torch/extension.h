#pragma once

#include "torch/script.h"

// An extension ends by registering its functions with Python or with the dispatcher, which only libtorch can do. Here
// those blocks are templates that nothing instantiates, so the same file builds into a C++ program.
#define PULLBACK_UNUSED_BLOCK_NUMBERED(number, parameter) \
  template <class Registry>                               \
  [[maybe_unused]] static void pullback_unused_block_##number([[maybe_unused]] Registry& parameter)
#define PULLBACK_UNUSED_BLOCK(number, parameter) PULLBACK_UNUSED_BLOCK_NUMBERED(number, parameter)

#ifndef PYBIND11_MODULE
#define PYBIND11_MODULE(name, module, ...) PULLBACK_UNUSED_BLOCK(__COUNTER__, module)
#endif
#define TORCH_LIBRARY(name, library) PULLBACK_UNUSED_BLOCK(__COUNTER__, library)
#define TORCH_LIBRARY_FRAGMENT TORCH_LIBRARY
#define TORCH_LIBRARY_IMPL(name, key, library) TORCH_LIBRARY(name, library)
#define TORCH_FN(...) __VA_ARGS__
