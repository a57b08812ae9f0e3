# Written as for libtorch, and unchanged.
cmake_minimum_required(VERSION 3.18)
project(user_project CXX)

find_package(Torch REQUIRED)
set(CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS} ${TORCH_CXX_FLAGS}")

add_executable(user_program main.cpp)
target_link_libraries(user_program "${TORCH_LIBRARIES}")
set_property(TARGET user_program PROPERTY CXX_STANDARD 17)
