find_package(ZLIB REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)
find_package(JPEG REQUIRED)
find_package(Threads REQUIRED)
# Debian ships no CMake package for minizip, its one for libzip needs the command-line tools, and DLPack is one header.
find_path(MINIZIP_INCLUDE_DIR minizip/unzip.h REQUIRED)
find_library(MINIZIP_LIBRARY minizip REQUIRED)
find_path(LIBZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(LIBZIP_LIBRARY zip REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

pullback_layer(train ON ops USES ZLIB::ZLIB nlohmann_json::nlohmann_json Threads::Threads ${MINIZIP_LIBRARY}
                                 ${LIBZIP_LIBRARY} PNG::PNG JPEG::JPEG)
target_include_directories(pullback_train SYSTEM PRIVATE ${MINIZIP_INCLUDE_DIR} ${LIBZIP_INCLUDE_DIR} ${DLPACK_INCLUDE_DIR})
