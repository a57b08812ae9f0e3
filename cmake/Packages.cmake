# `cpack` in the build folder makes a tarball and Debian packages. The CUDA back end is a package of its own, since
# NVIDIA's libraries are not Debian's.
set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_CONTACT "The pullback project")
set(CPACK_PACKAGE_DESCRIPTION "Headers, libraries, and CMake and pkg-config files for training networks in C++.")
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_MAIN_PACKAGE_NAME pullback)
set(CPACK_DEBIAN_MAIN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "pullback (= ${PROJECT_VERSION})")
include(CPack)
