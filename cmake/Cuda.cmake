# libpullback_cuda, from the layers' src/cuda folders. Nothing links it: libpullback opens it on first need.

set(architectures 80 90 100 120)
if(PULLBACK_SANITIZE)
  set(architectures 80)  # The sanitizers see the host's code alone.
endif()
set(PULLBACK_CUDA_ARCHITECTURES ${architectures} CACHE STRING "The GPUs that get native code, from 75 on; later ones compile the PTX")
option(PULLBACK_CUDA_LINE_INFO "Put line numbers in the kernels, for compute-sanitizer and the profilers" OFF)

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  find_package(CUDAToolkit 13 QUIET)
endif()
if(CUDAToolkit_FOUND)
  find_path(PULLBACK_CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_ROOT}/include)
  find_library(PULLBACK_CUDNN NAMES cudnn libcudnn.so.9 HINTS ${CUDAToolkit_LIBRARY_DIR} ${CUDNN_ROOT}/lib)
endif()
if(NOT PULLBACK_CUDNN_INCLUDE_DIR OR NOT PULLBACK_CUDNN)
  message(STATUS "The CUDA 13 toolkit or cuDNN 9 is missing, so pullback is built for the CPU alone")
  return()
endif()

find_package(fmt REQUIRED)
set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CUDA)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake learned it in 3.25.2.
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})

