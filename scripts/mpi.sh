#!/usr/bin/env bash
# scripts/mpi.sh RANKS --data_path DATA --model_path RUN [flags of train]
# One rank to a GPU, on the hosts that the scheduler gives mpiexec. Needs the extra `mpi`, and the site's MPI loaded.
# Inside a Slurm job with a task for each GPU, `srun --mpi=pmix python -m gns_kan.train ...` does the same.
set -euo pipefail
exec mpiexec -n "${1:?give the number of ranks}" python -m gns_kan.train --mode train "${@:2}"
