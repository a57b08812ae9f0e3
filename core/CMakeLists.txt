find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)

pullback_layer(core USES spdlog::spdlog ${CMAKE_DL_LIBS})
target_link_libraries(pullback_core PUBLIC fmt::fmt Threads::Threads)
