# These start real processes, on this machine alone. No file here is named *_test.cpp, since those run by themselves.
set(here ${CMAKE_CURRENT_LIST_DIR})

add_executable(distributed_ranks ${here}/collectives.cpp ${here}/data_and_files.cpp ${here}/data_parallel.cpp)
target_link_libraries(distributed_ranks PRIVATE test_support pullback::distributed)
add_custom_target(distributed_tests DEPENDS distributed_ranks)

function(add_distributed_test name)
  add_test(NAME distributed_${name} COMMAND ${ARGN})
  set_tests_properties(distributed_${name} PROPERTIES LABELS distributed TIMEOUT 900 SKIP_RETURN_CODE 77
                       RESOURCE_LOCK mpi ENVIRONMENT MPIEXEC=${MPIEXEC_EXECUTABLE})
endfunction()

add_distributed_test(alone $<TARGET_FILE:distributed_ranks>)

# NCCL's link with itself, which needs no MPI. Here NCCL is a stand-in; tools/gpu_check runs it on the real one.
if(TARGET pullback_nccl AND NOT PULLBACK_SANITIZE)
  add_library(nccl_on_host MODULE ${here}/nccl_on_host.cpp)
  target_include_directories(nccl_on_host SYSTEM PRIVATE ${PULLBACK_NCCL_INCLUDE_DIR})
  target_link_libraries(nccl_on_host PRIVATE pullback_cuda_on_host)
  add_test_program(distributed_gpu_link ${here}/gpu_link.cpp)
  target_link_libraries(distributed_gpu_link PRIVATE pullback_nccl)
  add_dependencies(distributed_tests nccl_on_host distributed_gpu_link)
  add_distributed_test(gpu_link env LD_PRELOAD=$<TARGET_FILE:nccl_on_host>
                       PULLBACK_CUDA_LIBRARY=$<TARGET_FILE:pullback_cuda_on_host> $<TARGET_FILE:distributed_gpu_link>)
endif()

# ThreadSanitizer cannot see how Open MPI synchronises.
find_package(MPI QUIET COMPONENTS CXX)
if(NOT MPI_FOUND OR PULLBACK_SANITIZE MATCHES thread)
  return()
endif()

# Open MPI does not free all that it allocates, so leaks are looked for only in the test above.
if(PULLBACK_SANITIZE)
  add_distributed_test(3_ranks ${CMAKE_COMMAND} -E env LSAN_OPTIONS=detect_leaks=0 ${here}/launch 3
                       $<TARGET_FILE:distributed_ranks> --order decl)
  return()
endif()

foreach(ranks 2 3 4)
  add_distributed_test(${ranks}_ranks ${here}/launch ${ranks} $<TARGET_FILE:distributed_ranks> --order decl)
endforeach()

add_executable(distributed_job ${here}/job.cpp)
target_link_libraries(distributed_job PRIVATE pullback::distributed MPI::MPI_CXX Threads::Threads)
add_dependencies(distributed_tests distributed_job)
foreach(script starts endings two_hosts)
  add_distributed_test(${script} ${here}/${script}.sh $<TARGET_FILE:distributed_job>)
endforeach()
add_distributed_test(installed ${here}/installed.sh ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR})

# The cases that take a device again, on the CUDA harness: by a stand-in for NCCL, and through the host.
if(TARGET pullback_nccl)
  add_executable(distributed_gpu_job ${here}/gpu_job.cpp)
  target_include_directories(distributed_gpu_job PRIVATE .)
  target_link_libraries(distributed_gpu_job PRIVATE pullback::distributed pullback_cuda_on_host MPI::MPI_CXX)
  add_dependencies(distributed_tests distributed_gpu_job)
  add_distributed_test(cuda ${here}/cuda.sh $<TARGET_FILE:distributed_ranks> $<TARGET_FILE:pullback_cuda_on_host>
                       $<TARGET_FILE:nccl_on_host> $<TARGET_FILE:distributed_gpu_job>)
endif()

if(PULLBACK_BUILD_EXAMPLES AND EXISTS /usr/share/datasets/fashion-mnist)
  add_distributed_test(fashion_mnist ${here}/fashion_mnist.sh $<TARGET_FILE:example_fashion_mnist>)
  add_dependencies(distributed_tests example_fashion_mnist)
endif()
