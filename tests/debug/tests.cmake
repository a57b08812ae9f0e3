set(here ${CMAKE_CURRENT_LIST_DIR})

function(add_debug_test name)
  cmake_parse_arguments(ARG "" "EXPECT;ENVIRONMENT" "" ${ARGN})
  add_test(NAME debug_${name} COMMAND ${ARG_UNPARSED_ARGUMENTS})
  build_programs_for(debug ${ARGN})
  set_tests_properties(debug_${name} PROPERTIES LABELS debug TIMEOUT 300 ENVIRONMENT "${ARG_ENVIRONMENT}")
  if(ARG_EXPECT)
    set_tests_properties(debug_${name} PROPERTIES PASS_REGULAR_EXPRESSION "${ARG_EXPECT}")
  endif()
endfunction()

# Messages name the user's line with and without optimisation, and fall back to addresses in a stripped binary.
foreach(level O0 O2)
  add_library(lines_${level}_code OBJECT ${here}/lines/user_program.cpp)
  target_compile_options(lines_${level}_code PRIVATE -${level})
  target_include_directories(lines_${level}_code PRIVATE .)
  target_link_libraries(lines_${level}_code PUBLIC pullback)
  add_executable(lines_${level})
  target_link_libraries(lines_${level} PRIVATE lines_${level}_code)
  add_debug_test(lines_${level} $<TARGET_FILE:lines_${level}>)
endforeach()
add_executable(lines_stripped)
target_link_libraries(lines_stripped PRIVATE lines_O2_code)
target_link_options(lines_stripped PRIVATE -s)
add_debug_test(lines_stripped $<TARGET_FILE:lines_stripped> stripped)

# The lines may be in a compressed file of their own, and -gz alone must not pass for a level of -g.
add_debug_test(lines_debuglink sh -c "objcopy --only-keep-debug --compress-debug-sections $0 $0.debug &&
               objcopy --strip-debug --add-gnu-debuglink=$0.debug $0 $0.linked && $0.linked" $<TARGET_FILE:lines_O2>)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  add_debug_test(lines_gz ${CMAKE_CXX_COMPILER} -specs=${PROJECT_SOURCE_DIR}/cmake/lines/gcc.specs -gz -S
                 -x c++ /dev/null -o - EXPECT debug_line)
endif()

# A program that Clang builds against GCC's library.
find_program(PULLBACK_CLANG clang++)
if(PULLBACK_CLANG AND CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT PULLBACK_SANITIZE)
  foreach(level O0 O2)
    set(program ${CMAKE_CURRENT_BINARY_DIR}/lines_clang_${level})
    add_debug_test(lines_clang_${level} sh -c "\"$@\" && \"$0\"" ${program}
      ${PULLBACK_CLANG} -std=c++20 -${level} --config ${PROJECT_SOURCE_DIR}/cmake/lines/clang.cfg
      -fno-optimize-sibling-calls -I${CMAKE_CURRENT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/core/include
      -I${PROJECT_SOURCE_DIR}/allocator/include -I${PROJECT_SOURCE_DIR}/kernels/include
      -I${PROJECT_SOURCE_DIR}/engine/include -I${PROJECT_SOURCE_DIR}/ops/include ${here}/lines/user_program.cpp
      $<TARGET_FILE:pullback> -Wl,-rpath,$<TARGET_FILE_DIR:pullback> -o ${program})
  endforeach()
endif()

add_library(host_plugin MODULE ${here}/host/plugin.cpp)
target_compile_options(host_plugin PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)  # Or it is never unloaded.
target_link_libraries(host_plugin PRIVATE pullback)
add_executable(host_program ${here}/host/program.cpp)
set_target_properties(host_program PROPERTIES ENABLE_EXPORTS ON)
target_link_libraries(host_program PRIVATE pullback ${CMAKE_DL_LIBS})
add_debug_test(host_program $<TARGET_FILE:host_program> $<TARGET_FILE:host_plugin>)

add_executable(small_program ${here}/lines/small_program.cpp)
target_link_libraries(small_program PRIVATE pullback)
set_source_files_properties(${here}/lines/small_program.cpp PROPERTIES COMPILE_OPTIONS
                            "-g2;$<$<CXX_COMPILER_ID:Clang>:-fstandalone-debug>")
set(small $<TARGET_FILE:small_program>)
add_debug_test(anomaly_variable ${small} ENVIRONMENT PULLBACK_ANOMALY=1 EXPECT "made by log .small_program.cpp:9")
add_debug_test(profile_variable ${small} ENVIRONMENT PULLBACK_PROFILE=/dev/stdout
               EXPECT "small_program.cpp:9 .*traceEvents.*LogBackward0")

find_program(PULLBACK_GDB gdb)
if(PULLBACK_GDB AND NOT PULLBACK_SANITIZE)
  add_debug_test(gdb_printer ${PULLBACK_GDB} -nx -batch -x ${PROJECT_SOURCE_DIR}/tools/gdb/pullback_printers.py
                 -ex "break small_program.cpp:9" -ex run -ex "info locals" ${small}
                 EXPECT "table = Tensor float32 .3, 2. = .-1, 2, 0, 3, 1, 4.*none = undefined Tensor")
endif()

if(PULLBACK_BUILD_EXAMPLES)
  foreach(topic nan mistake)
    add_debug_test(manual_${topic} ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:example_find_the_${topic}>
                   -DPAGE=${PROJECT_SOURCE_DIR}/docs/debugging.md -P ${here}/output_is_documented.cmake)
  endforeach()
  add_debug_test(suppress_variable $<TARGET_FILE:example_find_the_mistake> EXPECT "missing-zero-grad"
                 ENVIRONMENT PULLBACK_SUPPRESS=loss-input,unregistered-layer)
  set_tests_properties(debug_suppress_variable PROPERTIES FAIL_REGULAR_EXPRESSION "loss-input|unregistered-layer")
endif()