file(GLOB_RECURSE PULLBACK_CUDA_HOST_SOURCES CONFIGURE_DEPENDS allocator/src/cuda/*.cpp kernels/src/cuda/*.cpp)
set(frontend_source ${PROJECT_SOURCE_DIR}/kernels/src/cuda/common/cudnn_frontend.cpp)
list(REMOVE_ITEM PULLBACK_CUDA_HOST_SOURCES ${frontend_source})
file(GLOB_RECURSE PULLBACK_CUDA_DEVICE_SOURCES CONFIGURE_DEPENDS kernels/src/cuda/*.cu)

add_library(pullback_cuda_settings INTERFACE)
target_include_directories(pullback_cuda_settings INTERFACE core/include allocator/include allocator/src kernels/include
                                                            kernels/src)
target_include_directories(pullback_cuda_settings SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS} ${PULLBACK_CUDNN_INCLUDE_DIR})
target_link_libraries(pullback_cuda_settings INTERFACE fmt::fmt)

# The tests link these same objects to stand-ins for NVIDIA's libraries.
add_library(pullback_cuda_host OBJECT ${PULLBACK_CUDA_HOST_SOURCES})
target_link_libraries(pullback_cuda_host PRIVATE pullback_cuda_settings)
set_target_properties(pullback_cuda_host PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)

# NVIDIA's cudnn-frontend is optional, and headers alone. It spends its time in cuDNN, so it is not optimised. The tests
# have a stand-in for it, and so the sanitizers would never see it run.
set(cache $ENV{XDG_CACHE_HOME} $ENV{HOME}/.cache)
list(TRANSFORM cache APPEND /pullback-cudnn-frontend/include)
find_path(PULLBACK_CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${CUDNN_FRONTEND_ROOT}/include ${cache})
add_library(pullback_cudnn_frontend OBJECT ${frontend_source})
target_link_libraries(pullback_cudnn_frontend PRIVATE pullback_cuda_settings)
target_compile_options(pullback_cudnn_frontend PRIVATE -O0 -g0)
set_target_properties(pullback_cudnn_frontend PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
if(PULLBACK_CUDNN_FRONTEND_INCLUDE_DIR AND NOT PULLBACK_SANITIZE)
  file(STRINGS ${PULLBACK_CUDNN_FRONTEND_INCLUDE_DIR}/cudnn_frontend_version.h frontend_version REGEX "^#define .*_M(AJ|IN)OR_")
  list(TRANSFORM frontend_version REPLACE ".* " "")
  list(JOIN frontend_version . frontend_version)
endif()
if(frontend_version VERSION_GREATER_EQUAL 1.35)
  set(PULLBACK_HAS_CUDNN_FRONTEND ON)
  # Its code is compiled in, so its licence travels with the library.
  install(DIRECTORY ${PULLBACK_CUDNN_FRONTEND_INCLUDE_DIR}/licenses/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/cudnn-frontend
          OPTIONAL COMPONENT cuda)
  target_include_directories(pullback_cudnn_frontend SYSTEM PRIVATE ${PULLBACK_CUDNN_FRONTEND_INCLUDE_DIR})
  target_compile_definitions(pullback_cudnn_frontend PUBLIC PULLBACK_HAS_CUDNN_FRONTEND)
else()
  message(STATUS "Building without cudnn-frontend 1.35, and so without cuDNN's graph interface")
endif()

# Without contraction the kernels round as the CPU's do.
set(nvcc_flags -O2 --expt-relaxed-constexpr --fmad=false -Xptxas=--warn-on-spills -Xcompiler=-Wall,-Wextra -Xfatbin=-compress-all)

# They use nothing that is newer than sm_80, so they are compiled to PTX once, and only that is assembled for each
# architecture. Turing, which cannot convert bfloat16 in one instruction, costs a second compilation.
set(machines ${PULLBACK_CUDA_ARCHITECTURES})
list(REMOVE_ITEM machines 75)
if(machines)
  list(TRANSFORM machines PREPEND sm_)
  list(JOIN machines , machines)
  list(APPEND nvcc_flags "-gencode=arch=compute_80,code=[${machines},compute_80]")
endif()
if(75 IN_LIST PULLBACK_CUDA_ARCHITECTURES)
  list(APPEND nvcc_flags -gencode=arch=compute_75,code=sm_75)
endif()
if(PULLBACK_CUDA_LINE_INFO)
  list(APPEND nvcc_flags -lineinfo)
endif()
list(APPEND nvcc_flags -diag-suppress=1835)  # It ignores the model of the host's thread-local variables, and says so.
if(PULLBACK_WERROR)
  list(APPEND nvcc_flags --Werror=all-warnings)
endif()

# nvcc spends longer on the standard headers than on most files' kernels, so all but the two heaviest are one unit.
set(heavy ${PROJECT_SOURCE_DIR}/kernels/src/cuda/elementwise/map.cu ${PROJECT_SOURCE_DIR}/kernels/src/cuda/common/cub_calls.cu)
set(includes ${PULLBACK_CUDA_DEVICE_SOURCES})
list(REMOVE_ITEM includes ${heavy})
list(TRANSFORM includes REPLACE ".*/kernels/src/(.+)" "#include \"\\1\"\n")
list(JOIN includes "" includes)
file(CONFIGURE OUTPUT cuda_kernels.cu CONTENT "${includes}")

add_library(pullback_cuda SHARED ${PROJECT_BINARY_DIR}/cuda_kernels.cu ${heavy})
string(REPLACE "-O3" "" CMAKE_CUDA_FLAGS_RELEASE "${CMAKE_CUDA_FLAGS_RELEASE}")
target_compile_options(pullback_cuda PRIVATE ${nvcc_flags})
target_link_libraries(pullback_cuda PUBLIC CUDA::cudart PRIVATE pullback_cuda_host pullback_cuda_settings pullback CUDA::cublas
                      CUDA::cublasLt $<TARGET_OBJECTS:pullback_cudnn_frontend> ${PULLBACK_CUDNN} ${CMAKE_DL_LIBS})
add_dependencies(pullback_cuda pullback_cudnn_frontend)
target_link_options(pullback_cuda PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map LINKER:-z,defs
                                          LINKER:-Bsymbolic-functions)
set_target_properties(pullback_cuda PROPERTIES VERSION ${PROJECT_VERSION} CUDA_RUNTIME_LIBRARY None LINKER_LANGUAGE CXX
                                               INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS pullback_cuda OPTIONAL COMPONENT cuda)
