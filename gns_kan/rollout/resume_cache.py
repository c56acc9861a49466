"""What an interrupted rollout keeps, so that the same command goes on from its frames."""

import hashlib
import logging
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gns_kan.data.state import Frames, State, as_array
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.copying import contiguous
from gns_kan.rollout.steps import Step, memory_names
from gns_kan.runtime.ranks import Ranks
from gns_kan.runtime.transfers import HostCopy

log = logging.getLogger(__name__)

CHECKSUM_BYTES = 4


class ResumeCache:
    """A folder with a file for each rollout, to which each step's result is added.

    A record's checksum covers what is new in the step's input too. So a record that is cut short, or that another
    scene wrote, is computed anew, and nothing else need be known about the run. A thread of its own checksums and
    writes each record during the next step.
    """

    def __init__(self, folder: Path, simulator: Simulator, precision: str) -> None:
        self.folder = folder
        self._widths = {field.name: field.width for field in simulator.fields if field.role != "fixed"}
        self._memories = memory_names(simulator)
        self._lengths = {name: 1 if name in self._memories else simulator.frames_per_step for name in self._widths}
        self._offsets: dict[Path, int] = {}
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._model = hashlib.sha256(repr((simulator.architecture, simulator.calibration, precision)).encode())
        for weight in simulator.state_dict().values():
            self._model.update(_bytes(weight))

    def wrap(self, step: Step, ranks: Ranks) -> Step:
        """`step`, for one rollout. Of the `ranks` that take it together, the first keeps the file."""
        path = None
        replaying = True
        earlier: State = {}

        def run(state: State, bounds: Tensor) -> Frames:
            nonlocal path, replaying, earlier
            path = file = path or self._open(b"".join(map(_bytes, (*state.values(), bounds))), ranks)
            news = HostCopy(self._news(state, earlier) if ranks.leader else {})
            earlier = state
            if replaying:
                kept = ranks.on_leader(lambda: self._next(file, state, _checksum_of(news)))
                if kept is not None:
                    return {name: torch.as_tensor(values, device=bounds.device) for name, values in kept.items()}
                replaying = False
            try:
                frames = step(state, bounds)
            finally:
                self.flush()
            if ranks.leader:
                record = HostCopy(self._record(frames, state))
                self._writing = self._writer.submit(self._add, file, news, record)
            return frames

        return run

    def flush(self) -> None:
        """Wait until the latest record is in its file, and raise any error in writing it."""
        writing = self._writing
        self._writing = None
        if writing:
            writing.result()

    def discard(self) -> None:
        """Delete the files that were used, but for one that reaches further than this run did."""
        with suppress(OSError):  # the record is no longer needed
            self.flush()
        for path, size in self._offsets.items():
            with suppress(FileNotFoundError):
                if 0 < size == path.stat().st_size:
                    path.unlink()
        with suppress(OSError):
            self.folder.rmdir()

    def _open(self, first_input: bytes, ranks: Ranks) -> Path:
        self.flush()
        path = self.folder / f"{hashlib.sha256(self._model.digest() + first_input).hexdigest()[:16]}.frames"
        self._offsets[path] = 0
        if ranks.leader and path.exists():
            log.info("Going on from the frames in %s", path)
        return path

    def _next(self, path: Path, state: State, checksum: int) -> dict[str, np.ndarray] | None:
        """The next record, if it is whole and was made from this state."""
        frames = {}
        with suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(self._offsets[path])
            for name, width in self._widths.items():
                shape = self._lengths[name], len(state["positions"]), width
                frames[name] = torch.empty(shape, dtype=_dtype(name, state)).numpy()
                file.readinto(frames[name].data)
                checksum = zlib.crc32(frames[name].data, checksum)
            if file.read(CHECKSUM_BYTES) == checksum.to_bytes(CHECKSUM_BYTES):
                self._offsets[path] = file.tell()
                return frames
        return None

    def _news(self, state: State, earlier: State) -> State:
        """What the `earlier` state and its step do not tell of this one: all of it, if particles have come or gone."""
        if state["particle_types"] is not earlier.get("particle_types"):
            return state
        known = [name for name, values in state.items() if values is earlier.get(name) or name in self._memories]
        news = {name: values for name, values in state.items() if name not in known}
        return news | {"positions": state["positions"][:, -self._lengths["positions"] :]}

    def _record(self, frames: Frames, state: State) -> Frames:
        return {name: frames[name][-length:].to(_dtype(name, state)) for name, length in self._lengths.items()}

    def _add(self, path: Path, news: HostCopy, record: HostCopy) -> None:
        parts = [_bytes(contiguous(values)) for values in record.tensors().values()]
        checksum = _checksum(parts, _checksum_of(news))
        if not self._offsets[path]:
            self.folder.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            if file.tell() != self._offsets[path]:
                file.truncate(self._offsets[path])
            size = sum(map(file.write, parts)) + file.write(checksum.to_bytes(CHECKSUM_BYTES))
        self._offsets[path] += size


def _dtype(name: str, state: State) -> torch.dtype:
    """A carried field keeps its dtype, and a predicted one has that of the positions."""
    return state.get(name, state["positions"]).dtype


def _checksum_of(copy: HostCopy) -> int:
    return _checksum([_bytes(tensor) for tensor in copy.tensors().values()], 0)


def _checksum(parts: list[memoryview], checksum: int) -> int:
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return checksum


def _bytes(tensor: Tensor) -> memoryview:
    """With no copy, where the tensor is contiguous on the CPU."""
    return np.ascontiguousarray(as_array(tensor)).reshape(-1).view(np.uint8).data
