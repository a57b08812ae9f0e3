#pragma once

/// Marks a function that both the host and a GPU may run.
#ifdef __CUDACC__
#define PULLBACK_PORTABLE __host__ __device__
#else
#define PULLBACK_PORTABLE
#endif
