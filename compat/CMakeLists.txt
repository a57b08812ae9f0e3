# libtorch's other header paths. Each is one line, so they are written here and not kept as files.
set(forwarding_headers ${CMAKE_CURRENT_BINARY_DIR}/include)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS headers.txt)
file(STRINGS headers.txt lines REGEX "^[^#]")
foreach(line ${lines})
  if(line MATCHES "^\\[(.+)\\]$")
    set(target ${CMAKE_MATCH_1})
  elseif(line MATCHES "^ *([^ ]+/): (.+)$")
    set(folder ${CMAKE_MATCH_1})
    string(REPLACE " " ";" names ${CMAKE_MATCH_2})
    foreach(name ${names})
      file(CONFIGURE OUTPUT ${forwarding_headers}/${folder}${name}.h CONTENT "#include <${target}>\n")
    endforeach()
  endif()
endforeach()

# Installed apart from the system's include path, so that a real libtorch is shadowed only for those who ask.
set(installed_headers ${CMAKE_INSTALL_INCLUDEDIR}/pullback-torch)

add_library(pullback_torch INTERFACE)
add_library(pullback::torch ALIAS pullback_torch)
set_target_properties(pullback_torch PROPERTIES EXPORT_NAME torch)
target_link_libraries(pullback_torch INTERFACE pullback)
target_include_directories(pullback_torch INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                           $<BUILD_INTERFACE:${forwarding_headers}> $<INSTALL_INTERFACE:${installed_headers}>)
# As with libtorch, so that a user's kernel can call the constexpr functions of `Half`.
target_compile_options(pullback_torch INTERFACE $<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:--expt-relaxed-constexpr>)

install(DIRECTORY include/ ${forwarding_headers}/ DESTINATION ${installed_headers})
install(FILES TorchConfig.cmake TorchConfigVersion.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/pullback/torch)

# find_package(Torch) reads this if FetchContent was given this project under that name, with OVERRIDE_FIND_PACKAGE.
if(NOT PROJECT_IS_TOP_LEVEL AND CMAKE_FIND_PACKAGE_REDIRECTS_DIR)
  configure_file(TorchConfig.cmake ${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/torch-extra.cmake COPYONLY)
endif()
