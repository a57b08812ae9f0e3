set(folders "$<TARGET_PROPERTY:pullback_headers,INTERFACE_INCLUDE_DIRECTORIES>")
add_test(NAME compat_headers COMMAND ${CMAKE_CURRENT_LIST_DIR}/headers.py ${PROJECT_BINARY_DIR}/compat/include
         ${CMAKE_CXX_COMPILER} "-I$<JOIN:${folders},;-I>" WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND_EXPAND_LISTS)
set_tests_properties(compat_headers PROPERTIES LABELS compat)

# A user's kernel for the GPU is compiled and linked, and runs where there is one.
if(TARGET pullback_cuda AND NOT PULLBACK_SANITIZE)
  add_executable(compat_gpu_kernel compat/gpu_kernel.cu)
  set_source_files_properties(compat/gpu_kernel.cu PROPERTIES COMPILE_OPTIONS -arch=compute_75)
  set_target_properties(compat_gpu_kernel PROPERTIES CUDA_RUNTIME_LIBRARY None LINKER_LANGUAGE CXX)
  target_link_libraries(compat_gpu_kernel PRIVATE pullback::torch CUDA::cudart)
  add_test(NAME compat_gpu_kernel COMMAND compat_gpu_kernel)
  set_tests_properties(compat_gpu_kernel PROPERTIES LABELS compat SKIP_RETURN_CODE 77)
  add_dependencies(compat_tests compat_gpu_kernel)
endif()
