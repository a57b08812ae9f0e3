add_test(NAME gpu_check_stand_ins COMMAND ${CMAKE_CURRENT_LIST_DIR}/with_stand_ins.py)
set_tests_properties(gpu_check_stand_ins PROPERTIES LABELS gpu_check TIMEOUT 900)
add_custom_target(gpu_check_tests)

if(NOT TARGET pullback_cuda_on_host OR NOT PULLBACK_BUILD_EXAMPLES OR NOT PROJECT_IS_TOP_LEVEL OR PULLBACK_SANITIZE)
  return()
endif()

# What tools/gpu_check takes to a GPU. A test that links the harness cannot go.
set(programs pullback_cuda table_test engine_test example_fashion_mnist bench_workloads bench_models)
get_directory_property(targets BUILDSYSTEM_TARGETS)
list(FILTER targets INCLUDE REGEX "^(cuda_.*_test|distributed_(gpu_link|ranks))$")
foreach(target ${targets})
  get_target_property(links ${target} LINK_LIBRARIES)
  if(NOT pullback_cuda_on_host IN_LIST links)
    list(APPEND programs ${target})
  endif()
endforeach()
if(TARGET pullback_nccl)
  list(APPEND programs pullback_nccl)
endif()

add_custom_target(gpu_check_programs ALL)
add_dependencies(gpu_check_programs ${programs})
list(TRANSFORM programs REPLACE ".+" "$<TARGET_FILE:\\0>\n")
list(JOIN programs "" listing)
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/gpu_check_programs.txt CONTENT "${listing}")

add_test(NAME gpu_check_bundle COMMAND ${CMAKE_CURRENT_LIST_DIR}/bundle.sh ${PROJECT_BINARY_DIR}
                                       $<TARGET_FILE:pullback_cuda_on_host>)
set_tests_properties(gpu_check_bundle PROPERTIES LABELS gpu_check TIMEOUT 900)
add_dependencies(gpu_check_tests gpu_check_programs pullback_cuda_on_host)
