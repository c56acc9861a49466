"""Settings of a conversion."""

import math
import re
from dataclasses import dataclass
from typing import Literal

from gns_kan.data.conversion.tables.names import ROLES
from gns_kan.data.field_names import check_field_name
from gns_kan.runtime.errors import InputError, require_positive


@dataclass(frozen=True, kw_only=True)
class Conversion:
    """Conversion"""

    sources: list[str]
    """Dataset folders or files; folders with frames, at any depth; or quoted patterns: 'run1/p*.vtp'."""
    output_path: str | None = None
    """A new folder for the dataset."""
    format: Literal["h5", "npz"] = "h5"
    """npz is for geoelements/gns, and is held in memory."""
    split: Literal["train", "valid", "test"] | None = None
    """Put every trajectory into this split. By default a dataset keeps its splits, and others are dealt out."""
    held_out: float = 0.1
    """The share of trajectories dealt to valid, and the same to test."""
    frames: list[float] | None = None
    """The first and last frame to keep, by the numbers in their names or steps; in an array, counted from 0."""
    dt: float | None = None
    """The time between frames (not the solver's step), where the source does not give it or its frames are uneven."""
    dim: Literal[2, 3] | None = None
    """3 keeps an axis along which all positions are equal. Files of DeepMind need it if they lack metadata.json."""
    bounds: list[float | Literal["-inf", "inf"]] | None = None
    """The walls: lower and upper along x, then y, then z; -inf or inf for an open side. By default the source's box,
    or else the sides that particles press on."""
    periodic: list[str] | None = None
    """The periodic axes, such as x z, or none, by their names in the source. By default the source's."""
    gravity: list[float] | None = None
    """In length per time squared. By default the source's, or estimated from free flight."""
    radius: float | None = None
    """By default the source's, or one that gives about 8 neighbours in 2D and 18 in 3D."""
    recompute_statistics: bool = False
    """Take the statistics from the positions, though the source has its own."""
    kinematic_types: list[str] | None = None
    """The types in frame files that follow a given path. One whose particles never move is a wall without this."""
    types: list[str] | None = None
    """The particle type, from 0 to 8, to give each of the source's, such as 1=6 9=2."""
    columns: list[str] | None = None
    """Columns whose names are not known, such as x=PosX id=tag. The roles are x, y, z, id, type, mass, radius,
    diameter, density, time and step. In a file without headings, the columns are 1, 2 and so on."""
    parameters: list[str] | None = None
    """CSV files with a row for each run: its folder or file, and then its features, such as a friction coefficient.
    A name that is no file here is looked for in the sources."""
    join: bool = False
    """The series of frames in a folder are the parts of one run, such as its phases, and not a run each."""
    grains: Literal["spheres", "discs"] = "spheres"
    """For masses that follow from radii. In LAMMPS and LIGGGHTS, grains are by default spheres in 2D too."""
    material_fields: list[str] | None = None
    """Columns of frame files, or features of datasets, to give the network, such as a friction angle. By default a
    dataset's own, and of frames the radii if they differ."""
    output_fields: list[str] | None = None
    """Columns or arrays of each frame for the model to predict, such as pressure. `stress` gathers stress_xx, stress_yy
    and so on; `force=fx,fy` names a field and its columns. By default a dataset keeps its own."""
    skip: list[str] | None = None
    """Arrays, columns, fields, parameters, files or folders of the source to leave out."""

    @property
    def window(self) -> tuple[float, float]:
        """The numbers of the first and the last frame to keep."""
        return (self.frames[0], self.frames[1]) if self.frames else (-math.inf, math.inf)

    @property
    def named_columns(self) -> dict[str, str]:
        """The column for each role that --columns names. Of two for one role, the later counts."""
        named = {}
        for word in self.columns or []:
            role, _, column = word.partition("=")
            if role.lower() not in ROLES or not column.strip():
                raise InputError(f"--columns takes ROLE=NAME, where ROLE is one of {', '.join(ROLES)}; got {word}")
            named[role.lower()] = column
        return named

    @property
    def field_requests(self) -> dict[str, list[str]]:
        """For each output field, the names of its columns or arrays in the source."""
        requests: dict[str, list[str]] = {}
        for word in self.output_fields or []:
            name, equals, columns = word.partition("=")
            try:
                check_field_name("--output_fields", name)
            except InputError as error:
                raise InputError(f"{error}; NAME={columns or name} gives it another name") from None
            if name in requests:
                raise InputError(f"--output_fields names {name} twice")
            requests[name] = columns.split(",") if equals else [name]
            if not all(column.strip() for column in requests[name]):
                raise InputError(f"--output_fields takes NAME, NAME=COLUMN or NAME=COLUMN,COLUMN, got {word}")
        return requests

    def __post_init__(self) -> None:
        require_positive(self, "dt", "radius")
        if self.output_path is None:
            raise InputError("--output_path is missing: it names a new folder for the dataset")
        if not 0 <= self.held_out < 0.5:
            raise InputError(f"--held_out must be 0 or more and under 0.5, got {self.held_out}")
        if self.frames is not None and not (len(self.frames) == 2 and -math.inf < self.frames[0] <= self.frames[1]):
            raise InputError(f"--frames takes the first and the last frame, got {self.frames}")
        if not set(self.periodic or []) <= {"x", "y", "z", "none"}:
            raise InputError(f"--periodic takes axes among x, y and z, or none, got {self.periodic}")
        sides = [float(side) for side in self.bounds or []]
        for lower, upper in zip(sides[::2], sides[1::2], strict=False):
            if not lower <= upper or lower == math.inf or upper == -math.inf:
                raise InputError(f"--bounds takes the lower side of an axis before its upper, got {lower} and {upper}")
        for name in sorted(set(self.field_requests) & set(self.skip or [])):
            raise InputError(f"--output_fields and --skip both name {name}; leave it out of one")
        if len(set(self.named_columns.values())) < len(self.named_columns):
            raise InputError(f"--columns gives one column two roles: {' '.join(self.columns or [])}")
        for pair in self.types or []:
            if not re.fullmatch(r"[^=]+=[0-8]", pair):
                raise InputError(f"--types takes pairs such as 9=2, the source's type and one from 0 to 8, got {pair}")
