"""What a reader gives: one frame as a file has it, before any column has a meaning."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gns_kan.runtime.errors import InputError

Columns = Mapping[str, np.ndarray]
"""By the file's own heading. Each is [particles] of numbers or words, or [particles, components]."""


class BoxAxis(NamedTuple):
    """One axis of a solver's box. A side is None where it is no wall, and only follows the particles."""

    lower: float | None
    upper: float | None
    periodic: bool


@dataclass(frozen=True, kw_only=True)
class Table:
    """One frame as a file has it."""

    columns: Columns | Callable[[], Columns]
    """A function puts off the parsing. It is called, if at all, before the next table is asked for."""
    step: float | None = None
    """The solver's step. By default the number in the file's name, or else the frame's place in the file."""
    time: float | None = None
    box: tuple[BoxAxis, ...] | None = None
    """For x, y and, if there is one, z."""
    units: Mapping[str, str] = field(default_factory=dict)
    """Those that no heading gives, such as that of the "time"."""
    is_mesh: bool = False
    """Whether the points are the corners of cells. Such files are passed over if others hold particles."""


class CutShort(InputError):
    """A file ends within a frame, or is damaged as if it did. At the end of a run, the frames before it are used."""


class NoPositions(InputError):
    """A file has no coordinates of particles. The message is a cause, and after a semicolon any advice."""

    @property
    def cause(self) -> str:
        return str(self).rsplit("; ", 1)[0]
