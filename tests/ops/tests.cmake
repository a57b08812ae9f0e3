# Each rows/<family>.cpp, linked with the driver, is the program table_<family>.
add_library(table_driver OBJECT ops/table/driver.cpp)
target_link_libraries(table_driver PUBLIC test_support PRIVATE pullback_simd)

file(GLOB row_sources CONFIGURE_DEPENDS ops/rows/*.cpp)
foreach(source ${row_sources})
  get_filename_component(family ${source} NAME_WE)
  add_library(rows_${family} OBJECT ${source})
  target_link_libraries(rows_${family} PRIVATE pullback)
  target_include_directories(rows_${family} PRIVATE .)
  add_executable(table_${family})
  target_link_libraries(table_${family} PRIVATE rows_${family} table_driver)
  add_test(NAME table_${family} COMMAND table_${family})
  set_tests_properties(table_${family} PROPERTIES LABELS ops TIMEOUT 900)
endforeach()

target_link_libraries(ops_random_test PRIVATE pullback_simd)
