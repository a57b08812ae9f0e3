#!/usr/bin/env bash
# endings.sh JOB: however a rank ends, the job does, and says why.
set -euo pipefail
job=$1
source "$(dirname "$0")/checks.sh"

fails "$here/launch" 3 "$job" caught
says "mm ($(line_of 'bad product'))" "rank 2 ends the job: it exits with status 1"
fails "$here/launch" 2 "$job" uncaught
says "rank 1 ends the job: mm ($(line_of 'bad product'))"
fails "$here/launch" 2 "$job" abort
says "rank 1 ends the job: out of luck"
fails "$here/launch" 2 "$job" return
says "rank 0 calls all_reduce (Sum) with float32 [3] at $(line_of 'vain wait'), but rank 1 has come to the end"

fails "$here/launch" 2 "$job" late
says "$(line_of 'lonely start')" "have not joined within 0.5 s"
fails "$here/launch" 3 "$job" sleep
says "ends the job: it has waited 1 s" "ranks 0-1: waiting where it calls all_reduce" "$(line_of 'vain wait')" \
  "rank 2: busy since the collective at job.cpp"
fails "$here/launch" 2 "$job" stop
says "rank 0 ends the job: it has waited 1 s" "rank 1: no answer"
