find_package(ZLIB REQUIRED)
add_library(fuzz_targets OBJECT fuzz/targets.cpp fuzz/libfuzzer.cpp)
target_include_directories(fuzz_targets PUBLIC .)
target_link_libraries(fuzz_targets PUBLIC pullback::torch ZLIB::ZLIB)
target_link_libraries(fuzz_test PRIVATE fuzz_targets)

if(PULLBACK_FUZZ)
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  # Only the parsers guide the search. New paths through the kernels would fill the corpus to no purpose.
  file(GLOB readers ${PROJECT_SOURCE_DIR}/train/src/io/*.cpp ${PROJECT_SOURCE_DIR}/train/src/data/images/*.cpp)
  set_property(SOURCE ${readers} ../train/src/data/data_file.cpp ../train/src/data/mnist.cpp
                      ../train/src/data/cifar.cpp ../train/src/log/csv_layout.cpp ../train/src/optim/optimizer.cpp
                      ../ops/src/linalg/einsum.cpp ../core/src/device.cpp
               TARGET_DIRECTORY pullback_core pullback_ops pullback_train
               APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
endif()
