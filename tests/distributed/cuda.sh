#!/usr/bin/env bash
# cuda.sh RANKS HARNESS STAND_IN GPU_JOB: two ranks on pretended GPUs, with a stand-in for NCCL and without NCCL.
set -euo pipefail
job=$1
source "$(dirname "$0")/checks.sh"
export PULLBACK_TEST_DEVICE=cuda PULLBACK_CUDA_LIBRARY=$2

succeeds "$here/launch" 2 -x LD_PRELOAD="$3" "$job" --order decl "[devices]"
says "connected by the stand-in for NCCL"
PULLBACK_NCCL=0 succeeds "$here/launch" 2 "$job" --order decl "[devices]"

scenario=("$here/launch" 2 -x LD_PRELOAD="$3" "$4")
succeeds "${scenario[@]}" ahead
says "sum 3, on another stream 3, gradient 1.5, normal -1"
succeeds "${scenario[@]}" narrow
says "means 60000 and 1.5, in 2 reductions of 16 bits"
succeeds "${scenario[@]}" leave
says "sum 3"
succeeds "${scenario[@]}" guest
says "sum 3"
fails "${scenario[@]}" stuck
says "ends the job: it has waited 1 s" "calls all_reduce" "by NCCL at gpu_job.cpp"
