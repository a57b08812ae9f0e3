pullback_layer(allocator ON core USES ${CMAKE_DL_LIBS})

# The two libraries share private interfaces, so libpullback opens no other version than its own.
target_compile_definitions(pullback_allocator PRIVATE
                            PULLBACK_CUDA_LIBRARY_NAME="libpullback_cuda.so.${PROJECT_VERSION}")
