"""The command line. Each module has its flags' `GROUPS` and a `run` that imports what it needs only then."""

import sys
from collections.abc import Sequence
from importlib import import_module

from gns_kan.runtime.errors import InputError, first_line
from gns_kan.runtime.process import tune_process
from gns_kan.runtime.signals import Stopped

COMMANDS = {
    "generate": "Solve a built-in problem for random inputs, and write the dataset.",
    "train": "Train a DeepONet on a built-in problem or on your own arrays.",
    "evaluate": "Write a model's errors, robustness studies and figures.",
    "predict": "Apply a model to new inputs, at any points.",
    "export": "Write a model as TorchScript.",
    "reproduce": "Train and evaluate the paper's table, and write it beside the paper's figures.",
}
USAGE = "usage: python -m deeponet COMMAND [--help]\n\n" + "\n".join(
    f"  {name:11}{text}" for name, text in COMMANDS.items()
)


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
    log_to_console("deeponet")
    try:
        command.run(parse_flags(f"python -m deeponet {name}", COMMANDS[name], command.GROUPS, words))
        return 0
    except (InputError, OSError) as error:
        cause = first_line(error)
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not any(
            each in str(error) for each in ("out of memory", "allocate memory")
        ):
            raise
        cause = f"out of memory; use fewer samples or points, or a smaller network ({first_line(error)})"
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except Stopped as stop:
        return 128 + stop.number
    print(f"error: {cause}", file=sys.stderr)
    return 1
