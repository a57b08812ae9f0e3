# A sanitized library would need its runtime in the user's program too.
if(PULLBACK_SANITIZE OR PULLBACK_COVERAGE OR CMAKE_CROSSCOMPILING)
  return()
endif()

add_test(NAME package COMMAND ${CMAKE_CURRENT_LIST_DIR}/check.sh ${PROJECT_BINARY_DIR})
set_tests_properties(package PROPERTIES LABELS package COST 100)

# Each public header compiles alone.
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/core/include/*.h
     ${PROJECT_SOURCE_DIR}/allocator/include/*.h ${PROJECT_SOURCE_DIR}/kernels/include/*.h
     ${PROJECT_SOURCE_DIR}/engine/include/*.h ${PROJECT_SOURCE_DIR}/ops/include/*.h
     ${PROJECT_SOURCE_DIR}/train/include/*.h ${PROJECT_SOURCE_DIR}/train/distributed/include/*.h
     ${PROJECT_SOURCE_DIR}/compat/include/*.h)
list(FILTER headers EXCLUDE REGEX /internal/)
list(TRANSFORM headers REPLACE ".*include/" "")
add_library(headers_alone OBJECT)
foreach(header ${headers})
  file(CONFIGURE OUTPUT alone/${header}.cpp CONTENT "#include <${header}>\n")
  target_sources(headers_alone PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/alone/${header}.cpp)
endforeach()
target_link_libraries(headers_alone PRIVATE pullback::torch pullback::distributed Catch2::Catch2)

add_custom_target(package_tests DEPENDS pullback pullback_distributed headers_alone)
