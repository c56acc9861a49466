"""The paper's four operator problems."""

from functools import cache
from importlib import import_module

from deeponet.problems.problem import Problem


@cache
def problem_named(name: str) -> Problem:
    """`burgers`, `darcy1d`, `darcy2d` or `elastic`."""
    return import_module(f"{__name__}.{name}").problem()
