"""One simulation: the particles' positions over time, and what the particles are."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gns_kan.boundary.solid import Solid
from gns_kan.data.field_names import check_field_name
from gns_kan.data.lifetimes import check_presence, lifetimes_within, measure_lifetimes, present_in, window_totals
from gns_kan.data.stored import StoredFrames
from gns_kan.runtime.errors import InputError

PARTICLE_TYPES = 9
KINEMATIC = 3
WATER = 5
SAND = 6
INITIAL_FRAMES = 6  # Every rollout starts here, whatever history its model reads, so that errors compare.
MOST_WIDTH = 1024  # of a field


@dataclass(frozen=True)
class Trajectory:
    """Build one with `checked` from arrays of unknown origin."""

    name: str
    """Where it came from, for messages."""
    positions: np.ndarray | StoredFrames
    """[frames, particles, dim], float32 or float64. Index it, or use `np.asarray`, to get an array."""
    particle_types: np.ndarray
    """[particles], int64."""
    material: np.ndarray
    """[particles, features], float32; there may be no features."""
    mass: np.ndarray | None = None
    """[particles], float64; None where all are equal."""
    fields: Mapping[str, np.ndarray | StoredFrames] = field(default_factory=dict)
    """Outputs of the solver, such as pressure, by name. Each is [frames, particles, width], float32."""
    solids: Sequence[Solid] = ()
    """Its walls, obstacles and terrain, if the metadata says that trajectories have their own."""
    forces: np.ndarray | None = None
    """[frames, solids, dim]: of the material on each solid, as means since the frame before."""
    radius: np.ndarray | None = None
    """[particles], float64: of each grain, where that is known."""
    lifetimes: np.ndarray | None = None
    """[particles, 2]: each particle's first frame and the frame after its last, if particles come and go.

    Its position and its fields are NaN in the other frames.
    """
    run: str | None = None
    """The run's own name, such as "test/run03"."""
    parameters: Mapping[str, float | str] = field(default_factory=dict)
    """What the run was set up with: its row of runs.csv."""
    cached_statistics: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    """What `statistics_of` has found."""

    @property
    def moving(self) -> np.ndarray:
        """[particles], true where the particle is not kinematic."""
        return self.particle_types != KINEMATIC

    @property
    def has_gaps(self) -> bool:
        """Whether any particle is absent from any frame."""
        return self.lifetimes is not None

    def present(self, frame: int) -> np.ndarray:
        """[particles], true where the particle is in that frame."""
        if self.lifetimes is None:
            return np.ones(len(self.particle_types), bool)
        return present_in(self.lifetimes, range(len(self.positions))[frame])

    def lifetimes_of(self, particles: np.ndarray | slice = slice(None)) -> np.ndarray:
        """[particles, 2]: the `lifetimes` of these particles, whether or not there are gaps."""
        if self.lifetimes is None:
            return np.tile([0, len(self.positions)], (len(self.particle_types[particles]), 1))
        return self.lifetimes[particles]

    def moving_points(self, frame: int) -> np.ndarray:
        """[points, dim]: the positions of the moving particles that are in that frame."""
        return self.positions[frame][self.moving & self.present(frame)]

    def counts(self, length: int = 1, moving: bool = False) -> np.ndarray:
        """[frames - length + 1]: the particles, or the `moving` ones, that are in so many frames from each one on."""
        return window_totals(self.lifetimes_of(self.moving if moving else slice(None)), len(self.positions), length)

    def most_present(self) -> int:
        """The most particles in any one frame."""
        return int(self.counts().max())

    def fullest_frame(self) -> int:
        """The first of the frames that have the most moving particles."""
        return int(self.counts(moving=True).argmax())

    @property
    def weights(self) -> np.ndarray:
        """[moving particles]: their masses over the mean."""
        mass = np.ones(self.moving.sum()) if self.mass is None else self.mass[self.moving]
        return mass / mass.mean() if len(mass) else mass

    @property
    def field_widths(self) -> dict[str, int]:
        return {name: values.shape[2] for name, values in self.fields.items()}

    @property
    def material_property(self) -> np.ndarray | None:
        """As files hold it: [particles] for one feature, and None for none."""
        if not self.material.size:
            return None
        return self.material[:, 0] if self.material.shape[1] == 1 else self.material

    def part(self, frames: slice) -> "Trajectory":
        """Some of its frames, without reading or copying them."""
        fields = {name: _part(values, frames) for name, values in self.fields.items()}
        kept = range(len(self.positions))[frames]
        solids = [solid.from_frame(kept.start, kept.step) for solid in self.solids]
        forces = None if self.forces is None else self.forces[frames]
        lifetimes = None if self.lifetimes is None else lifetimes_within(self.lifetimes, kept)
        positions = _part(self.positions, frames)
        return replace(self, positions=positions, fields=fields, solids=solids, forces=forces, lifetimes=lifetimes)

    def frames(self) -> Iterator[dict[str, np.ndarray]]:
        """Each frame as a rollout gives it: "positions" and the fields, as [particles, width]."""
        for values in zip(self.positions, *self.fields.values(), strict=True):
            yield dict(zip(["positions", *self.fields], values, strict=True))

    @classmethod
    def checked(
        cls,
        name: str,
        positions: Any,
        particle_types: Any,
        material: Any = None,
        mass: Any = None,
        fields: Mapping[str, Any] | None = None,
        *,
        radius: Any = None,
        gaps: bool = False,
    ) -> "Trajectory":
        """Check the arrays. A single type or material value stands for all particles.

        A field of width 1 may be [frames, particles]. Stored frames are checked for finite values as they are read.
        With `gaps`, the positions and the fields are NaN in the frames before a particle comes and after it has gone.
        """
        if not isinstance(positions, StoredFrames):
            positions = _numbers(name, "positions", positions, finite=not gaps)
            positions = positions.astype(position_dtype(positions.dtype), copy=False)
        if len(positions.shape) != 3 or positions.shape[2] not in (2, 3) or 0 in positions.shape:
            raise InputError(f"{name}: positions have shape {positions.shape}, expected (frames, particles, 2 or 3)")
        count = positions.shape[1]

        types = _per_particle(name, "particle_type", particle_types, count)
        unknown = types[~np.isin(types, np.arange(PARTICLE_TYPES))]
        if types.shape[1] != 1:
            raise InputError(f"{name}: particle_type has shape {types.shape}, expected ({count},)")
        if unknown.size:
            raise InputError(
                f"{name}: particle_type holds {unknown[0]}, expected whole numbers from 0 to {PARTICLE_TYPES - 1}"
            )
        if material is None:
            material = np.empty((count, 0))
        material = _per_particle(name, "material_property", material, count)
        if mass is not None:
            mass = _per_particle(name, "mass", mass, count).astype(np.float64)
            if mass.shape[1] != 1 or mass.min() < 0 or not mass[types != KINEMATIC].all():
                raise InputError(f"{name}: mass must be one number above 0 for each particle")
            mass = mass[:, 0] if np.ptp(mass) > 1e-6 * mass.max() else None
        if radius is not None:
            radius = _per_particle(name, "radius", radius, count).astype(np.float64)
            if radius.shape[1] != 1 or radius.min() < 0:
                raise InputError(f"{name}: radius must be one number of 0 or more for each particle")
            radius = radius[:, 0]
        fields = {
            key: checked_field(name, key, values, positions.shape, gaps)
            for key, values in sorted((fields or {}).items())
        }
        lifetimes = _checked_lifetimes(name, positions, fields) if gaps else None
        types = types[:, 0].astype(np.int64)
        return cls(
            name, positions, types, material.astype(np.float32), mass, fields, radius=radius, lifetimes=lifetimes
        )


