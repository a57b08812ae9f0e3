cmake_minimum_required(VERSION 3.18)
project(user_program CXX)

find_package(pullback REQUIRED)
add_executable(user_program main.cpp)
target_link_libraries(user_program PRIVATE pullback::distributed)
