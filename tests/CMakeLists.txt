find_package(Catch2 REQUIRED)
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

# Tests spend their time in the library, so optimising them would only lengthen the build.
add_compile_options(-O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC pullback::torch fmt::fmt Threads::Threads
                      $<IF:$<VERSION_LESS:${Catch2_VERSION},3>,Catch2::Catch2,Catch2::Catch2WithMain>)

# Each <folder>/<name>_test.cpp is the program <folder>_<name>_test, labelled with its first folder and built
# by the target <folder>_tests. It runs in the project's root.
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
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS ${layer} TIMEOUT 900)
  if(NOT TARGET ${layer}_tests)
    add_custom_target(${layer}_tests)
  endif()
  add_dependencies(${layer}_tests ${name})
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