def _checked_lifetimes(name: str, positions: np.ndarray | StoredFrames, fields: Mapping[str, Any]) -> np.ndarray | None:
    """None if every particle is in every frame."""
    lifetimes = measure_lifetimes(name, positions)
    for key, values in fields.items():
        check_presence(name, key, values, lifetimes)
    if (lifetimes[:, 0] == lifetimes[:, 1]).all():
        raise InputError(f"{name}: no frame has any particle")
    return None if (lifetimes == (0, len(positions))).all() else lifetimes


def checked_field(
    name: str, key: str, values: Any, shape: tuple[int, ...], gaps: bool = False
) -> np.ndarray | StoredFrames:
    """The field `key`, for positions of that `shape`. With `gaps`, values may be NaN."""
    check_field_name(name, key)
    if not isinstance(values, StoredFrames):
        values = as_float32(name, key, _numbers(name, key, values, finite=not gaps))
        if values.ndim == 2:
            values = values[..., None]
    if len(values.shape) != 3 or values.shape[:2] != shape[:2] or not 0 < values.shape[2] <= MOST_WIDTH:
        raise InputError(
            f"{name}: {key} has shape {values.shape}, expected {shape[0]} frames of {shape[1]} particles, "
            f"with 1 to {MOST_WIDTH} values for each"
        )
    return values


def as_float32(name: str, key: str, values: np.ndarray) -> np.ndarray:
    """The `values` of the field `key`, refused if float32 cannot hold them."""
    lowest = float(np.fmin.reduce(values, axis=None, initial=0))  # which passes over NaN
    highest = float(np.fmax.reduce(values, axis=None, initial=0))
    if (largest := max(-lowest, highest)) > float(np.finfo(np.float32).max):
        raise InputError(f"{name}: {key} reaches {largest:g}, which float32 cannot hold; write it in a larger unit")
    return values.astype(np.float32, copy=False)


def _part(values: np.ndarray | StoredFrames, frames: slice) -> np.ndarray | StoredFrames:
    return values.part(frames) if isinstance(values, StoredFrames) else values[frames]


def refuse_unmodelled(name: str, inputs: Collection[str], skip: Collection[str], arrays: bool = True) -> None:
    """What a source holds beside the positions may drive them, so it is never dropped unasked."""
    if left := " ".join(sorted(set(inputs) - set(skip))):
        keep = "--output_fields NAME to learn an output of each particle, or with " if arrays else ""
        skipped = shlex.join(sorted({*inputs, *skip}))
        raise InputError(
            f"{name}: holds {left}, which the simulator does not model; "
            f"if that is an output or does not matter, use gns-kan convert with {keep}--skip {skipped}"
        )


def position_dtype(stored: np.dtype) -> np.dtype:
    return np.dtype(np.float32 if stored.kind == "f" and stored.itemsize <= 4 else np.float64)


def _numbers(name: str, field: str, value: Any, finite: bool = True) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{name}: {field} has rows of different lengths") from None
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name}: {field} holds {array.dtype} values, expected numbers")
    if finite and array.size and not np.isfinite([array.min(), array.max()]).all():  # with no array of flags as large
        where = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise InputError(f"{name}: {field} holds {array[where]} at index {where}, expected finite numbers")
    return array


def _per_particle(name: str, field: str, value: Any, count: int) -> np.ndarray:
    array = _numbers(name, field, value)
    columns = array.reshape(-1, 1) if array.ndim < 2 else array
    if columns.ndim != 2 or len(columns) not in (1, count):
        raise InputError(f"{name}: {field} has shape {array.shape}, expected one value or {count} rows")
    return np.broadcast_to(columns, (count, columns.shape[1]))
