#!/usr/bin/env bash
# installed.sh BUILD LIBDIR: a program without MPI's headers builds against a moved installation, and runs on two ranks.
set -euo pipefail
source "$(dirname "$0")/checks.sh"

succeeds cmake --install "$1" --prefix "$work/first"
mv "$work/first" "$work/prefix"
succeeds cmake -S "$here/user_project" -B "$work/build" -G Ninja -DCMAKE_PREFIX_PATH="$work/prefix"
succeeds cmake --build "$work/build"
succeeds "$here/launch" 2 "$work/build/user_program"
says "the ranks add up to 1"

PKG_CONFIG_PATH=$work/prefix/$2/pkgconfig succeeds pkg-config --libs pullback-distributed
says -lpullback_distributed
succeeds ldd "$work/prefix/$2/libpullback.so"
[[ $output != *libmpi* ]] || complain "libpullback itself loads MPI"
