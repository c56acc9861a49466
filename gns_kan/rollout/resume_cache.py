"""What an interrupted rollout keeps, so that the same command goes on from its frames."""

import hashlib
import logging
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gns_kan.data.state import Frames, State
from gns_kan.model.simulator import Simulator
from gns_kan.rollout.copying import contiguous
from gns_kan.rollout.steps import Step, memory_names
from gns_kan.runtime.ranks import Ranks

log = logging.getLogger(__name__)

CHECKSUM_BYTES = 4


class ResumeCache:
    """A folder with a file for each rollout, to which each step's result is added.

    A record's checksum covers the step's input too. So a record that is cut short, or that another scene wrote,
    is computed anew, and nothing else need be known about the run.
    """

    def __init__(self, folder: Path, simulator: Simulator, precision: str) -> None:
        self.folder = folder
        self._widths = {field.name: field.width for field in simulator.fields if field.role != "fixed"}
        memories = memory_names(simulator)
        self._lengths = {name: 1 if name in memories else simulator.frames_per_step for name in self._widths}
        self._offsets: dict[Path, int] = {}
        self._model = hashlib.sha256(repr((simulator.architecture, simulator.calibration, precision)).encode())
        for weight in simulator.state_dict().values():
            self._model.update(_bytes(weight))

    def wrap(self, step: Step, ranks: Ranks) -> Step:
        """`step`, for one rollout. Of the `ranks` that take it together, the first keeps the file."""
        path = None
        replaying = True

        def run(state: State, bounds: Tensor) -> Frames:
            nonlocal path, replaying
            given = [_bytes(values) for values in (*state.values(), bounds)]
            path = file = path or self._open(b"".join(given), ranks)
            checksum = _checksum(given, 0)
            if replaying:
                kept = ranks.on_leader(lambda: self._next(file, state, checksum))
                if kept is not None:
                    return {name: torch.as_tensor(values, device=bounds.device) for name, values in kept.items()}
                replaying = False
            frames = step(state, bounds)
            if ranks.leader:
                record = [frames[name][-length:].to(_dtype(name, state)) for name, length in self._lengths.items()]
                self._add(file, [_bytes(contiguous(values)) for values in record], checksum)
            return frames

        return run

    def discard(self) -> None:
        """Delete the files that were used, but for one that reaches further than this run did."""
        for path, size in self._offsets.items():
            with suppress(FileNotFoundError):
                if 0 < size == path.stat().st_size:
                    path.unlink()
        with suppress(OSError):
            self.folder.rmdir()

    def _open(self, first_input: bytes, ranks: Ranks) -> Path:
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

    def _add(self, path: Path, record: list[memoryview], checksum: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.truncate(self._offsets[path])
            size = sum(map(file.write, record)) + file.write(_checksum(record, checksum).to_bytes(CHECKSUM_BYTES))
        self._offsets[path] += size


def _dtype(name: str, state: State) -> torch.dtype:
    """A carried field keeps its dtype, and a predicted one has that of the positions."""
    return state.get(name, state["positions"]).dtype


def _checksum(parts: list[memoryview], checksum: int) -> int:
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return checksum


def _bytes(tensor: Tensor) -> memoryview:
    """With no copy, where the tensor is contiguous on the CPU."""
    return tensor.detach().cpu().contiguous().numpy().reshape(-1).view(np.uint8).data
