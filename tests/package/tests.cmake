# A sanitized library would need its runtime in the user's program too.
if(NOT PULLBACK_SANITIZE)
  add_test(NAME package COMMAND ${CMAKE_CURRENT_LIST_DIR}/check.sh ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR}
                                ${CMAKE_CXX_COMPILER})
  set_tests_properties(package PROPERTIES LABELS package COST 100)
  add_custom_target(package_tests DEPENDS pullback pullback_distributed)
endif()
