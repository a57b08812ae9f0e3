#pragma once

// libtorch brings its own copy of DLPack's header. Without the system's, a program can only pass the pointers on.
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif

#include "pullback/train/io/dlpack.h"
#include "torch/types.h"
