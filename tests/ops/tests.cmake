# Each rows/<family>.cpp, linked with the driver, is the program table_<family>.
add_library(table_driver OBJECT ops/table/autocast.cpp ops/table/driver.cpp ops/table/harness.cpp ops/table/large.cpp)
target_link_libraries(table_driver PUBLIC test_support PRIVATE pullback_simd)

file(GLOB row_sources CONFIGURE_DEPENDS ops/rows/*.cpp)
foreach(source ${row_sources})
  get_filename_component(family ${source} NAME_WE)
  add_library(rows_${family} OBJECT ${source})
  target_link_libraries(rows_${family} PRIVATE pullback)
  target_include_directories(rows_${family} PRIVATE .)
  list(APPEND all_rows rows_${family})
  add_executable(table_${family})
  target_link_libraries(table_${family} PRIVATE rows_${family} table_driver)
  add_test(NAME table_${family} COMMAND table_${family})
  set_tests_properties(table_${family} PROPERTIES LABELS ops TIMEOUT 900)
  add_dependencies(ops_tests table_${family})
endforeach()

add_executable(table_whole)
target_link_libraries(table_whole PRIVATE ${all_rows} table_driver)

target_link_libraries(ops_random_test PRIVATE pullback_simd)
target_link_libraries(ops_reductions_test PRIVATE pullback_simd)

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
target_link_libraries(table_catalogue PRIVATE ${all_rows} test_support)
add_test(NAME table_catalogue COMMAND table_catalogue WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(table_catalogue PROPERTIES LABELS ops)
add_dependencies(ops_tests table_catalogue)

add_executable(growth EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tools/bench/growth.cpp)
target_include_directories(growth PRIVATE .)
target_link_libraries(growth PRIVATE ${all_rows} pullback::torch)

find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_executable(sweep EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tools/bench/sweep.cpp)
  target_include_directories(sweep PRIVATE .)
  target_link_libraries(sweep PRIVATE ${all_rows} pullback::torch benchmark::benchmark)
endif()
