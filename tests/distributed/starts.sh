#!/usr/bin/env bash
# starts.sh JOB: a job fits in with its launcher, its host and the user's own MPI, and resumes on any number of ranks.
set -euo pipefail
job=$1
source "$(dirname "$0")/checks.sh"
unset OMP_NUM_THREADS PULLBACK_NUM_THREADS

succeeds "$job" threads
cores=${output% threads}
succeeds "$here/launch" 2 "$job" threads
says "$((cores < 2 ? 1 : cores / 2)) threads"
PULLBACK_NUM_THREADS=3 succeeds "$here/launch" 2 "$job" threads
says "3 threads"
SLURM_STEP_NUM_TASKS=4 fails "$job" threads
says "at least 4 processes" "--mpi=pmix"
RANK=0 WORLD_SIZE=2 fails "$job" threads
says "WORLD_SIZE=2" "torchrun"
RANK=0 WORLD_SIZE=1 succeeds "$job" threads
PMI_RANK=0 PMI_SIZE=2 OMPI_MCA_ess_singleton_isolated=1 fails "$job" threads  # As under MPICH's mpiexec.
says "PMI_SIZE=2" "MPI has joined 1"

for level in single multiple; do
  succeeds "$here/launch" 2 "$job" own_mpi $level
  says "gradient 1, sum 1, finalized 1" "MPI has been finalised"
done
succeeds "$here/launch" 2 "$job" fork
says "the child's status is 3"

# The checkpoint is from the middle of an epoch.
succeeds "$here/launch" 3 "$job" train "$work/run"
says "from step 0, 3 of 3 ranks"
unbroken=$(weights)
succeeds "$here/launch" 3 "$job" train "$work/run"
says "from step 25" "equal: $unbroken"
succeeds "$job" train "$work/run"
says "from step 25, 1 of 1" && has_weights_near "$unbroken"
succeeds "$here/launch" 4 "$job" train "$work/run"
says "from step 25, 4 of 4" && has_weights_near "$unbroken"
