find_package(Catch2 REQUIRED)
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

# Tests spend their time in the library, so optimising them would only lengthen the build.
add_compile_options(-O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC fmt::fmt Threads::Threads pullback_headers
                      $<IF:$<VERSION_LESS:${Catch2_VERSION},3>,Catch2::Catch2,Catch2::Catch2WithMain>)

# The library's headers and flags without the library, and its objects, in which nothing is hidden.
add_library(pullback_headers INTERFACE)
foreach(property INCLUDE_DIRECTORIES COMPILE_OPTIONS)
  set_property(TARGET pullback_headers PROPERTY INTERFACE_${property} $<TARGET_PROPERTY:pullback_torch,INTERFACE_${property}>)
endforeach()
get_property(objects GLOBAL PROPERTY PULLBACK_LAYERS)
list(TRANSFORM objects PREPEND pullback_)

function(add_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support pullback_simd)
  # Tests of the insides link the objects. The rest use the library as a program does.
  if(name MATCHES "^(core|kernels)_")
    target_link_libraries(${name} PRIVATE ${objects})
  else()
    target_link_libraries(${name} PRIVATE pullback)
  endif()
endfunction()

# The files <folder>/<name>_test.cpp make the program <folder>_test, which the target <folder>_tests builds. Each is a
# test <folder>_<name>_test of its own process, labelled with its first folder, and runs in the project's root.
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
if(NOT TARGET pullback_cuda OR PULLBACK_SANITIZE MATCHES thread)
  set(skipped_folder "^cuda/")
else()
  set(skipped_folder "^$")
endif()
list(FILTER test_sources EXCLUDE REGEX ${skipped_folder})
foreach(source ${test_sources})
  string(REGEX REPLACE "\\.cpp$" "" name ${source})
  string(REGEX REPLACE "/.*" "" layer ${source})
  string(REPLACE "/" "_" name ${name})
  get_filename_component(stem ${source} NAME_WE)
  if(NOT TARGET ${layer}_tests)
    add_custom_target(${layer}_tests)
  endif()
  # These replace operator new, or link stand-ins for a GPU, and so are programs of their own.
  if(name MATCHES "^(engine_allocation_failure|cuda_.*)_test")
    set(program ${name})
  else()
    set(program ${layer}_test)
  endif()
  if(NOT TARGET ${program})
    add_test_program(${program})
    add_dependencies(${layer}_tests ${program})
  else()
    target_precompile_headers(${program} PRIVATE ${PULLBACK_COMMON_HEADERS} [["support/testing.h"]])
  endif()
  target_sources(${program} PRIVATE ${source})
  add_test(NAME ${name} COMMAND ${program} --filenames-as-tags "[#${stem}]~[.]" WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS ${layer} TIMEOUT 900 FAIL_REGULAR_EXPRESSION "No tests? (ran|cases matched)")
endforeach()

# Makes <folder>_tests build the programs that a test's command names as $<TARGET_FILE:...>.
function(build_programs_for folder)
  if(NOT TARGET ${folder}_tests)
    add_custom_target(${folder}_tests)
  endif()
  foreach(word ${ARGN})
    if(word MATCHES "<TARGET_FILE:([^>]+)>")
      add_dependencies(${folder}_tests ${CMAKE_MATCH_1})
    endif()
  endforeach()
endfunction()

# A folder's own settings, such as a library that one of its tests needs.
file(GLOB_RECURSE test_settings CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */tests.cmake)
list(FILTER test_settings EXCLUDE REGEX ${skipped_folder})
foreach(settings ${test_settings})
  include(${settings})
endforeach()
