# Flags that let an error name the user's line in an ordinary Release build:
#   -g1                          line tables. It comes from a GCC specs file or a Clang configuration file, since on
#                                the command line it would lower a -g that stood before it.
#   -fno-optimize-sibling-calls  a call that ends a function would otherwise leave no return address of its own.
#   -fno-ipa-icf                 GCC would otherwise merge identical functions.
#   -gdwarf-4                    Debian's libdw misreads Clang 14's DWARF 5.
# A target opts out with the property PULLBACK_NO_SOURCE_LINES.

set(PULLBACK_LINES_DIR ${CMAKE_INSTALL_DATADIR}/pullback)
install(DIRECTORY cmake/lines/ DESTINATION ${PULLBACK_LINES_DIR})

function(pullback_line_flags out folder)
  set(wanted "$<NOT:$<BOOL:$<TARGET_PROPERTY:PULLBACK_NO_SOURCE_LINES>>>")
  set(${out}
      "$<$<AND:${wanted},$<COMPILE_LANG_AND_ID:CXX,GNU>>:-specs=${folder}/gcc.specs>"
      "$<$<AND:${wanted},$<COMPILE_LANG_AND_ID:CXX,Clang>>:SHELL:--config \"${folder}/clang.cfg\">"
      "$<$<AND:${wanted},$<COMPILE_LANG_AND_ID:CXX,GNU,Clang>>:-fno-optimize-sibling-calls>" PARENT_SCOPE)
endfunction()

pullback_line_flags(installed_flags "$<INSTALL_PREFIX>/${PULLBACK_LINES_DIR}")
foreach(flag ${installed_flags})
  target_compile_options(pullback INTERFACE "$<INSTALL_INTERFACE:${flag}>")
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  # Our own tests and examples take the flags directly: ccache would miss on a specs file in every new checkout.
  string(TOUPPER "${CMAKE_BUILD_TYPE}" config)
  set(build_flags $<$<CXX_COMPILER_ID:Clang>:-gdwarf-4> $<$<CXX_COMPILER_ID:GNU>:-fno-ipa-icf> -fno-optimize-sibling-calls)
  if(NOT " ${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${config}}" MATCHES " -g")
    list(APPEND build_flags -g1)
  endif()
else()
  pullback_line_flags(build_flags "${PROJECT_SOURCE_DIR}/cmake/lines")
endif()
foreach(flag ${build_flags})
  target_compile_options(pullback INTERFACE "$<BUILD_INTERFACE:${flag}>")
endforeach()
