# Each example runs for a moment. finetune_resnet is left out, since it needs published weights.
if(NOT PULLBACK_BUILD_EXAMPLES)
  return()
endif()

function(add_example_test name)
  add_test(NAME example_${name} COMMAND ${ARGN})
  build_programs_for(examples ${ARGN})
  set_tests_properties(example_${name} PROPERTIES LABELS examples TIMEOUT 900 RESOURCE_LOCK example_${name})
  # They are sound programs, so no check for mistakes may have anything to say.
  add_test(NAME example_${name}_watched COMMAND ${ARGN})
  set_tests_properties(example_${name}_watched PROPERTIES LABELS examples TIMEOUT 900 ENVIRONMENT PULLBACK_ANOMALY=1
                       FAIL_REGULAR_EXPRESSION "pullback warning" RESOURCE_LOCK example_${name})
endfunction()

add_example_test(custom_function $<TARGET_FILE:example_custom_function>)
add_example_test(scan_kernel $<TARGET_FILE:example_scan_kernel>)
add_example_test(gradient_penalty $<TARGET_FILE:example_gradient_penalty> --steps 3)
add_example_test(two_devices $<TARGET_FILE:example_two_devices> --steps 20)
add_example_test(pinn $<TARGET_FILE:example_pinn> --steps 2 --points 64)
add_example_test(private_training $<TARGET_FILE:example_private_training> --steps 5 --batch 16)
add_example_test(fourier_operator $<TARGET_FILE:example_fourier_operator> --steps 3 --examples 8 --points 32 --width 4)
add_example_test(char_transformer $<TARGET_FILE:example_char_transformer> ${PROJECT_SOURCE_DIR}/docs/engine.md --steps 5
                 --width 48 --layers 1 --context 16 --batch-size 4 --sample 20)
if(TARGET example_llm)
  add_example_test(llm ${CMAKE_CURRENT_LIST_DIR}/llm.py $<TARGET_FILE:example_llm>)
endif()

set(images /usr/share/datasets/fashion-mnist)
if(EXISTS ${images})
  add_example_test(fashion_mnist ${CMAKE_CURRENT_LIST_DIR}/fashion_mnist.sh $<TARGET_FILE:example_fashion_mnist> ${images})
  add_example_test(wgan_gp $<TARGET_FILE:example_wgan_gp> --steps 1 --width 8 --batch-size 4 --output samples.pgm)
endif()
