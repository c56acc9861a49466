"""Checksums by which a run that goes on knows its data and its first weights again."""

import zlib
from collections.abc import Sequence

import torch
from torch import nn

from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import Trajectory
from gns_kan.data.trajectory_statistics import statistics_of


def trajectories_checksum(trajectories: Sequence[Trajectory], metadata: Metadata) -> int:
    checksum = 0
    for trajectory, statistics in zip(trajectories, statistics_of(trajectories, metadata.box), strict=True):
        for array in (statistics.centre, statistics.velocity, trajectory.particle_types, trajectory.material):
            checksum = zlib.crc32(array.tobytes(), checksum)
    return checksum


def weights_checksum(module: nn.Module) -> int:
    checksum = 0
    for parameter in module.parameters():
        checksum = zlib.crc32(parameter.detach().to("cpu", torch.float32).numpy().tobytes(), checksum)
    return checksum
