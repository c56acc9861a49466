"""What an interrupted rollout keeps, so that the same command goes on from its frames."""

import hashlib
import logging
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gns_kan.model.simulator import Simulator
from gns_kan.rollout.steps import Step
from gns_kan.runtime.ranks import Ranks

log = logging.getLogger(__name__)


class ResumeCache:
    """A folder with a file for each rollout, to which each step's result is added.

    A record's checksum covers the step's input too. So a record that is cut short, or that another scene wrote,
    is computed anew, and nothing else need be known about the run.
    """

    def __init__(self, folder: Path, simulator: Simulator, precision: str) -> None:
        self.folder, self._read = folder, dict[Path, int]()
        self._model = hashlib.sha256(repr((simulator.architecture, simulator.calibration, precision)).encode())
        for weight in simulator.state_dict().values():
            self._model.update(_bytes(weight))

    def wrap(self, step: Step, ranks: Ranks) -> Step:
        """`step`, for one rollout. Of the `ranks` that take it together, the first keeps the file."""
        path, replaying = None, True

        def run(*arguments: Any) -> Tensor:
            nonlocal path, replaying
            given = b"".join(_bytes(each) for each in arguments if each is not None)
            if path is None:
                path = self.folder / f"{hashlib.sha256(self._model.digest() + given).hexdigest()[:16]}.frames"
                self._read[path] = 0
                if ranks.leader and path.exists():
                    log.info("Going on from the frames in %s", path)
            file, like, checksum = path, arguments[0][:, -1], zlib.crc32(given)
            kept = ranks.on_leader(lambda: self._next(file, like, checksum)) if replaying else None
            if replaying := kept is not None:
                return torch.as_tensor(kept, device=like.device)
            following = step(*arguments)
            if ranks.leader:
                self._add(file, _bytes(following), checksum)
            return following

        return run

    def discard(self) -> None:
        """Delete the files that were used, but for one that reaches further than this run did."""
        for path, size in self._read.items():
            with suppress(FileNotFoundError):
                if 0 < size == path.stat().st_size:
                    path.unlink()
        with suppress(OSError):
            self.folder.rmdir()

    def _next(self, path: Path, like: Tensor, checksum: int) -> np.ndarray | None:
        frame = np.empty_like(like.cpu().numpy(), order="C")
        with suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(self._read[path])
            if file.readinto(frame.data) and file.read(4) == zlib.crc32(frame.data, checksum).to_bytes(4):
                self._read[path] = file.tell()
                return frame
        return None

    def _add(self, path: Path, frame: bytes, checksum: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.truncate(self._read[path])
            self._read[path] += file.write(frame + zlib.crc32(frame, checksum).to_bytes(4))


def _bytes(value: Any) -> bytes:
    return np.asarray(value.detach().cpu() if isinstance(value, Tensor) else value).tobytes()
