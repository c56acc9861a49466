"""The command line. Each module has its flags' `GROUPS` and a `run` that imports what it needs only then."""

import logging
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module

from gns_kan.runtime.errors import InputError, first_line
from gns_kan.runtime.process import tune_process

COMMANDS = {
    "demo": "Generate sand, train a small KAN and a small MLP, and report on both.",
    "generate": "Make a dataset with the built-in MPM solver: sand, water, ramps or columns.",
    "train": "Train a simulator. Also runs as torchrun -m gns_kan.train.",
    "rollout": "Predict a dataset's trajectories from their first frames.",
    "evaluate": "Write errors, energies and an animation to report.html and metrics.json.",
    "export": "Write a model as TorchScript, for C++.",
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
    _log_to_console()
    from gns_kan.runtime.flags import parse_flags

    command = import_module(f"{__name__}.{name}")
    try:
        command.run(parse_flags(f"gns-kan {name}", COMMANDS[name], command.GROUPS, words))
    except (InputError, OSError) as error:
        print(f"error: {first_line(error)}", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("out of memory|can't allocate memory", str(error)):
            raise
        advice = "for training, lower --batch_size or pass --checkpoint_activations true"
        print(f"error: out of memory; {advice} ({first_line(error)})", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record))  # above any progress bar
        sys.stdout.flush()


def _log_to_console() -> None:
    log = logging.getLogger("gns_kan")
    log.handlers = [_Console()]
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
