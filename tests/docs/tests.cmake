set(folders "$<TARGET_PROPERTY:test_support,INTERFACE_INCLUDE_DIRECTORIES>")
list(APPEND folders ${PROJECT_SOURCE_DIR}/kernels/src)
list(APPEND folders "$<TARGET_PROPERTY:pullback_distributed,INTERFACE_INCLUDE_DIRECTORIES>")
add_test(NAME docs_snippets COMMAND ${CMAKE_CURRENT_LIST_DIR}/snippets.py ${CMAKE_CXX_COMPILER} "-I$<JOIN:${folders},;-I>"
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND_EXPAND_LISTS)
set_tests_properties(docs_snippets PROPERTIES LABELS docs)
add_custom_target(docs_tests)

find_program(PULLBACK_DOXYGEN doxygen)
if(PULLBACK_DOXYGEN)
  add_test(NAME docs_reference WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
           COMMAND sh -c "(cat docs/Doxyfile && echo \"OUTPUT_DIRECTORY = \\\"$1\\\"\") | \"$0\" -" ${PULLBACK_DOXYGEN}
                   ${PROJECT_BINARY_DIR})
  set_tests_properties(docs_reference PROPERTIES LABELS docs)
endif()
