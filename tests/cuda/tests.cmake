# The CUDA back end's own sources, built by the host's compiler and linked to stand-ins for all that needs a GPU. The real
# libraries supply the rest, such as cuDNN's descriptors and the names of errors.
file(GLOB stand_ins CONFIGURE_DEPENDS cuda/harness/*.cpp)
set_source_files_properties(${PULLBACK_CUDA_DEVICE_SOURCES} PROPERTIES LANGUAGE CXX)
add_library(pullback_cuda_on_host SHARED ${stand_ins} ${PULLBACK_CUDA_DEVICE_SOURCES})
target_include_directories(pullback_cuda_on_host PUBLIC cuda/harness/include)
target_link_libraries(pullback_cuda_on_host PUBLIC pullback_cuda_settings PRIVATE pullback_cuda_host pullback CUDA::cudart CUDA::cublas
                      ${PULLBACK_CUDNN})
target_compile_options(pullback_cuda_on_host PRIVATE -O1 -fno-semantic-interposition -Wno-unknown-pragmas)
target_link_options(pullback_cuda_on_host PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(pullback_cuda_on_host PROPERTIES VISIBILITY_INLINES_HIDDEN ON)
set(on_host PULLBACK_CUDA_LIBRARY=$<TARGET_FILE:pullback_cuda_on_host>)

# A test that looks inside the harness links it. The others only name it, and so can also run on a GPU.
target_link_libraries(cuda_harness_test PRIVATE pullback_cuda_on_host)
foreach(source ${test_sources})
  if(source MATCHES "^cuda/(.*)\\.cpp$")
    add_dependencies(cuda_${CMAKE_MATCH_1} pullback_cuda_on_host)
    set_tests_properties(cuda_${CMAKE_MATCH_1} PROPERTIES ENVIRONMENT ${on_host})
  endif()
endforeach()
