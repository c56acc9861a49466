"""The command line. Each module has its flags' `GROUPS` and a `run` that imports what it needs only then."""

from types import ModuleType
from typing import Any

from gns_kan.runtime.command_line import Program

COMMANDS = {
    "generate": "Solve a built-in problem for random inputs, and write the dataset.",
    "train": "Train a DeepONet on a built-in problem or on your own arrays.",
    "evaluate": "Write a model's errors, robustness studies and figures.",
    "predict": "Apply a model to new inputs, at any points.",
    "export": "Write a model as TorchScript.",
    "reproduce": "Train and evaluate the paper's table, and write it beside the paper's figures.",
}


def _start(command: ModuleType, given: dict[str, Any], words: list[str]) -> None:
    from gns_kan.runtime.progress import log_to_console

    log_to_console("deeponet")
    command.run(given)


main = Program(
    "python -m deeponet", __name__, COMMANDS, "use fewer samples or points, or a smaller network", _start
).main
