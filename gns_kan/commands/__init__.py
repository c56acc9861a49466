"""The command line. Each module has its flags' `GROUPS`, and a `run` that makes one library call.

`run` imports the library only after it has checked the flags, so that `--help` and a refusal do not wait for torch.
"""

import os
from types import ModuleType
from typing import Any

from gns_kan.runtime.command_line import Program
from gns_kan.runtime.errors import InputError
from gns_kan.runtime.launch import adopt_mpi_job, run_local_ranks
from gns_kan.runtime.settings import Launch, build

COMMANDS = {
    "demo": "Generate sand, train a small KAN and a small MLP, and report on both.",
    "generate": "Make a dataset with the built-in MPM solver: sand, water, ramps, columns or mixed.",
    "convert": "Make a dataset from a solver's output or another tool's dataset.",
    "inspect": "Say what a dataset, checkpoint or rollout holds, and what looks wrong.",
    "train": "Train a simulator. Also runs as torchrun -m gns_kan.train.",
    "rollout": "Predict a new scene, or a dataset's trajectories from their first frames.",
    "ensemble": "Roll out many scenes or parameter samples, for runout quantiles and a map of what is reached.",
    "invert": "Fit parameters to an observed runout, deposit or trajectory.",
    "evaluate": "Write errors, energies and an animation to report.html and metrics.json.",
    "render": "Turn rollouts into GIF, MP4 or a series for ParaView.",
    "compare": "Train or load several models, and report them side by side.",
    "export": "Write a model as TorchScript or an AOTInductor package, for C++, C and Fortran.",
    "cmake": "Print the CMAKE_PREFIX_PATH that finds the C++ header and libtorch.",
}
MEMORY_ADVICE = "in training, lower --batch_size or pass --checkpoint_activations; in a rollout, try --split_scene"


def _start(command: ModuleType, given: dict[str, Any], words: list[str]) -> int | None:
    from gns_kan.runtime.progress import log_to_console

    adopt_mpi_job()
    log_to_console("gns_kan")
    if Launch not in command.GROUPS and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError(f"{words[0]} runs as one process; start it without torchrun, mpiexec or srun")
    if (ranks := build(Launch, given).n_gpus) > 1 and "RANK" not in os.environ:
        return run_local_ranks(ranks, words)
    return command.run(given)


main = Program("gns-kan", __name__, COMMANDS, MEMORY_ADVICE, _start).main
