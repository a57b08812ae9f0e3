# Each of these cases leaves its mark on the process, so each gets a new one.
add_test_program(cuda_runtime_cases ${CMAKE_CURRENT_LIST_DIR}/cases.cpp)
target_link_libraries(cuda_runtime_cases PRIVATE pullback_cuda_on_host)
add_dependencies(cuda_tests cuda_runtime_cases)

function(add_runtime_case name tag)
  add_test(NAME cuda_runtime_${name} COMMAND cuda_runtime_cases [${tag}])
  set_tests_properties(cuda_runtime_${name} PROPERTIES LABELS cuda TIMEOUT 900 ENVIRONMENT "${ARGN}"
                       FAIL_REGULAR_EXPRESSION "No tests? (ran|cases matched)")
endfunction()

foreach(tag lost contexts synchronize exit)
  add_runtime_case(${tag} ${tag})
endforeach()
add_runtime_case(exit_without_cache exit PULLBACK_CUDA_CACHE=0)
