find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(ZLIB REQUIRED)
find_package(nlohmann_json REQUIRED)

# spdlog is compiled in and hidden: calls into its shared library would bind to any other version that a program has.
pullback_layer(core USES spdlog::spdlog_header_only ZLIB::ZLIB nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_link_libraries(pullback_core PUBLIC fmt::fmt Threads::Threads)

# Without these two, messages give binary+offset in place of file:line.
option(PULLBACK_SYMBOLS "Turn addresses into files and lines, if libdw and backward-cpp are found" ON)
find_path(PULLBACK_BACKWARD_INCLUDE_DIR backward.hpp PATH_SUFFIXES backward)
find_path(PULLBACK_LIBDW_INCLUDE_DIR elfutils/libdwfl.h)
find_library(PULLBACK_LIBDW dw)
if(PULLBACK_SYMBOLS AND PULLBACK_BACKWARD_INCLUDE_DIR AND PULLBACK_LIBDW_INCLUDE_DIR AND PULLBACK_LIBDW)
  target_include_directories(pullback_core SYSTEM PRIVATE ${PULLBACK_BACKWARD_INCLUDE_DIR} ${PULLBACK_LIBDW_INCLUDE_DIR})
  target_link_libraries(pullback_core PRIVATE ${PULLBACK_LIBDW})
  target_compile_definitions(pullback_core PRIVATE PULLBACK_HAS_LIBDW)
elseif(PULLBACK_SYMBOLS)
  message(STATUS "libdw or backward-cpp is missing, so pullback's messages will give addresses and not lines")
endif()
