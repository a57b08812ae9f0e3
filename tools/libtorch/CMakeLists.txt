# The op table built against libtorch, for the sweep and for its recorded values:
#   cmake -S tools/libtorch -B build/libtorch -DLIBTORCH=<the folder with its include/ and lib/>
cmake_minimum_required(VERSION 3.22)
project(libtorch_table CXX)

set(CMAKE_CXX_STANDARD 20)
set(LIBTORCH "" CACHE PATH "libtorch's prefix")
find_package(benchmark REQUIRED)

# The rows include pullback's headers. Here each of those is libtorch.
set(root ${CMAKE_CURRENT_SOURCE_DIR}/../..)
file(GLOB op_headers RELATIVE ${root}/ops/include ${root}/ops/include/pullback/ops/*.h)
foreach(header ${op_headers} pullback/engine/tensor.h pullback/engine/autograd.h)
  file(CONFIGURE OUTPUT shims/${header} CONTENT [[
#include <torch/torch.h>
namespace pullback { using torch::Tensor; }
namespace torch { using nn::functional::softsign; }
]])
endforeach()

# Like the tests' build of the rows, this one is not optimised: the time is spent in the library.
file(GLOB rows ${root}/tests/ops/rows/*.cpp)
add_library(rows OBJECT ${rows})
target_include_directories(rows PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/shims ${root}/tests)
target_include_directories(rows SYSTEM PUBLIC ${LIBTORCH}/include ${LIBTORCH}/include/torch/csrc/api/include)
target_precompile_headers(rows PRIVATE <torch/torch.h>)
target_link_directories(rows PUBLIC ${LIBTORCH}/lib)
target_link_libraries(rows PUBLIC torch torch_cpu c10)

add_executable(sweep ../bench/sweep.cpp)
target_link_libraries(sweep PRIVATE rows benchmark::benchmark)
add_executable(record_values record_values.cpp)
target_link_libraries(record_values PRIVATE rows)
target_precompile_headers(record_values REUSE_FROM rows)
