pullback_layer(allocator ON core USES ${CMAKE_DL_LIBS})

# The two libraries share private interfaces, so libpullback opens no other version than its own.
set_source_files_properties(src/cuda_backend.cpp PROPERTIES COMPILE_DEFINITIONS
                            PULLBACK_CUDA_LIBRARY_NAME="libpullback_cuda.so.${PROJECT_VERSION}")
