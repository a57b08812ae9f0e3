find_package(TBB REQUIRED)
find_package(hwy REQUIRED)

pullback_layer(kernels ON allocator USES TBB::tbb hwy::hwy)

# AVX-512, AVX2, NEON and scalar code; the other targets would lengthen the build and serve almost nobody.
set(unused_targets HWY_SSSE3 HWY_SSE4 HWY_AVX3_DL HWY_SVE HWY_SVE2 HWY_SVE_256 HWY_SVE2_128)
if(hwy_VERSION VERSION_GREATER_EQUAL 1.2)
  list(APPEND unused_targets HWY_SSE2 HWY_AVX3_ZEN4 HWY_AVX3_SPR HWY_NEON_BF16)
endif()
if(hwy_VERSION VERSION_GREATER_EQUAL 1.3)
  list(APPEND unused_targets HWY_AVX10_2)
endif()
list(JOIN unused_targets "|" unused_targets)

add_library(pullback_simd INTERFACE)
target_link_libraries(pullback_simd INTERFACE hwy::hwy)
target_include_directories(pullback_simd INTERFACE src)
target_compile_definitions(pullback_simd INTERFACE "HWY_DISABLED_TARGETS=(${unused_targets})")
if(PULLBACK_ONE_SIMD_TARGET)
  target_compile_definitions(pullback_simd INTERFACE HWY_COMPILE_ONLY_STATIC)
  target_compile_options(pullback_simd INTERFACE -march=native)
endif()
target_link_libraries(pullback_kernels PRIVATE pullback_simd)

# Unoptimised SIMD wrappers are too slow even to debug with.
target_compile_options(pullback_kernels PRIVATE $<$<CONFIG:Debug>:-O1>)

# The packaged oneTBB is invisible to ThreadSanitizer, so the one file that calls it is built without it.
if(PULLBACK_SANITIZE MATCHES thread)
  set_source_files_properties(src/parallel/tbb.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -fno-sanitize=thread
                                                           COMPILE_DEFINITIONS PULLBACK_THREAD_SANITIZER)
endif()
