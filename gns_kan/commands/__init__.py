"""The command line. Each module has its flags' `GROUPS` and a `run` that imports what it needs only then."""

import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module

from gns_kan.runtime.errors import InputError, first_line
from gns_kan.runtime.launch import adopt_mpi_job, run_local_ranks
from gns_kan.runtime.process import tune_process
from gns_kan.runtime.settings import Launch, build
from gns_kan.runtime.signals import Stopped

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
USAGE = "usage: gns-kan COMMAND [--help]\n\n" + "\n".join(f"  {name:10}{text}" for name, text in COMMANDS.items())


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    name, *words = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help"):
        print(USAGE)
        return 0
    if name not in COMMANDS:
        print(f"error: unknown command {name!r}\n{USAGE}", file=sys.stderr)
        return 2
    tune_process()
    from gns_kan.runtime.flags import parse_flags
    from gns_kan.runtime.progress import log_to_console

    command = import_module(f"{__name__}.{name}")
    try:
        given = parse_flags(f"gns-kan {name}", COMMANDS[name], command.GROUPS, words)
        adopt_mpi_job()
        log_to_console("gns_kan")
        if Launch not in command.GROUPS and int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise InputError(f"{name} runs as one process; start it without torchrun, mpiexec or srun")
        if (ranks := build(Launch, given).n_gpus) > 1 and "RANK" not in os.environ:
            return run_local_ranks(ranks, [name, *words])
        command.run(given)
    except (InputError, OSError) as error:
        return _fail(first_line(error))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or re.search("out of memory|can't allocate memory", str(error)):
            advice = "for training, lower --batch_size or pass --checkpoint_activations true"
            return _fail(f"out of memory; {advice} ({first_line(error)})")
        if re.search(r"(Connection (closed|reset) by|Broken pipe|Read error).*", str(error)) and "RANK" in os.environ:
            return _fail("another rank has stopped; its own message, or the launcher's, has the cause")
        raise
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except Stopped as stop:
        return 128 + stop.number
    return 0


def _fail(cause: str) -> int:
    rank = f" on rank {os.environ['RANK']}" if int(os.environ.get("WORLD_SIZE", 1)) > 1 else ""
    print(f"error{rank}: {cause}\n", end="", file=sys.stderr)  # in one write, as ranks share the stream
    return 1
