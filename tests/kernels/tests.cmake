foreach(setting avx2 scalar)
  add_test(NAME kernels_held_to_${setting} COMMAND kernels_test PULLBACK_SIMD*)
  set_tests_properties(kernels_held_to_${setting} PROPERTIES LABELS kernels ENVIRONMENT PULLBACK_SIMD=${setting})
endforeach()
