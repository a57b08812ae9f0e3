# Other headers that libtorch programs include. Each is one line, so they are written here and not kept as files.
set(ops_headers
    ATen/ATen.h ATen/CPUGeneratorImpl.h ATen/core/Dict.h ATen/core/List.h ATen/core/ivalue.h c10/util/irange.h
    ATen/Parallel.h ATen/Tensor.h ATen/core/Reduction.h ATen/core/Tensor.h c10/core/Device.h
    c10/core/ScalarType.h c10/core/InferenceMode.h c10/util/ArrayRef.h c10/util/Exception.h c10/util/Optional.h
    torch/autograd.h torch/cuda.h torch/mps.h torch/utils.h torch/version.h)
set(train_headers
    torch/all.h torch/data.h torch/data/dataloader.h torch/data/datasets.h torch/data/datasets/base.h
    torch/data/datasets/mnist.h torch/data/example.h torch/data/samplers.h torch/data/transforms.h torch/nn.h
    torch/nn/functional.h torch/nn/init.h torch/nn/module.h torch/nn/modules.h torch/nn/parallel/data_parallel.h
    torch/nn/pimpl.h torch/nn/utils.h torch/optim.h torch/serialize.h)

set(forwarding_headers ${CMAKE_CURRENT_BINARY_DIR}/include)
foreach(header ${ops_headers})
  file(CONFIGURE OUTPUT ${forwarding_headers}/${header} CONTENT "#include \"torch/types.h\"\n")
endforeach()
foreach(header ${train_headers})
  file(CONFIGURE OUTPUT ${forwarding_headers}/${header} CONTENT "#include \"torch/torch.h\"\n")
endforeach()

# Installed apart from the system's include path, so that a real libtorch is shadowed only for those who ask.
set(installed_headers ${CMAKE_INSTALL_INCLUDEDIR}/pullback-torch)

add_library(pullback_torch INTERFACE)
add_library(pullback::torch ALIAS pullback_torch)
set_target_properties(pullback_torch PROPERTIES EXPORT_NAME torch)
target_link_libraries(pullback_torch INTERFACE pullback)
target_include_directories(pullback_torch INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                           $<BUILD_INTERFACE:${forwarding_headers}> $<INSTALL_INTERFACE:${installed_headers}>)

install(DIRECTORY include/ ${forwarding_headers}/ DESTINATION ${installed_headers})
install(FILES TorchConfig.cmake TorchConfigVersion.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/pullback/torch)

# find_package(Torch) reads this if FetchContent was given this project under that name, with OVERRIDE_FIND_PACKAGE.
if(NOT PROJECT_IS_TOP_LEVEL AND CMAKE_FIND_PACKAGE_REDIRECTS_DIR)
  configure_file(TorchConfig.cmake ${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/torch-extra.cmake COPYONLY)
endif()
