#!/usr/bin/env bash
# scripts/mpi.sh RANKS --data_path DATA --model_path RUN [flags of train]
# One rank to a GPU, on the hosts that the scheduler gives mpiexec. Needs the extra `mpi`, and the site's MPI loaded.
# Inside a Slurm job with a task for each GPU, `srun --mpi=pmix python -m gns_kan.train ...` does the same.
# To stop the run, signal this script and not mpiexec. Given to sbatch, it is signalled before the time limit.
#SBATCH --signal=B:USR1@120
set -euo pipefail

# On SIGTERM or Ctrl-C, Open MPI's mpiexec kills the ranks within about a second, before they have saved. It passes
# SIGUSR1 on and waits, so this script sends that in their place. Open MPI 4 can also be told to wait longer.
export OMPI_MCA_odls_base_sigkill_timeout=${OMPI_MCA_odls_base_sigkill_timeout:-15}

set -m # a process group of its own keeps Ctrl-C from mpiexec
# Open MPI might otherwise bind each rank to one core, which leaves none for its loader workers.
mpiexec --bind-to none -n "${1:?give the number of ranks}" python -m gns_kan.train --mode train "${@:2}" </dev/null &
launcher=$!
set +m
trap 'kill -USR1 "$launcher"' TERM INT HUP USR1

while kill -0 "$launcher" 2>/dev/null; do
  wait "$launcher" || true # a signal ends the wait early
done
wait "$launcher"
