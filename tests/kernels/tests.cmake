# These choose the SIMD target themselves.
foreach(name accuracy copy factorisations integer_loops non_finite products simd_choice sparse_products vector_math)
  target_link_libraries(kernels_${name}_test PRIVATE pullback_simd)
endforeach()

foreach(setting avx2 scalar)
  add_test(NAME kernels_held_to_${setting} COMMAND kernels_simd_choice_test)
  set_tests_properties(kernels_held_to_${setting} PROPERTIES LABELS kernels ENVIRONMENT PULLBACK_SIMD=${setting})
endforeach()
