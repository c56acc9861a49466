"""Following the particles of a run from frame to frame, as they move, come and go."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import groupby

import numpy as np

from gns_kan.data.conversion.tables.frame import Frame, role_label
from gns_kan.data.conversion.tables.names import GRAIN_ROLES
from gns_kan.data.conversion.tracking.following import NEW
from gns_kan.data.conversion.tracking.identity import Matcher, Particles, with_row_numbers
from gns_kan.data.conversion.tracking.scratch import Record, Scratch
from gns_kan.data.spacing import nearest_distance
from gns_kan.data.trajectory import as_float32, position_dtype

LEAP = 10
"""Spacings. Where particles come and go, an id that lands so far from its path has been given to a new particle."""


class Tracks:
    """Writes each frame to the scratch file, and holds only the last in memory."""

    def __init__(self, scratch: Scratch, may_wrap: bool) -> None:
        self.scratch = scratch
        self.may_wrap = may_wrap
        """Whether a flag makes an axis periodic."""
        self.matcher = Matcher()
        self.count = 0
        """Of the particles so far."""
        self.varying: set[str] = set()
        """Those of mass, radius, diameter and density that change over the frames."""
        self.moved_types: set[float | str] = set()
        self.is_flat = np.ones(3, dtype=bool)
        """For each axis, whether all particles so far have had the same coordinate."""
        self.origin = np.empty(0)
        """[2 or 3]: where the first particle was."""
        self._arrivals: list[dict[str, np.ndarray]] = []
        self._still_types: set[float | str] = set()
        self._come_and_go = False
        self._last: Particles | None = None
        self._record: Record | None = None

    def add(self, frame: Frame) -> tuple[Record, str | None]:
        """Returns where the frame is stored, and why it cannot follow the one before, if so."""
        if not frame.count:
            self._last = None
            self._record = None
            return Record(self.scratch.append(np.empty(0, np.int64)), {}), None
        columns = with_row_numbers(frame)
        points = frame.points
        if not len(self.origin):
            self.origin = points[0].astype(position_dtype(points.dtype))
        points = points.astype(self.origin.dtype, copy=False)
        last = self._last
        fault = _other_columns(last.columns, columns) if last else None
        earlier = self.matcher.earlier_rows(frame.name, last, columns, points) if last and not fault else None
        if last and earlier is not None:
            self._forget_reused_ids(frame, last, points, earlier)
        else:
            fault = fault or (_unmatched(last, frame) if last else None)
            self.matcher.start(frame.name, columns)
            earlier = np.full(frame.count, NEW)
        now, stayed = self._in_order(columns, points, earlier)
        if last and not fault:
            fault = self._compare(last, stayed, now)
        for axis in np.flatnonzero(self.is_flat[: min(points.shape[1], len(self.origin))]):
            self.is_flat[axis] = (points[:, axis] == self.origin[axis]).all()

        is_same = self._record and isinstance(stayed, slice) and last and len(last.numbers) == frame.count
        numbers = self._record.numbers if is_same and self._record else self.scratch.append(now.numbers)
        arrays = {"positions": self.scratch.append(now.points)}
        for role in (role for role in columns if role.startswith("output ")):
            name = role_label(role)
            arrays[name] = self.scratch.append(as_float32(frame.name, name, now.columns[role]))
        self._last = now
        self._record = Record(numbers, arrays)
        return self._record, fault

    def properties(self, numbers: np.ndarray) -> dict[str, np.ndarray]:
        """The columns of those particles, as they were when each came. The positions and outputs are left out."""
        starts = np.cumsum([0, *(len(next(iter(part.values()))) for part in self._arrivals)])
        first, last = np.searchsorted(starts, numbers[[0, -1]], side="right") - 1
        parts = self._arrivals[first : last + 1]
        roles = [role for role in parts[0] if all(role in part for part in parts)]
        return {role: np.concatenate([part[role] for part in parts])[numbers - starts[first]] for role in roles}

    def lifetimes(self, records: Sequence[Record]) -> np.ndarray:
        """[particles, 2]: for each number, the first of the `records` that has it and the one after the last."""
        lifetimes = np.tile([len(records), 0], (self.count, 1))
        for _, alike in groupby(enumerate(records), key=lambda pair: pair[1].numbers):
            indices = [index for index, _ in alike]
            numbers = self.scratch.read(records[indices[0]].numbers)
            lifetimes[numbers, 0] = np.minimum(lifetimes[numbers, 0], indices[0])
            lifetimes[numbers, 1] = indices[-1] + 1
        return lifetimes

    def frame_of(self, record: Record) -> Frame:
        """A stored frame, without its outputs."""
        if not record.arrays:
            return Frame(name="", columns=dict.fromkeys("xy", np.empty(0)))
        coordinates = dict(zip("xyz", self.scratch.read(record.arrays["positions"]).T, strict=False))
        return Frame(name="", columns=self.properties(self.scratch.read(record.numbers)) | coordinates)

    def go_back_to(self, record: Record) -> None:
        """Have the next frame follow that one."""
        self._last = None
        self._record = None
        if record.arrays:
            frame = self.frame_of(record)
            outputs = {f"output {name}": self.scratch.read(stored) for name, stored in record.arrays.items()}
            del outputs["output positions"]
            self._last = Particles(
                self.scratch.read(record.numbers), frame.columns | outputs, frame.points, 0 * frame.points
            )
            self._record = record

    def _forget_reused_ids(self, frame: Frame, last: Particles, points: np.ndarray, earlier: np.ndarray) -> None:
        """Mark the few particles that have leapt as new."""
        self._come_and_go |= len(earlier) != len(last.numbers) or earlier.min() == NEW
        if not self._come_and_go or self.may_wrap:
            return
        offsets = np.abs(points - (last.points + last.steps).take(earlier, axis=0))
        for axis, side in enumerate((frame.box or ())[: points.shape[1]]):
            offsets[:, axis] *= not side.periodic
        misses = np.where(earlier > NEW, reduce(np.maximum, offsets.T), 0)
        usual = 4 * np.abs(last.steps).max()
        if 0 < usual < misses.max():
            leapt = misses > usual + LEAP * nearest_distance(last.points)
            if leapt.sum() <= max(3, len(points) // 20):
                earlier[leapt] = NEW

    def _in_order(
        self, columns: Mapping[str, np.ndarray], points: np.ndarray, earlier: np.ndarray
    ) -> tuple[Particles, np.ndarray | slice]:
        """Those that were there keep their order, and new ones follow by their ids. Also gives the former's rows."""
        last = self._last
        new = np.flatnonzero(earlier == NEW)
        new = new[np.argsort(columns[self.matcher.candidates[0]][new])]
        later = np.full((len(last.numbers) if last else 0) + 1, NEW)
        later[earlier] = np.arange(len(earlier))  # the new ones go to the spare place at the end
        later = later[:-1]
        stayed = np.flatnonzero(later > NEW) if len(earlier) - len(new) < len(later) or len(new) else slice(None)
        order = np.concatenate([later[stayed], new])
        points = np.take(points, order, axis=0)
        ordered = {role: np.take(values, order, axis=0) for role, values in columns.items() if role not in "xyz"}
        ordered |= dict(zip("xyz", points.T, strict=False))
        kept = len(order) - len(new)
        steps = np.zeros_like(points)
        numbers = np.arange(self.count, self.count + len(new))
        if last and kept:
            np.subtract(points[:kept], last.points[stayed], out=steps[:kept])
            numbers = np.concatenate([last.numbers[stayed], numbers])
        if len(new):
            self.count += len(new)
            lasting = [role for role in ordered if role not in "xyz" and not role.startswith("output ")]
            self._arrivals.append({role: ordered[role][kept:].copy() for role in lasting})
            if "type" in ordered:
                self._still_types |= set(np.unique(ordered["type"][kept:]).tolist()) - self.moved_types
        return Particles(numbers, ordered, points, steps), stayed

    def _compare(self, last: Particles, stayed: np.ndarray | slice, now: Particles) -> str | None:
        """Note what has changed of the particles that stayed. Returns a change that a trajectory cannot hold."""
        if self._still_types and "type" in now.columns:
            self.moved_types |= set(np.unique(now.columns["type"][now.steps.any(axis=1)]).tolist())
            self._still_types -= self.moved_types
        for role, values in now.columns.items():
            is_fixed = role == "type" or role.startswith("material ")
            if is_fixed or (role in ("mass", *GRAIN_ROLES) and role not in self.varying):
                before = last.columns[role][stayed]
                if np.array_equal(before, values[: len(before)]):
                    continue
                if is_fixed:
                    way_on = "--skip type leaves it out" if role == "type" else "take it out of --material_fields"
                    return f"the particles' {role_label(role)} changes ({way_on})"
                if not np.allclose(before, values[: len(before)], rtol=1e-6, atol=0):
                    self.varying.add(role)
        return None


def _other_columns(before: Mapping[str, np.ndarray], now: Mapping[str, np.ndarray]) -> str | None:
    if odd := {role for role in before.keys() ^ now.keys() if not role.startswith("id ")}:
        return f"the column {role_label(min(odd))} comes or goes (--skip {role_label(min(odd))} leaves it out)"
    for role, values in now.items():
        if values.ndim > 1 and values.shape[1:] != before[role].shape[1:]:
            return f"the number of components of {role_label(role)} changes"
    return None


def _unmatched(last: Particles, frame: Frame) -> str:
    if "id" in frame.columns:
        return "every particle's id changes (--columns id=NAME names the true one, and --skip id takes the rows' order)"
    return (
        f"{len(last.numbers)} particles become {frame.count} with no ids, and move too roughly to be followed "
        "(--columns id=NAME names a column of them)"
    )
