"""The TFRecord files of DeepMind's Learning to Simulate: a SequenceExample for each trajectory."""

import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gns_kan.data.formats.npz import MAX_BYTES
from gns_kan.data.headings import FieldRequests, field_headings
from gns_kan.data.trajectory import Trajectory, refuse_unmodelled
from gns_kan.runtime.errors import InputError, first_line, needs_extra


def read_tfrecord(
    path: Path, dim: int, skip: Collection[str] = (), requests: FieldRequests | None = None
) -> list[Trajectory]:
    """The file does not hold its dimension."""
    with needs_extra("tfrecord", f"{path}: reading TFRecord"):
        from google.protobuf.message import DecodeError
        from tfrecord.example_pb2 import SequenceExample

    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: past the limit of {MAX_BYTES // 2**30} GiB")
    try:
        examples = map(SequenceExample.FromString, _records(path))
        trajectories = [
            _trajectory(f"{path}, trajectory {index}", example, dim, skip, requests or {})
            for index, example in enumerate(examples)
        ]
    except DecodeError as error:
        raise InputError(f"{path}: cannot be read as TFRecord: {first_line(error)}") from None
    if not trajectories:
        raise InputError(f"{path}: holds no trajectories")
    return trajectories


def _records(path: Path) -> Iterator[bytes]:
    """The library's own reader checks no checksum, and allocates whatever length a damaged header gives."""
    from tfrecord.writer import TFRecordWriter

    with path.open("rb") as file:
        while header := file.read(12):
            where = f"{path}: the record at byte {file.tell() - len(header):,}"
            if TFRecordWriter.masked_crc(header[:8]) != header[8:]:
                raise InputError(f"{where} is damaged, or this is no uncompressed TFRecord file")
            [length] = struct.unpack("<Q", header[:8])
            if file.tell() + length + 4 > path.stat().st_size:
                raise InputError(f"{where} is cut short")
            if TFRecordWriter.masked_crc(record := file.read(length)) != file.read(4):
                raise InputError(f"{where} is damaged")
            yield record


def _trajectory(name: str, example: Any, dim: int, skip: Collection[str], requests: FieldRequests) -> Trajectory:
    context = example.context.feature
    sequences = example.feature_lists.feature_list
    kept = field_headings(name, requests, sorted(set(sequences) - {"position"}))
    used = {"key", "particle_type", "position"}.union(*kept.values())
    refuse_unmodelled(name, {*context, *sequences} - used, skip)
    if "particle_type" not in context or "position" not in sequences:
        raise InputError(f"{name}: expected the context particle_type and the sequence position")
    types = b"".join(context["particle_type"].bytes_list.value)
    frames = [b"".join(frame.bytes_list.value) for frame in sequences["position"].feature]
    if len(types) % 8 or {len(frame) for frame in frames} != {len(types) // 2 * dim}:
        raise InputError(f"{name}: position does not hold {len(types) // 8} particles in {dim}D float32 in each frame")
    positions = np.frombuffer(bytearray().join(frames), "<f4").reshape(len(frames), len(types) // 8, dim)
    fields = {
        field: np.dstack([_per_particle(name, key, sequences[key], positions.shape) for key in keys])
        for field, keys in kept.items()
    }
    return Trajectory.checked(name, positions, np.frombuffer(types, "<i8"), fields=fields)


def _per_particle(name: str, key: str, sequence: Any, shape: tuple[int, ...]) -> np.ndarray:
    """[frames, particles, width], from a sequence of float32 bytes or of float lists. `shape` is the positions'."""
    frames = [
        b"".join(frame.bytes_list.value) or np.array(frame.float_list.value, "<f4").tobytes()
        for frame in sequence.feature
    ]
    sizes = {len(frame) for frame in frames}
    size = max(sizes, default=0)
    if len(frames) != shape[0] or len(sizes) != 1 or not size or not shape[1] or size % (4 * shape[1]):
        raise InputError(
            f"{name}: {key} has {len(frames)} frames of {size // 4:,} float32 values, and an output field needs "
            f"some for each of the {shape[1]:,} particles in all {shape[0]} frames; --skip {key} leaves it out"
        )
    return np.frombuffer(bytearray().join(frames), "<f4").reshape(*shape[:2], -1)
