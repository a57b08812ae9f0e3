# Replaces a list of sources by unity files, each of up to ten from one folder, so that the templates which they share
# are instantiated once. The names in their unnamed namespaces must therefore differ. CMake's own unity files hold
# absolute paths, with which checkouts could not share a ccache.
function(pullback_unite list)
  foreach(source ${${list}})
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    list(LENGTH in_${folder} place)
    list(APPEND in_${folder} ${source})
    math(EXPR batch "${place} / 10")
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/unity)
    string(APPEND text_${folder}_${batch} "#include \"${source}\"\n")
    list(APPEND units ${folder}_${batch})
  endforeach()
  list(REMOVE_DUPLICATES units)
  foreach(unit ${units})
    file(CONFIGURE OUTPUT unity/${unit}.cpp CONTENT "${text_${unit}}")
  endforeach()
  list(TRANSFORM units REPLACE ".+" "${CMAKE_CURRENT_BINARY_DIR}/unity/\\0.cpp")
  # GCC takes any included file for a header, where a member of a type from an unnamed namespace would be a mistake.
  set_source_files_properties(${units} PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  set(${list} ${units} PARENT_SCOPE)
endfunction()

# A layer is a folder with include/pullback/<layer>/ and src/. It sees the headers of the layers that it builds ON and
# no others, so the compiler enforces the direction. Headers under internal/ are for those layers, and not installed.
function(pullback_layer name)
  cmake_parse_arguments(ARG "" "" "ON;USES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} src/*.cpp)
  list(FILTER sources EXCLUDE REGEX "^src/cuda/")  # Those make libpullback_cuda.
  if(NOT name STREQUAL kernels)  # Highway reads each of those again for every instruction set.
    pullback_unite(sources)
  endif()
  set(target pullback_${name})
  add_library(${target} OBJECT ${sources})
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                                             VISIBILITY_INLINES_HIDDEN ON)
  target_include_directories(${target} PUBLIC include PRIVATE src)
  target_precompile_headers(${target} PRIVATE ${PULLBACK_COMMON_HEADERS})
  target_compile_options(${target} PRIVATE -fno-semantic-interposition -fno-math-errno)
  list(TRANSFORM ARG_ON PREPEND pullback_)
  target_link_libraries(${target} PUBLIC ${ARG_ON} PRIVATE ${ARG_USES})
  if(PULLBACK_COVERAGE AND name MATCHES "allocator|engine")
    target_compile_options(${target} PRIVATE -O0 --coverage -fprofile-update=atomic -fprofile-abs-path)
    target_link_libraries(${target} PRIVATE gcov)
  endif()
  set_property(GLOBAL APPEND PROPERTY PULLBACK_LAYERS ${name})
endfunction()

# Links every layer into the one shared library. It exports what headers declare under `#pragma GCC visibility
# push(default)`: the public ones, and those that the CUDA and MPI libraries include.
function(pullback_link_layers)
  get_property(layers GLOBAL PROPERTY PULLBACK_LAYERS)
  add_library(pullback SHARED)
  add_library(pullback::pullback ALIAS pullback)
  foreach(layer ${layers})
    target_link_libraries(pullback PRIVATE pullback_${layer})
    target_include_directories(pullback INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/${layer}/include>)
  endforeach()
  target_compile_features(pullback INTERFACE cxx_std_20)

  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  target_link_options(pullback PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions LINKER:--as-needed)
  set_target_properties(pullback PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
                                            LINK_DEPENDS ${exports} INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()
