"""The samples of one split, in memory."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from deeponet.data.shapes import Points


@dataclass(frozen=True, kw_only=True)
class Split:
    """NaN marks a gap in the inputs or the outputs."""

    inputs: dict[str, np.ndarray]
    """[samples, sensors...] each."""
    outputs: np.ndarray
    """[samples, points, fields]."""
    points: Points
    fields: list[str]
    where: str
    """The file's name, for messages."""

    def __len__(self) -> int:
        return len(self.outputs)

    def flat_inputs(self) -> list[np.ndarray]:
        return [array.reshape(len(self), -1) for array in self.inputs.values()]

    def measured(self) -> np.ndarray:
        """[samples, points]: whether at least one field has a value."""
        return ~np.isnan(self.outputs).all(axis=2)

    def is_complete(self) -> bool:
        """Whether the samples share their points, and have every output at each."""
        return not self.points.own and not np.isnan(self.outputs).any()

    def take(self, rows: np.ndarray) -> "Split":
        inputs = {name: array[rows] for name, array in self.inputs.items()}
        points = replace(self.points, coordinates=self.points.coordinates[rows]) if self.points.own else self.points
        return replace(self, inputs=inputs, outputs=self.outputs[rows], points=points)

    def checksum(self) -> int:
        arrays = *self.inputs.values(), self.outputs, self.points.coordinates
        return zlib.crc32(np.array([zlib.crc32(np.ascontiguousarray(array).data) for array in arrays]).data)
