# It chooses the SIMD target itself.
target_link_libraries(train_nn_fused_recurrence_test PRIVATE pullback_simd)
