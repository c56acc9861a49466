"""Package attributes that import their module on first use, so that `--help` needs no torch."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_attributes(package: str, modules: dict[str, str]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. `modules` gives, for each public name, the module that defines it.

    Editors and type checkers see neither, so the package also imports the names under `if TYPE_CHECKING`.
    """

    def __getattr__(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(modules[name])
        return module if modules[name] == f"{package}.{name}" else getattr(module, name)

    def __dir__() -> list[str]:
        return [*modules, *(name for name in vars(sys.modules[package]) if name.startswith("__"))]

    return __getattr__, __dir__
