# Answers the unchanged project's find_package(Torch) with pullback's source.
cmake_minimum_required(VERSION 3.24)
project(fetching_project CXX)

include(FetchContent)
FetchContent_Declare(Torch GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${COMMIT} OVERRIDE_FIND_PACKAGE)
add_subdirectory(../user_project user_project)
