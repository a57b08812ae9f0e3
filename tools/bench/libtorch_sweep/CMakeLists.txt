# The op sweep against libtorch:
#   cmake -S tools/bench/libtorch_sweep -B build/libtorch_sweep -DLIBTORCH=<the folder with its include/ and lib/>
cmake_minimum_required(VERSION 3.22)
project(libtorch_sweep CXX)

set(CMAKE_CXX_STANDARD 20)
set(LIBTORCH "" CACHE PATH "libtorch's prefix")
find_package(benchmark REQUIRED)

# The rows include pullback's headers. Here each of those is libtorch.
set(root ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
file(GLOB op_headers RELATIVE ${root}/ops/include ${root}/ops/include/pullback/ops/*.h)
foreach(header ${op_headers} pullback/engine/tensor.h)
  file(CONFIGURE OUTPUT shims/${header} CONTENT [[
#include <torch/torch.h>
namespace pullback { using torch::Tensor; }
namespace torch { using nn::functional::softsign; }
]])
endforeach()

# Like the tests' build of the rows, this one is not optimised: the time is spent in the library.
file(GLOB rows ${root}/tests/ops/rows/*.cpp)
add_executable(sweep ../sweep.cpp ${rows})
target_include_directories(sweep PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/shims ${root}/tests)
target_include_directories(sweep SYSTEM PRIVATE ${LIBTORCH}/include ${LIBTORCH}/include/torch/csrc/api/include)
target_precompile_headers(sweep PRIVATE <torch/torch.h>)
target_link_directories(sweep PRIVATE ${LIBTORCH}/lib)
target_link_libraries(sweep PRIVATE torch torch_cpu c10 benchmark::benchmark)
