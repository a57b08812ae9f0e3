# libpullback_distributed, apart from libpullback so that a program that does not use it loads no MPI. Without MPI it
# still builds, and every group is then of one process.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS CXX)
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp src/nccl/loader.cpp)
if(MPI_FOUND)
  file(GLOB mpi_sources CONFIGURE_DEPENDS src/mpi/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/without_mpi\\.cpp$")
endif()
list(APPEND sources ${mpi_sources})
pullback_unite(sources)

add_library(pullback_distributed SHARED ${sources})
add_library(pullback::distributed ALIAS pullback_distributed)
target_include_directories(pullback_distributed PRIVATE src
                           PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(pullback_distributed PUBLIC pullback
                      PRIVATE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS} $<TARGET_NAME_IF_EXISTS:MPI::MPI_CXX>)
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_link_options(pullback_distributed PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions
                                                 LINKER:--as-needed LINKER:--no-undefined)
set_target_properties(pullback_distributed PROPERTIES
                      EXPORT_NAME distributed VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                      VISIBILITY_INLINES_HIDDEN ON LINK_DEPENDS ${exports} INSTALL_RPATH $ORIGIN
                      INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS pullback_distributed EXPORT pullback)
install(DIRECTORY include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

# libpullback_nccl, which libpullback_distributed opens on first need. It uses no MPI, so it can be checked without.
if(TARGET pullback_cuda)
  find_path(PULLBACK_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_ROOT}/include)
  find_library(PULLBACK_NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR} ${NCCL_ROOT}/lib)
  if(PULLBACK_NCCL_INCLUDE_DIR AND PULLBACK_NCCL_LIBRARY)
    add_library(pullback_nccl SHARED src/nccl/nccl.cpp)
    target_include_directories(pullback_nccl PUBLIC src include)
    target_include_directories(pullback_nccl SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${PULLBACK_NCCL_INCLUDE_DIR})
    target_link_libraries(pullback_nccl PRIVATE pullback fmt::fmt ${PULLBACK_NCCL_LIBRARY})
    target_link_options(pullback_nccl PRIVATE LINKER:--no-undefined)
    set_target_properties(pullback_nccl PROPERTIES VISIBILITY_INLINES_HIDDEN ON INSTALL_RPATH $ORIGIN
                                                   INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS pullback_nccl OPTIONAL LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT cuda)
  endif()
endif()
