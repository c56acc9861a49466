"""Copying blocks of frames [frames, particles, width], at about the speed of memory.

A network may hold its frames axis by axis, as [frames, width, particles], which torch is slow to turn round.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from gns_kan.data.state import Frames
from gns_kan.runtime.transfers import HostCopy, is_queued, one_behind


def collected(blocks: Iterable[Frames], frames: int, gradients: bool) -> Frames:
    """Each field over all the `frames` frames. Without `gradients`, no block is kept beside the result."""
    if gradients:
        kept = list(blocks)
        return {name: torch.cat([block[name] for block in kept]) for name in kept[0]}
    whole: Frames = {}
    done = 0
    for block in blocks:
        whole = whole or {name: _empty(frames, values) for name, values in block.items()}
        end = done + block["positions"].shape[0]
        for name in whole:
            _copy(whole[name][done:end], block[name])
        done = end
        del block
    return whole


def contiguous(frames: Tensor) -> Tensor:
    if not _is_by_axis(frames):
        return frames.contiguous()
    result = _empty(frames.shape[0], frames)
    _copy(result, frames)
    return result


def on_host(blocks: Iterable[Frames], device: torch.device) -> Iterator[dict[str, np.ndarray]]:
    """The device's `blocks` as arrays. A GPU goes one step ahead, so that the copies need no wait of their own."""
    if not is_queued(device):
        return map(as_arrays, blocks)
    copies = (HostCopy({name: values.contiguous() for name, values in block.items()}) for block in blocks)
    return map(HostCopy.arrays, one_behind(copies))


def as_arrays(block: Frames) -> dict[str, np.ndarray]:
    return {name: contiguous(values.detach()).cpu().numpy() for name, values in block.items()}


def _empty(frames: int, like: Tensor) -> Tensor:
    shape = frames, *like.shape[1:]
    if not like.is_cpu:
        return like.new_empty(shape)
    # NumPy asks for huge pages, and torch does not. Small ones cost more to touch than the frames cost to copy.
    return torch.from_numpy(np.empty(math.prod(shape) * like.element_size(), np.uint8)).view(like.dtype).view(shape)


def _is_by_axis(frames: Tensor) -> bool:
    """Whether `_interleave` can take them, and has anything to do."""
    plain = frames.is_cpu and not frames.requires_grad and frames.dtype in (torch.float32, torch.float64)
    _, particles, width = frames.shape
    return plain and width in (2, 3) and particles > 1 and frames.stride() == (width * particles, 1, particles)


def _copy(target: Tensor, frames: Tensor) -> None:
    if _is_by_axis(frames):
        _interleave(target.numpy(), frames.numpy().transpose(0, 2, 1), (0,) * frames.shape[2])
    else:
        target.copy_(frames)


@njit(cache=True, nogil=True)
def _interleave(target: Any, source: Any, axes: tuple[int, ...]) -> None:
    """`source` is [frames, width, particles]. The length of `axes` tells the compiler the width."""
    width = len(axes)
    for frame in range(len(source)):
        values = target[frame].reshape(-1)
        rows = source[frame]
        for particle in range(source.shape[2]):
            for axis in range(width):
                values[np.uint64(particle * width + axis)] = rows[axis, particle]
