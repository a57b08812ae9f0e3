# Answers find_package(Torch) with pullback. CMake looks here only if this folder is on CMAKE_PREFIX_PATH.
if(NOT TARGET pullback_torch)
  find_package(pullback REQUIRED CONFIG PATHS "${CMAKE_CURRENT_LIST_DIR}/../../cmake/pullback" NO_DEFAULT_PATH)
  get_target_property(TORCH_INSTALL_PREFIX pullback::torch INTERFACE_INCLUDE_DIRECTORIES)
  get_filename_component(TORCH_INSTALL_PREFIX "${TORCH_INSTALL_PREFIX}/../.." ABSOLUTE)
endif()

if(NOT TARGET torch)
  add_library(torch INTERFACE IMPORTED)
  set_target_properties(torch PROPERTIES INTERFACE_LINK_LIBRARIES pullback::torch)
endif()

set(TORCH_FOUND TRUE)
set(TORCH_LIBRARIES torch)
set(TORCH_CXX_FLAGS "")
get_target_property(TORCH_INCLUDE_DIRS pullback::torch INTERFACE_INCLUDE_DIRECTORIES)
