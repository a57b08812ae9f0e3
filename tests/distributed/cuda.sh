#!/usr/bin/env bash
# cuda.sh RANKS HARNESS STAND_IN: two ranks on pretended GPUs, with a stand-in for NCCL and without NCCL.
set -euo pipefail
job=$1
source "$(dirname "$0")/checks.sh"
export PULLBACK_TEST_DEVICE=cuda PULLBACK_CUDA_LIBRARY=$2

succeeds "$here/launch" 2 -x LD_PRELOAD="$3" "$job" --order decl "[devices]"
says "connected by the stand-in for NCCL"
PULLBACK_NCCL=0 succeeds "$here/launch" 2 "$job" --order decl "[devices]"
