# The op table is one program.
file(GLOB row_sources CONFIGURE_DEPENDS ops/rows/*.cpp)
add_library(table_rows OBJECT ${row_sources})
target_link_libraries(table_rows PRIVATE pullback)
target_include_directories(table_rows PRIVATE .)
target_precompile_headers(table_rows PRIVATE [["ops/table/row.h"]])

file(GLOB check_sources CONFIGURE_DEPENDS ops/table/*.cpp)
list(FILTER check_sources EXCLUDE REGEX catalogue)
add_test_program(table_test ${check_sources})
target_link_libraries(table_test PRIVATE table_rows)
target_precompile_headers(table_test PRIVATE [["ops/table/harness.h"]])
add_test(NAME table_small COMMAND table_test ~[large]~[.] WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME table_large COMMAND table_test [large])
set_tests_properties(table_small table_large PROPERTIES LABELS ops TIMEOUT 900)
add_dependencies(ops_tests table_test)

# The catalogue compares all the rows with the public headers. It reads those preprocessed, since macros declare many ops.
set(preprocessed ${CMAKE_CURRENT_BINARY_DIR}/ops.ii)
file(GLOB op_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/ops/include/pullback/ops/*.h)
add_custom_command(
  OUTPUT ${preprocessed}
  COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -w -E -x c++ ${PROJECT_SOURCE_DIR}/ops/include/pullback/ops/ops.h -o
          ${preprocessed} "-I$<JOIN:$<TARGET_PROPERTY:pullback,INTERFACE_INCLUDE_DIRECTORIES>,;-I>"
  DEPENDS ${op_headers}
  COMMAND_EXPAND_LISTS VERBATIM)
add_custom_target(preprocessed_ops DEPENDS ${preprocessed})
add_executable(table_catalogue ops/table/catalogue.cpp)
add_dependencies(table_catalogue preprocessed_ops)
target_compile_definitions(table_catalogue PRIVATE PULLBACK_PREPROCESSED_OPS="${preprocessed}")
target_link_libraries(table_catalogue PRIVATE table_rows test_support pullback)
add_test(NAME table_catalogue COMMAND table_catalogue WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(table_catalogue PROPERTIES LABELS ops)
add_dependencies(ops_tests table_catalogue)

add_executable(growth EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tools/bench/growth.cpp)
target_include_directories(growth PRIVATE .)
target_link_libraries(growth PRIVATE table_rows pullback::torch)

find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_executable(sweep EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tools/bench/sweep.cpp)
  target_include_directories(sweep PRIVATE .)
  target_link_libraries(sweep PRIVATE table_rows pullback::torch benchmark::benchmark)
endif()
