#!/usr/bin/env bash
# check.sh BUILD LIBDIR COMPILER: installs the library, moves the prefix, and builds a libtorch program against it in
# the ways that users do. Each build must train, and its errors must name the program's own lines.
set -euo pipefail
build=$1 libdir=$2 compiler=$3
project=$(cd "$(dirname "$0")/user_project" && pwd)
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

with_cmake() {
  local folder=$work/$1-$2
  cmake -S "$project" -B "$folder" -G Ninja -DCMAKE_CXX_COMPILER="$1" -DCMAKE_BUILD_TYPE="$2" \
    -DCMAKE_PREFIX_PATH="$lib/pullback/torch" >/dev/null
  cmake --build "$folder" >"$work/log" || { cat "$work/log" && exit 1; }
  expect_lines "$folder/user_program" "find_package(Torch), $1, $2"
}

with_cmake g++ Release
if command -v clang++ >/dev/null; then
  with_cmake clang++ Release
  with_cmake clang++ Debug
fi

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
