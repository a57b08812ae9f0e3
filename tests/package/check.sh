#!/usr/bin/env bash
# check.sh BUILD [--fetch]: builds a libtorch program against the library in each of the ways that users do. Each build
# must train, and its errors must name the program's own lines. --fetch adds FetchContent, which compiles the library's
# last commit again.
set -euo pipefail
build=$(cd "$1" && pwd)
here=$(cd "$(dirname "$0")" && pwd)
project=$here/user_project
setting() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }
libdir=$(setting CMAKE_INSTALL_LIBDIR) compiler=$(setting CMAKE_CXX_COMPILER)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cmake --install "$build" --prefix "$work/first" >/dev/null
mv "$work/first" "$work/prefix"
lib=$work/prefix/$libdir

expect() { grep -qE -- "$1" <<<"$output" || { printf 'expected "%s" in:\n%s\n' "$1" "$output" && exit 1; }; }

expect_lines() {
  output=$("$1" 2>&1)
  expect trained
  for line in $(grep -n '// blamed' "$project/main.cpp" | cut -d: -f1); do expect "main\.cpp:$line\b"; done
  echo "ok: $2"
}

quietly() { "$@" >"$work/log" 2>&1 || { cat "$work/log" && exit 1; }; }

# with_cmake PREFIX COMPILER BUILD_TYPE
with_cmake() {
  local folder=$work/$2-$3
  rm -rf "$folder"
  quietly cmake -S "$project" -B "$folder" -G Ninja -DCMAKE_CXX_COMPILER="$2" -DCMAKE_BUILD_TYPE="$3" \
    -DCMAKE_PREFIX_PATH="$work/$1/$libdir/pullback/torch"
  quietly cmake --build "$folder"
  expect_lines "$folder/user_program" "find_package(Torch), $1, $2, $3"
}

pack() { quietly cpack --config "$build/CPackConfig.cmake" -B "$work/packages" -G "$1" -D CPACK_COMPONENTS_ALL=main; }

pack TGZ
mkdir "$work/tarball"
tar -xf "$work"/packages/pullback-*.tar.gz -C "$work/tarball" --strip-components 1
with_cmake tarball g++ Release

if command -v dpkg-shlibdeps >/dev/null; then
  pack DEB
  output=$(dpkg-deb --field "$work"/packages/pullback_*.deb Depends)
  expect libtbb
  dpkg-deb --extract "$work"/packages/pullback_*.deb "$work/deb"
  with_cmake deb/usr g++ Debug
fi

with_cmake prefix g++ Release
if command -v clang++ >/dev/null; then
  with_cmake prefix clang++ Release
  with_cmake prefix clang++ Debug
fi

if [[ ${2:-} == --fetch ]]; then
  quietly cmake -S "$here/fetching_project" -B "$work/fetched" -G Ninja -DPULLBACK_CUDA=OFF \
    -DREPOSITORY="file://$(git -C "$here" rev-parse --show-toplevel)" -DCOMMIT="$(git -C "$here" rev-parse HEAD)"
  quietly cmake --build "$work/fetched" -j "$(nproc)" --target user_program
  expect_lines "$work/fetched/user_project/user_program" FetchContent
fi

output=$(readelf --dynamic "$lib/libpullback.so")
expect 'SONAME.*libpullback\.so\.[0-9]+\]'
if nm --dynamic --defined-only "$lib/libpullback.so" | grep -v 8pullback; then echo "those are exported" && exit 1; fi
echo "ok: exports"

strip "$work/g++-Release/user_program"
output=$("$work/g++-Release/user_program" 2>&1)
expect 'user_program\+0x[0-9a-f]+'
expect ' -g'
echo "ok: stripped"

read -ra flags < <(PKG_CONFIG_PATH=$lib/pkgconfig pkg-config --cflags --libs pullback-torch)
"$compiler" -std=c++20 -O0 -g "$project/main.cpp" -o "$work/plain" "${flags[@]}" -Wl,-rpath,"$lib"
expect_lines "$work/plain" "pkg-config, -O0 -g"
output=$(readelf --debug-dump=info "$work/plain" 2>/dev/null | grep -m1 DW_TAG_formal_parameter || true)
expect DW_TAG_formal_parameter # The user's -g was not lowered to line tables.

mkdir "$work/kernel"
cat >"$work/kernel/CMakeLists.txt" <<TEXT
cmake_minimum_required(VERSION 3.18)
project(kernel CXX)
find_package(pullback REQUIRED)
find_package(Catch2 REQUIRED)
add_executable(scan_kernel "$here/../../examples/scan_kernel.cpp")
target_link_libraries(scan_kernel PRIVATE pullback::torch Catch2::Catch2WithMain)
TEXT
quietly cmake -S "$work/kernel" -B "$work/kernel/build" -G Ninja -DCMAKE_CXX_COMPILER="$compiler" -DCMAKE_PREFIX_PATH="$work/prefix"
quietly cmake --build "$work/kernel/build"
output=$("$work/kernel/build/scan_kernel")
expect 'All tests passed'
echo "ok: a user's kernel, tested with the matcher"

# The prefix itself offers pullback, and must not shadow a real libtorch.
mkdir "$work/probe"
cat >"$work/probe/CMakeLists.txt" <<TEXT
cmake_minimum_required(VERSION 3.18)
project(probe CXX)
find_package(pullback 0.1 REQUIRED)
find_package(Torch QUIET)
if(NOT TARGET pullback::pullback OR NOT TARGET pullback::torch OR Torch_DIR MATCHES "$work")
  message(FATAL_ERROR "the prefix offers the wrong packages")
endif()
TEXT
cmake -S "$work/probe" -B "$work/probe/build" -G Ninja -DCMAKE_PREFIX_PATH="$work/prefix" >/dev/null
echo "ok: find_package(pullback)"
