"""A program of several commands: choosing one, its flags, and turning what ends it into a line and an exit status."""

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from gns_kan.runtime.errors import CompileError, InputError, first_line
from gns_kan.runtime.process import tune_process
from gns_kan.runtime.signals import Stopped, stop_on_signals


class Program(NamedTuple):
    name: str
    """The program's name, as users type it."""
    package: str
    """The package that has a module for each command, with its flags' `GROUPS`."""
    commands: Mapping[str, str]
    """Each command's name and its line of help."""
    memory_advice: str
    """What to tell a user who runs out of memory."""
    start: Callable[[ModuleType, dict[str, Any], list[str]], int | None]
    """Takes a command's module, the parsed values and the words as typed, and runs it. It may return an exit status."""

    def main(self, argv: Sequence[str] | None = None) -> int:
        """Run one command, and return its exit status."""
        name, *words = (sys.argv[1:] if argv is None else argv) or ["--help"]
        usage = f"usage: {self.name} COMMAND [--help]\n\n"
        usage += "\n".join(f"  {command:11}{text}" for command, text in self.commands.items())
        if name in ("-h", "--help"):
            print(usage)
            return 0
        if name not in self.commands:
            print(f"error: unknown command {name!r}\n{usage}", file=sys.stderr)
            return 2
        tune_process()
        from gns_kan.runtime.flags import parse_flags

        command = import_module(f"{self.package}.{name}")
        try:
            given = parse_flags(f"{self.name} {name}", self.commands[name], command.GROUPS, words)
            with stop_on_signals():
                return self.start(command, given, [name, *words]) or 0
        except (InputError, OSError) as error:
            return _fail(first_line(error))
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, MemoryError) or re.search("out of memory|can't allocate memory", str(error)):
                return _fail(f"out of memory; {self.memory_advice} ({first_line(error)})")
            if isinstance(error, CompileError):
                return _fail(first_line(error))
            if re.search("Connection (closed|reset) by|Broken pipe|Read error", str(error)) and "RANK" in os.environ:
                return _fail("another rank has stopped; its own message, or the launcher's, has the cause")
            raise
        except KeyboardInterrupt:
            print("interrupted", file=sys.stderr)
            return 130
        except Stopped as stop:
            return 128 + stop.number


def _fail(cause: str) -> int:
    rank = f" on rank {os.environ['RANK']}" if int(os.environ.get("WORLD_SIZE", 1)) > 1 else ""
    print(f"error{rank}: {cause}\n", end="", file=sys.stderr)  # in one write, as ranks share the stream
    return 1
