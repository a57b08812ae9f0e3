find_package(ZLIB REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)
find_package(JPEG REQUIRED)
find_package(Threads REQUIRED)
# Debian's CMake package for libzip needs its command-line tools, and DLPack is one header.
find_path(LIBZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(LIBZIP_LIBRARY zip REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

pullback_layer(train ON ops
               USES ZLIB::ZLIB nlohmann_json::nlohmann_json PNG::PNG JPEG::JPEG Threads::Threads ${LIBZIP_LIBRARY})
target_include_directories(pullback_train SYSTEM PRIVATE ${LIBZIP_INCLUDE_DIR} ${DLPACK_INCLUDE_DIR})
