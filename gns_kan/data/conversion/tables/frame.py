"""One moment of a solver's output, whatever file it came from."""

from dataclasses import dataclass, field

import numpy as np

from gns_kan.data.conversion.tables.table import BoxAxis


@dataclass(frozen=True, kw_only=True)
class Frame:
    name: str
    columns: dict[str, np.ndarray]
    """By role: x, y, and where the file has them the other `ROLES`, "id NAME", "material NAME" and "output NAME".

    Each is [particles], but an output is [particles, components]. A frame without particles may have only x and y.
    """
    unused: tuple[str, ...] = ()
    """The names of the file's other columns."""
    headings: dict[str, str] = field(default_factory=dict)
    """What the file calls each of the `columns`. Those of an output are joined by commas."""
    units: dict[str, str] = field(default_factory=dict)
    """Of those `columns` whose headings give one. The values are as the file has them."""
    number: float | None = None
    """The step, or the number in the file's name."""
    time: float | None = None
    box: tuple[BoxAxis, ...] | None = None
    """For x, y and z."""

    @property
    def count(self) -> int:
        return len(self.columns["x"])

    @property
    def points(self) -> np.ndarray:
        """[particles, 2 or 3]."""
        return np.stack([self.columns[axis] for axis in "xyz" if axis in self.columns], axis=1)


def is_id(role: str) -> bool:
    """Of the column that is named as the particles' id, or of another that may be it."""
    return role == "id" or role.startswith("id ")


def role_label(role: str) -> str:
    """What messages call a column's role."""
    return role.removeprefix("material ").removeprefix("output ")
