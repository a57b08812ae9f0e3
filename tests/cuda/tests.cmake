# The CUDA back end's own sources, built by the host's compiler and linked to stand-ins for all that needs a GPU. The real
# libraries supply the rest, such as cuDNN's descriptors and the names of errors.
file(GLOB stand_ins CONFIGURE_DEPENDS cuda/harness/*.cpp)
set_source_files_properties(${PULLBACK_CUDA_DEVICE_SOURCES} PROPERTIES LANGUAGE CXX)
add_library(pullback_cuda_on_host SHARED ${stand_ins} ${PULLBACK_CUDA_DEVICE_SOURCES})
target_include_directories(pullback_cuda_on_host PUBLIC cuda/harness/include)
target_link_libraries(pullback_cuda_on_host PUBLIC pullback_cuda_settings PRIVATE pullback_cuda_host pullback CUDA::cudart CUDA::cublas
                      CUDA::cublasLt ${PULLBACK_CUDNN})
target_compile_options(pullback_cuda_on_host PRIVATE -O1 -fno-semantic-interposition -Wno-unknown-pragmas)
target_link_options(pullback_cuda_on_host PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(pullback_cuda_on_host PROPERTIES VISIBILITY_INLINES_HIDDEN ON)
set(on_host PULLBACK_CUDA_LIBRARY=$<TARGET_FILE:pullback_cuda_on_host>)

# A test that looks inside the harness links it. The others only name it, and so can also run on a GPU.
target_link_libraries(cuda_harness_test PRIVATE pullback_cuda_on_host)
target_link_libraries(cuda_calls_test PRIVATE pullback_cuda_on_host ${PULLBACK_CUDNN})
foreach(source ${test_sources})
  if(source MATCHES "^cuda/(.*)\\.cpp$")
    add_dependencies(cuda_${CMAKE_MATCH_1} pullback_cuda_on_host)
    set_tests_properties(cuda_${CMAKE_MATCH_1} PROPERTIES ENVIRONMENT ${on_host})
  endif()
endforeach()

function(add_cuda_test name)
  cmake_parse_arguments(ARG "" "EXPECT" "ENVIRONMENT" ${ARGN})
  add_test(NAME cuda_${name} COMMAND ${ARG_UNPARSED_ARGUMENTS})
  build_programs_for(cuda ${ARGN})
  set_tests_properties(cuda_${name} PROPERTIES LABELS cuda TIMEOUT 900 ENVIRONMENT "${on_host};${ARG_ENVIRONMENT}")
  if(ARG_EXPECT)
    set_tests_properties(cuda_${name} PROPERTIES PASS_REGULAR_EXPRESSION "${ARG_EXPECT}")
  endif()
endfunction()

add_cuda_test(sync cuda_calls_test [sync] ENVIRONMENT PULLBACK_SYNC=1)
add_cuda_test(more_products cuda_products_test [more])

# The paths that are on trial. The stand-ins refuse a call that breaks a rule, which shows as a fallback.
add_cuda_test(trial_calls cuda_calls_test [trial],[either] ENVIRONMENT PULLBACK_CUDA_TRIAL=all)
add_cuda_test(trial_products cuda_products_test * ENVIRONMENT PULLBACK_CUDA_TRIAL=all)
set_tests_properties(cuda_products_test cuda_more_products cuda_trial_products PROPERTIES FAIL_REGULAR_EXPRESSION
                     "falls back to;No tests? (ran|cases matched)")
add_cuda_test(trial_graphs cuda_training_test [capture] ENVIRONMENT PULLBACK_CUDA_TRIAL=graphs)
add_cuda_test(two_trials cuda_calls_test [two_trials] ENVIRONMENT PULLBACK_CUDA_TRIAL=bias,attention)
add_cuda_test(unknown_trial cuda_calls_test [unknown_trial] ENVIRONMENT PULLBACK_CUDA_TRIAL=bias,atention)

find_file(PULLBACK_CUDA_DRIVER_STUB libcuda.so PATHS ${CUDAToolkit_LIBRARY_DIR}/stubs NO_DEFAULT_PATH)
if(PULLBACK_HAS_CUDNN_FRONTEND AND PULLBACK_CUDA_DRIVER_STUB)
  set(stub_folder ${CMAKE_CURRENT_BINARY_DIR}/driver_stub)
  file(MAKE_DIRECTORY ${stub_folder})
  file(CREATE_LINK ${PULLBACK_CUDA_DRIVER_STUB} ${stub_folder}/libcuda.so.1 SYMBOLIC)
  target_link_libraries(cuda_calls_test PRIVATE pullback_cudnn_frontend CUDA::cudart)
  add_cuda_test(real_cudnn cuda_calls_test [real_cudnn] ENVIRONMENT PULLBACK_CUDA_TRIAL=all LD_LIBRARY_PATH=${stub_folder})
endif()

add_cuda_test(stream_stress engine_test [cuda])
add_cuda_test(sparse_gradients train_test --filenames-as-tags "[#sparse_gradients_test]" ENVIRONMENT PULLBACK_TEST_DEVICE=cuda)
add_cuda_test(higher_functions ops_test --filenames-as-tags "[#higher_functions_test]" ENVIRONMENT PULLBACK_TEST_DEVICE=cuda)

# Without a cache, a kernel that passes the end of a buffer is caught.
add_cuda_test(table table_test [cuda] ENVIRONMENT PULLBACK_CUDA_CACHE=0)
add_cuda_test(transforms table_test [cuda_transforms] ENVIRONMENT PULLBACK_CUDA_CACHE=0)
add_dependencies(cuda_tests table_test engine_test ops_test train_test)

if(NOT PULLBACK_BUILD_EXAMPLES OR PULLBACK_SANITIZE)
  return()
endif()

# A program learns why there is no GPU. The second of these loads the real library, with all that it links.
set(program $<TARGET_FILE:example_pinn> --device cuda)
add_cuda_test(no_library ${program} ENVIRONMENT PULLBACK_CUDA_LIBRARY=/nonexistent.so EXPECT "cuda is not available: /nonexistent.so is missing")
add_cuda_test(no_device ${program} ENVIRONMENT PULLBACK_CUDA_LIBRARY=$<TARGET_FILE:pullback_cuda> CUDA_VISIBLE_DEVICES=-1 PULLBACK_LOG=info
              EXPECT "info. cuda is not available: the CUDA runtime finds no device.*pinn.cpp.*cuda is not available")

set(example ${CMAKE_CURRENT_LIST_DIR}/same_as_cpu.py)
add_cuda_test(pinn ${example} $<TARGET_FILE:example_pinn> --steps 1 --points 16 --width 4)
add_cuda_test(fourier_operator $<TARGET_FILE:example_fourier_operator> --device cuda --steps 1 --examples 2 --batch-size 2
              --points 8 --modes 3 --width 2)
add_cuda_test(gradient_penalty ${example} $<TARGET_FILE:example_gradient_penalty> --steps 2 --batch-size 2)
add_cuda_test(char_transformer ${example} $<TARGET_FILE:example_char_transformer> ${PROJECT_SOURCE_DIR}/docs/engine.md --steps 2
              --width 8 --layers 1 --context 8 --batch-size 2 --sample 0)
add_cuda_test(two_devices $<TARGET_FILE:example_two_devices> --first cuda:0 --second cuda:1 --steps 3)
add_cuda_test(find_the_nan $<TARGET_FILE:example_find_the_nan> --device cuda EXPECT "made by the backward of sqrt.*made by softmax.*was cut")
if(EXISTS /usr/share/datasets/fashion-mnist)
  add_cuda_test(fashion_mnist ${example} $<TARGET_FILE:example_fashion_mnist> --limit 32 --batch-size 8 --epochs 1)
  add_cuda_test(wgan_gp ${example} $<TARGET_FILE:example_wgan_gp> --steps 1 --critic-steps 1 --width 2 --batch-size 2)
endif()
